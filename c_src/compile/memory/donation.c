/* Input-output aliasing: an output takes the place of an input that the caller gives up. The later
 * passes see one storage, and so keep every read of the input before the first write. */
#include <stdlib.h>

#include "compile/memory/coalesce.h"
#include "compile/passes.h"

/* An output that may take a donated input's place. `skip` leads on past those that have. */
typedef struct {
  nxs_storage *output;
  int skip;
} candidate;

static int compare_storages(const nxs_storage *a, const nxs_storage *b) {
  if (a->type != b->type) return a->type < b->type ? -1 : 1;
  if (a->elements != b->elements) return a->elements < b->elements ? -1 : 1;
  return (a->first > b->first) - (a->first < b->first);
}

static int compare_candidates(const void *left, const void *right) {
  const nxs_storage *a = ((const candidate *)left)->output, *b = ((const candidate *)right)->output;
  int order = compare_storages(a, b);
  return order ? order : (a->place > b->place) - (a->place < b->place);
}

/* One more entry follows the candidates, and skips nothing. */
static int first_free(candidate *candidates, int at) {
  while (candidates[at].skip) {
    candidates[at].skip += candidates[at + candidates[at].skip].skip;
    at += candidates[at].skip;
  }
  return at;
}

/* The earliest output of the input's size that is first written at the step `earliest` or later. */
static nxs_storage *take_candidate(const nxs_coalescer *c, candidate *candidates, int count,
                                   const nxs_storage *input, int earliest) {
  nxs_storage wanted = {.type = input->type, .elements = input->elements, .first = earliest};
  int at = 0;
  for (int end = count; at < end;) {
    int middle = at + (end - at) / 2;
    if (compare_storages(candidates[middle].output, &wanted) < 0)
      at = middle + 1;
    else
      end = middle;
  }

  for (at = first_free(candidates, at); at < count; at = first_free(candidates, at + 1)) {
    nxs_storage *output = candidates[at].output;
    if (output->type != input->type || output->elements != input->elements) break;
    const nxs_step *step = c->schedule->steps.at[output->first];
    if (!nxs_is_whole_copy(c, step) && !nxs_can_overwrite(c, step, input, output)) continue;
    candidates[at].skip = 1;
    return output;
  }
  return NULL;
}

nxs_status nxs_alias_donated_inputs(nxs_schedule *schedule, nxs_heap *heap) {
  nxs_storage *storages = schedule->storages.at;
  int count = schedule->buffers.count - schedule->input_count, steps = schedule->steps.count;
  candidate *candidates = NXS_NEW(heap, candidate, count + 1);
  bool *returned = NXS_NEW(heap, bool, schedule->buffers.count);
  int *after_loops = NXS_NEW(heap, int, steps + 1);
  const nxs_position *position = nxs_find_positions(schedule, heap);
  if (!candidates || !returned || !after_loops || !position) return NXS_NO_MEMORY;
  nxs_coalescer c;
  NXS_TRY(nxs_begin_coalescing(&c, schedule, heap));
  nxs_find_uses(schedule);

  for (int i = 0; i < count; i++)
    candidates[i].output = &storages[schedule->buffers.at[schedule->input_count + i]];
  qsort(candidates, (size_t)count, sizeof *candidates, compare_candidates);
  for (int r = 0; r < schedule->results.count; r++)
    returned[schedule->results.at[r]] = true;
  /* A loop may come back to the input, so the output must wait until all of them are over. */
  for (int i = steps; i >= 0; i--)
    after_loops[i] = i < steps && position[i].loop >= 0 ? after_loops[i + 1] : i;

  for (int i = 0; i < schedule->input_count; i++) {
    const nxs_storage *input = &storages[schedule->buffers.at[i]];
    if (!input->donated || returned[i] || input->first < 0) continue;
    nxs_storage *output = take_candidate(&c, candidates, count, input, after_loops[input->last]);
    if (!output) continue;
    output->donated = true;
    output->aliased_input = (int)input->place;
  }

  /* Only now, since the search needs the outputs' own lifetimes. */
  for (const candidate *at = candidates; at < candidates + count; at++)
    if (at->output->donated)
      nxs_coalesce(&c, at->output, &storages[schedule->buffers.at[at->output->aliased_input]]);
  nxs_end_coalescing(&c);
  return NXS_OK;
}
