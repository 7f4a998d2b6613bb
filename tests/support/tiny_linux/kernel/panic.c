#include <linux/kernel.h>

void printk(const char *text)
{
	serial_write(CONSOLE, "[    0.000000] ");
	serial_write(CONSOLE, text);
}

void halt(void)
{
	for (;;)
		__asm__ volatile("cli; hlt");
}

void panic(const char *reason)
{
	printk("Kernel panic - not syncing: ");
	serial_write(CONSOLE, reason);
	serial_write(CONSOLE, "\r\n");
	printk("Call Trace:\r\n");
	printk(" panic+0x10/0x80\r\n");
	printk("---[ end Kernel panic - not syncing: ");
	serial_write(CONSOLE, reason);
	serial_write(CONSOLE, " ]---\r\n");
	halt();
}
