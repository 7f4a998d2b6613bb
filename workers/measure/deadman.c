/*
 * Returns a machine to its own kernel when nobody is measuring on this one. It starts just before the machine's init.
 *
 *   deadman SECONDS HOLD NOTE
 *
 * It waits so long for somebody to lock the file HOLD, and then until they let go. Meanwhile it feeds the watchdog, if
 * there is one, which resets a kernel that locks up. The kernel's log goes to NOTE, which a crash leaves no time for.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/klog.h>
#include <sys/reboot.h>
#include <unistd.h>

#define READ_ALL 3
#define TICK_SECONDS 5 /* while measuring; a watchdog allows 30 or more */
#define SHUTDOWN_SECONDS 60

static volatile sig_atomic_t is_shutting_down;

static void on_shutdown(int unused __attribute__((unused)))
{
	is_shutting_down = 1;
}

static int is_held(int hold)
{
	return flock(hold, LOCK_SH | LOCK_NB) || flock(hold, LOCK_UN);
}

static void feed_watchdog(void)
{
	static int watchdog = -1;

	if (watchdog < 0 || write(watchdog, "", 1) < 0) /* its driver may come late */
		watchdog = open("/dev/watchdog", O_WRONLY | O_CLOEXEC);
}

static void write_note(const char *path)
{
	static char log[1 << 18];
	int length = klogctl(READ_ALL, log, sizeof(log)), fd = creat(path, 0600);

	if (write(fd, log, length < 0 ? 0 : length) >= 0)
		fsync(fd);
	close(fd);
}

int main(int argc, char **argv)
{
	int hold;

	if (argc != 4)
		return 2;
	if (fork())
		return 0;
	setsid();
	for (int fd = 0; fd < 3; fd++)
		close(fd);
	signal(SIGTERM, on_shutdown);
	hold = open(argv[2], O_RDONLY | O_CLOEXEC);

	for (int left = atoi(argv[1]); left > 0 && !is_held(hold) && !is_shutting_down; left--) {
		feed_watchdog();
		sleep(1);
	}
	while (is_held(hold) && !is_shutting_down) {
		feed_watchdog();
		sleep(TICK_SECONDS);
	}
	signal(SIGTERM, SIG_DFL);
	write_note(argv[3]);
	if (is_shutting_down)
		return 0;

	setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin", 1);
	if (!fork())
		return execlp("reboot", "reboot", NULL);
	for (int left = SHUTDOWN_SECONDS; left > 0; left--) {
		feed_watchdog();
		sleep(1);
	}
	sync();
	return reboot(RB_AUTOBOOT);
}
