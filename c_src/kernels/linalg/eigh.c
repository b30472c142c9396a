/* The real eigenvalues of a Hermitian A, by falling magnitude as in Nx, and its eigenvectors as
 * columns. It reads the lower triangle of A. */
#include <complex.h>
#include <string.h>

#include "kernels/linalg/condense.h"
#include "kernels/linalg/divide.h"
#include "kernels/team.h"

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

/* Up to this side LAPACK uses QR iteration, which keeps more of a graded matrix's small values. */
static bool goes_by_stages(nxs_core a) {
  return a.rows > 25;
}

/* Divide and conquer works in the reduced matrix, which is no longer needed, and beyond it. */
static nxs_bidiagonal lay_out(nxs_core a, nxs_pieces *pieces) {
  nxs_bidiagonal job = nxs_lay_out_job(a.type, a.rows, a.rows, pieces);
  nxs_piece(pieces, nxs_max(0, nxs_divide_scratch(a.type, a.rows, false) - nxs_core_bytes(a)));
  return job;
}

static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_core a = p->core[A];
  nxs_pieces stages = {0};
  if (goes_by_stages(a)) lay_out(a, &stages);
  return 2 * nxs_room(a.type, a.rows) + nxs_max(nxs_room(a.type, workspace(p)), stages.used);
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
  nxs_conjugate(a.type, cores[VECTORS], a.rows * a.rows);
  return nxs_syev(a.type, method, (int)a.rows, cores[VECTORS], ascending,
                  (nxs_workspace){spare, (int)workspace(p)}) &&
         nxs_is_all_finite(p, cores, VECTORS);
}

static bool decompose_by_stages(const nxs_problem *p, char *const *cores, char *ascending,
                                char *spare) {
  nxs_core a = p->core[A];
  int64_t n = a.rows;
  nxs_bidiagonal job = lay_out(a, &(nxs_pieces){spare, 0});
  nxs_transpose(p, a, cores[VECTORS], cores[A]);
  nxs_keep_part(a, cores[VECTORS], NXS_UPPER);
  for (int64_t i = 0; i < n * n; i += n + 1)
    nxs_set(a.type, cores[VECTORS], i, creal(nxs_get(a.type, cores[VECTORS], i)));
  double scale = nxs_condense(p, a.type, NXS_TRIDIAGONAL, &job, cores[VECTORS]);

  nxs_condensed small = {job.diagonal, job.above,
                         .right = nxs_dense_block(a.type, cores[VECTORS], n, n)};
  if (scale == 0 || !nxs_divide_and_conquer(p, small, job.a)) return false;
  memcpy(ascending, job.diagonal, (size_t)nxs_core_bytes(p->core[VALUES]));
  nxs_scale(p->core[VALUES].type, ascending, n, 1, scale);
  nxs_apply_right_reflectors(p, &job, small.right, false);
  return nxs_is_all_finite(p, cores, VECTORS);
}

typedef struct {
  nxs_core a;
  const int *order;
  char *to;
  const char *from;
} arrangement;

static void arrange(void *context, nxs_range vectors) {
  const arrangement *job = context;
  int64_t n = job->a.rows, bytes = n * nxs_width(job->a.type);
  for (int64_t i = vectors.start; i < vectors.end; i++) {
    memcpy(job->to + i * bytes, job->from + job->order[i] * bytes, (size_t)bytes);
    nxs_orient(job->a.type, job->to + i * bytes, n, 1);
  }
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_core a = p->core[A];
  nxs_type real = p->core[VALUES].type;
  int64_t n = a.rows;
  char *ascending = scratch, *spare = scratch + 2 * nxs_room(a.type, n);
  int *order = (int *)(scratch + nxs_room(a.type, n));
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
    order[i] = (int)(negative ? low++ : high--);
    nxs_set(real, cores[VALUES], i, nxs_get(real, ascending, order[i]));
  }
  nxs_team_split(p->team, n, 16, arrange, &(arrangement){a, order, spare, cores[VECTORS]});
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
