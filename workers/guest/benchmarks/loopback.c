/* Streams MiB of zeros from one process to another over loopback TCP. The receiver counts. */
#include <err.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)

static char buffer[16384]; /* as netcat's */

static void send_zeros(const struct sockaddr_in *address, long bytes)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (connect(fd, (const struct sockaddr *)address, sizeof(*address)))
		err(1, "connect");
	for (ssize_t sent; bytes; bytes -= sent)
		if ((sent = write(fd, buffer, bytes < (long)sizeof(buffer) ? bytes : (long)sizeof(buffer))) < 0)
			err(1, "write");
	exit(0);
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd;
	long received = 0;
	pid_t sender;

	if (argc != 2)
		errx(2, "usage: loopback MIB");
	if (bind(listener, (struct sockaddr *)&address, length) || listen(listener, 1) ||
	    getsockname(listener, (struct sockaddr *)&address, &length))
		err(1, "listen");
	if ((sender = fork()) < 0)
		err(1, "fork");
	if (!sender)
		send_zeros(&address, atol(argv[1]) * MIB);
	if ((fd = accept(listener, NULL, NULL)) < 0)
		err(1, "accept");
	for (ssize_t got; (got = read(fd, buffer, sizeof(buffer))) > 0;)
		received += got;
	wait(NULL);
	printf("done %ld\n", received / MIB);
	return 0;
}
