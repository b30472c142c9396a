/* Complex functions on vectors of real and of imaginary parts. See math_tools.h. */
#ifndef NXS_SIMD_MATH_COMPLEX_H
#define NXS_SIMD_MATH_COMPLEX_H

#include "kernels/simd/math_circular.h"
#include "kernels/simd/math_powers.h"

typedef struct {
  vf64 re, im;
} pair;

/* Takes two vectors of complex numbers to their parts, in some order, and back. */
NXS_INLINE pair unzipped(vf64 a, vf64 b) {
#ifdef NXS_X86
  return (pair){NXS_X86(unpacklo_pd)(a, b), NXS_X86(unpackhi_pd)(a, b)};
#else
  return (pair){{a[0], b[0]}, {a[1], b[1]}};
#endif
}

/* Where a part is not finite, or so far from 1 that a product may overflow or lose digits. */
NXS_INLINE vs64 is_extreme(pair z, bool full) {
  if (!full) return ~(magnitude(z.re) + magnitude(z.im) < (double)INFINITY);
  return (is_beyond(z.re, 0x1p250) & (z.re != 0)) | (is_beyond(z.im, 0x1p250) & (z.im != 0));
}

NXS_INLINE vs64 is_zero(pair z) {
  return (z.re == 0) & (z.im == 0);
}

NXS_INLINE pair complex_product(pair x, pair y) {
  return (pair){x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

/* Smith's method, which is exact where y is real or imaginary and the parts' quotients are. */
NXS_INLINE pair complex_quotient(pair x, pair y) {
  vs64 steep = magnitude(y.re) < magnitude(y.im);
  vf64 low = select_f64(steep, y.re, y.im), high = select_f64(steep, y.im, y.re);
  vf64 ratio = low / high, below = low * ratio + high, re = x.re * ratio, im = x.im * ratio;
  return (pair){select_f64(steep, re + x.im, im + x.re) / below,
                select_f64(steep, im - x.re, x.im - re) / below};
}

NXS_INLINE vf64 modulus(pair z) {
  return sqrt_f64(mul_add_f64(z.re, z.re, z.im * z.im));
}

NXS_INLINE pair complex_sign(pair z) {
  vf64 size = modulus(z);
  return (pair){z.re / size, z.im / size};
}

/* Where the square of exp(re) may be out of range, or im is no angle that can be reduced. */
NXS_INLINE vs64 is_far(pair z) {
  return ~((magnitude(z.re) < NXS_LARGEST_EXPONENT / 2.0) & (magnitude(z.im) < NXS_LARGEST_ANGLE));
}

/* Exchanging the parts takes sin, tan and their inverses to the hyperbolic ones, and back. */
NXS_INLINE pair exchanged(pair z) {
  return (pair){z.im, z.re};
}

NXS_INLINE direction hyperbolic_of(vf64 x, bool full) {
  return (direction){hyperbolic_sine(x, full), hyperbolic_cosine(x, full)};
}

NXS_INLINE pair complex_sinh(pair z, bool full) {
  direction h = hyperbolic_of(z.re, full), d = direction_of(z.im, full);
  return (pair){h.sine * d.cosine, h.cosine * d.sine};
}

NXS_INLINE pair complex_cosh(pair z, bool full) {
  direction h = hyperbolic_of(z.re, full), d = direction_of(z.im, full);
  return (pair){h.cosine * d.cosine, h.sine * d.sine};
}

NXS_INLINE pair complex_tanh(pair z, bool full) {
  direction h = hyperbolic_of(z.re, full), d = direction_of(z.im, full);
  vf64 below = mul_add_f64(h.sine, h.sine, d.cosine * d.cosine);
  return (pair){h.sine * h.cosine / below, d.sine * d.cosine / below};
}

NXS_INLINE pair complex_exp(pair z, bool full) {
  vf64 size = exp_less(z.re, 0, full);
  direction d = direction_of(z.im, full);
  return (pair){size * d.cosine, size * d.sine};
}

/* Near the unit circle, |z|^2 - 1 needs the digits that the squares drop. */
NXS_INLINE pair complex_log(pair z, bool full) {
  vf64 high = larger_f64(magnitude(z.re), magnitude(z.im)), high_square = high * high;
  vf64 low = smaller_f64(magnitude(z.re), magnitude(z.im)), low_square = low * low;
  vf64 sum = high_square + low_square, dropped = sum_error(high_square, low_square, sum);
  if (full) dropped += product_error(high, high, high_square) + product_error(low, low, low_square);
  return (pair){0.5 * (log_of_positive(sum) + dropped / sum), angle_of(z.im, z.re, full)};
}

NXS_INLINE pair complex_root(pair z) {
  vf64 high = sqrt_f64(0.5 * (modulus(z) + magnitude(z.re))), low = magnitude(z.im) / (high + high);
  return (pair){select_f64(z.re < 0, low, high),
                flipped_by(select_f64(z.re > 0, low, high), (vu64)z.im)};
}

NXS_INLINE pair complex_inverse_root(pair z) {
  pair root = complex_root(z);
  vf64 size = modulus(z);
  return (pair){root.re / size, -root.im / size};
}

NXS_INLINE pair complex_cube_root(pair z, bool full) {
  vf64 size = cube_root(modulus(z), full);
  direction d = direction_of(angle_of(z.im, z.re, full) / 3, full);
  return (pair){size * d.cosine, size * d.sine};
}

NXS_INLINE pair complex_sigmoid(pair z, bool full) {
  pair e = complex_exp((pair){-z.re, -z.im}, full);
  return complex_quotient((pair){splat_f64(1), {0}}, (pair){1 + e.re, e.im});
}

NXS_INLINE pair complex_exp_less_one(pair z, bool full) {
  direction d = direction_of(z.im, full);
  vf64 half_sine = direction_of(0.5 * z.im, full).sine;
  return (pair){exp_less_one(z.re, full) * d.cosine - 2 * half_sine * half_sine,
                exp_less(z.re, 0, full) * d.sine};
}

NXS_INLINE pair select_pair(vs64 mask, pair yes, pair no) {
  return (pair){select_f64(mask, yes.re, no.re), select_f64(mask, yes.im, no.im)};
}

/* Where a part is lost in the other's error, or is not a number that these methods can trust. */
NXS_INLINE vs64 is_lopsided(pair z) {
  vf64 re = magnitude(z.re), im = magnitude(z.im);
  return ~((re > 0x1p-16 * im) & (im > 0x1p-16 * re)) | is_extreme(z, true);
}

NXS_INLINE pair or_nan(pair z, vs64 doubted) {
  return (pair){(vf64)((vs64)z.re | doubted), z.im};
}

/* Whole powers multiply, as those of kernels/loop/scalar.c do. Gives NaN where it is in doubt. */
NXS_INLINE pair complex_raised(pair x, pair y) {
  vf64 rounded = magnitude(y.re) + NXS_ROUNDER;
  vs64 whole = (y.im == 0) & (rounded - NXS_ROUNDER == magnitude(y.re)) & (magnitude(y.re) <= 1024);
  pair one = {splat_f64(1), {0}}, result = one, base = x;
  for (vu64 left = (vu64)rounded & (vu64)whole & 2047; any_lane(left); left >>= 1) {
    result = select_pair((left & 1) != 0, complex_product(result, base), result);
    base = complex_product(base, base);
  }
  vs64 doubted = is_extreme(result, true), inverts = whole & (y.re < 0);
  if (any_lane((vu64)inverts)) {
    doubted |= inverts & is_lopsided(result);
    result = select_pair(inverts, complex_quotient(one, result), result);
  }
  result = or_nan(result, doubted);
  if (!any_lane((vu64)~whole)) return result;

  pair exponent = complex_product(y, complex_log(x, true)), other = complex_exp(exponent, true);
  doubted = is_extreme(x, true) | is_zero(x) | ~(modulus(exponent) < 256) | is_lopsided(other);
  return select_pair(whole, result, or_nan(other, doubted));
}

/* -i log((x + i y) / sqrt(x^2 + y^2)). Gives NaN near the cuts of either, and where a part cancels.
 */
NXS_INLINE pair complex_angle(pair y, pair x) {
  pair a = complex_product(x, x), b = complex_product(y, y), sum = {a.re + b.re, a.im + b.im};
  pair ratio = complex_quotient((pair){x.re - y.im, x.im + y.re}, complex_root(sum));
  pair log = complex_log(ratio, true);
  return or_nan((pair){log.im, -log.re},
                is_lopsided(sum) | is_lopsided(ratio) | ~(magnitude(log.re) > 0x1p-16));
}

/* Adding 1 to a small z would drop its digits. */
NXS_INLINE pair complex_log_of_one_plus(pair z, bool full) {
  pair far = complex_log((pair){1 + z.re, z.im}, full);
  vf64 near = 0.5 * log_of_one_plus(z.re * (2 + z.re) + z.im * z.im, full);
  return (pair){select_f64(modulus(z) > 0.5, far.re, near), far.im};
}

/* The formulas of the inverse functions are from W. Kahan, "Branch cuts for complex elementary
 * functions". Nothing in them cancels, and a zero's sign picks the side of a cut. */
NXS_INLINE vs64 is_branch_point(pair z, bool full) {
  return is_extreme(z, full) | ((magnitude(z.re) == 1) & (z.im == 0));
}

NXS_INLINE pair complex_arcsine(pair z, bool full) {
  pair a = complex_root((pair){1 - z.re, -z.im}), b = complex_root((pair){1 + z.re, z.im});
  return (pair){angle_of(z.re, a.re * b.re - a.im * b.im, full),
                area_sine(a.re * b.im - a.im * b.re, full)};
}

NXS_INLINE pair complex_arccosine(pair z, bool full) {
  pair a = complex_root((pair){1 - z.re, -z.im}), b = complex_root((pair){1 + z.re, z.im});
  return (pair){2 * angle_of(a.re, b.re, full), area_sine(b.re * a.im - b.im * a.re, full)};
}

NXS_INLINE pair complex_area_cosine(pair z, bool full) {
  pair angle = complex_arccosine(z, full);
  return (pair){magnitude(angle.im), flipped_by(angle.re, (vu64)z.im)};
}

NXS_INLINE pair complex_area_tangent(pair z, bool full) {
  vf64 a = magnitude(z.re), rest = 1 - a, square = z.im * z.im;
  return (pair){
      flipped_by(0.25 * log_of_one_plus(4 * a / (rest * rest + square), full), (vu64)z.re),
      0.5 * angle_of(2 * z.im, rest * (1 + a) - square, full)};
}

#endif
