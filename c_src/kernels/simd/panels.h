/* What the microkernels share with the kernels that read their operands. */
#ifndef NXS_SIMD_PANELS_H
#define NXS_SIMD_PANELS_H

#include "kernels/isa.h"
#include "kernels/simd/vector.h"

/* A microkernel's sums, a row of b and an element of a must fit the vector registers. */
enum { MICROKERNEL_VECTORS = NXS_VECTOR_REGISTERS / 8 };

#define NXS_STORE_SUMS(T)                                                                          \
  NXS_INLINE void store_sums_##T(T *c, const v##T *sum, int vectors, bool accumulates) {           \
    NXS_UNROLL                                                                                     \
    for (int j = 0; j < vectors; j++, c += sizeof *sum / sizeof *c)                                \
      store_##T(c, accumulates ? sum[j] + load_##T(c) : sum[j]);                                   \
  }

NXS_STORE_SUMS(f32)
NXS_STORE_SUMS(f64)

#endif
