/* Hints for the compiler. */
#ifndef NXS_INLINE_H
#define NXS_INLINE_H

/* NXS_ROLLED is for builds whose speed does not matter. Kernels are then compiled as they are
 * written, and not once for each set of constant arguments. */
#ifdef NXS_ROLLED
#define NXS_INLINE static inline
#else
#define NXS_INLINE static inline __attribute__((always_inline))
#endif

/* Precedes a short loop whose count is constant once inlined. Clang unrolls those unasked, and
 * given the pragma it would do so before inlining and leave a remainder loop. */
#if defined(__clang__) || defined(NXS_ROLLED)
#define NXS_UNROLL
#else
#define NXS_UNROLL _Pragma("GCC unroll 16")
#endif

#define NXS_UNROLL_BY_4 _Pragma("GCC unroll 4")

#endif
