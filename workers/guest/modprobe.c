/*
 * The guest's /sbin/modprobe, which the kernel runs when it needs a module. It passes the request on to kmod.
 *
 * With --sections it lists the loaded modules instead, on descriptor 3: for each a line with its name, and a line
 * "NAME SECTION ADDRESS" for each section that may hold code.
 */
#include <glob.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REPORT_FD 3

static void list_sections_of(const char *module)
{
	char pattern[256], address[32];
	glob_t sections;

	dprintf(REPORT_FD, "%s\n", module);
	snprintf(pattern, sizeof(pattern), "/sys/module/%s/sections/*text*", module);
	if (glob(pattern, GLOB_PERIOD, NULL, &sections))
		return;
	for (size_t i = 0; i < sections.gl_pathc; i++) {
		FILE *file = fopen(sections.gl_pathv[i], "r");

		if (file && fscanf(file, "%31s", address) == 1)
			dprintf(REPORT_FD, "%s %s %s\n", module, basename(sections.gl_pathv[i]), address);
		if (file)
			fclose(file);
	}
	globfree(&sections);
}

static int list_sections(void)
{
	FILE *loaded = fopen("/proc/modules", "r");
	char module[64];

	if (!loaded) {
		perror("/proc/modules");
		return 1;
	}
	while (fscanf(loaded, "%63s%*[^\n]", module) == 1)
		list_sections_of(module);
	dprintf(REPORT_FD, "\n"); /* shows that the report was not cut */
	return 0;
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "--sections"))
		return list_sections();
	setenv("LD_LIBRARY_PATH", "/lib", 1); /* the kernel does not pass on init's variables */
	execv("/usr/bin/kmod", argv);
	perror("/usr/bin/kmod");
	return 1;
}
