/* Reductions over whole dimensions. */
#include "ops/ops.h"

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

static void lower_reduce(nxs_lowering *l) {
  nxs_view result = nxs_new_result(l);
  const nxs_value *in = l->op->operands.at[0];
  nxs_view views[] = {result, nxs_operand_view(l, 0)};
  nxs_begin_step(l, &nxs_reduce_step, l->op->function, 2, views);
  for (int d = 0, kept = 0; d < in->rank; d++) {
    bool reduced = nxs_find_attribute(l->op, 0, l->op->attributes.count, d) >= 0;
    nxs_add_loop(l, in->shape[d], in->split[d], reduced ? NXS_REDUCED : NXS_PARALLEL,
                 (int64_t[]){reduced ? 0 : result.stride[kept++], views[1].stride[d]});
  }
  nxs_add_result_part_loop(l, views);
}

const nxs_op_kind nxs_reduce_op = {
    "reduce",           check_reduce,    lower_reduce,          .suffix = NXS_FUNCTION_NAME,
    .has_result = true, .reduces = true, .is_linear = is_linear};
