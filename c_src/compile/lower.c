/* Walks the program, and handles the ops that compute nothing: sources, views, control, results. */
#include "compile/passes.h"
#include "ops/lowering.h"

static void add_buffer(nxs_lowering *l, int storage, nxs_home home) {
  int *buffer = l->status == NXS_OK ? NXS_APPEND(l->heap, l->schedule->buffers) : NULL;
  if (!buffer) {
    if (l->status == NXS_OK) l->status = NXS_NO_MEMORY;
    return;
  }
  *buffer = storage;
  l->schedule->storages.at[storage].home = home;
  l->schedule->storages.at[storage].place = l->schedule->buffers.count - 1;
}

static nxs_view lower_input(nxs_lowering *l) {
  nxs_view view = nxs_new_storage(l, l->op->result, NXS_INPUT);
  add_buffer(l, view.storage, NXS_INPUT);
  l->schedule->input_count++;
  if (l->status == NXS_OK && l->op->attributes.count)
    l->schedule->storages.at[view.storage].donated = l->op->attributes.at[0] != 0;
  return view;
}

static nxs_view lower_constant(nxs_lowering *l) {
  nxs_view view = nxs_new_storage(l, l->op->result, NXS_CONSTANT);
  if (l->status == NXS_OK) l->schedule->storages.at[view.storage].place = l->op->attributes.at[0];
  return view;
}

static nxs_view lower_iota(nxs_lowering *l) {
  nxs_view view = {.storage = nxs_new_storage(l, l->op->result, NXS_COUNTER).storage};
  int64_t stride = 1;
  for (int i = l->op->attributes.count - 1; i >= 0; i--) {
    view.stride[l->op->attributes.at[i]] = stride;
    stride *= l->op->result->shape[l->op->attributes.at[i]];
  }
  return view;
}

static nxs_view lower_view(const nxs_lowering *l) {
  const nxs_value *in = l->op->operands.at[0], *out = l->op->result;
  const nxs_view *source = &l->views[in->id];
  nxs_view view = {source->storage, source->offset, {0}, source->part_stride};
  for (int d = 0; d < in->rank; d++)
    view.offset += l->op->attributes.at[d] * source->stride[d];
  for (int r = 0; r < out->rank; r++) {
    const int64_t *pair = &l->op->attributes.at[in->rank + 2 * r];
    if (pair[0] >= 0 && out->shape[r] > 1) view.stride[r] = pair[1] * source->stride[pair[0]];
  }
  return view;
}

/* Finds strides that read `source` in row-major order with the shape of `out`, if there are any. */
static bool restride(const nxs_value *in, const nxs_view *source, const nxs_value *out,
                     nxs_view *view) {
  *view = (nxs_view){source->storage, source->offset, {0}, source->part_stride};
  /* `run` elements at `stride` apart are left of the operand's dimensions after `d`. */
  int64_t run = 1, stride = 0;
  int d = in->rank - 1;
  for (int r = out->rank - 1; r >= 0; r--) {
    for (; run % out->shape[r] != 0; run *= in->shape[d--]) {
      if (run == 1) stride = source->stride[d];
      if (in->shape[d] > 1 && source->stride[d] != stride * run) return false;
    }
    view->stride[r] = stride;
    stride *= out->shape[r];
    run /= out->shape[r];
  }
  return true;
}

static nxs_view lower_reshape(nxs_lowering *l) {
  const nxs_value *in = l->op->operands.at[0];
  nxs_view view;
  if (restride(in, &l->views[in->id], l->op->result, &view)) return view;
  nxs_view copy = nxs_dense_copy(l, in);
  restride(in, &copy, l->op->result, &view);
  return view;
}

static nxs_view lower_value(nxs_lowering *l) {
  switch (l->op->opcode) {
  case NXS_OP_INPUT: return lower_input(l);
  case NXS_OP_CONSTANT: return lower_constant(l);
  case NXS_OP_IOTA: return lower_iota(l);
  case NXS_OP_VIEW: return lower_view(l);
  case NXS_OP_RESHAPE: return lower_reshape(l);
  case NXS_OP_DOT: return nxs_lower_dot(l);
  case NXS_OP_ALL_REDUCE:
  case NXS_OP_REDUCE_SCATTER: {
    const nxs_value *parts = l->op->operands.at[0];
    bool combined = parts->definition->opcode == NXS_OP_DOT && !l->views[parts->id].part_stride;
    return combined ? l->views[parts->id] : nxs_lower_computation(l);
  }
  /* These only change which device reads what. The barrier pass makes that safe. */
  case NXS_OP_LOCAL_SLICE:
  case NXS_OP_ALL_GATHER:
  case NXS_OP_ALL_TO_ALL:
  case NXS_OP_COLLECTIVE_PERMUTE: return l->views[l->op->operands.at[0]->id];
  default: return nxs_lower_computation(l);
  }
}

static void lower_result(nxs_lowering *l, const nxs_value *value) {
  int storage = nxs_whole_storage(l, value).storage;
  if (l->schedule->storages.at[storage].home == NXS_SHARED) add_buffer(l, storage, NXS_OUTPUT);
  int *result = NXS_APPEND(l->heap, l->schedule->results);
  if (!result) l->status = NXS_NO_MEMORY;
  if (result) *result = (int)l->schedule->storages.at[storage].place;
}

static void lower_assign(nxs_lowering *l) {
  const nxs_value *const *in = l->op->operands.at;
  nxs_view views[] = {l->views[in[0]->id], nxs_in_memory(l, in[1])};
  if (in[0] == in[1]) return;
  /* A view of the variable would be overwritten while it is read. */
  if (views[0].storage == views[1].storage) views[1] = nxs_dense_copy(l, in[1]);
  nxs_elementwise_step(l, NXS_STEP_COPY, NXS_COPY, in[0], 2, views);
}

static void control_step(nxs_lowering *l, nxs_step_kind kind) {
  if (l->op->operands.count) {
    nxs_view predicate = nxs_in_memory(l, l->op->operands.at[0]);
    nxs_elementwise_step(l, NXS_STEP_TEST, NXS_COPY, l->op->operands.at[0], 1, &predicate);
  }
  nxs_begin_step(l, kind, NXS_COPY, 0, NULL);
}

static void lower_call(nxs_lowering *l) {
  int count = l->op->operands.count;
  nxs_view *views = NXS_NEW(l->heap, nxs_view, count);
  if (!views) {
    l->status = NXS_NO_MEMORY;
    return;
  }
  for (int i = 0; i < count; i++)
    views[i] = nxs_whole_storage(l, l->op->operands.at[i]);

  nxs_begin_step(l, NXS_STEP_CALL, NXS_COPY, count, views);
  if (!l->step) return;
  l->schedule->call_width = (int)nxs_max(l->schedule->call_width, count);
  l->step->callee = l->op->attributes.at[0];
  for (int i = 0; i < count; i++)
    l->step->access[i].writes = i < l->op->attributes.at[1];
}

static void lower_statement(nxs_lowering *l) {
  switch (l->op->opcode) {
  case NXS_OP_ROUTINE: nxs_lower_routine(l); break;
  case NXS_OP_CALL: lower_call(l); break;
  case NXS_OP_ASSIGN: lower_assign(l); break;
  case NXS_OP_LOOP: control_step(l, NXS_STEP_LOOP); break;
  case NXS_OP_BREAK_UNLESS: control_step(l, NXS_STEP_BREAK); break;
  case NXS_OP_IF: control_step(l, NXS_STEP_IF); break;
  case NXS_OP_ELSE: control_step(l, NXS_STEP_ELSE); break;
  case NXS_OP_END: control_step(l, NXS_STEP_END); break;
  default:
    for (int i = 0; i < l->op->operands.count; i++)
      lower_result(l, l->op->operands.at[i]);
  }
}

static void survey(nxs_lowering *l, const nxs_program *program) {
  for (int i = 0; i < program->instructions.count; i++) {
    const nxs_instruction *op = program->instructions.at[i];
    if (op->opcode == NXS_OP_IF || op->opcode == NXS_OP_BREAK_UNLESS)
      l->may_diverge |= op->operands.at[0]->rank > 0;
    if (op->opcode == NXS_OP_ALL_REDUCE || op->opcode == NXS_OP_REDUCE_SCATTER) continue;
    for (int j = 0; j < op->operands.count; j++)
      l->used_apart[op->operands.at[j]->id] = true;
  }
}

nxs_status nxs_lower(const nxs_program *program, nxs_schedule *schedule, nxs_heap *heap,
                     nxs_error *error) {
  nxs_lowering l = {.schedule = schedule, .heap = heap, .error = error};
  l.views = NXS_NEW(heap, nxs_view, program->values.count);
  l.used_apart = NXS_NEW(heap, bool, program->values.count);
  if (!l.views || !l.used_apart) return NXS_NO_MEMORY;
  survey(&l, program);

  for (int i = 0; i < program->instructions.count && l.status == NXS_OK; i++) {
    l.op = program->instructions.at[i];
    if (l.op->result) {
      l.views[l.op->result->id] = lower_value(&l);
    } else {
      lower_statement(&l);
    }
  }
  return l.status;
}
