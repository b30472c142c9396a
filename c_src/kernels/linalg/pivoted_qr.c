/* QR with column pivoting, in LAPACK's packed form: R with the reflectors below it, the s32 order
 * of A's columns, counting from 1, and the reflectors' scales. The columns whose s32 flag is not 0
 * go first, and the others by what is left of their norm. */
#include <string.h>

#include "kernels/linalg/matrix.h"

enum { PACKED, ORDER, SCALES, A, FLAGS };

static int64_t workspace(const nxs_problem *p) {
  return nxs_pivoted_qr_workspace(p->core[A].rows, p->core[A].columns);
}

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A];
  return nxs_lapack_accepts(a) && nxs_core_is(p->core[PACKED], a.type, a.rows, a.columns) &&
         nxs_core_is(p->core[ORDER], NXS_S32, 1, a.columns) &&
         nxs_core_is(p->core[FLAGS], NXS_S32, 1, a.columns) &&
         nxs_core_is(p->core[SCALES], a.type, 1, nxs_min(a.rows, a.columns));
}

static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_core a = p->core[A];
  return nxs_room(a.type, a.rows * a.columns) + nxs_room(a.type, workspace(p));
}

static double work(const nxs_problem *p) {
  nxs_core a = p->core[A];
  double size = (double)(a.rows * a.columns);
  return nxs_lapack_work(a.type, size * (2 * (double)nxs_min(a.rows, a.columns) + 40));
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core a = p->core[A];
  int *order = (int *)cores[ORDER];
  if (!nxs_is_finite(a, cores[A], NXS_WHOLE)) {
    for (int j = 0; j < a.columns; j++)
      order[j] = j + 1;
    nxs_fail(p, cores);
    return;
  }

  nxs_workspace room = {scratch + nxs_room(a.type, a.rows * a.columns), (int)workspace(p)};
  memcpy(order, cores[FLAGS], (size_t)nxs_core_bytes(p->core[FLAGS]));
  nxs_transpose(p, a, scratch, cores[A]);
  nxs_geqp3(a.type, (int)a.rows, (int)a.columns, scratch, order, cores[SCALES], room);
  nxs_transpose(p, (nxs_core){a.type, a.columns, a.rows}, cores[PACKED], scratch);
}

const nxs_routine nxs_pivoted_qr_routine = {
    .name = "pivoted_qr",
    .result_count = 3,
    .input_count = 2,
    .core_rank = {2, 1, 1, 2, 1},
    .uses_blas = true,
    .accepts = accepts,
    .workspace = workspace,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
};
