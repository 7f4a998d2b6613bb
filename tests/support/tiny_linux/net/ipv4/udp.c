#include <linux/kernel.h>

unsigned int udp_checksum;

noinline int udp_sendmsg(unsigned int length)
{
	udp_checksum = udp_checksum * 31 + length;
	return length;
}
