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
NXS_STORE_SUMS(u32)
NXS_STORE_SUMS(u64)

/* Gives integers what the matmul kernels use of floats. Signed ones wrap round in the same way. */
#define NXS_INTEGER_MATMULS(T, Scalar, Float)                                                      \
  NXS_INLINE v##T mul_add_##T(v##T a, v##T b, v##T c) {                                            \
    return a * b + c;                                                                              \
  }                                                                                                \
  NXS_INLINE v##T load_first_##T(const T from[], int64_t count) {                                  \
    return (v##T)load_first_##Float((const Float *)from, count);                                   \
  }                                                                                                \
  NXS_INLINE void store_first_##T(T to[], v##T value, int64_t count) {                             \
    store_first_##Float((Float *)to, (v##Float)value, count);                                      \
  }                                                                                                \
  NXS_ACROSS_LANES(sum_of_lanes_##T, T, Scalar, a + b)

NXS_INTEGER_MATMULS(u32, uint32_t, f32)
NXS_INTEGER_MATMULS(u64, uint64_t, f64)

#endif
