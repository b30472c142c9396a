/* The 8-bit codes that a weight of 4 bits picks from. */
#ifndef NXS_SIMD_LEVELS_H
#define NXS_SIMD_LEVELS_H

#include "kernels/simd/vector.h"

/* They lie closer near zero, as weights do. Lloyd's algorithm found them, for blocks of normal
 * numbers whose extreme is at the first, with zero kept. */
static const uint8_t nxs_levels[16] = {0,   24,  44,  60,  75,  89,  102, 115,
                                       128, 141, 154, 168, 183, 199, 218, 240};

/* Looks up the low half of each byte. */
NXS_INLINE vu32 levels_of(vu32 bytes) {
  bytes &= 0x0F0F0F0F;
#if NXS_VECTOR_BYTES == 64
  __m512i table = _mm512_broadcast_i32x4(_mm_loadu_si128((const void *)nxs_levels));
  return (vu32)_mm512_shuffle_epi8(table, (__m512i)bytes);
#elif NXS_VECTOR_BYTES == 32
  __m256i table = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)nxs_levels));
  return (vu32)_mm256_shuffle_epi8(table, (__m256i)bytes);
#elif defined(NXS_NEON)
  return (vu32)vqtbl1q_u8(vld1q_u8(nxs_levels), (uint8x16_t)bytes);
#else
  uint8_t each[sizeof bytes];
  store_u32(each, bytes);
  for (size_t i = 0; i < sizeof each; i++)
    each[i] = nxs_levels[each[i]];
  return load_u32(each);
#endif
}

#endif
