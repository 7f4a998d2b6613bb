/* Tries what a benchmark needs. patchwatt/guest/suite/benchmark.py has the same names. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))

static const struct {
	const char *name;
	int family, type, protocol;
} sockets[] = {
	{ "dccp", AF_INET, SOCK_DCCP, IPPROTO_DCCP },
	{ "ipv4", AF_INET, SOCK_STREAM, 0 },
	{ "ipv6", AF_INET6, SOCK_STREAM, 0 },
	{ "sctp", AF_INET, SOCK_STREAM, IPPROTO_SCTP },
	{ "unix", AF_UNIX, SOCK_STREAM, 0 },
};

/* Each is called with arguments that it refuses, so that it does nothing. */
static const struct {
	const char *name;
	long number, first, second;
} calls[] = {
	{ "aio", SYS_io_setup, 0, 0 },
	{ "epoll", SYS_epoll_create1, -1, 0 },
	{ "eventfd", SYS_eventfd2, 0, -1 },
	{ "futex", SYS_futex, 1, 0 },
	{ "inotify", SYS_inotify_init1, -1, 0 },
	{ "io_uring", SYS_io_uring_setup, 0, 0 },
	{ "madvise", SYS_madvise, 1, 0 },
	{ "sysvipc", SYS_msgctl, -1, -1 },
	{ "users", SYS_getgroups, -1, 0 },
};

static bool has(const char *need)
{
	if (*need == '/')
		return !access(need, F_OK);
	for (size_t i = 0; i < COUNT(sockets); i++)
		if (!strcmp(need, sockets[i].name))
			return !close(socket(sockets[i].family, sockets[i].type, sockets[i].protocol));
	for (size_t i = 0; i < COUNT(calls); i++)
		if (!strcmp(need, calls[i].name))
			return syscall(calls[i].number, calls[i].first, calls[i].second, 0, 0, 0, 0) >= 0 ||
			       (errno != ENOSYS && errno != EPERM);
	refuse("unknown feature");
}

/* The first need that is not met goes into the output. */
int find_lacking(char **needs, const struct result *result)
{
	for (; *needs; needs++) {
		if (!has(*needs)) {
			dprintf(result->output, "%s", *needs);
			return 1;
		}
	}
	return 0;
}
