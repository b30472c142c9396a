/* A compiled program. It is immutable, so any number of runs may share it. */
#ifndef NXS_EXECUTABLE_H
#define NXS_EXECUTABLE_H

#include <stdio.h>

#include "base/status.h"
#include "jit/jit.h"
#include "schedule/step_kinds.h"

typedef struct {
  nxs_schedule schedule;
  char *constants;
  /* Whether a run takes less time than handing it to other threads would. */
  bool brief;
  /* What a run takes: at first a guess, and then the time of the last. It alone changes. */
  _Atomic uint64_t *usual_ns;
  nxs_heap heap;
  nxs_code_pages code;
} nxs_executable;

typedef struct {
  const char *bytes;
  size_t length;
} nxs_bytes;

/* Borrows `text` and `constants`, which may hold anything, for this call only.
 * On NXS_OK the caller owns `*out`. On failure `*out` is NULL and nothing stays allocated. */
nxs_status nxs_compile(nxs_bytes text, nxs_bytes constants, const nxs_isa *isa,
                       nxs_executable **out, nxs_error *error);

/* Consumes `executable`, which no run may still use. Accepts NULL. Never waits. */
void nxs_executable_free(nxs_executable *executable);

/* The memory that it takes itself, with its constants and its JIT code. */
size_t nxs_executable_bytes(const nxs_executable *executable);

/* The bytes that a run needs for its intermediates, on all devices together. */
int64_t nxs_arena_bytes(const nxs_executable *executable);

/* Estimates of a position's work in a step, of the elements that it packs, and of those that it
 * reads where they lie although other devices read them too. */
typedef struct {
  double work, packed, read;
} nxs_share;

nxs_share nxs_share_of(const nxs_schedule *schedule, const nxs_step *step, int position);

/* What a step reads and writes outside of tiles, on all devices together. */
double nxs_bytes_of(const nxs_schedule *schedule, const nxs_step *step);

/* An estimate of one position's work, which counts the body of a loop once. */
double nxs_work_of(const nxs_executable *executable, int position);

/* Prints a line for each step, barrier, wait and tiled group. */
void nxs_describe(const nxs_executable *executable, FILE *to);

#endif
