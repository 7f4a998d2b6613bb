/* A multiboot header, a stack, and the command line from the loader's table. */
__asm__(".pushsection .multiboot, \"ax\"\n"
	".long 0x1badb002, 0, -0x1badb002\n"
	".globl startup_32\n"
	"startup_32:\n"
	"	mov $stack + 16384, %esp\n"
	"	push 16(%ebx)\n"
	"	call start_kernel\n"
	".lcomm stack, 16384\n"
	".popsection");
