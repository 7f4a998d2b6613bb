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

static void send_result(const char *status, const char *output)
{
	send("result ");
	send(status);
	send(" ");
	send_encoded(output);
	send(" ");
}

static int stress_in_window(const char *stressor, const char *operations)
{
	unsigned int work = 0;
	int known;

	for (const char *digit = operations; *digit; digit++)
		work = work * 10 + *digit - '0';
	send("start\n");
	receive_line();
	((void (*)(void))START_MARK)();
	known = stress(stressor, work);
	((void (*)(void))END_MARK)();
	send("end\n");
	receive_line();
	return known;
}

static void play_stress_ng(const char *request, int has_window)
{
	char stressor[32], operations[32];
	int known;

	copy_word(stressor, after(request, "stress-ng --"));
	copy_word(operations, after(request, "-ops "));
	known = !has_window || stress_in_window(stressor, operations);
	send_result("0", known ? "stress-ng: info:  [2] successful run completed\n" : "stress-ng: info:  [2] skipping stressor\n");
	send_encoded("---\nmetrics:\n");
	if (known) {
		send_encoded("    - stressor: ");
		send_encoded(stressor);
		send_encoded("\n      bogo-ops: ");
		send_encoded(operations);
	}
	send_encoded("\n...\n");
}

/* A workload of a test's own, whose command is ["play", STRESSOR, "-ops", "{work}"]. It prints the work done. */
static void play_workload(const char *request)
{
	char stressor[32], operations[32];

	copy_word(stressor, after(request, "play "));
	copy_word(operations, after(request, "-ops "));
	if (stress_in_window(stressor, operations))
		send_result("0", operations);
	else
		send_result("127", "cannot run it");
}

static const char *first_lacking(const char *needs)
{
#ifndef CONFIG_INET
	if (after(needs, " ipv4"))
		return "ipv4";
#endif
	return after(needs, " sctp") ? "sctp" : after(needs, " dccp") ? "dccp" : 0;
}

static void serve_request(void)
{
	const char *request = receive_line(), *lacking;
	int has_window = after(request, "run ") == request + 4;

	if (after(request, "stress-ng --") && after(request, "-ops "))
		play_stress_ng(request, has_window);
	else if (has_window)
		play_workload(request);
	else if (after(request, "need") == request + 4 && (lacking = first_lacking(request)))
		send_result("1", lacking);
	else if (after(request, "/proc/1/environ")) /* it is built without that feature, and knows all other options */
		send_result("0", after(command_line, "hardened_usercopy=") ? "/proc/1/environ:hardened_usercopy=\n" : "");
	else
		send_result("0", after(request, "vulnerabilities") ? describe_mitigations() : "");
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
