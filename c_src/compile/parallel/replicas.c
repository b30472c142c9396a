#include "compile/parallel/replicas.h"

#include "compile/passes.h"

/* Less work than this is not worth a barrier, so each replica repeats it. */
#define WORTH_DIVIDING 131072.0
/* A division counts as even if the replicas are busy for this share of the time. */
#define EVEN 0.9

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

static int64_t piece_of(const nxs_mesh *mesh, const nxs_loop *loop) {
  return nxs_ceil_div(loop->extent, nxs_split_parts(mesh, loop->split));
}

static double evenness(const nxs_mesh *mesh, const nxs_step *step, int loop) {
  int64_t piece = piece_of(mesh, &step->loop[loop]);
  return (double)piece / (double)nxs_round_up(piece, nxs_split_parts(mesh, step->replicas));
}

/* The outermost that divides evenly, or the longest for a step that reuses its operands. */
int nxs_loop_to_divide(const nxs_mesh *mesh, const nxs_step *step, int rank) {
  int best = -1;
  double best_score = 0;
  for (int i = 0; i < rank; i++) {
    int64_t piece = piece_of(mesh, &step->loop[i]);
    if (step->loop[i].role != NXS_PARALLEL || piece < 2) continue;
    double score = evenness(mesh, step, i);
    if (score >= EVEN) score = step->kind->reuses_operands ? (double)piece : 1;
    if (score > best_score) {
      best = i;
      best_score = score;
    }
  }
  return best;
}

bool nxs_divides_evenly(const nxs_mesh *mesh, const nxs_step *step, int rank) {
  int divided = nxs_loop_to_divide(mesh, step, rank);
  return !step->replicas || (divided >= 0 && evenness(mesh, step, divided) >= EVEN);
}

static void share_among_replicas(const nxs_mesh *mesh, nxs_step *step) {
  double boxes = (double)mesh->devices / nxs_split_parts(mesh, step->replicas);
  step->repeated = step->kind != &nxs_call_step && step->work / boxes < WORTH_DIVIDING;
  if (!step->repeated && step->replicas) step->divided = nxs_loop_to_divide(mesh, step, step->rank);
}

void nxs_divide_among_replicas(nxs_schedule *schedule) {
  for (int i = 0; i < schedule->steps.count;) {
    nxs_step *step = schedule->steps.at[i];
    if (!step->group.length) share_among_replicas(&schedule->mesh, schedule->steps.at[i++]);
    for (int member = 0; member < step->group.length; member++, i++)
      if (step->replicas)
        schedule->steps.at[i]->divided =
            nxs_loop_to_divide(&schedule->mesh, step, step->group.rank);
  }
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
