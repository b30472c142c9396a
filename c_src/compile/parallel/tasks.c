/* Which steps the devices share out as they go. Cores differ in speed from moment to moment, when
 * they share their hardware or the system gives them other work, and fixed shares would wait for
 * the slowest. The slices themselves are fixed, so results do not depend on who takes which. */
#include "compile/passes.h"

/* A slice should take about 100 microseconds at least. */
#define SLICE_WORK 1000000.0

enum { FEWEST_SLICES = 4 };

/* The most slices that a device's share of the loop is worth. */
static int64_t slices_along(const nxs_mesh *mesh, const nxs_step *step, int loop) {
  if (step->loop[loop].role != NXS_PARALLEL) return 0;
  int64_t parts = nxs_split_parts(mesh, step->loop[loop].split);
  if (loop == step->divided) parts *= nxs_split_parts(mesh, step->replicas);
  int64_t length = step->loop[loop].extent / parts;

  if (step->band.length)
    return loop > step->band.loop ? 0 : loop < step->band.loop ? length : length / step->band.rows;
  return step->kind->most_tasks(mesh, step, loop, length);
}

void nxs_choose_slices(nxs_schedule *schedule) {
  const nxs_mesh *mesh = &schedule->mesh;
  for (int i = 0, length; i < schedule->steps.count && mesh->devices > 1; i += length) {
    nxs_step **steps = &schedule->steps.at[i], *step = steps[0];
    length = (int)nxs_max(1, step->band.length);
    double work = 0;
    for (int member = 0; member < length; member++)
      work += steps[member]->work / mesh->devices;
    int64_t worth =
        work / SLICE_WORK < NXS_MOST_SLICES ? (int64_t)(work / SLICE_WORK) : NXS_MOST_SLICES;
    if (step->divergent || step->repeated || !step->kind->most_tasks) continue;

    for (int loop = 0; loop < step->rank - step->partial; loop++) {
      int slices = (int)nxs_min(worth, slices_along(mesh, step, loop));
      if (slices < 2 || worth < FEWEST_SLICES || slices <= step->slices) continue;
      step->slices = slices;
      step->sliced = loop;
      /* A convolution does better on whole images. */
      if (step->kind->reuses_operands && slices >= NXS_MOST_SLICES / 2) break;
    }
    for (int member = 1; member < length; member++)
      steps[member]->slices = step->slices;
  }
}
