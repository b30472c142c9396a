/* The eigenvalues of any square A, and its left and right eigenvectors as columns, all complex and
 * as LAPACK orders and scales them. Its options say which vectors are wanted. The others are zeros.
 */
#include <complex.h>
#include <string.h>

#include "kernels/linalg/matrix.h"

enum { VALUES, LEFT, RIGHT, A };
enum { WANTS_LEFT, WANTS_RIGHT };

static int64_t workspace(const nxs_problem *p) {
  return nxs_eig_workspace(p->core[A].rows);
}

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A];
  nxs_type type = nxs_real_type(a.type) == NXS_F32 ? NXS_C64 : NXS_C128;
  int64_t n = a.rows;
  return nxs_lapack_accepts(a) && a.columns == n && nxs_core_is(p->core[VALUES], type, 1, n) &&
         nxs_core_is(p->core[LEFT], type, n, n) && nxs_core_is(p->core[RIGHT], type, n, n);
}

static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_core a = p->core[A];
  int matrices = 1 + (p->option[WANTS_LEFT] != 0) + (p->option[WANTS_RIGHT] != 0);
  return nxs_room(a.type, 2 * a.rows) + nxs_room(a.type, workspace(p)) +
         matrices * nxs_room(a.type, a.rows * a.rows);
}

static double work(const nxs_problem *p) {
  double n = (double)p->core[A].rows;
  return nxs_lapack_work(p->core[A].type, n * n * (12 * n + 1000));
}

/* Makes rows of complex numbers from LAPACK's columns. */
static void unpack(const nxs_problem *p, char *const *cores, int result, bool wanted,
                   const char *columns) {
  nxs_core a = p->core[A], out = p->core[result];
  if (!wanted) {
    memset(cores[result], 0, (size_t)nxs_core_bytes(out));
  } else if (nxs_is_complex(a.type)) {
    nxs_transpose(p, a, cores[result], columns);
  } else {
    for (int64_t j = 0, n = a.rows; j < n; j++) {
      bool paired = j + 1 < n && cimag(nxs_get(out.type, cores[VALUES], j)) != 0;
      for (int64_t i = 0; i < n; i++) {
        c128 x = nxs_complex(creal(nxs_get(a.type, columns, j * n + i)),
                             paired ? creal(nxs_get(a.type, columns, (j + 1) * n + i)) : 0);
        nxs_set(out.type, cores[result], i * n + j, x);
        if (paired) nxs_set(out.type, cores[result], i * n + j + 1, conj(x));
      }
      j += paired;
    }
  }
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core a = p->core[A];
  int64_t n = a.rows, matrix_room = nxs_room(a.type, n * n);
  char *values = scratch, *spare = values + nxs_room(a.type, 2 * n);
  char *copy = spare + nxs_room(a.type, workspace(p));
  char *left = copy + matrix_room, *right = p->option[WANTS_LEFT] ? left + matrix_room : left;
  nxs_transpose(p, a, copy, cores[A]);
  if (!nxs_is_finite(a, cores[A], NXS_WHOLE) ||
      !nxs_geev(a.type, (int)n, copy, values, p->option[WANTS_LEFT] ? left : NULL,
                p->option[WANTS_RIGHT] ? right : NULL, (nxs_workspace){spare, (int)workspace(p)})) {
    nxs_fail(p, cores);
    return;
  }

  for (int64_t i = 0; i < n; i++) {
    c128 value = nxs_get(a.type, values, i);
    if (!nxs_is_complex(a.type))
      value = nxs_complex(creal(value), creal(nxs_get(a.type, values, n + i)));
    nxs_set(p->core[VALUES].type, cores[VALUES], i, value);
  }
  unpack(p, cores, LEFT, p->option[WANTS_LEFT], left);
  unpack(p, cores, RIGHT, p->option[WANTS_RIGHT], right);
}

const nxs_routine nxs_eig_routine = {
    .name = "eig",
    .result_count = 3,
    .input_count = 1,
    .option_count = 2,
    .core_rank = {1, 2, 2, 2},
    .uses_blas = true,
    .accepts = accepts,
    .workspace = workspace,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
};
