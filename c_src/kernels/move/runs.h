/* Lookups of windows that are dense on both sides. */
#ifndef NXS_RUNS_H
#define NXS_RUNS_H

#include <string.h>

#include "base/inline.h"
#include "kernels/isa.h"

/* How many windows ahead the table is fetched. */
enum { NXS_RUNS_AHEAD = 16 };

/* Runs that lie `step` bytes apart in a line, and at `offsets` elements in a table. */
typedef struct nxs_runs {
  char *line, *table;
  const int64_t *offsets;
  int64_t count, step, bytes;
  /* The bytes of each that are fetched ahead. */
  int64_t fetched;
  nxs_type type;
  bool gathers;
  /* NULL unless they are added to the table. */
  nxs_move_fn *add;
} nxs_runs;

/* For one to two times `width` bytes, in two moves that may overlap. */
NXS_INLINE void nxs_copy_short_run(char *to, const char *from, int64_t bytes, int64_t width) {
  memcpy(to, from, (size_t)width);
  memcpy(to + bytes - width, from + bytes - width, (size_t)width);
}

/* Gives each size of move a copy of `call`, in which `width` is the largest that fits a run of 2 or
 * more `bytes`, up to `widest`. */
#define NXS_FOR_RUN_WIDTH(bytes, widest, call)                                                     \
  do {                                                                                             \
    NXS_IF_RUN_HAS(widest, bytes, call)                                                            \
    if ((widest) > 32) NXS_IF_RUN_HAS(32, bytes, call)                                             \
    if ((widest) > 16) NXS_IF_RUN_HAS(16, bytes, call)                                             \
    NXS_IF_RUN_HAS(8, bytes, call)                                                                 \
    NXS_IF_RUN_HAS(4, bytes, call)                                                                 \
    NXS_IF_RUN_HAS(2, bytes, call)                                                                 \
  } while (0)
#define NXS_IF_RUN_HAS(size, bytes, call)                                                          \
  if ((bytes) >= (size)) {                                                                         \
    const int64_t width = (size);                                                                  \
    call;                                                                                          \
    break;                                                                                         \
  }

/* A run need not start on a cache line, so its last byte may be on one more. */
NXS_INLINE void nxs_fetch_run(const char *run, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += NXS_ALIGNMENT)
    __builtin_prefetch(run + at, 0, 2);
  __builtin_prefetch(run + bytes - 1, 0, 2);
}

#endif
