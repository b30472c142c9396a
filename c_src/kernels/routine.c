#include "kernels/routine.h"

#include <inttypes.h>

#include "kernels/blas/blas.h"

/* clang-format off */
#define ROUTINES(X)                                                                                \
  X(cholesky) X(determinant) X(eig) X(eigh) X(fft) X(lu) X(pivoted_qr) X(qr) X(scan) X(solve)      \
  X(sort) X(sort_values) X(svd) X(triangular_solve) X(tridiagonal_solve)
/* clang-format on */

#define DECLARE(name) extern const nxs_routine nxs_##name##_routine;
#define LIST(name) &nxs_##name##_routine,
ROUTINES(DECLARE)
static const nxs_routine *const routines[] = {ROUTINES(LIST) NULL};

const nxs_routine *nxs_routine_at(int index) {
  return routines[index];
}

nxs_status nxs_check_limits(const nxs_problem *problem, nxs_error *error) {
  const nxs_routine *routine = problem->routine;
  if (!routine->uses_blas) return NXS_OK;
  int64_t most = 0;
  nxs_core input = {0};
  for (int i = 0; i < routine->result_count + routine->input_count; i++) {
    nxs_core core = problem->core[i];
    most = nxs_max(most, core.rows * core.columns);
    if (i >= routine->result_count && core.rows * core.columns > input.rows * input.columns)
      input = core;
  }

  bool matrices_fit = most <= NXS_BLAS_LIMIT;
  if (matrices_fit && routine->workspace) most = routine->workspace(problem);
  if (most <= NXS_BLAS_LIMIT) return NXS_OK;
  return NXS_FAIL(error,
                  "%s of a %" PRId64 " x %" PRId64 " matrix%s needs %s of %" PRId64
                  " elements, and LAPACK's limit is %" PRId64 " (2^31 - 1)",
                  routine->name, input.rows, input.columns,
                  routine->takes_wide && input.rows < input.columns ? " or its transpose" : "",
                  matrices_fit ? "a workspace" : "an array", most, NXS_BLAS_LIMIT);
}

void nxs_run_routine(nxs_call *call, const nxs_problem *planned) {
  nxs_problem problem = *planned;
  problem.preemption = call->preemption;
  problem.isa = call->isa;
  nxs_call_simplify(call);
  nxs_index_iterator batch = {0};
  for (int loop = 0; loop < call->rank; loop++)
    if (call->role[loop] != NXS_FIXED) nxs_iterator_add(&batch, loop, 1);

  if (problem.routine->prepare) problem.routine->prepare(&problem, call->scratch);
  /* LAPACK cannot report its progress, so each member is followed by a check. */
  int64_t progress = problem.routine->uses_blas ? NXS_PREEMPTION_INTERVAL : 1;
  int64_t index[NXS_MAX_LOOPS] = {0};
  do {
    char *cores[NXS_MAX_CORES];
    for (int i = 0; i < call->operand_count; i++)
      cores[i] = nxs_address_at(call, &call->operand[i], index);
    problem.routine->solve(&problem, cores, call->scratch);
  } while (nxs_may_continue(call->preemption, progress) &&
           nxs_iterator_next(&batch, call->extent, index));
}
