/* The real eigenvalues of a Hermitian A, by falling magnitude as in Nx, and its eigenvectors as
 * columns. It reads the lower triangle of A. */
#include <complex.h>
#include <string.h>

#include "kernels/linalg/condense.h"
#include "kernels/linalg/panels.h"

enum { VALUES, VECTORS, A };

static int64_t workspace(const nxs_problem *p) {
  return nxs_eigh_workspace(p->core[A].type, p->core[A].rows);
}

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A];
  return nxs_lapack_accepts(a) && a.rows == a.columns &&
         nxs_core_is(p->core[VALUES], nxs_real_type(a.type), 1, a.rows) &&
         nxs_core_is(p->core[VECTORS], a.type, a.rows, a.rows);
}

/* A team shares the reduction to a tridiagonal matrix and the way back. LAPACK solves that matrix.
 */
static bool goes_by_stages(nxs_core a) {
  return !nxs_is_complex(a.type) && a.rows >= 48;
}

static nxs_bidiagonal lay_out(nxs_core a, nxs_pieces *pieces, char **work) {
  int64_t n = a.rows, width = nxs_width(a.type);
  nxs_bidiagonal job = nxs_lay_out_job(a.type, n, n, pieces);
  job.right_scales = nxs_piece(pieces, nxs_reflector_room(n - 1, n) * width);
  *work = nxs_piece(pieces, nxs_stedc_workspace(n) * width);
  return job;
}

static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_core a = p->core[A];
  nxs_pieces stages = {0};
  if (goes_by_stages(a)) lay_out(a, &stages, &(char *){NULL});
  return nxs_room(a.type, a.rows) + nxs_max(nxs_room(a.type, workspace(p)), stages.used);
}

static double work(const nxs_problem *p) {
  double n = (double)p->core[A].rows;
  return nxs_lapack_work(p->core[A].type, n * n * (2 * n + 500));
}

/* Leaves the eigenvectors as rows. LAPACK can break down and still report success. */
static bool decompose(const nxs_problem *p, char *const *cores, nxs_method method, char *ascending,
                      char *spare) {
  nxs_core a = p->core[A];
  memcpy(cores[VECTORS], cores[A], (size_t)nxs_core_bytes(a));
  /* LAPACK sees the transpose, which is the conjugate. */
  for (int64_t i = 0; nxs_is_complex(a.type) && i < a.rows * a.rows; i++)
    nxs_set(a.type, cores[VECTORS], i, conj(nxs_get(a.type, cores[A], i)));
  return nxs_syev(a.type, method, (int)a.rows, cores[VECTORS], ascending,
                  (nxs_workspace){spare, (int)workspace(p)}) &&
         nxs_is_finite(a, cores[VECTORS], NXS_WHOLE);
}

static bool decompose_by_stages(const nxs_problem *p, char *const *cores, char *ascending,
                                char *spare) {
  nxs_core a = p->core[A];
  int64_t n = a.rows;
  char *work;
  nxs_bidiagonal job = lay_out(a, &(nxs_pieces){spare, 0}, &work);
  nxs_transpose(p, a, cores[VECTORS], cores[A]);
  nxs_keep_part(a, cores[VECTORS], NXS_UPPER);
  double scale = nxs_tridiagonalise(p, a.type, &job, cores[VECTORS]);

  nxs_block vectors = nxs_dense_block(a.type, cores[VECTORS], n, n);
  if (scale == 0 || !nxs_stedc(job.diagonal, job.above, vectors, work)) return false;
  memcpy(ascending, job.diagonal, (size_t)(n * nxs_width(a.type)));
  nxs_scale(a.type, ascending, n, 1, scale);

  nxs_reflectors q = {nxs_dense_block(a.type, job.right, n - 1, n - 1), job.right_scales};
  nxs_join_reflectors(p, q);
  nxs_apply_reflectors(p, q, nxs_part_of(vectors, (nxs_range){1, n}, (nxs_range){0, n}), false);
  return nxs_is_finite(a, cores[VECTORS], NXS_WHOLE);
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core a = p->core[A];
  nxs_type real = p->core[VALUES].type;
  int64_t n = a.rows, vector_bytes = n * nxs_width(a.type);
  char *ascending = scratch, *spare = scratch + nxs_room(a.type, n);
  if (!nxs_is_finite(a, cores[A], NXS_LOWER) ||
      !((goes_by_stages(a) && decompose_by_stages(p, cores, ascending, spare)) ||
        decompose(p, cores, NXS_DIVIDE_AND_CONQUER, ascending, spare) ||
        decompose(p, cores, NXS_QR_ITERATION, ascending, spare))) {
    nxs_fail(p, cores);
    return;
  }

  /* The largest magnitude that is left is always at one end. */
  for (int64_t i = 0, low = 0, high = n - 1; i < n; i++) {
    bool negative = -creal(nxs_get(real, ascending, low)) > creal(nxs_get(real, ascending, high));
    int64_t next = negative ? low++ : high--;
    nxs_set(real, cores[VALUES], i, nxs_get(real, ascending, next));
    memcpy(spare + i * vector_bytes, cores[VECTORS] + next * vector_bytes, (size_t)vector_bytes);
    nxs_orient(a.type, spare + i * vector_bytes, n, 1);
  }
  nxs_transpose(p, a, cores[VECTORS], spare);
}

const nxs_routine nxs_eigh_routine = {
    .name = "eigh",
    .result_count = 2,
    .input_count = 1,
    .core_rank = {1, 2, 2},
    .uses_blas = true,
    .uses_team = true,
    .accepts = accepts,
    .workspace = workspace,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
    .batched = NXS_BATCHED_EIGH,
};
