/* One device's share of a step: a nest of loops, and operands that move with them. Kernels borrow a
 * call, may rearrange it, allocate nothing and cannot fail. */
#ifndef NXS_CALL_H
#define NXS_CALL_H

#include <stdbool.h>

#include "base/limits.h"
#include "kernels/isa.h"
#include "kernels/preemption.h"

typedef enum {
  /* Iterations are independent, so they may be divided and reordered. */
  NXS_PARALLEL,
  /* Iterations are combined into one result. A device's share of them may be empty. */
  NXS_REDUCED,
  /* Iterations run in order. */
  NXS_SERIAL,
  /* The kernel gives the loop a meaning of its own, so it is never dropped or merged. */
  NXS_FIXED,
} nxs_role;

typedef struct {
  /* NULL for a counter, whose elements are their own offsets. */
  char *base;
  int64_t offset;
  nxs_type type;
  bool writes;
  /* Whether it is written once, and would only push useful data out of the cache. */
  bool non_temporal;
  /* As in nxs_access. */
  bool picks_rows;
  int32_t places, place_stride;
  int64_t stride[NXS_MAX_LOOPS];
  /* NULL if it is plain. The offset and strides are those of the plain matrix in any case. */
  const nxs_form *form;
} nxs_operand;

typedef struct {
  int rank;
  int64_t extent[NXS_MAX_LOOPS];
  nxs_role role[NXS_MAX_LOOPS];
  /* For the fixed loops in order: where this share starts, and the length of the whole loop. */
  int64_t fixed_start[NXS_MAX_LOOPS], fixed_length[NXS_MAX_LOOPS];
  /* The main result comes first. */
  int operand_count;
  nxs_operand *operand;
  const nxs_isa *isa;
  /* As many bytes as the kernel asked for. Only in a tiny run are they not on a cache line. */
  char *scratch;
  /* Whether the scratch is as the same step left it, after another of its tasks or rounds. */
  bool again;
  /* May be NULL. */
  nxs_prefetch *ahead;
  nxs_preemption *preemption;
} nxs_call;

/* Drops loops that run once, and merges loops that every operand steps through as one. */
void nxs_call_simplify(nxs_call *call);

/* Puts loops that run once in front, until there are at least `rank`. */
void nxs_call_widen(nxs_call *call, int rank);

/* Moves a loop to a later place. Those that it passes come one earlier. */
void nxs_call_sink(nxs_call *call, int loop, int to);

/* Counts through some of a call's loops, the last added fastest. `index` is by loop. */
typedef struct {
  int count;
  int loop[NXS_MAX_LOOPS];
  int64_t step[NXS_MAX_LOOPS];
} nxs_index_iterator;

static inline void nxs_iterator_add(nxs_index_iterator *iterator, int loop, int64_t step) {
  iterator->loop[iterator->count] = loop;
  iterator->step[iterator->count++] = step;
}

/* Removes the longest of its loops, which must be some, and returns that. */
int nxs_iterator_take_longest(nxs_index_iterator *iterator, const int64_t *extent);

/* Returns false when it has come back round to zero. */
static inline bool nxs_iterator_next(const nxs_index_iterator *iterator, const int64_t *extent,
                                     int64_t *index) {
  for (int i = iterator->count - 1; i >= 0; i--) {
    int loop = iterator->loop[i];
    index[loop] += iterator->step[i];
    if (index[loop] < extent[loop]) return true;
    index[loop] = 0;
  }
  return false;
}

static inline int64_t nxs_offset_at(const nxs_call *call, const nxs_operand *operand,
                                    const int64_t *index) {
  int64_t offset = operand->offset;
  for (int loop = 0; loop < call->rank; loop++)
    offset += index[loop] * operand->stride[loop];
  return offset;
}

static inline char *nxs_address(const nxs_operand *operand, int64_t offset) {
  return operand->base + offset * nxs_width(operand->type);
}

static inline char *nxs_address_at(const nxs_call *call, const nxs_operand *operand,
                                   const int64_t *index) {
  return nxs_address(operand, nxs_offset_at(call, operand, index));
}

#endif
