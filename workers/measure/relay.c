/*
 * Carries a guest's three lines over one stream, and stamps them here, so that the network is not in the window.
 * patchwatt/guest/link.py is the other end.
 *
 *   relay carry COMMAND...   the command has the agent's socket as descriptor 3, which gets our standard input
 *
 * The command ends when our standard input does, or when we are killed.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define AGENT_FD 3

/* The first three are both kinds of frame and places in the list that is polled. */
enum { AGENT, CONSOLE, COMPLAINTS, STARTED, EXITED };
enum { INPUT = COMPLAINTS + 1, CHILD, POLLED };

static struct {
	uint32_t kind, length;
	uint64_t sent_ns, now_ns; /* when the agent was last written to, and when these bytes came */
	char bytes[65536];
} frame;

static void die(const char *what)
{
	fprintf(stderr, "relay: %s: %s\n", what, strerror(errno));
	exit(125);
}

static uint64_t nanoseconds(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static struct sockaddr_un sampler = { .sun_family = AF_UNIX };
static int to_sampler = -1;

/* Has sampler.c read the energy counters now, if it runs. Otherwise it reads too seldom to know them at this time. */
static uint64_t stamp_edge(void)
{
	uint64_t now = nanoseconds(CLOCK_MONOTONIC);

	sendto(to_sampler, "", 1, MSG_DONTWAIT, (struct sockaddr *)&sampler, sizeof(sampler));
	return now;
}

static void send_frame(int kind, size_t length)
{
	frame.now_ns = kind == AGENT ? stamp_edge() : nanoseconds(CLOCK_MONOTONIC);
	frame.kind = kind;
	frame.length = length;
	if (!fwrite(&frame, offsetof(typeof(frame), bytes) + length, 1, stdout) || fflush(stdout))
		exit(1);
}

static pid_t start(char **argv, struct pollfd *polled)
{
	int agent[2], console[2], complaints[2];
	sigset_t child, usual;
	pid_t command;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child, &usual);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, agent) || pipe2(console, O_CLOEXEC) ||
	    pipe2(complaints, O_CLOEXEC) || (command = fork()) < 0)
		die("cannot start a process");
	if (!command) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		sigprocmask(SIG_SETMASK, &usual, NULL);
		dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
		dup2(console[1], STDOUT_FILENO);
		dup2(complaints[1], STDERR_FILENO);
		dup2(agent[1], AGENT_FD);
		execvp(argv[0], argv);
		die(argv[0]);
	}
	close(agent[1]);
	close(console[1]);
	close(complaints[1]);
	polled[AGENT].fd = agent[0];
	polled[CONSOLE].fd = console[0];
	polled[COMPLAINTS].fd = complaints[0];
	polled[INPUT].fd = STDIN_FILENO;
	polled[CHILD].fd = signalfd(-1, &child, 0);
	for (int i = 0; i < POLLED; i++)
		polled[i].events = POLLIN;
	return command;
}

static void carry(char **argv)
{
	struct pollfd polled[POLLED];
	pid_t command = start(argv, polled);
	int status = 0, patience = -1;

	sprintf(sampler.sun_path + 1, "patchwatt-edges-%d", command);
	if ((to_sampler = socket(AF_UNIX, SOCK_DGRAM, 0)) < 0)
		die("cannot make a socket");
	send_frame(STARTED, sprintf(frame.bytes, "%d", command));
	while (poll(polled, POLLED, patience)) {
		for (int i = 0; i < POLLED; i++) {
			ssize_t length;

			if (!polled[i].revents)
				continue;
			if ((length = read(polled[i].fd, frame.bytes, sizeof(frame.bytes))) <= 0) {
				polled[i].fd = -1;
				if (i == INPUT && patience)
					kill(command, SIGKILL);
			} else if (i == INPUT) {
				frame.sent_ns = stamp_edge();
				send(polled[AGENT].fd, frame.bytes, length, MSG_NOSIGNAL);
			} else if (i != CHILD) {
				send_frame(i, length);
			} else if (waitpid(command, &status, WNOHANG) == command) {
				patience = 0; /* only what it has already printed */
			}
		}
	}
	send_frame(EXITED, sprintf(frame.bytes, "%d", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status)));
}

int main(int argc, char **argv)
{
	if (argc < 3 || strcmp(argv[1], "carry")) {
		fprintf(stderr, "usage: relay carry COMMAND...\n");
		return 2;
	}
	carry(argv + 2);
	return 0;
}
