/* Elementary functions of f32 vectors, written once for the interpreter and the JIT. The file that
 * includes this defines the type `lanes` and the v_ primitives, which either compute a vector or
 * record the operation. jit/ir.h says what each does.
 *
 * They never branch, so a lane's result depends on that lane alone. docs/numerics.md gives their
 * errors. Polynomials are near-minimax fits, nudged so that results at 1, 2 and 3 round correctly.
 */
#ifndef NXS_VECTOR_MATH_H
#define NXS_VECTOR_MATH_H

#include "base/inline.h"

/* The constant of base/functions.h, and the name of its function here, less _f32. */
#define NXS_VECTOR_FUNCTIONS(X) X(EXP, exp) X(SIGMOID, sigmoid) X(TANH, tanh) X(ERF, erf)

/* c[0] + c[1] x + ... */
#define POLYNOMIAL(x, c) polynomial_f32(x, c, sizeof(c) / sizeof *(c))

NXS_INLINE lanes polynomial_f32(lanes x, const float *c, int count) {
  lanes sum = v_number(c[count - 1]);
  NXS_UNROLL
  for (int i = count - 2; i >= 0; i--)
    sum = v_fma(sum, x, v_number(c[i]));
  return sum;
}

/* The input goes last, so that NaN survives. */
NXS_INLINE lanes clamp_f32(lanes x, float low, float high) {
  return v_fmin(v_number(high), v_fmax(v_number(low), x));
}

/* The power of two whose exponent field is the low bits of `field`; zero for a field of zero. */
NXS_INLINE lanes from_exponent_f32(lanes field) {
  return v_shl_by(field, 23);
}

/* Returns the integer n nearest x * scale, and leaves n + bias in the low bits of `*field`. */
NXS_INLINE lanes nearest_exponent_f32(lanes x, float scale, float bias, lanes *field) {
  lanes shifter = v_number(0x1.8p23f + bias);
  *field = v_fma(x, v_number(scale), shifter);
  return v_fsub(*field, shifter);
}

/* Returns x - n ln(2) for the nearest integer n, and leaves n + bias in `*field`'s low bits. */
NXS_INLINE lanes reduce_ln2_f32(lanes x, float bias, lanes *field) {
  /* The first part of ln(2) is short, so its product with an exponent is exact. */
  const float log2_e = 1.442695f, ln2_high = 0x1.62e4p-1f, ln2_low = 1.4286068e-6f;
  lanes n = nearest_exponent_f32(x, log2_e, bias, field);
  return v_fma(n, v_number(-ln2_low), v_fma(n, v_number(-ln2_high), x));
}

/* Returns exp(x) / 2^n, near 1, and leaves n + bias in the low bits of `*field`. */
NXS_INLINE lanes exp_fraction_f32(lanes x, float bias, lanes *field) {
  /* exp(r) for |r| <= ln(2) / 2. */
  static const float c[] = {1, 0.99999946f, 0.4999914f, 0.16668111f, 0.041899104f, 0.008265922f};
  return POLYNOMIAL(reduce_ln2_f32(x, bias, field), c);
}

NXS_INLINE lanes exp_f32(lanes x) {
  /* Refitted to round correctly at 1, 2 and 3. That takes most of an ulp, which sigmoid cannot
   * spare. */
  static const float c[] = {1, 0.99999964f, 0.49999157f, 0.16666932f, 0.04189361f, 0.0083495835f};
  /* 2^n is applied in two halves, since it may be out of range itself. At the lower clamp both
   * are zero, which spares masked softmax inputs a slow underflow. */
  lanes field, fraction = POLYNOMIAL(reduce_ln2_f32(clamp_f32(x, -176, 89), 2 * 127, &field), c);
  lanes half = v_lshr_by(field, 1), rest = v_sub(field, half);
  fraction = v_fmul(fraction, from_exponent_f32(half));
  return v_fmul(fraction, from_exponent_f32(rest));
}

/* e / (e + 1) with both sides scaled by 2^32, so that only the quotient can be subnormal. */
NXS_INLINE lanes sigmoid_f32(lanes x) {
  lanes field, fraction = exp_fraction_f32(clamp_f32(x, -110, 20), 127 + 32, &field);
  lanes e = v_fmul(fraction, from_exponent_f32(field));
  return v_fdiv(e, v_fadd(e, v_number(0x1p32f)));
}

/* The addition formula for x = n ln(2) / 2 + r, where tanh(n ln(2) / 2) = (2^n - 1) / (2^n + 1).
 * Subtracting 1 - 2^n instead of adding its opposite keeps the sign of zero. */
NXS_INLINE lanes tanh_f32(lanes x) {
  /* tanh(r) / r in r^2, for |r| <= ln(2) / 4. */
  static const float c[] = {1, -0.3333036f, 0.13086064f};
  const float twice_log2_e = 2.88539f, half_ln2 = 0.3465736f;
  x = clamp_f32(x, -10, 10);
  lanes field, n = nearest_exponent_f32(x, twice_log2_e, 127, &field);
  lanes r = v_fma(n, v_number(-half_ln2), x), t = v_fmul(r, POLYNOMIAL(v_fmul(r, r), c));
  lanes power = from_exponent_f32(field), one = v_number(1);
  lanes sum = v_fadd(one, power), difference = v_fsub(one, power);
  lanes numerator = v_fms(sum, t, difference);
  return v_fdiv(numerator, v_fnma(difference, t, sum));
}

NXS_INLINE lanes erf_f32(lanes x) {
  /* erf(a) / a - 1 in a^2, for a <= 1. */
  static const float inner[] = {0.12837917f,   -0.37612626f,    0.112835854f, -0.026853813f,
                                0.0051883277f, -0.00080101955f, 7.853867e-5f};
  /* log(erfc(a)) in a - 1, for 1 <= a <= 4. Beyond that erf rounds to 1. */
  static const float outer[] = {-1.8496054f,  -2.6389606f,  -0.8432321f,
                                -0.04096662f, 0.008920883f, -0.0010991077f};
  lanes sign = v_and(x, v_number(-0.0f)), one = v_number(1);
  lanes a = v_fmin(v_number(4), v_xor(x, sign));
  lanes small = v_fma(a, POLYNOMIAL(v_fmul(a, a), inner), a);

  lanes field, fraction = exp_fraction_f32(POLYNOMIAL(v_fsub(a, one), outer), 127, &field);
  lanes large = v_fnma(fraction, from_exponent_f32(field), one);
  return v_or(v_select(v_fle(one, a), large, small), sign);
}

#undef POLYNOMIAL

#endif
