/* Hints for the compiler. */
#ifndef NXS_INLINE_H
#define NXS_INLINE_H

#define NXS_INLINE static inline __attribute__((always_inline))

/* Precedes a short loop whose count is constant once inlined. Clang unrolls those unasked, and
 * given the pragma it would do so before inlining and leave a remainder loop. */
#if defined(__clang__) || defined(NXS_ROLLED)
#define NXS_UNROLL
#else
#define NXS_UNROLL _Pragma("GCC unroll 16")
#endif

#define NXS_UNROLL_BY_4 _Pragma("GCC unroll 4")

#endif
