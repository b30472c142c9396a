/* The lower triangular L, where A = L L^H. It reads the lower triangle of A. */
#include <complex.h>
#include <string.h>

#include "kernels/routines/matrix.h"

enum { L, A };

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

/* LAPACK stops at a pivot that is not positive, and leaves it in place. If that is the last, and 0,
 * the factor is complete, and Nx accepts it. */
static bool ends_in_zero_pivot(nxs_core a, const char *factor) {
  for (int64_t i = 0; i < a.rows; i++) {
    double pivot = creal(nxs_get(a.type, factor, i * a.columns + i));
    if (!(pivot > 0)) return pivot == 0 && i == a.rows - 1;
  }
  return false;
}

/* LAPACK sees A^T = U^H U, and its U is L^T. Overflow on the way can hide an indefinite A. */
static void solve(const nxs_problem *p, char *const *cores, char *scratch NXS_UNUSED) {
  nxs_core a = p->core[A];
  memcpy(cores[L], cores[A], (size_t)nxs_core_bytes(a));
  nxs_keep_part(a, cores[L], NXS_LOWER);
  if (!nxs_is_finite(a, cores[L], NXS_LOWER) ||
      (!nxs_potrf(a.type, (int)a.rows, cores[L]) && !ends_in_zero_pivot(a, cores[L])) ||
      !nxs_is_finite(a, cores[L], NXS_LOWER))
    nxs_fail(p, cores);
}

const nxs_routine nxs_cholesky_routine = {
    .name = "cholesky",
    .result_count = 1,
    .input_count = 1,
    .core_rank = {2, 2},
    .uses_blas = true,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
};
