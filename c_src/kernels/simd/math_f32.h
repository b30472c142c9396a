/* Elementary functions of f32 vectors; docs/numerics.md gives their errors. They never branch, so
 * a lane's result depends on that lane alone. Clamps pass the input last, so that NaN survives
 * them. generate/elementary.c must do the same operations. */
#ifndef NXS_SIMD_MATH_F32_H
#define NXS_SIMD_MATH_F32_H

#include <math.h>

#include "kernels/coefficients.h"
#include "kernels/simd/math_f64.h"
#include "kernels/simd/vector.h"

NXS_APPROXIMATION_BASICS(f32, float)

/* The power of two whose exponent field is the low bits of `field`; zero for a field of zero. */
NXS_INLINE vf32 from_exponent_f32(vu32 field) {
  return (vf32)(field << 23);
}

/* Returns the integer n nearest x * scale, and leaves n + bias in the low bits of `*field`. */
NXS_INLINE vf32 nearest_exponent_f32(vf32 x, float scale, float bias, vu32 *field) {
  vf32 shifter = splat_f32(NXS_SHIFTER_F32 + bias);
  vf32 shifted = mul_add_f32(x, splat_f32(scale), shifter);
  *field = (vu32)shifted;
  return shifted - shifter;
}

/* Returns x - n ln(2) for the nearest integer n, and leaves n + bias in `*field`'s low bits. */
NXS_INLINE vf32 reduce_ln2_f32(vf32 x, float bias, vu32 *field) {
  vf32 n = nearest_exponent_f32(x, NXS_LOG2_E_F32, bias, field);
  return mul_add_f32(n, splat_f32(-NXS_LN2_LOW_F32),
                     mul_add_f32(n, splat_f32(-NXS_LN2_HIGH_F32), x));
}

/* Returns exp(x) / 2^n, near 1, and leaves n + bias in the low bits of `*field`. */
NXS_INLINE vf32 exp_fraction_f32(vf32 x, float bias, vu32 *field) {
  static const float c[] = {NXS_EXP_FRACTION_F32};
  return polynomial_f32(reduce_ln2_f32(x, bias, field), c, 6);
}

NXS_INLINE vf32 exp_f32(vf32 x) {
  static const float c[] = {NXS_EXP_F32};
  /* 2^n is applied in two halves, since it may be out of range itself. At the lower clamp both
   * are zero, which spares masked softmax inputs a slow underflow. */
  vu32 field;
  vf32 fraction = polynomial_f32(reduce_ln2_f32(clamp_f32(x, -176, 89), 2 * 127, &field), c, 6);
  vu32 half = field >> 1;
  return fraction * from_exponent_f32(half) * from_exponent_f32(field - half);
}

NXS_INLINE vf32 sigmoid_f32(vf32 x) {
  /* e / (e + 1) with both sides scaled by 2^32, so that only the quotient can be subnormal. */
  vu32 field;
  vf32 fraction = exp_fraction_f32(clamp_f32(x, -110, 20), 127 + 32, &field);
  vf32 e = fraction * from_exponent_f32(field);
  return e / (e + 0x1p32f);
}

NXS_INLINE vf32 tanh_f32(vf32 x) {
  static const float c[] = {NXS_TANH_F32};
  /* The addition formula for x = n ln(2) / 2 + r, where tanh(n ln(2) / 2) = (2^n - 1) / (2^n + 1).
   * Subtracting 1 - 2^n instead of adding its opposite keeps the sign of zero. */
  vu32 field;
  x = clamp_f32(x, -10, 10);
  vf32 n = nearest_exponent_f32(x, NXS_TWICE_LOG2_E_F32, 127, &field);
  vf32 r = mul_add_f32(n, splat_f32(-NXS_HALF_LN2_F32), x);
  vf32 t = r * polynomial_f32(r * r, c, 3);
  vf32 sum = 1 + from_exponent_f32(field);
  vf32 difference = 1 - from_exponent_f32(field);
  return mul_add_f32(sum, t, -difference) / mul_add_f32(-difference, t, sum);
}

NXS_FINISH_LOG(f32)

/* By way of f64, so that it rounds as Nx's does: random numbers that take logarithms must match. */
NXS_INLINE vf32 log_f32(vf32 x) {
  union {
    vf32 whole;
    vf32_half half[2];
  } y = {x};
  NXS_UNROLL
  for (int i = 0; i < 2; i++)
    y.half[i] = __builtin_convertvector(log_of_positive(widened(y.half[i])), vf32_half);
  return finish_log_f32(x, y.whole);
}

NXS_INLINE vf32 erf_f32(vf32 x) {
  static const float inner[] = {NXS_ERF_INNER_F32};
  static const float outer[] = {NXS_ERF_OUTER_F32};
  vu32 sign = (vu32)x & 0x80000000;
  vf32 a = smaller_f32(splat_f32(4), (vf32)((vu32)x ^ sign));
  vf32 small = mul_add_f32(a, polynomial_f32(a * a, inner, 7), a);

  vu32 field;
  vf32 fraction = exp_fraction_f32(polynomial_f32(a - 1, outer, 6), 127, &field);
  vf32 large = mul_add_f32(-fraction, from_exponent_f32(field), splat_f32(1));
  return (vf32)((vu32)select_f32(a >= 1, large, small) | sign);
}

#endif
