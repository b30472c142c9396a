#include "runtime/thread.h"

#include <signal.h>

/* LAPACK keeps large arrays on the stack. */
enum { STACK_BYTES = 16 << 20 };

bool nxs_thread_start(pthread_t *thread, const char *name, void *(*body)(void *), void *argument) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return false;
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  bool started = pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0 &&
                 pthread_create(thread, &attributes, body, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pthread_attr_destroy(&attributes);
#ifdef __linux__
  if (started) pthread_setname_np(*thread, name);
#else
  (void)name;
#endif
  return started;
}
