#ifndef _LINUX_SCHED_H
#define _LINUX_SCHED_H

#define PID_MAX 32768

struct task_struct {
	unsigned int pid;
	unsigned int flags;
	unsigned int children;
};

static inline unsigned int next_pid(unsigned int pid)
{
	return (pid + 1) % PID_MAX;
}

#endif
