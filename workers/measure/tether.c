/*
 * What a machine over SSH needs beyond a shell. patchwatt/base/host/ssh.py is the other end.
 *
 *   tether run SECONDS COMMAND...   runs a command that ends when we hang up, or are silent for so long
 *   tether lock FILE [TURNSTILE]    holds a lock, as patchwatt/base/files.py does, until standard input ends
 *   tether read PATH...             prints those that exist: path, NUL, then + and the text or -, NUL
 *   tether receive PATH             makes a file from its pieces, all or nothing
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define GRACE_SECONDS 5
#define END_OF_INPUT UINT32_MAX

static char bytes[65536];
static volatile sig_atomic_t command, is_ending;

static void die(const char *what)
{
	fprintf(stderr, "%s: %s\n", what, strerror(errno));
	exit(125);
}

static int take(void *into, size_t length)
{
	return fread(into, 1, length, stdin) == length;
}

static void end_command(int unused __attribute__((unused)))
{
	kill(-command, is_ending ? SIGKILL : SIGTERM);
	is_ending = 1;
	alarm(GRACE_SECONDS);
}

static void exit_with_command(int unused __attribute__((unused)))
{
	int status;

	if (waitpid(command, &status, WNOHANG) != command)
		return;
	kill(-command, SIGKILL);
	while (waitpid(-command, NULL, 0) > 0)
		;
	_exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
}

/* Our input is a series of a length and so many bytes for the command. An empty one only says that we are there. */
static void run(unsigned silence, char **argv)
{
	sigset_t all, usual;
	uint32_t length;
	int input[2];

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, &usual);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	if (pipe2(input, O_CLOEXEC) || (command = fork()) < 0)
		die("cannot start a process");
	setpgid(command, 0);
	if (!command) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		sigprocmask(SIG_SETMASK, &usual, NULL);
		dup2(input[0], STDIN_FILENO);
		execvp(argv[0], argv);
		fprintf(stderr, "%s %s\n", argv[0], errno == ENOENT ? "is not installed" : "cannot be run");
		_exit(127);
	}
	close(input[0]);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, exit_with_command);
	signal(SIGALRM, end_command);
	signal(SIGTERM, end_command);
	signal(SIGHUP, end_command);
	sigprocmask(SIG_SETMASK, &usual, NULL);

	for (alarm(silence); take(&length, sizeof(length)) && !is_ending; alarm(silence)) {
		if (length > sizeof(bytes) ? length != END_OF_INPUT : !take(bytes, length))
			break;
		if (length == END_OF_INPUT || write(input[1], bytes, length) < 0) {
			close(input[1]);
			input[1] = -1;
		}
	}
	if (!is_ending)
		end_command(0);
	for (;;)
		pause();
}

static int locked(const char *path)
{
	/* In a sticky folder, O_CREAT on another user's file is refused, but reading it is enough to lock it. */
	int fd = open(path, O_RDONLY | O_CREAT | O_EXCL, 0644);

	if (fd < 0 && errno == EEXIST)
		fd = open(path, O_RDONLY | O_NOFOLLOW);
	if (fd < 0)
		die(path);
	if (flock(fd, LOCK_EX | LOCK_NB) && (dprintf(STDOUT_FILENO, "waiting\n") < 0 || flock(fd, LOCK_EX)))
		die(path);
	return fd;
}

static void lock(const char *path, const char *turnstile)
{
	int gate;

	umask(022);
	gate = turnstile ? locked(turnstile) : -1;
	locked(path);
	close(gate);
	dprintf(STDOUT_FILENO, "held\n");
	while (getchar() != EOF)
		;
}

static void print_file(const char *path)
{
	struct stat entry;
	ssize_t length;
	int fd;

	if (lstat(path, &entry))
		return;
	fd = open(path, O_RDONLY);
	length = read(fd, bytes, sizeof(bytes));
	printf("%s%c%c", path, 0, length < 0 ? '-' : '+');
	for (; length > 0; length = read(fd, bytes, sizeof(bytes)))
		for (ssize_t i = 0; i < length; i++)
			putchar(bytes[i] ? bytes[i] : ' ');
	putchar(0);
	close(fd);
}

/* A piece is an offset, a length and the bytes. Zeros are not sent. An empty piece gives the size, and is the last. */
static void receive(const char *path)
{
	struct { uint64_t offset, length; } piece;
	char *partial;
	int fd, cause;

	if (asprintf(&partial, "%s.partial-%d", path, getpid()) < 0 || (fd = creat(partial, 0700)) < 0)
		die(path);
	errno = EPIPE;
	while (take(&piece, sizeof(piece)) && piece.length <= sizeof(bytes) && take(bytes, piece.length)) {
		errno = ENOSPC; /* which a short write does not say */
		if (pwrite(fd, bytes, piece.length, piece.offset) != (ssize_t)piece.length)
			break;
		if (!piece.length) {
			if (ftruncate(fd, piece.offset) || fsync(fd) || close(fd) || rename(partial, path))
				break;
			return;
		}
		errno = EPIPE;
	}
	cause = errno;
	unlink(partial);
	errno = cause;
	die(path);
}

int main(int argc, char **argv)
{
	const char *verb = argc > 1 ? argv[1] : "";

	if (!strcmp(verb, "run") && argc > 3) {
		run(atoi(argv[2]), argv + 3);
	} else if (!strcmp(verb, "lock") && argc > 2) {
		lock(argv[2], argv[3]);
	} else if (!strcmp(verb, "read")) {
		for (int i = 2; i < argc; i++)
			print_file(argv[i]);
	} else if (!strcmp(verb, "receive") && argc == 3) {
		receive(argv[2]);
	} else {
		fprintf(stderr, "usage: tether run|lock|read|receive ...\n");
		return 2;
	}
	return 0;
}
