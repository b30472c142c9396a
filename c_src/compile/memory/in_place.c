/* A map writes its result over an operand that dies in it, which saves memory and finds the lines
 * in the cache. Homes must be known first, or a tile would be merged into something larger. */
#include <string.h>

#include "compile/memory/coalesce.h"
#include "compile/passes.h"

static bool alike(const nxs_schedule *schedule, const nxs_storage *a, const nxs_storage *b) {
  if (a->home != b->home || a->type != b->type || a->rank != b->rank || a->held != b->held ||
      a->twin || b->twin || memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) != 0)
    return false;
  return a->home == NXS_SHARED ||
         (a->home == NXS_PRIVATE &&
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
  for (int i = 0, band_end = 0; i < schedule->steps.count; i++) {
    const nxs_step *step = schedule->steps.at[i];
    band_end = (int)nxs_max(band_end, i + step->band.length);
    /* Devices that have parted cannot wait for each other to finish with the operand. */
    if (step->kind != &nxs_map_step || step->divergent || i < band_end) continue;
    for (int a = 0; a < step->access_count; a++) {
      nxs_storage *result = nxs_coalesced(&c, &step->access[a]);
      if (step->access[a].writes && result->first == i) overwrite_dying_operand(&c, i, result);
    }
  }
  nxs_end_coalescing(&c);
  return NXS_OK;
}
