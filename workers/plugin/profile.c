/*
 * A QEMU TCG plugin that counts how often each instruction runs between two marks in the guest.
 *
 *   -plugin profile.so,start=ADDRESS,end=ADDRESS,out=FOLDER[,monitor=FIFO,commands=TEXT]
 *
 * The Nth end mark writes the file N in FOLDER: a `struct record` for each instruction of each translated block.
 *
 * It also takes the host's timing out of the disk. After each store to a virtio device the guest stands still until
 * the rest of QEMU has nothing left to do, so every request is answered before the next instruction. At the kernel's
 * first such store, when it has found the disk and read nothing, TEXT goes to QEMU's monitor.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Debian ships no header. The compiler is told QEMU's version as 100 * major + minor, for the two differences. */
struct qemu_plugin_tb;
struct qemu_plugin_insn;
struct qemu_plugin_hwaddr;
typedef void on_execution(unsigned int cpu, void *data);
typedef void on_access(unsigned int cpu, uint32_t access, uint64_t address, void *data);
typedef void on_translation(uint64_t id, struct qemu_plugin_tb *tb);
enum { READS_NO_REGISTERS };
enum { LOADS_AND_STORES = 3 };

void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, on_translation *callback);
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *tb, on_execution *callback, int flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(struct qemu_plugin_insn *insn, on_execution *callback, int flags, void *data);
void qemu_plugin_register_vcpu_mem_cb(struct qemu_plugin_insn *insn, on_access *callback, int flags, int kind, void *data);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *tb);
struct qemu_plugin_insn *qemu_plugin_tb_get_insn(const struct qemu_plugin_tb *tb, size_t index);
uint64_t qemu_plugin_insn_vaddr(const struct qemu_plugin_insn *insn);
size_t qemu_plugin_insn_size(const struct qemu_plugin_insn *insn);
struct qemu_plugin_hwaddr *qemu_plugin_get_hwaddr(uint32_t access, uint64_t address);
bool qemu_plugin_hwaddr_is_io(const struct qemu_plugin_hwaddr *place);
const char *qemu_plugin_hwaddr_device_name(const struct qemu_plugin_hwaddr *place);

#if QEMU >= 901
size_t qemu_plugin_insn_data(const struct qemu_plugin_insn *insn, void *bytes, size_t size);
#define copy_bytes qemu_plugin_insn_data
#else
const void *qemu_plugin_insn_data(const struct qemu_plugin_insn *insn);
#define copy_bytes(insn, bytes, size) memcpy(bytes, qemu_plugin_insn_data(insn), size)
#endif

int qemu_plugin_version = QEMU >= 900 ? 2 : 1;

enum { PAGE = 4096, LONGEST_INSTRUCTION = 15 };

struct instruction {
	uint64_t address;
	uint8_t size, bytes[LONGEST_INSTRUCTION];
};

struct record {
	struct instruction instruction;
	uint64_t executions;
};

struct block {
	uint64_t executions;
	struct block *next;
	struct block *next_straddling;
	size_t length;
	struct instruction instructions[];
};

/* With -icount one thread runs every guest CPU, so nothing here needs a lock. */
static uint64_t start_mark, end_mark;
static const char *out, *monitor, *commands;
static struct block *blocks;
/* The blocks whose first instruction lies on two pages. */
static struct block *straddling;

/* A profile that silently lacked something would be stored for good. */
static void require(bool condition, const char *what)
{
	if (!condition) {
		perror(what);
		_exit(1);
	}
}

/* How often QEMU's other threads have gone to sleep, or -1 if one of them is awake or waits for the host's disk. */
static long sleeps_of_other_threads(void)
{
	DIR *threads = opendir("/proc/self/task");
	char path[64], line[256], state;
	long total = 0, sleeps;

	require(threads, "/proc/self/task");
	for (struct dirent *entry; total >= 0 && (entry = readdir(threads));) {
		int thread = atoi(entry->d_name);
		FILE *status;

		snprintf(path, sizeof(path), "/proc/self/task/%d/status", thread);
		if (!thread || thread == gettid() || !(status = fopen(path, "r")))
			continue;
		while (total >= 0 && fgets(line, sizeof(line), status)) {
			if (*line == 'S' && sscanf(line, "State: %c", &state) == 1 && state != 'S')
				total = -1;
			else if (*line == 'v' && sscanf(line, "voluntary_ctxt_switches: %ld", &sleeps) == 1)
				total += sleeps;
		}
		fclose(status);
	}
	closedir(threads);
	return total;
}

/* One look is not enough: a thread may wake another that has been looked at, and then go to sleep. */
static void wait_for_other_threads(void)
{
	for (long before = -1, now; (now = sleeps_of_other_threads()) < 0 || now != before; before = now)
		if (now < 0)
			usleep(20);
}

/* As patchwatt/estimate/profile.py has it. The firmware lies below 1 MiB and at the end of memory. */
static bool is_in_kernel(uint64_t address)
{
	return address >> 63 || (address >= 0x100000 && address < 0x400000);
}

/* `mov %reg, mem` of 16 bits, with which Linux tells a virtio device of a request. */
static bool is_word_store(const struct instruction *instruction)
{
	const uint8_t *bytes = instruction->bytes;

	return bytes[0] == 0x66 && bytes[bytes[1] >> 4 == 4 ? 2 : 1] == 0x89;
}

/* This runs after the store and before the block's end, where an interrupt would be taken. */
static void await_device(unsigned int cpu, uint32_t access, uint64_t address, void *unused)
{
	const struct qemu_plugin_hwaddr *place = qemu_plugin_get_hwaddr(access, address);

	if (!place || !qemu_plugin_hwaddr_is_io(place) || !strstr(qemu_plugin_hwaddr_device_name(place), "virtio"))
		return;
	if (monitor) {
		FILE *fifo = fopen(monitor, "w");

		require(fifo && fputs(commands, fifo) != EOF && !fclose(fifo), monitor);
		monitor = NULL;
	}
	wait_for_other_threads();
}

static void count(unsigned int cpu, void *block)
{
	((struct block *)block)->executions++;
}

static void open_window(unsigned int cpu, void *unused)
{
	for (struct block *block = blocks; block; block = block->next)
		block->executions = 0;
}

/*
 * QEMU ends a block before an instruction that crosses a page boundary and starts a new one with it,
 * but may still list it as the old block's last.
 */
static size_t executed_length(const struct block *block)
{
	uint64_t last = block->instructions[block->length - 1].address;

	if (block->length > 1 && last % PAGE > PAGE - LONGEST_INSTRUCTION)
		for (const struct block *other = straddling; other; other = other->next_straddling)
			if (other->instructions->address == last)
				return block->length - 1;
	return block->length;
}

static void close_window(unsigned int cpu, void *unused)
{
	static int windows;
	char *path;
	FILE *file;

	require(asprintf(&path, "%s/%d", out, windows++) > 0, out);
	require((file = fopen(path, "wb")), path);
	for (const struct block *block = blocks; block; block = block->next) {
		size_t length = block->executions ? executed_length(block) : 0;

		for (size_t i = 0; i < length; i++)
			fwrite(&(struct record){ block->instructions[i], block->executions }, sizeof(struct record), 1, file);
	}
	require(!ferror(file) && !fclose(file), path);
	free(path);
}

static void translate(uint64_t id, struct qemu_plugin_tb *tb)
{
	size_t length = qemu_plugin_tb_n_insns(tb);
	struct block *block = calloc(1, sizeof(*block) + length * sizeof(struct instruction));

	require(block, "the profiling plugin");
	for (size_t i = 0; i < length; i++) {
		struct qemu_plugin_insn *insn = qemu_plugin_tb_get_insn(tb, i);
		struct instruction *instruction = &block->instructions[i];
		size_t size = qemu_plugin_insn_size(insn);

		instruction->address = qemu_plugin_insn_vaddr(insn);
		instruction->size = size < LONGEST_INSTRUCTION ? size : LONGEST_INSTRUCTION;
		copy_bytes(insn, instruction->bytes, instruction->size);
		if (instruction->address == start_mark)
			qemu_plugin_register_vcpu_insn_exec_cb(insn, open_window, READS_NO_REGISTERS, NULL);
		else if (instruction->address == end_mark)
			qemu_plugin_register_vcpu_insn_exec_cb(insn, close_window, READS_NO_REGISTERS, NULL);
		else if (is_in_kernel(instruction->address) && is_word_store(instruction))
			qemu_plugin_register_vcpu_mem_cb(insn, await_device, READS_NO_REGISTERS, LOADS_AND_STORES, NULL);
	}
	block->length = length;
	block->next = blocks;
	blocks = block;
	if (block->instructions->address % PAGE + block->instructions->size > PAGE) {
		block->next_straddling = straddling;
		straddling = block;
	}
	if (!monitor)
		qemu_plugin_register_vcpu_tb_exec_cb(tb, count, READS_NO_REGISTERS, block);
}

static const char *argument(const char *prefix, int argc, char **argv)
{
	for (int i = 0; i < argc; i++)
		if (!strncmp(argv[i], prefix, strlen(prefix)))
			return strdup(argv[i] + strlen(prefix));
	return NULL;
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	const char *start = argument("start=", argc, argv), *end = argument("end=", argc, argv);

	out = argument("out=", argc, argv);
	monitor = argument("monitor=", argc, argv);
	commands = argument("commands=", argc, argv);
	if (!start || !end || !out || !monitor != !commands)
		return 1;
	start_mark = strtoull(start, NULL, 0);
	end_mark = strtoull(end, NULL, 0);
	qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
	return 0;
}
