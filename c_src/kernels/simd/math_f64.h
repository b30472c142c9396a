/* Elementary functions of f64 vectors, by the methods that kernels/vector_math.h explains. */
#ifndef NXS_SIMD_MATH_F64_H
#define NXS_SIMD_MATH_F64_H

#include <math.h>

#include "kernels/simd/vector.h"

#define NXS_F64_VECTOR_FUNCTIONS(X) X(EXP, exp) X(SIGMOID, sigmoid) X(TANH, tanh) X(ERF, erf)

/* ln(2) in two parts. The first is short, so its product with an exponent is exact. */
#define NXS_LN2_HIGH_F64 0x1.62e42fefa2p-1
#define NXS_LN2_LOW_F64 7.371002565167799e-13

/* c[0] + c[1] x + ... */
NXS_INLINE vf64 polynomial_f64(vf64 x, const double *c, int count) {
  vf64 sum = splat_f64(c[count - 1]);
  NXS_UNROLL
  for (int i = count - 2; i >= 0; i--)
    sum = mul_add_f64(sum, x, splat_f64(c[i]));
  return sum;
}

NXS_INLINE vf64 clamp_f64(vf64 x, double low, double high) {
  return smaller_f64(splat_f64(high), larger_f64(splat_f64(low), x));
}

/* The power of two whose exponent field is the low bits of `field`; zero for a field of zero. */
NXS_INLINE vf64 from_exponent_f64(vu64 field) {
  return (vf64)(field << 52);
}

/* Returns x - n ln(2) for the nearest integer n, and leaves n + bias in `*field`'s low bits. */
NXS_INLINE vf64 reduce_ln2_f64(vf64 x, double bias, vu64 *field) {
  vf64 shifter = splat_f64(0x1.8p52 + bias);
  vf64 shifted = mul_add_f64(x, splat_f64(1.4426950408889634), shifter);
  *field = (vu64)shifted;
  vf64 n = shifted - shifter;
  /* Both products are negative zeros when n is 0, so that the sign of a zero x survives. */
  vf64 r = mul_add_f64(n, splat_f64(-NXS_LN2_HIGH_F64), x);
  return mul_add_f64(n, splat_f64(-NXS_LN2_LOW_F64), r);
}

/* Returns exp(x) / 2^n, near 1, and leaves n + bias in the low bits of `*field`. */
NXS_INLINE vf64 exp_fraction_f64(vf64 x, double bias, vu64 *field) {
  /* exp(r) for |r| <= ln(2) / 2. */
  static const double c[] = {1,
                             1,
                             0.5000000000000009,
                             0.1666666666666589,
                             0.04166666666651688,
                             0.008333333333668359,
                             0.001388888894665931,
                             0.00019841269250520463,
                             2.4801490284661213e-5,
                             2.7557759057427493e-6,
                             2.7631166766935453e-7,
                             2.4956424897613548e-8};
  return polynomial_f64(reduce_ln2_f64(x, bias, field), c, 12);
}

NXS_INLINE vf64 exp_f64(vf64 x) {
  vu64 field;
  vf64 fraction = exp_fraction_f64(clamp_f64(x, -1418, 710), 2 * 1023, &field);
  vu64 half = field >> 1;
  return fraction * from_exponent_f64(half) * from_exponent_f64(field - half);
}

NXS_INLINE vf64 sigmoid_f64(vf64 x) {
  vu64 field;
  vf64 fraction = exp_fraction_f64(clamp_f64(x, -753.5, 40), 1023 + 64, &field);
  vf64 e = fraction * from_exponent_f64(field);
  return e / (e + 0x1p64);
}

NXS_INLINE vf64 tanh_f64(vf64 x) {
  /* tanh(r) / r in r^2, for |r| <= ln(2) / 4. */
  static const double c[] = {1,
                             -0.3333333333333249,
                             0.13333333332784644,
                             -0.05396825278327832,
                             0.02186937079214209,
                             -0.008857310909117939,
                             0.0034448595681349004};
  vu64 field;
  x = clamp_f64(x, -20, 20);
  vf64 r = 0.5 * reduce_ln2_f64(x + x, 1023, &field);
  vf64 t = r * polynomial_f64(r * r, c, 7);
  vf64 sum = 1 + from_exponent_f64(field);
  vf64 difference = 1 - from_exponent_f64(field);
  return mul_add_f64(sum, t, -difference) / mul_add_f64(-difference, t, sum);
}

/* Returns f, where x / 2^scaled = 2^n (1 + f) and 1 + f is within a factor of sqrt(2) of 1. */
NXS_INLINE vf64 split_for_log(vf64 x, vf64 scaled, vf64 *n) {
  const uint64_t root_half = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000;
  vu64 offset = (vu64)x + (one - root_half);
  /* AVX2 cannot convert 64-bit integers, so the exponent is read as the low bits of 2^52. */
  *n = (vf64)(offset >> 52 | (vu64)splat_f64(0x1p52)) - (0x1p52 + 1023 + scaled);
  return (vf64)((offset & 0xfffffffffffff) + root_half) - 1;
}

/* The most vectors whose logarithms are taken side by side. One alone would leave the CPU waiting
 * for each step's result. */
enum { NXS_LOGS_AT_ONCE = 8 };
#define NXS_EACH(i, count) NXS_UNROLL for (int i = 0; i < (count); i++)

/* Overwrites each x with the logarithm of x / 2^scaled. They are positive, normal and finite. */
NXS_INLINE void logs_of_normal(vf64 *x, vf64 scaled, int count) {
  /* (2 atanh(s) / s - 2) / s^2 in s^2, for |s| <= 3 - 2 sqrt(2). */
  static const double c[] = {0.6666666666666734,  0.39999999999414304, 0.28571428742478233,
                             0.22222198563183584, 0.1818356488039268,  0.15314035528790473,
                             0.14796108112535425};
  vf64 n[NXS_LOGS_AT_ONCE], f[NXS_LOGS_AT_ONCE], s[NXS_LOGS_AT_ONCE], z[NXS_LOGS_AT_ONCE];
  NXS_EACH(i, count) f[i] = split_for_log(x[i], scaled, &n[i]);
  NXS_EACH(i, count) s[i] = f[i] / (f[i] + 2);
  NXS_EACH(i, count) z[i] = s[i] * s[i];
  NXS_EACH(i, count) x[i] = splat_f64(c[6]);
  NXS_EACH(term, 6) NXS_EACH(i, count) x[i] = mul_add_f64(x[i], z[i], splat_f64(c[5 - term]));
  NXS_EACH(i, count) x[i] = mul_add_f64(s[i], mul_add_f64(z[i], x[i], -f[i]), f[i]);
  NXS_EACH(i, count) x[i] = mul_add_f64(n[i], splat_f64(NXS_LN2_LOW_F64), x[i]);
  NXS_EACH(i, count) x[i] = mul_add_f64(n[i], splat_f64(NXS_LN2_HIGH_F64), x[i]);
}

/* Defines finish_log_T, which corrects `y` where x is not positive and finite. */
#define NXS_FINISH_LOG(T)                                                                          \
  NXS_INLINE v##T finish_log_##T(v##T x, v##T y) {                                                 \
    y = select_##T(x < splat_##T(INFINITY), y, x);                                                 \
    y = select_##T(x == 0, splat_##T(-INFINITY), y);                                               \
    return select_##T(x < 0, splat_##T(NAN), y);                                                   \
  }

NXS_FINISH_LOG(f64)

NXS_INLINE vf64 log_f64(vf64 x) {
  vs64 subnormal = x < 0x1p-1022;
  vf64 y = select_f64(subnormal, x * 0x1p52, x);
  logs_of_normal(&y, select_f64(subnormal, splat_f64(52), splat_f64(0)), 1);
  return finish_log_f64(x, y);
}

/* For normal numbers, which all that come from f32s are. */
NXS_INLINE vf64 log_of_positive(vf64 x) {
  logs_of_normal(&x, splat_f64(0), 1);
  return x;
}

NXS_INLINE vf64 erf_near_zero(vf64 a) {
  /* erf(a) / a - 1 in a^2, for a <= 1. */
  static const double inner[] = {
      0.12837916709551256,    -0.3761263890318352,    0.11283791670944184,
      -0.02686617064311139,   0.005223977606117989,   -0.0008548325929296111,
      0.00012055293576450545, -1.4924712294752659e-5, 1.6447131494882777e-6,
      -1.6206313254516387e-7, 1.3710978512408646e-8,  -7.779465445261772e-10};
  return mul_add_f64(a, polynomial_f64(a * a, inner, 12), a);
}

NXS_INLINE vf64 erf_f64(vf64 x) {
  /* log(erfc(a)) in a - 1, for 1 <= a <= 6. Beyond that erf rounds to 1. */
  static const double outer[] = {
      -1.8496055099332485,    -2.6389675142347255,    -0.8431072563621667,
      -0.04156109796706939,   0.010033824554129796,   -0.001977897240913692,
      0.00023730019658958326, 2.634129440852689e-5,   -2.7286426910350857e-5,
      9.79358540412034e-6,    -2.256274973409028e-6,  2.9735215901728624e-7,
      7.818093271240127e-9,   -1.3830620636123291e-8, 3.1984016908288754e-9,
      -3.625924836986936e-10, 1.7401876345730958e-11};
  vu64 sign = (vu64)x & 0x8000000000000000;
  vf64 a = smaller_f64(splat_f64(6), (vf64)((vu64)x ^ sign));
  vf64 small = erf_near_zero(a);

  vu64 field;
  vf64 fraction = exp_fraction_f64(polynomial_f64(a - 1, outer, 17), 1023, &field);
  vf64 large = mul_add_f64(-fraction, from_exponent_f64(field), splat_f64(1));
  return (vf64)((vu64)select_f64(a >= 1, large, small) | sign);
}

#endif
