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

/* Short rows run as one long row if every operand has them end to end. So a small operand that
 * repeats within or across them, such as a weight for each pixel or channel, is written out. */
static nxs_view with_joined_rows(nxs_lowering *l, nxs_view view) {
  enum { SHORT_ROW = 8, SHORT_REPEAT = 32, LONG_ROW = 64, FEWEST_USES = 16 };
  nxs_value part = *l->op->result;
  int64_t shape[NXS_MAX_RANK], joined = 1, dense_stride = 0;
  nxs_split split[NXS_MAX_RANK];
  bool are_apart = false;
  for (int d = part.rank - 1, inner = 0; d >= 0; d--) {
    bool is_inner = inner < 2 && part.shape[d] > 1, stays = is_inner || view.stride[d];
    shape[d] = stays ? part.shape[d] : 1;
    split[d] = stays ? part.split[d] : 0;
    part.elements /= part.shape[d] / shape[d];
    if (!is_inner) continue;
    if (inner++ == 0 && shape[d] >= (view.stride[d] ? SHORT_ROW : SHORT_REPEAT)) return view;
    are_apart = inner == 2 && view.stride[d] != dense_stride;
    dense_stride = view.stride[d] * shape[d];
    joined *= shape[d];
  }
  if (!are_apart || joined < LONG_ROW || part.partial ||
      part.elements * FEWEST_USES > l->op->result->elements)
    return view;
  part.shape = shape;
  part.split = split;
  part.type = l->schedule->storages.at[view.storage].type;
  nxs_view dense = nxs_new_storage(l, &part, NXS_SHARED);
  nxs_copy_into(l, dense, &part, view);
  for (int d = 0; d < part.rank; d++)
    if (shape[d] == 1) dense.stride[d] = 0;
  return dense;
}

/* One instruction on a large input, such as its difference from a mean, costs less than storing
 * the result for a map that has to wait for a reduction. */
static bool is_computed_again(const nxs_lowering *l, const nxs_value *value) {
  enum { FEWEST_BYTES = 1 << 18, SMALLER = 8 };
  const nxs_op *op = value->definition;
  if (op->opcode != NXS_OP_MAP || l->computed_after[value->id] == l->reductions ||
      op->line < l->last_effect || value->partial || value->type > NXS_F64 ||
      value->elements * nxs_width(value->type) < FEWEST_BYTES ||
      (op->function != NXS_ABS && op->function != NXS_ADD && op->function != NXS_SUBTRACT &&
       op->function != NXS_MULTIPLY))
    return false;
  int inputs = 0;
  for (int i = 0; i < op->operands.count; i++) {
    nxs_view view = l->views[op->operands.at[i]->id];
    const nxs_storage *storage = &l->schedule->storages.at[view.storage];
    if (storage->elements <= value->elements / SMALLER) continue;
    if (storage->space != NXS_INPUT || view.stride[value->rank - 1] != 1) return false;
    inputs++;
  }
  return inputs == 1;
}

static void compute(nxs_lowering *l) {
  l->computed_after[l->op->result->id] = l->reductions;
  nxs_view views[4] = {nxs_new_result(l)};
  for (int i = 0; i < l->op->operands.count; i++)
    views[1 + i] = with_joined_rows(l, own_operand(l, i));
  for (int i = 0; i < l->op->operands.count; i++)
    l->mapped[l->op->operands.at[i]->id] = true;
  nxs_elementwise_step(l, &nxs_map_step, l->op->function, l->op->result, 1 + l->op->operands.count,
                       views);
}

static void lower_map(nxs_lowering *l) {
  const nxs_op *op = l->op;
  for (int i = 0; i < op->operands.count && l->status == NXS_OK; i++) {
    if (!is_computed_again(l, op->operands.at[i])) continue;
    l->op = op->operands.at[i]->definition;
    compute(l);
  }
  l->op = op;
  compute(l);
}

const nxs_op_kind nxs_map_op = {"map",
                                check_map,
                                lower_map,
                                .suffix = NXS_FUNCTION_NAME,
                                .has_result = true,
                                .is_linear = is_linear};
