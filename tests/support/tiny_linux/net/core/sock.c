#include <linux/kernel.h>

unsigned int sock_bytes;

noinline int sock_sendmsg(unsigned int length)
{
	sock_bytes += length;
	return length;
}
