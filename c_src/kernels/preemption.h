/* How a long kernel is stopped, and lets shorter work go first. A kernel reports its progress
 * every few milliseconds at most, and returns as soon as it is told to, leaving its results
 * unfinished. It must not report between nxs_blas_enter and nxs_blas_leave. */
#ifndef NXS_PREEMPTION_H
#define NXS_PREEMPTION_H

#include <stdbool.h>

#include "base/limits.h"

/* The elements between two checks. */
enum { NXS_PREEMPTION_INTERVAL = 8192 };

/* A zeroed one never stops. */
typedef struct {
  int64_t unchecked;
  bool stopped;
  /* Returns whether to go on. It may first run other kernels on this thread. */
  bool (*check)(void *context);
  void *context;
} nxs_preemption;

/* Reports work on about this many elements. Once it has returned false, it always does. */
static inline bool nxs_may_continue(nxs_preemption *preemption, int64_t elements) {
  preemption->unchecked += elements;
  if (__builtin_expect(preemption->unchecked < NXS_PREEMPTION_INTERVAL, 1)) return true;
  preemption->stopped =
      preemption->stopped || (preemption->check && !preemption->check(preemption->context));
  preemption->unchecked = preemption->stopped ? NXS_PREEMPTION_INTERVAL : 0;
  return !preemption->stopped;
}

/* A loop from `start` to before `end` that reports its progress. It takes no `break`. After a stop
 * it does nothing, so it never sees what an earlier loop left unfinished. */
#define NXS_PREEMPTIBLE_FOR(preemption, i, start, end)                                             \
  for (int64_t i = (start), i##_end = (end), i##_pause;                                            \
       i < i##_end &&                                                                              \
       nxs_may_continue(preemption,                                                                \
                        (i##_pause = nxs_min(i##_end, i + NXS_PREEMPTION_INTERVAL)) - i);)         \
    for (; i < i##_pause; i++)

/* The same from 0, for a body that takes a whole nxs_range at a time. */
#define NXS_PREEMPTIBLE_RANGES(preemption, range, count)                                           \
  for (nxs_range range = {0, nxs_min(count, NXS_PREEMPTION_INTERVAL)};                             \
       (range).start < (count) && nxs_may_continue(preemption, (range).end - (range).start);       \
       (range) = (nxs_range){(range).end, nxs_min(count, (range).end + NXS_PREEMPTION_INTERVAL)})

#endif
