/*
 * A QEMU TCG plugin that counts how often each kernel instruction runs between two marks in the guest.
 *
 *   -plugin count.so,start=ADDRESS,end=ADDRESS,kernel=LOWEST_ADDRESS,out=FILE
 *
 * At each end mark FILE is replaced by pairs of native 64-bit words: an address and its executions.
 * An address appears once for each translated block that holds it.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/*
 * Debian ships no header. These calls are the same from QEMU 7.2 to 10; inline counters, which changed in 9.0, are
 * not used. Only the version that QEMU accepts differs, so the compiler is told it.
 */
struct qemu_plugin_tb;
struct qemu_plugin_insn;
typedef void on_execution(unsigned int cpu, void *data);
typedef void on_translation(uint64_t id, struct qemu_plugin_tb *tb);
enum { READS_NO_REGISTERS };

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, on_translation *callback);
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *tb, on_execution *callback, int flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_plugin_insn *insn, on_execution *callback, int flags, void *data);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *tb);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *tb, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *insn);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *insn);

int qemu_plugin_version = API_VERSION;

enum { PAGE = 4096, LONGEST_INSTRUCTION = 15 };

struct block {
	uint64_t executions;
	uint64_t start;
	struct block *next;
	struct block *next_straddling;
	size_t length;
	uint16_t offsets[];
};

static uint64_t start_mark, end_mark, kernel_start;
static char *out, *partial_out;
static struct block *blocks;
/* The blocks whose first instruction lies on two pages. */
static struct block *straddling;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		abort();
	return memory;
}

/* Not atomic, for speed: exact with one guest CPU or one emulation thread. */
static void count(unsigned int cpu, void *block)
{
	((struct block *)block)->executions++;
}

static void open_window(unsigned int cpu, void *unused)
{
	pthread_mutex_lock(&lock);
	for (struct block *block = blocks; block; block = block->next)
		block->executions = 0;
	pthread_mutex_unlock(&lock);
}

/*
 * QEMU ends a block before an instruction that crosses a page boundary and starts a new one with it,
 * but may still list it as the old block's last.
 */
static size_t executed_length(const struct block *block)
{
	uint64_t last = block->start + block->offsets[block->length - 1];

	if (block->length > 1 && last % PAGE > PAGE - LONGEST_INSTRUCTION)
		for (const struct block *other = straddling; other; other = other->next_straddling)
			if (other->start == last)
				return block->length - 1;
	return block->length;
}

static void close_window(unsigned int cpu, void *unused)
{
	FILE *file = fopen(partial_out, "wb");

	if (!file) {
		perror(partial_out);
		return;
	}
	pthread_mutex_lock(&lock);
	for (const struct block *block = blocks; block; block = block->next) {
		size_t length = block->executions ? executed_length(block) : 0;

		for (size_t i = 0; i < length; i++) {
			uint64_t record[] = { block->start + block->offsets[i], block->executions };

			fwrite(record, sizeof(record), 1, file);
		}
	}
	pthread_mutex_unlock(&lock);

	bool failed = ferror(file);

	if (fclose(file) || failed || rename(partial_out, out))
		perror(out);
}

static void watch_kernel_block(struct qemu_plugin_tb *tb, struct qemu_plugin_insn *first, size_t length)
{
	struct block *block = allocate(sizeof(*block) + length * sizeof(block->offsets[0]));

	block->start = qemu_plugin_insn_vaddr(first);
	block->length = length;
	for (size_t i = 0; i < length; i++)
		block->offsets[i] = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(tb, i)) - block->start;

	pthread_mutex_lock(&lock);
	block->next = blocks;
	blocks = block;
	if (block->start % PAGE + qemu_plugin_insn_size(first) > PAGE) {
		block->next_straddling = straddling;
		straddling = block;
	}
	pthread_mutex_unlock(&lock);
	qemu_plugin_register_vcpu_tb_exec_cb(tb, count, READS_NO_REGISTERS, block);
}

static void translate(uint64_t id, struct qemu_plugin_tb *tb)
{
	size_t length = qemu_plugin_tb_n_insns(tb);

	for (size_t i = 0; i < length; i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(tb, i);
		uint64_t address = qemu_plugin_insn_vaddr(insn);

		if (address == start_mark)
			qemu_plugin_register_vcpu_insn_exec_cb(insn, open_window, READS_NO_REGISTERS, NULL);
		else if (address == end_mark)
			qemu_plugin_register_vcpu_insn_exec_cb(insn, close_window, READS_NO_REGISTERS, NULL);
		else if (i == 0 && address >= kernel_start)
			watch_kernel_block(tb, insn, length);
	}
}

static const char *argument(const char *prefix, int argc, char **argv)
{
	for (int i = 0; i < argc; i++)
		if (!strncmp(argv[i], prefix, strlen(prefix)))
			return argv[i] + strlen(prefix);
	fprintf(stderr, "the counting plugin needs the argument %s\n", prefix);
	return NULL;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	const char *start = argument("start=", argc, argv), *end = argument("end=", argc, argv);
	const char *kernel = argument("kernel=", argc, argv), *path = argument("out=", argc, argv);

	if (!start || !end || !kernel || !path)
		return 1;
	start_mark = strtoull(start, NULL, 0);
	end_mark = strtoull(end, NULL, 0);
	kernel_start = strtoull(kernel, NULL, 0);
	out = strcpy(allocate(strlen(path) + 1), path);
	partial_out = allocate(strlen(path) + sizeof(".partial"));
	sprintf(partial_out, "%s.partial", path);
	qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
	return 0;
}
