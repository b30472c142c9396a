/* Products of floats along a row, in f64 lanes. A lane may overflow or vanish where the product in
 * order would not. So the lanes only count if they stay far from that, or if they never grow. */
#ifndef NXS_SIMD_PRODUCTS_H
#define NXS_SIMD_PRODUCTS_H

#include <complex.h>

#include "kernels/floats.h"
#include "kernels/simd/math_complex.h"

enum { PRODUCT_LANES = sizeof(vf64) / sizeof(f64) };

typedef struct {
  vf64 least, most;
} sizes;

NXS_INLINE sizes with_size(sizes s, vf64 size) {
  return (sizes){smaller_f64(s.least, size), larger_f64(s.most, size)};
}

/* Sixteen lanes of the least size still have a normal product. */
NXS_INLINE bool is_sound(sizes s, double before, double after) {
  return isfinite(after) &&
         (!any_lane((vu64)(s.least < 0x1p-60)) || (before <= 1 && !any_lane((vu64)(s.most > 1))));
}

NXS_INLINE vf64 load_factors(const void *row, int64_t at, size_t width) {
  return width == sizeof(f32) ? load_widened((const f32 *)row + at)
                              : load_f64((const f64 *)row + at);
}

NXS_ACROSS_LANES(product_of_lanes, f64, f64, a *b)

/* Both return how many of the row's first elements they multiplied the accumulator by. */
NXS_INLINE int64_t multiply_reals(f64 *accumulator, const void *row, int64_t columns,
                                  size_t width) {
  if (columns < 4 * (int64_t)PRODUCT_LANES) return 0;
  vf64 even = splat_f64(1), odd = even;
  sizes s = {even, even};
  int64_t c = 0;
  for (; c + 2 * (int64_t)PRODUCT_LANES <= columns; c += 2 * (int64_t)PRODUCT_LANES) {
    even *= load_factors(row, c, width);
    odd *= load_factors(row, c + PRODUCT_LANES, width);
    s = with_size(with_size(s, magnitude(even)), magnitude(odd));
  }
  f64 product = *accumulator * product_of_lanes(even * odd);
  if (!is_sound(s, fabs(*accumulator), product)) return 0;
  *accumulator = product;
  return c;
}

NXS_INLINE int64_t multiply_pairs(c128 *accumulator, const void *row, int64_t columns,
                                  size_t width) {
  if (columns < 4 * (int64_t)PRODUCT_LANES) return 0;
  pair lanes = {splat_f64(1), {0}};
  sizes s = {lanes.re, lanes.re};
  int64_t c = 0;
  for (; c + PRODUCT_LANES <= columns; c += PRODUCT_LANES) {
    lanes = complex_product(lanes, unzipped(load_factors(row, 2 * c, width),
                                            load_factors(row, 2 * c + PRODUCT_LANES, width)));
    s = with_size(s, magnitude(lanes.re) + magnitude(lanes.im));
  }
  c128 product = 1;
  for (int i = 0; i < PRODUCT_LANES; i++)
    product *= nxs_complex(lanes.re[i], lanes.im[i]);
  product *= *accumulator;
  if (!is_sound(s, fabs(creal(*accumulator)) + fabs(cimag(*accumulator)),
                creal(product) + cimag(product)))
    return 0;
  *accumulator = product;
  return c;
}

#endif
