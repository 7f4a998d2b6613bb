/* What the plugin's parts share. With one guest CPU, nothing in them needs a lock. */
#include "qemu.h"

enum { PAGE = 4096 };

/* machine.c */
extern const char *monitor, *monitor_commands;
extern uint64_t arch_capabilities;
void require(bool condition, const char *what);
uint64_t read_register(enum reg number);
on_execution answer_msr;
uint64_t hasten_string(bool is_copy, unsigned int size);
bool await_device(uint32_t access, uint64_t address);

/* paths.c */
struct path {
	uint64_t site; /* the call or jump by which `parent` came here */
	uint32_t parent, is_jump;
};
struct tally {
	uint32_t block, path, event;
	int64_t count;
} __attribute__((packed));
enum { ROOT };

extern struct path *paths;
extern struct tally *tallies;
extern uint32_t path_count, tally_count, current_path;
uint32_t tally_of(uint32_t block, uint32_t event);
void follow_call(uint64_t site, uint64_t slot, uint64_t return_address);
void follow_jump(uint64_t site, uint64_t stack_pointer);
bool follow_return(uint64_t slot, uint64_t target);
void follow_interrupt(uint64_t stack_pointer);
void follow_iret(uint64_t stack_pointer);
