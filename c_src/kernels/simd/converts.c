/* Conversions between the compute types, as plain loops for the compiler to vectorise. */
#include <math.h>

#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/simd/vector.h"

#define CAST(from, to) NXS_MAP_ARRAY(from##_to_##to, from, to, x)
#define CAST_TO_FLOATS(from) CAST(from, f32) CAST(from, f64)

CAST_TO_FLOATS(s32)
CAST_TO_FLOATS(s64)
CAST_TO_FLOATS(u32)
CAST_TO_FLOATS(u64)
CAST(f32, f64)
CAST(f64, f32)
CAST(s32, s64)
CAST(u32, u64)
CAST(u64, u32)

#define PARTS(Complex, Part, Other, OtherPart)                                                     \
  static NXS_ARRAY_FN(Part##_to_##Complex) {                                                       \
    for (size_t i = 0; i < count; i++) {                                                           \
      ((Part *)out)[2 * i] = ((const Part *)a)[i];                                                 \
      ((Part *)out)[2 * i + 1] = 0;                                                                \
    }                                                                                              \
  }                                                                                                \
  static NXS_ARRAY_FN(Complex##_to_##Part) {                                                       \
    for (size_t i = 0; i < count; i++)                                                             \
      ((Part *)out)[i] = ((const Part *)a)[2 * i];                                                 \
  }                                                                                                \
  static NXS_ARRAY_FN(Complex##_to_##Other) {                                                      \
    Part##_to_##OtherPart(out, a, b, c, 2 * count, type);                                          \
  }

PARTS(c64, f32, c128, f64)
PARTS(c128, f64, c64, f32)

/* As in Nx: truncate and wrap. NaN gives 0, and an infinity the end of the range of `type`. */
static u64 wrapped(double x, nxs_type type) {
  if (isnan(x)) return 0;
  if (isinf(x)) {
    bool is_signed = nxs_types[type].family == NXS_SIGNED;
    u64 largest = UINT64_MAX >> (64 - nxs_types[type].bits + is_signed);
    return x > 0 ? largest : is_signed ? ~largest : 0;
  }
  u64 magnitude = (u64)fmod(fabs(x), 0x1p64);
  return x < 0 ? -magnitude : magnitude;
}

#define TRUNCATE(from, to, limit)                                                                  \
  static NXS_ARRAY_FN(from##_to_##to) {                                                            \
    const from *x = a;                                                                             \
    int fits = 1;                                                                                  \
    for (size_t i = 0; i < count; i++)                                                             \
      fits &= (x[i] > -(limit)) & (x[i] < (limit));                                                \
    if (fits) {                                                                                    \
      for (size_t i = 0; i < count; i++)                                                           \
        ((to *)out)[i] = (to)x[i];                                                                 \
    } else {                                                                                       \
      for (size_t i = 0; i < count; i++)                                                           \
        ((to *)out)[i] = (to)wrapped(x[i], type);                                                  \
    }                                                                                              \
  }

TRUNCATE(f32, s32, 0x1p31F)
TRUNCATE(f32, s64, 0x1p63F)
TRUNCATE(f64, s32, 0x1p31)
TRUNCATE(f64, s64, 0x1p63)

static NXS_ARRAY_FN(wrap) {
  int spare = 32 - nxs_types[type].bits;
  if (nxs_types[type].family == NXS_SIGNED) {
    for (size_t i = 0; i < count; i++)
      ((s32 *)out)[i] = (s32)(((const u32 *)a)[i] << spare) >> spare;
  } else {
    for (size_t i = 0; i < count; i++)
      ((u32 *)out)[i] = ((const u32 *)a)[i] << spare >> spare;
  }
}

static inline u32 bits_of(f32 x) {
  u32 bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

static inline f32 float_of(u32 bits) {
  f32 x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

/* A select in bits, since compilers will not vectorise one between floating-point results. */
static inline u32 either(bool first, u32 a, u32 b) {
  return (a & -(u32)first) | (b & ~-(u32)first);
}

enum { INFINITE = 0x7F800000, QUIET_NAN = 0x7FC00000, F16_REBIAS = (127 - 15) << 23 };

/* Drops the low `count` bits, to nearest even. A carry runs on into the exponent. */
static inline u32 rounded_off(u32 bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static inline u32 to_f16(u32 bits) {
  u32 size = bits & INT32_MAX, normal = rounded_off(size - F16_REBIAS, 13);
  /* The last place of 0.5 is f16's smallest step. */
  u32 subnormal = bits_of(float_of(size) + 0.5F) - bits_of(0.5F);
  u32 finite = either((s32)size < 0x38800000, subnormal, normal < 0x7C00 ? normal : 0x7C00);
  return either((s32)size > INFINITE, 0x7E00, finite | (bits >> 16 & 0x8000));
}

static inline u32 from_f16(u32 bits) {
  s32 size = (s32)(bits & 0x7FFF);
  u32 finite = either(size < 0x400, bits_of((f32)size * 0x1p-24F), ((u32)size << 13) + F16_REBIAS);
  return either(size < 0x7C00, finite, size == 0x7C00 ? INFINITE : QUIET_NAN) | (bits & 0x8000)
                                                                                    << 16;
}

NXS_MAP_ARRAY(f32_to_f16, u32, u32, to_f16(x))
NXS_MAP_ARRAY(f16_to_f32, u32, u32, from_f16(x))
NXS_MAP_ARRAY(f32_to_bf16, u32, u32,
              (s32)(x &INT32_MAX) > INFINITE ? QUIET_NAN >> 16 : rounded_off(x, 16))
NXS_MAP_ARRAY(bf16_to_f32, u32, u32,
              (s32)(x & 0x7FFF) > INFINITE >> 16 ? QUIET_NAN | (x & 0x8000) << 16 : x << 16)

static NXS_ARRAY_FN(to_half) {
  (type == NXS_F16 ? f32_to_f16 : f32_to_bf16)(out, a, b, c, count, type);
}

static NXS_ARRAY_FN(from_half) {
  (type == NXS_F16 ? f16_to_f32 : bf16_to_f32)(out, a, b, c, count, type);
}

#define TO_FLOATS(from) [NXS_F32] = from##_to_f32, [NXS_F64] = from##_to_f64
#define TO_32_BITS(function) [NXS_S32] = (function), [NXS_U32] = (function)
#define TO_64_BITS(function) [NXS_S64] = (function), [NXS_U64] = (function)

/* Integers of one width need no conversion. */
const nxs_convert_kernels NXS_FOR_ISA(nxs_converts) = {
    .convert =
        {
            [NXS_F32] = {[NXS_F64] = f32_to_f64,
                         [NXS_C64] = f32_to_c64,
                         TO_32_BITS(f32_to_s32),
                         TO_64_BITS(f32_to_s64)},
            [NXS_F64] = {[NXS_F32] = f64_to_f32,
                         [NXS_C128] = f64_to_c128,
                         TO_32_BITS(f64_to_s32),
                         TO_64_BITS(f64_to_s64)},
            [NXS_C64] = {[NXS_F32] = c64_to_f32, [NXS_C128] = c64_to_c128},
            [NXS_C128] = {[NXS_F64] = c128_to_f64, [NXS_C64] = c128_to_c64},
            [NXS_S32] = {TO_FLOATS(s32), TO_64_BITS(s32_to_s64)},
            [NXS_U32] = {TO_FLOATS(u32), TO_64_BITS(u32_to_u64)},
            [NXS_S64] = {TO_FLOATS(s64), TO_32_BITS(u64_to_u32)},
            [NXS_U64] = {TO_FLOATS(u64), TO_32_BITS(u64_to_u32)},
        },
    .to_half = to_half,
    .from_half = from_half,
    .wrap = wrap,
};
