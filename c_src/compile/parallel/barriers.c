/* Keeps the accesses to shared memory since the last barrier, and ends that stretch before an
 * access that would race with one of them. A control step ends it too, so every path starts clean.
 */
#include "compile/passes.h"

enum {
  /* Bounds the comparisons for a storage that many steps write. */
  MAX_PENDING_WRITES = 32,
  /* Dead shared memory is only reused after a barrier. This much of it is worth one. */
  WORTH_RECLAIMING = 4 << 20,
};

typedef struct touch {
  /* A footprint for each device. */
  const nxs_range *boxes;
  struct touch *next;
} touch;

typedef struct {
  /* The lists are stale unless this is the current stretch. */
  int stretch;
  touch *reads, *writes;
  int write_count;
} pending;

typedef struct {
  nxs_schedule *schedule;
  nxs_heap *heap;
  /* By storage. */
  pending *pending;
  int stretch;
  bool touched;
  int64_t dead_bytes;
} placer;

typedef struct {
  const nxs_access *access;
  touch *touch;
} shared_access;

static pending *pending_for(const placer *p, const nxs_access *access) {
  pending *entry = &p->pending[access->storage];
  if (entry->stretch != p->stretch) *entry = (pending){.stretch = p->stretch};
  return entry;
}

static touch *new_touch(const placer *p, const nxs_step *step, const nxs_access *access) {
  int64_t devices = p->schedule->mesh.devices, rank = nxs_accessed(p->schedule, access)->rank;
  nxs_range *boxes = NXS_NEW(p->heap, nxs_range, devices * rank);
  touch *t = NXS_NEW(p->heap, touch, 1);
  if (!boxes || !t) return NULL;
  for (int position = 0; position < devices; position++)
    nxs_footprint(p->schedule, step, access, position, boxes + position * rank);
  t->boxes = boxes;
  return t;
}

static bool meets_any(const placer *p, const shared_access *s, const touch *others) {
  int rank = nxs_accessed(p->schedule, s->access)->rank;
  for (; others; others = others->next)
    if (nxs_devices_meet(s->touch->boxes, others->boxes, p->schedule->mesh.devices, rank))
      return true;
  return false;
}

static bool needs_barrier(const placer *p, const shared_access *s, int at) {
  const pending *earlier = pending_for(p, s->access);
  const nxs_storage *storage = nxs_accessed(p->schedule, s->access);
  bool tidies =
      earlier->write_count > MAX_PENDING_WRITES ||
      (storage->space == NXS_SHARED && storage->first == at && p->dead_bytes >= WORTH_RECLAIMING);
  return (tidies && !p->schedule->steps.at[at]->divergent) || meets_any(p, s, earlier->writes) ||
         (s->access->writes && meets_any(p, s, earlier->reads));
}

static void record(placer *p, const shared_access *s, int end) {
  pending *entry = pending_for(p, s->access);
  const nxs_storage *storage = nxs_accessed(p->schedule, s->access);
  touch **list = s->access->writes ? &entry->writes : &entry->reads;
  s->touch->next = *list;
  *list = s->touch;
  entry->write_count += s->access->writes;
  p->touched = true;
  if (storage->space == NXS_SHARED && storage->last < end && p->dead_bytes < WORTH_RECLAIMING)
    p->dead_bytes += nxs_storage_bytes(storage);
}

/* A tiled group's steps keep to their own rows, so only the tiled group as a whole can need a
 * barrier. */
static nxs_status place_before(placer *p, int start, int end) {
  NXS_LIST(shared_access) shared = {0};
  nxs_step *first = p->schedule->steps.at[start];
  first->barrier = first->kind->is_control && p->touched && !first->divergent;

  for (int i = start; i < end; i++) {
    const nxs_step *step = p->schedule->steps.at[i];
    for (const nxs_access *access = step->access; access < step->access + step->access_count;
         access++) {
      nxs_memory_space space = nxs_accessed(p->schedule, access)->space;
      if (space != NXS_SHARED && space != NXS_OUTPUT) continue;
      shared_access *s = NXS_APPEND(p->heap, shared);
      if (s) *s = (shared_access){access, new_touch(p, step, access)};
      if (!s || !s->touch) return NXS_NO_MEMORY;
      first->barrier = first->barrier || needs_barrier(p, s, start);
    }
  }

  if (first->barrier) {
    p->stretch++;
    p->touched = false;
    p->dead_bytes = 0;
  }
  for (int i = 0; i < shared.count; i++)
    record(p, &shared.at[i], end);
  return NXS_OK;
}

nxs_status nxs_place_barriers(nxs_schedule *schedule, nxs_heap *heap, nxs_error *error) {
  if (schedule->mesh.devices == 1) return NXS_OK;
  placer p = {schedule, heap, NXS_NEW(heap, pending, schedule->storages.count), 1, false, 0};
  if (!p.pending) return NXS_NO_MEMORY;
  for (int start = 0, end; start < schedule->steps.count; start = end) {
    end = start + (int)nxs_max(1, schedule->steps.at[start]->group.length);
    NXS_TRY(place_before(&p, start, end));
    const nxs_step *step = schedule->steps.at[start];
    if (step->divergent && (step->barrier || step->kind == &nxs_call_step))
      return NXS_FAIL(error, "line %d: it needs all devices, and only some may get here",
                      step->line);
  }
  return NXS_OK;
}
