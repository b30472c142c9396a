/* Portable vectors. Every file in this folder is compiled once per instruction set, with NXS_ISA
 * naming the set; the few operations that vector extensions lack are spelled out here. */
#ifndef NXS_SIMD_VECTOR_H
#define NXS_SIMD_VECTOR_H

#include <stdint.h>
#include <string.h>

#include "base/inline.h"
#include "base/limits.h"
#include "kernels/elements.h"

#if defined(__AVX512F__) && defined(__AVX512DQ__)
#include <immintrin.h>
#define NXS_VECTOR_BYTES 64
#define NXS_HAS_FMA 1
#define NXS_X86(name) _mm512_##name
#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define NXS_VECTOR_BYTES 32
#define NXS_HAS_FMA 1
#define NXS_X86(name) _mm256_##name
#elif defined(__SSE2__)
#include <emmintrin.h>
#define NXS_VECTOR_BYTES 16
#define NXS_HAS_FMA 0
#define NXS_X86(name) _mm_##name
#elif defined(NXS_NEON)
#include <arm_neon.h>
#define NXS_VECTOR_BYTES 16
#define NXS_HAS_FMA 1
#else
#define NXS_VECTOR_BYTES 16
#define NXS_HAS_FMA 0
#endif

#if NXS_VECTOR_BYTES == 64 || defined(NXS_NEON)
#define NXS_VECTOR_REGISTERS 32
#else
#define NXS_VECTOR_REGISTERS 16
#endif

/* Into the second cache. In the first, lines on their way would hold up its loads, and streams that
 * lie a power of two apart would evict each other. */
NXS_INLINE void nxs_fetch(const void *address) {
  __builtin_prefetch(address, 0, 2);
}

/* For a stream that is being read at `address`. */
enum { NXS_LEAD_BYTES = 16 * NXS_ALIGNMENT };
NXS_INLINE void nxs_fetch_ahead(const void *address) {
  nxs_fetch((const char *)address + NXS_LEAD_BYTES);
}

/* Sets lane `i` of `to` to lane `sources[i]` of `from`. Clang finds the instruction by itself. */
#ifdef __clang__
#define NXS_SHUFFLE(to, from, sources)                                                             \
  for (size_t lane = 0; lane < sizeof(to) / sizeof((to)[0]); lane++)                               \
  (to)[lane] = (from)[(sources)[lane]]
#else
#define NXS_SHUFFLE(to, from, sources) (to) = __builtin_shuffle(from, sources)
#endif

#define NXS_JOIN_(a, b) a##b
#define NXS_JOIN(a, b) NXS_JOIN_(a, b)
#define NXS_PASTE_(a, b) a##_##b
#define NXS_PASTE(a, b) NXS_PASTE_(a, b)
/* The name that an exported symbol has in this instruction set's build. */
#define NXS_FOR_ISA(name) NXS_PASTE(name, NXS_ISA)

typedef float vf32 __attribute__((vector_size(NXS_VECTOR_BYTES)));
typedef double vf64 __attribute__((vector_size(NXS_VECTOR_BYTES)));
typedef int32_t vs32 __attribute__((vector_size(NXS_VECTOR_BYTES)));
typedef uint32_t vu32 __attribute__((vector_size(NXS_VECTOR_BYTES)));
typedef int64_t vs64 __attribute__((vector_size(NXS_VECTOR_BYTES)));
typedef uint64_t vu64 __attribute__((vector_size(NXS_VECTOR_BYTES)));

/* load_T and store_T take any alignment. select_T takes a comparison's result as its mask. */
#define NXS_VECTOR_BASICS(T, scalar, mask)                                                         \
  NXS_INLINE v##T load_##T(const void *from) {                                                     \
    v##T value;                                                                                    \
    memcpy(&value, from, sizeof value);                                                            \
    return value;                                                                                  \
  }                                                                                                \
  NXS_INLINE void store_##T(void *to, v##T value) {                                                \
    memcpy(to, &value, sizeof value);                                                              \
  }                                                                                                \
  NXS_INLINE v##T splat_##T(scalar value) {                                                        \
    return value - (v##T){0};                                                                      \
  }                                                                                                \
  NXS_INLINE v##T select_##T(mask where, v##T yes, v##T no) {                                      \
    return (v##T)((where & (mask)yes) | (~where & (mask)no));                                      \
  }

NXS_VECTOR_BASICS(f32, float, vs32)
NXS_VECTOR_BASICS(f64, double, vs64)
NXS_VECTOR_BASICS(s32, int32_t, vs32)
NXS_VECTOR_BASICS(u32, uint32_t, vs32)
NXS_VECTOR_BASICS(s64, int64_t, vs64)
NXS_VECTOR_BASICS(u64, uint64_t, vs64)

/* load_first_T and store_first_T touch only `count` elements, which is fewer than a vector has. */
#if NXS_VECTOR_BYTES == 64
#define NXS_FIRST_LANES(T, suffix, Mask)                                                           \
  NXS_INLINE v##T load_first_##T(const T from[], int64_t count) {                                  \
    return _mm512_maskz_loadu_##suffix((Mask)((1U << count) - 1), from);                           \
  }                                                                                                \
  NXS_INLINE void store_first_##T(T to[], v##T value, int64_t count) {                             \
    _mm512_mask_storeu_##suffix(to, (Mask)((1U << count) - 1), value);                             \
  }
#else
#define NXS_FIRST_LANES(T, suffix, Mask)                                                           \
  NXS_INLINE v##T load_first_##T(const T from[], int64_t count) {                                  \
    v##T value = {0};                                                                              \
    NXS_UNROLL                                                                                     \
    for (int i = 0; i < (int)(sizeof value / sizeof *from) - 1; i++)                               \
      if (i < count) value[i] = from[i];                                                           \
    return value;                                                                                  \
  }                                                                                                \
  NXS_INLINE void store_first_##T(T to[], v##T value, int64_t count) {                             \
    NXS_UNROLL                                                                                     \
    for (int i = 0; i < (int)(sizeof value / sizeof *to) - 1; i++)                                 \
      if (i < count) to[i] = value[i];                                                             \
  }
#endif

NXS_FIRST_LANES(f32, ps, __mmask16)
NXS_FIRST_LANES(f64, pd, __mmask8)

/* larger_T and smaller_T return `b` when either side is NaN. */
#ifdef NXS_X86
#define NXS_FLOAT_BASICS(T, suffix, root)                                                          \
  NXS_INLINE v##T larger_##T(v##T a, v##T b) {                                                     \
    return NXS_X86(max_##suffix)(a, b);                                                            \
  }                                                                                                \
  NXS_INLINE v##T smaller_##T(v##T a, v##T b) {                                                    \
    return NXS_X86(min_##suffix)(a, b);                                                            \
  }                                                                                                \
  NXS_INLINE v##T sqrt_##T(v##T a) {                                                               \
    return NXS_X86(sqrt_##suffix)(a);                                                              \
  }
#else
#ifdef NXS_NEON
#define NXS_ROOTS(T, root) a = vsqrtq_##T(a);
#else
#define NXS_ROOTS(T, root)                                                                         \
  for (size_t i = 0; i < sizeof a / sizeof a[0]; i++)                                              \
    a[i] = root(a[i]);
#endif
#define NXS_FLOAT_BASICS(T, suffix, root)                                                          \
  NXS_INLINE v##T larger_##T(v##T a, v##T b) {                                                     \
    return select_##T(a > b, a, b);                                                                \
  }                                                                                                \
  NXS_INLINE v##T smaller_##T(v##T a, v##T b) {                                                    \
    return select_##T(a < b, a, b);                                                                \
  }                                                                                                \
  NXS_INLINE v##T sqrt_##T(v##T a) {                                                               \
    NXS_ROOTS(T, root)                                                                             \
    return a;                                                                                      \
  }
#endif

NXS_FLOAT_BASICS(f32, ps, __builtin_sqrtf)
NXS_FLOAT_BASICS(f64, pd, __builtin_sqrt)

#define NXS_INTEGER_ORDER(T)                                                                       \
  NXS_INLINE v##T larger_##T(v##T a, v##T b) {                                                     \
    for (size_t i = 0; i < sizeof a / sizeof a[0]; i++)                                            \
      a[i] = a[i] > b[i] ? a[i] : b[i];                                                            \
    return a;                                                                                      \
  }                                                                                                \
  NXS_INLINE v##T smaller_##T(v##T a, v##T b) {                                                    \
    for (size_t i = 0; i < sizeof a / sizeof a[0]; i++)                                            \
      a[i] = a[i] < b[i] ? a[i] : b[i];                                                            \
    return a;                                                                                      \
  }

NXS_INTEGER_ORDER(s32)
NXS_INTEGER_ORDER(s64)
NXS_INTEGER_ORDER(u32)
NXS_INTEGER_ORDER(u64)

/* As many f32s as a vector has f64s. */
typedef float vf32_half __attribute__((vector_size(NXS_VECTOR_BYTES / 2)));

/* GCC would convert them in two pieces. */
NXS_INLINE vf64 widened(vf32_half a) {
#if NXS_VECTOR_BYTES > 16
  return NXS_X86(cvtps_pd)(a);
#else
  return __builtin_convertvector(a, vf64);
#endif
}

NXS_INLINE vf64 load_widened(const void *from) {
  vf32_half value;
  memcpy(&value, from, sizeof value);
  return widened(value);
}

/* As one vector, since a load of two halves that were just stored would have to wait. */
NXS_INLINE vf32 narrowed(vf64 first, vf64 second) {
  vf32_half low = __builtin_convertvector(first, vf32_half),
            high = __builtin_convertvector(second, vf32_half);
#if NXS_VECTOR_BYTES == 64
  return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
#elif NXS_VECTOR_BYTES == 32
  return _mm256_insertf128_ps(_mm256_castps128_ps256(low), high, 1);
#else
  return (vf32){low[0], low[1], high[0], high[1]};
#endif
}

/* Call before baseline code runs. Compilers do this themselves, except around vector arguments, and
 * without it each switch between the two encodings stalls for hundreds of cycles. */
NXS_INLINE void leave_vector_code(void) {
#if NXS_VECTOR_BYTES > 16
  _mm256_zeroupper();
#endif
}

/* mul_add_T is a * b + c, rounded once where NXS_HAS_FMA. The build forbids implicit contraction.
 */
#if defined(NXS_NEON)
#define NXS_MUL_ADD(T, suffix) vfmaq_##T(c, a, b)
#elif NXS_HAS_FMA
#define NXS_MUL_ADD(T, suffix) NXS_X86(fmadd_##suffix)(a, b, c)
#else
#define NXS_MUL_ADD(T, suffix) (a * b + c)
#endif

NXS_INLINE vf32 mul_add_f32(vf32 a, vf32 b, vf32 c) {
  return NXS_MUL_ADD(f32, ps);
}

NXS_INLINE vf64 mul_add_f64(vf64 a, vf64 b, vf64 c) {
  return NXS_MUL_ADD(f64, pd);
}

/* Defines `name`, which combines a vector's lanes by halves. `combine` works on `a` and `b`. */
#define NXS_ACROSS_LANES(name, T, Scalar, combine)                                                 \
  NXS_INLINE Scalar name(v##T a) {                                                                 \
    enum { COUNT = sizeof a / sizeof a[0] };                                                       \
    NXS_UNROLL                                                                                     \
    for (int half = COUNT / 2; half > 0; half /= 2) {                                              \
      v##T b = a;                                                                                  \
      NXS_UNROLL                                                                                   \
      for (int i = 0; i < COUNT; i++)                                                              \
        b[i] = a[i ^ half];                                                                        \
      a = (combine);                                                                               \
    }                                                                                              \
    return a[0];                                                                                   \
  }

NXS_ACROSS_LANES(sum_of_lanes_f32, f32, float, a + b)
NXS_ACROSS_LANES(sum_of_lanes_f64, f64, double, a + b)

#if NXS_VECTOR_BYTES == 64
NXS_INLINE uint64_t any_lane(vu64 a) {
  return _mm512_test_epi64_mask((__m512i)a, (__m512i)a);
}
#elif NXS_VECTOR_BYTES == 32
NXS_INLINE uint64_t any_lane(vu64 a) {
  return !_mm256_testz_si256((__m256i)a, (__m256i)a);
}
#else
NXS_ACROSS_LANES(any_lane, u64, uint64_t, a | b)
#endif

/* Stores to an aligned address, past the cache where the CPU can. See `store_fence`. */
NXS_INLINE void store_non_temporal(void *to, vu32 value) {
#ifdef NXS_X86
  NXS_X86(stream_ps)(to, (vf32)value);
#else
  store_u32(to, value);
#endif
}

#endif
