/* The ops that only change strides, if they can. */
#include "ops/ops.h"

static bool is_always_linear(const nxs_op *op NXS_UNUSED) {
  return true;
}

static const char *check_viewed_dimension(const nxs_op *op, int d) {
  const nxs_value *in = op->operands.at[0], *out = op->result;
  const int64_t *pairs = op->attributes.at + in->rank;
  int64_t lowest = op->attributes.at[d], highest = lowest;
  for (int r = 0; r < out->rank; r++, pairs += 2) {
    int64_t reach;
    if (pairs[0] != d) continue;
    NXS_REQUIRE(!__builtin_mul_overflow(pairs[1], out->shape[r] - 1, &reach) &&
                    reach > -in->shape[d] && reach < in->shape[d],
                "it reaches outside its operand");
    *(reach < 0 ? &lowest : &highest) += reach;
    if (in->split[d] && pairs[1] == 1 && nxs_same_dimension(in, d, out, r)) continue;
    NXS_REQUIRE(!in->split[d], NXS_BAD_SHAPES);
  }
  NXS_REQUIRE(lowest >= 0 && highest < in->shape[d], "it reaches outside its operand");
  NXS_REQUIRE((nxs_axes_of(out) & nxs_split_axes(in->split[d])) == nxs_split_axes(in->split[d]),
              NXS_BAD_SHAPES);
  return NULL;
}

static const char *check_view(const nxs_op *op) {
  NXS_REQUIRE(op->operands.count == 1, NXS_BAD_ARITY);
  const nxs_value *in = op->operands.at[0], *out = op->result;
  NXS_REQUIRE(op->attributes.count == in->rank + 2 * out->rank, NXS_BAD_ARITY);
  NXS_REQUIRE(in->type == out->type, NXS_BAD_TYPES);
  for (int r = 0; r < out->rank; r++) {
    int64_t source = op->attributes.at[in->rank + 2 * r];
    NXS_REQUIRE(source >= -1 && source < in->rank, NXS_BAD_AXES);
  }
  for (int d = 0; d < in->rank; d++) {
    const char *fault = check_viewed_dimension(op, d);
    NXS_REQUIRE(!fault, fault);
  }
  return NULL;
}

static void lower_view(nxs_lowering *l) {
  nxs_set_result(l, nxs_viewed(l->op, nxs_operand_view(l, 0)));
}

const nxs_op_kind nxs_view_op = {"view", check_view, lower_view, .has_result = true,
                                 .is_linear = is_always_linear};

static const char *check_reshape(const nxs_op *op) {
  NXS_REQUIRE(nxs_has(op, 1, 0), NXS_BAD_ARITY);
  const nxs_value *in = op->operands.at[0], *out = op->result;
  NXS_REQUIRE(in->type == out->type, NXS_BAD_TYPES);
  NXS_REQUIRE(in->elements == out->elements && nxs_axes_of(in) == nxs_axes_of(out), NXS_BAD_SHAPES);
  return NULL;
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

static void lower_reshape(nxs_lowering *l) {
  const nxs_value *in = l->op->operands.at[0];
  nxs_view view;
  if (!restride(in, &l->views[in->id], l->op->result, &view)) {
    nxs_view copy = nxs_dense_copy(l, in);
    restride(in, &copy, l->op->result, &view);
  }
  nxs_set_result(l, view);
}

const nxs_op_kind nxs_reshape_op = {"reshape", check_reshape, lower_reshape, .has_result = true,
                                    .is_linear = is_always_linear};
