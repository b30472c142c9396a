/* The SVD of a large matrix, by the stages of LAPACK's gesdd, each of which a team shares. */
#ifndef NXS_LARGE_SVD_H
#define NXS_LARGE_SVD_H

#include "kernels/linalg/matrix.h"

/* A is column-major and dense, and no wider than tall. `u` has its rows, and is square or has its
 * shape. */
typedef struct {
  nxs_block a, u, vt;
  char *values;
} nxs_svd;

/* It reads no data. Returns 0 for a matrix that is better left to LAPACK. */
int64_t nxs_large_svd_scratch(nxs_svd svd);

/* Leaves A alone. Fails if its elements are out of range, or it does not converge. */
__attribute__((nonnull)) bool nxs_large_svd(const nxs_problem *problem, nxs_svd svd, char *scratch);

#endif
