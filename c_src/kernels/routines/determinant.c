/* The determinant, as the product of an LU factorisation's pivots. */
#include <complex.h>
#include <math.h>

#include "kernels/routines/matrix.h"

enum { RESULT, A };

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A];
  return nxs_lapack_accepts(a) && a.rows == a.columns && p->core[RESULT].type == a.type;
}

static int64_t scratch_bytes(const nxs_problem *p) {
  return nxs_room(NXS_S32, p->core[A].rows) + nxs_core_bytes(p->core[A]);
}

static double work(const nxs_problem *p) {
  double n = (double)p->core[A].rows;
  return nxs_lapack_work(p->core[A].type, n * n * (n / 3 + 20));
}

static c128 shifted(c128 x, int exponent) {
  return nxs_complex(ldexp(creal(x), exponent), ldexp(cimag(x), exponent));
}

/* The exponent is carried apart, so that only the whole product can overflow. */
static c128 product_of_pivots(nxs_core a, const char *lu, const int *pivots) {
  c128 product = 1;
  int total = 0;
  for (int64_t i = 0; i < a.rows; i++) {
    c128 pivot = nxs_get(a.type, lu, i * a.columns + i);
    product *= pivots[i] == i + 1 ? pivot : -pivot;
    double size = fmax(fabs(creal(product)), fabs(cimag(product)));
    int exponent = isnormal(size) ? ilogb(size) + 1 : 0;
    product = shifted(product, -exponent);
    total += exponent;
  }
  return shifted(product, total);
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core a = p->core[A];
  if (!nxs_is_finite(a, cores[A], NXS_WHOLE)) {
    nxs_fail(p, cores);
    return;
  }

  int *pivots = (int *)scratch;
  char *lu = scratch + nxs_room(NXS_S32, a.rows);
  nxs_transpose(a, lu, cores[A]);
  bool regular = nxs_getrf(a.type, (int)a.rows, lu, pivots);
  nxs_set(a.type, cores[RESULT], 0, regular ? product_of_pivots(a, lu, pivots) : 0);
}

const nxs_routine nxs_determinant_routine = {
    .name = "determinant",
    .result_count = 1,
    .input_count = 1,
    .core_rank = {0, 2},
    .uses_blas = true,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
};
