/* Any of the algorithms of kernels/routine.h. */
#include "kernels/blas/blas.h"
#include "kernels/team.h"
#include "ops/ops.h"

/* Less work is not worth waking the other devices for. */
#define WORTH_A_TEAM 2000000.0

static const nxs_problem *problem_in(const nxs_step *step) {
  return step->parameters;
}

static double work(const nxs_schedule *schedule NXS_UNUSED, const nxs_step *step) {
  return nxs_routine_work(problem_in(step));
}

static void run(nxs_call *call, const nxs_step *step) {
  nxs_run_routine(call, problem_in(step), NULL);
}

static int64_t scratch_bytes(const nxs_schedule *schedule NXS_UNUSED, const nxs_step *step) {
  return nxs_round_up(nxs_routine_scratch(problem_in(step)), NXS_ALIGNMENT);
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

static nxs_team *team_in(const nxs_call *call) {
  const nxs_operand *last = &call->operand[call->operand_count - 1];
  return (nxs_team *)nxs_address(last, last->offset);
}

static void form_team(nxs_call *call, const nxs_step *step) {
  *team_in(call) = (nxs_team){.size = *(const int *)step->parameters};
}

static const nxs_step_kind team_step = {"team", nxs_move_work, form_team,
                                        .parameter_bytes = sizeof(int)};

static double work_of_each(const nxs_schedule *schedule, const nxs_step *step) {
  return work(schedule, step) / schedule->mesh.devices;
}

static void run_in_team(nxs_call *call, const nxs_step *step) {
  nxs_team *team = team_in(call);
  if (!nxs_team_join(team, call->preemption)) return;
  nxs_run_routine(call, problem_in(step), team);
  nxs_team_dismiss(team);
}

/* Every device's footprint is the whole of each operand, and none is sure to write any of it. */
static const nxs_step_kind shared_routine_step = {"routine",
                                                  work_of_each,
                                                  run_in_team,
                                                  .scratch_bytes = scratch_bytes,
                                                  .may_block = may_block,
                                                  .parameter_bytes = sizeof(nxs_problem),
                                                  .skips_elements = true};

static nxs_problem problem_of(const nxs_op *op) {
  nxs_problem problem = {.routine = op->routine, .members = 1};
  for (int i = 0; i < op->attributes.count; i++)
    problem.option[i] = op->attributes.at[i];
  for (int i = 0; i < op->operands.count; i++) {
    const nxs_value *value = op->operands.at[i];
    int rank = op->routine->core_rank[i];
    problem.core[i] = (nxs_core){value->type, rank > 1 ? value->shape[value->rank - 2] : 1,
                                 rank > 0 ? value->shape[value->rank - 1] : 1};
  }
  const nxs_value *first = op->operands.at[0];
  for (int d = 0; d < first->rank - op->routine->core_rank[0]; d++)
    problem.members *= first->shape[d];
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

/* A batch that would leave half of the devices idle goes a member at a time, whatever its sharding.
 */
static bool suits_team(const nxs_lowering *l, const nxs_problem *problem) {
  return problem->routine->uses_team && !l->may_diverge && nxs_blas()->found &&
         2 * problem->members <= l->schedule->mesh.devices &&
         nxs_routine_work(problem) >= WORTH_A_TEAM;
}

enum { TEAM_WORDS = (sizeof(nxs_team) + 7) / 8 };

static nxs_view new_team(nxs_lowering *l) {
  int64_t shape[] = {TEAM_WORDS};
  nxs_value words = {.type = NXS_U64, .rank = 1, .shape = shape, .elements = TEAM_WORDS};
  nxs_view view = nxs_new_storage(l, &words, NXS_SHARED);
  nxs_begin_step(l, &team_step, NXS_COPY, 1, &view);
  nxs_add_loop(l, TEAM_WORDS, 0, NXS_FIXED, (int64_t[]){1});
  if (l->step) *(int *)l->step->parameters = l->schedule->mesh.devices;
  return view;
}

/* Whether the input's vectors lie side by side, and the result may too, since nothing has seen it.
 */
static bool suits_columns(const nxs_lowering *l, const nxs_problem *problem) {
  const nxs_routine *routine = problem->routine->on_columns;
  if (!routine || !routine->accepts(problem)) return false;
  const nxs_value *result = l->op->operands.at[0], *input = l->op->operands.at[1];
  const nxs_view *view = &l->views[input->id];
  if (l->schedule->storages.at[view->storage].space == NXS_COUNTER) return false;
  /* Devices must not share most of their cache lines. */
  int64_t fewest = NXS_ALIGNMENT / nxs_width(result->type);
  if (problem->members < fewest * l->schedule->mesh.devices) return false;
  bool side_by_side = false;
  for (int d = 0; d < input->rank - 1; d++)
    side_by_side |= view->stride[d] == 1 && input->shape[d] >= fewest;
  return side_by_side && view->stride[input->rank - 1] > 1 &&
         result->definition->line + 1 == l->op->line;
}

/* Gives `value` a new storage, with its dimensions in the order that they have in `model`. */
static nxs_view lay_out_like(nxs_lowering *l, const nxs_value *value, const nxs_view *model) {
  int64_t shape[NXS_MAX_RANK];
  int place[NXS_MAX_RANK] = {0};
  for (int d = 0; d < value->rank; d++) {
    /* A repeated dimension goes first. */
    uint64_t own = (uint64_t)nxs_abs(model->stride[d]) - 1;
    for (int other = 0; other < value->rank; other++) {
      uint64_t distance = (uint64_t)nxs_abs(model->stride[other]) - 1;
      place[d] += distance > own || (distance == own && other < d);
    }
    shape[place[d]] = value->shape[d];
  }
  nxs_value ordered = *value;
  ordered.shape = shape;
  nxs_view dense = nxs_new_storage(l, &ordered, NXS_SHARED), view = dense;
  for (int d = 0; d < value->rank; d++)
    view.stride[d] = dense.stride[place[d]];
  return l->views[value->id] = view;
}

/* Each core is one fixed loop that only its own operand moves with, and so is a team. */
static void lower_routine(nxs_lowering *l) {
  const nxs_value *const *operands = l->op->operands.at;
  const nxs_mesh *mesh = &l->schedule->mesh;
  nxs_problem problem = problem_of(l->op);
  int count = l->op->operands.count, batch = operands[0]->rank - problem.routine->core_rank[0];
  bool shared = suits_team(l, &problem);
  nxs_view views[NXS_MAX_CORES + 1] = {{0}};
  if (suits_columns(l, &problem)) {
    problem.routine = problem.routine->on_columns;
    views[1] = l->views[operands[1]->id];
    views[0] = lay_out_like(l, operands[0], &views[1]);
    for (int i = 0; i < count; i++)
      problem.stride[i] = views[i].stride[batch];
  } else {
    for (int i = 0; i < count; i++)
      views[i] = nxs_dense_from(l, operands[i], batch);
  }
  if (shared) views[count] = new_team(l);

  nxs_begin_step(l, shared ? &shared_routine_step : &routine_step, NXS_COPY, count + shared, views);
  if (!l->step) return;
  l->step->name = problem.routine->name;
  *(nxs_problem *)l->step->parameters = problem;
  if (shared)
    nxs_add_loop(l, mesh->devices, nxs_split_rest(mesh, 0), NXS_PARALLEL,
                 (int64_t[NXS_MAX_CORES + 1]){0});
  for (int d = 0; d < batch; d++) {
    int64_t strides[NXS_MAX_CORES + 1] = {0};
    for (int i = 0; i < count; i++)
      strides[i] = views[i].stride[d];
    nxs_add_loop(l, operands[0]->shape[d], shared ? 0 : operands[0]->split[d],
                 shared ? NXS_SERIAL : NXS_PARALLEL, strides);
  }
  for (int i = 0; i < count + shared && l->step; i++) {
    int64_t strides[NXS_MAX_CORES + 1] = {0};
    strides[i] = i < count && problem.stride[i] ? problem.stride[i] : 1;
    l->step->access[i].writes = i < problem.routine->result_count || i == count;
    nxs_add_loop(l, i < count ? problem.core[i].rows * problem.core[i].columns : TEAM_WORDS, 0,
                 NXS_FIXED, strides);
  }
}

const nxs_op_kind nxs_routine_op = {"routine",
                                    check_routine,
                                    lower_routine,
                                    .suffix = NXS_ROUTINE_NAME,
                                    .check_limits = check_limits,
                                    .written_operands = written};
