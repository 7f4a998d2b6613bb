/* Commands and servers, and the end of whatever they leave behind. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "agent.h"

#define REPORT_FD 3
#define NO_SERVER 1

static sigset_t no_signals;
static int null_fd, ended_pipe;

/* Being told to end looks like a host that has hung up, whichever wait comes next. */
static void note_signal(int number)
{
	if (number != SIGCHLD)
		dup2(ended_pipe, STDIN_FILENO);
}

void adopt_orphans(void)
{
	struct sigaction noting = { .sa_handler = note_signal };
	sigset_t child_ended;
	int ends[2];

	null_fd = private_fd(open("/dev/null", O_RDONLY), "/dev/null");
	sigemptyset(&child_ended);
	sigaddset(&child_ended, SIGCHLD);
	sigprocmask(SIG_SETMASK, &child_ended, NULL);
	sigaction(SIGCHLD, &noting, NULL);
	if (is_init)
		return;
	if (pipe(ends))
		die("cannot make a pipe");
	ended_pipe = private_fd(ends[0], "cannot make a pipe");
	close(ends[1]);
	for (const int *number = (int[]){ SIGHUP, SIGINT, SIGPIPE, SIGTERM, 0 }; *number; number++)
		sigaction(*number, &noting, NULL);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	atexit(end_leftovers);
}

static pid_t start(char **argv, const struct result *result)
{
	pid_t child = fork();

	if (child < 0)
		die("cannot fork");
	if (child)
		return child;
	setsid();
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	sigprocmask(SIG_SETMASK, &no_signals, NULL);
	dup2(null_fd, STDIN_FILENO);
	dup2(result->output, STDOUT_FILENO);
	dup2(result->output, STDERR_FILENO);
	dup2(result->report, REPORT_FD);
	execvp(argv[0], argv);
	fprintf(stderr, "cannot run %s: %s\n", argv[0], strerror(errno));
	_exit(127);
}

/* Until a child ends or the time is up. A host that hangs up must not leave a command running on a real machine. */
static void doze(const struct timespec *time)
{
	struct pollfd host = { .fd = is_init ? -1 : STDIN_FILENO, .events = POLLRDHUP };

	if (ppoll(&host, 1, time, &no_signals) > 0)
		exit(0);
}

/* Orphans are collected along the way. */
static bool has_ended(pid_t child, int *status)
{
	int how;

	for (pid_t ended; (ended = waitpid(-1, &how, WNOHANG)) > 0;) {
		if (ended == child) {
			*status = WIFEXITED(how) ? WEXITSTATUS(how) : -WTERMSIG(how);
			return true;
		}
	}
	return false;
}

int execute(char **argv, const struct result *result)
{
	int status;

	for (pid_t child = start(argv, result); !has_ended(child, &status);)
		doze(NULL);
	return status;
}

/* `use` is bind or connect. */
static bool port_allows(int port, typeof(bind) *use)
{
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	bool is_allowed;

	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
	is_allowed = !use(fd, (struct sockaddr *)&address, sizeof(address));
	close(fd);
	return is_allowed;
}

/* If the server never opens its port, the report says why. */
int serve(int port, int seconds, char **argv, const struct result *result)
{
	const struct timespec pause = { .tv_nsec = 20 * 1000 * 1000 };
	time_t deadline = time(NULL) + seconds;
	int status = 0;
	pid_t server;

	if (!port_allows(port, bind)) { /* the load must never go to somebody else's server */
		dprintf(result->report, "cannot have port %d, which is taken or forbidden", port);
		return NO_SERVER;
	}
	for (server = start(argv, result); !port_allows(port, connect); doze(&pause)) {
		if (has_ended(server, &status) && status) /* a daemon's first process ends with 0 */
			return status;
		if (time(NULL) > deadline) {
			dprintf(result->report, "did not open port %d within %d s", port, seconds);
			return NO_SERVER;
		}
	}
	return 0;
}

/* Only a child can be waited for, and its id cannot pass to another process before it has been. */
static void kill_children(void)
{
	DIR *processes = opendir("/proc");
	siginfo_t ignored;

	for (struct dirent *entry; processes && (entry = readdir(processes));) {
		pid_t pid = atoi(entry->d_name);

		if (pid > 0 && !waitid(P_PID, pid, &ignored, WEXITED | WNOHANG | WNOWAIT))
			kill(pid, SIGKILL);
	}
	if (processes)
		closedir(processes);
}

/* Nothing that one run leaves behind may run in the next one's window. Children's children become the agent's. */
void end_leftovers(void)
{
	for (pid_t ended; (ended = waitpid(-1, NULL, WNOHANG)) >= 0;) {
		if (ended)
			continue;
		if (is_init)
			kill(-1, SIGKILL);
		else
			kill_children();
		wait(NULL);
	}
}
