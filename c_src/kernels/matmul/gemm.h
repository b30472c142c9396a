/* Matmuls of real matrices with any layout, on our own microkernels. */
#ifndef NXS_GEMM_H
#define NXS_GEMM_H

#include "kernels/matmul/contraction.h"

typedef enum {
  /* Blocks of b are packed, and each stays in cache while all rows of a go by. */
  NXS_BLOCKED_GEMM,
  /* With few rows, b is read once, in place, along its rows. */
  NXS_GEMV,
  /* Or else down its columns, as inner products. */
  NXS_INNER_PRODUCTS,
  /* Blocks of a are rounded too, and multiplied with those of b as integers. */
  NXS_QUANTIZED_GEMM,
} nxs_gemm_method;

/* May flip the matmul to suit the method. */
nxs_gemm_method nxs_gemm_choose(nxs_contraction *p);

/* Multiplies one member of the batch, whose operands start at `data`. */
void nxs_gemm(const nxs_contraction *p, nxs_gemm_method method, char *const data[3]);

#endif
