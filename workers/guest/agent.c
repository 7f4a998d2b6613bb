/*
 * Runs commands for the host and tells it when each starts and ends. patchwatt/guest/protocol.py describes the lines.
 *
 * As the kernel's init it prepares the machine and speaks on the second serial port. With --stdio it changes nothing
 * and speaks on standard input and output, so any byte stream can carry it.
 *
 * If its root holds a script, it takes the host's lines from there and keeps its own back until the script has ended,
 * so that nothing it runs depends on the host's timing.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/klog.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#define HOST_PORT "/dev/ttyS1"
#define SCRIPT "/script"
#define SETTLING_SECONDS 2
#define CLOCK_SOURCE "/sys/devices/system/clocksource/clocksource0/current_clocksource"
#define MAX_REQUEST 65536
#define MAX_RETURNED 65536 /* of a command's output, and of its report */
#define REPORT_FD 3
#define FIRST_PRIVATE_FD 10
#define SET_CONSOLE_LEVEL 8
#define ERRORS_AND_WORSE 4

#define TEXT(x) #x
#define VALUE_TEXT(x) TEXT(x)

/* Two one-instruction functions, which the linker places at the addresses that the counting plugin watches. */
__asm__(".pushsection .marks, \"ax\"\n"
	"start_mark: ret\n"
	".org " VALUE_TEXT(END_MARK_OFFSET) "\n"
	"end_mark: ret\n"
	".popsection");
void start_mark(void), end_mark(void);

static FILE *from_host, *to_host;

static void die(const char *what)
{
	fprintf(stderr, "patchwatt-agent: %s: %s\n", what, strerror(errno));
	tcdrain(STDERR_FILENO); /* or the panic that follows init's exit overtakes the message */
	exit(1);
}

/* Moves a descriptor out of the way of those that a command is given. */
static int private_fd(int fd, const char *what)
{
	int moved = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, FIRST_PRIVATE_FD);

	if (moved < 0)
		die(what);
	close(fd);
	return moved;
}

static void mount_or_die(const char *type, const char *folder, const char *failure)
{
	if (mount(type, folder, type, 0, NULL) && errno != EBUSY) /* the kernel may have mounted /dev itself */
		die(failure);
}

/* A kernel without networking still runs the other benchmarks. */
static void bring_loopback_up(void)
{
	struct ifreq request = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &request))
		perror("no loopback network");
	close(fd);
}

static void prepare_machine(void)
{
	mount_or_die("devtmpfs", "/dev", "cannot mount /dev (CONFIG_DEVTMPFS)");
	mount_or_die("proc", "/proc", "cannot mount /proc (CONFIG_PROC_FS)");
	mount_or_die("sysfs", "/sys", "cannot mount /sys (CONFIG_SYSFS)");
	mount_or_die("tmpfs", "/tmp", "cannot mount /tmp (CONFIG_TMPFS)");
	mkdir("/dev/shm", 01777);
	mount_or_die("tmpfs", "/dev/shm", "cannot mount /dev/shm");
	bring_loopback_up();
	if (chdir("/tmp"))
		die("/tmp");
	/* Kernel options that the kernel does not know arrive as variables, and would differ between the sides. */
	clearenv();
	setenv("PATH", "/usr/bin:/bin:/usr/sbin:/sbin", 1);
	setenv("LD_LIBRARY_PATH", "/lib", 1);
	setenv("HOME", "/tmp", 1);
	/* The console is slow enough to show in a window. An oops turns it up again. */
	klogctl(SET_CONSOLE_LEVEL, NULL, ERRORS_AND_WORSE);
}

static int open_host_port(void)
{
	const char *failure = "cannot use " HOST_PORT " (CONFIG_SERIAL_8250_RUNTIME_UARTS)";
	int fd = private_fd(open(HOST_PORT, O_RDWR | O_NOCTTY), failure);
	struct termios mode;

	if (tcgetattr(fd, &mode))
		die(failure);
	cfmakeraw(&mode);
	cfsetspeed(&mode, B115200);
	if (tcsetattr(fd, TCSANOW, &mode))
		die(failure);
	return fd;
}

static void send_field(const char *bytes, ssize_t length)
{
	fputc(' ', to_host);
	for (ssize_t i = 0; i < length; i++) {
		unsigned char byte = bytes[i];

		fprintf(to_host, byte > ' ' && byte <= '~' && byte != '%' ? "%c" : "%%%02X", byte);
	}
}

static void send_file(int fd)
{
	static char bytes[MAX_RETURNED];

	send_field(bytes, pread(fd, bytes, sizeof(bytes), 0));
	close(fd);
}

static void send_first_line(const char *path)
{
	char line[4096] = "";
	FILE *file = fopen(path, "re");

	send_field(line, file && fgets(line, sizeof(line), file) ? strcspn(line, "\n") : 0);
	if (file)
		fclose(file);
}

static void end_line(void)
{
	if (fputc('\n', to_host) == EOF || fflush(to_host))
		die("cannot write to the host");
}

static void send_ready(void)
{
	struct utsname system;

	uname(&system);
	fputs("ready", to_host);
	send_first_line(CLOCK_SOURCE);
	send_field(system.release, strlen(system.release));
	send_first_line("/proc/cmdline");
	end_line();
}

static void refuse(const char *what)
{
	errno = EPROTO;
	die(what);
}

static void receive_line(char *line, int size)
{
	if (!fgets(line, size, from_host))
		exit(0);
	if (!strchr(line, '\n'))
		refuse("unfinished line");
	*strchr(line, '\n') = '\0';
}

static void announce_and_wait(const char *edge)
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

static int scratch_file(void)
{
	char name[] = "/tmp/patchwatt-XXXXXX";
	int fd = private_fd(mkstemp(name), "cannot create a file in /tmp");

	unlink(name);
	return fd;
}

/* Returns the process, which leads a group of its own. */
static pid_t execute(char **argv, int output, int report, int *status)
{
	pid_t command = fork(), ended;

	if (command < 0)
		die("cannot fork");
	if (!command) {
		setsid();
		dup2(output, STDOUT_FILENO);
		dup2(output, STDERR_FILENO);
		dup2(private_fd(open("/dev/null", O_RDONLY), "/dev/null"), STDIN_FILENO);
		dup2(report, REPORT_FD);
		execvp(argv[0], argv);
		fprintf(stderr, "cannot run %s: %s\n", argv[0], strerror(errno));
		_exit(127);
	}
	while ((ended = wait(status)) != command) /* init also inherits orphans */
		if (ended < 0 && errno != EINTR)
			die("cannot wait");
	return command;
}

/* Nothing that one command leaves behind may run in the next one's window. */
static void end_leftovers(pid_t group)
{
	kill(getpid() == 1 ? -1 : -group, SIGKILL);
	while (wait(NULL) > 0)
		;
}

static void run(char **argv)
{
	int output = scratch_file(), report = scratch_file(), status;
	pid_t group;

	announce_and_wait("start");
	start_mark();
	group = execute(argv, output, report, &status);
	end_mark();
	announce_and_wait("end");

	end_leftovers(group);
	fprintf(to_host, "result %d", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
	send_file(output);
	send_file(report);
	end_line();
}

/* Fills the kernel's caches, with no marks and no reply. */
static void rehearse(char **argv)
{
	int output = scratch_file(), status;

	end_leftovers(execute(argv, output, output, &status));
	close(output);
}

static void serve_request(void)
{
	static char request[MAX_REQUEST], *argv[MAX_REQUEST];
	char *rest = request, *word;
	int count = 0;

	receive_line(request, sizeof(request));
	word = strsep(&rest, " ");
	if ((strcmp(word, "run") && strcmp(word, "rehearse")) || !rest)
		refuse("expected run");
	while (rest)
		argv[count++] = decode(strsep(&rest, " "));
	argv[count] = NULL;
	if (strcmp(word, "run"))
		rehearse(argv);
	else
		run(argv);
}

static void play_script(void)
{
	char *replies;
	size_t length;

	from_host = fdopen(private_fd(open(SCRIPT, O_RDONLY), SCRIPT), "r");
	to_host = open_memstream(&replies, &length);
	sleep(SETTLING_SECONDS); /* the kernel leaves some of its start for later, such as refining the TSC's rate */
	send_ready();
	while (ungetc(fgetc(from_host), from_host) != EOF)
		serve_request();

	to_host = fdopen(open_host_port(), "w");
	if (fwrite(replies, 1, length, to_host) != length || fflush(to_host))
		die("cannot write to the host");
	for (;;)
		pause();
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "--stdio")) {
		from_host = stdin;
		to_host = stdout;
	} else if (getpid() == 1) {
		prepare_machine();
		if (!access(SCRIPT, F_OK))
			play_script();
		from_host = fdopen(open_host_port(), "r");
		to_host = fdopen(fileno(from_host), "w");
	} else {
		fprintf(stderr, "usage: %s --stdio\n", argv[0]);
		return 2;
	}
	send_ready();
	for (;;)
		serve_request();
}
