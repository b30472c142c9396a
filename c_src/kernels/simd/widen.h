/* Reads a vector's worth of narrow elements as f32s, exactly. */
#ifndef NXS_SIMD_WIDEN_H
#define NXS_SIMD_WIDEN_H

#include "kernels/simd/vector.h"

typedef uint16_t vu16_half __attribute__((vector_size(NXS_VECTOR_BYTES / 2)));
typedef uint8_t vu8_quarter __attribute__((vector_size(NXS_VECTOR_BYTES / 4)));
typedef int8_t vs8_quarter __attribute__((vector_size(NXS_VECTOR_BYTES / 4)));

/* GCC would extend them in several pieces. */
#if NXS_VECTOR_BYTES == 64
#define LOAD_BYTES(from) _mm_loadu_si128((const void *)(from))
#define LOAD_HALVES(from) _mm256_loadu_si256((const void *)(from))
#define BYTES_TO_HALVES _mm256_cvtepu8_epi16
typedef __m256i native_halves;
#elif NXS_VECTOR_BYTES == 32
#define LOAD_BYTES(from) _mm_loadl_epi64((const void *)(from))
#define LOAD_HALVES(from) _mm_loadu_si128((const void *)(from))
#define BYTES_TO_HALVES _mm_cvtepu8_epi16
typedef __m128i native_halves;
#endif

#if NXS_VECTOR_BYTES > 16
#define EXTEND(Narrow, Wide, from, native) return (Wide)(native);
#else
#define EXTEND(Narrow, Wide, from, native)                                                         \
  Narrow narrow;                                                                                   \
  memcpy(&narrow, from, sizeof narrow);                                                            \
  return __builtin_convertvector(narrow, Wide);
#endif

NXS_INLINE vs32 extend_s8(const s8 *from){
    EXTEND(vs8_quarter, vs32, from, NXS_X86(cvtepi8_epi32)(LOAD_BYTES(from)))}

NXS_INLINE vs32 extend_u8(const u8 *from){
    EXTEND(vu8_quarter, vs32, from, NXS_X86(cvtepu8_epi32)(LOAD_BYTES(from)))}

NXS_INLINE vu32 extend_u16(const u16 *from){
    EXTEND(vu16_half, vu32, from, NXS_X86(cvtepu16_epi32)(LOAD_HALVES(from)))}

NXS_INLINE vu16_half bytes_as_halves(const u8 *from){
    EXTEND(vu8_quarter, vu16_half, from, BYTES_TO_HALVES(LOAD_BYTES(from)))}

NXS_INLINE vf32 from_f16_bits(vu16_half halves) {
#if NXS_VECTOR_BYTES > 16
  return NXS_X86(cvtph_ps)((native_halves)halves);
#else
  vs32 bits = __builtin_convertvector(halves, vs32), size = bits & 0x7FFF;
  vs32 subnormal = (vs32)(__builtin_convertvector(size, vf32) * 0x1p-24F);
  vs32 rebiased = (size << 13) + ((127 - 15) << 23);
  vs32 value = select_s32(size < 0x400, subnormal, rebiased | ((size >= 0x7C00) & 0x7F800000));
  return (vf32)((vu32)value | (vu32)(bits & 0x8000) << 16);
#endif
}

NXS_INLINE vf32 read_s8(const s8 *from) {
  return __builtin_convertvector(extend_s8(from), vf32);
}

NXS_INLINE vf32 read_u8(const u8 *from) {
  return __builtin_convertvector(extend_u8(from), vf32);
}

NXS_INLINE vf32 read_bf16(const u16 *from) {
  return (vf32)(extend_u16(from) << 16);
}

NXS_INLINE vf32 read_f16(const u16 *from) {
  vu16_half halves;
  memcpy(&halves, from, sizeof halves);
  return from_f16_bits(halves);
}

/* It is the upper byte of an f16. */
NXS_INLINE vf32 read_f8(const u8 *from) {
  return from_f16_bits(bytes_as_halves(from) << 8);
}

/* Its bits make an f16 that is 256 times too small, but for its one NaN. */
NXS_INLINE vf32 read_f8_e4m3fn(const u8 *from) {
  vu16_half bits = bytes_as_halves(from), size = bits & 0x7F;
  return 256 * from_f16_bits((bits & 0x80) << 8 | size << 7 | (vu16_half)(size == 0x7F));
}

#endif
