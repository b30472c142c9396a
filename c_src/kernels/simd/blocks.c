/* Rounds weights and activations to blocks that share a scale. */
#include <math.h>

#include "kernels/isa.h"
#include "kernels/simd/widen.h"

enum { SIDE = NXS_BLOCK_SIDE, LANES = NXS_VECTOR_BYTES / 4, ROW_BYTES = 4 * SIDE };
enum { MAGNITUDE = 0x7FFFFFFF, INFINITE = 0x7F800000 };

NXS_ACROSS_LANES(largest_lane, s32, int32_t, larger_s32(a, b))
NXS_ACROSS_LANES(sum_of_lanes, s32, int32_t, a + b)

/* Adding this leaves no bits after the point, and the integer in the last ones. */
#define ROUNDER 0x1.8p23F

NXS_INLINE vs32 nearest(vf32 x) {
  return (vs32)(x + ROUNDER) - (vs32)splat_f32(ROUNDER);
}

/* A scale of 0 gives NaN or an infinity, and any code will do. */
NXS_INLINE vs32 code_of(vf32 weight, vf32 scale, float half) {
  return nearest(smaller_f32(larger_f32(weight / scale, splat_f32(-half)), splat_f32(half - 1)));
}

/* The largest weight gets the lowest code, or nearly. Of a few such scales, the one with the least
 * squared error wins. The first cannot overflow. */
static vf32 best_scale(const float *weights, vf32 extreme, float half) {
  static const float stretches[] = {0, -1, -0.75F, -0.5F, -0.25F, 0.25F, 0.5F, 0.75F, 1};
  vf32 best = {0}, least = splat_f32(INFINITY);
  for (size_t i = 0; i < sizeof stretches / sizeof *stretches; i++) {
    vf32 scale = (vf32)((vu32)(extreme / -(half + stretches[i])) & 0xFFFF0000), error = {0};
    for (int64_t k = 0; k < SIDE; k++) {
      vf32 weight = load_f32(weights + k * SIDE);
      vf32 rounded = scale * __builtin_convertvector(code_of(weight, scale, half), vf32);
      vf32 miss = (weight - rounded) / extreme;
      error += miss * miss;
    }
    best = select_f32(error < least, scale, best);
    least = smaller_f32(error, least);
  }
  return best;
}

NXS_INLINE int64_t row_of(int k, int bits) {
  return k / 4 % bits * ROW_BYTES;
}

NXS_INLINE int shift_of(int k, int bits) {
  return k % 4 * 8 + k / 4 / bits * 4;
}

static bool quantize(char *block, const float *weights, int bits) {
  const int half = 1 << (bits - 1);
  memset(block, 0, (size_t)nxs_block_bytes(bits));
  for (int64_t n = 0; n < SIDE; n += LANES) {
    vs32 extreme = {0};
    for (int64_t k = 0; k < SIDE; k++) {
      vs32 weight = load_s32(weights + k * SIDE + n);
      extreme = select_s32((weight & MAGNITUDE) > (extreme & MAGNITUDE), weight, extreme);
    }
    if (largest_lane(extreme & MAGNITUDE) >= INFINITE) return false;

    vf32 scale = best_scale(weights + n, (vf32)extreme, (float)half);
    vu16_half stored = __builtin_convertvector((vu32)scale >> 16, vu16_half);
    memcpy(block + 2 * n, &stored, sizeof stored);
    for (int k = 0; k < SIDE; k++) {
      char *word = block + NXS_BLOCK_SCALE_BYTES + row_of(k, bits) + 4 * n;
      vs32 code = code_of(load_f32(weights + (int64_t)k * SIDE + n), scale, (float)half) + half;
      store_u32(word, load_u32(word) | (vu32)code << shift_of(k, bits));
    }
  }
  return true;
}

/* Adding 0 turns -0 into 0. */
NXS_INLINE void dequantize_bits(float *weights, const char *block, int bits) {
  for (int64_t n = 0; n < SIDE; n += LANES) {
    vf32 scale = read_bf16((const u16 *)block + n);
    for (int k = 0; k < SIDE; k++) {
      vu32 word = load_u32(block + NXS_BLOCK_SCALE_BYTES + row_of(k, bits) + 4 * n);
      vs32 code = (vs32)(word >> shift_of(k, bits) & ((1U << bits) - 1)) - (1 << (bits - 1));
      store_f32(weights + (int64_t)k * SIDE + n, scale * __builtin_convertvector(code, vf32) + 0);
    }
  }
}

static void dequantize(float *weights, const char *block, int bits) {
  if (bits == 4) dequantize_bits(weights, block, 4);
  if (bits == 8) dequantize_bits(weights, block, 8);
}

/* Magnitudes are compared as integers, by which a NaN is the largest. Below the least, 127 over a
 * magnitude would overflow. */
static void round_activations(nxs_rounded *to, int64_t step, const char *activations,
                              int64_t blocks, int bits) {
  const int32_t least = 0x04000000;
  const f32 *from = (const f32 *)activations;
  for (int64_t block = 0; block < blocks; block++, from += SIDE, to += step) {
    vs32 most = splat_s32(least), sum = {0};
    for (int i = 0; i < SIDE; i += LANES)
      most = larger_s32(most, load_s32(from + i) & MAGNITUDE);
    int32_t magnitude = largest_lane(most);
    float largest;
    memcpy(&largest, &magnitude, sizeof largest);

    float inverse = 127 / largest;
    for (int i = 0; i < SIDE; i += LANES) {
      vs32 code = magnitude < INFINITE ? nearest(load_f32(from + i) * inverse) : (vs32){0};
      vs8_quarter bytes = __builtin_convertvector(code, vs8_quarter);
      memcpy(to->code + i, &bytes, sizeof bytes);
      sum += code;
    }
    to->scale = magnitude < INFINITE ? largest * (1.0F / 127) : NAN;
    to->correction = -(1 << (bits - 1)) * sum_of_lanes(sum);
  }
}

const nxs_block_kernels NXS_FOR_ISA(nxs_blocks) = {quantize, dequantize, round_activations};
