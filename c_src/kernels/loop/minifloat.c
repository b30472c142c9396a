#include "kernels/loop/minifloat.h"

#include <math.h>
#include <string.h>

#include "base/limits.h"
#include "kernels/elements.h"

typedef struct {
  int fraction_bits, bias;
  u32 sign, largest, overflow, nan;
} format;

static format format_of(nxs_type type) {
  switch (type) {
  case NXS_F8: return (format){2, 15, 0x80, 0x7B, 0x7C, 0x7E};
  case NXS_F8_E4M3FN: return (format){3, 7, 0x80, 0x7E, 0x7E, 0x7F};
  case NXS_F16: return (format){10, 15, 0x8000, 0x7BFF, 0x7C00, 0x7E00};
  default: return (format){7, 127, 0x8000, 0x7F7F, 0x7F80, 0x7FC0};
  }
}

static f64 power_of_two(int64_t exponent) {
  u64 bits = (u64)(exponent + 1023) << 52;
  f64 power;
  memcpy(&power, &bits, sizeof power);
  return power;
}

static f32 decode(u32 bits, const format *f) {
  u32 size = bits & (f->sign - 1);
  /* Subnormals share the spacing of the first normal binade. */
  u32 binade = (u32)nxs_max(size >> f->fraction_bits, 1);
  u32 steps = size - ((binade - 1) << f->fraction_bits);
  f32 value = (f32)(steps * power_of_two((int64_t)binade - f->bias - f->fraction_bits));
  if (size > f->largest) value = size == f->overflow ? INFINITY : NAN;
  return bits & f->sign ? -value : value;
}

static u32 encode(f64 value, const format *f) {
  if (isnan(value)) return f->nan;
  u64 bits;
  memcpy(&bits, &value, sizeof bits);
  u32 sign = bits >> 63 ? f->sign : 0;
  int64_t binade = nxs_max((int64_t)(bits >> 52 & 0x7FF) - 1023 + f->bias, 1);
  if (binade > f->largest >> f->fraction_bits) return sign | f->overflow;

  /* Adding 2^52 rounds to a whole number of steps. A carry runs on into the exponent. */
  f64 steps = fabs(value) * power_of_two(f->bias + f->fraction_bits - binade) + 0x1p52 - 0x1p52;
  u32 size = ((u32)(binade - 1) << f->fraction_bits) + (u32)steps;
  return sign | (size > f->largest ? f->overflow : size);
}

NXS_ARRAY_FN(nxs_round_to_odd) {
  const u64 exact = UINT64_C(1) << 53, lost = (1 << 11) - 1;
  for (size_t i = 0; i < count; i++) {
    u64 x = ((const u64 *)a)[i], size = type == NXS_S64 && x >> 63 ? -x : x;
    ((u64 *)out)[i] = size > exact && (x & lost) ? (x & ~lost) | (lost + 1) : x;
  }
}

NXS_ARRAY_FN(nxs_minifloat_decode) {
  format f = format_of(type);
  for (size_t i = 0; i < count; i++)
    ((f32 *)out)[i] = decode(((const u32 *)a)[i], &f);
}

NXS_ARRAY_FN(nxs_minifloat_encode) {
  format f = format_of(type);
  for (size_t i = 0; i < count; i++)
    ((u32 *)out)[i] = encode(((const f64 *)a)[i], &f);
}
