/* Keeps the accesses to shared memory, and ends the current stretch of steps before one that would
 * race with an access in it. There each device waits for its peers: those whose earlier accesses
 * meet its own in the next stretch. If that is most of them, all meet at a barrier instead, and
 * what came before it is forgotten. A control step has a barrier, so every path starts clean. */
#include "base/caches.h"
#include "compile/passes.h"

enum {
  /* Bounds the comparisons for a storage that many steps write. */
  MAX_PENDING_WRITES = 32,
  /* Dead shared memory is only reused after a barrier. This much of it is worth one, or on a large
   * mesh as much as the devices' own caches hold. */
  WORTH_RECLAIMING = 4 << 20,
  /* So few devices pass a barrier as quickly as they would look at each other. */
  FEW_DEVICES = 4,
};

typedef struct touch {
  /* A footprint for each device. */
  const nxs_range *boxes;
  int stretch;
  struct touch *next;
} touch;

typedef struct {
  /* The newest first. */
  touch *reads, *writes;
  /* The count is stale unless `since` is the placer's. */
  int since, write_count;
} pending;

typedef struct {
  nxs_schedule *schedule;
  nxs_heap *heap;
  /* By storage. */
  pending *pending;
  /* The current stretch, and the last one that began with a barrier. */
  int stretch, since;
  /* The step that the current stretch began with, and its peers on all devices together. */
  nxs_step *first;
  int peer_count;
  bool touched;
  int64_t dead_bytes, worth_reclaiming;
} placer;

typedef struct {
  const nxs_access *access;
  touch *touch;
} shared_access;

static pending *pending_for(const placer *p, const nxs_access *access) {
  pending *entry = &p->pending[access->storage];
  if (entry->since != p->since) entry->write_count = 0;
  entry->since = p->since;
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

static bool meets_in_stretch(const placer *p, const shared_access *s, const touch *others) {
  int rank = nxs_accessed(p->schedule, s->access)->rank;
  for (; others && others->stretch == p->stretch; others = others->next)
    if (nxs_devices_meet(s->touch->boxes, others->boxes, p->schedule->mesh.devices, rank))
      return true;
  return false;
}

static bool races(const placer *p, const shared_access *s) {
  const pending *earlier = pending_for(p, s->access);
  return meets_in_stretch(p, s, earlier->writes) ||
         (s->access->writes && meets_in_stretch(p, s, earlier->reads));
}

static bool is_worth_tidying(const placer *p, const nxs_access *access, int at) {
  const nxs_storage *storage = nxs_accessed(p->schedule, access);
  return pending_for(p, access)->write_count > MAX_PENDING_WRITES ||
         (storage->space == NXS_SHARED && storage->first == at &&
          p->dead_bytes >= p->worth_reclaiming);
}

static void wait_for_all(placer *p) {
  p->first->peers = NULL;
  p->since = p->stretch;
  p->dead_bytes = 0;
}

static nxs_status begin_stretch(placer *p, nxs_step *first, bool needs_all) {
  int devices = p->schedule->mesh.devices;
  first->barrier = true;
  p->first = first;
  p->stretch++;
  p->peer_count = 0;
  p->touched = false;
  if (needs_all || devices <= FEW_DEVICES) {
    wait_for_all(p);
    return NXS_OK;
  }
  first->peers = NXS_NEW(p->heap, nxs_device_set, devices);
  return first->peers ? NXS_OK : NXS_NO_MEMORY;
}

static void add_peers(placer *p, const shared_access *s, const touch *others) {
  int64_t rank = nxs_accessed(p->schedule, s->access)->rank;
  int devices = p->schedule->mesh.devices;
  for (; others && others->stretch >= p->since && p->first && p->first->peers;
       others = others->next) {
    if (others->stretch == p->stretch) continue;
    for (int i = 0; i < devices; i++)
      for (int j = 0; j < devices; j++) {
        if (i == j || nxs_has_device(&p->first->peers[i], j) ||
            !nxs_boxes_meet(s->touch->boxes + i * rank, others->boxes + j * rank, (int)rank))
          continue;
        nxs_add_device(&p->first->peers[i], j);
        p->peer_count++;
      }
    if (2 * p->peer_count > devices * (devices - 1)) wait_for_all(p);
  }
}

static void record(placer *p, const shared_access *s, int end) {
  pending *entry = pending_for(p, s->access);
  const nxs_storage *storage = nxs_accessed(p->schedule, s->access);
  touch **list = s->access->writes ? &entry->writes : &entry->reads;
  s->touch->stretch = p->stretch;
  s->touch->next = *list;
  *list = s->touch;
  entry->write_count += s->access->writes;
  p->touched = true;
  if (storage->space == NXS_SHARED && storage->last < end && p->dead_bytes < p->worth_reclaiming)
    p->dead_bytes += nxs_storage_bytes(storage);
}

/* A tiled group's steps keep to their own rows, so only the tiled group as a whole has to wait. */
static nxs_status place_before(placer *p, int start, int end) {
  NXS_LIST(shared_access) shared = {0};
  nxs_step *first = p->schedule->steps.at[start];
  bool needs_all = first->kind->is_control && p->touched, needs_some = false;

  for (int i = start; i < end; i++) {
    const nxs_step *step = p->schedule->steps.at[i];
    for (const nxs_access *access = step->access; access < step->access + step->access_count;
         access++) {
      nxs_memory_space space = nxs_accessed(p->schedule, access)->space;
      if (space != NXS_SHARED && space != NXS_OUTPUT) continue;
      shared_access *s = NXS_APPEND(p->heap, shared);
      if (s) *s = (shared_access){access, new_touch(p, step, access)};
      if (!s || !s->touch) return NXS_NO_MEMORY;
      needs_all = needs_all || is_worth_tidying(p, access, start);
      needs_some = needs_some || races(p, s);
    }
  }

  if (needs_some || (needs_all && !first->divergent)) NXS_TRY(begin_stretch(p, first, needs_all));
  for (const shared_access *s = shared.at; s && s < shared.at + shared.count; s++) {
    add_peers(p, s, pending_for(p, s->access)->writes);
    if (s->access->writes) add_peers(p, s, pending_for(p, s->access)->reads);
  }
  for (int i = 0; i < shared.count; i++)
    record(p, &shared.at[i], end);
  return NXS_OK;
}

nxs_status nxs_place_barriers(nxs_schedule *schedule, nxs_heap *heap, nxs_error *error) {
  if (schedule->mesh.devices == 1) return NXS_OK;
  placer p = {.schedule = schedule,
              .heap = heap,
              .pending = NXS_NEW(heap, pending, schedule->storages.count),
              .worth_reclaiming = nxs_max(WORTH_RECLAIMING,
                                          (int64_t)NXS_USUAL_CACHE_BYTES * schedule->mesh.devices)};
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
