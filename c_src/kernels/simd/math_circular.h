/* The circular functions and their inverses. See math_tools.h. */
#ifndef NXS_SIMD_MATH_CIRCULAR_H
#define NXS_SIMD_MATH_CIRCULAR_H

#include "kernels/simd/math_tools.h"

/* Up to here, a count of quarter turns times each of the first three parts of pi / 2 is exact. */
#define NXS_LARGEST_ANGLE 0x1p20

static const double half_pi_parts[] = {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                       0x1.b839a252049c1p-104};

NXS_INLINE vf64 less_quarter_turns(vf64 x, vf64 turns) {
  NXS_UNROLL
  for (int i = 0; i < 3; i++)
    x = scale_add(turns, -half_pi_parts[i], x);
  return x;
}

/* The sine of x + shift pi, by one polynomial, and not in full. */
NXS_INLINE vf64 shifted_sine(vf64 x, double shift) {
  /* (sin(r) / r - 1) / r^2 in r^2, for |r| <= pi / 2. */
  static const double c[] = {-0.16666666666658406,    0.008333333330925171,
                             -0.0001984126870331528,  2.7557122430609883e-06,
                             -2.5036706289295077e-08, 1.550181221369837e-10};
  vf64 rounded = scale_add(x, 0x1.45f306dc9c883p-2, splat_f64(shift)) + NXS_ROUNDER;
  vf64 n = rounded - NXS_ROUNDER - shift, r = less_quarter_turns(x, n + n), z = r * r;
  return flipped_by(r * mul_add_f64(z, NXS_SERIES(z, c), splat_f64(1)), (vu64)rounded << 63);
}

typedef struct {
  vf64 sine, cosine;
} direction;

NXS_INLINE direction direction_of(vf64 x, bool full) {
  /* (sin(r) / r - 1) / r^2 and (cos(r) - 1 + r^2 / 2) / r^4 in r^2, for |r| <= pi / 4. */
  static const double odd[] = {-0.16666666666666666,    0.008333333333330918,
                               -0.00019841269836712495, 2.755731607868067e-06,
                               -2.5051126876085338e-08, 1.5917771759341915e-10},
                      short_odd[] = {-0.1666666666666385, 0.008333333331056203,
                                     -0.00019841266894627223, 2.7555984173088083e-06,
                                     -2.4805011207486553e-08};
  static const double even[] = {0.041666666666666664,   -0.0013888888888887378,
                                2.4801587298736863e-05, -2.755731725679604e-07,
                                2.087614315990944e-09,  -1.1382408754153254e-11},
                      short_even[] = {0.04166666666666465, -0.0013888888887260882,
                                      2.4801585195001366e-05, -2.7556364863807e-07,
                                      2.070015349613916e-09};
  vf64 a = magnitude(x), rounded = scale_add(a, 0x1.45f306dc9c883p-1, splat_f64(NXS_ROUNDER));
  vf64 n = rounded - NXS_ROUNDER, r = less_quarter_turns(a, n), z = r * r, sine, cosine;
  if (full) {
    /* What the two roundings of r dropped. */
    vf64 first = scale_add(n, -half_pi_parts[0], a),
         second = scale_add(n, -half_pi_parts[1], first);
    vf64 low = scale_add(n, -half_pi_parts[1], first - second) +
               scale_add(n, -half_pi_parts[3], scale_add(n, -half_pi_parts[2], second - r));
    vf64 half = -0.5 * z, head = 1 + half, dropped = sum_error(splat_f64(1), half, head);
    sine = r + mul_add_f64(r * z, NXS_SERIES(z, odd), head * low);
    cosine = head + mul_add_f64(z * z, NXS_SERIES(z, even), dropped - r * low);
  } else {
    sine = mul_add_f64(r * z, NXS_SERIES(z, short_odd), r);
    cosine = mul_add_f64(z * z, NXS_SERIES(z, short_even), scale_add(z, -0.5, splat_f64(1)));
  }
  vu64 turns = (vu64)rounded;
  vs64 odd_turn = -(vs64)(turns & 1);
  return (direction){flipped_by(select_f64(odd_turn, cosine, sine), turns << 62 ^ (vu64)x),
                     flipped_by(select_f64(odd_turn, sine, cosine), (turns + 1) << 62)};
}

NXS_INLINE vf64 tangent(vf64 x, bool full) {
  direction d = direction_of(x, full);
  return d.sine / d.cosine;
}

/* eighths pi / 4 + x. The first part of pi / 4 is short, so its product is exact. */
NXS_INLINE vf64 plus_eighth_turns(vf64 x, vf64 eighths) {
  return scale_add(eighths, 0x1.921fb54442d18p-1, scale_add(eighths, 0x1.1a62633145c07p-55, x));
}

/* atan2(y, x), where |x| + |y| is finite. */
NXS_INLINE vf64 angle_of(vf64 y, vf64 x, bool full) {
  /* (atan(t) / t - 1) / t^2 in t^2, for |t| <= tan(pi / 8). */
  static const double c[] = {-0.3333333333333333,  0.19999999999995513,  -0.1428571428466518,
                             0.11111111015146714,  -0.0909090457366906,  0.07692183087342026,
                             -0.06664509989818045, 0.058581362519061424, -0.05085383488842814,
                             0.039229744536611745, -0.01917454357202077},
                      short_c[] = {-0.3333333333326612, 0.19999999949803657, -0.14285708105034275,
                                   0.11110819510978232, -0.0908409814373669, 0.07604765196671417,
                                   -0.0602714795636499, 0.032953943010440884};
  vf64 rise = magnitude(y), run = magnitude(x);
  vs64 steep = rise > run, backward = (vs64)x < 0;
  vf64 low = select_f64(steep, run, rise), high = select_f64(steep, rise, run);
  vs64 diagonal = low * 2.4142 > high;
  vf64 below = high + only_if(diagonal, low);
  vf64 t = (low - only_if(diagonal, high)) / (below + only_if(below == 0, splat_f64(1))), z = t * t;
  vf64 angle = mul_add_f64(t * z, full ? NXS_SERIES(z, c) : NXS_SERIES(z, short_c), t);

  vf64 eighths = only_if(diagonal, splat_f64(1));
  eighths = magnitude(eighths - only_if(steep, splat_f64(2)));
  eighths = magnitude(eighths - only_if(backward, splat_f64(4)));
  return flipped_by(plus_eighth_turns(flipped_by(angle, (vu64)(steep ^ backward)), eighths),
                    (vu64)y);
}

/* asin(a) up to 1/2, and acos(a) where a is `large`. */
NXS_INLINE vf64 smaller_arc(vf64 a, vs64 large, bool full) {
  /* (asin(s) / s - 1) / s^2 in s^2, for s <= 1/2. */
  static const double c[] = {0.16666666666666669,  0.07499999999998433,  0.04464285714635543,
                             0.030381944138531247, 0.02237217294214989,  0.017352392720869973,
                             0.013971212973552935, 0.011479177415184888, 0.010322814350185887,
                             0.00545750671863991,  0.017400879442695208, -0.014851887071249015,
                             0.02875785136742278},
                      short_c[] = {
                          0.16666666666738633,  0.07499999953429712,   0.044642906474584965,
                          0.030379945210024933, 0.02241241772669544,   0.016902683886393505,
                          0.01686409027396044,  0.0010675063150355258, 0.02834674523183412};
  vf64 z = select_f64(large, scale_add(a, -0.5, splat_f64(0.5)), a * a), root = sqrt_f64(z);
  vf64 s = select_f64(large, root + root, a);
  return mul_add_f64(s * z, full ? NXS_SERIES(z, c) : NXS_SERIES(z, short_c), s);
}

NXS_INLINE vf64 arcsine(vf64 x, bool full) {
  vs64 large = magnitude(x) > 0.5;
  vf64 arc = flipped_by(smaller_arc(magnitude(x), large, full), (vu64)large);
  return flipped_by(plus_eighth_turns(arc, only_if(large, splat_f64(2))), (vu64)x);
}

NXS_INLINE vf64 arccosine(vf64 x, bool full) {
  vs64 large = magnitude(x) > 0.5;
  vf64 arc = flipped_by(smaller_arc(magnitude(x), large, full), (vu64)x ^ (vu64)~large);
  return plus_eighth_turns(arc, select_f64(large, only_if(x < 0, splat_f64(4)), splat_f64(2)));
}

#endif
