ENTRY(startup_32)
SECTIONS {
	. = 0x100000;
	.text : { _stext = .; *(.multiboot) *(.text .text.*) _etext = .; }
	.rodata ALIGN(4096) : { *(.rodata .rodata.*) }
	/* Pages of its own: QEMU is very slow at writing to a page that holds code. */
	.data ALIGN(4096) : { *(.data) }
	.bss : { *(.bss COMMON) }
	/DISCARD/ : { *(.note.*) *(.comment) }
}
