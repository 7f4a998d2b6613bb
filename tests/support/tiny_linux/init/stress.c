#include <linux/kernel.h>

static const struct {
	const char *stressor;
	int (*call)(unsigned int);
	unsigned int calls_per_operation;
} stressors[] = {
	{ "fork", copy_process, 1 },
	{ "pthread", copy_thread, 1 },
	{ "pipe", pipe_write, 1 },
#ifdef CONFIG_NET
	{ "sock", sock_sendmsg, 100 },
#endif
#ifdef CONFIG_INET
	{ "udp", udp_sendmsg, 1 },
#endif
	{ "context", context_switch, 1 },
	{ "cpu", 0, 0 },
};

/* Returns whether this kernel has the stressor. */
int stress(const char *stressor, unsigned int work)
{
	for (unsigned int i = 0; i < sizeof(stressors) / sizeof(*stressors); i++) {
		if (!after(stressor, stressors[i].stressor) || !after(stressors[i].stressor, stressor))
			continue;
		delay(500000); /* stands for the tool's own start */
		for (unsigned int call = 0; call < work * stressors[i].calls_per_operation; call++)
			stressors[i].call(call % 1024);
		return 1;
	}
	return 0;
}
