#include <linux/kernel.h>

unsigned int pipe_head;

noinline int pipe_write(unsigned int length)
{
	pipe_head = (pipe_head + length) % 65536;
	return length;
}
