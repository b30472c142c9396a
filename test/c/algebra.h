/* Matrix arithmetic, for checking a factorisation by its defining properties. */
#ifndef NXS_TEST_ALGEBRA_H
#define NXS_TEST_ALGEBRA_H

#include <float.h>

#include "kernels/blas/blas.h"
#include "routines.h"

#define SOLVE(name, ...) CHECK(run_routine(name, (matrix[NXS_MAX_CORES]){__VA_ARGS__}, NULL))

static inline matrix zeros(nxs_type type, int64_t rows, int64_t columns) {
  matrix m = new_matrix(type, rows, columns);
  memset(m.data, 0, bytes_of(m));
  return m;
}

static inline matrix plus_diagonal(matrix a, double x) {
  for (int64_t i = 0; i < a.rows; i++)
    put(a, i, i, at(a, i, i) + x);
  return a;
}

static inline matrix flipped(matrix a, bool conjugate) {
  matrix b = new_matrix(a.type, a.columns, a.rows);
  for (int64_t i = 0; i < a.rows; i++)
    for (int64_t j = 0; j < a.columns; j++)
      put(b, j, i, conjugate ? conj(at(a, i, j)) : at(a, i, j));
  return b;
}

static inline matrix product(matrix a, matrix b) {
  matrix c = new_matrix(a.type, a.rows, b.columns);
  nxs_matmul whole = {{a.data, a.columns, 1},
                      {b.data, b.columns, 1},
                      {c.data, c.columns, 1},
                      c.rows,
                      c.columns,
                      a.columns,
                      false};
  if (nxs_blas()->found) {
    nxs_blas_multiply(&whole, a.type);
  } else {
    nxs_isa_at(0)->plain_matmul->multiply[a.type](&whole);
  }
  return c;
}

static inline matrix diagonal(nxs_type type, matrix values, int64_t columns) {
  matrix d = zeros(type, values.columns, columns);
  for (int64_t i = 0; i < values.columns; i++)
    put(d, i, i, at(values, 0, i));
  return d;
}

/* A copy with `fill` above the diagonal, or below it. */
static inline matrix triangle(matrix a, bool lower, double fill) {
  matrix b = new_matrix(a.type, a.rows, a.columns);
  for (int64_t i = 0; i < a.rows; i++)
    for (int64_t j = 0; j < a.columns; j++)
      put(b, i, j, (lower ? j > i : j < i) ? fill : at(a, i, j));
  return b;
}

static inline bool is_triangular(matrix a, bool lower) {
  return !memcmp(a.data, triangle(a, lower, 0).data, bytes_of(a));
}

/* Within a backward stable method's error, relative to the largest element. */
static inline bool near(matrix got, matrix expected) {
  double eps = nxs_real_type(got.type) == NXS_F32 ? FLT_EPSILON : DBL_EPSILON, largest = 1;
  for (int64_t i = 0; i < got.rows * got.columns; i++)
    largest = fmax(largest, cabs(at(expected, 0, i)));
  double bound = 8 * eps * (double)(got.rows + got.columns) * largest;
  for (int64_t i = 0; i < got.rows * got.columns; i++)
    if (!(cabs(at(got, 0, i) - at(expected, 0, i)) <= bound)) return false;
  return true;
}

static inline bool has_orthonormal_columns(matrix q) {
  return near(product(flipped(q, true), q), plus_diagonal(zeros(q.type, q.columns, q.columns), 1));
}

#endif
