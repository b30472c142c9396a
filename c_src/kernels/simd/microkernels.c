#include "kernels/simd/panels.h"

#define NAMED(name) NXS_PASTE(name, T)

#define T f32
#include "kernels/simd/microkernels.h"
#undef T

#define T f64
#include "kernels/simd/microkernels.h"

#define KERNELS(T)                                                                                 \
  { MICROKERNEL_VECTORS * sizeof(v##T) / sizeof(T), microkernel_##T, store_result_##T, small_##T }

const nxs_gemm_kernels NXS_FOR_ISA(nxs_gemm) = {
    {[NXS_F32] = KERNELS(f32), [NXS_F64] = KERNELS(f64)}, NXS_VECTOR_BYTES >= 32};
