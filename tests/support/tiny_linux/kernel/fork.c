#include <linux/kernel.h>
#include <linux/sched.h>

struct task_struct init_task;
unsigned int nr_threads;

/* Runs once for each fork, and many times at boot. */
noinline int copy_process(unsigned int flags)
{
	init_task.pid = next_pid(init_task.pid);
	init_task.flags ^= flags;
	init_task.children++;
	return init_task.pid;
}

noinline int copy_thread(unsigned int flags)
{
	nr_threads += flags | 1;
	return nr_threads;
}

/* No benchmark runs this, though they run its neighbours. */
noinline int ksys_unshare(unsigned int flags)
{
	init_task.flags &= ~flags;
	return 0;
}
