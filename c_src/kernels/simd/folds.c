/* Reductions. A row is folded in vectors of its own type, and that result joins a total that is f64
 * for f32 sums and products. Rows are at most a chunk long, so long sums are blocked. */
#include <math.h>

#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/simd/vector.h"

/* Each combiner is spelled for scalars and for vectors. Maxima and minima keep a NaN. */
#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
#define MAX(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define MIN(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))
#define VECTOR_ADD(T, a, b) ADD(a, b)
#define VECTOR_MULTIPLY(T, a, b) MULTIPLY(a, b)
#define VECTOR_MAX(T, a, b) select_##T(((a) > (b)) | ((a) != (a)), a, b)
#define VECTOR_MIN(T, a, b) select_##T(((a) < (b)) | ((a) != (a)), a, b)

/* Folds the leading groups of four vectors of `row` into `total`, and advances `c` past them. */
#define VECTOR_HEAD(T, OP)                                                                         \
  enum { LANES = sizeof(v##T) / sizeof(T), GROUP = 4 * LANES };                                    \
  if (columns >= GROUP) {                                                                          \
    v##T part[4];                                                                                  \
    for (int64_t i = 0; i < 4; i++)                                                                \
      part[i] = load_##T(row + i * LANES);                                                         \
    for (c = GROUP; c + GROUP <= columns; c += GROUP)                                              \
      for (int64_t i = 0; i < 4; i++) {                                                            \
        v##T next = load_##T(row + c + i * LANES);                                                 \
        part[i] = VECTOR_##OP(T, part[i], next);                                                   \
      }                                                                                            \
    part[0] = VECTOR_##OP(T, part[0], part[1]);                                                    \
    part[2] = VECTOR_##OP(T, part[2], part[3]);                                                    \
    part[0] = VECTOR_##OP(T, part[0], part[2]);                                                    \
    for (int i = 0; i < LANES; i++)                                                                \
      total = OP(total, part[0][i]);                                                               \
  }
#define NO_HEAD(T, OP)

#define FOLD(name, T, Total, OP, identity, HEAD)                                                   \
  static void name##_##T##_start(void *totals, int64_t count) {                                    \
    for (int64_t i = 0; i < count; i++)                                                            \
      ((Total *)totals)[i] = (identity);                                                           \
  }                                                                                                \
  static void name##_##T##_rows(void *totals, const void *values, int64_t rows, int64_t columns) { \
    for (int64_t r = 0; r < rows; r++) {                                                           \
      const T *row = (const T *)values + r * columns;                                              \
      Total total = ((Total *)totals)[r];                                                          \
      int64_t c = 0;                                                                               \
      HEAD(T, OP)                                                                                  \
      for (; c < columns; c++)                                                                     \
        total = OP(total, row[c]);                                                                 \
      ((Total *)totals)[r] = total;                                                                \
    }                                                                                              \
  }                                                                                                \
  static void name##_##T##_columns(void *restrict totals, const void *restrict values,             \
                                   int64_t rows, int64_t columns) {                                \
    for (int64_t r = 0; r < rows; r++)                                                             \
      for (int64_t c = 0; c < columns; c++) {                                                      \
        Total total = ((Total *)totals)[c], next = ((const T *)values)[r * columns + c];           \
        ((Total *)totals)[c] = OP(total, next);                                                    \
      }                                                                                            \
  }                                                                                                \
  static void name##_##T##_finish(const nxs_plane *to, const void *totals, int64_t rows,           \
                                  int64_t columns) {                                               \
    for (int64_t r = 0; r < rows; r++)                                                             \
      for (int64_t c = 0; c < columns; c++)                                                        \
        ((T *)to->data)[r * to->row + c * to->column] =                                            \
            (T)((const Total *)totals)[r * columns + c];                                           \
  }

#define RING_FOLDS(T, Total, HEAD)                                                                 \
  FOLD(add, T, Total, ADD, 0, HEAD)                                                                \
  FOLD(multiply, T, Total, MULTIPLY, 1, HEAD)
#define ORDER_FOLDS(T, lowest, highest)                                                            \
  FOLD(max, T, T, MAX, lowest, VECTOR_HEAD)                                                        \
  FOLD(min, T, T, MIN, highest, VECTOR_HEAD)

RING_FOLDS(f32, f64, VECTOR_HEAD)
RING_FOLDS(f64, f64, VECTOR_HEAD)
RING_FOLDS(u32, u32, VECTOR_HEAD)
RING_FOLDS(u64, u64, VECTOR_HEAD)
RING_FOLDS(c64, c128, NO_HEAD)
RING_FOLDS(c128, c128, NO_HEAD)
ORDER_FOLDS(f32, -INFINITY, INFINITY)
ORDER_FOLDS(f64, -INFINITY, INFINITY)
ORDER_FOLDS(s32, INT32_MIN, INT32_MAX)
ORDER_FOLDS(s64, INT64_MIN, INT64_MAX)
ORDER_FOLDS(u32, 0, UINT32_MAX)
ORDER_FOLDS(u64, 0, UINT64_MAX)

#define ENTRY(name, T)                                                                             \
  { name##_##T##_start, name##_##T##_rows, name##_##T##_columns, name##_##T##_finish }
#define SHARED(name)                                                                               \
  [NXS_F32] = ENTRY(name, f32), [NXS_F64] = ENTRY(name, f64), [NXS_U32] = ENTRY(name, u32),        \
  [NXS_U64] = ENTRY(name, u64)
#define RING(name)                                                                                 \
  SHARED(name), [NXS_S32] = ENTRY(name, u32), [NXS_S64] = ENTRY(name, u64),                        \
                [NXS_C64] = ENTRY(name, c64), [NXS_C128] = ENTRY(name, c128)
#define ORDERED(name) SHARED(name), [NXS_S32] = ENTRY(name, s32), [NXS_S64] = ENTRY(name, s64)

const nxs_fold_kernels NXS_FOR_ISA(nxs_folds) = {{
    [NXS_ADD] = {RING(add)},
    [NXS_MULTIPLY] = {RING(multiply)},
    [NXS_MAX] = {ORDERED(max)},
    [NXS_MIN] = {ORDERED(min)},
}};
