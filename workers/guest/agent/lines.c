/* The lines to and from the host. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <termios.h>
#include <unistd.h>

#include "agent.h"

#define CLOCK_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"
#define MAX_REQUEST 65536
#define MAX_RETURNED 65536 /* of a command's output, and of its report */
#define FIRST_PRIVATE_FD 10

FILE *from_host, *to_host;

void die(const char *what)
{
	fprintf(stderr, "patchwatt-agent: %s: %s\n", what, strerror(errno));
	tcdrain(STDERR_FILENO); /* or the panic that follows init's exit overtakes the message */
	exit(1);
}

void refuse(const char *what)
{
	errno = EPROTO;
	die(what);
}

/* Moves a descriptor out of the way of those that a command is given. */
int private_fd(int fd, const char *what)
{
	int moved = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, FIRST_PRIVATE_FD);

	if (moved < 0)
		die(what);
	close(fd);
	return moved;
}

static void send_encoded(const char *bytes, ssize_t length)
{
	for (ssize_t i = 0; i < length; i++) {
		unsigned char byte = bytes[i];

		fprintf(to_host, byte > ' ' && byte <= '~' && byte != '%' ? "%c" : "%%%02X", byte);
	}
}

static void send_part(int fd, off_t start, size_t length)
{
	static char bytes[MAX_RETURNED];

	send_encoded(bytes, pread(fd, bytes, length, start));
}

static void send_first_line(const char *path)
{
	char line[4096] = "";
	FILE *file = fopen(path, "re");

	send_encoded(line, file && fgets(line, sizeof(line), file) ? strcspn(line, "\n") : 0);
	if (file)
		fclose(file);
}

static void end_line(void)
{
	if (fputc('\n', to_host) == EOF || fflush(to_host))
		die("cannot write to the host");
}

void send_ready(void)
{
	struct utsname system;

	uname(&system);
	fputs("ready ", to_host);
	send_first_line(CLOCK_SOURCE);
	fputc(' ', to_host);
	send_encoded(system.release, strlen(system.release));
	fputc(' ', to_host);
	send_first_line("/proc/cmdline");
	end_line();
}

static int scratch_file(void)
{
	char name[] = "/tmp/patchwatt-XXXXXX";
	int fd = private_fd(mkostemp(name, O_APPEND), "cannot create a file in /tmp");

	unlink(name);
	fchmod(fd, 0666); /* an unprivileged command may open it again through /proc/self/fd */
	return fd;
}

struct result new_result(void)
{
	return (struct result){ .output = scratch_file(), .report = scratch_file() };
}

/* Long output loses its middle: a tool complains at the start, and counts at the end. */
void send_result(struct result result)
{
	off_t size = lseek(result.output, 0, SEEK_END), half = MAX_RETURNED / 2;

	fprintf(to_host, "result %d ", result.status);
	send_part(result.output, 0, half);
	send_part(result.output, size > MAX_RETURNED ? size - half : half, half);
	fputc(' ', to_host);
	send_part(result.report, 0, MAX_RETURNED);
	end_line();
	close(result.output);
	close(result.report);
}

static void receive_line(char *line, int size)
{
	if (!fgets(line, size, from_host))
		exit(0);
	if (!strchr(line, '\n'))
		refuse("unfinished line");
	*strchr(line, '\n') = '\0';
}

void announce_and_wait(const char *edge)
{
	char reply[8];

	fputs(edge, to_host);
	end_line();
	receive_line(reply, sizeof(reply));
	if (strcmp(reply, "go"))
		refuse("expected go");
}

static char *decode(char *field)
{
	char *out = field;

	for (const char *in = field; *in; out++) {
		if (in[0] == '%' && in[1] && in[2]) {
			*out = strtol((char[]){ in[1], in[2], '\0' }, NULL, 16);
			in += 3;
		} else {
			*out = *in++;
		}
	}
	*out = '\0';
	return field;
}

/* Its words, then NULL. */
char **receive_request(void)
{
	static char request[MAX_REQUEST], *words[MAX_REQUEST + 1];
	int count = 0;

	receive_line(request, sizeof(request));
	for (char *rest = request; rest;)
		words[count++] = decode(strsep(&rest, " "));
	words[count] = NULL;
	return words;
}
