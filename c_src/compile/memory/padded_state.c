/* Loop state that every iteration pads, or joins to something, moves into the larger array for the
 * length of the loop, and the copy goes. If the step that computes the next state still reads that
 * array, there are two of it, which change places. */
#include <string.h>

#include "compile/passes.h"

/* Steps on less are unrolled, for which their storages must stay where they are. */
enum { FEWEST_DOUBLED = 32 };

typedef struct {
  nxs_schedule *schedule;
  const nxs_position *position;
  /* The steps: the loop's two ends, the copy, and the one that needs a back buffer to write to, or
   * -1. */
  int start, end, copy, overwriter;
  int state, padded;
} padding;

static nxs_step *step_at(const padding *e, int i) {
  return e->schedule->steps.at[i];
}

static nxs_storage *storage_at(const padding *e, int s) {
  return &e->schedule->storages.at[s];
}

static bool copies_in_order(const nxs_step *copy, const nxs_storage *source) {
  int64_t dense = 1;
  if (copy->rank != source->rank || copy->access[1].offset != 0) return false;
  for (int d = source->rank - 1; d >= 0; dense *= source->shape[d--])
    if (copy->loop[d].extent != source->shape[d] || copy->access[1].stride[d] != dense)
      return false;
  return true;
}

/* Adds `times` the state's coordinates of `distance` to `index`, and returns that distance in the
 * padded array. */
static int64_t translate(const padding *e, int64_t distance, int64_t times, int64_t *index) {
  const nxs_storage *state = storage_at(e, e->state);
  int64_t moved = 0;
  for (int d = state->rank - 1; d >= 0; distance /= state->shape[d--]) {
    int64_t digit = d ? distance % state->shape[d] : distance;
    index[d] += digit * times;
    moved += digit * step_at(e, e->copy)->access->stride[d];
  }
  return moved;
}

/* Returns false if the access runs from one of the state's rows into the next. */
static bool move_access(const padding *e, const nxs_step *step, nxs_access *access) {
  const nxs_storage *state = storage_at(e, e->state);
  int64_t lowest[NXS_MAX_LOOPS] = {0}, highest[NXS_MAX_LOOPS] = {0};
  translate(e, access->offset, 1, lowest);
  access->offset = step_at(e, e->copy)->access->offset + translate(e, access->offset, 1, highest);
  for (int i = 0; i < step->rank; i++) {
    int64_t *stride = &access->stride[i];
    *stride = translate(e, *stride, step->loop[i].extent - 1, *stride < 0 ? lowest : highest);
  }
  access->storage = e->padded;
  for (int d = 0; d < state->rank; d++)
    if (lowest[d] < 0 || highest[d] >= state->shape[d]) return false;
  return true;
}

/* While the padded array is in use, the state may only be replaced whole, by the padded array's
 * last reader. */
static bool allows_write(padding *e, int at, const nxs_access *access) {
  int last = storage_at(e, e->padded)->last;
  /* An inner loop comes back to what it reads. */
  while (e->position[last].loop > e->start)
    last++;
  if (at < e->copy || at > last) return true;
  e->overwriter = at;
  return at == last && e->position[at].block == e->position[e->copy].block &&
         nxs_reach(step_at(e, at), access, 0) == (double)storage_at(e, e->state)->elements;
}

static bool suits_loop(padding *e) {
  double written_to_padded = 0;
  bool changes = false;
  for (int i = e->start; i < e->end; i++) {
    const nxs_step *step = step_at(e, i);
    for (int a = 0; a < step->access_count; a++) {
      nxs_access access = step->access[a];
      if (access.storage == e->padded && access.writes) {
        if (!step->kind->takes_any_strides) return false;
        written_to_padded += nxs_reach(step, &access, 0);
      }
      if (access.storage != e->state) continue;
      changes |= access.writes;
      if (!step->kind->takes_any_strides || (access.writes && !allows_write(e, i, &access)) ||
          access.reads_aliased_input || access.places || !move_access(e, step, &access))
        return false;
    }
  }
  /* All of the padded array gets written, so if no more is, nothing else touches the state's
   * part. */
  return changes && written_to_padded == (double)storage_at(e, e->padded)->elements;
}

static bool find_padding(padding *e) {
  const nxs_step *copy = step_at(e, e->copy);
  e->start = e->position[e->copy].loop;
  if (copy->kind != &nxs_copy_step || e->start < 0) return false;
  e->padded = copy->access[0].storage;
  e->state = copy->access[1].storage;
  e->overwriter = -1;
  const nxs_storage *padded = storage_at(e, e->padded), *state = storage_at(e, e->state);
  if (padded->space != NXS_SHARED || padded->elements <= state->elements ||
      state->first > e->start || (state->space != NXS_SHARED && state->space != NXS_OUTPUT) ||
      state->back_buffer || padded->back_buffer ||
      e->position[padded->first].block != e->position[e->copy].block ||
      !copies_in_order(copy, state))
    return false;

  e->end = e->copy;
  while (e->position[e->end].loop >= e->start)
    e->end++;
  return padded->last < e->end && suits_loop(e) &&
         (e->overwriter < 0 || padded->elements >= FEWEST_DOUBLED);
}

static nxs_status insert(nxs_schedule *schedule, nxs_heap *heap, int at, nxs_step step) {
  nxs_step *added = NXS_NEW(heap, nxs_step, 1);
  nxs_step **last = NXS_APPEND(heap, schedule->steps);
  if (!added || !last) return NXS_NO_MEMORY;
  nxs_step **steps = schedule->steps.at;
  memmove(steps + at + 1, steps + at, (size_t)(schedule->steps.count - 1 - at) * sizeof *steps);
  *added = step;
  steps[at] = added;
  return NXS_OK;
}

static nxs_status add_back_buffer(const padding *e, nxs_heap *heap, int pair) {
  nxs_storage *back_buffer = NXS_APPEND(heap, e->schedule->storages);
  if (!back_buffer) return NXS_NO_MEMORY;
  *back_buffer = *storage_at(e, e->padded);
  back_buffer->back_buffer = e->padded + 1;
  storage_at(e, e->padded)->back_buffer = e->schedule->storages.count;
  back_buffer->pair = storage_at(e, e->padded)->pair = pair;
  nxs_step swap = {.kind = &nxs_swap_step, .line = step_at(e, e->overwriter)->line, .pair = pair};
  swap.access = NXS_NEW(heap, nxs_access, 0);
  if (!swap.access) return NXS_NO_MEMORY;
  return insert(e->schedule, heap, e->overwriter + 1, swap);
}

/* Whether the step fills part of the padded array with what no iteration changes. */
static bool is_fixed_fill(const padding *e, const nxs_step *step) {
  if (step->kind != &nxs_copy_step || step->access[0].storage != e->padded) return false;
  nxs_memory_space space = nxs_accessed(e->schedule, &step->access[1])->space;
  return space == NXS_CONSTANT || space == NXS_INPUT;
}

/* Moves a step to just before the loop. */
static void hoist(padding *e, int at) {
  nxs_step **steps = e->schedule->steps.at, *step = steps[at];
  memmove(steps + e->start + 1, steps + e->start, (size_t)(at - e->start) * sizeof *steps);
  steps[e->start++] = step;
}

/* Adds a copy like `model`, of `from` to `to`. */
static nxs_status insert_copy(const padding *e, nxs_heap *heap, int at, nxs_step model,
                              nxs_access to, nxs_access from) {
  model.access = NXS_NEW(heap, nxs_access, 2);
  if (!model.access) return NXS_NO_MEMORY;
  to.writes = true;
  from.writes = false;
  model.access[0] = to;
  model.access[1] = from;
  return insert(e->schedule, heap, at, model);
}

static nxs_status pad_state(padding *e, nxs_heap *heap, int pair) {
  int back_buffer = e->schedule->storages.count;
  for (int i = e->start; i < e->end; i++)
    for (int a = 0; a < step_at(e, i)->access_count && i != e->copy; a++) {
      nxs_access *access = &step_at(e, i)->access[a];
      if (access->storage != e->state) continue;
      move_access(e, step_at(e, i), access);
      if (access->writes && i == e->overwriter) access->storage = back_buffer;
    }

  const nxs_step *copy = step_at(e, e->copy);
  int last_use = storage_at(e, e->padded)->last;
  NXS_TRY(insert_copy(e, heap, e->end + 1, *copy, copy->access[1], copy->access[0]));
  if (e->overwriter >= 0) NXS_TRY(add_back_buffer(e, heap, pair));

  int hoisted = e->start;
  for (int i = e->start; i <= last_use; i++)
    if (step_at(e, i) == copy || is_fixed_fill(e, step_at(e, i))) hoist(e, i);
  for (int end = e->start; hoisted < end && e->overwriter >= 0; hoisted++) {
    const nxs_step *fill = step_at(e, hoisted);
    nxs_access to = fill->access[0];
    to.storage = back_buffer;
    if (fill != copy) NXS_TRY(insert_copy(e, heap, end, *fill, to, fill->access[1]));
  }
  return NXS_OK;
}

nxs_status nxs_pad_loop_state(nxs_schedule *schedule, nxs_heap *heap) {
  for (int i = 0; i < schedule->steps.count; i++)
    if (schedule->steps.at[i]->kind == &nxs_test_step && schedule->steps.at[i]->rank) return NXS_OK;

  padding e = {.schedule = schedule};
  for (int done = 0; done < NXS_MAX_DOUBLE_BUFFERS; done++) {
    const nxs_position *position = nxs_find_positions(schedule, heap);
    if (!position) return NXS_NO_MEMORY;
    nxs_find_uses(schedule);
    e.position = position;
    while (e.copy < schedule->steps.count && !find_padding(&e))
      e.copy++;
    if (e.copy >= schedule->steps.count) break;
    NXS_TRY(pad_state(&e, heap, done));
    e.copy = e.start;
  }
  return NXS_OK;
}
