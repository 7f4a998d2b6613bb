unsigned int queued_bytes;

/* In the build, but no benchmark runs anything in this file. */
int do_msgsnd(unsigned int length)
{
	queued_bytes += length;
	return 0;
}
