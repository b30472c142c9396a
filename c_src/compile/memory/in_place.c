/* A map writes its result over an operand that dies in it, which saves memory and finds the lines
 * in the cache. Homes must be known first, or a tile would be merged into something larger. */
#include <string.h>

#include "compile/passes.h"

static int term_of(const nxs_step *step, int access) {
  int t = 0;
  while (step->term[t].kind == NXS_APPLY || step->term[t].access != access)
    t++;
  return t;
}

bool nxs_reads_before(const nxs_step *step, int read, int write) {
  if (step->kind != &nxs_map_step || step->access[read].writes ||
      !nxs_same_walk(&step->access[read], &step->access[write], step->rank))
    return false;
  for (int t = term_of(step, write) + 1; t < step->term_count; t++)
    for (int i = 0; i < step->term[t].argument_count; i++)
      if (step->term[t].argument[i] == term_of(step, read)) return false;
  return true;
}

static bool alike(const nxs_schedule *schedule, const nxs_storage *a, const nxs_storage *b) {
  if (a->home != b->home || a->type != b->type || a->rank != b->rank || a->held != b->held ||
      a->twin || b->twin || memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) != 0)
    return false;
  return a->home == NXS_SHARED ||
         (a->home == NXS_PRIVATE &&
          memcmp(a->origin, b->origin, (size_t)schedule->mesh.devices * sizeof *a->origin) == 0);
}

/* Returns a storage that the access `write` can take over, or -1. */
static int find_dying(const nxs_schedule *schedule, int at, int write) {
  const nxs_step *step = schedule->steps.at[at];
  const nxs_storage *result = nxs_accessed(schedule, &step->access[write]);
  for (int read = 0; read < step->access_count; read++) {
    const nxs_storage *operand = nxs_accessed(schedule, &step->access[read]);
    bool suits = operand->last == at && operand->first < at && alike(schedule, operand, result);
    for (int a = 0; a < step->access_count && suits; a++)
      suits =
          step->access[a].storage != step->access[read].storage || nxs_reads_before(step, a, write);
    if (suits) return step->access[read].storage;
  }
  return -1;
}

nxs_status nxs_write_in_place(nxs_schedule *schedule, nxs_heap *heap) {
  /* By storage, the one that it has become, plus 1. */
  int *became = NXS_NEW(heap, int, schedule->storages.count);
  if (!became) return NXS_NO_MEMORY;
  for (int i = 0, band_end = 0; i < schedule->steps.count; i++) {
    nxs_step *step = schedule->steps.at[i];
    band_end = (int)nxs_max(band_end, i + step->band.length);
    for (int a = 0; a < step->access_count; a++)
      if (became[step->access[a].storage])
        step->access[a].storage = became[step->access[a].storage] - 1;
    /* Devices that have parted cannot wait for each other to finish with the operand. */
    if (step->kind != &nxs_map_step || step->divergent || i < band_end) continue;

    for (int a = 0; a < step->access_count; a++) {
      nxs_storage *result = nxs_accessed(schedule, &step->access[a]);
      int dying = step->access[a].writes && result->first == i ? find_dying(schedule, i, a) : -1;
      if (dying < 0) continue;
      schedule->storages.at[dying].last = result->last;
      result->first = result->last = -1;
      became[step->access[a].storage] = dying + 1;
      step->access[a].storage = dying;
    }
  }
  return NXS_OK;
}
