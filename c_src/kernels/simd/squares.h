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

#endif
