/* The loops of sorts, which are compiled for each instruction set. */
#ifndef NXS_SORTING_H
#define NXS_SORTING_H

#include "base/mesh.h"
#include "base/types.h"
#include "kernels/elements.h"

/* How an element's bits become an unsigned key that is in the same order. */
typedef struct {
  bool is_float;
  u64 sign, infinity, flip;
} nxs_ordering;

enum { NXS_MOST_RANKED = 8 * NXS_ALIGNMENT };
/* Rows of up to so many elements are ranked a row in each lane, so many at a time. */
enum { NXS_SHORT_ROW = 48, NXS_SHORT_ROWS = 64 };

/* The elements that may be among the first `wanted`, in their order in the row. */
typedef struct {
  char *values;
  s64 *positions;
  int64_t count, room, wanted;
} nxs_candidates;

/* For elements of one width. */
typedef struct {
  int64_t lanes;
  /* Lists the positions of up to `most_ranked` elements in a stable order, by counting for each how
   * many go before it. */
  void (*rank)(u16 *order, const char *elements, int64_t count, const nxs_ordering *ordering);
  int64_t most_ranked;
  /* The same for short rows that start `step` bytes apart. Their lists follow each other. */
  void (*rank_rows)(u8 *order, const char *elements, int64_t step, int64_t rows, int64_t count,
                    const nxs_ordering *ordering);
  /* Lowers each of `columns` keys, which fill whole vectors, to the least in its column. */
  void (*least_keys)(char *keys, const char *elements, int64_t rows, int64_t columns,
                     const nxs_ordering *ordering);
  /* Adds those in the range whose keys are below `bound`, or equal to it while more are wanted.
   * Returns false if they might not fit. */
  bool (*collect)(nxs_candidates *candidates, const char *elements, nxs_range range, u64 bound,
                  const nxs_ordering *ordering);
} nxs_selection_kernels;

typedef struct nxs_sorting_kernels {
  /* Sorts 32-bit elements, with scratch for twice as many, and at least 32. Returns false for
   * floats that tie without being the same: NaN and -0. */
  bool (*network)(void *out, const void *in, int64_t count, nxs_type type, bool descends,
                  void *scratch);
  nxs_selection_kernels of_32, of_64;
} nxs_sorting_kernels;

#endif
