/* Runs the reductions of kernels/bidiagonal.h, and shares each pass with a problem's team. */
#ifndef NXS_CONDENSE_H
#define NXS_CONDENSE_H

#include "kernels/bidiagonal.h"
#include "kernels/pieces.h"
#include "kernels/problem.h"

/* Takes all of a job's arrays but `left_scales` and `right_scales` from a scratch. */
nxs_bidiagonal nxs_lay_out_job(nxs_type type, int64_t rows, int64_t columns, nxs_pieces *pieces);

/* Each reduces a dense matrix, divided by the power of two that it returns. It returns 0 if the
 * matrix is out of range. */
double nxs_bidiagonalise(const nxs_problem *problem, nxs_type type, const nxs_bidiagonal *job,
                         const char *from);

/* The matrix is symmetric, and has zeros in place of its upper triangle. */
double nxs_tridiagonalise(const nxs_problem *problem, nxs_type type, const nxs_bidiagonal *job,
                          const char *from);

#endif
