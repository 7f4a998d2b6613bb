/* Plays the guest's agent running stress-ng. patchwatt/guest/protocol.py describes the lines. */
#include <generated/utsrelease.h>
#include <linux/kernel.h>

#define START_MARK 0x0a5a0000
#define END_MARK 0x0a5a0040
#define RETURN_INSTRUCTION 0xc3

static void send(const char *text)
{
	serial_write(HOST_PORT, text);
}

static void send_encoded(const char *text)
{
	for (; *text; text++) {
		if (*text == ' ' || *text == '\n' || *text == '%')
			send(*text == ' ' ? "%20" : *text == '%' ? "%25" : "%0A");
		else
			serial_put(HOST_PORT, *text);
	}
}

static const char *receive_line(void)
{
	static char line[4096];
	unsigned int length = 0;

	for (char byte; (byte = serial_get(HOST_PORT)) != '\n';)
		if (length < sizeof(line) - 1)
			line[length++] = byte;
	line[length] = '\0';
	return line;
}

static void copy_word(char word[32], const char *text)
{
	int length = 0;

	for (; text && text[length] && text[length] != ' ' && length < 31; length++)
		word[length] = text[length];
	word[length] = '\0';
}

static void serve_request(void)
{
	const char *request = receive_line();
	char stressor[32], operations[32];
	unsigned int work = 0;
	int known;

	copy_word(stressor, after(request, "run stress-ng --"));
	copy_word(operations, after(request, "-ops "));
	for (const char *digit = operations; *digit; digit++)
		work = work * 10 + *digit - '0';

	send("start\n");
	receive_line();
	((void (*)(void))START_MARK)();
	known = stress(stressor, work);
	((void (*)(void))END_MARK)();
	send("end\n");
	receive_line();

	send("result 0 ");
	send_encoded(known ? "stress-ng: info:  [2] successful run completed\n" : "stress-ng: info:  [2] skipping stressor\n");
	send(" ");
	send_encoded("---\nmetrics:\n");
	if (known) {
		send_encoded("    - stressor: ");
		send_encoded(stressor);
		send_encoded("\n      bogo-ops: ");
		send_encoded(operations);
	}
	send_encoded("\n...\n");
	send("\n");
}

void run_agent(void)
{
	char clock[32];

	*(volatile unsigned char *)START_MARK = RETURN_INSTRUCTION;
	*(volatile unsigned char *)END_MARK = RETURN_INSTRUCTION;
	copy_word(clock, after(command_line, "clocksource="));
	send("ready ");
	send(*clock ? clock : "tsc");
	send(" " UTS_RELEASE " ");
	send_encoded(command_line);
	send("\n");
	for (;;)
		serve_request();
}
