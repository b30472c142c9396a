/* Transposes of squares whose rows are 16 bytes. Wider ones would need shuffles across a vector's
 * halves, which cost more than they save. */
#ifndef NXS_SIMD_SQUARES_H
#define NXS_SIMD_SQUARES_H

#include "kernels/simd/vector.h"

typedef float quarters __attribute__((vector_size(16)));
typedef double halves __attribute__((vector_size(16)));

/* `from` has the address of each row. `to_row` counts bytes. */
NXS_INLINE void transpose_square_32(char *to, int64_t to_row, const char *const *from) {
  quarters r[4];
  for (int i = 0; i < 4; i++)
    memcpy(&r[i], from[i], sizeof r[i]);
  quarters low[] = {{r[0][0], r[1][0], r[0][1], r[1][1]}, {r[2][0], r[3][0], r[2][1], r[3][1]}};
  quarters high[] = {{r[0][2], r[1][2], r[0][3], r[1][3]}, {r[2][2], r[3][2], r[2][3], r[3][3]}};
  halves a = (halves)low[0], b = (halves)low[1], c = (halves)high[0], d = (halves)high[1];
  halves columns[] = {{a[0], b[0]}, {a[1], b[1]}, {c[0], d[0]}, {c[1], d[1]}};
  for (int i = 0; i < 4; i++)
    memcpy(to + i * to_row, &columns[i], sizeof columns[i]);
}

NXS_INLINE void transpose_square_64(char *to, int64_t to_row, const char *const *from) {
  halves a, b;
  memcpy(&a, from[0], sizeof a);
  memcpy(&b, from[1], sizeof b);
  halves columns[] = {{a[0], b[0]}, {a[1], b[1]}};
  for (int i = 0; i < 2; i++)
    memcpy(to + i * to_row, &columns[i], sizeof columns[i]);
}

/* As many squares as make a vector, side by side. */
#if NXS_VECTOR_BYTES > 16
NXS_INLINE vf32 load_pieces(const char *from, const int64_t *row, int apart, int64_t width) {
#define PIECE(i) _mm_loadu_ps((const float *)(from + row[(int64_t)(i)*apart] * width))
  __m256 low = _mm256_set_m128(PIECE(1), PIECE(0));
#if NXS_VECTOR_BYTES == 64
  __m512 three = _mm512_insertf32x4(_mm512_castps256_ps512(low), PIECE(2), 2);
  return _mm512_insertf32x4(three, PIECE(3), 3);
#else
  return low;
#endif
#undef PIECE
}

NXS_INLINE void store_interleaved(char *to, int64_t to_row, vf32 a, vf32 b) {
  store_f64(to, NXS_X86(unpacklo_pd)((vf64)a, (vf64)b));
  store_f64(to + to_row, NXS_X86(unpackhi_pd)((vf64)a, (vf64)b));
}

NXS_INLINE void transpose_squares_32(char *to, int64_t to_row, const char *from,
                                     const int64_t *row) {
  vf32 a = load_pieces(from, row, 4, 4), b = load_pieces(from, row + 1, 4, 4);
  vf32 c = load_pieces(from, row + 2, 4, 4), d = load_pieces(from, row + 3, 4, 4);
  store_interleaved(to, to_row, NXS_X86(unpacklo_ps)(a, b), NXS_X86(unpacklo_ps)(c, d));
  store_interleaved(to + 2 * to_row, to_row, NXS_X86(unpackhi_ps)(a, b),
                    NXS_X86(unpackhi_ps)(c, d));
}

NXS_INLINE void transpose_squares_64(char *to, int64_t to_row, const char *from,
                                     const int64_t *row) {
  store_interleaved(to, to_row, load_pieces(from, row, 2, 8), load_pieces(from, row + 1, 2, 8));
}
#else
NXS_INLINE void transpose_squares_32(char *to, int64_t to_row, const char *from,
                                     const int64_t *row) {
  const char *rows[] = {from + 4 * row[0], from + 4 * row[1], from + 4 * row[2], from + 4 * row[3]};
  transpose_square_32(to, to_row, rows);
}

NXS_INLINE void transpose_squares_64(char *to, int64_t to_row, const char *from,
                                     const int64_t *row) {
  transpose_square_64(to, to_row, (const char *[]){from + 8 * row[0], from + 8 * row[1]});
}
#endif

#endif
