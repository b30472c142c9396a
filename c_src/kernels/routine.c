#include "kernels/routine.h"

#include <inttypes.h>

#include "kernels/batched.h"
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

static int core_count(const nxs_problem *problem) {
  return problem->routine->result_count + problem->routine->input_count;
}

static nxs_core last_core(const nxs_problem *problem) {
  return problem->core[core_count(problem) - 1];
}

static bool uses_jacobi(const nxs_problem *problem) {
  nxs_batched_method method = problem->routine->batched;
  return method == NXS_BATCHED_EIGH || method == NXS_BATCHED_SVD;
}

/* The elements of a member's cores if it goes in a lane, or else 0. Lanes end at the size where a
 * matrix at a time is as fast, and the nearer to that, the fuller they must be. The whole batch
 * decides, so that results do not depend on how it is split. */
static int64_t batched_elements(const nxs_problem *problem) {
  enum { FEWEST_MEMBERS = 4, FEWEST_OF_LARGEST = 32 };
  nxs_type type = last_core(problem).type;
  if (!problem->routine->batched || problem->members < FEWEST_MEMBERS || type > NXS_F64) return 0;
  int64_t side = !uses_jacobi(problem) ? NXS_BATCHED_SIDE : type == NXS_F32 ? 40 : 24;
  int64_t most = side * side * nxs_min(problem->members, FEWEST_OF_LARGEST) / FEWEST_OF_LARGEST;
  int64_t elements = 0;
  for (const nxs_core *core = problem->core; core < problem->core + core_count(problem); core++) {
    if (nxs_max(core->rows, core->columns) > NXS_BATCHED_SIDE || core->rows * core->columns > most)
      return 0;
    elements += core->rows * core->columns;
  }
  return elements;
}

int64_t nxs_routine_scratch(const nxs_problem *problem) {
  /* Two of a member's matrices may have a spare column. */
  int64_t elements = batched_elements(problem);
  return nxs_max(problem->routine->scratch_bytes(problem),
                 elements ? (elements + 2 * (int64_t)NXS_BATCHED_SIDE) * NXS_ALIGNMENT : 0);
}

double nxs_routine_work(const nxs_problem *problem) {
  double elements = (double)batched_elements(problem);
  if (elements == 0) return problem->routine->work(problem);
  double sweeps = uses_jacobi(problem) ? 16 : 1;
  return sweeps * elements * (8 + (double)last_core(problem).rows / 4);
}

static void solve_member(const nxs_problem *problem, const nxs_members *members, int64_t index,
                         char *scratch) {
  char *cores[NXS_MAX_CORES];
  for (int i = 0; i < core_count(problem); i++)
    cores[i] = nxs_member(members, i, index);
  problem->routine->solve(problem, cores, scratch);
}

static void solve_in_lanes(const nxs_problem *problem, const nxs_members *members, char *scratch) {
  const nxs_batched_kernels *all = problem->isa->batched;
  const nxs_batched_width *kernels = last_core(problem).type == NXS_F32 ? &all->of_32 : &all->of_64;
  int64_t progress = batched_elements(problem) * kernels->lanes;
  nxs_members some = *members;
  for (int64_t first = 0; first < members->count && nxs_may_continue(problem->preemption, progress);
       first += kernels->lanes) {
    some.count = nxs_min(kernels->lanes, members->count - first);
    for (int i = 0; i < core_count(problem); i++)
      some.first[i] = nxs_member(members, i, first);
    uint32_t special = kernels->solve[problem->routine->batched](problem, &some, scratch);
    for (int64_t lane = 0; special && lane < some.count; lane++)
      if (special >> lane & 1) solve_member(problem, &some, lane, scratch);
  }
}

void nxs_solve_members(const nxs_problem *problem, const nxs_members *members, char *scratch) {
  if (problem->routine->solve_many) {
    problem->routine->solve_many(problem, members, scratch);
  } else if (batched_elements(problem)) {
    solve_in_lanes(problem, members, scratch);
  } else {
    /* LAPACK cannot report its progress, so each member is followed by a check. */
    int64_t progress = problem->routine->uses_blas ? NXS_PREEMPTION_INTERVAL : 1;
    for (int64_t i = 0; i < members->count; i++) {
      solve_member(problem, members, i, scratch);
      if (!nxs_may_continue(problem->preemption, progress)) return;
    }
  }
}

void nxs_run_routine(nxs_call *call, const nxs_problem *planned, struct nxs_team *team) {
  nxs_problem problem = *planned;
  problem.team = team;
  problem.preemption = call->preemption;
  problem.isa = call->isa;
  nxs_call_simplify(call);
  nxs_index_iterator batch = {0};
  for (int loop = 0; loop < call->rank; loop++)
    if (call->role[loop] != NXS_FIXED) nxs_iterator_add(&batch, loop, 1);

  nxs_members members = {.count = 1};
  if (batch.count) {
    int64_t merit[NXS_MAX_LOOPS];
    for (int i = 0; i < call->rank; i++)
      merit[i] = problem.stride[0] ? -call->operand->stride[i] : call->extent[i];
    int loop = nxs_iterator_take_longest(&batch, merit);
    members.count = call->extent[loop];
    for (int i = 0; i < core_count(&problem); i++)
      members.step[i] = call->operand[i].stride[loop] * nxs_width(call->operand[i].type);
  }

  if (problem.routine->prepare && !call->again) problem.routine->prepare(&problem, call->scratch);
  int64_t index[NXS_MAX_LOOPS] = {0};
  do {
    for (int i = 0; i < core_count(&problem); i++)
      members.first[i] = nxs_address_at(call, &call->operand[i], index);
    nxs_solve_members(&problem, &members, call->scratch);
  } while (!call->preemption->stopped && nxs_iterator_next(&batch, call->extent, index));
}
