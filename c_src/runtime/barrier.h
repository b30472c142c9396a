/* A barrier that never blocks: arriving gives a ticket, and the holder asks later whether it may
 * pass. So a waiting device is free to do other work. A zeroed barrier is ready for use. */
#ifndef NXS_BARRIER_H
#define NXS_BARRIER_H

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/limits.h"

typedef struct {
  /* Each has a cache line, so that an arrival does not disturb those who watch the round. */
  alignas(NXS_ALIGNMENT) atomic_int arrived;
  alignas(NXS_ALIGNMENT) atomic_uint round;
} nxs_barrier;

/* Returns whether the caller came last, and so must open the barrier. */
static inline bool nxs_barrier_arrive(nxs_barrier *barrier, int parties, unsigned *ticket) {
  /* The round cannot end before this arrival is counted, so the ticket is current. */
  *ticket = atomic_load(&barrier->round);
  return atomic_fetch_add(&barrier->arrived, 1) == parties - 1;
}

/* Every party's earlier writes become visible to whoever then passes. */
static inline void nxs_barrier_open(nxs_barrier *barrier) {
  atomic_store(&barrier->arrived, 0);
  atomic_fetch_add(&barrier->round, 1);
}

static inline bool nxs_barrier_passed(nxs_barrier *barrier, unsigned ticket) {
  return atomic_load(&barrier->round) != ticket;
}

#endif
