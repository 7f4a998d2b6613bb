obj-y += sock.o
