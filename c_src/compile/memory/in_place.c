/* A map writes its result over an operand that dies in it, which saves memory and finds the lines
 * in the cache. Memory spaces must be known first, or a tile would be merged into something
 * larger. */
#include <string.h>

#include "compile/memory/coalesce.h"
#include "compile/passes.h"

static bool alike(const nxs_schedule *schedule, const nxs_storage *a, const nxs_storage *b) {
  if (a->space != b->space || a->type != b->type || a->rank != b->rank || a->held != b->held ||
      a->back_buffer || b->back_buffer ||
      memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) != 0)
    return false;
  return a->space == NXS_SHARED ||
         (a->space == NXS_PRIVATE &&
          memcmp(a->origin, b->origin, (size_t)schedule->mesh.devices * sizeof *a->origin) == 0);
}

static void overwrite_dying_operand(const nxs_coalescer *c, int at, nxs_storage *result) {
  const nxs_step *step = c->schedule->steps.at[at];
  for (int a = 0; a < step->access_count; a++) {
    nxs_storage *operand = nxs_coalesced(c, &step->access[a]);
    if (operand->last == at && operand->first < at && alike(c->schedule, operand, result) &&
        nxs_can_overwrite(c, step, operand, result)) {
      nxs_coalesce(c, operand, result);
      return;
    }
  }
}

nxs_status nxs_write_in_place(nxs_schedule *schedule, nxs_heap *heap) {
  nxs_coalescer c;
  NXS_TRY(nxs_begin_coalescing(&c, schedule, heap));
  for (int i = 0, group_end = 0; i < schedule->steps.count; i++) {
    const nxs_step *step = schedule->steps.at[i];
    group_end = (int)nxs_max(group_end, i + step->group.length);
    /* Devices that have parted cannot wait for each other to finish with the operand. */
    if (step->kind != &nxs_map_step || step->divergent || i < group_end) continue;
    for (int a = 0; a < step->access_count; a++) {
      nxs_storage *result = nxs_coalesced(&c, &step->access[a]);
      if (step->access[a].writes && result->first == i) overwrite_dying_operand(&c, i, result);
    }
  }
  nxs_end_coalescing(&c);
  return NXS_OK;
}
