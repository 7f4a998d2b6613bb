obj-y += main.o agent.o stress.o
