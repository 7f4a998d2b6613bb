/*
 * Makes files, processes, threads, running programs or allocations, and gets rid of them again. It works in batches,
 * so that any amount fits. Each function returns how many of its batch it saw through.
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define FILES 500
#define TASKS 100
#define BLOCKS 100000

static char *self;

static long files(long count)
{
	static const char content[32];
	char name[32];
	long done = 0;

	for (long i = 0; i < count; i++) {
		int fd;

		sprintf(name, "file-%ld", i);
		fd = open(name, O_WRONLY | O_CREAT | O_EXCL, 0600);
		if (fd < 0 || write(fd, content, sizeof(content)) != sizeof(content) || close(fd))
			err(1, "%s", name);
	}
	for (long i = 0; i < count; i++) {
		sprintf(name, "file-%ld", i);
		done += !unlink(name);
	}
	return done;
}

static long children_that_succeed(void)
{
	long done = 0;

	for (int status; wait(&status) > 0;)
		done += !status;
	return done;
}

static long processes(long count)
{
	while (count--) {
		pid_t child = fork();

		if (child < 0)
			err(1, "fork");
		if (!child)
			_exit(0);
	}
	return children_that_succeed();
}

static long programs(long count)
{
	while (count--)
		if (posix_spawn(NULL, self, NULL, NULL, (char *[]){ self, NULL }, (char *[]){ NULL }))
			errx(1, "cannot launch %s", self);
	return children_that_succeed();
}

static void *echo(void *argument)
{
	return argument;
}

static long threads(long count)
{
	pthread_t thread[TASKS];
	pthread_attr_t small_stack;
	long done = 0;
	void *echoed;

	pthread_attr_init(&small_stack);
	pthread_attr_setstacksize(&small_stack, 1 << 20); /* the default follows the machine's limits */
	for (long i = 0; i < count; i++)
		if (pthread_create(&thread[i], &small_stack, echo, (void *)i))
			errx(1, "cannot start a thread");
	for (long i = 0; i < count; i++)
		done += !pthread_join(thread[i], &echoed) && echoed == (void *)i;
	return done;
}

static long allocations(long count)
{
	static volatile char *block[BLOCKS];
	long done = 0;

	for (long i = 0; i < count; i++) {
		if (!(block[i] = malloc(4 + i % 32 * 4)))
			err(1, "malloc");
		*block[i] = 1;
	}
	for (long i = 0; i < count; i++) {
		done += *block[i];
		free((void *)block[i]);
	}
	return done;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		long (*make)(long count), batch;
	} kinds[] = {
		{ "files", files, FILES },	 { "processes", processes, TASKS },	 { "threads", threads, TASKS },
		{ "programs", programs, TASKS }, { "allocations", allocations, BLOCKS },
	};

	if (argc == 1) /* launched by programs() */
		return 0;
	self = argv[0];
	for (size_t i = 0; argc == 3 && i < sizeof(kinds) / sizeof(*kinds); i++) {
		long done = 0;

		if (strcmp(argv[1], kinds[i].name))
			continue;
		for (long left = atol(argv[2]); left > 0; left -= kinds[i].batch)
			done += kinds[i].make(left < kinds[i].batch ? left : kinds[i].batch);
		printf("done %ld\n", done);
		return 0;
	}
	errx(2, "usage: basics files|processes|threads|programs|allocations COUNT");
}
