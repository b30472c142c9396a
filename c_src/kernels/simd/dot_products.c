/* The instructions of extensions are written as assembly, so that the compiler need not know them,
 * and cannot use them anywhere else. */
#include "kernels/simd/levels.h"
#include "kernels/simd/panels.h"
#include "kernels/simd/widen.h"

enum { LANES = NXS_VECTOR_BYTES / 4, MOST_VECTORS = NXS_BLOCK_SIDE / LANES };

/* The vectors of a block's row in one pass. Each has two sums for each row of activations. A lone
 * row takes as many as fit, since only the first pass over a panel overlaps with fetching it. */
NXS_INLINE int vectors_for(int rows) {
  return (int)nxs_min(MOST_VECTORS, NXS_VECTOR_REGISTERS / (rows == 1 ? 4 : rows <= 3 ? 8 : 16));
}

typedef int16_t vs16 __attribute__((vector_size(NXS_VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(NXS_VECTOR_BYTES)));
typedef long long native __attribute__((vector_size(NXS_VECTOR_BYTES)));

#define SIGNED(codes) ((codes) ^ 0x80808080)

#if NXS_VECTOR_BYTES > 16
/* Two products are added in 16 bits. */
NXS_INLINE vs32 dot_bytes(vs32 sum, vu32 codes, vu32 activations) {
  native pairs = NXS_X86(maddubs_epi16)((native)codes, (native)activations);
  sum += (vs32)NXS_X86(madd_epi16)(pairs, NXS_X86(set1_epi16)(1));
  /* GCC would otherwise put the additions off, and run out of registers. */
  __asm__("" : "+v"(sum));
  return sum;
}
#elif defined(NXS_NEON)
/* Activations stop at -127, so two products fit 16 bits. */
NXS_INLINE vs32 dot_bytes(vs32 sum, vu32 codes, vu32 activations) {
  int8x16_t left = (int8x16_t)SIGNED(codes), right = (int8x16_t)activations;
  int16x8_t low = vmull_s8(vget_low_s8(left), vget_low_s8(right));
  return vpadalq_s16(sum, vpaddq_s16(low, vmull_high_s8(left, right)));
}
#else
/* Activations stop at -127, so two products fit 16 bits. */
NXS_INLINE vs32 dot_bytes(vs32 sum, vu32 codes, vu32 activations) {
  vs16 left = (vs16)SIGNED(codes), right = (vs16)activations;
  vs16 pairs =
      (left >> 8) * (right >> 8) + ((vs16)((vu16)left << 8) >> 8) * ((vs16)((vu16)right << 8) >> 8);
  return sum + ((vs32)pairs >> 16) + ((vs32)((vu32)pairs << 16) >> 16);
}
#endif

#define NAMED(name) name##_plain
#define DOT dot_bytes
#define DOT_IS_SIGNED (NXS_VECTOR_BYTES == 16)
#include "kernels/simd/quantized.h"

#ifdef NXS_X86
NXS_INLINE vu32 dot_pairs(vu32 a, vu32 b, vu32 sum) {
  return sum + (vu32)NXS_X86(madd_epi16)((native)a, (native)b);
}

#define NAMED(name) name##_pairs
#define T u32
#define FACTOR u32
#define MUL_ADD dot_pairs
#include "kernels/simd/microkernel.h"
#undef NAMED
#define INTEGER_PAIRS microkernel_pairs
#else
#define INTEGER_PAIRS NULL
#endif

#if NXS_VECTOR_BYTES == 64
NXS_INLINE vs32 dot_bytes_vnni(vs32 sum, vu32 codes, vu32 activations) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(activations));
  return sum;
}

NXS_INLINE vu32 dot_pairs_vnni(vu32 a, vu32 b, vu32 sum) {
  __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

/* Only the first operand of the instruction is unsigned. */
#define START s->depth
#define NAMED(name) name##_signed_quads
#define FACTOR u32
#define MUL_ADD(a, b, sum) (vu32) dot_bytes_vnni((vs32)(sum), a, b)
#include "kernels/simd/microkernel.h"
#undef NAMED
#define NAMED(name) name##_unsigned_quads
#define FACTOR u32
#define MUL_ADD(a, b, sum) (vu32) dot_bytes_vnni((vs32)(sum), b, a)
#include "kernels/simd/microkernel.h"
#undef NAMED
#undef START

#define NAMED(name) name##_vnni
#define FACTOR u32
#define MUL_ADD dot_pairs_vnni
#include "kernels/simd/microkernel.h"
#define DOT dot_bytes_vnni
#define DOT_IS_SIGNED false
#include "kernels/simd/quantized.h"

/* The assemblers that came with older compilers do not know the instruction. */
#if __GNUC__ >= 10 || __clang_major__ >= 10
NXS_INLINE vf32 dot_pairs_bf16(vu32 a, vu32 b, vf32 sum) {
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

#undef T
#define NAMED(name) name##_bf16
#define T f32
#define FACTOR u32
#define MUL_ADD dot_pairs_bf16
#include "kernels/simd/microkernel.h"
#define BF16_PAIRS microkernel_bf16
#else
#define BF16_PAIRS NULL
#endif
#elif defined(NXS_NEON)
#ifdef __ARM_FEATURE_DOTPROD
#define WITH_DOTPROD ""
#else
#define WITH_DOTPROD ".arch armv8.2-a+dotprod\n\t"
#endif

NXS_INLINE vs32 dot_bytes_dotprod(vs32 sum, vu32 codes, vu32 activations) {
  __asm__(WITH_DOTPROD "sdot %0.4s, %1.16b, %2.16b"
          : "+w"(sum)
          : "w"(SIGNED(codes)), "w"(activations));
  return sum;
}

#define NAMED(name) name##_dotprod
#define DOT dot_bytes_dotprod
#define DOT_IS_SIGNED true
#include "kernels/simd/quantized.h"
#endif

/* By the number of extensions. */
const nxs_dot_kernels NXS_FOR_ISA(nxs_dots)[] = {
    {"plain", quantized_4_plain, quantized_8_plain, NXS_VECTOR_BYTES > 16,
     .integer_pairs = INTEGER_PAIRS},
#if NXS_VECTOR_BYTES == 64
    {"vnni", quantized_4_vnni, quantized_8_vnni, false, microkernel_vnni, NULL,
     microkernel_signed_quads, microkernel_unsigned_quads, NXS_FOR_ISA(nxs_dots)},
    {"bf16", quantized_4_vnni, quantized_8_vnni, false, microkernel_vnni, BF16_PAIRS,
     microkernel_signed_quads, microkernel_unsigned_quads, NXS_FOR_ISA(nxs_dots) + 1},
#elif defined(NXS_NEON)
    {"dotprod", quantized_4_dotprod, quantized_8_dotprod, .plainer = NXS_FOR_ISA(nxs_dots)},
#endif
};
