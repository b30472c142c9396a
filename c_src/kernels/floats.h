/* Reads and writes elements of f32, f64, c64 and c128 as c128, for loops that serve all four. */
#ifndef NXS_FLOATS_H
#define NXS_FLOATS_H

#include <float.h>

#include "base/types.h"
#include "kernels/elements.h"

static inline bool nxs_is_inexact(nxs_type type) {
  return !nxs_is_narrow(type) && !nxs_is_integer(type);
}

static inline bool nxs_is_complex(nxs_type type) {
  return nxs_types[type].family == NXS_COMPLEX;
}

static inline bool nxs_is_f8(nxs_type type) {
  return type == NXS_F8 || type == NXS_F8_E4M3FN;
}

/* The type of an element's real part. */
static inline nxs_type nxs_real_type(nxs_type type) {
  return type == NXS_C64 ? NXS_F32 : type == NXS_C128 ? NXS_F64 : type;
}

static inline double nxs_epsilon(nxs_type type) {
  return nxs_real_type(type) == NXS_F32 ? FLT_EPSILON : DBL_EPSILON;
}

/* LAPACK's bound, below which an element of a matrix with this side counts as zero. */
static inline double nxs_negligible(nxs_type type, int64_t side) {
  return (nxs_real_type(type) == NXS_F32 ? FLT_MIN : DBL_MIN) * (double)side / nxs_epsilon(type);
}

/* Unlike `re + im * I`, this keeps infinities and the sign of zero. Not every libc has CMPLX. */
static inline c128 nxs_complex(f64 re, f64 im) {
  union {
    f64 parts[2];
    c128 whole;
  } number = {{re, im}};
  return number.whole;
}

static inline c128 nxs_get(nxs_type type, const void *data, int64_t index) {
  switch (type) {
  case NXS_F32: return ((const f32 *)data)[index];
  case NXS_F64: return ((const f64 *)data)[index];
  case NXS_C64: return ((const c64 *)data)[index];
  default: return ((const c128 *)data)[index];
  }
}

/* A real type takes the real part. */
static inline void nxs_set(nxs_type type, void *data, int64_t index, c128 value) {
  switch (type) {
  case NXS_F32: ((f32 *)data)[index] = (f32)value; break;
  case NXS_F64: ((f64 *)data)[index] = (f64)value; break;
  case NXS_C64: ((c64 *)data)[index] = (c64)value; break;
  default: ((c128 *)data)[index] = value; break;
  }
}

#endif
