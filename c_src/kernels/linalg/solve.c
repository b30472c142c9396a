/* The X where A X = B, for a square A. */
#include "kernels/linalg/panels.h"
#include "kernels/team.h"

enum { X, A, B };

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A], b = p->core[B];
  return nxs_lapack_accepts(b) && nxs_core_is(a, b.type, b.rows, b.rows) && nxs_lapack_accepts(a) &&
         nxs_core_is(p->core[X], b.type, b.rows, b.columns);
}

static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_core b = p->core[B];
  return nxs_room(NXS_S32, b.rows) + nxs_room(b.type, b.rows * b.rows) + nxs_core_bytes(b);
}

static double work(const nxs_problem *p) {
  double n = (double)p->core[B].rows, columns = (double)p->core[B].columns;
  return nxs_lapack_work(p->core[A].type, n * n * (n / 3 + columns + 20));
}

typedef struct {
  nxs_block lu, x;
  const int *pivots;
} factored;

static void solve_columns(void *context, nxs_range columns) {
  const factored *s = context;
  nxs_getrs(s->lu, s->pivots, nxs_part_of(s->x, (nxs_range){0, s->x.rows}, columns));
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core a = p->core[A], b = p->core[B];
  int n = (int)a.rows, *pivots = (int *)scratch;
  char *lu = scratch + nxs_room(NXS_S32, n), *x = lu + nxs_room(a.type, a.rows * a.rows);
  factored s = {nxs_dense_block(a.type, lu, n, n), nxs_dense_block(a.type, x, n, b.columns),
                pivots};
  nxs_transpose(p, a, lu, cores[A]);
  if (!nxs_is_finite(a, lu, NXS_WHOLE) || !nxs_factor_lu(p, s.lu, pivots).regular) {
    nxs_fail(p, cores);
    return;
  }

  nxs_transpose(p, b, x, cores[B]);
  nxs_team_split(p->team, b.columns, 16, solve_columns, &s);
  nxs_transpose(p, (nxs_core){b.type, b.columns, b.rows}, cores[X], x);
}

const nxs_routine nxs_solve_routine = {
    .name = "solve",
    .result_count = 1,
    .input_count = 2,
    .core_rank = {2, 2, 2},
    .uses_blas = true,
    .uses_team = true,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
    .batched = NXS_BATCHED_SOLVE,
};
