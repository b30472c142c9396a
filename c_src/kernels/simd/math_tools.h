/* What the functions of kernels/simd/arrays.c share. They work on f64 vectors. With `full` they aim
 * at f64's precision, and otherwise at 2^-39, which is enough to round to f32 by. Polynomials
 * interpolate at Chebyshev's nodes. */
#ifndef NXS_SIMD_MATH_TOOLS_H
#define NXS_SIMD_MATH_TOOLS_H

#include <stdbool.h>

#include "kernels/simd/math_f64.h"

/* Adding it leaves the nearest integer in the low bits. */
#define NXS_ROUNDER 0x1.8p52

NXS_INLINE vf64 magnitude(vf64 x) {
  return (vf64)((vu64)x & INT64_MAX);
}

/* Where `x` is NaN, or its size is not between 1 / limit and limit. */
NXS_INLINE vs64 is_beyond(vf64 x, double limit) {
  return ~((magnitude(x) <= limit) & (magnitude(x) >= 1 / limit));
}

/* Negates `x` where the top bit of `sign` is set. */
NXS_INLINE vf64 flipped_by(vf64 x, vu64 sign) {
  return (vf64)((vu64)x ^ (sign & (UINT64_C(1) << 63)));
}

/* `x` where the mask holds, and 0 elsewhere. */
NXS_INLINE vf64 only_if(vs64 mask, vf64 x) {
  return (vf64)(mask & (vs64)x);
}

NXS_INLINE vf64 scale_add(vf64 x, double factor, vf64 term) {
  return mul_add_f64(x, splat_f64(factor), term);
}

/* What rounding took from `product`, which is a b. Without FMA this is Dekker's method. */
NXS_INLINE vf64 product_error(vf64 a, vf64 b, vf64 product) {
#if NXS_HAS_FMA
  return mul_add_f64(a, b, -product);
#else
  vf64 a_split = a * (0x1p27 + 1), a_high = a_split - (a_split - a), a_low = a - a_high;
  vf64 b_split = b * (0x1p27 + 1), b_high = b_split - (b_split - b), b_low = b - b_high;
  return a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low;
#endif
}

/* What rounding took from `sum`, which is a + b. `a` is 0, or has no lower exponent than `b`. */
NXS_INLINE vf64 sum_error(vf64 a, vf64 b, vf64 sum) {
  return a - sum + b;
}

/* c[0] + c[1] x + ..., in two chains that hide each other's latency. */
NXS_INLINE vf64 series(vf64 x, const double *c, int count) {
  vf64 square = x * x, chain[2];
  chain[(count - 1) % 2] = splat_f64(c[count - 1]);
  chain[count % 2] = splat_f64(c[count - 2]);
  NXS_UNROLL
  for (int i = count - 3; i > 0; i -= 2) {
    chain[i % 2] = mul_add_f64(chain[i % 2], square, splat_f64(c[i]));
    if (i > 1) chain[1 - i % 2] = mul_add_f64(chain[1 - i % 2], square, splat_f64(c[i - 1]));
  }
  return mul_add_f64(mul_add_f64(chain[0], x, chain[1]), x, splat_f64(c[0]));
}

#define NXS_SERIES(x, c) series(x, c, sizeof(c) / sizeof *(c))

#endif
