/* A = Q R, where Q has orthonormal columns and R is upper triangular. Q is square, or has as many
 * columns as A if that is fewer. */
#include <complex.h>

#include "kernels/linalg/panels.h"

enum { Q, R, A };

static int64_t workspace(const nxs_problem *p) {
  nxs_core a = p->core[A];
  return nxs_reflector_room(nxs_min(a.rows, a.columns), nxs_max(a.columns, p->core[Q].columns));
}

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A];
  int64_t inner = p->core[Q].columns;
  return nxs_lapack_accepts(a) && nxs_lapack_accepts(p->core[Q]) &&
         (inner == a.rows || inner == nxs_min(a.rows, a.columns)) &&
         nxs_core_is(p->core[Q], a.type, a.rows, inner) &&
         nxs_core_is(p->core[R], a.type, inner, a.columns);
}

/* A and Q in column-major order, and the room of the reflectors. */
static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_core a = p->core[A];
  return nxs_room(a.type, a.rows * a.columns) + nxs_room(a.type, a.rows * p->core[Q].columns) +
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

  int64_t m = a.rows, n = a.columns, inner = p->core[Q].columns;
  char *q = scratch + nxs_room(a.type, m * n), *room = q + nxs_room(a.type, m * inner);
  nxs_transpose(p, a, scratch, cores[A]);
  nxs_reflectors reflectors = nxs_factor_qr(p, nxs_dense_block(a.type, scratch, m, n),
                                            (nxs_matrix_view){cores[R], n, 1}, room);
  nxs_keep_part(p->core[R], cores[R], NXS_UPPER);
  nxs_apply_reflectors(p, reflectors, nxs_dense_block(a.type, q, m, inner), true);
  match_signs(p, cores[R], q, room);
  nxs_transpose(p, (nxs_core){a.type, inner, m}, cores[Q], q);
}

const nxs_routine nxs_qr_routine = {
    .name = "qr",
    .result_count = 2,
    .input_count = 1,
    .core_rank = {2, 2, 2},
    .uses_blas = true,
    .uses_team = true,
    .accepts = accepts,
    .workspace = workspace,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
    .batched = NXS_BATCHED_QR,
};
