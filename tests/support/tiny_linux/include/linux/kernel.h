#ifndef _LINUX_KERNEL_H
#define _LINUX_KERNEL_H

#define noinline __attribute__((noinline))
#define CONSOLE 0x3f8
#define HOST_PORT 0x2f8

extern const char *command_line;
extern int pti_enabled;

void serial_init(int port);
void serial_put(int port, char byte);
void serial_write(int port, const char *text);
char serial_get(int port);
void printk(const char *text);
void panic(const char *reason) __attribute__((noreturn));
void halt(void) __attribute__((noreturn));

void run_agent(void) __attribute__((noreturn));
int stress(const char *stressor, unsigned int work);

int copy_process(unsigned int flags);
int copy_thread(unsigned int flags);
int pipe_write(unsigned int length);
int sock_sendmsg(unsigned int length);
int udp_sendmsg(unsigned int length);
int context_switch(unsigned int next);
const char *describe_mitigations(void);

static inline void delay(unsigned int rounds)
{
	for (volatile unsigned int round = 0; round < rounds; round++)
		;
}

/* What follows the first `word` in `text`, or 0. */
static inline const char *after(const char *text, const char *word)
{
	for (; *text; text++) {
		int length = 0;

		while (word[length] && text[length] == word[length])
			length++;
		if (!word[length])
			return text + length;
	}
	return 0;
}

#endif
