/* The eigenvectors of a large matrix, by the stages of LAPACK's geev, which a team shares. */
#ifndef NXS_LARGE_EIG_H
#define NXS_LARGE_EIG_H

#include "kernels/linalg/matrix.h"

/* Returns 0 for a matrix that is better left to LAPACK. */
int64_t nxs_large_eig_scratch(nxs_core a);

/* As nxs_geev. It also fails if the elements are out of range, or if a permutation isolates
 * eigenvalues, which LAPACK keeps apart from the rest whatever their size. */
__attribute__((nonnull(1, 3, 6))) bool nxs_large_eig(const nxs_problem *problem, nxs_block a,
                                                     char *values, char *left, char *right,
                                                     char *scratch);

#endif
