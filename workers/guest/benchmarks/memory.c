/* Mappings, page faults and paging. Each function returns how many units it saw done. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define PAGE 4096L
#define MAPPING_PAGES 16
#define FAULTED_PAGES 64
#define PAGED_PAGES 8192

static volatile char *map(long pages, int flags, int fd)
{
	void *start = mmap(NULL, pages * PAGE, PROT_READ | PROT_WRITE, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

	if (start == MAP_FAILED)
		err(1, "mmap");
	return start;
}

static long mappings(long count)
{
	long done = 0;

	while (count--) {
		volatile char *start = map(MAPPING_PAGES, MAP_PRIVATE, -1);

		*start = 1;
		done += !mprotect((void *)start, MAPPING_PAGES / 2 * PAGE, PROT_READ) && *start &&
			!munmap((void *)start, MAPPING_PAGES * PAGE);
	}
	return done;
}

static long faults_so_far(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_minflt + usage.ru_majflt;
}

/* Only writes, because a read also maps the pages around it. The kernel's own count decides. */
static long faults(long count)
{
	int fd = open("pages", O_RDWR | O_CREAT, 0600);
	long before = faults_so_far(), counted;

	if (fd < 0 || ftruncate(fd, FAULTED_PAGES * PAGE))
		err(1, "pages");
	for (long round = 0; (counted = faults_so_far() - before) < count && round < count; round++) {
		volatile char *start = map(FAULTED_PAGES, round % 3 == 1 ? MAP_SHARED : MAP_PRIVATE, round % 3 ? fd : -1);

		for (long page = 0; page < FAULTED_PAGES && page < count - counted; page++)
			start[page * PAGE] = 1;
		munmap((void *)start, FAULTED_PAGES * PAGE);
	}
	return counted;
}

/* Half of the accesses write. With no swap device, the pages are discarded instead, and must read as zero again. */
static long paging(long count)
{
	static char expected[PAGED_PAGES];
	volatile char *start = map(PAGED_PAGES, MAP_PRIVATE, -1);
	unsigned long random = 1;
	long done = 0;

	madvise((void *)start, PAGED_PAGES * PAGE, MADV_NOHUGEPAGE); /* fails where there are no huge pages */
	for (long access = 1; access <= count; access++) {
		long page;

		random = random * 6364136223846793005UL + 1442695040888963407UL;
		page = (random >> 33) % PAGED_PAGES;
		if (random >> 63)
			start[page * PAGE] = expected[page] = 1;
		done += start[page * PAGE] == expected[page];
		if (access % PAGED_PAGES == 0) {
			if (madvise((void *)start, PAGED_PAGES * PAGE, MADV_DONTNEED))
				err(1, "madvise");
			memset(expected, 0, sizeof(expected));
		}
	}
	return done;
}

int main(int argc, char **argv)
{
	const char *kind = argc == 3 ? argv[1] : "";
	long (*work)(long) = !strcmp(kind, "mmap") ? mappings : !strcmp(kind, "faults") ? faults :
			     !strcmp(kind, "paging") ? paging : NULL;

	if (!work)
		errx(2, "usage: memory mmap|faults|paging COUNT");
	printf("done %ld\n", work(atol(argv[2])));
	return 0;
}
