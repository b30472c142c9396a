/* The lower triangular L, where A = L L^H. It reads the lower triangle of A. Its option says
 * whether A may be semidefinite, as in Nx. L then has a column of zeros for each pivot that
 * vanishes. */
#include <complex.h>
#include <math.h>
#include <string.h>

#include "kernels/linalg/panels.h"

enum { L, A };
enum { SEMIDEFINITE };

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A];
  return nxs_lapack_accepts(a) && a.rows == a.columns &&
         nxs_core_is(p->core[L], a.type, a.rows, a.rows);
}

static int64_t scratch_bytes(const nxs_problem *p NXS_UNUSED) {
  return 0;
}

static double work(const nxs_problem *p) {
  double n = (double)p->core[A].rows;
  return nxs_lapack_work(p->core[A].type, n * n * (n / 6 + 20));
}

static double diagonal(nxs_core a, const char *data, int64_t i) {
  return creal(nxs_get(a.type, data, i * a.columns + i));
}

/* What rounding can leave of a zero in column `j`, relative to the diagonal. */
static double noise(nxs_core a, int64_t j) {
  return 4 * (double)(j + 1) * nxs_epsilon(a.type);
}

/* LAPACK stops at a pivot that is not positive, and leaves it in place. One that is far below zero
 * shows an indefinite A, which spares it the slow factorisation. */
static bool stopped_near_zero(nxs_core a, char *const *cores) {
  for (int64_t j = 0; j < a.rows; j++) {
    double pivot = diagonal(a, cores[L], j);
    if (!(pivot > 0)) return pivot >= -sqrt(noise(a, j)) * diagonal(a, cores[A], j);
  }
  return false;
}

/* Sets column `j` of L to what the `used` columns leave of A's. Returns whether that is all noise.
 */
static bool eliminate(nxs_core a, char *const *cores, int64_t j, int64_t used) {
  double bound = noise(a, j) * sqrt(diagonal(a, cores[A], j));
  bool vanishes = true;
  for (int64_t i = j, n = a.rows; i < n; i++) {
    c128 rest = nxs_get(a.type, cores[A], i * n + j);
    for (int64_t k = 0; k < used; k++)
      rest -= nxs_get(a.type, cores[L], i * n + k) * conj(nxs_get(a.type, cores[L], j * n + k));
    nxs_set(a.type, cores[L], i * n + j, rest);
    vanishes = vanishes && cabs(rest) <= bound * sqrt(diagonal(a, cores[A], i));
  }
  return vanishes;
}

static bool factor_semidefinite(const nxs_problem *p, char *const *cores) {
  nxs_core a = p->core[A];
  for (int64_t j = 0, used = 0, n = a.rows;
       j < n && nxs_may_continue(p->preemption, (n - j) * used); j++) {
    bool vanishes = eliminate(a, cores, j, used);
    double root = vanishes ? 0 : sqrt(diagonal(a, cores[L], j));
    if (!vanishes && !(root > 0)) return false;
    nxs_set(a.type, cores[L], j * n + j, root);
    for (int64_t i = j + 1; i < n; i++)
      nxs_set(a.type, cores[L], i * n + j,
              vanishes ? 0 : nxs_get(a.type, cores[L], i * n + j) / root);
    if (!vanishes) used = j + 1;
  }
  return true;
}

/* LAPACK sees A^T = U^H U, and its U is L^T. */
static bool factor(const nxs_problem *p, char *const *cores) {
  nxs_core a = p->core[A];
  return nxs_factor_cholesky(p, nxs_dense_block(a.type, cores[L], a.rows, a.rows)) ||
         (p->option[SEMIDEFINITE] && stopped_near_zero(a, cores) && factor_semidefinite(p, cores));
}

/* Overflow on the way can hide an indefinite A. */
static void solve(const nxs_problem *p, char *const *cores, char *scratch NXS_UNUSED) {
  nxs_core a = p->core[A];
  memcpy(cores[L], cores[A], (size_t)nxs_core_bytes(a));
  nxs_keep_part(a, cores[L], NXS_LOWER);
  if (!nxs_is_finite(a, cores[A], NXS_LOWER) || !factor(p, cores) ||
      !nxs_is_finite(a, cores[L], NXS_LOWER))
    nxs_fail(p, cores);
}

const nxs_routine nxs_cholesky_routine = {
    .name = "cholesky",
    .result_count = 1,
    .input_count = 1,
    .option_count = 1,
    .core_rank = {2, 2},
    .uses_blas = true,
    .uses_team = true,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
    .batched = NXS_BATCHED_CHOLESKY,
};
