/* The kernel for sums of products, over any loops and strides. */
#ifndef NXS_DOT_H
#define NXS_DOT_H

#include "kernels/matmul/contraction.h"

/* Matmuls of up to this many multiplications never reach BLAS. */
enum { NXS_SMALL_MATMUL = 1024 };

/* Nor do real ones of up to this many, which take less time than waking a device. */
enum { NXS_BRIEF_MATMUL = 1 << 18 };

/* Returns the scratch for a step of `volume` multiplications in `rank` loops. It is bounded. */
int64_t nxs_dot_scratch(const nxs_matmul_plan *plan, double volume, int rank, nxs_type type);

/* Sums operand 1 times operand 2 over the reduced loops, into operand 0. In a step that is
 * larger than NXS_SMALL_MATMUL, the two may have narrow types that have an nxs_reader. */
void nxs_run_dot(nxs_call *call, const nxs_matmul_plan *plan);

#endif
