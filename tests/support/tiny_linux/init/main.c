#include <generated/utsrelease.h>
#include <linux/kernel.h>

const char *command_line;
int pti_enabled;

static void start_kernel_threads(void)
{
	for (int thread = 0; thread < 200; thread++)
		copy_process(0);
}

/* Selects a queue of the first virtio disk, as Linux's driver does. Nothing is ever read. */
static void find_disk(void)
{
	unsigned int registers;

	__asm__ volatile("outl %0, %w1" : : "a"(0x80001020), "Nd"(0xcf8)); /* PCI device 2, base address 4 */
	__asm__ volatile("inl %w1, %0" : "=a"(registers) : "Nd"(0xcfc));
	__asm__ volatile("movw %w0, 0x16(%1)" : : "r"(0), "r"(registers & ~15));
}

void start_kernel(const char *loader_line)
{
	/* The loader puts the image's path first. */
	const char *console = after(loader_line, " console=");

	command_line = console ? console - sizeof("console=") + 1 : "";
	pti_enabled = after(command_line, "pti=on") != 0;
	serial_init(CONSOLE);
	serial_init(HOST_PORT);
	printk("Linux version " UTS_RELEASE " (a tiny stand-in)\r\n");
	start_kernel_threads();
	find_disk();
	printk("Run /sbin/init as init process\r\n");
	run_agent();
}
