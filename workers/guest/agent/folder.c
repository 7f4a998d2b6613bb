/* The work folder, in which every command starts. It lies on the disk. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent.h"

#define OPEN_FOLDERS 16

/* A run may give the work folder to another user, so the agent has one of its own around it. */
static char outer[PATH_MAX] = "/var/tmp/patchwatt";
static int outer_fd;

static void for_each_entry(int (*visit)(const char *, const struct stat *, int, struct FTW *))
{
	if (fchdir(outer_fd))
		die(outer);
	nftw("work", visit, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

static void enter(void)
{
	if (fchdir(outer_fd) || (mkdir("work", 0755) && errno != EEXIST) || chdir("work"))
		die("cannot make the work folder");
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
	remove(path);
	return 0;
}

static void remove_all(void)
{
	for_each_entry(remove_entry);
	rmdir(outer);
}

void make_work_folder(void)
{
	umask(022);
	if (is_init) {
		mkdir("/var", 0755);
		mkdir("/var/tmp", 0755);
		mkdir(outer, 0755);
	} else {
		snprintf(outer, sizeof(outer), "%s/patchwatt-XXXXXX", getenv("TMPDIR") ?: "/var/tmp");
		if (!mkdtemp(outer) || chmod(outer, 0755))
			die(outer);
	}
	outer_fd = private_fd(open(outer, O_RDONLY | O_DIRECTORY), "cannot make the work folder (is the root writable?)");
	if (!is_init)
		atexit(remove_all);
	enter();
}

void empty_work_folder(void)
{
	for_each_entry(remove_entry);
	enter();
}

static bool is_dropping;

static int write_entry_back(const char *path, const struct stat *about, int kind, struct FTW *place)
{
	int fd = kind == FTW_F && S_ISREG(about->st_mode) ? open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK) : -1;

	if (fd >= 0) {
		fdatasync(fd);
		if (is_dropping)
			posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
		close(fd);
	}
	return 0;
}

/* Or the kernel would write what came before a window in the middle of it. */
void write_back(void)
{
	if (is_init) {
		sync();
	} else {
		for_each_entry(write_entry_back);
		enter();
	}
}

int drop_caches(void)
{
	int fd, status;

	is_dropping = true;
	write_back();
	is_dropping = false;
	if (!is_init)
		return 0;
	fd = open("/proc/sys/vm/drop_caches", O_WRONLY);
	status = write(fd, "1", 1) != 1;
	close(fd);
	return status;
}
