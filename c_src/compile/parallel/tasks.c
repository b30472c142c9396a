/* Which steps the devices share out as they go. Cores differ in speed from moment to moment, when
 * they share their hardware or the system gives them other work, and fixed shares would wait for
 * the slowest. The tasks themselves are fixed, so results do not depend on who takes which. */
#include <math.h>

#include "compile/passes.h"

/* A task should take about 100 microseconds. A step is shared out if two devices would have a few
 * each, so that which steps are, and the barriers around them, do not depend on the mesh. */
#define TASK_WORK 1000000.0

enum { FEWEST_TASKS = 4 };

/* The most tasks that one of so many pieces of the loop is worth. */
static int64_t tasks_along(const nxs_mesh *mesh, const nxs_step *step, int loop, int64_t pieces) {
  if (step->loop[loop].role != NXS_PARALLEL) return 0;
  int64_t length = step->loop[loop].extent / pieces;
  if (step->group.length)
    return loop > step->group.loop   ? 0
           : loop < step->group.loop ? length
                                     : length / step->group.rows;
  return step->kind->most_tasks(mesh, step, loop, length);
}

static bool goes_in_order(const nxs_step *step) {
  for (int loop = 0; loop < step->rank; loop++)
    if (step->loop[loop].role == NXS_SERIAL) return true;
  return false;
}

static double work_of(nxs_step *const *steps) {
  double work = steps[0]->work;
  for (int member = 1; member < steps[0]->group.length; member++)
    work += steps[member]->work;
  return work;
}

bool nxs_is_worth_tasks(nxs_step *const *steps) {
  return work_of(steps) >= 2 * FEWEST_TASKS * TASK_WORK;
}

void nxs_choose_tasks(nxs_schedule *schedule) {
  const nxs_mesh *mesh = &schedule->mesh;
  for (int i = 0, length; i < schedule->steps.count && mesh->devices > 1; i += length) {
    nxs_step **steps = &schedule->steps.at[i], *step = steps[0];
    length = (int)nxs_max(1, step->group.length);
    bool ordered = false;
    for (int member = 0; member < length; member++)
      ordered |= goes_in_order(steps[member]);
    if (step->divergent || step->repeated || ordered || !step->kind->most_tasks ||
        !nxs_is_worth_tasks(steps))
      continue;

    int64_t worth = (int64_t)fmin(work_of(steps) / mesh->devices / TASK_WORK, NXS_MOST_TASKS);
    for (int loop = 0; loop < step->rank - step->partial; loop++) {
      int pieces = nxs_split_parts(mesh, step->loop[loop].split) * step->loop[loop].cuts;
      int tasks = (int)nxs_max(1, nxs_min(worth, tasks_along(mesh, step, loop, pieces)));
      if (tasks <= step->tasks || tasks_along(mesh, step, loop, nxs_min(2, pieces)) < 2) continue;
      step->tasks = tasks;
      step->task_loop = loop;
      /* A convolution does better on whole images. */
      if (step->kind->reuses_operands && tasks >= NXS_MOST_TASKS / 2) break;
    }
    for (int member = 1; member < length; member++)
      steps[member]->tasks = step->tasks;
  }
}
