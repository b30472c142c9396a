#ifndef NXS_THREAD_H
#define NXS_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/* Starts a thread with room for LAPACK. It blocks all signals, which are for the host to handle.
 * `name` has at most 15 characters. */
bool nxs_thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument);

#endif
