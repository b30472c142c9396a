/* Reductions. A row is reduced in vectors, and that result joins an accumulator. Both are f64 for
 * f32 sums and products. Rows are at most a chunk long, so long sums are blocked. */
#include <math.h>

#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/simd/products.h"

/* Each combiner is spelled for scalars and for vectors. Maxima and minima keep a NaN. */
#define ADD(a, b) ((a) + (b))
#define MULTIPLY(a, b) ((a) * (b))
#define AND(a, b) ((a) & (b))
#define OR(a, b) ((a) | (b))
#define XOR(a, b) ((a) ^ (b))
#define MAX(a, b) ((((a) > (b)) | ((a) != (a))) ? (a) : (b))
#define MIN(a, b) ((((a) < (b)) | ((a) != (a))) ? (a) : (b))
/* In vectors, a maximum or minimum may lose a NaN, so those are looked for apart. */
#define VECTOR_ADD(T, a, b) ADD(a, b)
#define VECTOR_MULTIPLY(T, a, b) MULTIPLY(a, b)
#define VECTOR_AND(T, a, b) AND(a, b)
#define VECTOR_OR(T, a, b) OR(a, b)
#define VECTOR_XOR(T, a, b) XOR(a, b)
#define VECTOR_MAX(T, a, b) larger_##T(a, b)
#define VECTOR_MIN(T, a, b) smaller_##T(a, b)
/* That can only be the one in `a`. */
#define KEEPING_NAN(T, a, combined)                                                                \
  (v##T) select_u64((vs64)((a) != (a)), (vu64)(a), (vu64)(combined))

/* A matrix with fewer rows and columns than FEW is reduced straight into its accumulators. */
enum { FEW = 32, COLUMN_BLOCK = 8, PIECE_BYTES = 256 };
/* So many shorter rows that lie end to end are taken as one, which fills whole vectors. */
enum { JOINED = 8 };

/* Long rows are folded a piece at a time. */
NXS_INLINE void fetch_later_piece(const void *piece) {
  for (int line = 0; line < PIECE_BYTES; line += NXS_ALIGNMENT)
    nxs_fetch_ahead((const char *)piece + line);
}

/* A vector of accumulators, from as many elements. */
#define LOAD(T, Accumulator, from)                                                                 \
  (sizeof(T) == sizeof(Accumulator) ? load_##Accumulator(from)                                     \
                                    : (v##Accumulator)load_widened((const f32 *)(from)))

/* A head is the leading whole vectors of a row, and a block those of COLUMN_BLOCK rows. Both return
 * how many columns they folded, which for a head is none if it must keep a NaN. */
#define VECTORS(name, T, Accumulator, OP, seeks_nan)                                               \
  enum { name##_##T##_has_lanes = true };                                                          \
  NXS_ACROSS_LANES(name##_##T##_lanes, Accumulator, Accumulator, VECTOR_##OP(Accumulator, a, b))   \
  NXS_INLINE int64_t name##_##T##_head(Accumulator *accumulator, const T *row, int64_t columns) {  \
    const int64_t lanes = sizeof(v##Accumulator) / sizeof(Accumulator);                            \
    if (columns < lanes) return 0;                                                                 \
    v##Accumulator part[4] = {LOAD(T, Accumulator, row)};                                          \
    vu64 nan = (vu64)(part[0] != part[0]);                                                         \
    bool wide = columns >= 4 * lanes;                                                              \
    int64_t c = wide ? 4 * lanes : lanes;                                                          \
    for (int64_t i = 1; i < 4 && wide; i++) {                                                      \
      part[i] = LOAD(T, Accumulator, row + i * lanes);                                             \
      nan |= (vu64)(part[i] != part[i]);                                                           \
    }                                                                                              \
    for (; c + 4 * lanes <= columns; c += 4 * lanes) {                                             \
      NXS_UNROLL                                                                                   \
      for (int64_t i = 0; i < 4; i++) {                                                            \
        v##Accumulator next = LOAD(T, Accumulator, row + c + i * lanes);                           \
        nan |= (vu64)(next != next);                                                               \
        part[i] = VECTOR_##OP(Accumulator, part[i], next);                                         \
      }                                                                                            \
    }                                                                                              \
    for (; c + lanes <= columns; c += lanes) {                                                     \
      v##Accumulator next = LOAD(T, Accumulator, row + c);                                         \
      nan |= (vu64)(next != next);                                                                 \
      part[0] = VECTOR_##OP(Accumulator, part[0], next);                                           \
    }                                                                                              \
    if ((seeks_nan) && any_lane(nan)) return 0;                                                    \
    if (wide)                                                                                      \
      part[0] = VECTOR_##OP(Accumulator, VECTOR_##OP(Accumulator, part[0], part[1]),               \
                            VECTOR_##OP(Accumulator, part[2], part[3]));                           \
    Accumulator folded = name##_##T##_lanes(part[0]);                                              \
    *accumulator = OP(*accumulator, folded);                                                       \
    return c;                                                                                      \
  }                                                                                                \
  NXS_INLINE int64_t name##_##T##_block(Accumulator *accumulators, const T *x, int64_t apart,      \
                                        int64_t columns) {                                         \
    const int64_t lanes = sizeof(v##Accumulator) / sizeof(Accumulator);                            \
    for (int64_t c = 0; c + lanes <= columns; c += lanes) {                                        \
      v##Accumulator part = LOAD(T, Accumulator, x + c);                                           \
      NXS_UNROLL                                                                                   \
      for (int64_t i = 1; i <= COLUMN_BLOCK; i++) {                                                \
        v##Accumulator a = i < COLUMN_BLOCK ? part : load_##Accumulator(accumulators + c);         \
        v##Accumulator b = i < COLUMN_BLOCK ? LOAD(T, Accumulator, x + i * apart + c) : part;      \
        part = (seeks_nan) ? KEEPING_NAN(Accumulator, a, VECTOR_##OP(Accumulator, a, b))           \
                           : VECTOR_##OP(Accumulator, a, b);                                       \
      }                                                                                            \
      store_##Accumulator(accumulators + c, part);                                                 \
    }                                                                                              \
    return columns / lanes * lanes;                                                                \
  }

/* Down columns, the compiler vectorises the loops of single factors. */
#define FACTORS(name, T, Accumulator, OP, seeks_nan)                                               \
  enum { name##_##T##_has_lanes = false };                                                         \
  NXS_INLINE int64_t name##_##T##_head(Accumulator *accumulator, const T *row, int64_t columns) {  \
    return sizeof(Accumulator) == sizeof(f64)                                                      \
               ? multiply_reals((f64 *)accumulator, row, columns, sizeof(T))                       \
               : multiply_pairs((c128 *)accumulator, row, columns, sizeof(T) / 2);                 \
  }                                                                                                \
  NXS_INLINE int64_t name##_##T##_block(const Accumulator *accumulators NXS_UNUSED,                \
                                        const T *x NXS_UNUSED, int64_t apart NXS_UNUSED,           \
                                        int64_t columns NXS_UNUSED) {                              \
    return 0;                                                                                      \
  }

/* A sum of complex numbers is one of twice as many reals, which take turns in the lanes. */
#define PAIRS(name, T, Accumulator, OP, seeks_nan)                                                 \
  enum { name##_##T##_has_lanes = true };                                                          \
  NXS_INLINE int64_t add_##T##_head(c128 *accumulator, const T *row, int64_t columns) {            \
    enum { LANES = sizeof(vf64) / sizeof(c128) };                                                  \
    vf64 part[4] = {0};                                                                            \
    int64_t c = 0;                                                                                 \
    for (; c + 4 * (int64_t)LANES <= columns; c += 4 * (int64_t)LANES) {                           \
      NXS_UNROLL                                                                                   \
      for (int64_t i = 0; i < 4; i++)                                                              \
        part[i] += LOAD(PART_OF_##T, f64, row + c + i * LANES);                                    \
    }                                                                                              \
    vf64 sum = (part[0] + part[1]) + (part[2] + part[3]);                                          \
    for (int i = 0; i < 2 * LANES; i++)                                                            \
      ((f64 *)accumulator)[i % 2] += sum[i];                                                       \
    return c;                                                                                      \
  }                                                                                                \
  NXS_INLINE int64_t add_##T##_block(c128 *accumulators, const T *x, int64_t apart,                \
                                     int64_t columns) {                                            \
    return BLOCK_OF_##T((f64 *)accumulators, (const PART_OF_##T *)x, 2 * apart, 2 * columns) / 2;  \
  }
#define PART_OF_c64 f32
#define PART_OF_c128 f64
#define BLOCK_OF_c64 add_f32_block
#define BLOCK_OF_c128 add_f64_block

#define REDUCTION(name, T, Accumulator, OP, identity, HEAD, seeks_nan)                             \
  HEAD(name, T, Accumulator, OP, seeks_nan)                                                        \
  static void name##_##T##_start(void *accumulators, int64_t count) {                              \
    for (int64_t i = 0; i < count; i++)                                                            \
      ((Accumulator *)accumulators)[i] = (identity);                                               \
  }                                                                                                \
  static void name##_##T##_rows(void *accumulators, const nxs_matrix_view *values, int64_t rows,   \
                                int64_t columns) {                                                 \
    const T *row = (const T *)values->data;                                                        \
    for (int64_t r = 0, step = values->row; r < rows; r++) {                                       \
      Accumulator accumulator = ((Accumulator *)accumulators)[r];                                  \
      int64_t c = rows >= FEW || columns >= FEW                                                    \
                      ? name##_##T##_head(&accumulator, row + r * step, columns)                   \
                      : 0;                                                                         \
      for (; c < columns; c++)                                                                     \
        accumulator = OP(accumulator, row[r * step + c]);                                          \
      ((Accumulator *)accumulators)[r] = accumulator;                                              \
    }                                                                                              \
  }                                                                                                \
  static void name##_##T##_down(void *restrict accumulators, const nxs_matrix_view *values,        \
                                int64_t rows, int64_t columns) {                                   \
    const T *restrict x = (const T *)values->data;                                                 \
    int64_t step = values->row, blocks = rows >= FEW ? rows / COLUMN_BLOCK : 0;                    \
    for (int64_t r = 0; r < blocks; r++)                                                           \
      for (int64_t first = 0, piece = PIECE_BYTES / sizeof(T); first < columns; first += piece) {  \
        for (int64_t i = 0; i < COLUMN_BLOCK && columns >= piece; i++)                             \
          fetch_later_piece(x + (r + i * blocks) * step + first);                                  \
        int64_t end = nxs_min(columns, first + piece);                                             \
        int64_t c = first + name##_##T##_block((Accumulator *)accumulators + first,                \
                                               x + r * step + first, blocks * step, end - first);  \
        for (; c < end; c++) {                                                                     \
          Accumulator part = x[r * step + c];                                                      \
          NXS_UNROLL                                                                               \
          for (int64_t i = 1; i < COLUMN_BLOCK; i++) {                                             \
            Accumulator next = x[(r + i * blocks) * step + c];                                     \
            part = OP(part, next);                                                                 \
          }                                                                                        \
          Accumulator accumulator = ((Accumulator *)accumulators)[c];                              \
          ((Accumulator *)accumulators)[c] = OP(accumulator, part);                                \
        }                                                                                          \
      }                                                                                            \
    for (int64_t r = blocks * COLUMN_BLOCK; r < rows; r++)                                         \
      for (int64_t c = 0; c < columns; c++) {                                                      \
        Accumulator accumulator = ((Accumulator *)accumulators)[c], next = x[r * step + c];        \
        ((Accumulator *)accumulators)[c] = OP(accumulator, next);                                  \
      }                                                                                            \
  }                                                                                                \
  static void name##_##T##_columns(void *accumulators, const nxs_matrix_view *values,              \
                                   int64_t rows, int64_t columns) {                                \
    nxs_matrix_view rest = *values;                                                                \
    if (name##_##T##_has_lanes && columns < JOINED && rest.row == columns && rows >= FEW) {        \
      Accumulator parts[JOINED * JOINED], *totals = accumulators;                                  \
      name##_##T##_start(parts, (int64_t)JOINED *JOINED);                                          \
      name##_##T##_down(parts, &(nxs_matrix_view){rest.data, JOINED * columns, 1}, rows / JOINED,  \
                        JOINED * columns);                                                         \
      for (int64_t r = 0; r < JOINED; r++)                                                         \
        for (int64_t c = 0; c < columns; c++)                                                      \
          totals[c] = OP(totals[c], parts[r * columns + c]);                                       \
      rest.data += (rows - rows % JOINED) * columns * (int64_t)sizeof(T);                          \
      rows %= JOINED;                                                                              \
    }                                                                                              \
    name##_##T##_down(accumulators, &rest, rows, columns);                                         \
  }                                                                                                \
  static void name##_##T##_finish(const nxs_matrix_view *to, const void *accumulators,             \
                                  int64_t rows, int64_t columns) {                                 \
    const Accumulator *restrict from = accumulators;                                               \
    int64_t step = columns == 1 ? to->row : to->column, length = columns == 1 ? rows : columns;    \
    for (int64_t r = 0; r < (columns == 1 ? 1 : rows); r++, from += length) {                      \
      T *restrict line = (T *)to->data + r * to->row;                                              \
      for (int64_t c = 0; step == 1 && c < length; c++)                                            \
        line[c] = (T)from[c];                                                                      \
      for (int64_t c = 0; step != 1 && c < length; c++)                                            \
        line[c * step] = (T)from[c];                                                               \
    }                                                                                              \
  }

#define RING_REDUCTIONS(T, Accumulator, SUM_HEAD, PRODUCT_HEAD)                                    \
  REDUCTION(add, T, Accumulator, ADD, 0, SUM_HEAD, false)                                          \
  REDUCTION(multiply, T, Accumulator, MULTIPLY, 1, PRODUCT_HEAD, false)
#define ORDER_REDUCTIONS(T, lowest, highest)                                                       \
  REDUCTION(max, T, T, MAX, lowest, VECTORS, true)                                                 \
  REDUCTION(min, T, T, MIN, highest, VECTORS, true)
#define BIT_REDUCTIONS(T)                                                                          \
  REDUCTION(and, T, T, AND, ~(T)0, VECTORS, false)                                                 \
  REDUCTION(or, T, T, OR, 0, VECTORS, false)                                                       \
  REDUCTION(xor, T, T, XOR, 0, VECTORS, false)

BIT_REDUCTIONS(u32)
BIT_REDUCTIONS(u64)
RING_REDUCTIONS(f32, f64, VECTORS, FACTORS)
RING_REDUCTIONS(f64, f64, VECTORS, FACTORS)
RING_REDUCTIONS(u32, u32, VECTORS, VECTORS)
RING_REDUCTIONS(u64, u64, VECTORS, VECTORS)
RING_REDUCTIONS(c64, c128, PAIRS, FACTORS)
RING_REDUCTIONS(c128, c128, PAIRS, FACTORS)
ORDER_REDUCTIONS(f32, -INFINITY, INFINITY)
ORDER_REDUCTIONS(f64, -INFINITY, INFINITY)
ORDER_REDUCTIONS(s32, INT32_MIN, INT32_MAX)
ORDER_REDUCTIONS(s64, INT64_MIN, INT64_MAX)
ORDER_REDUCTIONS(u32, 0, UINT32_MAX)
ORDER_REDUCTIONS(u64, 0, UINT64_MAX)

#define ENTRY(name, T)                                                                             \
  { name##_##T##_start, name##_##T##_rows, name##_##T##_columns, name##_##T##_finish }
#define FLOATS(name) [NXS_F32] = ENTRY(name, f32), [NXS_F64] = ENTRY(name, f64)
#define UNSIGNED(name) [NXS_U32] = ENTRY(name, u32), [NXS_U64] = ENTRY(name, u64)
#define SIGNLESS(name) UNSIGNED(name), [NXS_S32] = ENTRY(name, u32), [NXS_S64] = ENTRY(name, u64)
#define RING(name)                                                                                 \
  FLOATS(name), SIGNLESS(name), [NXS_C64] = ENTRY(name, c64), [NXS_C128] = ENTRY(name, c128)
#define ORDERED(name)                                                                              \
  FLOATS(name), UNSIGNED(name), [NXS_S32] = ENTRY(name, s32), [NXS_S64] = ENTRY(name, s64)

const nxs_reduction_kernels NXS_FOR_ISA(nxs_reductions) = {{
    [NXS_ADD] = {RING(add)},
    [NXS_MULTIPLY] = {RING(multiply)},
    [NXS_MAX] = {ORDERED(max)},
    [NXS_MIN] = {ORDERED(min)},
    [NXS_BITWISE_AND] = {SIGNLESS(and)},
    [NXS_BITWISE_OR] = {SIGNLESS(or)},
    [NXS_BITWISE_XOR] = {SIGNLESS(xor)},
}};
