#include "kernels/batched.h"

#include <float.h>
#include <math.h>

#include "kernels/simd/squares.h"

#define NAMED(name) NXS_PASTE(name, T)

/* Jacobi's methods converge quadratically, and seldom take a third of these. */
enum { MOST_SWEEPS = 30 };

/* The inverse of transpose_squares_32, for rows that start `at` elements from `to`. */
NXS_INLINE void store_squares_f32(char *to, const int64_t *at, const char *from) {
  enum { BYTES = NXS_VECTOR_BYTES };
  vf32 a = load_f32(from), b = load_f32(from + BYTES);
  vf32 c = load_f32(from + 2 * (int64_t)BYTES), d = load_f32(from + 3 * (int64_t)BYTES);
  char rows[4][BYTES];
  store_interleaved(rows[0], BYTES, LOW_32(a, b), LOW_32(c, d));
  store_interleaved(rows[2], BYTES, HIGH_32(a, b), HIGH_32(c, d));
  NXS_UNROLL
  for (int64_t i = 0; i < BYTES / 4; i++)
    memcpy(to + at[i] * 4, rows[i % 4] + i / 4 * 16, 16);
}

NXS_INLINE void store_squares_f64(char *to, const int64_t *at, const char *from) {
  enum { BYTES = NXS_VECTOR_BYTES };
  char rows[2][BYTES];
  store_interleaved(rows[0], BYTES, load_f32(from), load_f32(from + BYTES));
  NXS_UNROLL
  for (int64_t i = 0; i < BYTES / 8; i++)
    memcpy(to + at[i] * 8, rows[i % 2] + i / 2 * 16, 16);
}

/* The CPU cannot foresee a short run for each lane, so if members lie side by side, those after the
 * next are fetched. */
NXS_INLINE void fetch_later(const char *first, int64_t step, int64_t bytes, int64_t lanes) {
  for (int64_t at = 0; step == bytes && at < lanes * step; at += NXS_ALIGNMENT)
    nxs_fetch(first + 2 * lanes * step + at);
}

#define T f32
#define MASK vs32
#define BITS vu32
#define EPSILON FLT_EPSILON
#define TINY (FLT_MIN / FLT_EPSILON)
#define LOAD_SQUARES transpose_squares_32
#include "kernels/simd/batched.h"

#define T f64
#define MASK vs64
#define BITS vu64
#define EPSILON DBL_EPSILON
#define TINY (DBL_MIN / DBL_EPSILON)
#define LOAD_SQUARES transpose_squares_64
#include "kernels/simd/batched.h"

#define KERNELS(T)                                                                                 \
  {                                                                                                \
    sizeof(v##T) / sizeof(T),                                                                      \
        {[NXS_BATCHED_CHOLESKY] = cholesky_##T,                                                    \
         [NXS_BATCHED_DETERMINANT] = determinant_##T,                                              \
         [NXS_BATCHED_EIGH] = eigh_##T,                                                            \
         [NXS_BATCHED_LU] = lu_##T,                                                                \
         [NXS_BATCHED_QR] = qr_##T,                                                                \
         [NXS_BATCHED_SOLVE] = solve_##T,                                                          \
         [NXS_BATCHED_SVD] = svd_##T,                                                              \
         [NXS_BATCHED_TRIANGULAR_SOLVE] = triangular_solve_##T},                                   \
        multiply_##T                                                                               \
  }

const nxs_batched_kernels NXS_FOR_ISA(nxs_batched) = {KERNELS(f32), KERNELS(f64)};
