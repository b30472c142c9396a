/* Storages that are assigned: loop state, and the results of branches. */
#include "ops/ops.h"

static const char *check_assignment(const nxs_value *variable, const nxs_value *value) {
  NXS_REQUIRE(variable->definition->opcode == NXS_OP_VARIABLE, "the target is not a variable");
  NXS_REQUIRE(variable->type == value->type, NXS_BAD_TYPES);
  NXS_REQUIRE(nxs_same_dimensions(variable, value), NXS_BAD_SHAPES);
  return NULL;
}

static const char *check_variable(const nxs_op *op) {
  if (nxs_has(op, 1, 0)) return check_assignment(op->result, op->operands.at[0]);
  return nxs_has(op, 0, 0) ? NULL : NXS_BAD_ARITY;
}

/* A counter that does not move is 0 throughout. */
static void clear(nxs_lowering *l, nxs_view target) {
  nxs_view zeros = nxs_new_storage(l, &(nxs_value){.type = NXS_S32, .elements = 1}, NXS_COUNTER);
  nxs_elementwise_step(l, &nxs_map_step, NXS_CONVERT, l->op->result, 2,
                       (nxs_view[]){target, zeros});
}

static void lower_variable(nxs_lowering *l) {
  nxs_view result = nxs_new_result(l);
  if (l->status == NXS_OK) l->schedule->storages.at[result.storage].is_variable = true;
  if (l->op->operands.count) nxs_copy_into(l, result, l->op->result, nxs_operand_view(l, 0));
  if (l->op->result->starts_as_zeros) clear(l, result);
}

const nxs_op_kind nxs_variable_op = {"variable", check_variable, lower_variable,
                                     .has_result = true};

static const char *check_assign(const nxs_op *op) {
  return nxs_has(op, 2, 0) ? check_assignment(op->operands.at[0], op->operands.at[1])
                           : NXS_BAD_ARITY;
}

static int64_t writes_one(const nxs_op *op NXS_UNUSED) {
  return 1;
}

static void lower_assign(nxs_lowering *l) {
  const nxs_value *const *in = l->op->operands.at;
  nxs_view views[] = {l->views[in[0]->id], nxs_in_memory(l, in[1])};
  if (in[0] == in[1]) return;
  /* A view of the variable would be overwritten while it is read. */
  if (views[0].storage == views[1].storage) views[1] = nxs_dense_copy(l, in[1]);
  nxs_elementwise_step(l, &nxs_copy_step, NXS_COPY, in[0], 2, views);
}

const nxs_op_kind nxs_assign_op = {"assign", check_assign, lower_assign,
                                   .written_operands = writes_one};
