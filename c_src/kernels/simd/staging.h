/* Copies a matrix of any strides to rows of whole f32 vectors, for attention. */
#ifndef NXS_SIMD_STAGING_H
#define NXS_SIMD_STAGING_H

#include "kernels/attention/tiles.h"
#include "kernels/simd/squares.h"
#include "kernels/simd/widen.h"

enum { LANES = NXS_VECTOR_BYTES / sizeof(float) };

NXS_INLINE void transpose_square(f32 *to, int64_t to_row, const f32 *from, int64_t from_row) {
  int64_t row[LANES];
  NXS_UNROLL
  for (int i = 0; i < LANES; i++)
    row[i] = i * from_row;
  NXS_UNROLL
  for (int64_t column = 0; column < LANES; column += 4)
    transpose_squares_32((char *)(to + column * to_row), to_row * (int64_t)sizeof *to,
                         (const char *)(from + column), row);
}

NXS_INLINE int64_t width_of(nxs_type type) {
  return type == NXS_F32 ? 4 : type == NXS_U8 ? 1 : 2;
}

NXS_INLINE vf32 read_dense(const char *from, nxs_type type) {
  switch (type) {
  case NXS_F32: return load_f32(from);
  case NXS_F16: return read_f16((const u16 *)from);
  case NXS_BF16: return read_bf16((const u16 *)from);
  default: return read_u8((const u8 *)from);
  }
}

/* Up to a vector of elements, which are `step` apart. */
NXS_INLINE vf32 read_some(const char *from, int64_t step, int64_t count, nxs_type type) {
  if (step == 1 && count >= LANES) return read_dense(from, type);
  if (step == 1 && type == NXS_F32) return load_first_f32((const f32 *)from, count);
  char dense[NXS_VECTOR_BYTES] = {0};
  for (int64_t i = 0; i < nxs_min(count, LANES); i++)
    memcpy(dense + i * width_of(type), from + i * step * width_of(type), (size_t)width_of(type));
  return read_dense(dense, type);
}

NXS_INLINE void stage_by_rows(float *to, int64_t to_row, nxs_typed_matrix from, int64_t rows,
                              int64_t columns, nxs_type type) {
  int64_t dense = from.column == 1 ? columns / LANES * LANES : 0;
  for (int64_t r = 0; r < rows; r++, to += to_row) {
    const char *row = from.data + r * from.row * width_of(type);
    for (int64_t c = 0; c < dense; c += LANES)
      store_f32(to + c, read_dense(row + c * width_of(type), type));
    for (int64_t c = dense; c < columns; c += LANES)
      store_f32(to + c,
                read_some(row + c * from.column * width_of(type), from.column, columns - c, type));
  }
}

NXS_INLINE void stage_by_columns(float *to, int64_t to_row, nxs_typed_matrix from, int64_t rows,
                                 int64_t columns, nxs_type type) {
  for (int64_t c = 0; c < columns; c += LANES)
    for (int64_t r = 0; r < rows; r += LANES) {
      const char *corner = from.data + (r + c * from.column) * width_of(type);
      if (type == NXS_F32 && r + LANES <= rows && c + LANES <= columns) {
        transpose_square(to + r * to_row + c, to_row, (const f32 *)corner, from.column);
        continue;
      }
      float square[LANES * LANES];
      for (int64_t i = 0; i < LANES; i++)
        store_f32(square + i * LANES,
                  c + i < columns
                      ? read_some(corner + i * from.column * width_of(type), 1, rows - r, type)
                      : splat_f32(0));
      transpose_square(to + r * to_row + c, to_row, square, LANES);
    }
}

NXS_INLINE void stage_as(float *to, int64_t to_row, nxs_typed_matrix from, int64_t rows,
                         int64_t columns, nxs_type type) {
  if (from.row == 1 && from.column != 1 && rows > 1) {
    stage_by_columns(to, to_row, from, rows, columns, type);
  } else {
    stage_by_rows(to, to_row, from, rows, columns, type);
  }
}

static void stage(float *to, int64_t to_row, const nxs_typed_matrix *from, int64_t rows,
                  int64_t columns) {
  switch (from->type) {
  case NXS_F32: stage_as(to, to_row, *from, rows, columns, NXS_F32); break;
  case NXS_F16: stage_as(to, to_row, *from, rows, columns, NXS_F16); break;
  case NXS_BF16: stage_as(to, to_row, *from, rows, columns, NXS_BF16); break;
  default: stage_as(to, to_row, *from, rows, columns, NXS_U8); break;
  }
}

#endif
