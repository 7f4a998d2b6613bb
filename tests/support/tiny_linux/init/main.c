#include <generated/utsrelease.h>
#include <linux/kernel.h>

const char *command_line;
int pti_enabled;

static void start_kernel_threads(void)
{
	for (int thread = 0; thread < 200; thread++)
		copy_process(0);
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
	printk("Run /sbin/init as init process\r\n");
	run_agent();
}
