/* The eigenvalues of any square A, and its left and right eigenvectors as columns, all complex and
 * as LAPACK orders and scales them. Its options say which vectors are wanted. The others are zeros.
 */
#include <complex.h>
#include <string.h>

#include "kernels/linalg/large_eig.h"
#include "kernels/pieces.h"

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
  return nxs_room(a.type, 2 * a.rows) + matrices * nxs_room(a.type, a.rows * a.rows) +
         nxs_max(nxs_room(a.type, workspace(p)), nxs_large_eig_scratch(a));
}

static double work(const nxs_problem *p) {
  double n = (double)p->core[A].rows;
  return nxs_lapack_work(p->core[A].type, n * n * (12 * n + 1000));
}

/* Makes rows of complex numbers from LAPACK's columns. */
static void unpack(const nxs_problem *p, char *const *cores, int result, const char *columns) {
  nxs_core a = p->core[A], out = p->core[result];
  if (!columns) {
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

static bool decompose(const nxs_problem *p, const char *input, char *values, char *left,
                      char *right, char *scratch) {
  nxs_core a = p->core[A];
  nxs_block copy = nxs_dense_block(a.type, scratch, a.rows, a.rows);
  char *spare = scratch + nxs_room(a.type, a.rows * a.rows);
  if (nxs_large_eig_scratch(a)) {
    nxs_transpose(p, a, copy.data, input);
    if (nxs_large_eig(p, copy, values, left, right, spare)) return true;
  }
  nxs_transpose(p, a, copy.data, input);
  return nxs_geev(a.type, copy.rows, copy.data, values, left, right,
                  (nxs_workspace){spare, (int)workspace(p)});
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core a = p->core[A];
  int64_t n = a.rows;
  nxs_pieces pieces = {scratch, 0};
  char *values = nxs_piece(&pieces, 2 * n * nxs_width(a.type));
  char *left = p->option[WANTS_LEFT] ? nxs_piece(&pieces, nxs_core_bytes(a)) : NULL;
  char *right = p->option[WANTS_RIGHT] ? nxs_piece(&pieces, nxs_core_bytes(a)) : NULL;
  if (!nxs_is_all_finite(p, cores, A) ||
      !decompose(p, cores[A], values, left, right, scratch + pieces.used)) {
    nxs_fail(p, cores);
    return;
  }

  for (int64_t i = 0; i < n; i++) {
    c128 value = nxs_get(a.type, values, i);
    if (!nxs_is_complex(a.type))
      value = nxs_complex(creal(value), creal(nxs_get(a.type, values, n + i)));
    nxs_set(p->core[VALUES].type, cores[VALUES], i, value);
  }
  unpack(p, cores, LEFT, left);
  unpack(p, cores, RIGHT, right);
}

const nxs_routine nxs_eig_routine = {
    .name = "eig",
    .result_count = 3,
    .input_count = 1,
    .option_count = 2,
    .core_rank = {1, 2, 2, 2},
    .uses_blas = true,
    .uses_team = true,
    .accepts = accepts,
    .workspace = workspace,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
};
