/* Factors a square A with partial pivoting. Row i of L U is the row of A that the s32 order[i]
 * names, and L has a unit diagonal. A singular A has such factors too. */
#include <string.h>

#include "kernels/linalg/panels.h"

enum { ORDER, L, U, A };

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A];
  int64_t n = a.rows;
  return nxs_lapack_accepts(a) && a.columns == n && nxs_core_is(p->core[ORDER], NXS_S32, 1, n) &&
         nxs_core_is(p->core[L], a.type, n, n) && nxs_core_is(p->core[U], a.type, n, n);
}

static int64_t scratch_bytes(const nxs_problem *p) {
  return nxs_room(NXS_S32, p->core[A].rows);
}

static double work(const nxs_problem *p) {
  double n = (double)p->core[A].rows;
  return nxs_lapack_work(p->core[A].type, n * n * (n / 3 + 40));
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core a = p->core[A];
  int n = (int)a.rows, *pivots = (int *)scratch;
  s32 *order = (s32 *)cores[ORDER];
  for (int i = 0; i < n; i++)
    order[i] = i;
  if (!nxs_is_finite(a, cores[A], NXS_WHOLE)) {
    nxs_fail(p, cores);
    return;
  }

  nxs_transpose(p, a, cores[L], cores[A]);
  nxs_factor_lu(p, nxs_dense_block(a.type, cores[L], n, n), pivots);
  nxs_transpose(p, a, cores[U], cores[L]);
  memcpy(cores[L], cores[U], (size_t)nxs_core_bytes(a));
  nxs_keep_part(a, cores[L], NXS_LOWER);
  nxs_keep_part(a, cores[U], NXS_UPPER);

  for (int i = 0; i < n; i++) {
    nxs_set(a.type, cores[L], i * a.columns + i, 1);
    s32 displaced = order[i];
    order[i] = order[pivots[i] - 1];
    order[pivots[i] - 1] = displaced;
  }
}

const nxs_routine nxs_lu_routine = {
    .name = "lu",
    .result_count = 3,
    .input_count = 1,
    .core_rank = {1, 2, 2, 2},
    .uses_blas = true,
    .uses_team = true,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
    .batched = NXS_BATCHED_LU,
};
