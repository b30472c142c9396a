/* The loops and accesses of the ops that compute. A view's strides past its rank are 0, which is
 * how a scalar operand is repeated. */
#include <string.h>

#include "ops/lowering.h"

static nxs_view operand_view(const nxs_lowering *l, int i) {
  return l->views[l->op->operands.at[i]->id];
}

static void lower_map(nxs_lowering *l, nxs_view result) {
  nxs_view views[4] = {result};
  for (int i = 0; i < l->op->operands.count; i++)
    views[1 + i] = operand_view(l, i);
  nxs_elementwise_step(l, NXS_STEP_MAP, l->op->function, l->op->result, 1 + l->op->operands.count,
                       views);
}

void nxs_add_result_part_loop(nxs_lowering *l, const nxs_view *views) {
  nxs_add_part_loop(l, l->op->result->partial, views);
  if (l->step) l->step->partial = l->op->result->partial && !l->op->operands.at[0]->partial;
}

/* Returns the position of `wanted` among `count` attributes from `first` on, or -1. */
static int find_attribute(const nxs_instruction *op, int first, int count, int64_t wanted) {
  for (int i = 0; i < count; i++)
    if (op->attributes.at[first + i] == wanted) return i;
  return -1;
}

static void lower_reduce(nxs_lowering *l, nxs_view result) {
  const nxs_value *in = l->op->operands.at[0];
  nxs_view views[] = {result, operand_view(l, 0)};
  nxs_begin_step(l, NXS_STEP_REDUCE, l->op->function, 2, views);
  for (int d = 0, kept = 0; d < in->rank; d++) {
    bool reduced = find_attribute(l->op, 0, l->op->attributes.count, d) >= 0;
    nxs_add_loop(l, in->shape[d], in->split[d], reduced ? NXS_REDUCED : NXS_PARALLEL,
                 (int64_t[]){reduced ? 0 : result.stride[kept++], views[1].stride[d]});
  }
  nxs_add_result_part_loop(l, views);
}

/* Devices share an address space, so each reads the parts where they lie. As maps, the additions
 * fuse with whatever uses the total, and they always run in the same order. */
static void lower_combination(nxs_lowering *l, nxs_view result) {
  const nxs_value *out = l->op->result;
  int parts = nxs_split_parts(&l->schedule->mesh, l->op->operands.at[0]->partial);
  nxs_view views[3] = {operand_view(l, 0), operand_view(l, 0), operand_view(l, 0)};
  for (int part = 1; part < parts; part++) {
    views[1] = views[0];
    views[2].offset += views[2].part_stride;
    views[0] = part == parts - 1 ? result : nxs_new_storage(l, out, NXS_SHARED);
    nxs_elementwise_step(l, NXS_STEP_MAP, l->op->function, out, 3, views);
  }
}

static void copy_into(nxs_lowering *l, nxs_view target, const nxs_value *domain, nxs_view source) {
  nxs_elementwise_step(l, NXS_STEP_MAP, NXS_COPY, domain, 2, (nxs_view[]){target, source});
}

/* A counter that does not move is 0 throughout. */
static void clear(nxs_lowering *l, nxs_view target) {
  nxs_view zeros = nxs_new_storage(l, &(nxs_value){.type = NXS_S32, .elements = 1}, NXS_COUNTER);
  nxs_elementwise_step(l, NXS_STEP_MAP, NXS_CONVERT, l->op->result, 2, (nxs_view[]){target, zeros});
}

/* A piece is divided as the result is, so that devices write about what they go on to hold. */
static void copy_piece(nxs_lowering *l, nxs_view target, int i) {
  nxs_value piece = *l->op->operands.at[i];
  piece.split = l->op->result->split;
  copy_into(l, target, &piece, operand_view(l, i));
}

static void lower_concatenate(nxs_lowering *l, nxs_view result) {
  int64_t axis = l->op->attributes.at[0];
  for (int i = 0; i < l->op->operands.count; i++) {
    copy_piece(l, result, i);
    result.offset += l->op->operands.at[i]->shape[axis] * result.stride[axis];
  }
}

/* Works inward a dimension at a time: `rest` is what has not been filled yet. */
static void lower_pad(nxs_lowering *l, nxs_view result) {
  const nxs_value *in = l->op->operands.at[0];
  int64_t shape[NXS_MAX_RANK];
  nxs_value rest = *l->op->result;
  rest.shape = memcpy(shape, rest.shape, (size_t)rest.rank * sizeof *shape);

  const int64_t *amounts = l->op->attributes.at;
  bool filled = false;
  for (int d = 0; d < in->rank; d++, amounts += 3) {
    int64_t low = amounts[0], high = amounts[1], gap = in->shape[d] > 1 ? amounts[2] : 0;
    if (gap && !filled) {
      copy_into(l, result, &rest, operand_view(l, 1));
      filled = true;
    }
    nxs_view after = result;
    after.offset += (shape[d] - high) * result.stride[d];
    shape[d] = low;
    if (low && !filled) copy_into(l, result, &rest, operand_view(l, 1));
    shape[d] = high;
    if (high && !filled) copy_into(l, after, &rest, operand_view(l, 1));

    shape[d] = in->shape[d];
    result.offset += low * result.stride[d];
    result.stride[d] *= gap + 1;
  }
  copy_piece(l, result, 0);
}

/* `views` are the step's target and source. `whole` says which of them the indices point into. */
static void indexed_step(nxs_lowering *l, nxs_step_kind kind, nxs_view *views, int whole,
                         const nxs_value *windows) {
  const nxs_instruction *op = l->op;
  const nxs_value *operand = op->operands.at[0], *indices = op->operands.at[1];
  int batch = indices->rank - 1, count = 2 + op->attributes.count;
  /* Dimension `d` of the operand is `d + shift` of the windows, unless it is one of the shared. */
  int shift = windows->rank - operand->rank, shared = batch - shift;
  views[2] = nxs_in_memory(l, indices);
  for (int i = 3; i < count; i++) {
    views[i] = views[i - 1];
    views[i].offset += views[2].stride[batch];
  }

  nxs_begin_step(l, kind, op->function, count, views);
  for (int d = 0; d < windows->rank; d++) {
    int64_t strides[2 + NXS_MAX_RANK] = {0};
    strides[!whole] = views[!whole].stride[d];
    if (d < shared || d >= batch) strides[whole] = views[whole].stride[d < shared ? d : d - shift];
    for (int i = 2; i < count && d < batch; i++)
      strides[i] = views[2].stride[d];
    /* Scattered windows may overlap, so only the dimensions that no index moves can be divided. */
    bool ordered = kind == NXS_STEP_SCATTER && d >= shared && d < batch;
    bool moved =
        kind == NXS_STEP_SCATTER && shift > 0 && find_attribute(op, 0, count - 2, d - shift) >= 0;
    nxs_add_loop(l, windows->shape[d], windows->split[d],
                 ordered ? NXS_SERIAL
                 : moved ? NXS_REDUCED
                         : NXS_PARALLEL,
                 strides);
  }
  for (int i = 0; i < op->attributes.count; i++) {
    int64_t d = op->attributes.at[i], strides[2 + NXS_MAX_RANK] = {0};
    strides[whole] = views[whole].stride[d];
    nxs_add_loop(l, operand->shape[d] - windows->shape[shift + d] + 1, operand->split[d], NXS_FIXED,
                 strides);
  }
  nxs_add_result_part_loop(l, views);
}

static void lower_gather(nxs_lowering *l, nxs_view result) {
  nxs_view views[2 + NXS_MAX_RANK] = {result, nxs_in_memory(l, l->op->operands.at[0])};
  indexed_step(l, NXS_STEP_GATHER, views, 1, l->op->result);
}

static void lower_scatter(nxs_lowering *l, nxs_view result) {
  const nxs_value *updates = l->op->operands.at[2];
  nxs_view views[2 + NXS_MAX_RANK] = {result, nxs_in_memory(l, updates)};
  copy_into(l, result, l->op->result, operand_view(l, 0));
  indexed_step(l, NXS_STEP_SCATTER, views, 0, updates);
}

/* Each core is one fixed loop that only its own operand moves with. */
void nxs_lower_routine(nxs_lowering *l) {
  const nxs_value *const *operands = l->op->operands.at;
  nxs_problem problem = nxs_problem_of(l->op);
  int count = l->op->operands.count, batch = operands[0]->rank - problem.routine->core_rank[0];
  nxs_view views[NXS_MAX_CORES] = {{0}};
  for (int i = 0; i < count; i++)
    views[i] = nxs_dense_from(l, operands[i], batch);

  nxs_begin_step(l, NXS_STEP_ROUTINE, NXS_COPY, count, views);
  for (int d = 0; d < batch; d++) {
    int64_t strides[NXS_MAX_CORES] = {0};
    for (int i = 0; i < count; i++)
      strides[i] = views[i].stride[d];
    nxs_add_loop(l, operands[0]->shape[d], operands[0]->split[d], NXS_PARALLEL, strides);
  }
  for (int i = 0; i < count && l->step; i++) {
    int64_t strides[NXS_MAX_CORES] = {0};
    strides[i] = 1;
    l->step->problem = problem;
    l->step->access[i].writes = i < problem.routine->result_count;
    nxs_add_loop(l, problem.core[i].rows * problem.core[i].columns, 0, NXS_FIXED, strides);
  }
}

nxs_view nxs_lower_computation(nxs_lowering *l) {
  nxs_view result = nxs_new_storage(l, l->op->result, NXS_SHARED);
  switch (l->op->opcode) {
  case NXS_OP_MAP: lower_map(l, result); break;
  case NXS_OP_REDUCE: lower_reduce(l, result); break;
  case NXS_OP_CONCATENATE: lower_concatenate(l, result); break;
  case NXS_OP_PAD: lower_pad(l, result); break;
  case NXS_OP_GATHER: lower_gather(l, result); break;
  case NXS_OP_SCATTER: lower_scatter(l, result); break;
  case NXS_OP_VARIABLE:
    if (l->op->operands.count) copy_into(l, result, l->op->result, operand_view(l, 0));
    if (l->op->result->starts_as_zeros) clear(l, result);
    break;
  default: lower_combination(l, result); break;
  }
  return result;
}
