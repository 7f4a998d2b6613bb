obj-y += pipe.o
obj-$(CONFIG_OMFS_FS) += omfs/
