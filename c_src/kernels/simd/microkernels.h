/* The kernels of real matmuls. microkernels.c includes this once per type, with T and NAMED
 * defined. */

#define V NXS_JOIN(v, T)
#define LANES ((int64_t)(sizeof(V) / sizeof(T)))

#define FACTOR T
#define MUL_ADD NAMED(mul_add)
#include "kernels/simd/microkernel.h"

/* Four rows at a time, in vectors of the type `Vector`. The last rows and columns may be done
 * twice. */
#define SMALL(Vector)                                                                              \
  const int64_t lanes = sizeof(Vector) / sizeof(T);                                                \
  for (int64_t row = 0; row < p.m; row += 4)                                                       \
    for (int64_t column = 0; column < p.n; column += lanes) {                                      \
      int64_t j = nxs_min(column, p.n - lanes), at[4];                                             \
      Vector sum[4] = {{0}}, right;                                                                \
      for (int i = 0; i < 4; i++)                                                                  \
        at[i] = nxs_min(row + i, p.m - 1);                                                         \
      for (int64_t k = 0; k < p.k; k++) {                                                          \
        memcpy(&right, (const T *)p.b.data + k * p.b.row + j, sizeof right);                       \
        for (int i = 0; i < 4; i++)                                                                \
          sum[i] += ((const T *)p.a.data)[at[i] * p.a.row + k * p.a.column] * right;               \
      }                                                                                            \
      for (int i = 0; i < 4; i++)                                                                  \
        memcpy((T *)p.c.data + at[i] * p.c.row + j, &sum[i], sizeof right);                        \
    }

static void NAMED(small)(const nxs_matmul *matmul) {
  typedef T narrow __attribute__((vector_size(16)));
  const nxs_matmul p = *matmul;
  if (p.n >= LANES) {
    SMALL(V)
  } else {
    SMALL(narrow)
  }
}

NXS_INLINE void NAMED(move_run)(T *to, const T *from, int64_t count, bool adds) {
  int64_t j = 0;
  for (; j + LANES <= count; j += LANES)
    NAMED(store)
  (to + j, adds ? NAMED(load)(from + j) + NAMED(load)(to + j) : NAMED(load)(from + j));
  if (j == count) return;
  V rest = NAMED(load_first)(from + j, count - j);
  NAMED(store_first)(to + j, adds ? rest + NAMED(load_first)(to + j, count - j) : rest, count - j);
}

static void NAMED(store_result)(char *row, const nxs_columns *columns, int64_t first, int64_t count,
                                const char *sums, bool accumulates) {
  for (int64_t j = 0, run; j < count; j += run) {
    T *to = (T *)row + columns->at[first + j];
    const T *from = (const T *)sums + j;
    run = nxs_min(columns->run[first + j], count - j);
    if (run > 1) NAMED(move_run)(to, from, run, accumulates);
    if (run == 1) *to = accumulates ? *from + *to : *from;
  }
}

#undef SMALL
#undef V
#undef LANES
