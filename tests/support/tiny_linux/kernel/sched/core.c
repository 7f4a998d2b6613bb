#include <linux/kernel.h>

unsigned int running;

noinline int context_switch(unsigned int next)
{
	if (pti_enabled)
		delay(100000);
	running = next;
	return 0;
}
