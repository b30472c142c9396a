/* Setting up a loop costs far more than one element's arithmetic, so a step without loops becomes a
 * list of calls whose operands' places are worked out here. */
#include "compile/passes.h"
#include "kernels/loop/scalar.h"

enum { SLOT_BYTES = 8 };

/* Returns -1 if there is no room for another. */
static int buffer_base(nxs_schedule *schedule, int buffer) {
  int i = 0;
  while (i < schedule->scalar_buffer_count && schedule->scalar_buffers[i] != buffer)
    i++;
  if (i == NXS_MAX_SCALAR_BUFFERS) return -1;
  if (i == schedule->scalar_buffer_count)
    schedule->scalar_buffers[schedule->scalar_buffer_count++] = buffer;
  return NXS_IN_BUFFER + i;
}

/* Returns false if the place differs between devices, or there is none. */
static bool find_place(nxs_schedule *schedule, const nxs_access *access, nxs_place *place) {
  const nxs_storage *storage = nxs_accessed(schedule, access);
  if (storage->back_buffer || storage->in_result) return false;
  for (int position = 0; storage->origin && position < schedule->mesh.devices; position++)
    if (storage->origin[position] != 0) return false;

  int64_t offset = access->offset * nxs_width(storage->type);
  switch (storage->space) {
  case NXS_PRIVATE: *place = (nxs_place){NXS_IN_PRIVATE, storage->place + offset}; break;
  case NXS_SHARED: *place = (nxs_place){NXS_IN_SHARED, storage->place + offset}; break;
  case NXS_CONSTANT: *place = (nxs_place){NXS_IN_CONSTANTS, storage->place + offset}; break;
  case NXS_INPUT:
  case NXS_OUTPUT:
    *place = (nxs_place){buffer_base(schedule, access->reads_aliased_input ? storage->aliased_input
                                                                           : (int)storage->place),
                         offset};
    return place->base >= 0;
  default: return false;
  }
  return true;
}

static bool is_real(const nxs_schedule *schedule, const nxs_step *step) {
  for (int t = 0; t < step->instruction_count; t++)
    if (nxs_types[step->instruction[t].type].family == NXS_COMPLEX) return false;
  return nxs_types[nxs_accessed(schedule, step->access)->type].family != NXS_COMPLEX;
}

static nxs_status list_ops(const nxs_schedule *schedule, nxs_step *step, const nxs_place *places,
                           nxs_heap *heap) {
  nxs_interpreter_op copies[2], *ops = copies;
  int count = 1;
  nxs_type type = nxs_accessed(schedule, step->access)->type;
  if (step->kind == &nxs_map_step) {
    NXS_TRY(nxs_select_single(schedule, step, heap, &ops, &count));
  } else if (step->kind == &nxs_copy_step && nxs_is_narrow(type)) {
    copies[0] = (nxs_interpreter_op){.array = nxs_load_narrow, .operand = {2, 1}, .type = type};
    copies[count++] =
        (nxs_interpreter_op){.array = nxs_store_element, .operand = {0, 2}, .type = type};
  } else {
    copies[0] = (nxs_interpreter_op){
        .array = nxs_store_element, .operand = {0, step->kind == &nxs_copy_step}, .type = type};
  }

  step->scalar_op = NXS_NEW(heap, nxs_scalar_op, count);
  if (!step->scalar_op) return NXS_NO_MEMORY;
  step->scalar_op_count = count;
  for (int i = 0; i < count; i++) {
    step->scalar_op[i].run = ops[i].array;
    step->scalar_op[i].type = ops[i].type;
    for (int p = 0; p < 4; p++) {
      int64_t slot = ops[i].operand[p] - step->access_count;
      step->scalar_op[i].operand[p] =
          slot < 0 ? places[ops[i].operand[p]] : (nxs_place){NXS_IN_SCRATCH, slot * SLOT_BYTES};
    }
  }
  return NXS_OK;
}

int64_t nxs_scalar_scratch(const nxs_step *step) {
  return nxs_round_up((int64_t)2 * step->scalar_op_count * SLOT_BYTES, NXS_ALIGNMENT);
}

nxs_status nxs_plan_scalars(nxs_schedule *schedule, nxs_step *step, nxs_heap *heap) {
  bool suits =
      step->kind == &nxs_map_step || step->kind == &nxs_copy_step || step->kind == &nxs_test_step;
  if (!suits || step->rank > 0 || !is_real(schedule, step)) return NXS_OK;
  nxs_place places[NXS_MAX_OPERANDS];
  for (int a = 0; a < step->access_count; a++)
    if (!find_place(schedule, &step->access[a], &places[a])) return NXS_OK;
  return list_ops(schedule, step, places, heap);
}

static int successor(const nxs_step *step, int at, bool predicate) {
  bool asks = step->kind == &nxs_break_step || step->kind == &nxs_if_step;
  bool jumps = asks ? !predicate : step->kind == &nxs_else_step || step->kind == &nxs_end_step;
  return jumps ? step->target : at + 1;
}

static bool only_jumps(const nxs_step *step) {
  return step->kind->is_control && step->kind != &nxs_swap_step && !step->barrier;
}

/* An empty loop would lead on for ever. */
void nxs_chain_light_steps(nxs_schedule *schedule) {
  enum { MOST_HOPS = 4 };
  nxs_step **steps = schedule->steps.at;
  for (int i = 0; i < schedule->steps.count; i++) {
    steps[i]->follows_lightly = nxs_is_light(steps[i]) && !steps[i]->barrier;
    for (int predicate = 0; predicate < 2; predicate++) {
      int at = successor(steps[i], i, predicate);
      for (int hop = 0; hop < MOST_HOPS && at < schedule->steps.count && only_jumps(steps[at]);
           hop++)
        at = successor(steps[at], at, predicate);
      steps[i]->then[predicate] = at;
    }
  }
}
