/* The stages of a large `eig` by themselves, since LAPACK would make up for one that failed. */
#include <pthread.h>

#include "algebra.h"
#include "kernels/blas/blas.h"
#include "kernels/linalg/large_eig.h"
#include "kernels/linalg/schur.h"
#include "kernels/team.h"

typedef enum { RANDOM, GRADED, IN_BLOCKS, CLUSTERED, KINDS } kind;

static nxs_problem problem(void) {
  return (nxs_problem){.isa = nxs_isa_at(routine_isa), .team = routine_team};
}

static matrix copy_of(matrix a) {
  matrix copy = new_matrix(a.type, a.rows, a.columns);
  memcpy(copy.data, a.data, bytes_of(a));
  return copy;
}

/* Its transpose, which is how a column-major matrix looks here. */
static matrix hessenberg(kind which, nxs_type type, int64_t n) {
  matrix h = random_matrix(type, n, n);
  for (int64_t column = 0; column < n; column++)
    for (int64_t row = 0; row < n; row++) {
      c128 x = row > column + 1 ? 0 : at(h, column, row) / (row > column ? 1 : sqrt((double)n));
      bool is_cut = row > column && (row % 50 == 0 || row == 3 || row == n - 1);
      c128 kinds[] = {x, x * pow(0.97, (double)(row + column)), is_cut ? 0 : x,
                      x * 1e-5 + (row == column) * (double)(row % 3)};
      put(h, column, row, kinds[which]);
    }
  return h;
}

static bool iterate(matrix h, matrix values, char *z) {
  nxs_problem p = problem();
  char *spare = garbage(bytes_of(h)), *scratch = garbage((size_t)nxs_schur_scratch(h.type, h.rows));
  bool done = nxs_schur(&p, nxs_dense_block(h.type, h.data, h.rows, h.rows), values.data, z, spare,
                        scratch);
  free(spare);
  free(scratch);
  return done;
}

/* Only a real matrix has blocks of two, for its conjugate pairs. */
static bool is_schur_form(matrix t, matrix values) {
  bool holds = true;
  for (int64_t j = 0; j < t.rows; j++) {
    bool starts_pair = !nxs_is_complex(t.type) && creal(at(values, 1, j)) > 0;
    holds &= at(t, j, j) == at(values, 0, j);
    for (int64_t i = j + 1; i < t.rows; i++)
      holds &= (at(t, j, i) != 0) == (starts_pair && i == j + 1);
  }
  return holds;
}

static void check_schur(kind which, nxs_type type, int64_t n) {
  matrix h = hessenberg(which, type, n), t = copy_of(h), values = zeros(type, 2, n);
  matrix z = plus_diagonal(zeros(type, n, n), 1);
  CHECK(iterate(t, values, z.data));
  CHECK(is_schur_form(t, values) && has_orthonormal_columns(z));
  CHECK(near(product(z, h), product(t, z)));

  c128 excess = 0;
  CHECK(iterate(copy_of(h), values, NULL));
  for (int64_t i = 0; i < n; i++)
    excess += at(values, 0, i) - at(h, i, i);
  CHECK(cabs(excess) < 1e-3);
  free_matrices();
}

static void the_iteration_converges(void) {
  for (routine_isa = 0; nxs_isa_at(routine_isa); routine_isa++)
    for (int t = 0; t < INEXACT_TYPES; t++)
      for (kind which = 0; which < (routine_isa ? 1 : KINDS); which++)
        check_schur(which, inexact_types[t], 128 + 7 * t + 13 * (int)which);
  routine_isa = 0;
}

/* Every estimate is 0, and a sweep with those gives the same matrix again. */
static void a_cycle_converges(void) {
  enum { N = 130 };
  for (int t = 0; t < INEXACT_TYPES; t++) {
    matrix h = zeros(inexact_types[t], N, N), values = zeros(h.type, 2, N);
    for (int j = 0; j < N; j++)
      put(h, j, (j + 1) % N, 1);
    CHECK(iterate(h, values, NULL));
    for (int i = 0; i < N; i++) {
      c128 value =
          at(values, 0, i) + (nxs_is_complex(h.type) ? 0 : nxs_complex(0, creal(at(values, 1, i))));
      CHECK(cabs(cpow(value, N) - 1) < (nxs_real_type(h.type) == NXS_F32 ? 1e-2 : 1e-10));
    }
    free_matrices();
  }
}

static void complex_vectors_are_substituted(void) {
  for (nxs_type type = NXS_C64; type <= NXS_C128; type++) {
    int64_t n = type == NXS_C64 ? 77 : 131;
    matrix a = random_matrix(type, n, n), w = zeros(type, 2, n);
    matrix left = new_matrix(type, n, n), right = new_matrix(type, n, n);
    nxs_problem p = problem();
    char *scratch = garbage((size_t)nxs_large_eig_scratch((nxs_core){type, n, n}));
    CHECK(nxs_large_eig(&p, nxs_dense_block(type, copy_of(a).data, n, n), w.data, left.data,
                        right.data, scratch));
    matrix values = diagonal(type, (matrix){type, 1, n, w.data}, n), columns = flipped(left, true);
    CHECK(near(product(right, a), product(values, right)));
    CHECK(near(product(a, columns), product(columns, values)));
    free(scratch);
    free_matrices();
  }
}

static void *help(void *team) {
  nxs_blas_prepare_thread();
  nxs_team_join(team, &(nxs_preemption){0});
  return NULL;
}

/* The larger one has two chains in a sweep. */
static void a_team_gets_the_bits_that_one_device_does(void) {
  for (int n = 300; n < 700; n += 330) {
    matrix h = hessenberg(RANDOM, NXS_F32, n), values = zeros(h.type, 2, n);
    matrix t[2] = {copy_of(h), copy_of(h)}, z[2];
    for (int i = 0; i < 2; i++)
      z[i] = plus_diagonal(zeros(h.type, n, n), 1);
    CHECK(iterate(t[0], values, z[0].data) && is_schur_form(t[0], values));

    nxs_team team = {.size = 3};
    CHECK(nxs_team_join(routine_team = &team, &(nxs_preemption){0}));
    pthread_t helpers[2];
    for (int i = 0; i < 2; i++)
      if (pthread_create(&helpers[i], NULL, help, &team)) abort();
    CHECK(iterate(t[1], values, z[1].data));
    nxs_team_dismiss(&team);
    for (int i = 0; i < 2; i++)
      pthread_join(helpers[i], NULL);
    routine_team = NULL;

    CHECK(!memcmp(t[0].data, t[1].data, bytes_of(h)) && !memcmp(z[0].data, z[1].data, bytes_of(h)));
    matrix probe = random_matrix(h.type, n, 1);
    CHECK(near(product(z[1], product(h, probe)), product(t[1], product(z[1], probe))));
    free_matrices();
  }
}

int main(void) {
  nxs_blas_prepare_thread();
  if (!nxs_blas()->found) {
    puts("Without OpenBLAS there is no eig.");
    return finish();
  }
  RUN(the_iteration_converges);
  RUN(a_cycle_converges);
  RUN(complex_vectors_are_substituted);
  RUN(a_team_gets_the_bits_that_one_device_does);
  return finish();
}
