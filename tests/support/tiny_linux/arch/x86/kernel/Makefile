obj-y += head.o mitigations.o
