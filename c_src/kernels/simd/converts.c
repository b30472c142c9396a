/* Conversions between the real compute types, as plain loops for the compiler to vectorise. */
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

#define TO_FLOATS(from) [NXS_F32] = from##_to_f32, [NXS_F64] = from##_to_f64
#define TO_32_BITS(function) [NXS_S32] = (function), [NXS_U32] = (function)
#define TO_64_BITS(function) [NXS_S64] = (function), [NXS_U64] = (function)

/* Integers of one width need no conversion. */
const nxs_convert_kernels NXS_FOR_ISA(nxs_converts) = {
    .convert =
        {
            [NXS_F32] = {[NXS_F64] = f32_to_f64, TO_32_BITS(f32_to_s32), TO_64_BITS(f32_to_s64)},
            [NXS_F64] = {[NXS_F32] = f64_to_f32, TO_32_BITS(f64_to_s32), TO_64_BITS(f64_to_s64)},
            [NXS_S32] = {TO_FLOATS(s32), TO_64_BITS(s32_to_s64)},
            [NXS_U32] = {TO_FLOATS(u32), TO_64_BITS(u32_to_u64)},
            [NXS_S64] = {TO_FLOATS(s64), TO_32_BITS(u64_to_u32)},
            [NXS_U64] = {TO_FLOATS(u64), TO_32_BITS(u64_to_u32)},
        },
    .wrap = wrap,
};
