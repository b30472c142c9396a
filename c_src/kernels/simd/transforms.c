/* The transforms of kernels/matmul/winograd.h, on a vector of channels. Each goes along rows and
 * then down columns. */
#include "kernels/isa.h"
#include "kernels/simd/vector.h"

enum { LANES = NXS_VECTOR_BYTES / 4, PIXEL = NXS_WINOGRAD_CHANNELS };

NXS_INLINE void spread_taps(vf32 *to, int64_t step, vf32 a, vf32 b, vf32 c) {
  to[0] = a;
  to[step] = (a + c + b) * 0.5F;
  to[2 * step] = (a + c - b) * 0.5F;
  to[3 * step] = c;
}

static void weights(float *points, int64_t point, const float *taps, int64_t channels) {
  for (int64_t j = 0; j < channels; j += LANES) {
    vf32 rows[3 * 4], all[4 * 4];
    NXS_UNROLL
    for (int64_t r = 0; r < 3; r++) {
      const float *row = taps + 3 * r * PIXEL + j;
      spread_taps(rows + 4 * r, 1, load_f32(row), load_f32(row + PIXEL),
                  load_f32(row + PIXEL + PIXEL));
    }
    NXS_UNROLL
    for (int c = 0; c < 4; c++)
      spread_taps(all + c, 4, rows[c], rows[4 + c], rows[8 + c]);
    NXS_UNROLL
    for (int i = 0; i < 16; i++)
      store_f32(points + i * point + j, all[i]);
  }
}

NXS_INLINE void mix_pixels(vf32 *x, int64_t step) {
  vf32 a = x[0], b = x[step], c = x[2 * step], d = x[3 * step];
  x[0] = a - c;
  x[step] = b + c;
  x[2 * step] = c - b;
  x[3 * step] = b - d;
}

static void inputs(const nxs_tile_row *row, float *points, const float *pixels) {
  const nxs_tile_row t = *row;
  for (int64_t tile = 0; tile < t.tiles; tile++)
    for (int64_t j = 0; j < t.channels; j += LANES) {
      vf32 x[16];
      NXS_UNROLL
      for (int i = 0; i < 16; i++)
        x[i] = load_f32(pixels + i / 4 * t.pixel_row + (2 * tile + i % 4) * PIXEL + j);
      NXS_UNROLL
      for (int64_t r = 0; r < 4; r++)
        mix_pixels(x + 4 * r, 1);
      NXS_UNROLL
      for (int c = 0; c < 4; c++)
        mix_pixels(x + c, 4);
      NXS_UNROLL
      for (int i = 0; i < 16; i++)
        store_f32(points + i * t.point + tile * PIXEL + j, x[i]);
    }
}

/* Leaves two results in the first two places. */
NXS_INLINE void mix_sums(vf32 *x, int64_t step) {
  x[0] += x[step] + x[2 * step];
  x[step] = x[step] - x[2 * step] - x[3 * step];
}

static bool results(const nxs_tile_row *row, float *pixels, const float *points, bool accumulates) {
  const nxs_tile_row t = *row;
  vs32 unsound = {0};
  for (int64_t tile = 0; tile < t.tiles; tile++)
    for (int64_t j = 0; j < t.channels; j += LANES) {
      vf32 x[16];
      NXS_UNROLL
      for (int i = 0; i < 16; i++)
        x[i] = load_f32(points + i * t.point + tile * PIXEL + j);
      NXS_UNROLL
      for (int64_t r = 0; r < 4; r++)
        mix_sums(x + 4 * r, 1);
      mix_sums(x, 4);
      mix_sums(x + 1, 4);
      NXS_UNROLL
      for (int i = 0; i < 4; i++) {
        float *pixel = pixels + i / 2 * t.pixel_row + (2 * tile + i % 2) * PIXEL + j;
        vf32 sum = x[i / 2 * 4 + i % 2] + (accumulates ? load_f32(pixel) : (vf32){0});
        unsound |= sum * 0 != 0;
        store_f32(pixel, sum);
      }
    }
  return !any_lane((vu64)unsound);
}

const nxs_winograd_kernels NXS_FOR_ISA(nxs_winograd) = {weights, inputs, results};
