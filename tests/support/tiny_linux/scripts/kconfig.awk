# Reads Kconfig, then wishes in the format of .config. Unknown options, and those whose dependency is off, are dropped.
FNR == NR {
	if ($1 == "config") names[count++] = name = "CONFIG_" $2
	if ($1 == "default") value[name] = $2
	if ($1 == "depends") needs[name] = "CONFIG_" $3
	next
}
/^CONFIG_/ { split($0, wish, "="); value[wish[1]] = wish[2] }
/^# CONFIG_.* is not set/ { value[$2] = "n" }
END {
	for (i = 0; i < count; i++) {
		name = names[i]
		if (name in needs && value[needs[name]] != "y") value[name] = "n"
		else print (value[name] ~ /^[ym]$/ ? name "=y" : "# " name " is not set")
	}
}
