/* Reductions over whole dimensions. */
#include "ops/ops.h"

/* Pooling that is written out term by term has a small window, and long rows in a large result. */
enum { MOST_TERMS = 25, MOST_STRIDED_TERMS = 4, SHORTEST_ROW = 8, FEWEST_ELEMENTS = 4096 };
enum { MOST_SUMMED_TERMS = 9 };

static const char *check_reduce(const nxs_op *op) {
  NXS_REQUIRE(op->operands.count == 1, NXS_BAD_ARITY);
  const nxs_value *in = op->operands.at[0], *out = op->result;
  uint64_t reduced;
  NXS_REQUIRE((int)op->function < NXS_COMBINERS, "the function cannot combine");
  NXS_REQUIRE(in->type == out->type && !nxs_is_narrow(in->type), NXS_BAD_TYPES);
  NXS_REQUIRE(nxs_dimension_set(op, in->rank, &reduced), NXS_BAD_AXES);
  NXS_REQUIRE(out->rank == in->rank - op->attributes.count, NXS_BAD_SHAPES);

  nxs_axes partial = nxs_split_axes(in->partial);
  for (int d = 0, kept = 0; d < in->rank; d++) {
    if (reduced >> d & 1) {
      partial |= nxs_split_axes(in->split[d]);
    } else {
      NXS_REQUIRE(nxs_same_dimension(in, d, out, kept++), NXS_BAD_SHAPES);
    }
  }
  NXS_REQUIRE(partial == nxs_split_axes(out->partial), NXS_BAD_PARTIAL);
  return NULL;
}

static bool is_linear(const nxs_op *op) {
  return op->function == op->result->pending;
}

static bool is_reduced(const nxs_op *op, int dimension) {
  return nxs_find_attribute(op, 0, op->attributes.count, dimension) >= 0;
}

static bool is_float_sum(const nxs_op *op) {
  return !nxs_is_integer(op->result->type) && op->function == NXS_ADD;
}

/* A reduction passes over its accumulators once for each element of a window, where a fused loop
 * keeps them in registers. Returns the elements of a window, or else 0. */
static int64_t terms_to_write_out(const nxs_lowering *l) {
  const nxs_op *op = l->op;
  const nxs_value *in = op->operands.at[0], *out = op->result;
  bool suits = in->type <= NXS_U64 && (op->function != NXS_MULTIPLY || nxs_is_integer(in->type)) &&
               in->definition->opcode == NXS_OP_VIEW && !out->partial &&
               out->elements >= FEWEST_ELEMENTS && !is_reduced(op, in->rank - 1) &&
               in->shape[in->rank - 1] >= SHORTEST_ROW;
  if (!suits) return 0;
  int64_t terms = in->elements / out->elements;
  /* Along one dimension a reduction stays in registers too, and need not widen its floats. */
  for (int d = 0; d < in->rank && is_float_sum(op); d++)
    if (terms > MOST_SUMMED_TERMS || (is_reduced(op, d) && in->shape[d] == terms)) return 0;
  /* JIT code takes every second element as it loads. */
  int64_t stride = nxs_operand_view(l, 0).stride[in->rank - 1];
  bool in_place = stride == 1 || (stride == 2 && l->schedule->isa->jit_threshold);
  return terms > 1 && terms <= (in_place ? MOST_TERMS : MOST_STRIDED_TERMS) ? terms : 0;
}

/* One element of every window, with the dimensions of the result. */
static nxs_view term_view(const nxs_lowering *l, int64_t term) {
  const nxs_value *in = l->op->operands.at[0];
  nxs_view windows = nxs_operand_view(l, 0);
  nxs_view view = {.storage = windows.storage, .offset = windows.offset};
  for (int d = 0, kept = 0; d < in->rank; d++) {
    if (is_reduced(l->op, d)) {
      view.offset += term % in->shape[d] * windows.stride[d];
      term /= in->shape[d];
    } else {
      view.stride[kept++] = windows.stride[d];
    }
  }
  return view;
}

static nxs_view convert(nxs_lowering *l, nxs_view from, const nxs_value *to) {
  if (l->status != NXS_OK || l->schedule->storages.at[from.storage].type == to->type) return from;
  nxs_view views[] = {nxs_new_storage(l, to, NXS_SHARED), from};
  nxs_elementwise_step(l, &nxs_map_step, NXS_CONVERT, to, 2, views);
  return views[0];
}

/* A counter that never moves. */
static nxs_view zeros(nxs_lowering *l) {
  nxs_value integers = *l->op->result;
  integers.type = NXS_S32;
  return (nxs_view){.storage = nxs_new_storage(l, &integers, NXS_COUNTER).storage};
}

/* As in a reduction, a sum of floats is carried in f64, and starts from 0 so that it is never -0.
 */
static nxs_view write_out(nxs_lowering *l, int64_t terms) {
  nxs_function function = l->op->function;
  nxs_value wide = *l->op->result;
  bool sums = is_float_sum(l->op);
  if (sums) wide.type = NXS_F64;
  nxs_view total = convert(l, sums ? zeros(l) : term_view(l, 0), &wide);
  for (int64_t term = !sums; term < terms; term++) {
    nxs_view next = convert(l, term_view(l, term), &wide);
    nxs_view views[] = {nxs_new_storage(l, &wide, NXS_SHARED), total, next};
    nxs_elementwise_step(l, &nxs_map_step, function, &wide, 3, views);
    total = views[0];
  }
  return convert(l, total, l->op->result);
}

/* Rather than each sum a piece of every row, many devices take whole rows, and leave no parts. */
static bool goes_by_rows(const nxs_lowering *l) {
  const nxs_value *in = l->op->operands.at[0], *out = l->op->result;
  return nxs_split_parts(&l->schedule->mesh, out->partial) > NXS_FEW_PARTS && !in->partial &&
         !l->may_diverge && !l->used_apart[out->id] && is_reduced(l->op, in->rank - 1) &&
         in->split[in->rank - 1] && 2 * out->elements >= l->schedule->mesh.devices;
}

static void lower_reduce(nxs_lowering *l) {
  int64_t terms = terms_to_write_out(l);
  if (terms) {
    nxs_set_result(l, write_out(l, terms));
    return;
  }

  const nxs_value *in = l->op->operands.at[0];
  nxs_value out = *l->op->result;
  l->reductions++;
  bool by_rows = goes_by_rows(l);
  if (by_rows) out.partial = 0;
  l->schedule->needs_grids |= by_rows;
  nxs_view result = nxs_set_result(l, nxs_new_storage(l, &out, NXS_SHARED));
  nxs_view views[] = {result, nxs_operand_view(l, 0)};
  nxs_begin_step(l, &nxs_reduce_step, l->op->function, 2, views);
  for (int d = 0, kept = 0; d < in->rank; d++) {
    bool reduced = is_reduced(l->op, d);
    nxs_add_loop(l, in->shape[d], by_rows ? 0 : in->split[d], reduced ? NXS_REDUCED : NXS_PARALLEL,
                 (int64_t[]){reduced ? 0 : result.stride[kept++], views[1].stride[d]});
  }
  if (!by_rows) nxs_add_result_part_loop(l, views);
}

const nxs_op_kind nxs_reduce_op = {
    "reduce",           check_reduce,    lower_reduce,          .suffix = NXS_FUNCTION_NAME,
    .has_result = true, .reduces = true, .is_linear = is_linear};
