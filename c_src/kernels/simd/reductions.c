/* Reductions. A row is folded in vectors, and that result joins a total. Both are f64 for f32 sums
 * and products. Rows are at most a chunk long, so long sums are blocked. */
#include <math.h>

#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/simd/vector.h"

/* Each combiner is spelled for scalars and for vectors. Maxima and minima keep a NaN. */
#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
#define MAX(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define MIN(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))
/* In vectors, a maximum or minimum may lose a NaN, so those are looked for apart. */
#define VECTOR_ADD(T, a, b) ADD(a, b)
#define VECTOR_MULTIPLY(T, a, b) MULTIPLY(a, b)
#define VECTOR_MAX(T, a, b) larger_##T(a, b)
#define VECTOR_MIN(T, a, b) smaller_##T(a, b)
/* That can only be the one in `a`. */
#define KEEPING_NAN(T, a, combined)                                                                \
  (v##T) select_u64((vs64)((a) != (a)), (vu64)(a), (vu64)(combined))

/* A matrix with fewer rows and columns than FEW is folded straight into its totals. */
enum { FEW = 32, COLUMN_BLOCK = 8, PIECE_BYTES = 256 };

/* Long rows are folded a piece at a time. */
NXS_INLINE void fetch_later_piece(const void *piece) {
  for (int line = 0; line < PIECE_BYTES; line += NXS_ALIGNMENT)
    nxs_fetch_ahead((const char *)piece + line);
}

/* A vector of totals, from as many elements. */
#define LOAD(T, Total, from)                                                                       \
  (sizeof(T) == sizeof(Total) ? load_##Total(from) : (v##Total)load_widened((const f32 *)(from)))

/* A head is the leading whole vectors of a row, and a block those of COLUMN_BLOCK rows. Both return
 * how many columns they folded, which for a head is none if it must keep a NaN. */
#define VECTORS(name, T, Total, OP, seeks_nan)                                                     \
  NXS_ACROSS_LANES(name##_##T##_lanes, Total, Total, VECTOR_##OP(Total, a, b))                     \
  NXS_INLINE int64_t name##_##T##_head(Total *total, const T *row, int64_t columns) {              \
    const int64_t lanes = sizeof(v##Total) / sizeof(Total);                                        \
    if (columns < lanes) return 0;                                                                 \
    v##Total part[4] = {LOAD(T, Total, row)};                                                      \
    vu64 nan = (vu64)(part[0] != part[0]);                                                         \
    bool wide = columns >= 4 * lanes;                                                              \
    int64_t c = wide ? 4 * lanes : lanes;                                                          \
    for (int64_t i = 1; i < 4 && wide; i++) {                                                      \
      part[i] = LOAD(T, Total, row + i * lanes);                                                   \
      nan |= (vu64)(part[i] != part[i]);                                                           \
    }                                                                                              \
    for (; c + 4 * lanes <= columns; c += 4 * lanes) {                                             \
      NXS_UNROLL                                                                                   \
      for (int64_t i = 0; i < 4; i++) {                                                            \
        v##Total next = LOAD(T, Total, row + c + i * lanes);                                       \
        nan |= (vu64)(next != next);                                                               \
        part[i] = VECTOR_##OP(Total, part[i], next);                                               \
      }                                                                                            \
    }                                                                                              \
    for (; c + lanes <= columns; c += lanes) {                                                     \
      v##Total next = LOAD(T, Total, row + c);                                                     \
      nan |= (vu64)(next != next);                                                                 \
      part[0] = VECTOR_##OP(Total, part[0], next);                                                 \
    }                                                                                              \
    if ((seeks_nan) && any_lane(nan)) return 0;                                                    \
    if (wide)                                                                                      \
      part[0] = VECTOR_##OP(Total, VECTOR_##OP(Total, part[0], part[1]),                           \
                            VECTOR_##OP(Total, part[2], part[3]));                                 \
    Total folded = name##_##T##_lanes(part[0]);                                                    \
    *total = OP(*total, folded);                                                                   \
    return c;                                                                                      \
  }                                                                                                \
  NXS_INLINE int64_t name##_##T##_block(Total *totals, const T *x, int64_t apart,                  \
                                        int64_t columns) {                                         \
    const int64_t lanes = sizeof(v##Total) / sizeof(Total);                                        \
    for (int64_t c = 0; c + lanes <= columns; c += lanes) {                                        \
      v##Total part = LOAD(T, Total, x + c);                                                       \
      NXS_UNROLL                                                                                   \
      for (int64_t i = 1; i <= COLUMN_BLOCK; i++) {                                                \
        v##Total a = i < COLUMN_BLOCK ? part : load_##Total(totals + c);                           \
        v##Total b = i < COLUMN_BLOCK ? LOAD(T, Total, x + i * apart + c) : part;                  \
        part = (seeks_nan) ? KEEPING_NAN(Total, a, VECTOR_##OP(Total, a, b))                       \
                           : VECTOR_##OP(Total, a, b);                                             \
      }                                                                                            \
      store_##Total(totals + c, part);                                                             \
    }                                                                                              \
    return columns / lanes * lanes;                                                                \
  }
#define NO_VECTORS(name, T, Total, OP, seeks_nan)                                                  \
  NXS_INLINE int64_t name##_##T##_head(const Total *total NXS_UNUSED, const T *row NXS_UNUSED,     \
                                       int64_t columns NXS_UNUSED) {                               \
    return 0;                                                                                      \
  }                                                                                                \
  NXS_INLINE int64_t name##_##T##_block(const Total *totals NXS_UNUSED, const T *x NXS_UNUSED,     \
                                        int64_t apart NXS_UNUSED, int64_t columns NXS_UNUSED) {    \
    return 0;                                                                                      \
  }

#define FOLD(name, T, Total, OP, identity, HEAD, seeks_nan)                                        \
  HEAD(name, T, Total, OP, seeks_nan)                                                              \
  static void name##_##T##_start(void *totals, int64_t count) {                                    \
    for (int64_t i = 0; i < count; i++)                                                            \
      ((Total *)totals)[i] = (identity);                                                           \
  }                                                                                                \
  static void name##_##T##_rows(void *totals, const nxs_plane *values, int64_t rows,               \
                                int64_t columns) {                                                 \
    const T *row = (const T *)values->data;                                                        \
    for (int64_t r = 0, step = values->row; r < rows; r++) {                                       \
      Total total = ((Total *)totals)[r];                                                          \
      int64_t c =                                                                                  \
          rows >= FEW || columns >= FEW ? name##_##T##_head(&total, row + r * step, columns) : 0;  \
      for (; c < columns; c++)                                                                     \
        total = OP(total, row[r * step + c]);                                                      \
      ((Total *)totals)[r] = total;                                                                \
    }                                                                                              \
  }                                                                                                \
  static void name##_##T##_columns(void *restrict totals, const nxs_plane *values, int64_t rows,   \
                                   int64_t columns) {                                              \
    const T *restrict x = (const T *)values->data;                                                 \
    int64_t step = values->row, blocks = rows >= FEW ? rows / COLUMN_BLOCK : 0;                    \
    for (int64_t r = 0; r < blocks; r++)                                                           \
      for (int64_t first = 0, piece = PIECE_BYTES / sizeof(T); first < columns; first += piece) {  \
        for (int64_t i = 0; i < COLUMN_BLOCK && columns >= piece; i++)                             \
          fetch_later_piece(x + (r + i * blocks) * step + first);                                  \
        int64_t end = nxs_min(columns, first + piece);                                             \
        int64_t c = first + name##_##T##_block((Total *)totals + first, x + r * step + first,      \
                                               blocks * step, end - first);                        \
        for (; c < end; c++) {                                                                     \
          Total part = x[r * step + c];                                                            \
          NXS_UNROLL                                                                               \
          for (int64_t i = 1; i < COLUMN_BLOCK; i++) {                                             \
            Total next = x[(r + i * blocks) * step + c];                                           \
            part = OP(part, next);                                                                 \
          }                                                                                        \
          Total total = ((Total *)totals)[c];                                                      \
          ((Total *)totals)[c] = OP(total, part);                                                  \
        }                                                                                          \
      }                                                                                            \
    for (int64_t r = blocks * COLUMN_BLOCK; r < rows; r++)                                         \
      for (int64_t c = 0; c < columns; c++) {                                                      \
        Total total = ((Total *)totals)[c], next = x[r * step + c];                                \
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

/* Products of floats go in order, since one lane's zero and another's infinity would make a NaN. */
#define RING_FOLDS(T, Total, SUM_HEAD, PRODUCT_HEAD)                                               \
  FOLD(add, T, Total, ADD, 0, SUM_HEAD, false)                                                     \
  FOLD(multiply, T, Total, MULTIPLY, 1, PRODUCT_HEAD, false)
#define ORDER_FOLDS(T, lowest, highest)                                                            \
  FOLD(max, T, T, MAX, lowest, VECTORS, true)                                                      \
  FOLD(min, T, T, MIN, highest, VECTORS, true)

RING_FOLDS(f32, f64, VECTORS, NO_VECTORS)
RING_FOLDS(f64, f64, VECTORS, NO_VECTORS)
RING_FOLDS(u32, u32, VECTORS, VECTORS)
RING_FOLDS(u64, u64, VECTORS, VECTORS)
RING_FOLDS(c64, c128, NO_VECTORS, NO_VECTORS)
RING_FOLDS(c128, c128, NO_VECTORS, NO_VECTORS)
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
