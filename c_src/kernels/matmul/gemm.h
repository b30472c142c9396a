/* Matmuls of f32 and f64 matrices with any layout, on our own microkernels. */
#ifndef NXS_GEMM_H
#define NXS_GEMM_H

#include "kernels/matmul/contraction.h"

/* Enough for any matmul. */
enum { NXS_GEMM_SCRATCH = 384 << 10 };

typedef enum {
  /* Blocks of b are packed, and each stays in cache while all rows of a go by. */
  NXS_BLOCKED_GEMM,
  /* With few rows, b is read once, in place, along its rows. */
  NXS_GEMV,
  /* Or else down its columns, as inner products. */
  NXS_INNER_PRODUCTS,
} nxs_gemm_method;

/* May flip the matmul to suit the method. */
nxs_gemm_method nxs_gemm_choose(nxs_contraction *p);

/* Multiplies one member of the batch, whose operands start at `data`. */
void nxs_gemm(const nxs_contraction *p, nxs_gemm_method method, char *const data[3]);

#endif
