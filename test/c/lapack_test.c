/* The routines of linear algebra, by their defining properties. */
#include <float.h>
#include <pthread.h>
#include <unistd.h>

#include "algebra.h"
#include "kernels/linalg/divide.h"
#include "kernels/secular.h"
#include "kernels/team.h"

/* The larger sizes reach LAPACK's blocked and divide-and-conquer code. */
static const int64_t shapes[][2] = {{1, 1},    {2, 2},   {5, 5},   {33, 33}, {140, 140}, {1, 4},
                                    {4, 1},    {3, 7},   {7, 3},   {30, 40}, {40, 30},   {27, 150},
                                    {150, 27}, {1, 300}, {300, 1}, {50, 71}, {49, 130}};
enum { SHAPES = sizeof shapes / sizeof shapes[0], SQUARE_SHAPES = 5 };

static void for_shapes(int count, void (*test)(nxs_type type, int64_t m, int64_t n)) {
  for (int t = 0; t < INEXACT_TYPES; t++) {
    for (int s = 0; s < count; s++) {
      test(inexact_types[t], shapes[s][0], shapes[s][1]);
      free_matrices();
    }
  }
}

static void check_cholesky(nxs_type type, int64_t m, int64_t n) {
  matrix x = random_matrix(type, m, n), l = new_matrix(type, n, n);
  matrix a = plus_diagonal(product(x, flipped(x, true)), 1);
  SOLVE("cholesky", l, triangle(a, true, NAN));
  CHECK(is_triangular(l, true) && near(product(l, flipped(l, true)), a));
  put(a, n - 1, n - 1, -1);
  SOLVE("cholesky", l, a);
  CHECK(all_nan(l));
}

static void check_lu(nxs_type type, int64_t m, int64_t n) {
  matrix a = random_matrix(type, m, n), order = new_matrix(NXS_S32, 1, n);
  matrix l = new_matrix(type, n, n), u = new_matrix(type, n, n);
  for (int singular = 0; singular < 2; singular++) {
    for (int64_t i = 0; singular && i < n; i++)
      put(a, i, n / 2, 0);
    SOLVE("lu", order, l, u, a);
    matrix p = zeros(type, n, n);
    for (int64_t i = 0; i < n; i++) {
      put(p, ((s32 *)order.data)[i], i, 1);
      CHECK(at(l, i, i) == 1);
    }
    CHECK(is_triangular(l, true) && is_triangular(u, false) && near(product(p, product(l, u)), a));
  }
}

/* Reversing the rows of a triangular matrix takes n / 2 swaps. */
static void check_determinant(nxs_type type, int64_t m, int64_t n) {
  matrix t = random_matrix(type, m, n), a = zeros(type, n, n);
  matrix got = new_matrix(type, 1, 1);
  c128 expected = n / 2 % 2 ? -1 : 1;
  for (int64_t i = 0; i < n; i++) {
    put(t, i, i, 1 + at(t, i, i) / 2);
    expected *= at(t, i, i);
    for (int64_t j = i; j < n; j++)
      put(a, n - 1 - i, j, at(t, i, j));
  }
  SOLVE("determinant", got, a);
  CHECK(cabs(at(got, 0, 0) / expected - 1) < 1e-6);
  SOLVE("determinant", got, zeros(type, n, n));
  CHECK(at(got, 0, 0) == 0);
}

static void check_solve(nxs_type type, int64_t m, int64_t n) {
  /* The large elements are off the diagonal, so it must pivot. */
  matrix a = random_matrix(type, m, m), b = random_matrix(type, m, n), x = new_matrix(type, m, n);
  for (int64_t i = 0; i < m; i++)
    put(a, i, (i + 1) % m, (double)m + 1);
  SOLVE("solve", x, a, b);
  CHECK(near(product(a, x), b));
  SOLVE("solve", x, zeros(type, m, m), b);
  CHECK(all_nan(x));
}

static void check_triangular_solve(nxs_type type, int64_t m, int64_t n) {
  matrix b = random_matrix(type, m, n), x = new_matrix(type, m, n);
  for (int form = 0; form < 8; form++) {
    bool left = form & 1, lower = form & 2, transposed = form & 4;
    int64_t size = left ? m : n, options[NXS_MAX_OPTIONS] = {left, lower, transposed};
    matrix whole = plus_diagonal(random_matrix(type, size, size), (double)size + 1);
    matrix a = triangle(whole, lower, 0), op = transposed ? flipped(a, false) : a;
    CHECK(run_routine("triangular_solve", (matrix[NXS_MAX_CORES]){x, triangle(a, lower, NAN), b},
                      options));
    CHECK(near(left ? product(op, x) : product(x, op), b));
    put(a, size / 2, size / 2, 0);
    CHECK(run_routine("triangular_solve", (matrix[NXS_MAX_CORES]){x, a, b}, options) && all_nan(x));
  }
}

static void check_qr(nxs_type type, int64_t m, int64_t n) {
  matrix a = random_matrix(type, m, n);
  for (int complete = 0; complete < 2; complete++) {
    int64_t inner = complete ? m : nxs_min(m, n);
    matrix q = new_matrix(type, m, inner), r = new_matrix(type, inner, n);
    SOLVE("qr", q, r, a);
    CHECK(has_orthonormal_columns(q) && is_triangular(r, false) && near(product(q, r), a));
    for (int64_t i = 0; i < nxs_min(m - 1, n); i++)
      CHECK(creal(at(r, i, i)) > 0);
  }
}

static void check_eigh(nxs_type type, int64_t m, int64_t n) {
  matrix x = random_matrix(type, m, n), v = new_matrix(type, n, n);
  matrix a = plus_diagonal(product(x, flipped(x, true)), -(double)n / 2);
  matrix w = new_matrix(nxs_real_type(type), 1, n);
  SOLVE("eigh", w, v, triangle(a, true, NAN));
  CHECK(has_orthonormal_columns(v) && near(product(a, v), product(v, diagonal(type, w, n))));
  for (int64_t i = 1; i < n; i++)
    CHECK(cabs(at(w, 0, i - 1)) >= cabs(at(w, 0, i)));
}

static void check_svd(nxs_type type, int64_t m, int64_t n) {
  if (m > n) return;
  matrix a = random_matrix(type, m, n), u = new_matrix(type, m, m);
  matrix s = new_matrix(nxs_real_type(type), 1, m);
  for (int full = 0; full < 2; full++) {
    matrix vt = new_matrix(type, full ? n : m, n);
    SOLVE("svd", u, s, vt, a);
    CHECK(has_orthonormal_columns(u) && has_orthonormal_columns(flipped(vt, true)));
    CHECK(near(product(product(u, diagonal(type, s, vt.rows)), vt), a));
    for (int64_t i = 0; i < m; i++)
      CHECK(creal(at(s, 0, i)) >= (i + 1 < m ? creal(at(s, 0, i + 1)) : 0));
  }
}

static matrix vectors_for(nxs_type type, int64_t rows, int64_t n) {
  return new_matrix(nxs_real_type(type) == NXS_F32 ? NXS_C64 : NXS_C128, rows, n);
}

/* Each has the length 1, and a real element that is the largest to within rounding. */
static bool are_normalised(matrix vectors) {
  for (int64_t j = 0; j < vectors.columns; j++) {
    double squares = 0, most = 0, most_real = 0;
    for (int64_t i = 0; i < vectors.rows; i++) {
      c128 x = at(vectors, i, j);
      squares += pow(cabs(x), 2);
      most = fmax(most, cabs(x));
      if (fabs(cimag(x)) < 1e-7) most_real = fmax(most_real, cabs(x));
    }
    if (!(fabs(squares - 1) < 1e-5 && most - most_real < 1e-5)) return false;
  }
  return true;
}

static void check_eig_of(matrix a) {
  int64_t n = a.rows;
  matrix w = vectors_for(a.type, 1, n), same = vectors_for(a.type, n, n);
  matrix left = vectors_for(a.type, n, n), right = vectors_for(a.type, n, n),
         none = zeros(w.type, n, n);
  for (int64_t i = 0; i < n * n; i++)
    put(same, 0, i, at(a, 0, i));
  for (int wants = 0; wants < 4; wants++) {
    CHECK(run_routine("eig", (matrix[NXS_MAX_CORES]){w, left, right, a},
                      (int64_t[NXS_MAX_OPTIONS]){wants & 1, wants & 2}));
    matrix values = diagonal(w.type, w, n), rows = flipped(left, true);
    CHECK(wants & 1 ? near(product(rows, same), product(values, rows)) : near(left, none));
    CHECK(wants & 2 ? near(product(same, right), product(right, values)) : near(right, none));
    CHECK((!(wants & 1) || are_normalised(left)) && (!(wants & 2) || are_normalised(right)));
    c128 excess = 0;
    double squares = 0;
    for (int64_t i = 0; i < n; i++)
      excess += at(w, 0, i) - at(a, i, i);
    for (int64_t i = 0; i < n * n; i++)
      squares += pow(cabs(at(left, 0, i)), 2) + pow(cabs(at(right, 0, i)), 2);
    CHECK(cabs(excess) < 1e-3 && fabs(squares - (double)n * __builtin_popcount(wants)) < 1e-3);
  }
  free_matrices();
}

static void check_eig(nxs_type type, int64_t m, int64_t n) {
  check_eig_of(random_matrix(type, m, n));
}

/* A cycle, whose eigenvalues tie in size, a matrix that needs balancing, one of rank one, and a
 * triangular one, whose eigenvalues are isolated. */
static void eig_takes_hard_matrices(void) {
  enum { N = 67 };
  for (routine_isa = 0; nxs_isa_at(routine_isa); routine_isa++)
    for (int which = 0; which < 4; which++)
      for (int t = 0; t < INEXACT_TYPES; t++) {
        matrix a = random_matrix(inexact_types[t], N, N);
        for (int i = 0; i < N; i++)
          for (int j = 0; j < N; j++) {
            c128 x = at(a, i, j);
            c128 kinds[] = {j == (i + 1) % N, x * ldexp(1, i % 4 - j % 4), 1.0 / N, x * (j >= i)};
            put(a, i, j, kinds[which]);
          }
        check_eig_of(a);
      }
  routine_isa = 0;
}

/* Q^H Q is the identity, so R^H R is the Gram matrix of the reordered columns. */
static void check_pivoted_qr(nxs_type type, int64_t m, int64_t n) {
  int64_t k = nxs_min(m, n);
  matrix a = random_matrix(type, m, n), packed = new_matrix(type, m, n),
         tau = new_matrix(type, 1, k);
  matrix order = new_matrix(NXS_S32, 1, n), flags = zeros(NXS_S32, 1, n), moved = zeros(type, m, n);
  const s32 *column = (const s32 *)order.data;
  for (int pinned = 0; pinned < 2; pinned++) {
    ((s32 *)flags.data)[n - 1] = pinned;
    SOLVE("pivoted_qr", packed, order, tau, a, flags);
    for (int64_t i = 0; i < m * n; i++)
      put(moved, 0, i, at(a, i / n, column[i % n] - 1));
    matrix r = triangle(packed, false, 0);
    CHECK(near(product(flipped(r, true), r), product(flipped(moved, true), moved)));
    CHECK(!pinned || column[0] == n);
    for (int64_t i = 1 + pinned; i < k; i++)
      CHECK(cabs(at(r, i, i)) <= 1.001 * cabs(at(r, i - 1, i - 1)));
  }
}

/* The large elements are beside the diagonal, so it must pivot. */
static void check_tridiagonal_solve(nxs_type type, int64_t m, int64_t n) {
  matrix below = random_matrix(type, 1, m), middle = random_matrix(type, 1, m);
  matrix above = random_matrix(type, 1, m), b = random_matrix(type, m, n),
         x = new_matrix(type, m, n);
  for (int64_t i = 0; i < m; i++)
    put(i % 2 ? below : i + 1 < m ? above : middle, 0, i, 4);
  put(below, 0, 0, NAN);
  put(above, 0, m - 1, NAN);
  matrix a = diagonal(type, middle, m), none = zeros(type, 1, m);
  for (int64_t i = 1; i < m; i++) {
    put(a, i, i - 1, at(below, 0, i));
    put(a, i - 1, i, at(above, 0, i - 1));
  }
  SOLVE("tridiagonal_solve", x, below, middle, above, b);
  CHECK(near(product(a, x), b));
  SOLVE("tridiagonal_solve", x, none, none, above, b);
  CHECK(all_nan(x));
}

/* Runs every routine on a square matrix, and returns whether all gave NaNs. */
static bool all_fail(matrix a) {
  int64_t n = a.rows;
  matrix x = new_matrix(a.type, n, n), y = new_matrix(a.type, n, n);
  matrix b = random_matrix(a.type, n, n), w = new_matrix(nxs_real_type(a.type), 1, n);
  matrix scalar = new_matrix(a.type, 1, 1);
  bool failed = SOLVE("cholesky", x, a) && all_nan(x);
  failed &= SOLVE("lu", new_matrix(NXS_S32, 1, n), x, y, a) && all_nan(x) && all_nan(y);
  failed &= SOLVE("determinant", scalar, a) && all_nan(scalar);
  failed &= SOLVE("solve", x, a, b) && all_nan(x);
  failed &= SOLVE("qr", x, y, a) && all_nan(x) && all_nan(y);
  failed &= SOLVE("eigh", w, x, a) && all_nan(w) && all_nan(x);
  failed &= SOLVE("svd", x, w, y, a) && all_nan(x) && all_nan(w) && all_nan(y);
  matrix values = vectors_for(a.type, 1, n), vectors = vectors_for(a.type, n, n);
  failed &= CHECK(run_routine(
                "eig", (matrix[NXS_MAX_CORES]){values, vectors_for(a.type, n, n), vectors, a},
                (int64_t[NXS_MAX_OPTIONS]){1, 1})) &&
            all_nan(values) && all_nan(vectors);
  failed &= SOLVE("pivoted_qr", x, new_matrix(NXS_S32, 1, n), new_matrix(a.type, 1, n), a,
                  zeros(NXS_S32, 1, n)) &&
            all_nan(x);
  return failed & (CHECK(run_routine("triangular_solve", (matrix[NXS_MAX_CORES]){x, a, b},
                                     (int64_t[NXS_MAX_OPTIONS]){1, 1, 0})) &&
                   all_nan(x));
}

static void check_bad_values(nxs_type type, int64_t m, int64_t n) {
  const c128 bad[] = {NAN, -INFINITY, nxs_complex(1, INFINITY)};
  for (int i = 0; i < 2 + nxs_is_complex(type); i++) {
    matrix a = plus_diagonal(random_matrix(type, m, n), (double)n);
    put(a, m - 1, n / 2, bad[i]);
    CHECK(all_fail(a));
    free_matrices();
  }

  /* These may overflow or underflow on the way, and must only return. */
  bool single = nxs_real_type(type) == NXS_F32;
  const double scales[] = {single ? FLT_MAX : DBL_MAX, single ? FLT_MIN / 8 : DBL_MIN / 8, 0};
  for (int i = 0; i < 3 && n < 100; i++) {
    matrix a = random_matrix(type, m, n);
    for (int64_t j = 0; j < m * n; j++)
      put(a, 0, j, at(a, 0, j) * scales[i]);
    all_fail(a);
    free_matrices();
  }
}

/* OpenBLAS complains through stdio. */
static void bad_values_give_nans_in_silence(void) {
  FILE *log = tmpfile();
  if (!CHECK(log)) return;
  int out = dup(STDOUT_FILENO), err = dup(STDERR_FILENO);
  fflush(NULL);
  dup2(fileno(log), STDOUT_FILENO);
  dup2(fileno(log), STDERR_FILENO);
  for_shapes(SQUARE_SHAPES, check_bad_values);
  fflush(NULL);
  dup2(out, STDOUT_FILENO);
  dup2(err, STDERR_FILENO);
  close(out);
  close(err);

  char said[2000] = "";
  CHECK(!fseek(log, 0, SEEK_SET) && !fread(said, 1, sizeof said - 1, log));
  fputs(said, stdout);
  fclose(log);
}

static bool accepted(const char *name, nxs_problem p) {
  p.routine = find_routine(name);
  return p.routine->accepts(&p) && nxs_check_limits(&p, &(nxs_error){0}) == NXS_OK;
}

#define ACCEPTED(name, ...) accepted(name, (nxs_problem){.core = {__VA_ARGS__}})

static nxs_core f32s(int64_t rows, int64_t columns) {
  return (nxs_core){NXS_F32, rows, columns};
}

static void refuses_what_lapack_cannot_take(void) {
  nxs_core a = f32s(3, 3), integers = {NXS_S32, 3, 3}, halves = {NXS_F16, 3, 3};
  CHECK(!ACCEPTED("cholesky", integers, integers) && !ACCEPTED("cholesky", halves, halves));
  CHECK(!ACCEPTED("cholesky", f32s(3, 4), f32s(3, 4)) && !ACCEPTED("cholesky", f32s(2, 2), a));
  CHECK(!ACCEPTED("lu", f32s(1, 3), a, a, a) && !ACCEPTED("determinant", f32s(1, 1), f32s(3, 4)));
  CHECK(!ACCEPTED("solve", f32s(4, 3), a, f32s(4, 3)));
  CHECK(!ACCEPTED("triangular_solve", f32s(3, 4), a, f32s(3, 4)));
  CHECK(!ACCEPTED("qr", f32s(3, 2), f32s(2, 3), a) && !ACCEPTED("eigh", f32s(1, 2), a, a));
  CHECK(!ACCEPTED("svd", f32s(4, 4), f32s(1, 4), f32s(4, 3), f32s(4, 3)));
  CHECK(!ACCEPTED("eig", f32s(1, 3), a, a, a));
  CHECK(!ACCEPTED("pivoted_qr", a, f32s(1, 3), f32s(1, 3), a, f32s(1, 3)));
  CHECK(!ACCEPTED("tridiagonal_solve", a, f32s(1, 2), f32s(1, 3), f32s(1, 2), a));

  /* First the workspaces outgrow 32 bits, and then the matrices. */
  nxs_core large = f32s(40000, 40000), huge = f32s(50000, 50000);
  CHECK(ACCEPTED("cholesky", large, large) && !ACCEPTED("cholesky", huge, huge));
  CHECK(!ACCEPTED("eigh", f32s(1, 40000), large, large));
  CHECK(!ACCEPTED("svd", large, f32s(1, 40000), large, large));
  CHECK(!ACCEPTED("qr", huge, f32s(50000, 1), f32s(50000, 1)));
}

static void thin_matrices_need_little_scratch(void) {
  nxs_core thin = f32s(3, 100000000), small = f32s(3, 3);
  const nxs_problem problems[] = {{find_routine("svd"), .core = {small, f32s(1, 3), thin, thin}},
                                  {find_routine("qr"), .core = {small, thin, thin}}};
  for (const nxs_problem *p = problems; p < problems + 2; p++)
    CHECK(p->routine->accepts(p) &&
          p->routine->scratch_bytes(p) < 3 * (int64_t)sizeof(f32) * thin.rows * thin.columns);
}

static void *factor_repeatedly(void *unused) {
  nxs_blas_prepare_thread();
  for (int i = 0; i < 10; i++) {
    check_eigh(NXS_F32, 33, 33);
    check_solve(NXS_C64, 33, 2);
    free_matrices();
  }
  return unused;
}

static void threads_share_lapack(void) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++)
    if (pthread_create(&threads[i], NULL, factor_repeatedly, NULL)) abort();
  for (int i = 0; i < 4; i++)
    pthread_join(threads[i], NULL);
}

typedef enum {
  RANDOM,
  GRADED,
  RANK_ONE,
  RANK_THREE,
  REPEATED,
  CLUSTERED,
  TOEPLITZ,
  GLUED,
  SHIFT,
  GAPPED,
  DIAGONAL,
  HUGE_ELEMENTS,
  TINY_ELEMENTS,
  KINDS
} kind;

/* From TOEPLITZ to DIAGONAL, the lower triangle is already condensed, and reaches divide and
 * conquer as it is. GLUED is a chain of Wilkinson's matrices, whose eigenvalues come in tight
 * clusters. */
static c128 hard_element(kind which, matrix noise, int64_t i, int64_t j) {
  double eps = nxs_real_type(noise.type) == NXS_F32 ? FLT_EPSILON : DBL_EPSILON;
  c128 x = at(noise, i, j);
  bool on = i == j, beside = llabs(i - j) == 1;
  switch (which) {
  case GRADED: return x * ldexp(1, -(int)(i + j));
  case RANK_ONE: return 1;
  case RANK_THREE: return cos((double)(i - j)) + 0.25;
  case REPEATED: return on + 1.0 / (double)noise.columns;
  case CLUSTERED: return on * (double)(i % 3) + 16 * eps * x;
  case TOEPLITZ: return on ? 2 : -beside;
  case GLUED:
    return on ? fabs((double)(i % 21 - 10)) : beside * (nxs_max(i, j) % 21 ? 1 : sqrt(eps));
  case SHIFT: return beside;
  case GAPPED: return (on || beside) && cabs(x) > 0.4 ? x * pow(eps, (double)(i % 4) / 2) : 0;
  case DIAGONAL: return on * (double)(i * 7 % 11 - 5);
  default: return x;
  }
}

static matrix scaled_by(matrix a, double factor) {
  matrix b = new_matrix(a.type, a.rows, a.columns);
  for (int64_t i = 0; i < a.rows * a.columns; i++)
    put(b, 0, i, at(a, 0, i) * factor);
  return b;
}

static double unit_of(kind which, nxs_type type) {
  int exponent = nxs_real_type(type) == NXS_F32 ? 95 : 900;
  return ldexp(1, which == HUGE_ELEMENTS ? exponent : which == TINY_ELEMENTS ? -exponent : 0);
}

static void check_hard_eigh(kind which, nxs_type type, int64_t n) {
  matrix a = random_matrix(type, n, n), v = new_matrix(type, n, n);
  matrix w = new_matrix(nxs_real_type(type), 1, n);
  for (int64_t i = 0; i < n; i++)
    for (int64_t j = 0; j <= i; j++) {
      c128 x = hard_element(which, a, i, j);
      put(a, j, i, conj(x));
      put(a, i, j, i == j ? creal(x) : x);
    }
  SOLVE("eigh", w, v, scaled_by(a, unit_of(which, type)));
  w = scaled_by(w, 1 / unit_of(which, type));
  bool holds = has_orthonormal_columns(v) && near(product(a, v), product(v, diagonal(type, w, n)));
  for (int64_t i = 1; i < n; i++)
    holds &= cabs(at(w, 0, i - 1)) >= cabs(at(w, 0, i));
  for (int64_t i = 0; which == DIAGONAL && i < n; i++)
    holds &= at(w, 0, i) == round(creal(at(w, 0, i)));
  if (!CHECK(holds)) printf("kind %d, %s, side %d\n", which, nxs_types[type].name, (int)n);
  free_matrices();
}

static void check_hard_svd(kind which, nxs_type type, int64_t m, int64_t n) {
  matrix a = random_matrix(type, m, n), u = new_matrix(type, m, m), vt = new_matrix(type, m, n);
  matrix s = new_matrix(nxs_real_type(type), 1, m);
  for (int64_t i = 0; i < m; i++)
    for (int64_t j = 0; j < n; j++)
      put(a, i, j,
          which >= TOEPLITZ && which <= DIAGONAL && j > i ? 0 : hard_element(which, a, i, j));
  SOLVE("svd", u, s, vt, scaled_by(a, unit_of(which, type)));
  s = scaled_by(s, 1 / unit_of(which, type));
  bool holds = has_orthonormal_columns(u) && has_orthonormal_columns(flipped(vt, true)) &&
               near(product(product(u, diagonal(type, s, m)), vt), a);
  for (int64_t i = 0; i < m; i++)
    holds &= creal(at(s, 0, i)) >= (i + 1 < m ? creal(at(s, 0, i + 1)) : 0) &&
             (which != DIAGONAL || at(s, 0, i) == round(creal(at(s, 0, i))));
  if (!CHECK(holds)) printf("kind %d, %s, %d x %d\n", which, nxs_types[type].name, (int)m, (int)n);
  free_matrices();
}

static void decompositions_take_hard_matrices(void) {
  for (routine_isa = 0; nxs_isa_at(routine_isa); routine_isa++)
    for (kind which = 0; which < KINDS; which++)
      for (int t = 0; t < INEXACT_TYPES; t++) {
        check_hard_eigh(which, inexact_types[t], 63 + t);
        check_hard_svd(which, inexact_types[t], 53, 67);
        check_hard_svd(which, inexact_types[t], 49, 120);
      }
  routine_isa = 0;
}

/* Called directly, as the routines would hide a failure behind LAPACK. Rows are LAPACK's columns.
 */
static void check_division(nxs_type type, int64_t n, bool bidiagonal, double spread) {
  matrix bands = random_matrix(type, 2, n), exponents = random_matrix(type, 2, n);
  matrix a = zeros(type, n, n), u = new_matrix(type, n, n), v = new_matrix(type, n, n);
  for (int64_t i = 0; i < 2 * n - 1; i++) {
    put(bands, 0, i, at(bands, 0, i) * exp2(-spread * cabs(at(exponents, 0, i))));
    put(a, i % n, i % n + i / n, at(bands, 0, i));
    if (!bidiagonal) put(a, i % n + i / n, i % n, at(bands, 0, i));
  }
  nxs_condensed small = {bands.data, bands.data + n * nxs_width(type),
                         nxs_dense_block(type, v.data, n, n),
                         nxs_dense_block(type, u.data, bidiagonal * n, n)};
  char *scratch = garbage((size_t)nxs_divide_scratch(type, n, bidiagonal));
  CHECK(nxs_divide_and_conquer(&(nxs_problem){.isa = nxs_isa_at(routine_isa)}, small, scratch));
  free(scratch);
  u = flipped(bidiagonal ? u : v, false);
  CHECK(has_orthonormal_columns(u) && has_orthonormal_columns(flipped(v, false)));
  CHECK(near(product(u, product(diagonal(type, bands, n), v)), a));
  free_matrices();
}

/* Rows that shrink by 2^-20, evenly or from one block on the diagonal to the next, against f64. */
static void small_values_of_graded_matrices_survive(void) {
  enum { N = 60 };
  for (int which = 0; which < 4; which++) {
    bool blocks = which & 1, is_svd = which & 2;
    matrix x = random_matrix(NXS_F32, N, N), values[2];
    for (int i = 0; i < N; i++)
      for (int j = 0; j < N; j++) {
        int row = blocks ? 20 * (i > 17) : i / 3, column = blocks ? 20 * (j > 17) : j / 3;
        c128 element = (i == j) * 16 + at(x, i, j) * (!blocks || row == column);
        put(x, i, j, element * ldexp(1, is_svd ? -row : -(row + column) / 2));
      }
    for (int t = 0; t < 2; t++) {
      matrix a = new_matrix(inexact_types[t], N, N), v = new_matrix(a.type, N, N);
      values[t] = new_matrix(a.type, 1, N);
      for (int i = 0; i < N * N; i++)
        put(a, 0, i, at(x, 0, i));
      if (is_svd) SOLVE("svd", v, values[t], new_matrix(a.type, N, N), a);
      if (!is_svd) SOLVE("eigh", values[t], v, a);
    }
    for (int i = 0; i < N; i++)
      CHECK(cabs(at(values[0], 0, i) / at(values[1], 0, i) - 1) < 1e-4);
    free_matrices();
  }
}

static void divide_and_conquer_converges(void) {
  static const double spreads[] = {0, 10, 30, 150, 1070};
  for (routine_isa = 0; nxs_isa_at(routine_isa); routine_isa++)
    for (int64_t n = 1; n < 90; n += 1 + n / 4)
      for (int i = 0; i < 20; i++)
        check_division(inexact_types[i % 2], n, i / 2 % 2, spreads[i / 4]);
  routine_isa = 0;
}

/* Without bisection, the steps to the first root jump between two places for ever. */
static void a_secular_root_escapes_a_cycle(void) {
  double poles[] = {0,
                    0.97027794244140086,
                    0.97067460401852945,
                    1.0003098222068798,
                    1.0042277668015578,
                    1.0303150341105705,
                    1.0314678310239902};
  double z[] = {0.99999833118814918,    -0.0011927745072171092, 0.055236270708942214,
                0.00085718242917209864, -0.047944748990107477,  0.0010925538372248411,
                -0.049533237660574159};
  for (int isa = 0; nxs_isa_at(isa); isa++) {
    double origin, offset, value = 1;
    nxs_secular equation = {NXS_F64, true, 7, poles, z, &origin, &offset};
    CHECK(nxs_isa_at(isa)->secular->solve(&equation, (nxs_range){0, 1}));
    for (int i = 0; i < 7; i++)
      value += z[i] * z[i] / ((poles[i] - origin) * (poles[i] + origin) - offset);
    CHECK(fabs(value) < 1e-14);
  }
}

static void check_tall(nxs_type type, int64_t m, int64_t n) {
  matrix a = random_matrix(type, m, n), q = new_matrix(type, m, n), r = new_matrix(type, n, n);
  /* The first column has nothing to clear, and the last has that in its last block alone. */
  for (int64_t i = 0; n > 1 && i < m; i++) {
    put(a, i, 0, -(i == 0));
    put(a, i, n - 1, -(i == m - 1));
  }
  SOLVE("qr", q, r, a);
  CHECK(has_orthonormal_columns(q) && is_triangular(r, false) && near(product(q, r), a));
  for (int64_t i = 0; i < n; i++)
    CHECK(i == 0 && n > 1 ? at(r, 0, 0) == -1 : creal(at(r, i, i)) > 0);
  free_matrices();
  check_hard_svd(RANDOM, type, n, m);
  check_hard_svd(GRADED, type, n, m);
}

static void tall_matrices_go_by_blocks_of_rows(void) {
  for (int t = 0; t < INEXACT_TYPES; t++) {
    check_tall(inexact_types[t], 66001, 1);
    check_tall(inexact_types[t], 22003, 3);
    check_tall(inexact_types[t], 3803, 35);
  }
}

static void *help(void *team) {
  nxs_blas_prepare_thread();
  nxs_team_join(team, &(nxs_preemption){0});
  return NULL;
}

static void a_team_shares_the_large_ones(void) {
  nxs_team team = {.size = 3};
  CHECK(nxs_team_join(routine_team = &team, &(nxs_preemption){0}));
  pthread_t helpers[2];
  for (int i = 0; i < 2; i++)
    if (pthread_create(&helpers[i], NULL, help, &team)) abort();
  void (*const checks[])(nxs_type, int64_t, int64_t) = {
      check_cholesky,         check_lu, check_determinant, check_solve,
      check_triangular_solve, check_qr, check_svd};
  for (int i = 0; i < 7 * INEXACT_TYPES; i++) {
    checks[i / INEXACT_TYPES](inexact_types[i % INEXACT_TYPES], 101 + i / 12 * 20,
                              101 + i / 12 * 22);
    free_matrices();
  }
  check_eigh(NXS_F64, 101, 101);
  check_eigh(NXS_F32, 381, 381);
  check_qr(NXS_F32, 150, 70);
  check_svd(NXS_F32, 270, 280);
  free_matrices();
  check_tall(NXS_F32, 7001, 20);
  check_eig(NXS_F64, 200, 200);
  check_eig(NXS_C128, 140, 140);
  for (kind which = 0; which < KINDS; which++) {
    check_hard_eigh(which, inexact_types[which % INEXACT_TYPES], 210);
    check_hard_svd(which, inexact_types[(which + 1) % INEXACT_TYPES], 200, 203);
  }

  /* The leader gets the same bits when it takes every task itself. */
  matrix a = random_matrix(NXS_F32, 300, 300), u = zeros(a.type, 300, 300),
         s = zeros(a.type, 1, 300);
  matrix shared = zeros(a.type, 300, 300), alone = zeros(a.type, 300, 300);
  SOLVE("svd", u, s, shared, a);
  nxs_team_dismiss(&team);
  for (int i = 0; i < 2; i++)
    pthread_join(helpers[i], NULL);
  SOLVE("svd", u, s, alone, a);
  CHECK(!memcmp(shared.data, alone.data, bytes_of(a)));
  free_matrices();
  routine_team = NULL;
}

#define OVER(count, name)                                                                          \
  static void name##_holds(void) {                                                                 \
    for_shapes(count, check_##name);                                                               \
  }
OVER(SQUARE_SHAPES, cholesky)
OVER(SQUARE_SHAPES, lu)
OVER(SQUARE_SHAPES, determinant)
OVER(SQUARE_SHAPES, eigh)
OVER(SHAPES, solve)
OVER(SHAPES, triangular_solve)
OVER(SHAPES, qr)
OVER(SHAPES, svd)
OVER(SQUARE_SHAPES, eig)
OVER(SHAPES, pivoted_qr)
OVER(SHAPES, tridiagonal_solve)

int main(void) {
  nxs_blas_prepare_thread();
  RUN(triangular_solve_holds);
  RUN(a_secular_root_escapes_a_cycle);
  RUN(refuses_what_lapack_cannot_take);
  RUN(thin_matrices_need_little_scratch);
  if (!nxs_blas()->found) {
    puts("Without OpenBLAS, only what needs no LAPACK is run.");
    return finish();
  }
  RUN(cholesky_holds);
  RUN(lu_holds);
  RUN(determinant_holds);
  RUN(eigh_holds);
  RUN(solve_holds);
  RUN(qr_holds);
  RUN(svd_holds);
  RUN(eig_holds);
  RUN(pivoted_qr_holds);
  RUN(tridiagonal_solve_holds);
  RUN(bad_values_give_nans_in_silence);
  RUN(decompositions_take_hard_matrices);
  RUN(divide_and_conquer_converges);
  RUN(small_values_of_graded_matrices_survive);
  RUN(eig_takes_hard_matrices);
  RUN(tall_matrices_go_by_blocks_of_rows);
  RUN(threads_share_lapack);
  RUN(a_team_shares_the_large_ones);
  return finish();
}
