/* Takes and releases locks that nobody contends, so that the kernel is not entered. */
#include <err.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t shared = PTHREAD_RWLOCK_INITIALIZER;
static pthread_spinlock_t spin;
static sem_t semaphore;
static long done;

static void *take_locks(void *rounds)
{
	for (long round = 0; round < *(long *)rounds; round++)
		done += !(pthread_mutex_lock(&mutex) || pthread_mutex_unlock(&mutex) ||
			  pthread_rwlock_rdlock(&shared) || pthread_rwlock_unlock(&shared) ||
			  pthread_rwlock_wrlock(&shared) || pthread_rwlock_unlock(&shared) ||
			  pthread_spin_lock(&spin) || pthread_spin_unlock(&spin) ||
			  sem_wait(&semaphore) || sem_post(&semaphore));
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	long rounds;

	if (argc != 2)
		errx(2, "usage: mutex ROUNDS");
	rounds = atol(argv[1]);
	pthread_spin_init(&spin, PTHREAD_PROCESS_PRIVATE);
	sem_init(&semaphore, 0, 1);
	/* glibc leaves out the atomic instructions until a process has a second thread. */
	if (pthread_create(&thread, NULL, take_locks, &rounds) || pthread_join(thread, NULL))
		errx(1, "cannot start a thread");
	printf("done %ld\n", done);
	return 0;
}
