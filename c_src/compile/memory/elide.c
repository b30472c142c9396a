/* A copy of one whole storage to another can go when the two are never needed at once. Either the
 * target takes over a source that is dead after the copy, or the source is computed straight into a
 * target that is dead before it. Failing that, a map that reads the source may write the target
 * too. */
#include <string.h>

#include "compile/memory/coalesce.h"
#include "compile/passes.h"

typedef struct {
  nxs_coalescer c;
  const nxs_position *position;
} elider;

typedef struct use {
  int step;
  struct use *next;
} use;

/* The steps that touch a storage, in order. */
typedef struct {
  use *head, *tail;
} use_list;

/* Returns the index of the one that is kept. */
static int merge(const elider *e, nxs_storage *source, nxs_storage *target) {
  nxs_storage *kept = source->space == NXS_SHARED ? target : source;
  nxs_coalesce(&e->c, kept, kept == source ? target : source);
  return nxs_storage_index(&e->c, kept);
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
  if (!next) return source->space == NXS_SHARED && source->first > e->position[at].loop;

  /* Loop state is dead from its last read until it is assigned again. */
  const nxs_step *step = e->c.schedule->steps.at[next->step];
  return nxs_is_whole_copy(&e->c, step) && nxs_coalesced(&e->c, &step->access[1]) != source &&
         e->position[next->step].block == e->position[at].block && target->space == NXS_SHARED &&
         target->last <= next->step;
}

static nxs_status take_over_sources(const elider *e, nxs_heap *heap) {
  const nxs_schedule *schedule = e->c.schedule;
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
    if (!nxs_is_whole_copy(&e->c, step)) continue;
    nxs_storage *target = nxs_coalesced(&e->c, &step->access[0]),
                *source = nxs_coalesced(&e->c, &step->access[1]);
    use_list *later = &ahead[nxs_storage_index(&e->c, source)];
    while (later->head && later->head->step <= i)
      later->head = later->head->next;
    if (source == target || !source_dies(e, i, later->head, source, target)) continue;
    use_list both = joined(ahead[nxs_storage_index(&e->c, target)], *later);
    ahead[merge(e, source, target)] = both;
  }
  return NXS_OK;
}

static bool same_loops(const nxs_step *a, const nxs_step *b) {
  bool same = a->rank == b->rank;
  for (int i = 0; i < a->rank && same; i++)
    same = a->loop[i].extent == b->loop[i].extent && a->loop[i].split == b->loop[i].split;
  return same;
}

/* Whether the copy could not trade places with an earlier step. */
static bool depends_on(const elider *e, const nxs_step *copy, const nxs_step *step) {
  bool depends = !step->kind->is_fused && step->kind != &nxs_copy_step;
  for (const nxs_access *a = step->access; a < step->access + step->access_count; a++) {
    const nxs_storage *storage = nxs_coalesced(&e->c, a);
    depends |= storage == nxs_coalesced(&e->c, &copy->access[0]) ||
               (a->writes && storage == nxs_coalesced(&e->c, &copy->access[1]));
  }
  return depends;
}

/* Returns the instruction that reads the copy's source, or -1. The map must also be done with each
 * element of the target before its last write. */
static int source_in(const elider *e, const nxs_step *copy, const nxs_step *map) {
  if (map->kind != &nxs_map_step || !same_loops(map, copy) ||
      map->access_count == NXS_MAX_OPERANDS ||
      map->instruction[map->instruction[map->instruction_count - 1].argument[0]].kind != NXS_APPLY)
    return -1;
  int read = -1;
  for (int a = 0; a < map->access_count; a++) {
    const nxs_access *access = &map->access[a];
    bool is_source = nxs_coalesced(&e->c, access) == nxs_coalesced(&e->c, &copy->access[1]);
    bool is_target = nxs_coalesced(&e->c, access) == nxs_coalesced(&e->c, &copy->access[0]);
    bool aligned = nxs_same_access_pattern(access, copy->access, map->rank);
    if (((is_source || is_target) && access->writes) || (is_target && !aligned)) return -1;
    if (is_source && aligned) read = a;
  }
  return read < 0 ? -1 : nxs_instruction_of(map, read);
}

/* The new write goes before the last, which may then overwrite what it has read. */
static nxs_status add_write(nxs_step *map, const nxs_access *target, int source, nxs_heap *heap) {
  int last = map->instruction_count - 1;
  nxs_access *access = NXS_NEW(heap, nxs_access, map->access_count + 1);
  nxs_instruction *instruction = NXS_NEW(heap, nxs_instruction, last + 2);
  if (!access || !instruction) return NXS_NO_MEMORY;
  map->access = memcpy(access, map->access, (size_t)map->access_count * sizeof *access);
  map->instruction =
      memcpy(instruction, map->instruction, (size_t)(last + 1) * sizeof *instruction);
  instruction[map->instruction_count++] = instruction[last];
  instruction[last] = (nxs_instruction){
      NXS_WRITE, instruction[source].type, NXS_COPY, map->access_count, 1, {source}};
  access[map->access_count++] = *target;
  return NXS_OK;
}

/* A loop that keeps its previous state has such a copy, behind the map that makes the next one. It
 * becomes a copy of the target to itself, which is dropped. */
static nxs_status move_into_maps(const elider *e, nxs_heap *heap) {
  enum { FURTHEST = 8 };
  nxs_step **steps = e->c.schedule->steps.at;
  for (int i = 0; i < e->c.schedule->steps.count; i++) {
    nxs_step *copy = steps[i];
    if (e->position[i].loop < 0 || copy->rank == 0 || !nxs_is_whole_copy(&e->c, copy)) continue;
    nxs_storage *target = nxs_coalesced(&e->c, copy->access);
    if (target == nxs_coalesced(&e->c, &copy->access[1])) continue;
    int at = i - 1;
    while (at > i - FURTHEST && source_in(e, copy, steps[at]) < 0 &&
           !depends_on(e, copy, steps[at]))
      at--;
    int source = source_in(e, copy, steps[at]);
    if (source < 0) continue;
    NXS_TRY(add_write(steps[at], copy->access, source, heap));
    copy->access[1].storage = copy->access->storage;
    target->first = (int)nxs_min(target->first, at);
  }
  return NXS_OK;
}

/* `latest` is the target's last use before the copy. */
static bool target_is_free(const elider *e, int at, int latest, const nxs_storage *source,
                           const nxs_storage *target) {
  return source->space == NXS_SHARED && source->last == at && source->first != at &&
         e->position[source->first].block == e->position[at].block && latest <= source->first &&
         nxs_can_overwrite(&e->c, e->c.schedule->steps.at[source->first], target, source);
}

static nxs_status compute_into_targets(const elider *e, nxs_heap *heap) {
  int *latest = NXS_NEW(heap, int, e->c.schedule->storages.count);
  if (!latest) return NXS_NO_MEMORY;
  for (int i = 0; i < e->c.schedule->steps.count; i++) {
    const nxs_step *step = e->c.schedule->steps.at[i];
    if (nxs_is_whole_copy(&e->c, step)) {
      nxs_storage *target = nxs_coalesced(&e->c, &step->access[0]),
                  *source = nxs_coalesced(&e->c, &step->access[1]);
      if (source != target &&
          target_is_free(e, i, latest[nxs_storage_index(&e->c, target)], source, target))
        merge(e, source, target);
    }
    for (int a = 0; a < step->access_count; a++)
      latest[nxs_storage_index(&e->c, nxs_coalesced(&e->c, &step->access[a]))] = i;
  }
  return NXS_OK;
}

nxs_status nxs_elide_copies(nxs_schedule *schedule, nxs_heap *heap) {
  elider e = {.position = nxs_find_positions(schedule, heap)};
  if (!e.position) return NXS_NO_MEMORY;
  nxs_find_uses(schedule);
  NXS_TRY(nxs_begin_coalescing(&e.c, schedule, heap));
  NXS_TRY(take_over_sources(&e, heap));
  NXS_TRY(move_into_maps(&e, heap));
  NXS_TRY(compute_into_targets(&e, heap));
  nxs_end_coalescing(&e.c);

  int kept = 0;
  for (int i = 0; i < schedule->steps.count; i++) {
    nxs_step *step = schedule->steps.at[i];
    if (!nxs_is_whole_copy(&e.c, step) || step->access[0].storage != step->access[1].storage)
      schedule->steps.at[kept++] = step;
  }
  schedule->steps.count = kept;
  return NXS_OK;
}
