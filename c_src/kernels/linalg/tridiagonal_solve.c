/* The X where A X = B, with partial pivoting, for a tridiagonal A. Element i of each diagonal is in
 * row i, so the first of the lower one and the last of the upper one are ignored. */
#include <string.h>

#include "kernels/linalg/matrix.h"

enum { X, BELOW, DIAGONAL, ABOVE, B };

static bool accepts(const nxs_problem *p) {
  nxs_core b = p->core[B];
  for (int i = BELOW; i <= ABOVE; i++)
    if (!nxs_core_is(p->core[i], b.type, 1, b.rows)) return false;
  return nxs_lapack_accepts(b) && nxs_core_is(p->core[X], b.type, b.rows, b.columns);
}

static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_core b = p->core[B];
  return 3 * nxs_room(b.type, b.rows) + nxs_core_bytes(b);
}

static double work(const nxs_problem *p) {
  nxs_core b = p->core[B];
  return nxs_lapack_work(b.type, 40 * (double)(b.rows * (b.columns + 1)));
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core b = p->core[B];
  int64_t room = nxs_room(b.type, b.rows);
  char *below = scratch, *diagonal = below + room, *above = diagonal + room, *x = above + room;
  for (int i = BELOW; i <= ABOVE; i++)
    memcpy(scratch + (i - BELOW) * room, cores[i], (size_t)nxs_core_bytes(p->core[i]));
  nxs_transpose(p, b, x, cores[B]);
  if (nxs_gtsv(b.type, (int)b.rows, (int)b.columns, below + nxs_width(b.type), diagonal, above,
               x)) {
    nxs_transpose(p, (nxs_core){b.type, b.columns, b.rows}, cores[X], x);
  } else {
    nxs_fail(p, cores);
  }
}

const nxs_routine nxs_tridiagonal_solve_routine = {
    .name = "tridiagonal_solve",
    .result_count = 1,
    .input_count = 4,
    .core_rank = {2, 1, 1, 1, 2},
    .uses_blas = true,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
};
