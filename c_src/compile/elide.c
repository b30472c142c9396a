/* A copy of one whole storage to another can go when the two are never needed at once. Either the
 * target takes over a source that is dead after the copy, or the source is computed straight into a
 * target that is dead before it. Storages are merged by alias and renamed at the end. */
#include "compile/passes.h"

typedef struct {
  /* Steps with the same block run all or not at all, in order. */
  int block;
  /* The step that opens the innermost loop around it, or -1. */
  int loop;
} position;

typedef struct {
  nxs_schedule *schedule;
  position *position;
  int *alias;
} elider;

static void find_positions(const elider *e) {
  position open[NXS_MAX_NESTING + 1] = {{0, -1}};
  for (int i = 0, depth = 0; i < e->schedule->steps.count; i++) {
    nxs_step_kind kind = e->schedule->steps.at[i]->kind;
    if (kind == NXS_STEP_LOOP || kind == NXS_STEP_IF) {
      open[depth + 1] = (position){i + 1, kind == NXS_STEP_LOOP ? i : open[depth].loop};
      depth++;
    }
    if (kind == NXS_STEP_BREAK || kind == NXS_STEP_ELSE) open[depth].block = i + 1;
    if (kind == NXS_STEP_END) depth--;
    e->position[i] = open[depth];
  }
}

static nxs_storage *resolve(const elider *e, const nxs_access *access) {
  int storage = access->storage;
  while (e->alias[storage] != storage)
    storage = e->alias[storage] = e->alias[e->alias[storage]];
  return &e->schedule->storages.at[storage];
}

static bool is_whole_copy(const elider *e, const nxs_step *step) {
  if (step->kind != NXS_STEP_COPY) return false;
  double volume = nxs_step_volume(step, 0);
  return nxs_same_walk(&step->access[0], &step->access[1], step->rank) &&
         volume == (double)resolve(e, &step->access[0])->elements &&
         volume == (double)resolve(e, &step->access[1])->elements;
}

/* Returns the first step from `start` to before `end` that touches `storage`, or else `end`. */
static int next_use(const elider *e, const nxs_storage *storage, int start, int end) {
  for (int i = start; i < end; i++) {
    const nxs_step *step = e->schedule->steps.at[i];
    for (int a = 0; a < step->access_count; a++)
      if (resolve(e, &step->access[a]) == storage) return i;
  }
  return end;
}

static bool source_dies(const elider *e, int at, const nxs_storage *source,
                        const nxs_storage *target) {
  if (target->first != at) return false;
  if (source->last == at) return source->first > e->position[at].loop;

  /* Loop state is dead from its last read until it is assigned again. */
  int next = next_use(e, source, at + 1, source->last);
  const nxs_step *step = e->schedule->steps.at[next];
  return is_whole_copy(e, step) && resolve(e, &step->access[1]) != source &&
         e->position[next].block == e->position[at].block && target->home == NXS_SHARED &&
         target->last <= next;
}

static int term_of(const nxs_step *step, int access) {
  int t = 0;
  while (step->term[t].kind == NXS_APPLY || step->term[t].access != access)
    t++;
  return t;
}

/* Whether the step is done with each element of the access `read` when it does `write`. */
static bool reads_before(const nxs_step *step, int read, int write) {
  if (step->kind != NXS_STEP_MAP || step->access[read].writes ||
      !nxs_same_walk(&step->access[read], &step->access[write], step->rank))
    return false;
  for (int t = term_of(step, write) + 1; t < step->term_count; t++)
    for (int i = 0; i < step->term[t].argument_count; i++)
      if (step->term[t].argument[i] == term_of(step, read)) return false;
  return true;
}

static bool target_is_free(const elider *e, int at, const nxs_storage *source,
                           const nxs_storage *target) {
  if (source->last != at || source->first == at ||
      e->position[source->first].block != e->position[at].block ||
      next_use(e, target, source->first + 1, at) != at)
    return false;

  const nxs_step *producer = e->schedule->steps.at[source->first];
  for (int write = 0; write < producer->access_count; write++)
    for (int read = 0; read < producer->access_count; read++)
      if (resolve(e, &producer->access[write]) == source &&
          resolve(e, &producer->access[read]) == target && !reads_before(producer, read, write))
        return false;
  return true;
}

typedef bool merge_test(const elider *e, int at, const nxs_storage *source,
                        const nxs_storage *target);

static void merge_where(const elider *e, merge_test *test) {
  nxs_storage *storages = e->schedule->storages.at;
  for (int i = 0; i < e->schedule->steps.count; i++) {
    const nxs_step *step = e->schedule->steps.at[i];
    if (!is_whole_copy(e, step)) continue;
    nxs_storage *target = resolve(e, &step->access[0]), *source = resolve(e, &step->access[1]);
    if (source == target || source->home != NXS_SHARED || !test(e, i, source, target)) continue;
    e->alias[source - storages] = (int)(target - storages);
    target->first = (int)nxs_min(target->first, source->first);
    target->last = (int)nxs_max(target->last, source->last);
  }
}

nxs_status nxs_elide_copies(nxs_schedule *schedule, nxs_heap *heap) {
  elider e = {schedule, NXS_NEW(heap, position, schedule->steps.count),
              NXS_NEW(heap, int, schedule->storages.count)};
  if (!e.position || !e.alias) return NXS_NO_MEMORY;
  for (int s = 0; s < schedule->storages.count; s++)
    e.alias[s] = s;
  nxs_find_uses(schedule);
  find_positions(&e);
  merge_where(&e, source_dies);
  merge_where(&e, target_is_free);

  int kept = 0;
  for (int i = 0; i < schedule->steps.count; i++) {
    nxs_step *step = schedule->steps.at[i];
    for (int a = 0; a < step->access_count; a++)
      step->access[a].storage = (int)(resolve(&e, &step->access[a]) - schedule->storages.at);
    if (!is_whole_copy(&e, step) || step->access[0].storage != step->access[1].storage)
      schedule->steps.at[kept++] = step;
  }
  schedule->steps.count = kept;
  return NXS_OK;
}
