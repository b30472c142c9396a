/* Transposes of as many squares as make a vector, side by side. A square's rows are 16 bytes, since
 * wider ones would need shuffles across a vector's pieces, which cost more than they save.
 *
 * `row` has the offset of each row from `from`, in elements. `to_row` counts bytes. */
#ifndef NXS_SIMD_SQUARES_H
#define NXS_SIMD_SQUARES_H

#include "kernels/isa.h"
#include "kernels/simd/vector.h"

/* A vector of 16 bytes from each of the rows that are `apart`. */
NXS_INLINE vf32 load_pieces(const char *from, const int64_t *row, int64_t apart NXS_UNUSED,
                            int64_t width) {
#if NXS_VECTOR_BYTES == 16
  return load_f32(from + *row * width);
#else
#define PIECE(i) _mm_loadu_ps((const float *)(from + row[(i)*apart] * width))
  __m256 low = _mm256_set_m128(PIECE(1), PIECE(0));
#if NXS_VECTOR_BYTES == 32
  return low;
#else
  return _mm512_insertf32x4(_mm512_insertf32x4(_mm512_castps256_ps512(low), PIECE(2), 2), PIECE(3),
                            3);
#endif
#undef PIECE
#endif
}

/* In each piece, the elements of the low or high halves of `a` and `b` in turn. */
#ifdef NXS_X86
#define LOW_32 NXS_X86(unpacklo_ps)
#define HIGH_32 NXS_X86(unpackhi_ps)
#define LOW_64 NXS_X86(unpacklo_pd)
#define HIGH_64 NXS_X86(unpackhi_pd)
#else
#define LOW_32(a, b) ((vf32){(a)[0], (b)[0], (a)[1], (b)[1]})
#define HIGH_32(a, b) ((vf32){(a)[2], (b)[2], (a)[3], (b)[3]})
#define LOW_64(a, b) ((vf64){(a)[0], (b)[0]})
#define HIGH_64(a, b) ((vf64){(a)[1], (b)[1]})
#endif

NXS_INLINE void store_interleaved(char *to, int64_t to_row, vf32 a, vf32 b) {
  store_f64(to, LOW_64((vf64)a, (vf64)b));
  store_f64(to + to_row, HIGH_64((vf64)a, (vf64)b));
}

NXS_INLINE void transpose_squares_32(char *to, int64_t to_row, const char *from,
                                     const int64_t *row) {
  vf32 a = load_pieces(from, row, 4, 4), b = load_pieces(from, row + 1, 4, 4);
  vf32 c = load_pieces(from, row + 2, 4, 4), d = load_pieces(from, row + 3, 4, 4);
  store_interleaved(to, to_row, LOW_32(a, b), LOW_32(c, d));
  store_interleaved(to + 2 * to_row, to_row, HIGH_32(a, b), HIGH_32(c, d));
}

/* The other way round: from four rows of a vector each, to as many rows of 16 bytes as it has
 * lanes. */
NXS_INLINE void transpose_to_pieces_32(char *to, int64_t to_row, const char *from,
                                       int64_t from_row) {
  vf32 a = load_f32(from), b = load_f32(from + from_row);
  vf32 c = load_f32(from + 2 * from_row), d = load_f32(from + 3 * from_row);
  vf64 low[] = {(vf64)LOW_32(a, b), (vf64)LOW_32(c, d)},
       high[] = {(vf64)HIGH_32(a, b), (vf64)HIGH_32(c, d)};
  vf64 rows[] = {LOW_64(low[0], low[1]), HIGH_64(low[0], low[1]), LOW_64(high[0], high[1]),
                 HIGH_64(high[0], high[1])};
  NXS_UNROLL
  for (int64_t i = 0; i < NXS_VECTOR_BYTES / 4; i++) {
    typedef f64 piece __attribute__((vector_size(16), aligned(1), may_alias));
    *(piece *)(to + i * to_row) = (piece){rows[i % 4][i / 4 * 2], rows[i % 4][i / 4 * 2 + 1]};
  }
}

/* As LOW_32 and HIGH_32, for elements of one or two bytes. */
NXS_INLINE vf32 zipped(vf32 a, vf32 b, int width, bool high) {
#ifdef NXS_X86
  typedef long long integers __attribute__((vector_size(NXS_VECTOR_BYTES)));
  integers x = (integers)a, y = (integers)b;
  if (width == 1) return (vf32)(high ? NXS_X86(unpackhi_epi8)(x, y) : NXS_X86(unpacklo_epi8)(x, y));
  return (vf32)(high ? NXS_X86(unpackhi_epi16)(x, y) : NXS_X86(unpacklo_epi16)(x, y));
#else
  vf32 both;
  for (size_t at = 0, size = (size_t)width; at < 8; at += size) {
    memcpy((char *)&both + 2 * at, (char *)&a + (high ? 8 : 0) + at, size);
    memcpy((char *)&both + 2 * at + size, (char *)&b + (high ? 8 : 0) + at, size);
  }
  return both;
#endif
}

/* Zipping the upper half of the rows with the lower moves a bit of the row's number into the
 * column's, so a round for each bit exchanges the two. */
NXS_INLINE void transpose_narrow_squares(char *to, int64_t to_row, const char *from,
                                         const int64_t *row, int width) {
  const int side = 16 / width;
  vf32 lines[16], next[16];
  NXS_UNROLL
  for (int i = 0; i < side; i++)
    lines[i] = load_pieces(from, row + i, side, width);
  NXS_UNROLL
  for (int round = 0; round < 5 - width; round++) {
    NXS_UNROLL
    for (int i = 0; i < side; i++)
      next[i] = zipped(lines[i / 2], lines[(i + side) / 2], width, i % 2);
    NXS_UNROLL
    for (int i = 0; i < side; i++)
      lines[i] = next[i];
  }
  NXS_UNROLL
  for (int i = 0; i < side; i++)
    store_f32(to + i * to_row, lines[i]);
}

#define transpose_squares_8(to, to_row, from, row)                                                 \
  transpose_narrow_squares(to, to_row, from, row, 1)
#define transpose_squares_16(to, to_row, from, row)                                                \
  transpose_narrow_squares(to, to_row, from, row, 2)

NXS_INLINE void transpose_squares_64(char *to, int64_t to_row, const char *from,
                                     const int64_t *row) {
  store_interleaved(to, to_row, load_pieces(from, row, 2, 8), load_pieces(from, row + 1, 2, 8));
}

#endif
