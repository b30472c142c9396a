#include "compile/memory/coalesce.h"

nxs_status nxs_begin_coalescing(nxs_coalescer *c, nxs_schedule *schedule, nxs_heap *heap) {
  *c = (nxs_coalescer){schedule, NXS_NEW(heap, int, schedule->storages.count)};
  if (!c->parent) return NXS_NO_MEMORY;
  for (int s = 0; s < schedule->storages.count; s++)
    c->parent[s] = s;
  return NXS_OK;
}

nxs_storage *nxs_coalesced(const nxs_coalescer *c, const nxs_access *access) {
  int storage = access->storage;
  while (c->parent[storage] != storage)
    storage = c->parent[storage] = c->parent[c->parent[storage]];
  return &c->schedule->storages.at[storage];
}

bool nxs_is_whole_copy(const nxs_coalescer *c, const nxs_step *step) {
  if (step->kind != &nxs_copy_step) return false;
  double volume = nxs_step_volume(step, 0);
  return nxs_same_access_pattern(&step->access[0], &step->access[1], step->rank) &&
         volume == (double)nxs_coalesced(c, &step->access[0])->elements &&
         volume == (double)nxs_coalesced(c, &step->access[1])->elements;
}

int nxs_instruction_of(const nxs_step *step, int access) {
  int t = 0;
  while (step->instruction[t].kind == NXS_APPLY || step->instruction[t].access != access)
    t++;
  return t;
}

/* Whether the step is done with each element of the access `read` when it does `write`. */
static bool reads_before(const nxs_step *step, int read, int write) {
  if (step->kind != &nxs_map_step || step->access[read].writes ||
      !nxs_same_access_pattern(&step->access[read], &step->access[write], step->rank))
    return false;
  for (int t = nxs_instruction_of(step, write) + 1; t < step->instruction_count; t++)
    for (int i = 0; i < step->instruction[t].argument_count; i++)
      if (step->instruction[t].argument[i] == nxs_instruction_of(step, read)) return false;
  return true;
}

bool nxs_can_overwrite(const nxs_coalescer *c, const nxs_step *step, const nxs_storage *read,
                       const nxs_storage *written) {
  for (int w = 0; w < step->access_count; w++)
    for (int r = 0; r < step->access_count && nxs_coalesced(c, &step->access[w]) == written; r++)
      if (nxs_coalesced(c, &step->access[r]) == read && !reads_before(step, r, w)) return false;
  return true;
}

void nxs_coalesce(const nxs_coalescer *c, nxs_storage *kept, nxs_storage *merged) {
  c->parent[nxs_storage_index(c, merged)] = nxs_storage_index(c, kept);
  kept->first = (int)nxs_min(kept->first, merged->first);
  kept->last = (int)nxs_max(kept->last, merged->last);
  merged->first = merged->last = -1;
}

void nxs_end_coalescing(const nxs_coalescer *c) {
  for (int i = 0; i < c->schedule->steps.count; i++) {
    const nxs_step *step = c->schedule->steps.at[i];
    for (nxs_access *access = step->access; access < step->access + step->access_count; access++) {
      const nxs_storage *storage = nxs_coalesced(c, access);
      access->reads_aliased_input |=
          nxs_accessed(c->schedule, access)->space == NXS_INPUT && storage->space == NXS_OUTPUT;
      access->storage = nxs_storage_index(c, storage);
    }
  }
}
