/* A copy of one whole storage to another can go when the two are never needed at once. Either the
 * target takes over a source that is dead after the copy, or the source is computed straight into a
 * target that is dead before it. Storages are merged by alias and renamed at the end. */
#include "compile/passes.h"

typedef struct {
  nxs_schedule *schedule;
  nxs_position *position;
  int *alias;
} elider;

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
  if (source->last == at) return source->home == NXS_SHARED && source->first > e->position[at].loop;

  /* Loop state is dead from its last read until it is assigned again. */
  int next = next_use(e, source, at + 1, source->last);
  const nxs_step *step = e->schedule->steps.at[next];
  return is_whole_copy(e, step) && resolve(e, &step->access[1]) != source &&
         e->position[next].block == e->position[at].block && target->home == NXS_SHARED &&
         target->last <= next;
}

/* Whether `step` can write `written` over `read`. */
static bool can_overwrite(const elider *e, const nxs_step *step, const nxs_storage *read,
                          const nxs_storage *written) {
  for (int w = 0; w < step->access_count; w++)
    for (int r = 0; r < step->access_count; r++)
      if (resolve(e, &step->access[w]) == written && resolve(e, &step->access[r]) == read &&
          !nxs_reads_before(step, r, w))
        return false;
  return true;
}

static bool target_is_free(const elider *e, int at, const nxs_storage *source,
                           const nxs_storage *target) {
  return source->home == NXS_SHARED && source->last == at && source->first != at &&
         e->position[source->first].block == e->position[at].block &&
         next_use(e, target, source->first + 1, at) == at &&
         can_overwrite(e, e->schedule->steps.at[source->first], target, source);
}

static bool can_inherit(const elider *e, const nxs_storage *input, const nxs_storage *output) {
  if (output->donated || output->type != input->type || output->elements != input->elements ||
      output->first < input->last)
    return false;
  /* A loop may come back to the input, so the output must wait until all of them are over. */
  int after = input->last;
  while (after < output->first && e->position[after].loop >= 0)
    after++;
  const nxs_step *step = e->schedule->steps.at[output->first];
  return e->position[after].loop < 0 &&
         (is_whole_copy(e, step) || can_overwrite(e, step, input, output));
}

/* The later passes see one storage, and so keep every read of the input before the first write. */
static void bequeath(const elider *e, nxs_storage *input) {
  nxs_schedule *schedule = e->schedule;
  nxs_storage *heir = NULL;
  for (int i = schedule->input_count; i < schedule->buffers.count; i++) {
    nxs_storage *output = &schedule->storages.at[schedule->buffers.at[i]];
    if (can_inherit(e, input, output) && (!heir || output->first < heir->first)) heir = output;
  }
  if (!heir) return;

  heir->donated = true;
  heir->donor = (int)input->place;
  for (int i = input->first; i <= input->last; i++)
    for (int a = 0; a < schedule->steps.at[i]->access_count; a++) {
      nxs_access *access = &schedule->steps.at[i]->access[a];
      if (resolve(e, access) != input) continue;
      access->storage = (int)(heir - schedule->storages.at);
      access->from_donor = true;
    }
}

static void reuse_donations(const elider *e) {
  const nxs_schedule *schedule = e->schedule;
  for (int i = 0; i < schedule->input_count; i++) {
    nxs_storage *input = &schedule->storages.at[schedule->buffers.at[i]];
    bool returned = false;
    for (int r = 0; r < schedule->results.count && input->donated; r++)
      returned |= schedule->results.at[r] == i;
    if (input->donated && !returned && input->first >= 0) bequeath(e, input);
  }
}

typedef bool merge_test(const elider *e, int at, const nxs_storage *source,
                        const nxs_storage *target);

static void merge_where(const elider *e, merge_test *test) {
  nxs_storage *storages = e->schedule->storages.at;
  for (int i = 0; i < e->schedule->steps.count; i++) {
    const nxs_step *step = e->schedule->steps.at[i];
    if (!is_whole_copy(e, step)) continue;
    nxs_storage *target = resolve(e, &step->access[0]), *source = resolve(e, &step->access[1]);
    if (source == target || !test(e, i, source, target)) continue;
    nxs_storage *kept = source->home == NXS_SHARED ? target : source;
    e->alias[(kept == source ? target : source) - storages] = (int)(kept - storages);
    kept->first = (int)nxs_min(target->first, source->first);
    kept->last = (int)nxs_max(target->last, source->last);
  }
}

nxs_status nxs_elide_copies(nxs_schedule *schedule, nxs_heap *heap) {
  elider e = {schedule, NXS_NEW(heap, nxs_position, schedule->steps.count),
              NXS_NEW(heap, int, schedule->storages.count)};
  if (!e.position || !e.alias) return NXS_NO_MEMORY;
  for (int s = 0; s < schedule->storages.count; s++)
    e.alias[s] = s;
  nxs_find_uses(schedule);
  nxs_find_positions(schedule, e.position);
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

  nxs_find_uses(schedule);
  nxs_find_positions(schedule, e.position);
  reuse_donations(&e);
  return NXS_OK;
}
