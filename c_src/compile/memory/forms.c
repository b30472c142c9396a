/* Which forms each input may come in: those that all of its steps can read. */
#include "compile/passes.h"

/* A smaller matrix stays in cache as it is. Padding may add an eighth. */
enum { FEWEST_PACKED = 1 << 14, PADDING = 8 };

static void combine(nxs_reading *all, nxs_reading one, bool in_loop) {
  all->quantized &= one.quantized;
  all->orientations &= one.orientations;
  all->repacks |= one.repacks && in_loop;
}

static nxs_form packed_form(const nxs_schedule *schedule, const nxs_storage *input,
                            unsigned orientations) {
  if (orientations != NXS_UPRIGHT && orientations != NXS_TRANSPOSED) return (nxs_form){0};
  int64_t columns = input->shape[input->rank - 1], rows = input->elements / columns;
  bool transposed = orientations == NXS_TRANSPOSED;
  nxs_type lanes = nxs_is_narrow(input->type) ? NXS_F32 : input->type;
  nxs_form form = {NXS_PACKED,
                   input->type,
                   transposed ? columns : rows,
                   transposed ? rows : columns,
                   transposed,
                   schedule->isa->gemm->by[lanes].columns,
                   0};
  bool suits = input->elements >= FEWEST_PACKED &&
               nxs_round_up(form.width, form.panel) - form.width <= form.width / PADDING;
  return suits ? form : (nxs_form){0};
}

static bool is_searched(const nxs_step *step, int a, const nxs_storage *input) {
  enum { FEWEST_BYTES = 4 << 20, SHARE = 4 };
  bool is_table = step->access[a].places || (nxs_gathers(step) && a == 1);
  return is_table && !input->donated && nxs_storage_bytes(input) >= FEWEST_BYTES &&
         SHARE * nxs_step_volume(step, 0) >= (double)input->elements;
}

nxs_status nxs_choose_input_forms(nxs_schedule *schedule, nxs_heap *heap) {
  nxs_reading *readings = NXS_NEW(heap, nxs_reading, schedule->input_count);
  const nxs_position *position = nxs_find_positions(schedule, heap);
  schedule->input_forms = NXS_NEW(heap, nxs_input_forms, schedule->input_count);
  if (!readings || !position || !schedule->input_forms) return NXS_NO_MEMORY;

  for (int i = 0; i < schedule->input_count; i++)
    if (!schedule->storages.at[schedule->buffers.at[i]].donated)
      readings[i] = (nxs_reading){true, NXS_UPRIGHT | NXS_TRANSPOSED, false};
  for (int r = 0; r < schedule->results.count; r++)
    if (schedule->results.at[r] < schedule->input_count)
      readings[schedule->results.at[r]] = (nxs_reading){0};
  for (int i = 0; i < schedule->steps.count; i++) {
    const nxs_step *step = schedule->steps.at[i];
    for (int a = 0; a < step->access_count; a++) {
      const nxs_storage *storage = nxs_accessed(schedule, &step->access[a]);
      if (storage->space != NXS_INPUT) continue;
      schedule->input_forms[storage->place].is_searched |= is_searched(step, a, storage);
      combine(&readings[storage->place],
              step->kind->reading ? step->kind->reading(schedule, step, a) : (nxs_reading){0},
              position[i].loop >= 0);
    }
  }

  for (int i = 0; i < schedule->input_count; i++) {
    const nxs_storage *input = &schedule->storages.at[schedule->buffers.at[i]];
    schedule->input_forms[i] =
        (nxs_input_forms){input->type, readings[i].quantized ? input->shape[input->rank - 1] : 0,
                          packed_form(schedule, input, readings[i].orientations),
                          readings[i].repacks, schedule->input_forms[i].is_searched};
  }
  return NXS_OK;
}
