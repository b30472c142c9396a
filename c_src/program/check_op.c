/* The typing rule of each op. Shardings are checked with the shapes: only a collective may need
 * what another device holds. The parser has bounded every number, so sums of a few cannot overflow.
 */
#include "kernels/blas/blas.h"
#include "program/program.h"

#define REQUIRE(condition, fault)                                                                  \
  do {                                                                                             \
    if (!(condition)) return (fault);                                                              \
  } while (0)

static const char *const ARITY = "wrong number of operands or attributes";
static const char *const TYPES = "the types do not fit";
static const char *const SHAPES = "the shapes or shardings do not fit";
static const char *const AXES = "an axis is out of range or repeated";
static const char *const PARTIAL = "the result must be partial over the axes that split its sums";

static bool has(const nxs_instruction *op, int operands, int attributes) {
  return op->operands.count == operands && op->attributes.count == attributes;
}

static bool same_dimension(const nxs_value *a, int i, const nxs_value *b, int j) {
  return a->shape[i] == b->shape[j] && a->split[i] == b->split[j];
}

static bool same_dimensions(const nxs_value *a, const nxs_value *b) {
  if (a->rank != b->rank) return false;
  for (int d = 0; d < a->rank; d++)
    if (!same_dimension(a, d, b, d)) return false;
  return true;
}

static nxs_axes axes_of(const nxs_value *value) {
  nxs_axes axes = 0;
  for (int d = 0; d < value->rank; d++)
    axes |= nxs_split_axes(value->split[d]);
  return axes;
}

/* Reads the attributes as distinct dimensions below `rank`. */
static bool dimension_set(const nxs_instruction *op, int rank, uint64_t *set) {
  *set = 0;
  for (int i = 0; i < op->attributes.count; i++) {
    int64_t d = op->attributes.at[i];
    if (d < 0 || d >= rank || (*set >> d & 1)) return false;
    *set |= UINT64_C(1) << d;
  }
  return true;
}

static const char *check_constant(const nxs_instruction *op, size_t data_bytes) {
  REQUIRE(has(op, 0, 1), ARITY);
  int64_t offset = op->attributes.at[0], width = nxs_width(op->result->type);
  REQUIRE(offset >= 0 && offset % width == 0, "the offset is negative or misaligned");
  REQUIRE((uint64_t)(offset + op->result->elements * width) <= data_bytes, "the data is too short");
  return NULL;
}

static const char *check_iota(const nxs_instruction *op) {
  uint64_t axes;
  REQUIRE(op->operands.count == 0, ARITY);
  REQUIRE(dimension_set(op, op->result->rank, &axes), AXES);
  REQUIRE(op->result->type == NXS_S32 || op->result->type == NXS_S64, TYPES);
  return NULL;
}

static const char *check_viewed_dimension(const nxs_instruction *op, int d) {
  const nxs_value *in = op->operands.at[0], *out = op->result;
  const int64_t *pairs = op->attributes.at + in->rank;
  int64_t lowest = op->attributes.at[d], highest = lowest;
  for (int r = 0; r < out->rank; r++, pairs += 2) {
    int64_t reach;
    if (pairs[0] != d) continue;
    REQUIRE(!__builtin_mul_overflow(pairs[1], out->shape[r] - 1, &reach) && reach > -in->shape[d] &&
                reach < in->shape[d],
            "it reaches outside its operand");
    *(reach < 0 ? &lowest : &highest) += reach;
    if (in->split[d] && pairs[1] == 1 && same_dimension(in, d, out, r)) continue;
    REQUIRE(!in->split[d], SHAPES);
  }
  REQUIRE(lowest >= 0 && highest < in->shape[d], "it reaches outside its operand");
  REQUIRE((axes_of(out) & nxs_split_axes(in->split[d])) == nxs_split_axes(in->split[d]), SHAPES);
  return NULL;
}

static const char *check_view(const nxs_instruction *op) {
  REQUIRE(op->operands.count == 1, ARITY);
  const nxs_value *in = op->operands.at[0], *out = op->result;
  REQUIRE(op->attributes.count == in->rank + 2 * out->rank, ARITY);
  REQUIRE(in->type == out->type, TYPES);
  for (int r = 0; r < out->rank; r++) {
    int64_t source = op->attributes.at[in->rank + 2 * r];
    REQUIRE(source >= -1 && source < in->rank, AXES);
  }
  for (int d = 0; d < in->rank; d++) {
    const char *fault = check_viewed_dimension(op, d);
    REQUIRE(!fault, fault);
  }
  return NULL;
}

static const char *check_reshape(const nxs_instruction *op) {
  REQUIRE(has(op, 1, 0), ARITY);
  const nxs_value *in = op->operands.at[0], *out = op->result;
  REQUIRE(in->type == out->type, TYPES);
  REQUIRE(in->elements == out->elements && axes_of(in) == axes_of(out), SHAPES);
  return NULL;
}

static bool map_types_fit(const nxs_instruction *op) {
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

static const char *check_map(const nxs_instruction *op) {
  REQUIRE(has(op, nxs_functions[op->function].arity, 0), ARITY);
  REQUIRE(map_types_fit(op), TYPES);
  for (int i = 0; i < op->operands.count; i++)
    REQUIRE(op->operands.at[i]->rank == 0 || same_dimensions(op->operands.at[i], op->result),
            SHAPES);
  return NULL;
}

static const char *check_reduce(const nxs_instruction *op) {
  REQUIRE(op->operands.count == 1, ARITY);
  const nxs_value *in = op->operands.at[0], *out = op->result;
  uint64_t reduced;
  REQUIRE((int)op->function < NXS_COMBINERS, "the function cannot combine");
  REQUIRE(in->type == out->type && !nxs_is_narrow(in->type), TYPES);
  REQUIRE(dimension_set(op, in->rank, &reduced), AXES);
  REQUIRE(out->rank == in->rank - op->attributes.count, SHAPES);

  nxs_axes partial = nxs_split_axes(in->partial);
  for (int d = 0, kept = 0; d < in->rank; d++) {
    if (reduced >> d & 1) {
      partial |= nxs_split_axes(in->split[d]);
    } else {
      REQUIRE(same_dimension(in, d, out, kept++), SHAPES);
    }
  }
  REQUIRE(partial == nxs_split_axes(out->partial), PARTIAL);
  return NULL;
}

static const char *check_dot(const nxs_instruction *op) {
  REQUIRE(op->operands.count == 2, ARITY);
  const nxs_value *a = op->operands.at[0], *b = op->operands.at[1], *out = op->result;
  REQUIRE(op->attributes.count == a->rank + b->rank, ARITY);
  REQUIRE(a->type == out->type && b->type == out->type && !nxs_is_narrow(out->type), TYPES);

  /* For each operand, the dimension that carries each label, plus one. */
  int carrier[2][2 * NXS_MAX_RANK] = {{0}};
  for (int i = 0; i < op->attributes.count; i++) {
    int side = i >= a->rank;
    int64_t label = op->attributes.at[i];
    REQUIRE(label >= 0 && label < out->rank + a->rank && !carrier[side][label], AXES);
    carrier[side][label] = 1 + (side ? i - a->rank : i);
  }

  nxs_axes partial = 0;
  for (int label = 0; label < out->rank + a->rank; label++) {
    int i = carrier[0][label] - 1, j = carrier[1][label] - 1;
    if (label < out->rank) {
      REQUIRE(i >= 0 || j >= 0, AXES);
      REQUIRE(i < 0 || same_dimension(a, i, out, label), SHAPES);
      REQUIRE(j < 0 || same_dimension(b, j, out, label), SHAPES);
    } else if (i >= 0 || j >= 0) {
      REQUIRE(i >= 0 && j >= 0 && same_dimension(a, i, b, j), SHAPES);
      partial |= nxs_split_axes(a->split[i]);
    }
  }
  REQUIRE(partial == nxs_split_axes(out->partial), PARTIAL);
  return NULL;
}

static const char *check_concatenate(const nxs_instruction *op) {
  const nxs_value *out = op->result;
  uint64_t joined;
  REQUIRE(op->operands.count > 0 && op->attributes.count == 1, ARITY);
  REQUIRE(dimension_set(op, out->rank, &joined), AXES);

  int64_t axis = op->attributes.at[0], left = out->shape[axis];
  for (int i = 0; i < op->operands.count; i++) {
    const nxs_value *in = op->operands.at[i];
    REQUIRE(in->type == out->type, TYPES);
    REQUIRE(in->rank == out->rank && in->shape[axis] <= left && !in->split[axis], SHAPES);
    for (int d = 0; d < out->rank; d++)
      REQUIRE(d == axis || same_dimension(in, d, out, d), SHAPES);
    left -= in->shape[axis];
  }
  REQUIRE(left == 0, SHAPES);
  return NULL;
}

static const char *check_pad(const nxs_instruction *op) {
  const nxs_value *out = op->result;
  REQUIRE(has(op, 2, 3 * out->rank), ARITY);
  const nxs_value *in = op->operands.at[0], *fill = op->operands.at[1];
  REQUIRE(in->type == out->type && fill->type == out->type, TYPES);
  REQUIRE(in->rank == out->rank && fill->rank == 0, SHAPES);

  const int64_t *amounts = op->attributes.at;
  for (int d = 0; d < out->rank; d++, amounts += 3) {
    int64_t gaps;
    REQUIRE(amounts[0] >= 0 && amounts[1] >= 0 && amounts[2] >= 0, "an amount is negative");
    REQUIRE(!__builtin_mul_overflow(amounts[2], in->shape[d] - 1, &gaps), SHAPES);
    REQUIRE(out->shape[d] - in->shape[d] - amounts[0] - amounts[1] == gaps, SHAPES);
    REQUIRE(same_dimension(in, d, out, d) || !in->split[d], SHAPES);
  }
  return NULL;
}

/* `windows` holds one window of `whole` for each row of `indices`. Where its rank is lower than
 * that takes, all three share their first dimensions. Adds the axes that split indexed dimensions.
 */
static const char *check_windows(const nxs_instruction *op, const nxs_value *whole,
                                 const nxs_value *indices, const nxs_value *windows,
                                 nxs_axes *indexed_axes) {
  uint64_t indexed;
  int batch = indices->rank - 1, shared = batch + whole->rank - windows->rank;
  REQUIRE(whole->type == windows->type && indices->type == NXS_S64, TYPES);
  REQUIRE(dimension_set(op, whole->rank, &indexed), AXES);
  REQUIRE(shared >= 0 && shared <= batch && shared <= whole->rank, SHAPES);
  REQUIRE(indices->shape[batch] == op->attributes.count && !indices->split[batch], SHAPES);
  for (int d = 0; d < batch; d++)
    REQUIRE(same_dimension(indices, d, windows, d), SHAPES);
  for (int d = 0; d < whole->rank; d++) {
    int w = d < shared ? d : batch - shared + d;
    if (indexed >> d & 1) {
      REQUIRE(d >= shared && windows->shape[w] <= whole->shape[d] && !windows->split[w], SHAPES);
      REQUIRE(!whole->split[d] || windows->shape[w] == 1, SHAPES);
      *indexed_axes |= nxs_split_axes(whole->split[d]);
    } else {
      REQUIRE(same_dimension(whole, d, windows, w), SHAPES);
    }
  }
  return NULL;
}

static const char *check_gather(const nxs_instruction *op) {
  REQUIRE(op->operands.count == 2, ARITY);
  nxs_axes partial = 0;
  const char *fault =
      check_windows(op, op->operands.at[0], op->operands.at[1], op->result, &partial);
  REQUIRE(!fault, fault);
  REQUIRE(partial == nxs_split_axes(op->result->partial), PARTIAL);
  return NULL;
}

static const char *check_scatter(const nxs_instruction *op) {
  REQUIRE(op->operands.count == 3, ARITY);
  const nxs_value *const *in = op->operands.at;
  REQUIRE(op->function == NXS_COPY || op->function == NXS_ADD, "it can only copy or add");
  REQUIRE(in[0]->type == op->result->type, TYPES);
  REQUIRE(op->function == NXS_COPY || !nxs_is_narrow(in[0]->type), TYPES);
  REQUIRE(same_dimensions(in[0], op->result), SHAPES);
  nxs_axes indexed_axes = 0;
  const char *fault = check_windows(op, in[0], in[1], in[2], &indexed_axes);
  REQUIRE(!fault, fault);
  for (int d = in[1]->rank - 1 + in[0]->rank - in[2]->rank; d < in[1]->rank; d++)
    REQUIRE(!in[1]->split[d], SHAPES);
  return NULL;
}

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

static bool reshard_fits(const nxs_mesh *mesh, const nxs_instruction *op) {
  const nxs_value *in = op->operands.at[0], *out = op->result;
  switch (op->opcode) {
  case NXS_OP_LOCAL_SLICE: return pieces_within(mesh, out, in);
  case NXS_OP_ALL_GATHER: return pieces_within(mesh, in, out);
  case NXS_OP_ALL_TO_ALL: return !axes_of(in) == !axes_of(out);
  case NXS_OP_COLLECTIVE_PERMUTE: return same_pieces(mesh, in, out);
  case NXS_OP_ALL_REDUCE: return same_dimensions(in, out);
  default: return pieces_within(mesh, out, in) && (axes_of(out) & nxs_split_axes(in->partial));
  }
}

static const char *check_reshard(const nxs_mesh *mesh, const nxs_instruction *op) {
  REQUIRE(has(op, 1, 0), ARITY);
  const nxs_value *in = op->operands.at[0], *out = op->result;
  REQUIRE(in->type == out->type, TYPES);
  REQUIRE(in->rank == out->rank, SHAPES);
  for (int d = 0; d < in->rank; d++)
    REQUIRE(in->shape[d] == out->shape[d], SHAPES);
  if (nxs_opcodes[op->opcode].has_function) {
    REQUIRE(in->partial, "the operand is not partial");
    REQUIRE(op->function == in->pending, "the function is not the one that is pending");
  }
  REQUIRE(reshard_fits(mesh, op), "it does not lead from the operand's sharding to the result's");
  return NULL;
}

/* With an element for each device, the devices may go different ways. */
static const char *check_predicate(const nxs_mesh *mesh, const nxs_value *predicate) {
  const char *fault = "the predicate must be a u8 scalar, or have an element on each device";
  REQUIRE(predicate->type == NXS_U8, fault);
  REQUIRE(predicate->rank == 0 || predicate->elements == mesh->devices, fault);
  for (int d = 0; d < predicate->rank; d++)
    REQUIRE(predicate->shape[d] == nxs_split_parts(mesh, predicate->split[d]), fault);
  return NULL;
}

static const char *check_assignment(const nxs_value *variable, const nxs_value *value) {
  REQUIRE(variable->definition->opcode == NXS_OP_VARIABLE, "the target is not a variable");
  REQUIRE(variable->type == value->type, TYPES);
  REQUIRE(same_dimensions(variable, value), SHAPES);
  return NULL;
}

/* An op with several results writes them to its first operands: variables that start out empty. */
static const char *check_destinations(const nxs_instruction *op, int64_t count) {
  for (int i = 0; i < count; i++) {
    const nxs_instruction *definition = op->operands.at[i]->definition;
    REQUIRE(definition->opcode == NXS_OP_VARIABLE && definition->operands.count == 0,
            "a result must go to a variable without an initial value");
    for (int other = i + 1; other < op->operands.count; other++)
      REQUIRE(op->operands.at[other] != op->operands.at[i], "a result's variable is used twice");
  }
  return NULL;
}

nxs_problem nxs_problem_of(const nxs_instruction *op) {
  nxs_problem problem = {.routine = op->routine};
  for (int i = 0; i < op->attributes.count; i++)
    problem.option[i] = op->attributes.at[i];
  for (int i = 0; i < op->operands.count; i++) {
    const nxs_value *value = op->operands.at[i];
    int rank = op->routine->core_rank[i];
    problem.core[i] = (nxs_core){value->type, rank > 1 ? value->shape[value->rank - 2] : 1,
                                 rank > 0 ? value->shape[value->rank - 1] : 1};
  }
  return problem;
}

static const char *check_routine(const nxs_instruction *op) {
  const nxs_routine *routine = op->routine;
  REQUIRE(has(op, routine->result_count + routine->input_count, routine->option_count), ARITY);
  const nxs_value *first = op->operands.at[0];
  int batch = first->rank - routine->core_rank[0];
  for (int i = 0; i < op->operands.count; i++) {
    const nxs_value *value = op->operands.at[i];
    REQUIRE(batch >= 0 && value->rank == batch + routine->core_rank[i], SHAPES);
    for (int d = 0; d < value->rank; d++)
      REQUIRE(d < batch ? same_dimension(first, d, value, d) : !value->split[d], SHAPES);
  }
  nxs_problem problem = nxs_problem_of(op);
  REQUIRE(routine->accepts(&problem), "it does not take these types, sizes or options");
  REQUIRE(!routine->uses_blas || routine->has_fallback || nxs_blas()->found,
          "it needs OpenBLAS, which was not found. The warning at start says what to install");
  return check_destinations(op, routine->result_count);
}

static const char *check_call(const nxs_instruction *op) {
  REQUIRE(op->attributes.count == 2, ARITY);
  int64_t results = op->attributes.at[1];
  REQUIRE(results >= 0 && results <= op->operands.count, ARITY);
  return check_destinations(op, results);
}

const char *nxs_check_op(const nxs_mesh *mesh, const nxs_instruction *op, size_t data_bytes) {
  const nxs_value *const *in = op->operands.at;
  switch (op->opcode) {
  case NXS_OP_CONSTANT: return check_constant(op, data_bytes);
  case NXS_OP_IOTA: return check_iota(op);
  case NXS_OP_VIEW: return check_view(op);
  case NXS_OP_RESHAPE: return check_reshape(op);
  case NXS_OP_MAP: return check_map(op);
  case NXS_OP_REDUCE: return check_reduce(op);
  case NXS_OP_DOT: return check_dot(op);
  case NXS_OP_CONCATENATE: return check_concatenate(op);
  case NXS_OP_PAD: return check_pad(op);
  case NXS_OP_GATHER: return check_gather(op);
  case NXS_OP_SCATTER: return check_scatter(op);
  case NXS_OP_LOCAL_SLICE:
  case NXS_OP_ALL_GATHER:
  case NXS_OP_ALL_TO_ALL:
  case NXS_OP_COLLECTIVE_PERMUTE:
  case NXS_OP_ALL_REDUCE:
  case NXS_OP_REDUCE_SCATTER: return check_reshard(mesh, op);
  case NXS_OP_VARIABLE:
    if (has(op, 1, 0)) return check_assignment(op->result, in[0]);
    return has(op, 0, 0) ? NULL : ARITY;
  case NXS_OP_ROUTINE: return check_routine(op);
  case NXS_OP_CALL: return check_call(op);
  case NXS_OP_INPUT: return has(op, 0, 0) || has(op, 0, 1) ? NULL : ARITY;
  case NXS_OP_ASSIGN: return has(op, 2, 0) ? check_assignment(in[0], in[1]) : ARITY;
  case NXS_OP_BREAK_UNLESS:
  case NXS_OP_IF: REQUIRE(has(op, 1, 0), ARITY); return check_predicate(mesh, in[0]);
  case NXS_OP_RETURN: return op->attributes.count == 0 ? NULL : ARITY;
  default: return has(op, 0, 0) ? NULL : ARITY;
  }
}
