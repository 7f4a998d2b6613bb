# Turns the compiler's dependency file into kbuild's .NAME.o.cmd.
{ for (i = 1; i <= NF; i++) if ($i != "\\" && $i !~ /:$/) files[count++] = $i }
END {
	printf "cmd_%s := %s\n\nsource_%s := %s\n\ndeps_%s := \\\n", object, command, object, files[0], object
	print "    $(wildcard include/config/64BIT) \\"
	for (i = 1; i < count; i++) printf "  %s \\\n", files[i]
	printf "\n%s: $(deps_%s)\n\n$(deps_%s):\n", object, object, object
}
