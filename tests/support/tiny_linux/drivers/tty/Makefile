obj-y += serial.o
