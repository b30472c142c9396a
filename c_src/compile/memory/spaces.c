/* A storage is private when no device needs an element that another wrote. Private memory stays in
 * one core's cache, and is reused without a barrier. */
#include <string.h>

#include "compile/passes.h"

/* Above this, a private storage must not waste memory on gaps or on copies. */
enum { SMALL_BYTES = 65536, MAX_STORAGE_RANK = NXS_MAX_RANK + 1 };

typedef struct use {
  nxs_step *step;
  const nxs_access *access;
  struct use *next;
} use;

typedef struct {
  nxs_schedule *schedule;
  /* By storage. */
  use **uses;
  /* For the storage at hand, a box per device around all that the device touches. */
  nxs_range *hulls;
} chooser;

static nxs_status list_uses(chooser *c, nxs_heap *heap) {
  for (int i = 0; i < c->schedule->steps.count; i++) {
    nxs_step *step = c->schedule->steps.at[i];
    use *uses = NXS_NEW(heap, use, step->access_count);
    if (!uses) return NXS_NO_MEMORY;
    for (int a = 0; a < step->access_count; a++) {
      uses[a] = (use){step, &step->access[a], c->uses[step->access[a].storage]};
      c->uses[step->access[a].storage] = &uses[a];
    }
  }
  return NXS_OK;
}

static bool is_empty(const nxs_range *box) {
  return box->start == box->end;
}

static void find_hulls(const chooser *c, const use *uses, int rank) {
  for (int64_t position = 0; position < c->schedule->mesh.devices; position++) {
    nxs_range *hull = c->hulls + position * rank, box[MAX_STORAGE_RANK];
    memset(hull, 0, (size_t)rank * sizeof *hull);
    for (const use *u = uses; u; u = u->next) {
      nxs_footprint(c->schedule, u->step, u->access, (int)position, box);
      if (is_empty(box)) continue;
      if (is_empty(hull)) memcpy(hull, box, (size_t)rank * sizeof *hull);
      for (int d = 0; d < rank; d++)
        hull[d] = nxs_hull(hull[d], box[d]);
    }
  }
}

/* Whether each device does this write for itself, as far as it will ever look. */
static bool written_by_each(const chooser *c, const use *u, int rank) {
  const nxs_mesh *mesh = &c->schedule->mesh;
  if (u->step->repeated && nxs_split_parts(mesh, u->step->replicas) == mesh->devices) return true;
  for (int64_t position = 0; position < mesh->devices; position++) {
    nxs_range box[MAX_STORAGE_RANK];
    if (!nxs_footprint(c->schedule, u->step, u->access, (int)position, box) ||
        memcmp(box, c->hulls + position * rank, (size_t)rank * sizeof *box) != 0)
      return false;
  }
  return true;
}

/* The offsets from the first element of `box` to past its last. */
static nxs_range span_of(const nxs_storage *storage, const nxs_range *box) {
  if (is_empty(box)) return (nxs_range){0, 0};
  int64_t first = 0, last = 0;
  for (int d = 0; d < storage->rank; d++) {
    first = first * storage->shape[d] + box[d].start;
    last = last * storage->shape[d] + box[d].end - 1;
  }
  return (nxs_range){first, last + 1};
}

/* Sets what the storage would hold, and from where, if it can be private. */
static bool fits_private(const chooser *c, nxs_storage *storage, const use *uses) {
  int devices = c->schedule->mesh.devices;
  for (const use *u = uses; u; u = u->next)
    if (u->step->tasks) return false;
  find_hulls(c, uses, storage->rank);
  if (nxs_devices_meet(c->hulls, c->hulls, devices, storage->rank))
    for (const use *u = uses; u; u = u->next)
      if (u->access->writes && !written_by_each(c, u, storage->rank)) return false;

  storage->held = 0;
  for (int64_t position = 0; position < devices; position++) {
    nxs_range span = span_of(storage, c->hulls + position * storage->rank);
    storage->origin[position] = span.start;
    storage->held = nxs_max(storage->held, span.end - span.start);
  }
  return nxs_storage_bytes(storage) <= SMALL_BYTES ||
         2 * storage->held * devices <= 3 * storage->elements;
}

/* Replicas must not write the same shared memory. Returns whether a step stopped being repeated. */
static bool stop_repeating(const use *uses) {
  bool changed = false;
  for (const use *u = uses; u; u = u->next)
    if (u->access->writes && u->step->repeated) {
      u->step->repeated = false;
      changed |= u->step->replicas != 0;
    }
  return changed;
}

static nxs_status choose_private(const chooser *c, nxs_heap *heap) {
  nxs_storage *storages = c->schedule->storages.at;
  int count = c->schedule->storages.count;
  for (int s = 0; s < count; s++) {
    if (storages[s].space == NXS_OUTPUT || storages[s].back_buffer) stop_repeating(c->uses[s]);
    if (storages[s].space != NXS_SHARED || storages[s].back_buffer || !c->uses[s]) continue;
    storages[s].space = NXS_PRIVATE;
    storages[s].origin = NXS_NEW(heap, int64_t, c->schedule->mesh.devices);
    if (!storages[s].origin) return NXS_NO_MEMORY;
  }

  for (bool changed = true; changed;) {
    changed = false;
    for (int s = 0; s < count; s++) {
      if (storages[s].space != NXS_PRIVATE || fits_private(c, &storages[s], c->uses[s])) continue;
      storages[s].space = NXS_SHARED;
      storages[s].held = storages[s].elements;
      storages[s].origin = NULL;
      changed |= stop_repeating(c->uses[s]);
    }
  }
  return NXS_OK;
}

/* A tile has only one device's piece of each of the group's loops. */
static void compact(const nxs_schedule *schedule, const nxs_tiled_group *group,
                    const nxs_step *step, int a) {
  int64_t *stride = step->access[a].stride, held = stride[group->rank - 1];
  for (int i = group->rank - 1; i >= group->loop; i--) {
    const nxs_loop *loop = &step->loop[i];
    int64_t length = nxs_ceil_div(loop->extent, nxs_split_parts(&schedule->mesh, loop->split));
    length = nxs_longest_piece(length, loop->cuts, loop->grain);
    stride[i] = held;
    held *= i == group->loop ? nxs_min(group->rows, length) : length;
  }
  nxs_accessed(schedule, &step->access[a])->held = held;
}

/* A tiled group's steps interleave, so all that it touches lives throughout it. What lives only
 * there, and passes from one step to another, needs only one tile's rows. */
static void fit_to_group(nxs_schedule *schedule, int start) {
  const nxs_tiled_group *group = &schedule->steps.at[start]->group;
  int end = start + group->length - 1;
  for (int i = end; i >= start; i--) {
    const nxs_step *step = schedule->steps.at[i];
    for (const nxs_access *access = step->access; access < step->access + step->access_count;
         access++) {
      nxs_storage *storage = nxs_accessed(schedule, access);
      if (storage->space == NXS_SHARED && access->writes && storage->first == i &&
          storage->last > i && storage->last <= end) {
        storage->space = NXS_TILE;
      }
    }
  }
  for (int i = start; i <= end; i++)
    for (int a = 0; a < schedule->steps.at[i]->access_count; a++) {
      nxs_storage *storage = nxs_accessed(schedule, &schedule->steps.at[i]->access[a]);
      if (storage->space == NXS_TILE) compact(schedule, group, schedule->steps.at[i], a);
      storage->first = (int)nxs_min(storage->first, start);
      storage->last = (int)nxs_max(storage->last, end);
    }
}

/* What a loop uses from outside must outlast every iteration. */
static void outlive_loops(nxs_schedule *schedule) {
  int open[NXS_MAX_NESTING], depth = 0;
  for (int i = 0; i < schedule->steps.count; i++) {
    const nxs_step *step = schedule->steps.at[i];
    while (depth && schedule->steps.at[open[depth - 1]]->target <= i)
      depth--;
    if (step->kind == &nxs_loop_step) open[depth++] = i;
    for (int a = 0; a < step->access_count; a++) {
      nxs_storage *storage = nxs_accessed(schedule, &step->access[a]);
      for (int level = 0; level < depth; level++)
        if (storage->first < open[level])
          storage->last = (int)nxs_max(storage->last, schedule->steps.at[open[level]]->target - 1);
    }
  }
}

static void join_double_buffer_lifetimes(nxs_schedule *schedule) {
  for (int s = 0; s < schedule->storages.count; s++) {
    nxs_storage *storage = &schedule->storages.at[s];
    if (!storage->back_buffer) continue;
    storage->first =
        (int)nxs_min(storage->first, schedule->storages.at[storage->back_buffer - 1].first);
    storage->last =
        (int)nxs_max(storage->last, schedule->storages.at[storage->back_buffer - 1].last);
  }
}

nxs_status nxs_choose_memory_spaces(nxs_schedule *schedule, nxs_heap *heap) {
  chooser c = {schedule, NXS_NEW(heap, use *, schedule->storages.count),
               NXS_NEW(heap, nxs_range, (int64_t)schedule->mesh.devices * MAX_STORAGE_RANK)};
  if (!c.uses || !c.hulls) return NXS_NO_MEMORY;
  NXS_TRY(list_uses(&c, heap));

  nxs_find_uses(schedule);
  outlive_loops(schedule);
  join_double_buffer_lifetimes(schedule);
  for (int i = 0; i < schedule->steps.count; i++)
    if (schedule->steps.at[i]->group.length) fit_to_group(schedule, i);
  return choose_private(&c, heap);
}
