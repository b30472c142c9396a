/* Which runs may start. Runs of about the same length that share a device go one after another,
 * since in turns each would end last, and all would hold their memory. A much shorter or longer one
 * starts at once, and one that waits for its host holds nobody up. Not thread-safe. */
#ifndef NXS_ADMISSION_H
#define NXS_ADMISSION_H

#include "runtime/run.h"

/* A zeroed one is empty. */
typedef struct {
  nxs_run *started, *first_waiting, *last_waiting;
  /* The runs of either kind on each device. */
  int load[NXS_MAX_DEVICES];
} nxs_admission;

/* Returns whether the run starts now. Otherwise it waits. */
bool nxs_admit(nxs_admission *admission, nxs_run *run, uint64_t now_ns);

/* Calls `start` with each waiting run whose turn has come, or that has failed. */
void nxs_admit_waiting(nxs_admission *admission, uint64_t now_ns, void (*start)(nxs_run *));

/* Forgets a run that has ended, and notes how long it took. */
void nxs_dismiss(nxs_admission *admission, nxs_run *run);

/* The first of the devices below `count` that has the fewest runs. */
int nxs_least_loaded(const nxs_admission *admission, int count);

#endif
