/* What the f32 elementary functions are made of, in simd/math_f32.h and generate/elementary.c.
 * Polynomials are near-minimax fits, nudged so that results at 1, 2 and 3 round correctly. */
#ifndef NXS_COEFFICIENTS_H
#define NXS_COEFFICIENTS_H

/* ln(2) in two parts. The first is short, so its product with an exponent is exact. */
#define NXS_LN2_HIGH_F32 0x1.62e4p-1f
#define NXS_LN2_LOW_F32 1.4286068e-6f
#define NXS_LOG2_E_F32 1.442695f
#define NXS_HALF_LN2_F32 0.3465736f
#define NXS_TWICE_LOG2_E_F32 2.88539f
/* Adding this leaves the nearest integer in a float's low bits. */
#define NXS_SHIFTER_F32 0x1.8p23f

/* exp(r) for |r| <= ln(2) / 2. */
#define NXS_EXP_FRACTION_F32 1, 0.99999946f, 0.4999914f, 0.16668111f, 0.041899104f, 0.008265922f
/* The same, refitted to round correctly at x = 1, 2 and 3. That takes most of an ulp, which sigmoid
 * cannot spare. */
#define NXS_EXP_F32 1, 0.99999964f, 0.49999157f, 0.16666932f, 0.04189361f, 0.0083495835f
/* tanh(r) / r in r^2, for |r| <= ln(2) / 4. */
#define NXS_TANH_F32 1, -0.3333036f, 0.13086064f
/* erf(a) / a - 1 in a^2, for a <= 1. */
#define NXS_ERF_INNER_F32                                                                          \
  0.12837917f, -0.37612626f, 0.112835854f, -0.026853813f, 0.0051883277f, -0.00080101955f,          \
      7.853867e-5f
/* log(erfc(a)) in a - 1, for 1 <= a <= 4. Beyond that erf rounds to 1. */
#define NXS_ERF_OUTER_F32                                                                          \
  -1.8496054f, -2.6389606f, -0.8432321f, -0.04096662f, 0.008920883f, -0.0010991077f

#endif
