/* A = Q R, where Q has orthonormal columns and R is upper triangular. Q is square, or has as many
 * columns as A if that is fewer. */
#include <complex.h>

#include "kernels/linalg/row_blocks.h"
#include "kernels/team.h"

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

typedef struct {
  nxs_qr factors;
  /* In column-major order, and whether each column changes its sign. */
  nxs_block q;
  bool *flips;
} plan;

static plan lay_out(const nxs_problem *p, nxs_pieces *pieces) {
  nxs_core q = p->core[Q];
  plan f = {.flips = (bool *)nxs_piece(pieces, q.columns)};
  f.factors = nxs_lay_out_qr(p->core[A], q.columns, pieces);
  f.q = nxs_dense_block(q.type, nxs_piece(pieces, nxs_core_bytes(q)), q.rows, q.columns);
  return f;
}

static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_pieces pieces = {0};
  lay_out(p, &pieces);
  return pieces.used;
}

static double work(const nxs_problem *p) {
  nxs_core a = p->core[A];
  double size = (double)(a.rows * (a.columns + p->core[Q].columns));
  return nxs_lapack_work(a.type, size * ((double)nxs_min(a.rows, a.columns) + 40));
}

/* Forming Q turns its zeros negative, so the other columns are scaled too. */
static void flip_columns(void *context, nxs_range columns) {
  const plan *f = context;
  for (int64_t j = columns.start; j < columns.end; j++)
    nxs_scale(f->q.type, f->q.data + j * f->q.rows * nxs_width(f->q.type), f->q.rows, 1,
              f->flips[j] ? -1 : 1);
}

/* Nx's reflections leave a positive diagonal, and LAPACK's either sign. Both skip a column that has
 * only zeros to clear, as the last row's has; there Nx's sign follows from the determinant of Q. */
static void match_signs(const nxs_problem *p, plan *f, char *r) {
  nxs_core a = p->core[A];
  int64_t count = nxs_min(a.rows, a.columns);
  bool odd = false;
  for (int64_t i = 0; i < count; i++) {
    char *diagonal = r + (i * a.columns + i) * nxs_width(a.type);
    f->flips[i] = nxs_was_reflected(&f->factors, i) ? creal(nxs_get(a.type, diagonal, 0)) < 0
                                                    : odd && i == a.rows - 1;
    if (f->flips[i]) nxs_scale(a.type, diagonal, a.columns - i, 1, -1);
    odd ^= f->flips[i];
  }
  nxs_team_split(p->team, count, 1, flip_columns, f);
}

__attribute__((nonnull)) static void solve(const nxs_problem *p, char *const *cores,
                                           char *scratch) {
  nxs_core a = p->core[A];
  if (!nxs_is_all_finite(p, cores, A)) {
    nxs_fail(p, cores);
    return;
  }

  plan f = lay_out(p, &(nxs_pieces){scratch, 0});
  nxs_factor_by_rows(p, &f.factors, (nxs_matrix_view){cores[A], a.columns, 1},
                     (nxs_matrix_view){cores[R], a.columns, 1});
  nxs_keep_part(p->core[R], cores[R], NXS_UPPER);
  nxs_multiply_by_q(p, &f.factors, f.q, true);
  match_signs(p, &f, cores[R]);
  nxs_transpose(p, (nxs_core){a.type, f.q.columns, a.rows}, cores[Q], f.q.data);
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
