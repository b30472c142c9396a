/* The X where A X = B or X A = B, for a triangular A, whose other triangle is ignored. Its options
 * say whether A is on the left, whether it is lower triangular, and whether to transpose it. */
#include <string.h>

#include "kernels/routines/matrix.h"

enum { X, A, B };
enum { LEFT, LOWER, TRANSPOSED };

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A], b = p->core[B];
  int64_t n = p->option[LEFT] ? b.rows : b.columns;
  return nxs_lapack_accepts(b) && nxs_core_is(a, b.type, n, n) && nxs_lapack_accepts(a) &&
         nxs_core_is(p->core[X], b.type, b.rows, b.columns);
}

static int64_t scratch_bytes(const nxs_problem *p NXS_UNUSED) {
  return 0;
}

static double work(const nxs_problem *p) {
  double n = (double)p->core[A].rows, size = (double)(p->core[B].rows * p->core[B].columns);
  return nxs_lapack_work(p->core[A].type, n * (size / 2 + 10 * n));
}

static bool is_singular(nxs_core a, const char *data) {
  for (int64_t i = 0; i < a.rows; i++)
    if (nxs_get(a.type, data, i * a.columns + i) == 0) return true;
  return false;
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch NXS_UNUSED) {
  nxs_core a = p->core[A], b = p->core[B];
  if (!nxs_is_finite(a, cores[A], p->option[LOWER] ? NXS_LOWER : NXS_UPPER) ||
      is_singular(a, cores[A])) {
    nxs_fail(p, cores);
    return;
  }

  /* Transposing the whole equation swaps the sides and the triangles. */
  nxs_triangle form = {!p->option[LEFT], !p->option[LOWER], p->option[TRANSPOSED] != 0};
  memcpy(cores[X], cores[B], (size_t)nxs_core_bytes(b));
  nxs_trsm(a.type, form, (int)b.columns, (int)b.rows, cores[A], cores[X]);
}

const nxs_routine nxs_triangular_solve_routine = {
    .name = "triangular_solve",
    .result_count = 1,
    .input_count = 2,
    .option_count = 3,
    .core_rank = {2, 2, 2},
    .uses_blas = true,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
};
