/* The transforms of kernels/matmul/winograd.h, on a vector of channels. Each goes along rows and
 * then down columns. */
#include "kernels/isa.h"
#include "kernels/simd/vector.h"

enum { LANES = NXS_VECTOR_BYTES / 4, TILE = NXS_WINOGRAD_CHANNELS };

NXS_INLINE void spread_taps(vf32 *to, int64_t step, vf32 a, vf32 b, vf32 c) {
  to[0] = a;
  to[step] = (a + c + b) * 0.5F;
  to[2 * step] = (a + c - b) * 0.5F;
  to[3 * step] = c;
}

static void weights(float *points, int64_t point, const nxs_pixels *taps) {
  const nxs_pixels p = *taps;
  for (int64_t j = 0; j < p.channels; j += LANES) {
    vf32 rows[3 * 4], all[4 * 4];
    NXS_UNROLL
    for (int64_t r = 0; r < 3; r++) {
      const float *row = p.data + r * p.row_step + j;
      spread_taps(rows + 4 * r, 1, load_f32(row), load_f32(row + p.column_step),
                  load_f32(row + 2 * p.column_step));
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

/* A tile that overhangs the edge repeats its last pixels, which only the missing results read. */
static void inputs(float *points, int64_t point, const nxs_pixels *pixels) {
  const nxs_pixels p = *pixels;
  for (int64_t y = 0; y + 2 < p.rows; y += 2)
    for (int64_t x = 0; x + 2 < p.columns; x += 2, points += TILE) {
      const float *corner = p.data + y * p.row_step + x * p.column_step;
      int64_t row[] = {0, p.row_step, 2 * p.row_step, (y + 3 < p.rows ? 3 : 2) * p.row_step};
      int64_t column[] = {0, p.column_step, 2 * p.column_step,
                          (x + 3 < p.columns ? 3 : 2) * p.column_step};
      for (int64_t j = 0; j < p.channels; j += LANES) {
        vf32 v[16];
        NXS_UNROLL
        for (int i = 0; i < 16; i++)
          v[i] = load_f32(corner + row[i / 4] + column[i % 4] + j);
        NXS_UNROLL
        for (int64_t r = 0; r < 4; r++)
          mix_pixels(v + 4 * r, 1);
        NXS_UNROLL
        for (int c = 0; c < 4; c++)
          mix_pixels(v + c, 4);
        NXS_UNROLL
        for (int i = 0; i < 16; i++)
          store_f32(points + i * point + j, v[i]);
      }
    }
}

/* Leaves two results in the first two places. */
NXS_INLINE void mix_sums(vf32 *x, int64_t step) {
  x[0] += x[step] + x[2 * step];
  x[step] = x[step] - x[2 * step] - x[3 * step];
}

static bool results(const float *points, int64_t point, const nxs_pixels *pixels,
                    bool accumulates) {
  const nxs_pixels p = *pixels;
  vs32 unsound = {0};
  for (int64_t y = 0; y < p.rows; y += 2)
    for (int64_t x = 0; x < p.columns; x += 2, points += TILE)
      for (int64_t j = 0; j < p.channels; j += LANES) {
        vf32 v[16];
        NXS_UNROLL
        for (int i = 0; i < 16; i++)
          v[i] = load_f32(points + i * point + j);
        NXS_UNROLL
        for (int64_t r = 0; r < 4; r++)
          mix_sums(v + 4 * r, 1);
        mix_sums(v, 4);
        mix_sums(v + 1, 4);
        NXS_UNROLL
        for (int i = 0; i < 4; i++) {
          if (y + i / 2 == p.rows || x + i % 2 == p.columns) continue;
          float *pixel = p.data + (y + i / 2) * p.row_step + (x + i % 2) * p.column_step + j;
          vf32 sum = v[i / 2 * 4 + i % 2] + (accumulates ? load_f32(pixel) : (vf32){0});
          unsound |= sum * 0 != 0;
          store_f32(pixel, sum);
        }
      }
  return !any_lane((vu64)unsound);
}

const nxs_winograd_kernels NXS_FOR_ISA(nxs_winograd) = {weights, inputs, results};
