/* A = U diag(S) V^H, with S real and falling, for an A that is no taller than wide. V^H is square,
 * or has the shape of A. */
#include <complex.h>
#include <string.h>

#include "kernels/linalg/large_svd.h"
#include "kernels/team.h"

enum { U, S, VT, A };

static bool is_full(const nxs_problem *p) {
  return p->core[VT].rows > p->core[A].rows;
}

static int64_t workspace(const nxs_problem *p) {
  return nxs_svd_workspace(p->core[A].type, is_full(p), p->core[A].rows, p->core[A].columns);
}

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A], vt = p->core[VT];
  int64_t m = a.rows, n = a.columns;
  return nxs_lapack_accepts(a) && nxs_lapack_accepts(vt) && m <= n &&
         nxs_core_is(p->core[U], a.type, m, m) &&
         nxs_core_is(p->core[S], nxs_real_type(a.type), 1, m) &&
         (nxs_core_is(vt, a.type, m, n) || nxs_core_is(vt, a.type, n, n));
}

/* LAPACK decomposes A^T, and we see its results transposed. */
static nxs_svd transposed(const nxs_problem *p, char *const *cores) {
  nxs_core a = p->core[A];
  return (nxs_svd){nxs_dense_block(a.type, cores[A], a.columns, a.rows),
                   nxs_dense_block(a.type, cores[VT], a.columns, p->core[VT].rows),
                   nxs_dense_block(a.type, cores[U], a.rows, a.rows), cores[S]};
}

static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_core a = p->core[A];
  return nxs_max(nxs_room(a.type, a.rows * a.columns) + nxs_room(a.type, workspace(p)),
                 nxs_large_svd_scratch(transposed(p, (char *[NXS_MAX_CORES]){0})));
}

static double work(const nxs_problem *p) {
  double m = (double)p->core[A].rows, size = (double)(p->core[VT].rows * p->core[VT].columns);
  return nxs_lapack_work(p->core[A].type, size * (2 * m + 40) + m * m * (3 * m + 1000));
}

/* LAPACK can break down and still report success. */
static bool are_finite(const nxs_problem *p, char *const *cores) {
  return nxs_is_all_finite(p, cores, U) && nxs_is_all_finite(p, cores, VT);
}

static bool decompose(const nxs_problem *p, char *const *cores, nxs_method method, char *scratch) {
  nxs_core a = p->core[A];
  nxs_workspace room = {scratch + nxs_room(a.type, a.rows * a.columns), (int)workspace(p)};
  memcpy(scratch, cores[A], (size_t)nxs_core_bytes(a));
  return nxs_gesvd(a.type, method, is_full(p), (int)a.columns, (int)a.rows, scratch, cores[S],
                   cores[VT], cores[U], room) &&
         are_finite(p, cores);
}

/* The shorter vector of a pair decides their sign. */
static void orient(void *context, nxs_range pairs) {
  const nxs_svd *svd = context;
  nxs_type type = svd->a.type;
  int64_t m = svd->a.columns, n = svd->a.rows, width = nxs_width(type);
  for (int64_t i = pairs.start; i < pairs.end; i++) {
    char *v = svd->u.data + i * n * width;
    if (i < m) {
      nxs_scale(type, v, n, 1, conj(nxs_orient(type, svd->vt.data + i * width, m, m)));
    } else {
      nxs_orient(type, v, n, 1);
    }
  }
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_svd svd = transposed(p, cores);
  if (nxs_is_all_finite(p, cores, A) &&
      ((nxs_large_svd_scratch(svd) && nxs_large_svd(p, svd, scratch) && are_finite(p, cores)) ||
       decompose(p, cores, NXS_DIVIDE_AND_CONQUER, scratch) ||
       decompose(p, cores, NXS_QR_ITERATION, scratch))) {
    nxs_team_split(p->team, svd.u.columns, 16, orient, &svd);
  } else {
    nxs_fail(p, cores);
  }
}

const nxs_routine nxs_svd_routine = {
    .name = "svd",
    .result_count = 3,
    .input_count = 1,
    .core_rank = {2, 1, 2, 2},
    .uses_blas = true,
    .uses_team = true,
    .takes_wide = true,
    .accepts = accepts,
    .workspace = workspace,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
    .batched = NXS_BATCHED_SVD,
};
