// Reads energy counters at `start`, at `stop` and every PERIOD_NS between, and sleeps otherwise. It ends with its input.
//
//   sampler CPU PERIOD_NS RELAYED PACKAGES [PATH MSR RANGE COUNTS_PER_JOULE]...
//     CPU is -1 for any. The first PACKAGES counters make up the trace. MSR is 0 for a file of text, RANGE 0 if unknown.
//     RELAYED is 0, or the process that a relay carries: each edge that relay.c stamps for it is one more read.
//   sampler peek PATH MSR...
//     Prints each register, or "-".
//
//   start               -> an empty line, which also says "ready" at first
//   stop FROM TO TRACE  -> NANOSECONDS READS JITTER_NS LONGEST_GAP_NS TRACE_LENGTH, then JOULES FAULT for each counter;
//                          after that line, the trace's watts as floats. FROM and TO are 0 for the whole record.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#define MILLISECOND_NS 1000000
#define SECOND_NS 1000000000
#ifndef MOST_ROWS
#define MOST_ROWS (1 << 20) // 17 minutes of a trace. A longer record keeps every second row, then every fourth.
#endif
#define TRIES_AT_AN_EDGE 500
#define TRIES_WHILE_HELD_UP 3
// No CPU uses this much between two reads, so such a "wrap" was a reset.
#define MOST_JOULES_A_WRAP 10000

// A positive fault is an errno. energy/sampler.py words them all.
enum { EMPTY = -1, NOT_A_COUNT = -2, ABOVE_RANGE = -3, UNKNOWN_RANGE = -4, RESET = -5, OUTSIDE = -6 };

struct counter {
    const char *path;
    uint64_t msr, range, last, total;
    double per_joule;
    int file, fault;
};

static struct counter *counters;
static int counter_count, package_count;

// A row is a time and each counter's total until then.
static uint64_t *record;
static size_t rows, stride, reads;
static uint64_t period_ns, last_read_ns, longest_gap_ns;
static double summed_jitter_ns;

static void fail(const char *what) {
    perror(what);
    exit(1);
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + now.tv_nsec;
}

static uint64_t *row(size_t index) { return record + index * (counter_count + 1); }

// The kernel's files stay open. Any other may be replaced by a rename.
static int is_the_kernels(int file) {
    struct statfs system;
    struct stat status;
    return (!fstatfs(file, &system) && system.f_type == SYSFS_MAGIC) ||
           (!fstat(file, &status) && S_ISCHR(status.st_mode));
}

static int read_count(struct counter *counter, uint64_t *count) {
    int file = counter->file >= 0 ? counter->file : open(counter->path, O_RDONLY | O_NONBLOCK);
    if (file < 0) return errno;
    if (counter->file < 0 && is_the_kernels(file)) counter->file = file;
    char bytes[32] = {0};
    ssize_t length = pread(file, bytes, counter->msr ? 8 : sizeof bytes - 1, counter->msr);
    int error = errno;
    if (length < 0) counter->file = -1; // A reloaded driver has new files.
    if (counter->file < 0) close(file);
    if (length < 0) return error;
    if (counter->msr) {
        memcpy(count, bytes, sizeof *count);
        *count &= UINT32_MAX;
        return length == 8 ? 0 : EIO;
    }
    if (!length) return EMPTY;
    size_t digits = strspn(bytes, "0123456789");
    if (!digits || digits > 19 || digits + strspn(bytes + digits, " \r\n") != (size_t)length) return NOT_A_COUNT;
    *count = strtoull(bytes, NULL, 10);
    return counter->range && *count > counter->range ? ABOVE_RANGE : 0;
}

static int update(struct counter *counter, int is_edge) {
    uint64_t count = 0;
    int fault = read_count(counter, &count);
    // Outside the real /sys, a file is empty for a moment while it is rewritten.
    if (fault == EMPTY && !is_edge) return 0;
    for (int tries = 0; fault == EMPTY && tries < TRIES_AT_AN_EDGE; tries++) {
        usleep(200);
        fault = read_count(counter, &count);
    }
    if (fault) return fault;
    uint64_t step = reads ? count - counter->last : 0;
    if (reads && count < counter->last) {
        if (!counter->range) return UNKNOWN_RANGE;
        step += counter->range;
        if (step / counter->per_joule > MOST_JOULES_A_WRAP) return RESET;
    }
    counter->total += step;
    counter->last = count;
    return 0;
}

// Returns the time of the reads. If they were held up, that time is unsure, so they are taken again.
static uint64_t update_all(int is_edge) {
    for (int tries = 1;; tries++) {
        uint64_t began = now_ns();
        for (int i = 0; i < counter_count; i++)
            if (!counters[i].fault) counters[i].fault = update(&counters[i], is_edge);
        uint64_t ended = now_ns();
        if (ended - began < MILLISECOND_NS || tries == TRIES_WHILE_HELD_UP) return ended;
    }
}

static void sample(int is_edge) {
    uint64_t now = update_all(is_edge), gap = reads ? now - last_read_ns : 0;
    if (gap > longest_gap_ns) longest_gap_ns = gap;
    if (!is_edge) summed_jitter_ns += gap > period_ns ? gap - period_ns : period_ns - gap;
    last_read_ns = now;
    if (reads++ % stride && !is_edge) return;
    if (rows == MOST_ROWS) {
        rows /= 2;
        stride *= 2;
        for (size_t i = 1; i < rows; i++) memcpy(row(i), row(2 * i), (counter_count + 1) * sizeof *record);
    }
    uint64_t *new = row(rows++);
    new[0] = now;
    for (int i = 0; i < counter_count; i++) new[i + 1] = counters[i].total;
}

// On the straight line between the rows around that time.
static double count_at(int counter, uint64_t time) {
    size_t low = 0, high = rows - 1;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(row(middle)[0] <= time ? &low : &high) = middle;
    }
    const uint64_t *before = row(low), *after = row(high);
    if (time >= after[0]) return after[counter + 1];
    double share = (double)(time - before[0]) / (after[0] - before[0]);
    return before[counter + 1] + share * (after[counter + 1] - before[counter + 1]);
}

static double joules_between(int counter, uint64_t from, uint64_t to) {
    return (count_at(counter, to) - count_at(counter, from)) / counters[counter].per_joule;
}

// The deadlines are absolute, so a late read does not delay the next. 0 turns the timer off.
static void tick_from(int timer, uint64_t first_ns) {
    struct itimerspec ticks = {{period_ns / SECOND_NS, period_ns % SECOND_NS}, {first_ns / SECOND_NS, first_ns % SECOND_NS}};
    if (timerfd_settime(timer, TFD_TIMER_ABSTIME, &ticks, NULL)) fail("timer");
}

static void start(int timer) {
    rows = reads = longest_gap_ns = summed_jitter_ns = 0;
    stride = 1;
    for (int i = 0; i < counter_count; i++) counters[i].total = counters[i].fault = 0;
    sample(1);
    tick_from(timer, last_read_ns + period_ns);
    puts("");
}

static void stop(int timer, uint64_t from, uint64_t to, int wants_trace) {
    sample(1);
    tick_from(timer, 0);
    if (!to) from = row(0)[0], to = last_read_ns;
    int is_inside = row(0)[0] <= from && from <= to && to <= last_read_ns;
    uint64_t length = wants_trace && is_inside ? (to - from) / MILLISECOND_NS : 0;
    double jitter_ns = reads > 2 ? summed_jitter_ns / (reads - 2) : 0;
    printf("%ld %zu %.0f %lu %lu", (int64_t)(to - from), reads, jitter_ns, longest_gap_ns, length);
    for (int i = 0; i < counter_count; i++)
        printf(" %.17g %d", is_inside ? joules_between(i, from, to) : 0, is_inside ? counters[i].fault : OUTSIDE);
    puts("");
    for (uint64_t time = from; length--; time += MILLISECOND_NS) {
        float watts = 0;
        for (int i = 0; i < package_count; i++)
            watts += joules_between(i, time, time + MILLISECOND_NS) * SECOND_NS / MILLISECOND_NS;
        fwrite(&watts, sizeof watts, 1, stdout);
    }
}

static int listen_for_edges(int relayed) {
    if (!relayed) return -1;
    struct sockaddr_un name = {.sun_family = AF_UNIX}; // Abstract, so nothing is left behind.
    sprintf(name.sun_path + 1, "patchwatt-edges-%d", relayed);
    int edges = socket(AF_UNIX, SOCK_DGRAM, 0);
    if (edges < 0 || bind(edges, (struct sockaddr *)&name, sizeof name)) fail("cannot listen to the relay");
    return edges;
}

static int serve(int edges) {
    int timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
    if (timer < 0) fail("timer");
    struct pollfd waits[] = {{STDIN_FILENO, POLLIN, 0}, {timer, POLLIN, 0}, {edges, POLLIN, 0}};
    int is_in_window = 0;
    puts("");
    while (!fflush(stdout)) {
        if (poll(waits, 3, -1) < 0 && errno != EINTR) fail("poll");
        char line[96];
        uint64_t from, to, expired;
        int wants_trace;
        // Each request awaits its answer, so no second line can hide in the input's buffer.
        if (waits[2].revents) {
            if (read(edges, line, sizeof line) >= 0 && is_in_window) sample(1);
        } else if (!waits[0].revents) {
            if (read(timer, &expired, sizeof expired) > 0) sample(0);
        } else if (!fgets(line, sizeof line, stdin)) {
            return 0;
        } else if (!strcmp(line, "start\n")) {
            start(timer);
            is_in_window = 1;
        } else if (rows && sscanf(line, "stop %lu %lu %d", &from, &to, &wants_trace) == 3) {
            stop(timer, from, to, wants_trace);
            is_in_window = 0;
        } else {
            return fprintf(stderr, "not a request: %s", line), 2;
        }
    }
    return 1;
}

static int peek(const char *path, char **registers) {
    int file = open(path, O_RDONLY);
    if (file < 0) fail(path);
    for (uint64_t value; *registers; registers++)
        if (pread(file, &value, sizeof value, strtoull(*registers, NULL, 10)) == sizeof value) printf("%lu\n", value);
        else puts("-");
    return 0;
}

int main(int argc, char **argv) {
    if (argc > 2 && !strcmp(argv[1], "peek")) return peek(argv[2], argv + 3);
    if (argc < 9 || (argc - 5) % 4) return fputs("usage: see sampler.c\n", stderr), 2;
    int cpu = atoi(argv[1]);
    if (cpu >= 0) {
        cpu_set_t only;
        CPU_ZERO(&only);
        CPU_SET(cpu, &only);
        if (sched_setaffinity(0, sizeof only, &only)) fail("cannot move to sampler_core");
    }
    period_ns = strtoull(argv[2], NULL, 10);
    package_count = atoi(argv[4]);
    counter_count = (argc - 5) / 4;
    counters = calloc(counter_count, sizeof *counters);
    record = calloc(MOST_ROWS, (counter_count + 1) * sizeof *record); // Only the pages in use take memory.
    if (!counters || !record) fail("memory");
    for (int i = 0; i < counter_count; i++) {
        char **words = argv + 5 + 4 * i;
        counters[i] = (struct counter){.path = words[0], .msr = strtoull(words[1], NULL, 10), .file = -1,
                                       .range = strtoull(words[2], NULL, 10), .per_joule = atof(words[3])};
    }
    return serve(listen_for_edges(atoi(argv[3])));
}
