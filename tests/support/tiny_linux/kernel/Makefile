obj-y += fork.o panic.o sched/
