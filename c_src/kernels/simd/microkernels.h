/* The kernels of real matmuls. microkernels.c includes this once per type, with T and NAMED
 * defined. */

#define V NXS_JOIN(v, T)
#define LANES ((int64_t)(sizeof(V) / sizeof(T)))

#define FACTOR T
#define MUL_ADD NAMED(mul_add)
#include "kernels/simd/microkernel.h"

static void NAMED(indirect)(const nxs_microkernel_args *s) {
  if (!NAMED(multiply_narrow)(s, true))
    NAMED(multiply_panels)(s, NXS_MICROKERNEL_ROWS, MICROKERNEL_VECTORS, true);
}

/* Four rows at a time, in vectors of the type `Vector`. The last rows and columns may be done
 * twice. */
#define SMALL(Vector, multiply_add)                                                                \
  const int64_t lanes = sizeof(Vector) / sizeof(T);                                                \
  for (int64_t row = 0; row < p.m; row += 4) {                                                     \
    const T *a[4];                                                                                 \
    T *c[4];                                                                                       \
    NXS_UNROLL                                                                                     \
    for (int i = 0; i < 4; i++) {                                                                  \
      a[i] = (const T *)p.a.data + nxs_min(row + i, p.m - 1) * p.a.row;                            \
      c[i] = (T *)p.c.data + nxs_min(row + i, p.m - 1) * p.c.row;                                  \
    }                                                                                              \
    for (int64_t column = 0; column < p.n; column += lanes) {                                      \
      int64_t j = nxs_min(column, p.n - lanes);                                                    \
      Vector sum[4] = {{0}};                                                                       \
      for (int64_t k = 0; k < p.k; k++) {                                                          \
        Vector right = *(const Vector *)((const T *)p.b.data + k * p.b.row + j);                   \
        NXS_UNROLL                                                                                 \
        for (int i = 0; i < 4; i++)                                                                \
          sum[i] = multiply_add(a[i][k * p.a.column] - (Vector){0}, right, sum[i]);                \
      }                                                                                            \
      NXS_UNROLL                                                                                   \
      for (int i = 0; i < 4; i++)                                                                  \
        *(Vector *)(c[i] + j) = sum[i];                                                            \
    }                                                                                              \
  }
#define UNFUSED(a, b, c) ((a) * (b) + (c))

static void NAMED(small)(const nxs_matmul *matmul) {
  typedef T narrow __attribute__((vector_size(16), aligned(1)));
  typedef V whole NXS_UNALIGNED;
  const nxs_matmul p = *matmul;
  if (p.n >= LANES) {
    SMALL(whole, NAMED(mul_add))
  } else {
    SMALL(narrow, UNFUSED)
  }
}

NXS_INLINE void NAMED(move_run)(T *to, const T *from, int64_t count, bool adds) {
  if (count < LANES) {
    V all = NAMED(load_first)(from, count);
    NAMED(store_first)(to, adds ? all + NAMED(load_first)(to, count) : all, count);
    return;
  }
  /* The last vector may overlap the one before, so it is read first. */
  V last = NAMED(load)(from + count - LANES);
  if (adds) last += NAMED(load)(to + count - LANES);
  for (int64_t j = 0; j < count - LANES; j += LANES) {
    V next = NAMED(load)(from + j);
    NAMED(store)(to + j, adds ? next + NAMED(load)(to + j) : next);
  }
  NAMED(store)(to + count - LANES, last);
}

static void NAMED(store_result)(char *row, const nxs_columns *columns, int64_t first, int64_t count,
                                const char *sums, bool accumulates) {
  const int64_t *at = columns->at + first;
  const int16_t *runs = columns->run + first;
  const T *from = (const T *)sums;
  for (int64_t j = 0, run; j < count; j += run) {
    /* Single elements have a loop of their own, which need not wait for each run's length. */
    for (; j < count && runs[j] == 1; j++)
      ((T *)row)[at[j]] = accumulates ? from[j] + ((T *)row)[at[j]] : from[j];
    if (j == count) return;
    run = nxs_min(runs[j], count - j);
    NAMED(move_run)((T *)row + at[j], from + j, run, accumulates);
  }
}

#undef UNFUSED
#undef SMALL
#undef V
#undef LANES
