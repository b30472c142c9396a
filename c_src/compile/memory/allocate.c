/* Replays the steps against a best-fit allocator, once for each arena. Until a result is first
 * written, its buffer is room for shared storages too. */
#include <string.h>

#include "compile/passes.h"

#define MAX_ARENA_BYTES (INT64_C(1) << 52)

typedef struct {
  /* In order of address, and never adjacent. */
  nxs_range *holes;
  int hole_count;
  int64_t bytes;
} arena;

static int64_t footprint_of(const nxs_storage *storage) {
  return nxs_round_up(nxs_max(1, nxs_storage_bytes(storage)), NXS_ALIGNMENT);
}

static void remove_hole(arena *a, int i) {
  memmove(&a->holes[i], &a->holes[i + 1], (size_t)(--a->hole_count - i) * sizeof *a->holes);
}

/* Returns -1 if no hole is large enough. */
static int64_t take_from_hole(arena *a, int64_t bytes) {
  int best = -1;
  int64_t best_room = INT64_MAX;
  for (int i = 0; i < a->hole_count; i++) {
    int64_t room = a->holes[i].end - a->holes[i].start;
    if (room >= bytes && room < best_room) {
      best = i;
      best_room = room;
    }
  }

  if (best < 0) return -1;
  int64_t start = a->holes[best].start;
  a->holes[best].start += bytes;
  if (best_room == bytes) remove_hole(a, best);
  return start;
}

static int64_t take(arena *a, int64_t bytes) {
  int64_t start = take_from_hole(a, bytes);
  if (start >= 0) return start;
  /* The arena grows, from the hole at its end if it has one. */
  if (a->hole_count && a->holes[a->hole_count - 1].end == a->bytes)
    a->bytes = a->holes[--a->hole_count].start;
  a->bytes += bytes;
  return a->bytes - bytes;
}

static void give_back(arena *a, nxs_range freed) {
  int i = 0;
  while (i < a->hole_count && a->holes[i].end < freed.start)
    i++;
  while (i < a->hole_count && a->holes[i].start <= freed.end) {
    freed = nxs_hull(freed, a->holes[i]);
    remove_hole(a, i);
  }
  memmove(&a->holes[i + 1], &a->holes[i], (size_t)(a->hole_count++ - i) * sizeof *a->holes);
  a->holes[i] = freed;
}

/* Lists of storages, linked through `next`. Entries count from 1, and 0 ends a list. */
typedef struct {
  int *head, *next;
} step_lists;

static bool make_step_lists(step_lists *c, const nxs_schedule *schedule, nxs_heap *heap) {
  c->head = NXS_NEW(heap, int, schedule->steps.count + 1);
  c->next = NXS_NEW(heap, int, schedule->storages.count + 1);
  return c->head && c->next;
}

static void enter(const step_lists *c, int step, int storage) {
  c->next[storage + 1] = c->head[step];
  c->head[step] = storage + 1;
}

enum { MOST_REUSED = 8, SMALLEST_REUSE = 1 << 12 };

typedef struct {
  const nxs_storage *result;
  arena room;
} result_buffer;

/* Picks the largest results. One that a loop writes first would have to last into the next round.
 */
static nxs_status choose_reusable_results(const nxs_schedule *schedule, nxs_heap *heap,
                                          result_buffer *reusable) {
  const nxs_position *position = nxs_find_positions(schedule, heap);
  if (!position) return NXS_NO_MEMORY;
  for (int i = schedule->input_count; i < schedule->buffers.count; i++) {
    const nxs_storage *result = &schedule->storages.at[schedule->buffers.at[i]];
    if (result->donated || result->first < 0 || position[result->first].loop >= 0) continue;
    result_buffer *least = reusable;
    for (result_buffer *l = reusable; l < reusable + MOST_REUSED; l++)
      if (l->room.bytes < least->room.bytes) least = l;
    if (nxs_storage_bytes(result) > nxs_max(least->room.bytes, SMALLEST_REUSE - 1))
      *least = (result_buffer){result, {.bytes = nxs_storage_bytes(result)}};
  }
  for (result_buffer *l = reusable; l < reusable + MOST_REUSED && l->result; l++) {
    l->room.holes = NXS_NEW(heap, nxs_range, schedule->storages.count + 1);
    if (!l->room.holes) return NXS_NO_MEMORY;
    give_back(&l->room, (nxs_range){0, l->room.bytes});
  }
  return NXS_OK;
}

static bool place_in_result(result_buffer *reusable, nxs_storage *storage, int free_at) {
  for (result_buffer *l = reusable; l < reusable + MOST_REUSED && l->result; l++) {
    if (free_at > l->result->first || footprint_of(storage) < SMALLEST_REUSE) continue;
    storage->place = take_from_hole(&l->room, footprint_of(storage));
    if (storage->place < 0) continue;
    storage->in_result = (int)l->result->place + 1;
    return true;
  }
  return false;
}

static arena *arena_of(const nxs_storage *storage, arena *own, result_buffer *reusable) {
  for (result_buffer *l = reusable; l < reusable + MOST_REUSED && l->result; l++)
    if (l->result->place + 1 == storage->in_result) return &l->room;
  return own;
}

/* `free_at[i]` is the first step that may reuse what step `i` used last. */
static nxs_status plan_arena(nxs_schedule *schedule, bool shared, const int *free_at,
                             nxs_heap *heap, int64_t *bytes) {
  result_buffer reusable[MOST_REUSED] = {{0}};
  if (shared) NXS_TRY(choose_reusable_results(schedule, heap, reusable));
  nxs_storage *storages = schedule->storages.at;
  arena a = {NXS_NEW(heap, nxs_range, schedule->storages.count + 1), 0, 0};
  step_lists births, deaths;
  if (!a.holes || !make_step_lists(&births, schedule, heap) ||
      !make_step_lists(&deaths, schedule, heap))
    return NXS_NO_MEMORY;

  for (int s = 0; s < schedule->storages.count; s++) {
    nxs_memory_space space = storages[s].space;
    bool belongs = shared ? space == NXS_SHARED : space == NXS_PRIVATE || space == NXS_TILE;
    if (!belongs || storages[s].first < 0) continue;
    enter(&births, storages[s].first, s);
    enter(&deaths, shared ? free_at[storages[s].last] : storages[s].last + 1, s);
  }

  for (int i = 0; i < schedule->steps.count && a.bytes <= MAX_ARENA_BYTES; i++) {
    for (int entry = deaths.head[i]; entry; entry = deaths.next[entry]) {
      const nxs_storage *dead = &storages[entry - 1];
      give_back(arena_of(dead, &a, reusable),
                (nxs_range){dead->place, dead->place + footprint_of(dead)});
    }
    for (int entry = births.head[i]; entry && a.bytes <= MAX_ARENA_BYTES;
         entry = births.next[entry]) {
      nxs_storage *born = &storages[entry - 1];
      if (!place_in_result(reusable, born, free_at[born->last]))
        born->place = take(&a, footprint_of(born));
    }
  }
  *bytes = a.bytes;
  return NXS_OK;
}

nxs_status nxs_plan_memory(nxs_schedule *schedule, nxs_heap *heap, nxs_error *error) {
  int count = schedule->steps.count;
  int *next_barrier = NXS_NEW(heap, int, count);
  if (!next_barrier) return NXS_NO_MEMORY;
  for (int i = count - 1, next = count; i >= 0; i--) {
    next_barrier[i] = next;
    if (schedule->steps.at[i]->barrier && !schedule->steps.at[i]->peers) next = i;
  }

  NXS_TRY(plan_arena(schedule, true, next_barrier, heap, &schedule->shared_bytes));
  NXS_TRY(plan_arena(schedule, false, next_barrier, heap, &schedule->private_bytes));
  if (nxs_max(schedule->shared_bytes, schedule->private_bytes) > MAX_ARENA_BYTES)
    return NXS_FAIL(error, "the program needs more than 2^52 bytes of memory");
  return NXS_OK;
}
