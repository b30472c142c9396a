/* Strided copies of operand 1 to operand 0. */
#ifndef NXS_COPY_H
#define NXS_COPY_H

#include "kernels/call.h"

/* For a copy of `volume` elements, unless it reads along the rows that it writes. */
int64_t nxs_copy_scratch(double volume);

void nxs_run_copy(nxs_call *call);

/* A copy over some of a call's loops, prepared once so that it can be repeated cheaply. */
typedef struct {
  const nxs_call *call;
  nxs_move_fn *move;
  int row_loop, column_loop;
  int64_t rows, columns;
  nxs_index_iterator blocks;
  /* Whether dense rows go past the cache, and whether they are transposed in scratch first. */
  bool non_temporal, transposes;
} nxs_window;

/* `loops` has a bit for each. */
void nxs_window_prepare(nxs_window *w, const nxs_call *call, unsigned loops, nxs_move_fn *move,
                        bool has_scratch);

/* With `repeats`, `from` is one element. */
void nxs_window_move(const nxs_window *w, char *to, char *from, bool repeats);

#endif
