/* A step of a few hundred elements takes less time than setting up its kernel. In a loop, that is
 * done beforehand. */
#include <string.h>

#include "compile/passes.h"

static bool is_one_call(const nxs_step *step) {
  const nxs_code *code = step->kernel.code;
  return code && (!step->kernel.reduction || code->reduction) && !step->kernel.code_for_forms &&
         !step->non_temporal && nxs_is_undivided(step);
}

static nxs_status plan(const nxs_schedule *schedule, nxs_step *step, nxs_heap *heap) {
  char somewhere;
  nxs_operand operands[NXS_MAX_OPERANDS];
  nxs_call call = {step->rank, .operand_count = step->access_count, .operand = operands};
  for (int i = 0; i < step->rank; i++) {
    call.extent[i] = step->loop[i].extent;
    call.role[i] = step->loop[i].role;
  }
  for (int a = 0; a < step->access_count; a++) {
    const nxs_storage *storage = nxs_accessed(schedule, &step->access[a]);
    operands[a] = (nxs_operand){storage->space == NXS_COUNTER ? NULL : &somewhere,
                                .type = storage->type, .picks_rows = step->access[a].picks_rows};
    memcpy(operands[a].stride, step->access[a].stride, sizeof operands[a].stride);
  }
  nxs_plane *plane = NXS_NEW(heap, nxs_plane, 1);
  if (!plane || !(plane->step = NXS_NEW(heap, int64_t, step->access_count))) return NXS_NO_MEMORY;
  if (!nxs_plan_plane(step->kernel.code, &call, plane)) return NXS_OK;
  step->plane = plane;
  step->follows_lightly = !step->barrier;
  return NXS_OK;
}

nxs_status nxs_plan_planes(nxs_schedule *schedule, nxs_heap *heap) {
  for (int i = 0, loop_end = 0; i < schedule->steps.count;) {
    nxs_step *step = schedule->steps.at[i];
    if (step->kind == &nxs_loop_step) loop_end = (int)nxs_max(loop_end, step->target);
    if (i < loop_end && is_one_call(step)) NXS_TRY(plan(schedule, step, heap));
    i += (int)nxs_max(1, step->group.length);
  }
  return NXS_OK;
}
