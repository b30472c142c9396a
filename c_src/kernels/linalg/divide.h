/* Divide and conquer for the real problems that condense.h leaves: the eigenvectors of a symmetric
 * tridiagonal matrix, and the singular vectors of an upper bidiagonal one. A problem's team shares
 * the subproblems, and within the larger ones the roots and the products. */
#ifndef NXS_DIVIDE_H
#define NXS_DIVIDE_H

#include "kernels/linalg/matrix.h"

typedef struct {
  /* Real, with no element far above 1. Eigenvalues replace the diagonal in ascending order, and
   * singular values in descending order. */
  char *diagonal;
  const char *beside;
  /* Square, and real or complex. They get the vectors as columns. Only a bidiagonal matrix has left
   * ones. */
  nxs_block right, left;
} nxs_condensed;

int64_t nxs_divide_scratch(nxs_type type, int64_t n, bool bidiagonal);

/* Fails if a root does not converge. */
bool nxs_divide_and_conquer(const nxs_problem *problem, nxs_condensed matrix, char *scratch);

#endif
