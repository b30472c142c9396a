/* Sharding says where data lives, and these passes which thread works. Devices share their memory,
 * so any of them can take any part of a step that needs no particular one. */
#include <math.h>
#include <string.h>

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

/* A matrix-vector product has little arithmetic, and takes the time to read its matrix. */
static int threads_for(const nxs_mesh *mesh, const nxs_step *step, double work) {
  int replicas = nxs_split_parts(mesh, step->replicas);
  if (step->kind->reuses_operands) {
    nxs_grid whole = nxs_whole_grid();
    nxs_time_grid(mesh, step, &whole);
    work = fmax(work, whole.time);
  }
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

typedef struct {
  const nxs_step *step;
  const nxs_access *access;
  int at;
  /* Whether neighbours may take its tasks, so that any reader has to wait. */
  bool shared_out;
} writer;

typedef struct {
  const nxs_schedule *schedule;
  /* By storage, the step that last wrote it, if devices divide that. */
  writer *writers;
  /* From this step on, each device may have read only what it wrote itself. */
  int unsynchronised;
} divider;

/* Finds the cuts of the step's first `rank` loops by which each device reads just what it wrote. */
static bool cut_like(const writer *w, const nxs_step *step, const nxs_access *read, int rank,
                     nxs_grid *grid) {
  if (w->step->replicas != step->replicas || w->access->offset != read->offset) return false;
  *grid = nxs_whole_grid();
  int to = 0;
  for (int from = 0; from < w->step->rank; from++) {
    const nxs_loop *loop = &w->step->loop[from];
    if (loop->cuts == 1 && !loop->split) continue;
    while (to < rank && read->stride[to] != w->access->stride[from])
      to++;
    if (to == rank || step->loop[to].role != NXS_PARALLEL ||
        step->loop[to].extent != loop->extent || step->loop[to].split != loop->split)
      return false;
    grid->cuts[to] = loop->cuts;
    grid->grain[to++] = loop->grain;
  }
  return true;
}

typedef enum { READS_NO_CELLS, FOLLOWS, CROSSES } alignment;

/* Whether one grid keeps all that the steps read of recent results on the devices that made it. */
static alignment align(const divider *d, nxs_step *const *steps, int length, int rank, bool small,
                       nxs_grid *grid) {
  alignment found = READS_NO_CELLS;
  for (int member = 0; member < length; member++)
    for (int a = 0; a < steps[member]->access_count; a++) {
      const nxs_access *read = &steps[member]->access[a];
      const writer *w = &d->writers[read->storage];
      if (read->writes || !w->step || w->at < d->unsynchronised) continue;
      nxs_grid next;
      if ((small && w->shared_out) || !cut_like(w, steps[member], read, rank, &next) ||
          (found == FOLLOWS && memcmp(next.cuts, grid->cuts, sizeof next.cuts) != 0))
        return CROSSES;
      *grid = next;
      found = FOLLOWS;
    }
  return found;
}

/* A tiled group takes the grid of its busiest step. That of the step before it is better if it is
 * nearly as quick, since the devices then need not wait for each other. Returns whether they do. */
static bool divide(const divider *d, nxs_step *const *steps, int length) {
  const nxs_mesh *mesh = &d->schedule->mesh;
  const nxs_tiled_group *group = &steps[0]->group;
  const nxs_step *busiest = steps[0];
  double work = 0;
  for (int member = 0; member < length; member++) {
    work += work_of_box(mesh, steps[member]);
    if (steps[member]->work > busiest->work) busiest = steps[member];
  }
  double worth = adds_many_parts(d->schedule, steps[0]) ? 2 * WORTH_A_THREAD : WORTH_DIVIDING;
  bool small = !group->length && steps[0]->kind != &nxs_call_step && work < worth;
  int rank = group->length ? group->rank : steps[0]->rank;
  nxs_grid grid = nxs_whole_grid();
  alignment found = align(d, steps, length, rank, small, &grid);
  steps[0]->repeated = small && (found != FOLLOWS || !steps[0]->replicas);
  if (steps[0]->repeated || !steps[0]->replicas) return found == CROSSES;

  if (!small) {
    nxs_grid best = nxs_best_grid(mesh, busiest, rank, threads_for(mesh, busiest, work));
    nxs_time_grid(mesh, busiest, &grid);
    double allowed = best.time / (busiest->kind->reuses_operands ? 1 : EVEN) + WORTH_A_THREAD;
    if (found == FOLLOWS && grid.time > allowed) found = CROSSES;
    if (found != FOLLOWS) grid = best;
  }
  for (int member = 0; member < length; member++)
    for (int i = 0; i < rank; i++) {
      steps[member]->loop[i].cuts = grid.cuts[i];
      steps[member]->loop[i].grain = grid.grain[i];
    }
  return found == CROSSES;
}

nxs_status nxs_divide_among_replicas(nxs_schedule *schedule, nxs_heap *heap) {
  divider d = {schedule, NXS_NEW(heap, writer, schedule->storages.count), 0};
  if (!d.writers) return NXS_NO_MEMORY;
  for (int at = 0, length; at < schedule->steps.count; at += length) {
    nxs_step *const *steps = schedule->steps.at + at;
    length = (int)nxs_max(1, steps[0]->group.length);
    if (steps[0]->kind->is_control || steps[0]->kind == &nxs_call_step) d.unsynchronised = at;
    if (divide(&d, steps, length)) d.unsynchronised = at;
    for (int member = 0; member < length; member++) {
      const nxs_step *step = steps[member];
      bool divided = nxs_cell_count(step) > 1 ||
                     nxs_split_parts(&schedule->mesh, step->replicas) < schedule->mesh.devices;
      for (int a = 0; a < step->access_count; a++)
        if (step->access[a].writes)
          d.writers[step->access[a].storage] =
              (writer){divided ? step : NULL, &step->access[a], at, nxs_is_worth_tasks(steps)};
    }
  }
  return NXS_OK;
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
