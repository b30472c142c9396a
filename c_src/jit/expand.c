/* Each function must give the number that its interpreter op gives. */
#include "jit/expand.h"

#include "jit/halves.h"

enum { MAX_INSTRUCTIONS = NXS_MAX_OPERANDS + NXS_MAX_FUSED_OPS, F32 = 0, S32, U32, LANE_TYPES };

/* An instruction's lanes. For a truth value, `mask` has all ones where it holds, or if `inverted`
 * where it does not. A bf16 that was just rounded also has its value as an f32, in `widened`. Of
 * these forms, only those that are used become code. */
typedef struct {
  int lanes, mask;
  bool inverted;
  int widened;
} lane_value;

static const nxs_vector_opcode plain[NXS_FUNCTION_COUNT][LANE_TYPES] = {
    [NXS_ADD] = {NXS_V_FADD, NXS_V_ADD, NXS_V_ADD},
    [NXS_SUBTRACT] = {NXS_V_FSUB, NXS_V_SUB, NXS_V_SUB},
    [NXS_MULTIPLY] = {NXS_V_FMUL, NXS_V_MUL, NXS_V_MUL},
    [NXS_DIVIDE] = {NXS_V_FDIV},
    [NXS_MAX] = {NXS_V_FMAX, NXS_V_SMAX, NXS_V_UMAX},
    [NXS_MIN] = {NXS_V_FMIN, NXS_V_SMIN, NXS_V_UMIN},
    [NXS_BITWISE_AND] = {0, NXS_V_AND, NXS_V_AND},
    [NXS_BITWISE_OR] = {0, NXS_V_OR, NXS_V_OR},
    [NXS_BITWISE_XOR] = {0, NXS_V_XOR, NXS_V_XOR},
    [NXS_LEFT_SHIFT] = {0, NXS_V_SHL, NXS_V_SHL},
    [NXS_RIGHT_SHIFT] = {0, NXS_V_ASHR, NXS_V_LSHR},
    [NXS_SQRT] = {NXS_V_SQRT},
    [NXS_FLOOR] = {NXS_V_FLOOR},
    [NXS_CEIL] = {NXS_V_CEIL},
    [NXS_ABS] = {0, NXS_V_ABS},
};

static int lanes_of(nxs_type type) {
  return type == NXS_F32 ? F32 : nxs_lane_type(type) == NXS_S32 ? S32 : U32;
}

static lane_value number(int lanes) {
  return (lane_value){lanes, NXS_NO_VALUE, false, NXS_NO_VALUE};
}

static lane_value truth(nxs_body *b, int mask, bool inverted) {
  return (lane_value){nxs_binary(b, inverted ? NXS_V_AND_NOT : NXS_V_AND, mask, nxs_bits(b, 1)),
                      mask, inverted, NXS_NO_VALUE};
}

static lane_value compare(nxs_body *b, nxs_function function, int lanes, int x, int y) {
  if (function == NXS_GREATER) return compare(b, NXS_LESS, lanes, y, x);
  if (function == NXS_GREATER_EQUAL) return compare(b, NXS_LESS_EQUAL, lanes, y, x);
  if (lanes == F32) {
    static const nxs_vector_opcode opcode[] = {NXS_V_FEQ, NXS_V_FNE, NXS_V_FLT, NXS_V_FLE};
    return truth(b, nxs_binary(b, opcode[function - NXS_EQUAL], x, y), false);
  }
  if (function == NXS_EQUAL || function == NXS_NOT_EQUAL)
    return truth(b, nxs_binary(b, NXS_V_EQ, x, y), function == NXS_NOT_EQUAL);

  /* x < y is the opposite of y <= x. */
  bool strict = function == NXS_LESS;
  int low = strict ? y : x, high = strict ? x : y;
  if (lanes == S32) return truth(b, nxs_binary(b, NXS_V_SGT, low, high), !strict);
  return truth(b, nxs_binary(b, NXS_V_EQ, nxs_binary(b, NXS_V_UMIN, low, high), low), strict);
}

static int select_between(nxs_body *b, lane_value predicate, int yes, int no) {
  if (predicate.mask == NXS_NO_VALUE)
    predicate = truth(b, nxs_binary(b, NXS_V_EQ, predicate.lanes, nxs_bits(b, 0)), true);
  return predicate.inverted ? nxs_ternary(b, NXS_V_SELECT, predicate.mask, no, yes)
                            : nxs_ternary(b, NXS_V_SELECT, predicate.mask, yes, no);
}

static int wrap(nxs_body *b, int x, nxs_type type) {
  int spare = 32 - nxs_types[type].bits;
  /* Even with nothing to do, the value must not stay behind an operand that may be overwritten. */
  if (!spare) return nxs_unary(b, NXS_V_MOVE, x);
  x = nxs_shifted(b, NXS_V_SHL_BY, x, spare);
  return nxs_shifted(b, lanes_of(type) == S32 ? NXS_V_ASHR_BY : NXS_V_LSHR_BY, x, spare);
}

/* Both halves convert exactly, so only their sum is rounded. */
static int unsigned_to_float(nxs_body *b, int x) {
  int high = nxs_unary(b, NXS_V_SIGNED_TO_FLOAT, nxs_shifted(b, NXS_V_LSHR_BY, x, 16));
  int low = nxs_unary(b, NXS_V_SIGNED_TO_FLOAT, nxs_binary(b, NXS_V_AND, x, nxs_bits(b, 0xFFFF)));
  return nxs_ternary(b, NXS_V_FMA, high, nxs_float(b, 65536), low);
}

static bool is_half(nxs_type type) {
  return type == NXS_F16 || type == NXS_BF16;
}

static lane_value narrow(nxs_body *b, int x, nxs_type to) {
  if (to == NXS_F16) return number(nxs_to_f16(b, x));
  int rounded = nxs_round_to_bf16(b, x);
  return (lane_value){nxs_shifted(b, NXS_V_LSHR_BY, rounded, 16), NXS_NO_VALUE, false, rounded};
}

static int widen(nxs_body *b, lane_value x, nxs_type from) {
  if (x.widened != NXS_NO_VALUE) return x.widened;
  return from == NXS_F16 ? nxs_from_f16(b, x.lanes) : nxs_shifted(b, NXS_V_SHL_BY, x.lanes, 16);
}

static lane_value convert(nxs_body *b, lane_value x, nxs_type from, nxs_type to) {
  if (from == to && !nxs_is_integer(from)) return number(nxs_unary(b, NXS_V_MOVE, x.lanes));
  /* An integer of 32 bits would be rounded twice on its way through f32. */
  if (is_half(to) && (from == NXS_F32 || nxs_is_narrow(from))) {
    int wide = from == NXS_F32 ? x.lanes : convert(b, x, from, NXS_F32).lanes;
    return wide == NXS_NO_VALUE ? number(wide) : narrow(b, wide, to);
  }
  if (is_half(from) && to == NXS_F32) return number(widen(b, x, from));
  if (!nxs_is_integer(from) || is_half(to)) return number(NXS_NO_VALUE);
  if (x.mask != NXS_NO_VALUE && to != NXS_F32) return x;
  if (x.mask != NXS_NO_VALUE)
    return number(nxs_binary(b, x.inverted ? NXS_V_AND_NOT : NXS_V_AND, x.mask, nxs_float(b, 1)));
  if (to != NXS_F32) return number(wrap(b, x.lanes, to));
  return number(from == NXS_U32 ? unsigned_to_float(b, x.lanes)
                                : nxs_unary(b, NXS_V_SIGNED_TO_FLOAT, x.lanes));
}

static int float_function(nxs_body *b, nxs_function function, int x, int y) {
  switch (function) {
  case NXS_MAX:
  case NXS_MIN: {
    int extreme = nxs_binary(b, plain[function][F32], x, y);
    return nxs_ternary(b, NXS_V_SELECT, nxs_binary(b, NXS_V_UNORDERED, x, x), x, extreme);
  }
  case NXS_NEGATE: return nxs_binary(b, NXS_V_XOR, x, nxs_float(b, -0.0f));
  case NXS_ABS: return nxs_binary(b, NXS_V_AND_NOT, nxs_float(b, -0.0f), x);
  case NXS_RSQRT: {
    int root = nxs_unary(b, NXS_V_SQRT, x);
    return nxs_binary(b, NXS_V_FDIV, nxs_float(b, 1), root);
  }
  default: return nxs_expand_elementary(b, function, x);
  }
}

static lane_value apply(nxs_body *b, const nxs_instruction *instruction, nxs_type from,
                        const lane_value *in) {
  nxs_function function = instruction->function;
  int lanes = lanes_of(from), x = in[0].lanes, y = in[1].lanes;
  if (nxs_functions[function].signature == NXS_COMPARISON) return compare(b, function, lanes, x, y);
  if (function == NXS_CONVERT) return convert(b, in[0], from, instruction->type);
  if (function == NXS_BITCAST) return number(wrap(b, x, instruction->type));
  if (function == NXS_SELECT) return number(select_between(b, in[0], y, in[2].lanes));
  if (function == NXS_NEGATE && lanes != F32)
    return number(nxs_binary(b, NXS_V_SUB, nxs_bits(b, 0), x));

  int value = lanes == F32 ? float_function(b, function, x, y) : NXS_NO_VALUE;
  if (value == NXS_NO_VALUE && plain[function][lanes])
    value = nxs_binary(b, plain[function][lanes], x, y);
  return number(value);
}

static void choose_reduction(nxs_body *b, nxs_function function, nxs_type type) {
  static const uint32_t identity[NXS_COMBINERS][LANE_TYPES] = {
      [NXS_MULTIPLY] = {0, 1, 1},
      [NXS_BITWISE_AND] = {0, UINT32_MAX, UINT32_MAX},
      [NXS_MAX] = {0xFF800000, 0x80000000, 0},
      [NXS_MIN] = {0x7F800000, INT32_MAX, UINT32_MAX}};
  b->combine = plain[function][lanes_of(type)];
  b->identity = nxs_bits(b, identity[function][lanes_of(type)]);
  b->seeks_nan = type == NXS_F32 && function != NXS_ADD;
}

void nxs_expand(const nxs_step *step, const nxs_code *code, nxs_body *b) {
  lane_value value[MAX_INSTRUCTIONS];
  b->count = 0;
  b->unsupported = b->seeks_nan = false;
  for (int t = 0; t < step->instruction_count && !b->unsupported; t++) {
    const nxs_instruction *instruction = &step->instruction[t];
    lane_value in[3];
    for (int i = 0; i < 3; i++)
      in[i] =
          i < instruction->argument_count ? value[instruction->argument[i]] : number(NXS_NO_VALUE);

    nxs_vector_op move = {.number = instruction->access,
                          .argument = {in[0].lanes, NXS_NO_VALUE, NXS_NO_VALUE}};
    if (instruction->kind == NXS_READ) {
      move.uniform = code->repeats[instruction->access];
      move.opcode = move.uniform ? NXS_V_BROADCAST : NXS_V_LOAD;
    } else if (instruction->kind == NXS_WRITE) {
      move.opcode = code->reduction && instruction->access == 0 ? NXS_V_REDUCE : NXS_V_STORE;
      if (move.opcode == NXS_V_REDUCE) choose_reduction(b, step->function, instruction->type);
    }
    value[t] = instruction->kind == NXS_APPLY
                   ? apply(b, instruction, step->instruction[instruction->argument[0]].type, in)
                   : number(nxs_body_add(b, move));
    b->unsupported |= value[t].lanes == NXS_NO_VALUE || nxs_width(instruction->type) > 4 ||
                      (instruction->type != NXS_F32 && !nxs_is_integer(instruction->type) &&
                       !is_half(instruction->type));
  }
}
