/* Strided copies. The common strides get loops of their own, which the compiler vectorises. */
#include "base/inline.h"
#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/simd/channels.h"
#include "kernels/simd/runs.h"
#include "kernels/simd/squares.h"

typedef struct {
  u64 low, high;
} u128;

/* Rows of fewer columns are not worth a loop each. */
enum { FEW_COLUMNS = 8, ROWS_IN_CACHE = 512, SHORT_ROW_BYTES = 512 };

#define STRIDED(step, assign, To)                                                                  \
  if (to_step == 1 && from_step == (step)) {                                                       \
    for (int64_t c = 0; c < columns; c++)                                                          \
      assign(target[c], source[(step)*c], To);                                                     \
    continue;                                                                                      \
  }
#define FEW_STRIDES(assign, To) STRIDED(1, assign, To) STRIDED(0, assign, To)
#define MORE_STRIDES(assign, To)                                                                   \
  FEW_STRIDES(assign, To) STRIDED(2, assign, To) STRIDED(-1, assign, To)
/* Those of one channel of pixels or points. */
#define ALL_STRIDES(assign, To)                                                                    \
  MORE_STRIDES(assign, To) STRIDED(3, assign, To) STRIDED(4, assign, To)

#define BY_ROWS(name, To, From, assign, STRIDES)                                                   \
  static void name(const nxs_matrix_view *to, const nxs_matrix_view *from, int64_t rows,           \
                   int64_t columns) {                                                              \
    int64_t to_step = to->column, from_step = from->column;                                        \
    for (int64_t r = 0; r < rows; r++) {                                                           \
      To *restrict target = (To *)to->data + r * to->row;                                          \
      const From *restrict source = (const From *)from->data + r * from->row;                      \
      STRIDES(assign, To)                                                                          \
      for (int64_t c = 0; c < columns; c++)                                                        \
        assign(target[c * to_step], source[c * from_step], To);                                    \
    }                                                                                              \
  }

#define INTERLEAVED(count, To)                                                                     \
  if (columns == (count) && to->row == (count) && to->column == 1 && from->row == 1) {             \
    for (int64_t r = 0, apart = from->column; r < rows; r++)                                       \
      for (int64_t c = 0; c < (count); c++)                                                        \
        target[(count)*r + c] = (To)source[c * apart + r];                                         \
    return;                                                                                        \
  }
#define INTERLEAVES(To) INTERLEAVED(2, To) INTERLEAVED(3, To) INTERLEAVED(4, To)
#define DOES_NOT_INTERLEAVE(To)

NXS_INLINE void copy_rows_by(nxs_matrix_view to, nxs_matrix_view from, int64_t rows, int64_t bytes,
                             int64_t width) {
  for (int64_t r = 0; r < rows; r++)
    copy_run(to.data + r * to.row, from.data + r * from.row, bytes, width);
}

/* Returns whether the rows are short and dense, and were copied. */
static bool copy_short_rows(nxs_matrix_view to, nxs_matrix_view from, int64_t rows, int64_t columns,
                            int64_t size) {
  int64_t bytes = columns * size;
  if (to.column != 1 || from.column != 1 || columns < 2 || bytes > SHORT_ROW_BYTES) return false;
  to.row *= size;
  from.row *= size;
  NXS_FOR_RUN_WIDTH(bytes, NXS_VECTOR_BYTES, copy_rows_by(to, from, rows, bytes, width));
  return true;
}

/* A narrow matrix goes a column at a time, unless its columns can be zipped in vectors. */
#define MOVE(name, To, From, STRIDES, INTERLEAVING)                                                \
  BY_ROWS(name##_by_rows, To, From, CAST, STRIDES)                                                 \
  static void name##_by_columns(const nxs_matrix_view *to, const nxs_matrix_view *from,            \
                                int64_t rows, int64_t columns, To *restrict target,                \
                                const From *restrict source) {                                     \
    INTERLEAVING(To)                                                                               \
    for (int64_t r = 0; r < rows; r += ROWS_IN_CACHE)                                              \
      name##_by_rows(                                                                              \
          &(nxs_matrix_view){(char *)(target + r * to->row), to->column, to->row},                 \
          &(nxs_matrix_view){(char *)(source + r * from->row), from->column, from->row}, columns,  \
          nxs_min(ROWS_IN_CACHE, rows - r));                                                       \
  }                                                                                                \
  static void name(const nxs_matrix_view *to, const nxs_matrix_view *from, int64_t rows,           \
                   int64_t columns) {                                                              \
    if (sizeof(To) == sizeof(From) && (copy_channels(to, from, rows, columns, sizeof(To)) ||       \
                                       copy_short_rows(*to, *from, rows, columns, sizeof(To))))    \
      return;                                                                                      \
    if (columns < FEW_COLUMNS && rows > FEW_COLUMNS) {                                             \
      name##_by_columns(to, from, rows, columns, (To *)to->data, (const From *)from->data);        \
    } else {                                                                                       \
      name##_by_rows(to, from, rows, columns);                                                     \
    }                                                                                              \
  }

#define COPY(target, source, To) (target) = (source)
#define CAST(target, source, To) (target) = (To)(source)
#define ADD(target, source, To) (target) += (source)

MOVE(plain_8, u8, u8, ALL_STRIDES, INTERLEAVES)
MOVE(plain_16, u16, u16, MORE_STRIDES, DOES_NOT_INTERLEAVE)
MOVE(plain_32, u32, u32, ALL_STRIDES, INTERLEAVES)
MOVE(plain_64, u64, u64, ALL_STRIDES, INTERLEAVES)
MOVE(widen_s8, s32, s8, MORE_STRIDES, DOES_NOT_INTERLEAVE)
MOVE(widen_s16, s32, s16, MORE_STRIDES, DOES_NOT_INTERLEAVE)
MOVE(widen_u8, u32, u8, ALL_STRIDES, DOES_NOT_INTERLEAVE)
MOVE(widen_u16, u32, u16, MORE_STRIDES, DOES_NOT_INTERLEAVE)
MOVE(narrow_8, u8, u32, FEW_STRIDES, DOES_NOT_INTERLEAVE)
MOVE(narrow_16, u16, u32, FEW_STRIDES, DOES_NOT_INTERLEAVE)
BY_ROWS(copy_128, u128, u128, COPY, FEW_STRIDES)
BY_ROWS(add_f32, f32, f32, ADD, FEW_STRIDES)
BY_ROWS(add_f64, f64, f64, ADD, FEW_STRIDES)
BY_ROWS(add_u32, u32, u32, ADD, FEW_STRIDES)
BY_ROWS(add_u64, u64, u64, ADD, FEW_STRIDES)
BY_ROWS(add_c64, c64, c64, ADD, FEW_STRIDES)
BY_ROWS(add_c128, c128, c128, ADD, FEW_STRIDES)

/* Returns whether there are more columns than channels, and it copied them. */
static bool transpose_to_short_rows(const nxs_matrix_view *to, const nxs_matrix_view *from,
                                    int64_t rows, int64_t columns) {
  enum { WIDTH = 4, SIDE = 4, LANES = NXS_VECTOR_BYTES / WIDTH };
  if (columns <= SIDE || rows < LANES) return false;
  for (int64_t row = 0; row < rows; row += LANES)
    for (int64_t column = 0; column < columns; column += SIDE) {
      int64_t r = nxs_min(row, rows - LANES), c = nxs_min(column, columns - SIDE);
      transpose_to_pieces_32(to->data + (r * to->row + c) * WIDTH, to->row * WIDTH,
                             from->data + (c * from->column + r) * WIDTH, from->column * WIDTH);
    }
  return true;
}

/* Goes down a vector's worth of the source's rows at a time. The last squares overlap others. */
#define TRANSPOSING(bits)                                                                          \
  static void transpose_##bits(const nxs_matrix_view *to, const nxs_matrix_view *from,             \
                               int64_t rows, int64_t columns) {                                    \
    enum { WIDTH = (bits) / 8, SIDE = 16 / WIDTH, LANES = NXS_VECTOR_BYTES / WIDTH };              \
    if (rows < SIDE || columns < LANES) {                                                          \
      if (WIDTH != 4 || !transpose_to_short_rows(to, from, rows, columns))                         \
        plain_##bits(to, from, rows, columns);                                                     \
      return;                                                                                      \
    }                                                                                              \
    int64_t lines[LANES], to_row = to->row * WIDTH;                                                \
    for (int i = 0; i < LANES; i++)                                                                \
      lines[i] = i * from->column;                                                                 \
    for (int64_t column = 0; column < columns; column += LANES) {                                  \
      int64_t c = nxs_min(column, columns - LANES);                                                \
      char *target = to->data + c * WIDTH, *source = from->data + c * from->column * WIDTH;        \
      if (from->column == rows) fetch_next_chunk(source, rows *NXS_VECTOR_BYTES);                  \
      for (int64_t row = 0; row < rows; row += SIDE) {                                             \
        int64_t r = nxs_min(row, rows - SIDE);                                                     \
        transpose_squares_##bits(target + r * to_row, to_row, source + r * WIDTH, lines);          \
      }                                                                                            \
    }                                                                                              \
  }                                                                                                \
  static void copy_##bits(const nxs_matrix_view *to, const nxs_matrix_view *from, int64_t rows,    \
                          int64_t columns) {                                                       \
    if (to->column == 1 && from->row == 1 && from->column != 0 && from->column != 1) {             \
      transpose_##bits(to, from, rows, columns);                                                   \
    } else {                                                                                       \
      plain_##bits(to, from, rows, columns);                                                       \
    }                                                                                              \
  }

TRANSPOSING(8)
TRANSPOSING(16)
TRANSPOSING(32)
TRANSPOSING(64)

/* A bit for each of up to 64 offsets that is on this device. A branch on each would often be
 * mispredicted. */
static inline uint64_t present(const int64_t *offsets, int64_t count) {
  uint64_t bits = 0;
  for (int64_t i = 0; i < count; i++)
    bits |= (uint64_t)(offsets[i] != NXS_ELSEWHERE) << i;
  return bits;
}

#define PICK(name, T, statement)                                                                   \
  static inline void name##_one(T *mine, T *theirs) {                                              \
    statement;                                                                                     \
  }                                                                                                \
  static void name(char *line, int64_t step, char *table, const int64_t *offsets, int64_t count,   \
                   bool all_here) {                                                                \
    for (int64_t i = 0; all_here && i < count; i++)                                                \
      name##_one((T *)line + i * step, (T *)table + offsets[i]);                                   \
    for (int64_t first = 0; !all_here && first < count; first += 64)                               \
      for (uint64_t left = present(offsets + first, nxs_min(64, count - first)); left;             \
           left &= left - 1) {                                                                     \
        int64_t i = first + __builtin_ctzll(left);                                                 \
        name##_one((T *)line + i * step, (T *)table + offsets[i]);                                 \
      }                                                                                            \
  }
#define PICKS(bits)                                                                                \
  PICK(gather_##bits, u##bits, *mine = *theirs) PICK(put_##bits, u##bits, *theirs = *mine)
#define PUT_ADDING(T) PICK(put_adding_##T, T, *theirs += *mine)

PICKS(8)
PICKS(16)
PICKS(32)
PICKS(64)
PICKS(128)
PUT_ADDING(f32)
PUT_ADDING(f64)
PUT_ADDING(u32)
PUT_ADDING(u64)
PUT_ADDING(c64)
PUT_ADDING(c128)

NXS_INLINE bool add_indices_by(int64_t *restrict offsets, const s32 *restrict indices, int64_t step,
                               int64_t count, s32 stride, s32 last) {
  u32 largest = 0;
  for (int64_t i = 0; i < count; i++)
    largest = (u32)indices[i * step] > largest ? (u32)indices[i * step] : largest;
  if (largest > (u32)last) return false;
  for (int64_t i = 0; i < count; i++)
    offsets[i] += (int64_t)indices[i * step] * stride;
  return true;
}

/* Pairs of coordinates are the common case after single indices. */
static bool add_indices(int64_t *offsets, const void *indices, int64_t step, int64_t count,
                        s32 stride, s32 last) {
  return step == 1   ? add_indices_by(offsets, indices, 1, count, stride, last)
         : step == 2 ? add_indices_by(offsets, indices, 2, count, stride, last)
                     : add_indices_by(offsets, indices, step, count, stride, last);
}

/* Lines that it would only fill in part get plain stores. */
static void copy_non_temporal(char *to, const char *from, int64_t bytes) {
  int64_t done = nxs_min(bytes, (int64_t)(-(uintptr_t)to % NXS_ALIGNMENT));
  if (done) memcpy(to, from, (size_t)done);
  for (; done + NXS_ALIGNMENT <= bytes; done += NXS_ALIGNMENT)
    for (int64_t i = done; i < done + NXS_ALIGNMENT; i += NXS_VECTOR_BYTES)
      store_non_temporal(to + i, load_u32(from + i));
  if (done < bytes) memcpy(to + done, from + done, (size_t)(bytes - done));
}

static void store_fence(void) {
#ifdef NXS_X86
  _mm_sfence();
#endif
}

#define BY_BITS(bits, of_8, of_16)                                                                 \
  ((bits) <= 8    ? (of_8)                                                                         \
   : (bits) == 16 ? (of_16)                                                                        \
   : (bits) == 32 ? copy_32                                                                        \
   : (bits) == 64 ? copy_64                                                                        \
                  : copy_128)
#define COPY_OF(constant, name, family, bits) BY_BITS(bits, copy_8, copy_16),
#define TO_LANES(constant, name, family, bits)                                                     \
  NXS_##family == NXS_SIGNED ? BY_BITS(bits, widen_s8, widen_s16)                                  \
                             : BY_BITS(bits, widen_u8, widen_u16),
#define FROM_LANES(constant, name, family, bits) BY_BITS(bits, narrow_8, narrow_16),

#define BY_WIDTH(name)                                                                             \
  { name##_8, name##_16, name##_32, name##_64, name##_128 }
#define BY_COMPUTE_TYPE(name)                                                                      \
  {                                                                                                \
    [NXS_F32] = name##_f32, [NXS_F64] = name##_f64, [NXS_S32] = name##_u32,                        \
    [NXS_S64] = name##_u64, [NXS_U32] = name##_u32, [NXS_U64] = name##_u64,                        \
    [NXS_C64] = name##_c64, [NXS_C128] = name##_c128                                               \
  }

const nxs_move_kernels NXS_FOR_ISA(nxs_moves) = {
    .copy = {NXS_TYPES(COPY_OF)},
    .to_lanes = {NXS_TYPES(TO_LANES)},
    .from_lanes = {NXS_TYPES(FROM_LANES)},
    .runs = move_runs,
    .add_indices = add_indices,
    .copy_non_temporal = copy_non_temporal,
    .store_fence = store_fence,
    .add = BY_COMPUTE_TYPE(add),
    .gather = BY_WIDTH(gather),
    .put = BY_WIDTH(put),
    .put_adding = BY_COMPUTE_TYPE(put_adding),
};
