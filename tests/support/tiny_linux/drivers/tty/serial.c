#include <linux/kernel.h>

enum { FIFO_CONTROL = 2, LINE_CONTROL = 3, LINE_STATUS = 5 };
enum { DATA_READY = 0x01, ROOM_TO_SEND = 0x20 };

static unsigned char inb(unsigned short port)
{
	unsigned char byte;

	__asm__ volatile("inb %1, %0" : "=a"(byte) : "Nd"(port));
	return byte;
}

static void outb(unsigned short port, unsigned char byte)
{
	__asm__ volatile("outb %0, %1" : : "a"(byte), "Nd"(port));
}

void serial_init(int port)
{
	outb(port + LINE_CONTROL, 0x03);
	outb(port + FIFO_CONTROL, 0xc7);
}

void serial_put(int port, char byte)
{
	while (!(inb(port + LINE_STATUS) & ROOM_TO_SEND))
		;
	outb(port, byte);
}

void serial_write(int port, const char *text)
{
	while (*text)
		serial_put(port, *text++);
}

char serial_get(int port)
{
	while (!(inb(port + LINE_STATUS) & DATA_READY))
		delay(2000); /* lets QEMU's main loop take the lock that port reads hold */
	return inb(port);
}
