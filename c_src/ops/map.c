/* Elementwise functions. */
#include "ops/ops.h"

/* Fewer elements stay in the cache in any type. */
enum { FEWEST_WIDENED = 4096 };

static bool map_types_fit(const nxs_op *op) {
  const nxs_value *const *in = op->operands.at;
  nxs_type first = in[0]->type, last = in[op->operands.count - 1]->type, out = op->result->type;
  switch (op->function) {
  case NXS_CONVERT: return true;
  case NXS_COPY: return first == out;
  case NXS_BITCAST: return nxs_types[first].bits == nxs_types[out].bits;
  case NXS_SELECT: return first == NXS_U8 && in[1]->type == out && last == out;
  default:
    return first == last && !nxs_is_narrow(first) &&
           out == (nxs_functions[op->function].signature == NXS_COMPARISON ? NXS_U8 : first);
  }
}

static const char *check_map(const nxs_op *op) {
  NXS_REQUIRE(nxs_has(op, nxs_functions[op->function].arity, 0), NXS_BAD_ARITY);
  NXS_REQUIRE(map_types_fit(op), NXS_BAD_TYPES);
  for (int i = 0; i < op->operands.count; i++)
    NXS_REQUIRE(op->operands.at[i]->rank == 0 ||
                    nxs_same_dimensions(op->operands.at[i], op->result),
                NXS_BAD_SHAPES);
  return NULL;
}

static bool is_linear(const nxs_op *op) {
  int partials = 0;
  for (int i = 0; i < op->operands.count; i++)
    partials += op->operands.at[i]->partial != 0;
  bool all = partials == op->operands.count, sum = op->result->pending == NXS_ADD;
  if (op->function == op->result->pending) return all;
  if (op->function == NXS_SUBTRACT || op->function == NXS_NEGATE) return sum && all;
  return sum && partials == 1 &&
         (op->function == NXS_MULTIPLY ||
          (op->function == NXS_DIVIDE && op->operands.at[0]->partial));
}

/* Each map widens a narrow operand for itself, or fusion would store the wide form for the later
 * ones. So it does behind a view of dense integers, which may then stay in packed lanes. */
static nxs_view own_operand(nxs_lowering *l, int i) {
  const nxs_value *value = l->op->operands.at[i];
  const nxs_op *source = value->definition, *view = source->opcode == NXS_OP_VIEW ? source : NULL;
  /* A shifted view reads a halo, which is gathered where it lies. */
  while (view && (source == view || source->opcode == NXS_OP_ALL_GATHER))
    source = source->operands.at[0]->definition;
  if (source->opcode != NXS_OP_MAP || source->function != NXS_CONVERT)
    return nxs_operand_view(l, i);
  const nxs_value *narrow = source->operands.at[0];
  bool gains = view ? nxs_is_integer(narrow->type) && nxs_is_integer(value->type) &&
                          narrow->definition->opcode != NXS_OP_VIEW
                    : l->mapped[value->id];
  if (!gains || nxs_width(narrow->type) > 2 || nxs_width(value->type) < 4 ||
      source->result->elements < FEWEST_WIDENED || source->line < l->last_effect)
    return nxs_operand_view(l, i);
  nxs_view views[] = {nxs_new_storage(l, value, NXS_SHARED), l->views[narrow->id]};
  if (view) views[1] = nxs_viewed(view, views[1]);
  nxs_elementwise_step(l, &nxs_map_step, NXS_CONVERT, value, 2, views);
  return views[0];
}

static void lower_map(nxs_lowering *l) {
  nxs_view views[4] = {nxs_new_result(l)};
  for (int i = 0; i < l->op->operands.count; i++)
    views[1 + i] = own_operand(l, i);
  for (int i = 0; i < l->op->operands.count; i++)
    l->mapped[l->op->operands.at[i]->id] = true;
  nxs_elementwise_step(l, &nxs_map_step, l->op->function, l->op->result, 1 + l->op->operands.count,
                       views);
}

const nxs_op_kind nxs_map_op = {"map",
                                check_map,
                                lower_map,
                                .suffix = NXS_FUNCTION_NAME,
                                .has_result = true,
                                .is_linear = is_linear};
