obj-y += udp.o
