/* Changes of sharding. */
#include "ops/ops.h"

/* Whether every device's piece of each dimension of `inner` lies within its piece of `outer`. */
static bool pieces_within(const nxs_mesh *mesh, const nxs_value *inner, const nxs_value *outer) {
  for (int d = 0; d < inner->rank; d++)
    for (int position = 0; position < mesh->devices; position++) {
      nxs_range a = nxs_split_range(mesh, inner->split[d], inner->shape[d], position);
      nxs_range b = nxs_split_range(mesh, outer->split[d], inner->shape[d], position);
      if (a.start < a.end && (a.start < b.start || a.end > b.end)) return false;
    }
  return true;
}

static bool same_pieces(const nxs_mesh *mesh, const nxs_value *a, const nxs_value *b) {
  for (int d = 0; d < a->rank; d++)
    if (nxs_split_parts(mesh, a->split[d]) != nxs_split_parts(mesh, b->split[d])) return false;
  return true;
}

static bool reshard_fits(const nxs_op *op) {
  const nxs_mesh *mesh = &op->program->mesh;
  const nxs_value *in = op->operands.at[0], *out = op->result;
  switch (op->opcode) {
  case NXS_OP_LOCAL_SLICE: return pieces_within(mesh, out, in);
  case NXS_OP_ALL_GATHER: return pieces_within(mesh, in, out);
  case NXS_OP_ALL_TO_ALL: return !nxs_axes_of(in) == !nxs_axes_of(out);
  case NXS_OP_COLLECTIVE_PERMUTE: return same_pieces(mesh, in, out);
  case NXS_OP_ALL_REDUCE: return nxs_same_dimensions(in, out);
  default: return pieces_within(mesh, out, in) && (nxs_axes_of(out) & nxs_split_axes(in->partial));
  }
}

static const char *check_reshard(const nxs_op *op) {
  NXS_REQUIRE(nxs_has(op, 1, 0), NXS_BAD_ARITY);
  const nxs_value *in = op->operands.at[0], *out = op->result;
  NXS_REQUIRE(in->type == out->type, NXS_BAD_TYPES);
  NXS_REQUIRE(in->rank == out->rank, NXS_BAD_SHAPES);
  for (int d = 0; d < in->rank; d++)
    NXS_REQUIRE(in->shape[d] == out->shape[d], NXS_BAD_SHAPES);
  if (op->kind->combines_parts) {
    NXS_REQUIRE(in->partial, "the operand is not partial");
    NXS_REQUIRE(op->function == in->pending, "the function is not the one that is pending");
  }
  NXS_REQUIRE(reshard_fits(op), "it does not lead from the operand's sharding to the result's");
  return NULL;
}

/* Only which device reads what changes. The barrier pass makes that safe. */
static void lower_movement(nxs_lowering *l) {
  nxs_set_result(l, nxs_operand_view(l, 0));
}

/* A sum starts at +0, which would lose a -0 that was looked up. */
static bool is_looked_up(const nxs_value *value) {
  while (value->definition->operands.count == 1 && value->definition->operands.at[0]->partial)
    value = value->definition->operands.at[0];
  return value->definition->opcode == NXS_OP_GATHER;
}

/* The parts are the rows of each matrix that it reduces. */
static void reduce_parts(nxs_lowering *l, nxs_view result, int parts) {
  const nxs_value *out = l->op->result;
  nxs_view views[] = {result, nxs_operand_view(l, 0)};
  int last = out->rank - 1;
  while (last > 0 && out->shape[last] == 1)
    last--;
  nxs_begin_step(l, &nxs_reduce_step, l->op->function, 2, views);
  for (int d = (int)nxs_min(0, last); d <= last; d++) {
    if (d == last) nxs_add_loop(l, parts, 0, NXS_REDUCED, (int64_t[]){0, views[1].part_stride});
    if (d >= 0)
      nxs_add_loop(l, out->shape[d], out->split[d], NXS_PARALLEL,
                   (int64_t[]){result.stride[d], views[1].stride[d]});
  }
}

/* Devices share an address space, so each reads the parts where they lie. As maps, a few additions
 * fuse with whatever uses the sum, and they always run in the same order. */
static void lower_combination(nxs_lowering *l) {
  /* An op that the devices divided in a way of its own has left no parts. */
  if (!nxs_operand_view(l, 0).part_stride) {
    lower_movement(l);
    return;
  }
  nxs_view result = nxs_new_result(l);
  const nxs_value *out = l->op->result;
  int parts = nxs_split_parts(&l->schedule->mesh, l->op->operands.at[0]->partial);
  if (parts > NXS_FEW_PARTS && !is_looked_up(l->op->operands.at[0])) {
    reduce_parts(l, result, parts);
    return;
  }
  nxs_view views[3] = {nxs_operand_view(l, 0), nxs_operand_view(l, 0), nxs_operand_view(l, 0)};
  for (int part = 1; part < parts; part++) {
    views[1] = views[0];
    views[2].offset += views[2].part_stride;
    views[0] = part == parts - 1 ? result : nxs_new_storage(l, out, NXS_SHARED);
    nxs_elementwise_step(l, &nxs_map_step, l->op->function, out, 3, views);
  }
}

#define MOVEMENT(name)                                                                             \
  const nxs_op_kind nxs_##name##_op = {#name, check_reshard, lower_movement, .has_result = true}
#define COMBINATION(name)                                                                          \
  const nxs_op_kind nxs_##name##_op = {#name,                                                      \
                                       check_reshard,                                              \
                                       lower_combination,                                          \
                                       .suffix = NXS_FUNCTION_NAME,                                \
                                       .has_result = true,                                         \
                                       .combines_parts = true}

MOVEMENT(local_slice);
MOVEMENT(all_gather);
MOVEMENT(all_to_all);
MOVEMENT(collective_permute);
COMBINATION(all_reduce);
COMBINATION(reduce_scatter);
