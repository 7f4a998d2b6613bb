#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

struct result {
	int status; /* an exit status, or the negated number of a signal */
	int output, report; /* scratch files */
};

/* As init it owns the machine. Otherwise it touches only its own processes and its work folder. */
extern bool is_init;

/* lines.c */
extern FILE *from_host, *to_host;
_Noreturn void die(const char *what);
_Noreturn void refuse(const char *what);
int private_fd(int fd, const char *what);
char **receive_request(void);
void announce_and_wait(const char *edge);
void send_ready(void);
struct result new_result(void);
void send_result(struct result result);

/* machine.c */
void prepare_machine(void);
int open_host_port(void);
void keep_apart(void);

/* folder.c */
void make_work_folder(void);
void empty_work_folder(void);
void write_back(void);
int drop_caches(void);

/* processes.c */
void adopt_orphans(void);
int execute(char **argv, const struct result *result);
int serve(int port, int seconds, char **argv, const struct result *result);
void end_leftovers(void);

/* features.c */
int find_lacking(char **needs, const struct result *result);
