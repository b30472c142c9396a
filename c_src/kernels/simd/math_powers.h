/* Powers, and the functions that are made of exponentials and logarithms. See math_tools.h. */
#ifndef NXS_SIMD_MATH_POWERS_H
#define NXS_SIMD_MATH_POWERS_H

#include "kernels/loop/scalar.h"
#include "kernels/simd/math_tools.h"

/* Up to here, the exponential and its power of two are normal. */
#define NXS_LARGEST_EXPONENT 708

/* (exp(r) - 1 - r) / r^2, for |r| <= ln(2) / 2. */
NXS_INLINE vf64 exp_curve(vf64 r, bool full) {
  static const double c[] = {0.5,
                             0.1666666666666667,
                             0.04166666666666667,
                             0.008333333333326136,
                             0.001388888888888375,
                             0.00019841269874815834,
                             2.480158732554432e-05,
                             2.7557255406285044e-06,
                             2.7557273647451087e-07,
                             2.5105214474751413e-08,
                             2.0914685161418125e-09},
                      short_c[] = {0.4999999999995508,    0.16666666666662583,
                                   0.04166666678632046,   0.008333333344207954,
                                   0.0013888839095384945, 0.00019841224585854806,
                                   2.486788029453951e-05, 2.7617573977657367e-06};
  return full ? NXS_SERIES(r, c) : NXS_SERIES(r, short_c);
}

/* exp(x) - less, where `less` is 0 or 1. */
NXS_INLINE vf64 exp_less(vf64 x, double less, bool full) {
  vu64 field;
  vf64 r = reduce_ln2_f64(x, 1023, &field), scale = from_exponent_f64(field);
  return mul_add_f64(mul_add_f64(r * r, exp_curve(r, full), r), scale, scale - less);
}

NXS_INLINE vf64 exp_less_one(vf64 x, bool full) {
  return select_f64(x == 0, x, exp_less(larger_f64(splat_f64(-40), x), 1, full));
}

NXS_INLINE vf64 hyperbolic_sine(vf64 x, bool full) {
  vf64 e = exp_less(magnitude(x), 1, full);
  return flipped_by(0.5 * (e + e / (e + 1)), (vu64)x);
}

NXS_INLINE vf64 hyperbolic_cosine(vf64 x, bool full) {
  vf64 e = exp_less(magnitude(x), 0, full);
  return scale_add(e, 0.5, 0.5 / e);
}

/* log(2^n (1 + f)), for what split_for_log gives. */
NXS_INLINE vf64 log_of_parts(vf64 n, vf64 f, bool full) {
  /* (2 atanh(s) / s - 2) / s^2 in s^2, for |s| <= 3 - 2 sqrt(2). */
  static const double c[] = {0.666666666666667,   0.3999999999989945,  0.28571428626001427,
                             0.22222211130560726, 0.18182889433757518, 0.15331711346672972,
                             0.14616576421644673},
                      short_c[] = {0.6666666666737543, 0.3999999879688111, 0.28571754629111484,
                                   0.22191394913518397, 0.1936276867038507};
  vf64 s = f / (f + 2), z = s * s;
  if (!full)
    return mul_add_f64(s, mul_add_f64(z, NXS_SERIES(z, short_c), splat_f64(2)),
                       n * 0x1.62e42fefa39efp-1);
  vf64 y = f + scale_add(n, NXS_LN2_LOW_F64, s * mul_add_f64(z, NXS_SERIES(z, c), -f));
  return scale_add(n, NXS_LN2_HIGH_F64, y);
}

/* For -1 < x < 2^1000. */
NXS_INLINE vf64 log_of_one_plus(vf64 x, bool full) {
  vf64 sum = 1 + x, n, f = split_for_log(sum, splat_f64(0), &n);
  /* A product with n that is -0 keeps the sign of a zero. */
  if (!full) return log_of_parts(-(0 - n), select_f64((n == 0) | (x != x), x, f), false);
  /* What the sum dropped, scaled as f is. */
  f = mul_add_f64(x - (sum - 1), from_exponent_f64((vu64)(NXS_ROUNDER + 1023 - n)), f);
  return select_f64(x == 0, x, log_of_parts(n, f, true));
}

NXS_INLINE vf64 area_sine(vf64 x, bool full) {
  vf64 square = x * x;
  return flipped_by(log_of_one_plus(magnitude(x) + square / (1 + sqrt_f64(1 + square)), full),
                    (vu64)x);
}

NXS_INLINE vf64 area_cosine(vf64 x, bool full) {
  vf64 t = x - 1;
  return log_of_one_plus(t + sqrt_f64(mul_add_f64(t, t, t + t)), full);
}

NXS_INLINE vf64 area_tangent(vf64 x, bool full) {
  vf64 a = magnitude(x);
  return flipped_by(0.5 * log_of_one_plus((a + a) / (1 - a), full), (vu64)x);
}

/* exp(y log(a)), for a normal a. The logarithm comes in two parts, as y magnifies its error. */
NXS_INLINE vf64 full_power(vf64 a, vf64 y) {
  /* (2 atanh(s) - 2 s - 2 s^3 / 3) / s^5 in s^2, for |s| <= 3 - 2 sqrt(2). */
  static const double c[] = {0.4,
                             0.28571428571429364,
                             0.22222222221655907,
                             0.181818183353876,
                             0.15384594963074136,
                             0.1333480466362434,
                             0.11706237148816344,
                             0.11723170160799345};
  const vf64 two_thirds = splat_f64(0x1.5555555555555p-1);
  vf64 n, f = split_for_log(a, splat_f64(0), &n), below = 2 + f, inverse = 1 / below;
  vf64 s = f * inverse, back = s * below, z = s * s, cube = z * s, cubic = cube * two_thirds;
  vf64 s_low =
      (f - back - product_error(s, below, back) - s * sum_error(splat_f64(2), f, below)) * inverse;
  vf64 cube_low = mul_add_f64(product_error(s, s, z), s, product_error(z, s, cube));
  vf64 low = mul_add_f64(cube, mul_add_f64(z, NXS_SERIES(z, c), splat_f64(0x1.5555555555555p-55)),
                         mul_add_f64(cube_low, two_thirds, product_error(cube, two_thirds, cubic)));
  low = scale_add(n, NXS_LN2_LOW_F64, mul_add_f64(s_low + s_low, mul_add_f64(z, z, 1 + z), low));

  vf64 whole = n * NXS_LN2_HIGH_F64, linear = whole + (s + s), most = linear + cubic;
  low += sum_error(whole, s + s, linear) + sum_error(linear, cubic, most);
  vf64 high = most + low, product = y * high;
  low = mul_add_f64(y, sum_error(most, low, high), product_error(y, high, product));

  vf64 clamped = clamp_f64(product, -1400, 1400), rounder = splat_f64(NXS_ROUNDER + 2 * 1023);
  vf64 rounded = scale_add(clamped, 1.4426950408889634, rounder), k = rounded - rounder;
  vf64 head = scale_add(k, -NXS_LN2_HIGH_F64, clamped);
  vf64 tail = scale_add(k, -NXS_LN2_LOW_F64, only_if(clamped == product, low));
  vf64 r = head + tail, sum = 1 + head;
  vf64 rest = mul_add_f64(r * r, exp_curve(r, true), tail + sum_error(splat_f64(1), head, sum));
  vu64 half = (vu64)rounded >> 1;
  return (sum + rest) * from_exponent_f64(half) * from_exponent_f64((vu64)rounded - half);
}

/* For x that is 0 or normal, and |y| < 2^51. */
NXS_INLINE vf64 power(vf64 x, vf64 y, bool full) {
  vf64 a = magnitude(x), rounded = y + NXS_ROUNDER;
  vf64 size =
      full ? full_power(a, y) : exp_less(clamp_f64(y * log_of_positive(a), -200, 200), 0, false);
  size = select_f64((a == 0) & (y != 0), only_if(y < 0, splat_f64(INFINITY)), size);
  vs64 whole = rounded - NXS_ROUNDER == y;
  return select_f64(~whole & (x < 0), splat_f64(NAN),
                    flipped_by(size, (vu64)x & (vu64)whole & (vu64)rounded << 63));
}

/* For finite x. */
NXS_INLINE vf64 cube_root(vf64 x, bool full) {
  vf64 a = magnitude(x), scale = splat_f64(1);
  if (full) {
    vs64 tiny = a<0x1p-900, huge = a> 0x1p900;
    a *= select_f64(tiny, splat_f64(0x1p300), select_f64(huge, splat_f64(0x1p-300), scale));
    scale = select_f64(tiny, splat_f64(0x1p-100), select_f64(huge, splat_f64(0x1p100), scale));
  }
  /* The bits of a float are nearly its logarithm, which gives a^(-1/3) within 4%. */
  vf64 top = (vf64)((vu64)a >> 32 | (vu64)splat_f64(0x1p52)) - 0x1p52;
  vf64 r = (vf64)((vu64)scale_add(top, -1.0 / 3, splat_f64(0x1p52 + 0x553EF0FF)) << 32);
  /* (1 - e)^(-1/3) by Taylor's series, so each step takes the error to its fourth power. */
  static const double c[] = {1.0 / 3, 2.0 / 9, 14.0 / 81};
  NXS_UNROLL
  for (int i = 0; i < 2; i++) {
    vf64 e = mul_add_f64(-a * r, r * r, splat_f64(1));
    r = mul_add_f64(r * e, polynomial_f64(e, c, 3), r);
  }
  vf64 y = a * r * r;
  if (full) {
    vf64 square = y * y, cube = square * y;
    vf64 excess =
        cube - a + mul_add_f64(product_error(y, y, square), y, product_error(square, y, cube));
    y = scale * mul_add_f64(excess * r, r * (-1.0 / 3), y);
  }
  return flipped_by(y, (vu64)x);
}

NXS_INLINE vf64 erf_complement(vf64 x, bool full) {
  /* (1 + 2 a) exp(a^2) erfc(a) - 1 in (a - 4) / (a + 4), for a up to 28, or in short up to 11.
   * Beyond those the result is 0. */
  static const double
      c[] = {0.2329951186255525,     -0.1396211168405629,     0.01537965210262074,
             0.06809705425473732,    -0.10103906603635213,    0.09373283499679412,
             -0.06633036581152939,   0.03716751556249286,     -0.016197734059115006,
             0.005031969755895426,   -0.00075777334141333,    -0.00019925550755614952,
             0.000150622243948303,   -2.4403169244974074e-05, -1.1224789135154701e-05,
             5.717887284632185e-06,  3.013504994487545e-07,   -8.35161968869684e-07,
             6.270727157198278e-08,  1.1534943745754095e-07,  -7.715418614417847e-09,
             -1.367098986334713e-08, -1.8206098680307793e-09},
      short_c[] = {0.23299511862555244,    -0.13962111684059605,    0.015379652103132966,
                   0.06809705425806233,    -0.10103906608622158,    0.09373283486796832,
                   -0.06633036439926461,   0.037167518601025316,    -0.016197750912561277,
                   0.005031928555423204,   -0.0007576864129431378,  -0.00019896225533689777,
                   0.00015052860458311787, -2.5387365231618335e-05, -1.1916719320831397e-05,
                   6.749607560056667e-06,  2.1046259384897502e-06};
  vf64 a = smaller_f64(splat_f64(full ? 28 : 11), magnitude(x)), square = a * a, y;
  if (full) {
    vf64 t = (a - 4) / (a + 4), scaled = (1 + NXS_SERIES(t, c)) / (1 + (a + a));
    y = mul_add_f64(-scaled, product_error(a, a, square), scaled) * exp_f64(-square);
    /* Near 0, t has lost digits. */
    y = select_f64(a < 0.5, 1 - erf_near_zero(a), y);
  } else {
    vf64 inverse = 1 / ((a + 4) * (1 + (a + a))), t = (a - 4) * (1 + (a + a)) * inverse;
    y = (1 + NXS_SERIES(t, short_c)) * ((a + 4) * inverse * exp_less(-square, 0, false));
  }
  return select_f64(x < 0, 2 - y, y);
}

/* In the variables of Giles's approximation. In full, it holds for |x| <= 1 - 2^-24. */
NXS_INLINE vf64 inverse_erf(vf64 x, bool full) {
  /* With w = -log(1 - x^2) and p = erf_inv(x) / x: (p - sqrt(pi) / 2) / w in w - 3.125, for
   * w <= 6.25, and from there to 16, p - sqrt(w) in sqrt(w) - 3.25. */
  static const double
      centre[] = {0.24557684391371032,    -0.0017339716761990346, -0.0013759037424730264,
                  0.00020326438666193582, -5.289657164881093e-06, -2.7497171934477515e-06,
                  4.4295936449816666e-07, -6.23377507837847e-09,  -7.307716090449136e-09,
                  1.0224176865362866e-09, 9.217193144482747e-12,  -2.027522084010557e-11,
                  2.3350819538731202e-12, 9.452848645853567e-14,  -5.613433182554896e-14,
                  5.1590254318815995e-15, 4.447765879367161e-16,  -1.5521879752460085e-16,
                  9.642010222348405e-18,  1.8983392076431474e-18, -3.498899890230434e-19,
                  -2.254544783934038e-23, 3.958665403863448e-21,  -2.297475022347374e-22},
      tails[] = {-0.16611438950777938,   0.005258967694165296,    0.00537091455357168,
                 -0.003751208508215561,  0.0024914420969817607,   -0.0016882755357337071,
                 0.0009532893637435638,  -0.00035503780975963814, 2.4031257015092525e-05,
                 6.828708654753377e-05,  -4.731898412011245e-05,  1.2465167157087253e-05,
                 2.9257291901789823e-06, -3.986084395214757e-06,  1.4987130784186125e-06,
                 -2.700421928086766e-08, -2.7134511054394555e-07, 1.3104351499971892e-07,
                 6.969241977629453e-10,  -1.5102695423334588e-08};
  if (!full) {
    vf64 n, f = split_for_log((1 - x) * (1 + x), splat_f64(0), &n), w = -log_of_parts(n, f, false);
    vf64 ratio = series(w - 2.5, nxs_erf_inv_centre, NXS_ERF_INV_TERMS);
    if (!any_lane((vu64)(w >= 5))) return x * ratio;
    return x *
           select_f64(w < 5, ratio, series(sqrt_f64(w) - 3, nxs_erf_inv_tails, NXS_ERF_INV_TERMS));
  }
  vf64 square = x * x,
       w = product_error(x, x, square) / (1 - square) - log_of_one_plus(-square, true);
  vf64 root = sqrt_f64(w);
  vs64 central = w < 6.25;
  vf64 rest = mul_add_f64(w, NXS_SERIES(w - 3.125, centre), splat_f64(-0x1.618f13eb7ca89p-55));
  if (any_lane((vu64)~central)) rest = select_f64(central, rest, NXS_SERIES(root - 3.25, tails));
  vf64 a = magnitude(x), most = select_f64(central, splat_f64(0x1.c5bf891b4ef6bp-1), root);
  return flipped_by(mul_add_f64(a, most, a * rest), (vu64)x);
}

/* fmod, which is exact, for |x / y| < 2^51 and |y| between 2^-900 and 2^900. */
NXS_INLINE vf64 float_remainder(vf64 x, vf64 y) {
  vf64 a = magnitude(x), b = magnitude(y), times = a / b + NXS_ROUNDER - NXS_ROUNDER;
  vf64 taken = times * b, left = a - taken - product_error(times, b, taken);
  return flipped_by(left + only_if(left < 0, b), (vu64)x);
}

#endif
