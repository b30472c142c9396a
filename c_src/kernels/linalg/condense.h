/* Runs the reductions of kernels/bidiagonal.h, and shares each pass with a problem's team. */
#ifndef NXS_CONDENSE_H
#define NXS_CONDENSE_H

#include "kernels/bidiagonal.h"
#include "kernels/linalg/matrix.h"
#include "kernels/pieces.h"

/* Takes all of a job's arrays but `left_scales` from a scratch. The matrix comes last. */
nxs_bidiagonal nxs_lay_out_job(nxs_type type, int64_t rows, int64_t columns, nxs_pieces *pieces);

/* Reduces a dense matrix, divided by the power of two that it returns. It returns 0 if the matrix
 * is out of range. A Hermitian one has a real diagonal, and zeros in place of its upper triangle.
 */
double nxs_condense(const nxs_problem *problem, nxs_type type, nxs_condensed_form form,
                    const nxs_bidiagonal *job, const char *from);

/* Multiplies a square C by the product of a finished job's right reflectors. If `from_identity`, C
 * is first set to that. */
void nxs_apply_right_reflectors(const nxs_problem *problem, const nxs_bidiagonal *job, nxs_block c,
                                bool from_identity);

#endif
