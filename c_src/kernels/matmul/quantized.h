/* Matmuls of f32 whose b is quantized, with its blocks along the sums. */
#ifndef NXS_QUANTIZED_H
#define NXS_QUANTIZED_H

#include "kernels/matmul/contraction.h"

void nxs_quantized_gemm(const nxs_contraction *p, char *const data[3]);

#endif
