#include "ops/lowering.h"

nxs_view nxs_new_storage(nxs_lowering *l, const nxs_value *value, nxs_memory_space space) {
  nxs_view view = {0};
  int64_t *shape = NXS_NEW(l->heap, int64_t, value->rank + 1);
  nxs_storage *storage = shape ? NXS_APPEND(l->heap, l->schedule->storages) : NULL;
  if (!storage) {
    l->status = NXS_NO_MEMORY;
    return view;
  }

  int rank = 0, parts = nxs_split_parts(&l->schedule->mesh, value->partial);
  if (parts > 1 || value->elements == 1) shape[rank++] = parts;
  for (int d = 0; d < value->rank; d++)
    if (value->shape[d] > 1) shape[rank++] = value->shape[d];
  *storage = (nxs_storage){
      .space = space, .type = value->type, .rank = rank, .shape = shape, .parts = parts};
  storage->held = storage->elements = parts * value->elements;

  view.storage = l->schedule->storages.count - 1;
  view.part_stride = parts > 1 ? value->elements : 0;
  int64_t stride = 1;
  for (int d = value->rank - 1; d >= 0; stride *= value->shape[d--])
    view.stride[d] = stride;
  return view;
}

nxs_view nxs_viewed(const nxs_op *op, nxs_view source) {
  const nxs_value *in = op->operands.at[0], *out = op->result;
  nxs_view view = {source.storage, source.offset, {0}, source.part_stride};
  for (int d = 0; d < in->rank; d++)
    view.offset += op->attributes.at[d] * source.stride[d];
  for (int r = 0; r < out->rank; r++) {
    const int64_t *pair = &op->attributes.at[in->rank + 2 * r];
    if (pair[0] >= 0 && out->shape[r] > 1) view.stride[r] = pair[1] * source.stride[pair[0]];
  }
  return view;
}

nxs_view nxs_new_result(nxs_lowering *l) {
  return nxs_set_result(l, nxs_new_storage(l, l->op->result, NXS_SHARED));
}

void nxs_add_buffer(nxs_lowering *l, int storage, nxs_memory_space space) {
  int *buffer = l->status == NXS_OK ? NXS_APPEND(l->heap, l->schedule->buffers) : NULL;
  if (!buffer) {
    if (l->status == NXS_OK) l->status = NXS_NO_MEMORY;
    return;
  }
  *buffer = storage;
  l->schedule->storages.at[storage].space = space;
  l->schedule->storages.at[storage].place = l->schedule->buffers.count - 1;
}

int nxs_find_attribute(const nxs_op *op, int first, int count, int64_t wanted) {
  for (int i = 0; i < count; i++)
    if (op->attributes.at[first + i] == wanted) return i;
  return -1;
}

void nxs_begin_step(nxs_lowering *l, const nxs_step_kind *kind, nxs_function function, int count,
                    const nxs_view *views) {
  l->step = NULL;
  if (l->status != NXS_OK) return;
  nxs_step *step = NXS_NEW(l->heap, nxs_step, 1);
  nxs_access *access = NXS_NEW(l->heap, nxs_access, count);
  void *parameters = NXS_NEW(l->heap, char, kind->parameter_bytes);
  nxs_step **entry = NXS_APPEND(l->heap, l->schedule->steps);
  if (!step || !access || !parameters || !entry) {
    l->status = NXS_NO_MEMORY;
    return;
  }

  *step = (nxs_step){.kind = kind, .line = l->op->line, .function = function};
  step->parameters = parameters;
  step->access_count = count;
  step->access = access;
  for (int i = 0; i < count; i++)
    access[i] = (nxs_access){.storage = views[i].storage,
                             .writes = i == 0 && kind != &nxs_test_step,
                             .offset = views[i].offset};
  l->step = *entry = step;
}

void nxs_add_loop(nxs_lowering *l, int64_t extent, nxs_split split, nxs_role role,
                  const int64_t *strides) {
  nxs_step *step = l->step;
  /* A split reduction of one element stays: the other devices must learn that they have none. */
  bool matters = extent > 1 || role == NXS_FIXED || (role == NXS_REDUCED && split);
  if (!step || !matters) return;
  if (step->rank == NXS_MAX_LOOPS) {
    l->status = NXS_FAIL(l->error, "line %d: %s: needs more than %d loops", l->op->line,
                         l->op->kind->name, NXS_MAX_LOOPS);
    l->step = NULL;
    return;
  }

  for (int i = 0; i < step->access_count; i++)
    step->access[i].stride[step->rank] = strides[i];
  step->loop[step->rank++] = (nxs_loop){extent, split, role, 1, 1};
}

void nxs_add_part_loop(nxs_lowering *l, nxs_split partial, const nxs_view *views) {
  if (!l->step || !partial) return;
  int64_t strides[2 + NXS_MAX_RANK] = {0};
  for (int i = 0; i < l->step->access_count; i++)
    strides[i] = views[i].part_stride;
  nxs_add_loop(l, nxs_split_parts(&l->schedule->mesh, partial), partial, NXS_PARALLEL, strides);
}

void nxs_add_result_part_loop(nxs_lowering *l, const nxs_view *views) {
  nxs_add_part_loop(l, l->op->result->partial, views);
  if (l->step) l->step->partial = l->op->result->partial && !l->op->operands.at[0]->partial;
}

void nxs_elementwise_step(nxs_lowering *l, const nxs_step_kind *kind, nxs_function function,
                          const nxs_value *domain, int count, const nxs_view *views) {
  nxs_begin_step(l, kind, function, count, views);
  for (int d = 0; d < domain->rank; d++) {
    int64_t strides[4] = {0};
    for (int i = 0; i < count; i++)
      strides[i] = views[i].stride[d];
    nxs_add_loop(l, domain->shape[d], domain->split[d], NXS_PARALLEL, strides);
  }
  nxs_add_part_loop(l, domain->partial, views);
}

void nxs_copy_into(nxs_lowering *l, nxs_view target, const nxs_value *domain, nxs_view source) {
  nxs_elementwise_step(l, &nxs_map_step, NXS_COPY, domain, 2, (nxs_view[]){target, source});
}

nxs_view nxs_dense_copy(nxs_lowering *l, const nxs_value *value) {
  nxs_view views[] = {nxs_new_storage(l, value, NXS_SHARED), l->views[value->id]};
  nxs_elementwise_step(l, &nxs_map_step, NXS_COPY, value, 2, views);
  return views[0];
}

nxs_view nxs_in_memory(nxs_lowering *l, const nxs_value *value) {
  nxs_view view = l->views[value->id];
  bool counter = l->schedule->storages.at[view.storage].space == NXS_COUNTER;
  return counter ? nxs_dense_copy(l, value) : view;
}

nxs_view nxs_dense_from(nxs_lowering *l, const nxs_value *value, int first) {
  const nxs_view *view = &l->views[value->id];
  int64_t dense = 1;
  for (int d = value->rank - 1; d >= first; dense *= value->shape[d--])
    if (value->shape[d] > 1 && view->stride[d] != dense) return nxs_dense_copy(l, value);
  return nxs_in_memory(l, value);
}

nxs_view nxs_whole_storage(nxs_lowering *l, const nxs_value *value) {
  const nxs_storage *storage = &l->schedule->storages.at[l->views[value->id].storage];
  bool whole = storage->space != NXS_CONSTANT && storage->elements == value->elements;
  return whole ? nxs_dense_from(l, value, 0) : nxs_dense_copy(l, value);
}
