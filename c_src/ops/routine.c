/* Any of the algorithms of kernels/routine.h. */
#include "kernels/blas/blas.h"
#include "ops/ops.h"

static const nxs_problem *problem_in(const nxs_step *step) {
  return step->parameters;
}

static double work(const nxs_schedule *schedule NXS_UNUSED, const nxs_step *step) {
  return problem_in(step)->routine->work(problem_in(step));
}

static void run(nxs_call *call, const nxs_step *step) {
  nxs_run_routine(call, problem_in(step));
}

static int64_t scratch_bytes(const nxs_schedule *schedule NXS_UNUSED, const nxs_step *step) {
  return nxs_round_up(problem_in(step)->routine->scratch_bytes(problem_in(step)), NXS_ALIGNMENT);
}

static bool may_block(const nxs_step *step) {
  return problem_in(step)->routine->uses_blas;
}

static const nxs_step_kind routine_step = {"routine",
                                           work,
                                           run,
                                           .scratch_bytes = scratch_bytes,
                                           .may_block = may_block,
                                           .most_tasks = nxs_tasks_of_long_runs,
                                           .parameter_bytes = sizeof(nxs_problem)};

static nxs_problem problem_of(const nxs_op *op) {
  nxs_problem problem = {.routine = op->routine};
  for (int i = 0; i < op->attributes.count; i++)
    problem.option[i] = op->attributes.at[i];
  for (int i = 0; i < op->operands.count; i++) {
    const nxs_value *value = op->operands.at[i];
    int rank = op->routine->core_rank[i];
    problem.core[i] = (nxs_core){value->type, rank > 1 ? value->shape[value->rank - 2] : 1,
                                 rank > 0 ? value->shape[value->rank - 1] : 1};
  }
  return problem;
}

static const char *check_routine(const nxs_op *op) {
  const nxs_routine *routine = op->routine;
  NXS_REQUIRE(nxs_has(op, routine->result_count + routine->input_count, routine->option_count),
              NXS_BAD_ARITY);
  const nxs_value *first = op->operands.at[0];
  int batch = first->rank - routine->core_rank[0];
  for (int i = 0; i < op->operands.count; i++) {
    const nxs_value *value = op->operands.at[i];
    NXS_REQUIRE(batch >= 0 && value->rank == batch + routine->core_rank[i], NXS_BAD_SHAPES);
    for (int d = 0; d < value->rank; d++)
      NXS_REQUIRE(d < batch ? nxs_same_dimension(first, d, value, d) : !value->split[d],
                  NXS_BAD_SHAPES);
  }
  nxs_problem problem = problem_of(op);
  NXS_REQUIRE(routine->accepts(&problem), "it does not take these types, sizes or options");
  NXS_REQUIRE(!routine->uses_blas || routine->has_fallback || nxs_blas()->found,
              "it needs OpenBLAS, which was not found. The warning at start says what to install");
  return nxs_check_destinations(op, routine->result_count);
}

static nxs_status check_limits(const nxs_op *op, nxs_error *error) {
  nxs_problem problem = problem_of(op);
  return nxs_check_limits(&problem, error);
}

static int64_t written(const nxs_op *op) {
  return op->routine->result_count;
}

/* Each core is one fixed loop that only its own operand moves with. */
static void lower_routine(nxs_lowering *l) {
  const nxs_value *const *operands = l->op->operands.at;
  nxs_problem problem = problem_of(l->op);
  int count = l->op->operands.count, batch = operands[0]->rank - problem.routine->core_rank[0];
  nxs_view views[NXS_MAX_CORES] = {{0}};
  for (int i = 0; i < count; i++)
    views[i] = nxs_dense_from(l, operands[i], batch);

  nxs_begin_step(l, &routine_step, NXS_COPY, count, views);
  if (!l->step) return;
  l->step->name = problem.routine->name;
  *(nxs_problem *)l->step->parameters = problem;
  for (int d = 0; d < batch; d++) {
    int64_t strides[NXS_MAX_CORES] = {0};
    for (int i = 0; i < count; i++)
      strides[i] = views[i].stride[d];
    nxs_add_loop(l, operands[0]->shape[d], operands[0]->split[d], NXS_PARALLEL, strides);
  }
  for (int i = 0; i < count && l->step; i++) {
    int64_t strides[NXS_MAX_CORES] = {0};
    strides[i] = 1;
    l->step->access[i].writes = i < problem.routine->result_count;
    nxs_add_loop(l, problem.core[i].rows * problem.core[i].columns, 0, NXS_FIXED, strides);
  }
}

const nxs_op_kind nxs_routine_op = {"routine",
                                    check_routine,
                                    lower_routine,
                                    .suffix = NXS_ROUTINE_NAME,
                                    .check_limits = check_limits,
                                    .written_operands = written};
