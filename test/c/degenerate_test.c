/* Linear algebra on matrices that are singular, badly scaled, or have repeated values. */
#include "algebra.h"

typedef enum { ZERO, CONSTANT, LOW_RANK, REPEATED, KINDS } kind;

static matrix scaled(matrix a, double factor) {
  matrix b = new_matrix(a.type, a.rows, a.columns);
  for (int64_t i = 0; i < a.rows * a.columns; i++)
    put(b, 0, i, at(a, 0, i) * factor);
  return b;
}

/* It is positive semidefinite. */
static matrix degenerate(nxs_type type, int64_t n, kind which) {
  matrix x = random_matrix(type, n, which == CONSTANT ? 1 : 3);
  for (int64_t i = 0; which <= CONSTANT && i < x.rows * x.columns; i++)
    put(x, 0, i, which == CONSTANT);
  return plus_diagonal(product(x, flipped(x, true)), which == REPEATED);
}

/* Relative to the 2-norm, which for these is about n times the largest element. */
static bool restores(matrix left, matrix values, matrix right, matrix a) {
  double shrink = 1 / sqrt((double)a.columns);
  matrix middle = diagonal(a.type, scaled(values, shrink), right.rows);
  return near(product(product(left, middle), right), scaled(a, shrink));
}

static void check_svd(matrix a, double scale, bool full) {
  int64_t m = a.rows, n = a.columns;
  matrix u = new_matrix(a.type, m, m), vt = new_matrix(a.type, full ? n : m, n);
  matrix s = new_matrix(nxs_real_type(a.type), 1, m);
  SOLVE("svd", u, s, vt, scaled(a, scale));
  CHECK(has_orthonormal_columns(u) && has_orthonormal_columns(flipped(vt, true)));
  CHECK(restores(u, scaled(s, 1 / scale), vt, a));
}

static void check_eigh(matrix a, double scale) {
  matrix v = new_matrix(a.type, a.rows, a.rows), w = new_matrix(nxs_real_type(a.type), 1, a.rows);
  SOLVE("eigh", w, v, scaled(a, scale));
  CHECK(has_orthonormal_columns(v) && restores(v, scaled(w, 1 / scale), flipped(v, true), a));
}

static void check_spectra(nxs_type type, int64_t n) {
  const double scales[] = {1, 1e-30, 1e30};
  for (kind which = ZERO; which < KINDS; which++) {
    for (int i = 0; i < 3; i++) {
      matrix a = degenerate(type, n, which);
      check_svd(a, scales[i], false);
      check_eigh(a, scales[i]);
      free_matrices();
    }
  }
}

static void svd_and_eigh_converge(void) {
  for (int t = 0; t < INEXACT_TYPES; t++) {
    check_spectra(inexact_types[t], 30);
    if (!nxs_is_complex(inexact_types[t])) check_spectra(inexact_types[t], 100);
  }
}

/* Which matrices defeat divide and conquer depends on the build and the CPU, so these stand in for
 * it. Like the real ones, they leave A destroyed. */
static int failures;

static void give_up(void *a, int *info) {
  memset(a, GARBAGE, sizeof(f32));
  *info = 1;
  failures++;
}

#define IGNORE(name) void *name NXS_UNUSED

static void failing_gesdd(IGNORE(job), IGNORE(m), IGNORE(n), void *a, IGNORE(lda), IGNORE(s),
                          IGNORE(u), IGNORE(ldu), IGNORE(vt), IGNORE(ldvt), IGNORE(work),
                          IGNORE(lwork), IGNORE(iwork), int *info, size_t length NXS_UNUSED) {
  give_up(a, info);
}

static void failing_complex_gesdd(IGNORE(job), IGNORE(m), IGNORE(n), void *a, IGNORE(lda),
                                  IGNORE(s), IGNORE(u), IGNORE(ldu), IGNORE(vt), IGNORE(ldvt),
                                  IGNORE(work), IGNORE(lwork), IGNORE(rwork), IGNORE(iwork),
                                  int *info, size_t length NXS_UNUSED) {
  give_up(a, info);
}

static void failing_syevd(IGNORE(job), IGNORE(uplo), IGNORE(n), void *a, IGNORE(lda), IGNORE(w),
                          IGNORE(work), IGNORE(lwork), IGNORE(iwork), IGNORE(liwork), int *info,
                          size_t first NXS_UNUSED, size_t second NXS_UNUSED) {
  give_up(a, info);
}

/* This one gives NaN, and reports success. */
static void failing_heevd(IGNORE(job), IGNORE(uplo), IGNORE(n), void *a, IGNORE(lda), IGNORE(w),
                          IGNORE(work), IGNORE(lwork), IGNORE(rwork), IGNORE(lrwork), IGNORE(iwork),
                          IGNORE(liwork), int *info, size_t first NXS_UNUSED,
                          size_t second NXS_UNUSED) {
  memset(a, 0xFF, sizeof(c64));
  *info = 0;
  failures++;
}

/* Larger matrices have our own divide and conquer. */
static void qr_iteration_takes_over(void) {
  nxs_openblas *blas = (nxs_openblas *)nxs_blas(), intact = *blas;
  const int64_t shapes[][2] = {{1, 1}, {1, 300}, {2, 900}, {7, 40}, {6, 150}};
  for (int t = 0; t < INEXACT_TYPES; t++) {
    nxs_type type = inexact_types[t];
    blas->function[NXS_GESDD][type] = nxs_is_complex(type)
                                          ? (nxs_any_function *)failing_complex_gesdd
                                          : (nxs_any_function *)failing_gesdd;
    blas->function[NXS_SYEVD][type] = nxs_is_complex(type) ? (nxs_any_function *)failing_heevd
                                                           : (nxs_any_function *)failing_syevd;
    failures = 0;
    check_spectra(type, 7);
    for (int s = 0; s < 5; s++) {
      check_svd(random_matrix(type, shapes[s][0], shapes[s][1]), 1, false);
      if (shapes[s][1] < 900) check_svd(random_matrix(type, shapes[s][0], shapes[s][1]), 1, true);
      check_eigh(degenerate(type, shapes[s][0], REPEATED), 1);
      free_matrices();
    }
    CHECK(failures == 2 * 3 * KINDS + 14);
  }
  *blas = intact;
}

static matrix cholesky(matrix a, bool semidefinite) {
  matrix l = new_matrix(a.type, a.rows, a.rows);
  CHECK(run_routine("cholesky", (matrix[NXS_MAX_CORES]){l, triangle(a, true, NAN)},
                    (int64_t[NXS_MAX_OPTIONS]){semidefinite}));
  return l;
}

static matrix from(nxs_type type, int64_t n, const double *elements) {
  matrix a = new_matrix(type, n, n);
  for (int64_t i = 0; i < n * n; i++)
    put(a, 0, i, elements[i]);
  return a;
}

static void cholesky_admits_zero_pivots_on_request(void) {
  for (int t = 0; t < INEXACT_TYPES; t++) {
    nxs_type type = inexact_types[t];
    matrix a = from(type, 3, (double[]){4, 2, 6, 2, 1, 3, 6, 3, 25});
    matrix l = from(type, 3, (double[]){2, 0, 0, 1, 0, 0, 3, 0, 4});
    CHECK(!memcmp(cholesky(a, true).data, l.data, bytes_of(l)) && all_nan(cholesky(a, false)));
    CHECK(all_nan(cholesky(from(type, 2, (double[]){25, 25, 25, 25}), false)));
    CHECK(all_nan(cholesky(from(type, 2, (double[]){0, 1, 1, 0}), true)));
    CHECK(all_nan(cholesky(from(type, 2, (double[]){0, 0, 0, -1}), true)));
    CHECK(all_nan(cholesky(from(type, 2, (double[]){1, 1, 1, 0.9999}), true)));
    free_matrices();

    for (kind which = ZERO; which < KINDS; which++) {
      a = scaled(degenerate(type, 140, which), 3);
      l = cholesky(a, true);
      CHECK(is_triangular(l, true) && near(product(l, flipped(l, true)), a));
      free_matrices();
    }
  }
}

static bool has_determinant(matrix a, double expected) {
  matrix got = new_matrix(a.type, 1, 1);
  SOLVE("determinant", got, a);
  return cabs(at(got, 0, 0) - expected) <= 1e-5 * fabs(expected);
}

/* Its determinant is 16 until its rows or columns are scaled by these powers of two. */
static matrix unbalanced(nxs_type type, const int exponents[4], bool by_rows) {
  matrix a = from(type, 4, (double[]){1, 1, 1, 1, 1, -1, 1, -1, 1, 1, -1, -1, 1, -1, -1, 1});
  for (int i = 0; i < 4; i++)
    for (int j = 0; j < 4; j++)
      put(a, i, j, ldexp(creal(at(a, i, j)), exponents[by_rows ? i : j]));
  return a;
}

static void determinant_strays_only_if_its_value_does(void) {
  for (int t = 0; t < INEXACT_TYPES; t++) {
    nxs_type type = inexact_types[t];
    int top = (nxs_real_type(type) == NXS_F32 ? FLT_MAX_EXP : DBL_MAX_EXP) - 1, far = top - 20;
    const int exponents[][4] = {{far, far, -far, -far},
                                {-far, far, -far, far},
                                {top, top, -top, -top},
                                {-top - 9, 9, top, 0}};
    for (int i = 0; i < 8; i++)
      CHECK(has_determinant(unbalanced(type, exponents[i / 2], i % 2), 16));

    double large = ldexp(1, far), most = ldexp(1, top);
    CHECK(has_determinant(from(type, 3, (double[]){large, large, 0, 0, 1 / large, large, 0, 0, 1}),
                          1));
    CHECK(has_determinant(from(type, 3, (double[]){most, most, 1, -most, most, 1, -most, most, 1}),
                          0));
    free_matrices();
  }
}

int main(void) {
  nxs_blas_prepare_thread();
  if (!nxs_blas()->found) {
    puts("Without OpenBLAS, nothing is run.");
    return finish();
  }
  RUN(svd_and_eigh_converge);
  RUN(qr_iteration_takes_over);
  RUN(cholesky_admits_zero_pivots_on_request);
  RUN(determinant_strays_only_if_its_value_does);
  return finish();
}
