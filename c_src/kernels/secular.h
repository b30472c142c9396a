/* The secular equation, 1 + sum of z_i^2 / (p_i - x) = 0, whose roots are the eigenvalues of
 * diag(p) + z z^T. Its kernels are compiled for each instruction set, and compute in f64. */
#ifndef NXS_SECULAR_H
#define NXS_SECULAR_H

#include "base/mesh.h"
#include "base/types.h"

/* The largest numbers are near 1, and no weight or gap between poles is below about 1e-32. */
typedef struct {
  /* Of the vectors, which decides how precise the roots must be. */
  nxs_type type;
  /* Whether p is the square of `poles`, as for singular values. The first pole is then 0. */
  bool squared;
  int64_t count;
  double *poles, *weights;
  /* A root is held as the nearest of `poles` and its distance from that p, so that its distance
   * from every p is accurate. */
  double *origins, *offsets;
} nxs_secular;

typedef struct nxs_secular_kernels {
  /* The poles must ascend. Returns whether those roots converged. */
  bool (*solve)(const nxs_secular *equation, nxs_range roots);
  /* Replaces weights with those for which the roots are exact. By Gu and Eisenstat's argument, the
   * vectors are then orthogonal however close the roots lie. */
  void (*reweigh)(const nxs_secular *equation, nxs_range poles);
  /* Writes a root's unit eigenvector, for poles in any order. If `left`, it writes the left
   * singular vector of diag(poles) with z in the row of the pole 0 instead. */
  void (*vector)(const nxs_secular *equation, int64_t root, bool left, char *to);
} nxs_secular_kernels;

#endif
