obj-$(CONFIG_OMFS_FS) += inode.o
