/* The QR iteration on a large Hessenberg matrix, which a team shares. */
#ifndef NXS_SCHUR_H
#define NXS_SCHUR_H

#include "kernels/linalg/matrix.h"

int64_t nxs_schur_scratch(nxs_type type, int64_t n);

/* As nxs_hseqr, for elements that are at most about 1. `spare` has room for a dense copy of H. It
 * returns false for a small H, or if it stalls. nxs_hseqr can then go on with what it leaves. */
bool nxs_schur(const nxs_problem *problem, nxs_block h, char *values, char *z, char *spare,
               char *scratch);

#endif
