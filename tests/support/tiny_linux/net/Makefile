obj-y += core/
obj-$(CONFIG_INET) += ipv4/
