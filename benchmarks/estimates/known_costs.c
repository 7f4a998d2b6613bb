/* What known_costs.py plants, as the kernel would run it. Prints the core cycles that each adds to some ordinary work. */
#include <stdio.h>
#include <time.h>

#define APART __attribute__((noipa))
enum { ROUNDS = 3000, LOOPS = 100 };

static volatile struct object {
	volatile struct object *next;
	unsigned long fields[4];
} object = { &object };
static _Alignas(64) int lock;
static _Alignas(64) unsigned char planted[4096];
static volatile unsigned int planted_hash;

APART static void work(void)
{
	for (int i = 0; i < 4; i++)
		if (object.next->next)
			object.next->fields[i] += i;
}

APART static void spin_lock(int *word)
{
	while (!__sync_bool_compare_and_swap(word, 0, 1))
		;
}

APART static void spin_unlock(int *word)
{
	*(volatile char *)word = 0;
}

APART static void clear(void *bytes, unsigned long length)
{
	__asm__ volatile("rep stosb" : "+D"(bytes), "+c"(length) : "a"(0) : "memory");
}

APART static void hash_planted(void)
{
	unsigned int hash = planted_hash;

	for (int i = 0; i < 512; i++)
		hash = (hash ^ ((volatile unsigned char *)planted)[i]) * 16777619;
	planted_hash = hash;
}

#define TIMED(name, code)                                                          \
	static double name(void)                                                   \
	{                                                                          \
		struct timespec start, end;                                        \
		clock_gettime(CLOCK_MONOTONIC, &start);                            \
		for (int loop = 0; loop < LOOPS; loop++) {                         \
			code;                                                      \
		}                                                                  \
		clock_gettime(CLOCK_MONOTONIC, &end);                              \
		return (end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec; \
	}

TIMED(thousand_cycles, __asm__ volatile(".rept 1000; add %%rbx, %%rax; .endr" : : "b"(1) : "rax"))
TIMED(nothing, work())
TIMED(fence_and_lock, work(); __asm__ volatile("lfence" ::: "memory"); spin_lock(&lock); spin_unlock(&lock))
TIMED(clear_4_kib, work(); clear(planted, sizeof(planted)))
TIMED(costly_helper, work(); hash_planted())

int main(void)
{
	struct {
		const char *name;
		double (*batch)(void), fastest;
	} each[] = {
		{ "", thousand_cycles }, { "", nothing },
		{ "fence_and_lock", fence_and_lock }, { "clear_4_kib", clear_4_kib }, { "costly_helper", costly_helper },
	};

	/* Other load only makes a batch slower. */
	for (int round = 0; round < ROUNDS; round++)
		for (int i = 0; i < 5; i++) {
			double taken = each[i].batch();

			if (!round || taken < each[i].fastest)
				each[i].fastest = taken;
		}
	for (int i = 2; i < 5; i++)
		printf("%s %.1f\n", each[i].name, 1000 * (each[i].fastest - each[1].fastest) / each[0].fastest);
}
