/* A thread for what is too slow for the thread that needs it done, such as unmapping memory, and
 * for what is due later. It starts on first use, and sleeps while it has no jobs. Thread-safe. */
#ifndef NXS_BACKGROUND_H
#define NXS_BACKGROUND_H

#include <stdbool.h>
#include <stdint.h>

typedef struct nxs_job {
  /* It may free the job, or add it again. */
  void (*perform)(struct nxs_job *job);
  /* By nxs_now_ns. */
  uint64_t due_ns;
  struct nxs_job *next;
} nxs_job;

/* Borrows the job until it is performed. Returns false if there is no thread for that. */
bool nxs_background_add(nxs_job *job);

/* Takes a job back. Returns false if it is too late for that. */
bool nxs_background_remove(nxs_job *job);

/* Performs every job, due or not, and joins the thread. A later job starts it again. */
void nxs_background_stop(void);

#endif
