/* An event loop: one of many sockets becomes readable, epoll tells which, and it is read and armed again. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define SOCKETS 64

static int poller, pairs[SOCKETS][2];

static void watch(int operation, int index)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLONESHOT, .data.u32 = index };

	if (epoll_ctl(poller, operation, pairs[index][0], &event))
		err(1, "epoll_ctl");
}

int main(int argc, char **argv)
{
	long done = 0;

	if (argc != 2)
		errx(2, "usage: epoll EVENTS");
	poller = epoll_create1(0);
	for (int index = 0; index < SOCKETS; index++) {
		if (socketpair(AF_UNIX, SOCK_STREAM, 0, pairs[index]))
			err(1, "socketpair");
		watch(EPOLL_CTL_ADD, index);
	}
	for (long left = atol(argv[1]); left > 0; left--) {
		unsigned int index = left % SOCKETS;
		struct epoll_event event;
		char byte = 0;

		if (write(pairs[index][1], &byte, 1) != 1 || epoll_wait(poller, &event, 1, -1) != 1)
			err(1, "no event");
		done += event.data.u32 == index && read(pairs[index][0], &byte, 1) == 1;
		watch(EPOLL_CTL_MOD, index);
	}
	printf("done %ld\n", done);
	return 0;
}
