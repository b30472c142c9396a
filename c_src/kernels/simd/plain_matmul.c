/* Matmuls for what BLAS lacks or does badly: integers, tiny matrices and inner products. */
#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/simd/vector.h"

enum { STRIP = 64, SIDE = 4 };

#define MATMUL(T, Accumulator)                                                                     \
  static Accumulator inner_##T(const T *a, int64_t a_step, const T *b, int64_t b_step,             \
                               int64_t count) {                                                    \
    Accumulator accumulator = 0;                                                                   \
    if (a_step == 1 && b_step == 1) {                                                              \
      for (int64_t k = 0; k < count; k++)                                                          \
        accumulator += (Accumulator)a[k] * b[k];                                                   \
    } else {                                                                                       \
      for (int64_t k = 0; k < count; k++)                                                          \
        accumulator += (Accumulator)a[k * a_step] * b[k * b_step];                                 \
    }                                                                                              \
    return accumulator;                                                                            \
  }                                                                                                \
  static void strip_##T(const nxs_matmul *p, const T *a, const T *b, T *c, int64_t count) {        \
    Accumulator accumulators[STRIP];                                                               \
    for (int64_t j = 0; j < count; j++)                                                            \
      accumulators[j] = p->accumulate ? c[j * p->c.column] : 0;                                    \
    if (p->b.column == 1 && count >= 4) {                                                          \
      for (int64_t k = 0; k < p->k; k++)                                                           \
        for (int64_t j = 0; j < count; j++)                                                        \
          accumulators[j] += (Accumulator)a[k * p->a.column] * b[k * p->b.row + j];                \
    } else {                                                                                       \
      for (int64_t j = 0; j < count; j++)                                                          \
        accumulators[j] += inner_##T(a, p->a.column, b + j * p->b.column, p->b.row, p->k);         \
    }                                                                                              \
    for (int64_t j = 0; j < count; j++)                                                            \
      c[j * p->c.column] = (T)accumulators[j];                                                     \
  }                                                                                                \
  static void multiply_##T(const nxs_matmul *p) {                                                  \
    for (int64_t j = 0; j < p->n; j += STRIP)                                                      \
      for (int64_t i = 0; i < p->m; i++)                                                           \
        strip_##T(p, (const T *)p->a.data + i * p->a.row, (const T *)p->b.data + j * p->b.column,  \
                  (T *)p->c.data + i * p->c.row + j * p->c.column,                                 \
                  p->n - j < STRIP ? p->n - j : STRIP);                                            \
  }

/* Four rows of four columns at a time, with the same sums. The last of each may be done twice. */
#define IN_SQUARES(T)                                                                              \
  NXS_INLINE void squares_##T(nxs_matmul p, int64_t across) {                                      \
    typedef f64 four __attribute__((vector_size(SIDE * sizeof(f64))));                             \
    for (int64_t row = 0; row < p.m; row += SIDE)                                                  \
      for (int64_t column = 0; column < p.n; column += SIDE) {                                     \
        int64_t j = nxs_min(column, p.n - SIDE), i[SIDE];                                          \
        four sum[SIDE] = {{0}};                                                                    \
        NXS_UNROLL for (int r = 0; r < SIDE; r++) i[r] = nxs_min(row + r, p.m - 1);                \
        for (int64_t k = 0; k < p.k; k++) {                                                        \
          const T *a = (const T *)p.a.data + k * p.a.column;                                       \
          const T *b = (const T *)p.b.data + k * p.b.row + j * across;                             \
          four right = {b[0], b[across], b[2 * across], b[3 * across]};                            \
          NXS_UNROLL for (int r = 0; r < SIDE; r++) sum[r] += (f64)a[i[r] * p.a.row] * right;      \
        }                                                                                          \
        NXS_UNROLL for (int r = 0; r < SIDE; r++) {                                                \
          T *c = (T *)p.c.data + i[r] * p.c.row + j * p.c.column;                                  \
          if (p.c.column == 1) {                                                                   \
            NXS_UNROLL for (int at = 0; at < SIDE; at++) c[at] = (T)sum[r][at];                    \
          } else {                                                                                 \
            NXS_UNROLL for (int at = 0; at < SIDE; at++) c[at * p.c.column] = (T)sum[r][at];       \
          }                                                                                        \
        }                                                                                          \
      }                                                                                            \
  }                                                                                                \
  static void multiply_floats_##T(const nxs_matmul *p) {                                           \
    nxs_matmul wide = p->n >= SIDE ? *p : transposed(p);                                           \
    if (wide.n < SIDE || p->accumulate) {                                                          \
      multiply_##T(p);                                                                             \
    } else if (wide.b.column == 1) {                                                               \
      squares_##T(wide, 1);                                                                        \
    } else {                                                                                       \
      squares_##T(wide, wide.b.column);                                                            \
    }                                                                                              \
  }

static nxs_matrix_view turned(nxs_matrix_view x) {
  return (nxs_matrix_view){x.data, x.column, x.row};
}

static nxs_matmul transposed(const nxs_matmul *p) {
  return (nxs_matmul){turned(p->b), turned(p->a), turned(p->c), p->n, p->m, p->k, p->accumulate};
}

MATMUL(f32, f64)
MATMUL(f64, f64)
MATMUL(u32, u32)
MATMUL(u64, u64)
MATMUL(c64, c128)
MATMUL(c128, c128)
IN_SQUARES(f32)
IN_SQUARES(f64)

const nxs_plain_matmul_kernels NXS_FOR_ISA(nxs_plain_matmul) = {{
    [NXS_F32] = multiply_floats_f32,
    [NXS_F64] = multiply_floats_f64,
    [NXS_S32] = multiply_u32,
    [NXS_S64] = multiply_u64,
    [NXS_U32] = multiply_u32,
    [NXS_U64] = multiply_u64,
    [NXS_C64] = multiply_c64,
    [NXS_C128] = multiply_c128,
}};
