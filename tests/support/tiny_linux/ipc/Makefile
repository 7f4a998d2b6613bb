obj-$(CONFIG_SYSVIPC) += msg.o
