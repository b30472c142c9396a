/* The ops without operands. */
#include "ops/ops.h"

static const char *check_input(const nxs_op *op) {
  return nxs_has(op, 0, 0) || nxs_has(op, 0, 1) ? NULL : NXS_BAD_ARITY;
}

static void lower_input(nxs_lowering *l) {
  nxs_view view = nxs_set_result(l, nxs_new_storage(l, l->op->result, NXS_INPUT));
  nxs_add_buffer(l, view.storage, NXS_INPUT);
  l->schedule->input_count++;
  if (l->status == NXS_OK && l->op->attributes.count)
    l->schedule->storages.at[view.storage].donated = l->op->attributes.at[0] != 0;
}

const nxs_op_kind nxs_input_op = {"input", check_input, lower_input, .has_result = true};

static const char *check_constant(const nxs_op *op) {
  NXS_REQUIRE(nxs_has(op, 0, 1), NXS_BAD_ARITY);
  int64_t offset = op->attributes.at[0], width = nxs_width(op->result->type);
  NXS_REQUIRE(offset >= 0 && offset % width == 0, "the offset is negative or misaligned");
  NXS_REQUIRE((uint64_t)(offset + op->result->elements * width) <= op->program->data_bytes,
              "the data is too short");
  return NULL;
}

static void lower_constant(nxs_lowering *l) {
  nxs_view view = nxs_set_result(l, nxs_new_storage(l, l->op->result, NXS_CONSTANT));
  if (l->status == NXS_OK) l->schedule->storages.at[view.storage].place = l->op->attributes.at[0];
}

const nxs_op_kind nxs_constant_op = {"constant", check_constant, lower_constant,
                                     .has_result = true};

static const char *check_iota(const nxs_op *op) {
  uint64_t axes;
  NXS_REQUIRE(op->operands.count == 0, NXS_BAD_ARITY);
  NXS_REQUIRE(nxs_dimension_set(op, op->result->rank, &axes), NXS_BAD_AXES);
  NXS_REQUIRE(op->result->type == NXS_S32 || op->result->type == NXS_S64, NXS_BAD_TYPES);
  return NULL;
}

static void lower_iota(nxs_lowering *l) {
  nxs_view view = {.storage = nxs_new_storage(l, l->op->result, NXS_COUNTER).storage};
  int64_t stride = 1;
  for (int i = l->op->attributes.count - 1; i >= 0; i--) {
    view.stride[l->op->attributes.at[i]] = stride;
    stride *= l->op->result->shape[l->op->attributes.at[i]];
  }
  nxs_set_result(l, view);
}

const nxs_op_kind nxs_iota_op = {"iota", check_iota, lower_iota, .has_result = true};
