obj-y += core.o
