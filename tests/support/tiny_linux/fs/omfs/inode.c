int omfs_fill_super(unsigned int block_size)
{
	return block_size > 8192 ? -22 : 0;
}
