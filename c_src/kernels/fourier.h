/* The loops of a Fourier transform, which are compiled for each instruction set and precision.
 * Elements are complex, with their two parts side by side. */
#ifndef NXS_FOURIER_H
#define NXS_FOURIER_H

#include "kernels/isa.h"

enum {
  /* A pass costs its radix per element, so beyond this a convolution is cheaper. */
  NXS_MAX_RADIX = 61,
  NXS_MAX_PASSES = 32,
  /* The vectors of columns that are read together, so that whole cache lines are used. */
  NXS_FOURIER_VECTORS = 4,
};

/* How to transform one length. A pass joins `radix` transforms of `span` elements, which the next
 * pass makes. The last has a span of 1. */
typedef struct {
  int64_t length;
  const char *roots;
  struct {
    int64_t radix, span;
  } pass[NXS_MAX_PASSES];
} nxs_fourier_line;

typedef struct {
  /* If `reversed`, the elements that are read lie at and before the first. */
  bool reversed, conjugates, adds;
  /* Each part is divided by `divisor`, and becomes 0 if it is then no larger than `eps`. */
  double divisor, eps;
} nxs_fourier_copy;

/* Transforms the columns of a matrix, one in each lane. `to` may be `from`. */
typedef struct {
  const nxs_fourier_line *line;
  nxs_matrix_view to, from;
  /* At most NXS_FOURIER_VECTORS vectors of them. */
  int64_t columns;
  /* If not NULL, factors for the results: all the rows of one vector of columns after another. */
  const char *twiddles;
  /* For one vector more than that in each row. */
  char *scratch;
  /* May be NULL. It fetches as much of each stretch as it transforms. */
  nxs_prefetch *ahead;
  /* May be NULL. What is done to each element on its way in and out. */
  const nxs_fourier_copy *before, *after;
} nxs_fourier_columns;

typedef struct {
  int64_t lanes;
  void (*columns)(const nxs_fourier_columns *job);
  void (*copy)(char *to, const char *from, int64_t count, const nxs_fourier_copy *how);
  void (*multiply)(char *data, const char *factors, int64_t count);
  /* With a = low[k], b = conj(high[-k]) and t = turns[k], each times `scale` but for t, it sets
   * low[k] to (a + b) + t (a - b), and high[-k] to conj((a + b) - t (a - b)). */
  void (*untangle)(char *low, char *high, const char *turns, int64_t count, double scale);
  void (*from_reals)(char *to, const char *from, int64_t count);
  void (*to_reals)(char *to, const char *from, int64_t count);
} nxs_fourier_precision;

typedef struct nxs_fourier_kernels {
  nxs_fourier_precision of_f32, of_f64;
} nxs_fourier_kernels;

#endif
