/* The determinant, as the product of an LU factorisation's pivots. */
#include <complex.h>
#include <limits.h>
#include <math.h>

#include "kernels/linalg/panels.h"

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

/* Of the larger part, or 0 if that is not finite. */
static int exponent_of(c128 x) {
  double size = fmax(fabs(creal(x)), fabs(cimag(x)));
  int exponent = 0;
  if (isfinite(size)) (void)frexp(size, &exponent);
  return exponent;
}

/* The determinant times 2^`total`. The exponent is carried apart, so that only the whole product
 * can overflow or underflow. */
static c128 product_of_pivots(nxs_core a, const char *lu, const int *pivots, int total) {
  c128 product = 1;
  for (int64_t i = 0; i < a.rows; i++) {
    c128 pivot = nxs_get(a.type, lu, i * a.columns + i);
    int own = exponent_of(pivot), carried = exponent_of(product);
    product = shifted(product, -carried) * shifted(pivots[i] == i + 1 ? pivot : -pivot, -own);
    total += own + carried;
  }
  return shifted(product, total);
}

/* The largest exponent among `count` elements that are `step` apart, each less its `offsets`. */
static int top_exponent(nxs_type type, const char *data, int64_t count, int64_t step,
                        const int *offsets) {
  int top = INT_MIN;
  for (int64_t i = 0; i < count; i++) {
    c128 x = nxs_get(type, data, i * step);
    if (x != 0) top = (int)nxs_max(top, exponent_of(x) - (offsets ? offsets[i] : 0));
  }
  return top == INT_MIN ? 0 : top;
}

/* Transposes A, and divides each row and column by a power of two that brings its largest element
 * near 1. Returns the sum of their exponents. */
static int equilibrate(nxs_core a, char *to, const char *from, int *row_exponents) {
  int64_t n = a.rows, width = nxs_width(a.type);
  int total = 0;
  for (int64_t i = 0; i < n; i++)
    total += row_exponents[i] = top_exponent(a.type, from + i * n * width, n, 1, NULL);
  for (int64_t j = 0; j < n; j++) {
    int exponent = top_exponent(a.type, from + j * width, n, n, row_exponents);
    total += exponent;
    for (int64_t i = 0; i < n; i++)
      nxs_set(a.type, to, j * n + i,
              shifted(nxs_get(a.type, from, i * n + j), -exponent - row_exponents[i]));
  }
  return total;
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core a = p->core[A];
  if (!nxs_is_finite(a, cores[A], NXS_WHOLE)) {
    nxs_fail(p, cores);
    return;
  }

  int *pivots = (int *)scratch;
  char *lu = scratch + nxs_room(NXS_S32, a.rows);
  nxs_transpose(p, a, lu, cores[A]);
  nxs_block factors = nxs_dense_block(a.type, lu, a.rows, a.rows);
  nxs_lu_outcome outcome = nxs_factor_lu(p, factors, pivots);
  c128 result = outcome.regular ? product_of_pivots(a, lu, pivots, 0) : 0;

  /* Scaling can itself flush an element that mattered, so it only follows a failure. */
  if (outcome.strayed) {
    bool overflowed = !nxs_is_finite(a, lu, NXS_WHOLE);
    int exponent = equilibrate(a, lu, cores[A], pivots);
    if (nxs_factor_lu(p, factors, pivots).regular) {
      result = product_of_pivots(a, lu, pivots, exponent);
    } else if (overflowed) {
      result = 0;
    }
  }
  nxs_set(a.type, cores[RESULT], 0, result);
}

const nxs_routine nxs_determinant_routine = {
    .name = "determinant",
    .result_count = 1,
    .input_count = 1,
    .core_rank = {0, 2},
    .uses_blas = true,
    .uses_team = true,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
    .batched = NXS_BATCHED_DETERMINANT,
};
