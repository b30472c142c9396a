/* A = Q R, where Q has orthonormal columns and R is upper triangular. Q is square, or has as many
 * columns as A if that is fewer. */
#include <complex.h>
#include <string.h>

#include "kernels/linalg/matrix.h"

enum { Q, R, A };

static int64_t workspace(const nxs_problem *p) {
  return nxs_qr_workspace(p->core[A].rows, p->core[A].columns, p->core[Q].columns);
}

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A];
  int64_t inner = p->core[Q].columns;
  return nxs_lapack_accepts(a) && nxs_lapack_accepts(p->core[Q]) &&
         (inner == a.rows || inner == nxs_min(a.rows, a.columns)) &&
         nxs_core_is(p->core[Q], a.type, a.rows, inner) &&
         nxs_core_is(p->core[R], a.type, inner, a.columns);
}

/* The column-major matrix that holds A, then its reflectors, and then Q. */
static int64_t factors_room(const nxs_problem *p) {
  nxs_core a = p->core[A];
  return nxs_room(a.type, a.rows * nxs_max(a.columns, p->core[Q].columns));
}

static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_core a = p->core[A];
  return factors_room(p) + nxs_room(a.type, nxs_min(a.rows, a.columns)) +
         nxs_room(a.type, workspace(p));
}

static double work(const nxs_problem *p) {
  nxs_core a = p->core[A];
  double size = (double)(a.rows * (a.columns + p->core[Q].columns));
  return nxs_lapack_work(a.type, size * ((double)nxs_min(a.rows, a.columns) + 40));
}

/* Nx's reflections leave a positive diagonal, and LAPACK's either sign. Both skip a column that has
 * only zeros to clear, as the last row's has; there Nx's sign follows from the determinant of Q. */
static void match_signs(const nxs_problem *p, char *r, char *q, const char *tau) {
  nxs_core a = p->core[A];
  int64_t width = nxs_width(a.type);
  bool odd = false;
  for (int64_t i = 0; i < nxs_min(a.rows, a.columns); i++) {
    char *diagonal = r + (i * a.columns + i) * width;
    bool reflected = nxs_get(a.type, tau, i) != 0;
    if (reflected ? creal(nxs_get(a.type, diagonal, 0)) < 0 : odd && i == a.rows - 1) {
      nxs_scale(a.type, diagonal, a.columns - i, 1, -1);
      nxs_scale(a.type, q + i * a.rows * width, a.rows, 1, -1);
      odd = !odd;
    } else {
      /* Forming Q turns its zeros negative. */
      nxs_scale(a.type, q + i * a.rows * width, a.rows, 1, 1);
    }
  }
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core a = p->core[A];
  if (!nxs_is_finite(a, cores[A], NXS_WHOLE)) {
    nxs_fail(p, cores);
    return;
  }

  int m = (int)a.rows, n = (int)a.columns, k = (int)nxs_min(m, n), inner = (int)p->core[Q].columns;
  char *factors = scratch, *tau = factors + factors_room(p);
  nxs_workspace room = {tau + nxs_room(a.type, k), (int)workspace(p)};
  nxs_transpose(a, factors, cores[A]);
  nxs_geqrf(a.type, m, n, factors, tau, room);

  /* R has fewer rows than A only where Q is as large as A, and can hold it meanwhile. */
  char *rows = inner < m ? cores[Q] : cores[R];
  nxs_transpose((nxs_core){a.type, n, m}, rows, factors);
  if (inner < m) memcpy(cores[R], rows, (size_t)nxs_core_bytes(p->core[R]));
  nxs_keep_part(p->core[R], cores[R], NXS_UPPER);

  nxs_orgqr(a.type, m, inner, k, factors, tau, room);
  match_signs(p, cores[R], factors, tau);
  nxs_transpose((nxs_core){a.type, inner, m}, cores[Q], factors);
}

const nxs_routine nxs_qr_routine = {
    .name = "qr",
    .result_count = 2,
    .input_count = 1,
    .core_rank = {2, 2, 2},
    .uses_blas = true,
    .accepts = accepts,
    .workspace = workspace,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
};
