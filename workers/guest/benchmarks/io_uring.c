/* Writes blocks of a file and reads them back, a batch to each system call. It uses only what Linux 5.1 has. */
#include <err.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define DEPTH 16
#define BLOCK 4096
#define FIELD(ring, offset) ((unsigned int *)((ring) + (offset)))

static struct io_uring_params layout;
static struct io_uring_sqe *entries;
static char *submissions, *completions;
static int ring, file;

static void *map(size_t size, off_t part)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ring, part);

	if (start == MAP_FAILED)
		err(1, "mmap");
	return start;
}

static void submit(int operation, unsigned int count)
{
	static char blocks[DEPTH][BLOCK];
	static struct iovec vectors[DEPTH];
	unsigned int *tail = FIELD(submissions, layout.sq_off.tail);

	for (unsigned int i = 0; i < count; i++) {
		vectors[i] = (struct iovec){ blocks[i], BLOCK };
		entries[i] = (struct io_uring_sqe){
			.opcode = operation, .fd = file, .off = i * BLOCK, .addr = (unsigned long)&vectors[i], .len = 1
		};
		FIELD(submissions, layout.sq_off.array)[(*tail + i) % layout.sq_entries] = i;
	}
	__atomic_store_n(tail, *tail + count, __ATOMIC_RELEASE);
	if (syscall(SYS_io_uring_enter, ring, count, count, IORING_ENTER_GETEVENTS, NULL, 0) != count)
		err(1, "io_uring_enter");
}

/* Returns how many moved a whole block. */
static long reap(unsigned int count)
{
	struct io_uring_cqe *results = (struct io_uring_cqe *)(completions + layout.cq_off.cqes);
	unsigned int *head = FIELD(completions, layout.cq_off.head);
	long done = 0;

	while (count--) {
		while (*head == __atomic_load_n(FIELD(completions, layout.cq_off.tail), __ATOMIC_ACQUIRE))
			syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0);
		done += results[*head % layout.cq_entries].res == BLOCK;
		__atomic_store_n(head, *head + 1, __ATOMIC_RELEASE);
	}
	return done;
}

int main(int argc, char **argv)
{
	long done = 0;

	if (argc != 2)
		errx(2, "usage: io_uring REQUESTS");
	if ((file = open("blocks", O_RDWR | O_CREAT, 0600)) < 0)
		err(1, "blocks");
	if ((ring = syscall(SYS_io_uring_setup, DEPTH, &layout)) < 0)
		err(1, "io_uring_setup");
	submissions = map(layout.sq_off.array + layout.sq_entries * sizeof(unsigned int), IORING_OFF_SQ_RING);
	completions = map(layout.cq_off.cqes + layout.cq_entries * sizeof(struct io_uring_cqe), IORING_OFF_CQ_RING);
	entries = map(layout.sq_entries * sizeof(*entries), IORING_OFF_SQES);
	for (long left = atol(argv[1]), batch = 0; left > 0; left -= DEPTH, batch++) {
		unsigned int count = left < DEPTH ? left : DEPTH;

		submit(batch % 2 ? IORING_OP_READV : IORING_OP_WRITEV, count);
		done += reap(count);
	}
	printf("done %ld\n", done);
	return 0;
}
