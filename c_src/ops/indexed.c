/* Gathers and scatters. */
#include "kernels/move/indexed.h"

#include "ops/ops.h"

static double lookup_work(const nxs_schedule *schedule, const nxs_step *step) {
  const nxs_access *table = &step->access[nxs_gathers(step)];
  double window = 1, places = 1;
  for (int i = 0; i < step->rank; i++) {
    bool fixed = step->loop[i].role == NXS_FIXED;
    if (fixed || (table->stride[i] && step->access_count > 2 && !step->access[2].stride[i]))
      *(fixed ? &places : &window) *= (double)step->loop[i].extent;
  }
  return 4 + nxs_lookup_work(nxs_accessed(schedule, table)->type, places, window);
}

static void run_gather(nxs_call *call, const nxs_step *step NXS_UNUSED) {
  nxs_run_gather(call);
}

/* It decodes parts of a matrix's rows, where one index picks the row. */
static nxs_reading gather_reading(const nxs_schedule *schedule, const nxs_step *step, int access) {
  const nxs_access *table = &step->access[access];
  const nxs_storage *storage = nxs_accessed(schedule, table);
  int64_t columns = storage->shape[storage->rank - 1];
  bool suits = access == 1 && step->access_count == 3 && columns >= NXS_BLOCK_SIDE;
  for (int i = 0, along = 0; i < step->rank; i++) {
    if (step->loop[i].role == NXS_FIXED) {
      suits &= table->stride[i] == columns;
    } else if (!step->access[2].stride[i] && (i < step->rank - step->partial)) {
      suits &= table->stride[i] == 1 && !along++ &&
               table->offset % columns + step->loop[i].extent <= columns;
    } else {
      suits &= table->stride[i] == 0;
    }
  }
  return (nxs_reading){suits, suits ? NXS_UPRIGHT | NXS_TRANSPOSED : 0, false};
}

static const nxs_step_kind gather_step = {"gather",
                                          lookup_work,
                                          run_gather,
                                          .tiling = {NXS_TILE_VOLUME, nxs_step_volume, NULL},
                                          .most_tasks = nxs_tasks_of_long_runs,
                                          .reading = gather_reading,
                                          .iteration = NXS_ITERATION_GATHERS,
                                          .can_bypass_cache = true};

static void run_scatter(nxs_call *call, const nxs_step *step) {
  nxs_run_scatter(call, step->function);
}

static const nxs_step_kind scatter_step = {"scatter",
                                           lookup_work,
                                           run_scatter,
                                           .tiling = {NXS_TILE_VOLUME, nxs_step_volume, NULL},
                                           .iteration = NXS_ITERATION_SCATTERS,
                                           .skips_elements = true};

/* `windows` holds one window of `whole` for each row of `indices`. Where its rank is lower than
 * that takes, all three share their first dimensions. Adds the axes that split indexed dimensions.
 */
static const char *check_windows(const nxs_op *op, const nxs_value *whole, const nxs_value *indices,
                                 const nxs_value *windows, nxs_axes *indexed_axes) {
  uint64_t indexed;
  int batch = indices->rank - 1, shared = batch + whole->rank - windows->rank;
  NXS_REQUIRE(whole->type == windows->type && nxs_is_index(indices->type), NXS_BAD_TYPES);
  NXS_REQUIRE(nxs_dimension_set(op, whole->rank, &indexed), NXS_BAD_AXES);
  NXS_REQUIRE(shared >= 0 && shared <= batch && shared <= whole->rank, NXS_BAD_SHAPES);
  NXS_REQUIRE(indices->shape[batch] == op->attributes.count && !indices->split[batch],
              NXS_BAD_SHAPES);
  for (int d = 0; d < batch; d++)
    NXS_REQUIRE(nxs_same_dimension(indices, d, windows, d), NXS_BAD_SHAPES);
  for (int d = 0; d < whole->rank; d++) {
    int w = d < shared ? d : batch - shared + d;
    if (indexed >> d & 1) {
      NXS_REQUIRE(d >= shared && windows->shape[w] <= whole->shape[d] && !windows->split[w],
                  NXS_BAD_SHAPES);
      NXS_REQUIRE(!whole->split[d] || windows->shape[w] == 1, NXS_BAD_SHAPES);
      *indexed_axes |= nxs_split_axes(whole->split[d]);
    } else {
      NXS_REQUIRE(nxs_same_dimension(whole, d, windows, w), NXS_BAD_SHAPES);
    }
  }
  return NULL;
}

/* The windows' dimensions, with the shared ones moved in among the rows as the indices lie. A
 * lookup down the columns of a matrix then still goes along its rows. Other rows keep their order.
 */
static void order_dimensions(const nxs_lowering *l, const nxs_value *windows, int *order) {
  int batch = l->op->operands.at[1]->rank - 1;
  int shared = batch + l->op->operands.at[0]->rank - windows->rank;
  nxs_view indices = nxs_operand_view(l, 1);
  for (int d = 0; d < NXS_MAX_RANK; d++)
    order[d] = d;
  for (int d = shared - 1; d >= 0; d--) {
    int64_t stride = windows->shape[d] > 1 ? nxs_abs(indices.stride[d]) : 0;
    for (int at = d; stride && at + 1 < batch && nxs_abs(indices.stride[order[at + 1]]) > stride;
         at++) {
      order[at] = order[at + 1];
      order[at + 1] = d;
    }
  }
}

/* `views` are the step's target and source. `whole` says which of them the indices point into. */
static void indexed_step(nxs_lowering *l, const nxs_step_kind *kind, nxs_view *views, int whole,
                         const nxs_value *windows, const int *order) {
  const nxs_op *op = l->op;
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
  for (int loop = 0; loop < windows->rank; loop++) {
    int d = order[loop];
    int64_t strides[2 + NXS_MAX_RANK] = {0};
    strides[!whole] = views[!whole].stride[d];
    if (d < shared || d >= batch) strides[whole] = views[whole].stride[d < shared ? d : d - shift];
    for (int i = 2; i < count && d < batch; i++)
      strides[i] = views[2].stride[d];
    /* Scattered windows may overlap, so only the dimensions that no index moves can be divided. */
    bool ordered = kind == &scatter_step && d >= shared && d < batch;
    bool moved =
        kind == &scatter_step && shift > 0 && nxs_find_attribute(op, 0, count - 2, d - shift) >= 0;
    /* Only a reduced loop stays if it runs once, and the devices without that row must know. */
    bool one_row = ordered && windows->shape[d] == 1;
    nxs_add_loop(l, windows->shape[d], windows->split[d],
                 moved || one_row ? NXS_REDUCED
                 : ordered        ? NXS_SERIAL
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

static const char *check_gather(const nxs_op *op) {
  NXS_REQUIRE(op->operands.count == 2, NXS_BAD_ARITY);
  nxs_axes partial = 0;
  const char *fault =
      check_windows(op, op->operands.at[0], op->operands.at[1], op->result, &partial);
  NXS_REQUIRE(!fault, fault);
  NXS_REQUIRE(partial == nxs_split_axes(op->result->partial), NXS_BAD_PARTIAL);
  return NULL;
}

/* The result is laid out in the order of the loops. */
static void lower_gather(nxs_lowering *l) {
  const nxs_value *result = l->op->result;
  int order[NXS_MAX_RANK];
  int64_t shape[NXS_MAX_RANK];
  order_dimensions(l, result, order);
  for (int d = 0; d < result->rank; d++)
    shape[d] = result->shape[order[d]];
  nxs_value laid_out = *result;
  laid_out.shape = shape;
  nxs_view dense = nxs_new_storage(l, &laid_out, NXS_SHARED), views[2 + NXS_MAX_RANK] = {dense};
  for (int d = 0; d < result->rank; d++)
    views[0].stride[order[d]] = dense.stride[d];
  nxs_set_result(l, views[0]);
  views[1] = nxs_in_memory(l, l->op->operands.at[0]);
  indexed_step(l, &gather_step, views, 1, result, order);
}

const nxs_op_kind nxs_gather_op = {"gather", check_gather, lower_gather, .has_result = true,
                                   .reduces = true};

static const char *check_scatter(const nxs_op *op) {
  NXS_REQUIRE(op->operands.count == 3, NXS_BAD_ARITY);
  const nxs_value *const *in = op->operands.at;
  NXS_REQUIRE(op->function == NXS_COPY || op->function == NXS_ADD, "it can only copy or add");
  NXS_REQUIRE(in[0]->type == op->result->type, NXS_BAD_TYPES);
  NXS_REQUIRE(op->function == NXS_COPY || !nxs_is_narrow(in[0]->type), NXS_BAD_TYPES);
  NXS_REQUIRE(nxs_same_dimensions(in[0], op->result), NXS_BAD_SHAPES);
  nxs_axes indexed_axes = 0;
  const char *fault = check_windows(op, in[0], in[1], in[2], &indexed_axes);
  NXS_REQUIRE(!fault, fault);
  nxs_axes partial = 0;
  for (int d = in[1]->rank - 1 + in[0]->rank - in[2]->rank; d < in[1]->rank; d++)
    partial |= nxs_split_axes(in[1]->split[d]);
  NXS_REQUIRE(partial == nxs_split_axes(op->result->partial), NXS_BAD_PARTIAL);
  NXS_REQUIRE(!partial || (op->function == NXS_ADD && op->result->pending == NXS_ADD),
              NXS_BAD_PARTIAL);
  return NULL;
}

/* Devices add to their parts again and again, so small parts must not share a cache line. */
static nxs_view new_table(nxs_lowering *l) {
  enum { SMALL = 4096, GAP = 2 * NXS_ALIGNMENT };
  const nxs_value *table = l->op->result;
  if (!table->partial || table->elements > SMALL) return nxs_new_result(l);
  int64_t length = table->elements + GAP / nxs_width(table->type), stride = 1;
  nxs_value spaced = {.type = table->type,
                      .rank = 1,
                      .shape = &length,
                      .elements = length,
                      .partial = table->partial};
  nxs_view view = nxs_new_storage(l, &spaced, NXS_SHARED);
  for (int d = table->rank - 1; d >= 0; stride *= table->shape[d--])
    view.stride[d] = stride;
  return nxs_set_result(l, view);
}

static void lower_scatter(nxs_lowering *l) {
  nxs_view result = new_table(l);
  const nxs_value *updates = l->op->operands.at[2];
  nxs_view views[2 + NXS_MAX_RANK] = {result, nxs_in_memory(l, updates)};
  nxs_copy_into(l, result, l->op->result, nxs_operand_view(l, 0));
  int order[NXS_MAX_RANK];
  order_dimensions(l, updates, order);
  indexed_step(l, &scatter_step, views, 0, updates, order);
}

const nxs_op_kind nxs_scatter_op = {"scatter",          check_scatter,
                                    lower_scatter,      .suffix = NXS_FUNCTION_NAME,
                                    .has_result = true, .reduces = true};
