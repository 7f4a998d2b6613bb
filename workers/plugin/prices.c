/*
 * Times short sequences of instructions on this CPU.
 *
 *   prices ROUNDS SEQUENCE...
 *
 * It prints each sequence's name and the nanoseconds of one repetition. A round runs a short batch of each, so all see
 * the same clock speeds. Other load only makes a batch slower, so the figure is that of one of the fastest.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COPIES 8
#define BATCH_NS 30000
#define FASTEST_ONE_IN 100
#define TEXT(number) #number
#define REPEATED(times, code) ".rept " TEXT(times) "\n" code "\n.endr\n"

static _Alignas(4096) struct {
	/* Not a multiple of 4 KiB apart, or loads would be held up by stores to other addresses. */
	char fpu[4096], source[4096 + 2048], target[4096];
	_Alignas(64) void *objects[32];
} memory;

/* The loop keeps its count in r15 and the objects in r14. Sequences may use rax to rdx, rsi, rdi and r8 to r11. */
#define SEQUENCE(name, before, code)                                                                                   \
	static void name(long loops)                                                                                   \
	{                                                                                                              \
		register long left __asm__("r15") = loops;                                                             \
		register void *objects __asm__("r14") = memory.objects;                                                \
		__asm__ volatile(before "\n.p2align 6\n1:" REPEATED(COPIES, code) "dec %0; jnz 1b; jmp 9f\n"           \
				 ".p2align 6\n7: ret\n"                                                                \
				 ".p2align 6\n8: call 6f\n5: pause; lfence; jmp 5b\n6: mov %%r11, (%%rsp); ret\n9:"    \
				 : "+r"(left)                                                                          \
				 : "r"(objects), [fpu] "m"(memory.fpu), [source] "m"(memory.source),                   \
				   [target] "m"(memory.target)                                                         \
				 : "rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "cc", "memory"); \
	}

/* As a kernel's straight code: it follows two pointers, tests and updates fields, and has branches that are not taken. */
#define FIELDS(at)                                                                                                     \
	"mov (%%r14), %%r8; mov 8(%%r8), %%r9; test %%r9, %%r9; jz 9f; mov 16(%%r9), %%r10d; and $63, %%r10d\n"        \
	"lea 1(%%r10, %%r10), %%r11; mov %%r11, " #at "(%%r8); cmp $200, %%r11; ja 9f\n"
#define WORK FIELDS(64) FIELDS(72) FIELDS(80)

/* What stops the pipeline also costs the overlap of the work around it, which a row of its own kind does not show. */
#define ALONE_AND_AMID(name, code) SEQUENCE(name, "", code) SEQUENCE(name##_amid_work, "", WORK code)
#define ALL_STATE "mov $0xe7, %%eax; xor %%edx, %%edx;" /* x87, SSE, AVX and AVX-512, as far as the CPU has them */
#define STORE(bytes) "lea %[target], %%rdi; mov $" #bytes ", %%ecx; rep stosb"
#define COPY(bytes) "lea %[source], %%rsi; lea %[target], %%rdi; mov $" #bytes ", %%ecx; rep movsb"

/* One cycle each on every x86-64 CPU. Some would fold additions of a constant. */
SEQUENCE(hundred_cycles, "mov $1, %%ebx", REPEATED(100, "add %%rbx, %%rax"))
SEQUENCE(work, "", WORK)
SEQUENCE(call, "", ".p2align 4; call 7f")
SEQUENCE(indirect_call, "lea 7f(%%rip), %%r11", ".p2align 4; call *%%r11")
SEQUENCE(retpoline_call, "lea 7f(%%rip), %%r11", ".p2align 4; call 8f")
/* Each waits for the last one's result, and the `or` keeps the quotient large. */
SEQUENCE(div32, "mov $1000, %%ebx", "xor %%edx, %%edx; or $0x7fffffff, %%eax; div %%ebx")
SEQUENCE(div64, "mov $1000, %%ebx; mov $0xffffffffffff, %%rsi; mov %%rsi, %%rax",
	 "xor %%edx, %%edx; or %%rsi, %%rax; div %%rbx")
SEQUENCE(xsave, ALL_STATE, "xsave64 %[fpu]")
SEQUENCE(xrstor, ALL_STATE "xsave64 %[fpu]", "xrstor64 %[fpu]")
SEQUENCE(store_64, "xor %%eax, %%eax", STORE(64))
SEQUENCE(store_4096, "xor %%eax, %%eax", STORE(4096))
SEQUENCE(copy_64, "", COPY(64))
SEQUENCE(copy_4096, "", COPY(4096))
ALONE_AND_AMID(lfence, "lfence")
ALONE_AND_AMID(mfence, "mfence")
ALONE_AND_AMID(sfence, "sfence")
ALONE_AND_AMID(locked, "lock incl 128(%%r14)")
ALONE_AND_AMID(popf, "pushf; popf")
ALONE_AND_AMID(rdtsc, "rdtsc")
ALONE_AND_AMID(rdrand, "rdrand %%rax")
ALONE_AND_AMID(pause, "pause")
ALONE_AND_AMID(cpuid, "xor %%eax, %%eax; cpuid")

#define ONE(name) {.called = #name, .run = name}
#define BOTH(name) ONE(name), ONE(name##_amid_work)
static struct sequence {
	const char *called;
	void (*run)(long loops);
	long loops;
	double *batches;
} sequences[] = {
	ONE(hundred_cycles), ONE(work), ONE(call), ONE(indirect_call), ONE(retpoline_call), ONE(div32), ONE(div64),
	ONE(xsave), ONE(xrstor), ONE(store_64), ONE(store_4096), ONE(copy_64), ONE(copy_4096), BOTH(lfence), BOTH(mfence),
	BOTH(sfence), BOTH(locked), BOTH(popf), BOTH(rdtsc), BOTH(rdrand), BOTH(pause), BOTH(cpuid), {0},
};

static double batch_ns(const struct sequence *sequence)
{
	struct timespec start, end;

	sequence->run(1); /* fills the caches and the branch predictor */
	clock_gettime(CLOCK_MONOTONIC, &start);
	sequence->run(sequence->loops);
	clock_gettime(CLOCK_MONOTONIC, &end);
	return (end.tv_sec - start.tv_sec) * 1e9 + (end.tv_nsec - start.tv_nsec);
}

/* Three tries, so that an interruption does not pass for a batch that is long enough. */
static void size_batch(struct sequence *sequence)
{
	sequence->loops = 1;
	while (batch_ns(sequence) < BATCH_NS || batch_ns(sequence) < BATCH_NS || batch_ns(sequence) < BATCH_NS)
		sequence->loops += 1 + sequence->loops / 4;
}

static int ascending(const void *one, const void *other)
{
	return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

int main(int count, char **words)
{
	int rounds = count > 2 ? atoi(words[1]) : 0;
	struct sequence *each;

	if (rounds < 1)
		return fputs("Usage: prices ROUNDS SEQUENCE...\n", stderr), 2;
	memory.objects[0] = memory.objects[1] = memory.objects;
	memset(memory.source, 1, sizeof(memory.source));
	for (int word = 2; word < count; word++) {
		for (each = sequences; each->called && strcmp(each->called, words[word]); each++)
			;
		if (!each->called || !(each->batches = calloc(rounds, sizeof(double))))
			return fprintf(stderr, "Cannot time %s.\n", words[word]), 2;
		size_batch(each);
	}
	for (int round = 0; round < rounds; round++)
		for (each = sequences; each->called; each++)
			if (each->batches)
				each->batches[round] = batch_ns(each);
	for (each = sequences; each->called; each++) {
		if (!each->batches)
			continue;
		qsort(each->batches, rounds, sizeof(double), ascending);
		printf("%s %.6f\n", each->called, each->batches[rounds / FASTEST_ONE_IN] / each->loops / COPIES);
	}
	return 0;
}
