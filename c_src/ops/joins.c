/* The ops that copy pieces into a larger array. */
#include <string.h>

#include "ops/ops.h"

/* A piece is divided as the result is, so that devices write about what they go on to hold. */
static void copy_piece(nxs_lowering *l, nxs_view target, int i) {
  nxs_value piece = *l->op->operands.at[i];
  piece.split = l->op->result->split;
  nxs_copy_into(l, target, &piece, nxs_operand_view(l, i));
}

static const char *check_concatenate(const nxs_op *op) {
  const nxs_value *out = op->result;
  uint64_t joined;
  NXS_REQUIRE(op->operands.count > 0 && op->attributes.count == 1, NXS_BAD_ARITY);
  NXS_REQUIRE(nxs_dimension_set(op, out->rank, &joined), NXS_BAD_AXES);

  int64_t axis = op->attributes.at[0], left = out->shape[axis];
  for (int i = 0; i < op->operands.count; i++) {
    const nxs_value *in = op->operands.at[i];
    NXS_REQUIRE(in->type == out->type, NXS_BAD_TYPES);
    NXS_REQUIRE(in->rank == out->rank && in->shape[axis] <= left && !in->split[axis],
                NXS_BAD_SHAPES);
    for (int d = 0; d < out->rank; d++)
      NXS_REQUIRE(d == axis || nxs_same_dimension(in, d, out, d), NXS_BAD_SHAPES);
    left -= in->shape[axis];
  }
  NXS_REQUIRE(left == 0, NXS_BAD_SHAPES);
  return NULL;
}

static void lower_concatenate(nxs_lowering *l) {
  nxs_view result = nxs_new_result(l);
  int64_t axis = l->op->attributes.at[0];
  for (int i = 0; i < l->op->operands.count; i++) {
    copy_piece(l, result, i);
    result.offset += l->op->operands.at[i]->shape[axis] * result.stride[axis];
  }
}

const nxs_op_kind nxs_concatenate_op = {"concatenate", check_concatenate, lower_concatenate,
                                        .has_result = true};

static const char *check_pad(const nxs_op *op) {
  const nxs_value *out = op->result;
  NXS_REQUIRE(nxs_has(op, 2, 3 * out->rank), NXS_BAD_ARITY);
  const nxs_value *in = op->operands.at[0], *fill = op->operands.at[1];
  NXS_REQUIRE(in->type == out->type && fill->type == out->type, NXS_BAD_TYPES);
  NXS_REQUIRE(in->rank == out->rank && fill->rank == 0, NXS_BAD_SHAPES);

  const int64_t *amounts = op->attributes.at;
  for (int d = 0; d < out->rank; d++, amounts += 3) {
    int64_t gaps;
    NXS_REQUIRE(amounts[0] >= 0 && amounts[1] >= 0 && amounts[2] >= 0, "an amount is negative");
    NXS_REQUIRE(!__builtin_mul_overflow(amounts[2], in->shape[d] - 1, &gaps), NXS_BAD_SHAPES);
    NXS_REQUIRE(out->shape[d] - in->shape[d] - amounts[0] - amounts[1] == gaps, NXS_BAD_SHAPES);
    NXS_REQUIRE(nxs_same_dimension(in, d, out, d) || !in->split[d], NXS_BAD_SHAPES);
  }
  return NULL;
}

/* Works inward a dimension at a time: `rest` is what has not been filled yet. */
static void lower_pad(nxs_lowering *l) {
  nxs_view result = nxs_new_result(l);
  const nxs_value *in = l->op->operands.at[0];
  int64_t shape[NXS_MAX_RANK];
  nxs_value rest = *l->op->result;
  rest.shape = memcpy(shape, rest.shape, (size_t)rest.rank * sizeof *shape);

  const int64_t *amounts = l->op->attributes.at;
  bool filled = false;
  for (int d = 0; d < in->rank; d++, amounts += 3) {
    int64_t low = amounts[0], high = amounts[1], gap = in->shape[d] > 1 ? amounts[2] : 0;
    if (gap && !filled) {
      nxs_copy_into(l, result, &rest, nxs_operand_view(l, 1));
      filled = true;
    }
    nxs_view after = result;
    after.offset += (shape[d] - high) * result.stride[d];
    shape[d] = low;
    if (low && !filled) nxs_copy_into(l, result, &rest, nxs_operand_view(l, 1));
    shape[d] = high;
    if (high && !filled) nxs_copy_into(l, after, &rest, nxs_operand_view(l, 1));

    shape[d] = in->shape[d];
    result.offset += low * result.stride[d];
    result.stride[d] *= gap + 1;
  }
  copy_piece(l, result, 0);
}

const nxs_op_kind nxs_pad_op = {"pad", check_pad, lower_pad, .has_result = true};
