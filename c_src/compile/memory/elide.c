/* A copy of one whole storage to another can go when the two are never needed at once. Either the
 * target takes over a source that is dead after the copy, or the source is computed straight into a
 * target that is dead before it. Storages are merged by alias and renamed at the end. */
#include <stdlib.h>

#include "compile/passes.h"

typedef struct {
  nxs_schedule *schedule;
  nxs_position *position;
  int *alias;
} elider;

typedef struct use {
  int step;
  struct use *next;
} use;

/* The steps that touch a storage, in order. */
typedef struct {
  use *head, *tail;
} use_list;

static nxs_storage *resolve(const elider *e, const nxs_access *access) {
  int storage = access->storage;
  while (e->alias[storage] != storage)
    storage = e->alias[storage] = e->alias[e->alias[storage]];
  return &e->schedule->storages.at[storage];
}

static int index_of(const elider *e, const nxs_storage *storage) {
  return (int)(storage - e->schedule->storages.at);
}

static bool is_whole_copy(const elider *e, const nxs_step *step) {
  if (step->kind != &nxs_copy_step) return false;
  double volume = nxs_step_volume(step, 0);
  return nxs_same_walk(&step->access[0], &step->access[1], step->rank) &&
         volume == (double)resolve(e, &step->access[0])->elements &&
         volume == (double)resolve(e, &step->access[1])->elements;
}

/* Returns the index of the one that is kept. */
static int merge(const elider *e, nxs_storage *source, nxs_storage *target) {
  nxs_storage *kept = source->home == NXS_SHARED ? target : source;
  e->alias[index_of(e, kept == source ? target : source)] = index_of(e, kept);
  kept->first = (int)nxs_min(target->first, source->first);
  kept->last = (int)nxs_max(target->last, source->last);
  return index_of(e, kept);
}

static use_list joined(use_list earlier, use_list later) {
  if (!earlier.head || !later.head) return earlier.head ? earlier : later;
  earlier.tail->next = later.head;
  return (use_list){earlier.head, later.tail};
}

/* `next` is the source's first use after the copy. */
static bool source_dies(const elider *e, int at, const use *next, const nxs_storage *source,
                        const nxs_storage *target) {
  if (target->first != at) return false;
  if (!next) return source->home == NXS_SHARED && source->first > e->position[at].loop;

  /* Loop state is dead from its last read until it is assigned again. */
  const nxs_step *step = e->schedule->steps.at[next->step];
  return is_whole_copy(e, step) && resolve(e, &step->access[1]) != source &&
         e->position[next->step].block == e->position[at].block && target->home == NXS_SHARED &&
         target->last <= next->step;
}

static nxs_status take_over_sources(const elider *e, nxs_heap *heap) {
  const nxs_schedule *schedule = e->schedule;
  use_list *ahead = NXS_NEW(heap, use_list, schedule->storages.count);
  if (!ahead) return NXS_NO_MEMORY;
  for (int i = 0; i < schedule->steps.count; i++) {
    const nxs_step *step = schedule->steps.at[i];
    use *uses = NXS_NEW(heap, use, step->access_count);
    if (!uses) return NXS_NO_MEMORY;
    for (int a = 0; a < step->access_count; a++) {
      use_list *list = &ahead[step->access[a].storage];
      uses[a].step = i;
      *list = joined(*list, (use_list){&uses[a], &uses[a]});
    }
  }

  for (int i = 0; i < schedule->steps.count; i++) {
    const nxs_step *step = schedule->steps.at[i];
    if (!is_whole_copy(e, step)) continue;
    nxs_storage *target = resolve(e, &step->access[0]), *source = resolve(e, &step->access[1]);
    use_list *later = &ahead[index_of(e, source)];
    while (later->head && later->head->step <= i)
      later->head = later->head->next;
    if (source == target || !source_dies(e, i, later->head, source, target)) continue;
    use_list both = joined(ahead[index_of(e, target)], *later);
    ahead[merge(e, source, target)] = both;
  }
  return NXS_OK;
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

/* `latest` is the target's last use before the copy. */
static bool target_is_free(const elider *e, int at, int latest, const nxs_storage *source,
                           const nxs_storage *target) {
  return source->home == NXS_SHARED && source->last == at && source->first != at &&
         e->position[source->first].block == e->position[at].block && latest <= source->first &&
         can_overwrite(e, e->schedule->steps.at[source->first], target, source);
}

static nxs_status compute_into_targets(const elider *e, nxs_heap *heap) {
  int *latest = NXS_NEW(heap, int, e->schedule->storages.count);
  if (!latest) return NXS_NO_MEMORY;
  for (int i = 0; i < e->schedule->steps.count; i++) {
    const nxs_step *step = e->schedule->steps.at[i];
    if (is_whole_copy(e, step)) {
      nxs_storage *target = resolve(e, &step->access[0]), *source = resolve(e, &step->access[1]);
      if (source != target && target_is_free(e, i, latest[index_of(e, target)], source, target))
        merge(e, source, target);
    }
    for (int a = 0; a < step->access_count; a++)
      latest[index_of(e, resolve(e, &step->access[a]))] = i;
  }
  return NXS_OK;
}

/* An output that may take a donated input's place. `skip` leads on past those that have. */
typedef struct {
  nxs_storage *output;
  int skip;
} heir;

static int compare_storages(const nxs_storage *a, const nxs_storage *b) {
  if (a->type != b->type) return a->type < b->type ? -1 : 1;
  if (a->elements != b->elements) return a->elements < b->elements ? -1 : 1;
  return (a->first > b->first) - (a->first < b->first);
}

static int compare_heirs(const void *left, const void *right) {
  const nxs_storage *a = ((const heir *)left)->output, *b = ((const heir *)right)->output;
  int order = compare_storages(a, b);
  return order ? order : (a->place > b->place) - (a->place < b->place);
}

/* One more entry follows the heirs, and skips nothing. */
static int first_free(heir *heirs, int at) {
  while (heirs[at].skip) {
    heirs[at].skip += heirs[at + heirs[at].skip].skip;
    at += heirs[at].skip;
  }
  return at;
}

/* The earliest output of the input's size that is first written at the step `earliest` or later. */
static nxs_storage *take_heir(const elider *e, heir *heirs, int count, const nxs_storage *input,
                              int earliest) {
  nxs_storage wanted = {.type = input->type, .elements = input->elements, .first = earliest};
  int at = 0;
  for (int end = count; at < end;) {
    int middle = at + (end - at) / 2;
    if (compare_storages(heirs[middle].output, &wanted) < 0)
      at = middle + 1;
    else
      end = middle;
  }

  for (at = first_free(heirs, at); at < count; at = first_free(heirs, at + 1)) {
    nxs_storage *output = heirs[at].output;
    if (output->type != input->type || output->elements != input->elements) break;
    const nxs_step *step = e->schedule->steps.at[output->first];
    if (!is_whole_copy(e, step) && !can_overwrite(e, step, input, output)) continue;
    heirs[at].skip = 1;
    return output;
  }
  return NULL;
}

/* The later passes see one storage, and so keep every read of the input before the first write. */
static nxs_status reuse_donations(const elider *e, nxs_heap *heap) {
  nxs_schedule *schedule = e->schedule;
  nxs_storage *storages = schedule->storages.at;
  int count = schedule->buffers.count - schedule->input_count, steps = schedule->steps.count;
  heir *heirs = NXS_NEW(heap, heir, count + 1);
  bool *returned = NXS_NEW(heap, bool, schedule->buffers.count);
  int *after_loops = NXS_NEW(heap, int, steps + 1);
  nxs_storage **heir_of = NXS_NEW(heap, nxs_storage *, schedule->storages.count);
  if (!heirs || !returned || !after_loops || !heir_of) return NXS_NO_MEMORY;

  for (int i = 0; i < count; i++)
    heirs[i].output = &storages[schedule->buffers.at[schedule->input_count + i]];
  qsort(heirs, (size_t)count, sizeof *heirs, compare_heirs);
  for (int r = 0; r < schedule->results.count; r++)
    returned[schedule->results.at[r]] = true;
  /* A loop may come back to the input, so the output must wait until all of them are over. */
  for (int i = steps; i >= 0; i--)
    after_loops[i] = i < steps && e->position[i].loop >= 0 ? after_loops[i + 1] : i;

  for (int i = 0; i < schedule->input_count; i++) {
    const nxs_storage *input = &storages[schedule->buffers.at[i]];
    if (!input->donated || returned[i] || input->first < 0) continue;
    nxs_storage *output = take_heir(e, heirs, count, input, after_loops[input->last]);
    if (!output) continue;
    output->donated = true;
    output->donor = (int)input->place;
    heir_of[index_of(e, input)] = output;
  }

  for (int i = 0; i < steps; i++)
    for (int a = 0; a < schedule->steps.at[i]->access_count; a++) {
      nxs_access *access = &schedule->steps.at[i]->access[a];
      if (!heir_of[access->storage]) continue;
      access->storage = index_of(e, heir_of[access->storage]);
      access->from_donor = true;
    }
  return NXS_OK;
}

nxs_status nxs_elide_copies(nxs_schedule *schedule, nxs_heap *heap) {
  elider e = {schedule, NXS_NEW(heap, nxs_position, schedule->steps.count),
              NXS_NEW(heap, int, schedule->storages.count)};
  if (!e.position || !e.alias) return NXS_NO_MEMORY;
  for (int s = 0; s < schedule->storages.count; s++)
    e.alias[s] = s;
  nxs_find_uses(schedule);
  nxs_find_positions(schedule, e.position);
  NXS_TRY(take_over_sources(&e, heap));
  NXS_TRY(compute_into_targets(&e, heap));

  int kept = 0;
  for (int i = 0; i < schedule->steps.count; i++) {
    nxs_step *step = schedule->steps.at[i];
    for (int a = 0; a < step->access_count; a++)
      step->access[a].storage = index_of(&e, resolve(&e, &step->access[a]));
    if (!is_whole_copy(&e, step) || step->access[0].storage != step->access[1].storage)
      schedule->steps.at[kept++] = step;
  }
  schedule->steps.count = kept;

  nxs_find_uses(schedule);
  nxs_find_positions(schedule, e.position);
  return reuse_donations(&e, heap);
}
