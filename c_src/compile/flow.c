/* Facts about the order of steps. */
#include "compile/passes.h"

void nxs_find_uses(nxs_schedule *schedule) {
  for (int s = 0; s < schedule->storages.count; s++)
    schedule->storages.at[s].first = schedule->storages.at[s].last = -1;
  for (int i = 0; i < schedule->steps.count; i++) {
    const nxs_step *step = schedule->steps.at[i];
    for (int a = 0; a < step->access_count; a++) {
      nxs_storage *storage = nxs_accessed(schedule, &step->access[a]);
      if (storage->first < 0) storage->first = i;
      storage->last = i;
    }
  }
}

const nxs_position *nxs_find_positions(const nxs_schedule *schedule, nxs_heap *heap) {
  nxs_position *position = NXS_NEW(heap, nxs_position, schedule->steps.count);
  nxs_position open[NXS_MAX_NESTING + 1] = {{0, -1}};
  for (int i = 0, depth = 0; position && i < schedule->steps.count; i++) {
    const nxs_step_kind *kind = schedule->steps.at[i]->kind;
    if (kind == &nxs_loop_step || kind == &nxs_if_step) {
      open[depth + 1] = (nxs_position){i + 1, kind == &nxs_loop_step ? i : open[depth].loop};
      depth++;
    }
    if (kind == &nxs_break_step || kind == &nxs_else_step) open[depth].block = i + 1;
    if (kind == &nxs_end_step) depth--;
    position[i] = open[depth];
  }
  return position;
}

/* A test that has loops reads another element on each device. */
static void mark_divergence(nxs_schedule *schedule) {
  nxs_step **steps = schedule->steps.at;
  for (int i = 0; i < schedule->steps.count; i++) {
    if (steps[i]->kind != &nxs_test_step || steps[i]->rank == 0) continue;
    int first = i + 2, end = steps[i + 1]->target;
    if (steps[i + 1]->kind == &nxs_break_step) first = steps[end - 1]->target;
    if (steps[end - 1]->kind == &nxs_else_step) end = steps[end - 1]->target;
    for (int inside = first; inside < end; inside++)
      steps[inside]->divergent = true;
  }
}

/* A loop step never jumps. Its target is the step after its end, which is where its breaks go. */
void nxs_link(nxs_schedule *schedule) {
  nxs_step **steps = schedule->steps.at;
  int open[NXS_MAX_NESTING] = {0}, depth = 0;
  for (int i = 0; i < schedule->steps.count; i++) {
    nxs_step *step = steps[i];
    if (step->kind == &nxs_break_step) step->target = open[depth - 1];
    if (step->kind == &nxs_else_step || step->kind == &nxs_end_step) {
      int opener = open[--depth];
      steps[opener]->target = i + 1;
      step->target = steps[opener]->kind == &nxs_loop_step ? opener + 1 : i + 1;
    }
    if (step->kind == &nxs_loop_step || step->kind == &nxs_if_step || step->kind == &nxs_else_step)
      open[depth++] = i;
  }
  for (int i = 0; i < schedule->steps.count; i++)
    if (steps[i]->kind == &nxs_break_step) steps[i]->target = steps[steps[i]->target]->target;
  mark_divergence(schedule);
}
