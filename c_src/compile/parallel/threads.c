/* Sharding says where data lives, and these passes which thread works. Devices share their memory,
 * so any of them can take any part of a step that needs no particular one. */
#include "compile/passes.h"
#include "schedule/grid.h"

/* Less work than this is not worth a barrier, so each replica repeats it. */
#define WORTH_DIVIDING 131072.0
/* Past a barrier, a further thread costs little. */
#define WORTH_A_THREAD 8192.0
/* A grid of the outer loops will do if it keeps up this well with the best one. */
#define EVEN 0.9

enum { FEWEST_RELEASED = 16384 };

/* A split of any other loop says which part of a result a device makes. */
static bool has_free_splits(const nxs_step *step) {
  for (int i = 0; i < step->rank; i++)
    if (step->loop[i].split && step->loop[i].role != NXS_PARALLEL) return false;
  return !step->partial;
}

static bool needs_a_grid(const nxs_schedule *schedule, const nxs_step *step) {
  double weight = step->kind->reuses_operands ? step->kind->work(schedule, step) : 1;
  return step->rank && has_free_splits(step) && nxs_is_badly_split(&schedule->mesh, step) &&
         weight * nxs_step_volume(step, 0) >= FEWEST_RELEASED;
}

/* All go together, so that neighbours still fuse, and get the same grids. */
void nxs_release_bad_splits(nxs_schedule *schedule) {
  nxs_step **steps = schedule->steps.at;
  for (int s = 0; s < schedule->steps.count; s++) {
    if (steps[s]->kind == &nxs_test_step && steps[s]->rank) return;
    schedule->needs_grids |= needs_a_grid(schedule, steps[s]);
  }
  for (int s = 0; s < schedule->steps.count && schedule->needs_grids; s++)
    for (int i = 0, rank = has_free_splits(steps[s]) ? steps[s]->rank : 0; i < rank; i++)
      steps[s]->loop[i].split = 0;
}

void nxs_weigh_steps(nxs_schedule *schedule) {
  for (int s = 0; s < schedule->steps.count; s++) {
    nxs_step *step = schedule->steps.at[s];
    nxs_axes used = 0;
    for (int i = 0; i < step->rank; i++)
      used |= nxs_split_axes(step->loop[i].split);
    step->replicas = nxs_split_rest(&schedule->mesh, used);
    step->work = nxs_step_volume(step, 0) * step->kind->work(schedule, step);
  }
}

static double work_of_box(const nxs_mesh *mesh, const nxs_step *step) {
  return step->work * nxs_split_parts(mesh, step->replicas) / mesh->devices;
}

static int threads_for(const nxs_mesh *mesh, const nxs_step *step, double work) {
  int replicas = nxs_split_parts(mesh, step->replicas);
  return work / WORTH_A_THREAD < replicas ? (int)nxs_max(1, (int64_t)(work / WORTH_A_THREAD))
                                          : replicas;
}

bool nxs_divides_evenly(const nxs_mesh *mesh, const nxs_step *step, int rank) {
  if (!step->replicas) return true;
  int threads = threads_for(mesh, step, work_of_box(mesh, step));
  return EVEN * nxs_best_grid(mesh, step, rank, threads).time <=
         nxs_best_grid(mesh, step, step->rank, threads).time;
}

static bool adds_many_parts(const nxs_schedule *schedule, const nxs_step *step) {
  for (int a = 1; a < step->access_count; a++)
    if (nxs_accessed(schedule, &step->access[a])->parts > NXS_FEW_PARTS) return true;
  return false;
}

/* A tiled group takes the grid of its busiest step. */
static void divide(const nxs_schedule *schedule, nxs_step *const *steps) {
  const nxs_mesh *mesh = &schedule->mesh;
  const nxs_tiled_group *group = &steps[0]->group;
  const nxs_step *busiest = steps[0];
  int length = (int)nxs_max(1, group->length);
  double work = 0;
  for (int member = 0; member < length; member++) {
    work += work_of_box(mesh, steps[member]);
    if (steps[member]->work > busiest->work) busiest = steps[member];
  }
  double worth = adds_many_parts(schedule, steps[0]) ? 2 * WORTH_A_THREAD : WORTH_DIVIDING;
  steps[0]->repeated = !group->length && steps[0]->kind != &nxs_call_step && work < worth;
  if (steps[0]->repeated || !steps[0]->replicas) return;

  int rank = group->length ? group->rank : steps[0]->rank;
  nxs_grid grid = nxs_best_grid(mesh, busiest, rank, threads_for(mesh, steps[0], work));
  for (int member = 0; member < length; member++)
    for (int i = 0; i < rank; i++) {
      steps[member]->loop[i].cuts = grid.cuts[i];
      steps[member]->loop[i].grain = grid.grain[i];
    }
}

void nxs_divide_among_replicas(nxs_schedule *schedule) {
  for (int i = 0; i < schedule->steps.count;
       i += (int)nxs_max(1, schedule->steps.at[i]->group.length))
    divide(schedule, schedule->steps.at + i);
}

static bool is_small_and_whole(const nxs_schedule *schedule, const nxs_step *step) {
  return step->repeated && !step->divergent && step->kind != &nxs_swap_step &&
         nxs_split_parts(&schedule->mesh, step->replicas) == schedule->mesh.devices;
}

void nxs_choose_serial_loops(nxs_schedule *schedule) {
  nxs_step **steps = schedule->steps.at;
  if (schedule->mesh.devices == 1) return;
  for (int i = 0, large = 0; i < schedule->steps.count; i++) {
    if (steps[i]->kind != &nxs_loop_step) continue;
    large = (int)nxs_max(large, i);
    while (large < steps[i]->target && is_small_and_whole(schedule, steps[large]))
      large++;
    if (large < steps[i]->target) continue;
    steps[i]->serial = true;
    for (int end = steps[i]->target; ++i < end;) {
      steps[i]->repeated = false;
      steps[i]->divergent = steps[i]->in_serial_loop = true;
    }
    i--;
  }
}
