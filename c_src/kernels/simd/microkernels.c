#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/simd/squares.h"

/* A microkernel's sums, a row of b and an element of a must fit the vector registers. */
enum { MICROKERNEL_VECTORS = NXS_VECTOR_REGISTERS / 8 };

#define NAMED(name) NXS_PASTE(name, T)

#define T f32
#define BITS 32
#include "kernels/simd/microkernels.h"
#undef T
#undef BITS

#define T f64
#define BITS 64
#include "kernels/simd/microkernels.h"

#define KERNELS(T)                                                                                 \
  {                                                                                                \
    MICROKERNEL_VECTORS * sizeof(v##T) / sizeof(T), microkernel_##T, gemv_##T, inner_##T,          \
        pack_##T, store_result_##T, small_##T                                                      \
  }

const nxs_gemm_kernels NXS_FOR_ISA(nxs_gemm) = {
    {[NXS_F32] = KERNELS(f32), [NXS_F64] = KERNELS(f64)}, NXS_VECTOR_BYTES >= 32};
