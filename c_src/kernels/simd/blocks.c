/* Rounds weights and activations to blocks that share a scale. */
#include <math.h>

#include "kernels/isa.h"
#include "kernels/simd/levels.h"
#include "kernels/simd/widen.h"

enum { SIDE = NXS_BLOCK_SIDE, LANES = NXS_VECTOR_BYTES / 4, ROW_BYTES = 4 * SIDE };
enum { MAGNITUDE = 0x7FFFFFFF, INFINITE = 0x7F800000 };

NXS_ACROSS_LANES(largest_lane, s32, int32_t, larger_s32(a, b))

/* Adding this leaves no bits after the point, and the integer in the last ones. */
#define ROUNDER 0x1.8p23F

NXS_INLINE vs32 nearest(vf32 x) {
  return (vs32)((vu32)(x + ROUNDER) << 16) >> 16;
}

/* What is stored for a weight. A scale of 0 gives NaN or an infinity, and anything will do. */
NXS_INLINE vu32 stored_for(vf32 weight, vf32 scale, int bits) {
  vf32 code = smaller_f32(larger_f32(weight / scale + NXS_ZERO_CODE, (vf32){0}), splat_f32(255));
  if (bits == 8) return (vu32)nearest(code);
  vs32 level = {0};
  NXS_UNROLL
  for (int i = 1; i < 16; i++)
    level -= code > (float)(nxs_levels[i - 1] + nxs_levels[i]) / 2;
  return (vu32)level;
}

/* Reads the low bits of each lane. Adding 0 turns -0 into 0. */
NXS_INLINE vf32 weights_of(vu32 stored, vf32 scale, int bits) {
  vs32 codes = (vs32)((bits == 4 ? levels_of(stored) : stored) & 0xFF);
  return scale * __builtin_convertvector(codes - NXS_ZERO_CODE, vf32) + 0;
}

/* The largest weight gets the lowest code, or nearly. Of a few such scales, the one with the least
 * squared error wins, where large weights count for more. The first cannot overflow. */
NXS_INLINE vf32 best_scale(const float *weights, vf32 extreme, int bits, float largest) {
  static const float stretches[] = {0, -4, -3, -2, -1, 1, 2, 3, 4};
  vf32 best = {0}, least = splat_f32(INFINITY);
  for (size_t i = 0; i < sizeof stretches / sizeof *stretches; i++) {
    float reach = NXS_ZERO_CODE + stretches[i] * (bits == 4 ? 4 : 0.25F);
    vf32 scale = (vf32)((vu32)(extreme / -reach) & 0xFFFF0000), error = {0}, unit = 1 / extreme;
    for (int64_t k = 0; k < SIDE; k++) {
      vf32 weight = load_f32(weights + k * SIDE);
      vf32 miss = (weight - weights_of(stored_for(weight, scale, bits), scale, bits)) * unit;
      error += miss * miss * (vf32)((vs32)(weight * unit) & MAGNITUDE);
    }
    vs32 wins = (error < least) & ((vf32)((vs32)scale & MAGNITUDE) <= largest / NXS_ZERO_CODE);
    best = select_f32(wins, scale, best);
    least = select_f32(wins, error, least);
  }
  return best;
}

NXS_INLINE int64_t row_of(int k, int bits) {
  return (int64_t)(k / 4 % bits) * ROW_BYTES;
}

NXS_INLINE int shift_of(int k, int bits) {
  return k % 4 * 8 + k / 4 / bits * 4;
}

static bool quantize(char *block, const float *weights, int bits, float largest) {
  memset(block, 0, (size_t)nxs_block_bytes(bits));
  for (int64_t n = 0; n < SIDE; n += LANES) {
    vs32 extreme = {0};
    for (int64_t k = 0; k < SIDE; k++) {
      vs32 weight = load_s32(weights + k * SIDE + n);
      extreme = select_s32((weight & MAGNITUDE) > (extreme & MAGNITUDE), weight, extreme);
    }
    if (largest_lane(extreme & MAGNITUDE) >= INFINITE) return false;

    vf32 scale = bits == 4 ? best_scale(weights + n, (vf32)extreme, 4, largest)
                           : best_scale(weights + n, (vf32)extreme, 8, largest);
    vu16_half stored = __builtin_convertvector((vu32)scale >> 16, vu16_half);
    memcpy(block + 2 * n, &stored, sizeof stored);
    for (int k = 0; k < SIDE; k++) {
      char *word = block + NXS_BLOCK_SCALE_BYTES + row_of(k, bits) + 4 * n;
      vu32 code = stored_for(load_f32(weights + (int64_t)k * SIDE + n), scale, bits);
      store_u32(word, load_u32(word) | code << shift_of(k, bits));
    }
  }
  return true;
}

NXS_INLINE void dequantize_bits(float *weights, const char *block, int first, int end, int bits) {
  for (int64_t n = 0; n < SIDE; n += LANES) {
    vf32 scale = read_bf16((const u16 *)block + n);
    for (int k = first; k < end; k++) {
      vu32 word = load_u32(block + NXS_BLOCK_SCALE_BYTES + row_of(k, bits) + 4 * n);
      store_f32(weights + (int64_t)k * SIDE + n,
                weights_of(word >> shift_of(k, bits), scale, bits));
    }
  }
}

static void dequantize(float *weights, const char *block, int first, int end, int bits) {
  if (bits == 4) dequantize_bits(weights, block, first, end, 4);
  if (bits == 8) dequantize_bits(weights, block, first, end, 8);
}

static void dequantize_column(float *weights, const char *block, int64_t n, int bits) {
  vf32 scale = (vf32)splat_u32((uint32_t)((const u16 *)block)[n] << 16);
  for (int first = 0; first < SIDE; first += LANES) {
    vu32 codes;
    NXS_UNROLL
    for (int i = 0; i < LANES; i++) {
      int k = first + i, row = bits == 8 ? k / 4 : k / 4 % 4;
      codes[i] =
          ((const u32 *)(block + NXS_BLOCK_SCALE_BYTES))[(int64_t)row * SIDE + n] >> k % 4 * 8;
    }
    store_f32(weights + first,
              weights_of(bits == 8 ? codes : codes >> first / 16 * 4, scale, bits));
  }
}

/* Defines `name`, which gives in lane i what the lanes of `vectors[i]` combine to. */
#define OF_EACH(name, combine)                                                                     \
  NXS_INLINE vs32 name(vs32 *vectors) {                                                            \
    NXS_UNROLL                                                                                     \
    for (int count = LANES / 2; count > 0; count /= 2) {                                           \
      NXS_UNROLL                                                                                   \
      for (int64_t v = 0; v < count; v++) {                                                        \
        vs32 a = every_other(vectors[2 * v], vectors[2 * v + 1], 0);                               \
        vs32 b = every_other(vectors[2 * v], vectors[2 * v + 1], 1);                               \
        vectors[v] = (combine);                                                                    \
      }                                                                                            \
    }                                                                                              \
    return vectors[0];                                                                             \
  }

NXS_INLINE vs32 every_other(vs32 low, vs32 high, int first) {
  vs32 picked;
  NXS_UNROLL
  for (int i = 0; i < LANES; i++)
#if defined(__clang__)
    picked[i] = 2 * i < LANES ? low[2 * i + first] : high[2 * i + first - LANES];
#else
    picked[i] = 2 * i + first;
  picked = __builtin_shuffle(low, high, picked);
#endif
  return picked;
}

OF_EACH(largest_of_each, larger_s32(a, b))
OF_EACH(sum_of_each, a + b)

NXS_INLINE void store_codes(void *to, const vs32 code[SIDE / LANES]) {
#if NXS_VECTOR_BYTES == 32
  /* GCC would narrow one lane at a time. The packing works within each half of a vector. */
  __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)code[0], (__m256i)code[1]),
                                     _mm256_packs_epi32((__m256i)code[2], (__m256i)code[3]));
  store_u32(to,
            (vu32)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#else
  NXS_UNROLL
  for (int64_t i = 0; i < SIDE / LANES; i++) {
    vs8_quarter bytes = __builtin_convertvector(code[i], vs8_quarter);
    memcpy((char *)to + i * LANES, &bytes, sizeof bytes);
  }
#endif
}

/* Takes a block for each lane. Magnitudes are compared as integers, by which a NaN is the largest.
 * They are halved, so that a pair's sum stays finite. Below the least, the inverse would overflow.
 */
NXS_INLINE void round_blocks(nxs_rounded *to, int64_t step, const f32 *from, int64_t blocks,
                             bool limits_pairs) {
  const int32_t least = 0x03800000;
  vs32 each[LANES];
  NXS_UNROLL
  for (int64_t block = 0; block < LANES; block++) {
    each[block] = (vs32){0};
    if (block >= blocks) continue;
    NXS_UNROLL
    for (int i = 0; i < SIDE; i += LANES) {
      vf32 x = load_f32(from + block * SIDE + i) * 0.5F;
      vf32 neighbour = (vf32)((vu64)x << 32 | (vu64)x >> 32);
      each[block] = larger_s32(each[block], (vs32)x & MAGNITUDE);
      if (limits_pairs) each[block] = larger_s32(each[block], (vs32)(x + neighbour) & MAGNITUDE);
    }
  }
  vs32 largest = larger_s32(largest_of_each(each), splat_s32(least));
  float inverse[LANES], scale[LANES];
  store_f32(inverse, 63.5F / (vf32)largest);
  store_f32(scale, select_f32(largest < INFINITE, (vf32)largest * (2.0F / 127), splat_f32(NAN)));

  NXS_UNROLL
  for (int64_t block = 0; block < LANES; block++) {
    each[block] = (vs32){0};
    if (block >= blocks) continue;
    vs32 code[SIDE / LANES];
    NXS_UNROLL
    for (int64_t i = 0; i < SIDE / LANES; i++) {
      code[i] = nearest(load_f32(from + block * SIDE + i * LANES) * inverse[block]);
      each[block] += code[i];
    }
    store_codes(to[block * step].code, code);
  }
  int32_t correction[LANES];
  store_u32(correction, -((vu32)sum_of_each(each) * NXS_ZERO_CODE));
  for (int64_t block = 0; block < blocks; block++) {
    to[block * step].scale = scale[block];
    to[block * step].correction = correction[block];
  }
}

static void round_activations(nxs_rounded *to, int64_t step, const char *activations,
                              int64_t blocks, bool limits_pairs) {
  for (int64_t first = 0; first < blocks; first += LANES)
    round_blocks(to + first * step, step, (const f32 *)activations + first * SIDE,
                 nxs_min(LANES, blocks - first), limits_pairs);
}

const nxs_block_kernels NXS_FOR_ISA(nxs_blocks) = {quantize, dequantize, dequantize_column,
                                                   round_activations};
