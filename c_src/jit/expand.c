/* Each function must give the number that its interpreter op gives. */
#include "jit/expand.h"

#include <math.h>
#include <string.h>

#include "jit/complex.h"
#include "kernels/floats.h"
#include "kernels/loop/scalar.h"

enum { MAX_INSTRUCTIONS = NXS_MAX_OPERANDS + NXS_MAX_FUSED_OPS };

/* For floats, signed integers and unsigned ones. */
static const nxs_vector_opcode plain[NXS_FUNCTION_COUNT][NXS_COMPLEX] = {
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

/* The mask of x > y, for integers. */
static int exceeds(nxs_body *b, nxs_family family, int x, int y) {
  if (family == NXS_SIGNED) return nxs_binary(b, NXS_V_SGT, x, y);
  int top = nxs_float(b, -0.0), flipped = nxs_binary(b, NXS_V_XOR, x, top);
  return nxs_binary(b, NXS_V_SGT, flipped, nxs_binary(b, NXS_V_XOR, y, top));
}

static nxs_lanes compare(nxs_body *b, nxs_function function, nxs_family family, int x, int y) {
  if (function == NXS_GREATER) return compare(b, NXS_LESS, family, y, x);
  if (function == NXS_GREATER_EQUAL) return compare(b, NXS_LESS_EQUAL, family, y, x);
  if (family == NXS_FLOAT) {
    static const nxs_vector_opcode opcode[NXS_FUNCTION_COUNT] = {[NXS_EQUAL] = NXS_V_FEQ,
                                                                 [NXS_NOT_EQUAL] = NXS_V_FNE,
                                                                 [NXS_LESS] = NXS_V_FLT,
                                                                 [NXS_LESS_EQUAL] = NXS_V_FLE};
    return nxs_truth(b, nxs_binary(b, opcode[function], x, y), false);
  }
  if (function == NXS_EQUAL || function == NXS_NOT_EQUAL)
    return nxs_truth(b, nxs_binary(b, NXS_V_EQ, x, y), function == NXS_NOT_EQUAL);
  bool strict = function == NXS_LESS;
  return nxs_truth(b, exceeds(b, family, strict ? y : x, strict ? x : y), !strict);
}

static int float_function(nxs_body *b, nxs_function function, int x, int y) {
  switch (function) {
  case NXS_MAX:
  case NXS_MIN: {
    int extreme = nxs_binary(b, plain[function][NXS_FLOAT], x, y);
    return nxs_ternary(b, NXS_V_SELECT, nxs_binary(b, NXS_V_UNORDERED, x, x), x, extreme);
  }
  case NXS_NEGATE: return nxs_binary(b, NXS_V_XOR, x, nxs_float(b, -0.0));
  case NXS_ABS: return nxs_binary(b, NXS_V_AND_NOT, nxs_float(b, -0.0), x);
  case NXS_RSQRT: {
    int root = nxs_unary(b, NXS_V_SQRT, x);
    return nxs_binary(b, NXS_V_FDIV, nxs_float(b, 1), root);
  }
  case NXS_SIGN: {
    int size = float_function(b, NXS_ABS, x, x), sign = nxs_binary(b, NXS_V_XOR, x, size);
    int unit = nxs_binary(b, NXS_V_OR, sign, nxs_float(b, 1));
    return nxs_ternary(b, NXS_V_SELECT, nxs_binary(b, NXS_V_FLT, nxs_bits(b, 0), size), unit, x);
  }
  case NXS_ROUND: {
    int size = float_function(b, NXS_ABS, x, x), whole = nxs_unary(b, NXS_V_FLOOR, size);
    int rest = nxs_binary(b, NXS_V_FSUB, size, whole);
    int is_up = nxs_binary(b, NXS_V_FLE, nxs_float(b, 0.5), rest);
    whole = nxs_binary(b, NXS_V_FADD, whole, nxs_binary(b, NXS_V_AND, is_up, nxs_float(b, 1)));
    return nxs_binary(b, NXS_V_OR, whole, nxs_binary(b, NXS_V_XOR, x, size));
  }
  default: return b->wide ? NXS_NO_VALUE : nxs_expand_elementary(b, function, x);
  }
}

static int upper(nxs_body *b, int x) {
  return nxs_shifted(b, NXS_V_LSHR_BY, x, 32);
}

static int multiply_high(nxs_body *b, int x, int y) {
  bool of_longs = b->wide;
  b->wide = true;
  int x_upper = upper(b, x), y_upper = upper(b, y);
  int low = upper(b, nxs_binary(b, NXS_V_LONG_MUL, x, y));
  int high = nxs_binary(b, NXS_V_LONG_MUL, x_upper, y_upper);
  if (!of_longs)
    return nxs_binary(b, NXS_V_OR, low, nxs_with(b, NXS_V_AND, high, UINT64_MAX << 32));
  int first = nxs_binary(b, NXS_V_ADD, nxs_binary(b, NXS_V_LONG_MUL, x_upper, y), low);
  int second = nxs_binary(b, NXS_V_LONG_MUL, x, y_upper);
  second = upper(b, nxs_binary(b, NXS_V_ADD, second, nxs_with(b, NXS_V_AND, first, UINT32_MAX)));
  return nxs_binary(b, NXS_V_ADD, nxs_binary(b, NXS_V_ADD, high, upper(b, first)), second);
}

/* Those that have no operation in 64 bits, but in the widest vectors. */
static int long_function(nxs_body *b, nxs_function function, nxs_family family, int x, int y) {
  if (b->vector_bytes == NXS_WIDEST_VECTOR) return NXS_NO_VALUE;
  if (function == NXS_MAX || function == NXS_MIN)
    return nxs_ternary(b, NXS_V_SELECT, exceeds(b, family, x, y), function == NXS_MAX ? x : y,
                       function == NXS_MAX ? y : x);
  if (function == NXS_MULTIPLY) {
    int cross = nxs_binary(b, NXS_V_LONG_MUL, upper(b, x), y);
    cross = nxs_binary(b, NXS_V_ADD, cross, nxs_binary(b, NXS_V_LONG_MUL, x, upper(b, y)));
    cross = nxs_shifted(b, NXS_V_SHL_BY, cross, 32);
    return nxs_binary(b, NXS_V_ADD, cross, nxs_binary(b, NXS_V_LONG_MUL, x, y));
  }
  if (family != NXS_SIGNED || (function != NXS_ABS && function != NXS_RIGHT_SHIFT))
    return NXS_NO_VALUE;
  int sign = nxs_binary(b, NXS_V_SGT, nxs_bits(b, 0), x);
  int flipped = nxs_binary(b, NXS_V_XOR, x, sign);
  return function == NXS_ABS
             ? nxs_binary(b, NXS_V_SUB, flipped, sign)
             : nxs_binary(b, NXS_V_XOR, nxs_binary(b, NXS_V_LSHR, flipped, y), sign);
}

/* Sums neighbouring fields of 1, 2 and 4 bits, and then the bytes. */
static int count_ones(nxs_body *b, int x) {
  x = nxs_binary(b, NXS_V_SUB, x,
                 nxs_with(b, NXS_V_AND, nxs_shifted(b, NXS_V_LSHR_BY, x, 1), UINT64_MAX / 3));
  int pairs = nxs_with(b, NXS_V_AND, nxs_shifted(b, NXS_V_LSHR_BY, x, 2), UINT64_MAX / 5);
  x = nxs_binary(b, NXS_V_ADD, pairs, nxs_with(b, NXS_V_AND, x, UINT64_MAX / 5));
  x = nxs_binary(b, NXS_V_ADD, x, nxs_shifted(b, NXS_V_LSHR_BY, x, 4));
  x = nxs_with(b, NXS_V_AND, x, UINT64_MAX / 17);
  if (b->wide) return nxs_with(b, NXS_V_BYTE_DISTANCES, x, 0);
  return nxs_shifted(b, NXS_V_LSHR_BY, nxs_with(b, NXS_V_MUL, x, UINT64_MAX / 255), 24);
}

static int integer_function(nxs_body *b, nxs_function function, nxs_family family, int x, int y) {
  switch (function) {
  case NXS_NEGATE: return nxs_binary(b, NXS_V_SUB, nxs_bits(b, 0), x);
  case NXS_POPULATION_COUNT: return count_ones(b, x);
  case NXS_COUNT_LEADING_ZEROS:
    for (int shift = 1; shift < (b->wide ? 64 : 32); shift *= 2)
      x = nxs_binary(b, NXS_V_OR, x, nxs_shifted(b, NXS_V_LSHR_BY, x, shift));
    return count_ones(b, nxs_with(b, NXS_V_XOR, x, UINT64_MAX));
  case NXS_MULTIPLY_HIGH: return multiply_high(b, x, y);
  case NXS_SIGN: {
    int zero = nxs_bits(b, 0), negative = exceeds(b, family, zero, x);
    return nxs_binary(b, NXS_V_SUB, negative, exceeds(b, family, x, zero));
  }
  default: return b->wide ? long_function(b, function, family, x, y) : NXS_NO_VALUE;
  }
}

static int arithmetic(nxs_body *b, nxs_function function, nxs_family family, int x, int y) {
  int value = family == NXS_FLOAT ? float_function(b, function, x, y)
                                  : integer_function(b, function, family, x, y);
  bool is_plain = value == NXS_NO_VALUE && plain[function][family];
  return is_plain ? nxs_binary(b, plain[function][family], x, y) : value;
}

static nxs_lanes apply(nxs_body *b, const nxs_isa *isa, const nxs_instruction *instruction,
                       nxs_type from, const nxs_lanes *in) {
  nxs_function function = instruction->function;
  nxs_family family = nxs_types[from].family;
  int x = in[0].lanes, y = in[1].lanes;
  nxs_work_on(b, from);
  if (nxs_functions[function].signature == NXS_COMPARISON)
    return compare(b, function, family, x, y);
  if (function == NXS_CONVERT) return nxs_convert(b, in[0], from, instruction->type);
  if (function == NXS_BITCAST) return nxs_plain(nxs_wrap(b, x, instruction->type));
  if (function == NXS_SELECT)
    return nxs_plain(nxs_select(b, in[0], y, in[2].lanes, instruction->type));

  int value = arithmetic(b, function, family, x, y);
  if (value == NXS_NO_VALUE && instruction->type == from && !nxs_is_narrow(from))
    value = nxs_called(b, (nxs_callee){nxs_array_function(isa, function, from, false), from}, x, y);
  return nxs_plain(value);
}

bool nxs_is_known(const nxs_schedule *schedule, const char *constants, const nxs_access *access,
                  void *bits) {
  const nxs_storage *storage = nxs_accessed(schedule, access);
  bool known =
      storage->space == NXS_CONSTANT && storage->elements == 1 && nxs_width(storage->type) == 4;
  if (known) memcpy(bits, constants + storage->place, 4);
  return known;
}

/* Pixels and samples are mostly divided by a constant first, and that can spare the divider.
 * Returns the divisor if every quotient of such an integer is sure to be a normal f32 or +0, or
 * else 0. */
static float plain_divisor(const nxs_schedule *schedule, const char *constants,
                           const nxs_step *step, const nxs_instruction *instruction) {
  if (instruction->kind != NXS_APPLY || instruction->function != NXS_DIVIDE ||
      instruction->type != NXS_F32)
    return 0;
  const nxs_instruction *x = &step->instruction[instruction->argument[0]],
                        *y = &step->instruction[instruction->argument[1]];
  if (x->kind != NXS_APPLY || x->function != NXS_CONVERT || y->kind != NXS_READ) return 0;
  nxs_type source = step->instruction[x->argument[0]].type;
  float divisor = 0;
  bool suits = nxs_is_integer(source) && nxs_is_narrow(source) &&
               nxs_is_known(schedule, constants, &step->access[y->access], &divisor);
  return suits && divisor > 0x1p-60F && divisor < 0x1p60F ? divisor : 0;
}

/* Markstein's method: the exact remainder corrects the product with the rounded reciprocal. */
static int divided_by(nxs_body *b, int x, float divisor) {
  nxs_work_on(b, NXS_F32);
  int reciprocal = nxs_float(b, 1 / divisor), guess = nxs_binary(b, NXS_V_FMUL, x, reciprocal);
  int remainder = nxs_ternary(b, NXS_V_FNMA, guess, nxs_float(b, divisor), x);
  return nxs_ternary(b, NXS_V_FMA, remainder, reciprocal, guess);
}

static int identity_of(nxs_body *b, nxs_function function, nxs_family family) {
  if (function == NXS_MAX || function == NXS_MIN) {
    if (family == NXS_FLOAT) return nxs_float(b, function == NXS_MAX ? -INFINITY : INFINITY);
    uint32_t lowest = family == NXS_SIGNED ? 0x80000000 : 0;
    return nxs_bits(b, function == NXS_MAX ? lowest : ~lowest);
  }
  if (function == NXS_MULTIPLY && family == NXS_FLOAT) return nxs_float(b, 1);
  return nxs_bits(b, function == NXS_BITWISE_AND ? UINT64_MAX : function == NXS_MULTIPLY);
}

static void choose_reduction(nxs_body *b, nxs_function function, nxs_family family) {
  b->combine = plain[function][family];
  b->identity = identity_of(b, function, family);
  b->seeks_nan = family == NXS_FLOAT && (function == NXS_MAX || function == NXS_MIN);
  b->unsupported |=
      b->wide && family != NXS_FLOAT && function >= NXS_MULTIPLY && function <= NXS_MIN;
}

/* A load, broadcast or store, without its argument. */
static nxs_vector_op move_of(const nxs_code *code, const nxs_instruction *instruction) {
  bool reads = instruction->kind == NXS_READ, repeats = reads && code->repeats[instruction->access];
  return (nxs_vector_op){.opcode = repeats ? NXS_V_BROADCAST
                                   : reads ? NXS_V_LOAD
                                           : NXS_V_STORE,
                         .number = instruction->access,
                         .argument = {NXS_NO_VALUE, NXS_NO_VALUE, NXS_NO_VALUE},
                         .uniform = repeats,
                         .wide = nxs_width(instruction->type) >= 8};
}

static nxs_lanes move(nxs_body *b, const nxs_step *step, const nxs_code *code,
                      const nxs_instruction *instruction, nxs_lanes x) {
  nxs_work_on(b, instruction->type);
  nxs_vector_op op = move_of(code, instruction);
  if (instruction->kind == NXS_READ) return nxs_unpack(b, nxs_body_add(b, op), instruction->type);
  op.argument[0] = nxs_pack(b, x, instruction->type);
  if (code->reduction && instruction->access == 0) {
    op.opcode = NXS_V_REDUCE;
    choose_reduction(b, step->function, nxs_types[instruction->type].family);
  }
  return nxs_plain(nxs_body_add(b, op));
}

static nxs_lanes look_up(nxs_body *b, const nxs_step *step, const nxs_instruction *instruction,
                         nxs_type index_type, int index) {
  const nxs_access *table = &step->access[instruction->access];
  nxs_work_on(b, index_type);
  index = arithmetic(b, NXS_MAX, NXS_SIGNED, index, nxs_bits(b, 0));
  index = arithmetic(b, NXS_MIN, NXS_SIGNED, index, nxs_bits(b, (uint64_t)table->places - 1));
  if (b->wide) index = nxs_convert(b, nxs_plain(index), index_type, NXS_S32).lanes;
  if (table->place_stride != 1)
    index = nxs_with(b, NXS_V_MUL, index, (uint64_t)table->place_stride);
  nxs_work_on(b, instruction->type);
  int found = nxs_unary(b, NXS_V_LOOK_UP, index);
  b->op[found].number = instruction->access;
  b->op[found].uniform &= table->stride[nxs_column_loop(step)] == 0;
  return nxs_unpack(b, found, instruction->type);
}

/* By instruction, its value in one of these. */
typedef struct {
  nxs_lanes real[MAX_INSTRUCTIONS];
  nxs_pair pair[MAX_INSTRUCTIONS];
} values;

/* For an instruction that takes or gives complex numbers. */
static void expand_complex(nxs_body *b, const nxs_isa *isa, const nxs_step *step,
                           const nxs_code *code, int t, values *v) {
  const nxs_instruction *instruction = &step->instruction[t];
  const int *argument = instruction->argument;
  nxs_type from = step->instruction[argument[0]].type, to = instruction->type;
  nxs_pair *first = &v->pair[argument[0]];
  if (instruction->kind == NXS_READ) {
    v->pair[t] = nxs_read_pair(b, move_of(code, instruction), to);
  } else if (instruction->kind == NXS_WRITE) {
    nxs_write_pair(b, move_of(code, instruction), first);
  } else if (instruction->function == NXS_BITCAST) {
    b->unsupported = true;
  } else if (instruction->function == NXS_SELECT) {
    v->pair[t] =
        nxs_select_pair(b, v->real[argument[0]], &v->pair[argument[1]], &v->pair[argument[2]]);
  } else if (!nxs_is_complex(from)) {
    v->pair[t] = nxs_pair_from_real(b, v->real[argument[0]], from, to);
  } else if (!nxs_is_complex(to)) {
    v->real[t] = nxs_real_from_pair(b, first, to);
  } else {
    nxs_pair *last = &v->pair[argument[instruction->argument_count - 1]];
    v->pair[t] = nxs_apply_to_pairs(b, isa, instruction->function, first, last, to);
  }
}

void nxs_expand(const nxs_schedule *schedule, const char *constants, const nxs_step *step,
                const nxs_code *code, nxs_body *b) {
  values v;
  b->vector_bytes = schedule->isa->code_vector_bytes;
  b->count = b->call_count = 0;
  b->unsupported = b->seeks_nan = b->doubts = false;
  for (int t = 0; t < step->instruction_count && !b->unsupported; t++) {
    const nxs_instruction *instruction = &step->instruction[t];
    nxs_type type = instruction->type;
    nxs_type from =
        instruction->argument_count ? step->instruction[instruction->argument[0]].type : type;
    b->unsupported = nxs_is_f8(type);
    if (b->unsupported) return;
    if (nxs_is_complex(from) || nxs_is_complex(type)) {
      expand_complex(b, schedule->isa, step, code, t, &v);
      continue;
    }

    nxs_lanes in[3];
    for (int i = 0; i < 3; i++)
      in[i] = i < instruction->argument_count ? v.real[instruction->argument[i]]
                                              : nxs_plain(NXS_NO_VALUE);
    float divisor = plain_divisor(schedule, constants, step, instruction);
    if (divisor > 0) {
      v.real[t] = nxs_plain(divided_by(b, in[0].lanes, divisor));
    } else if (instruction->kind == NXS_APPLY) {
      v.real[t] = apply(b, schedule->isa, instruction, from, in);
    } else if (instruction->kind == NXS_LOOK_UP) {
      v.real[t] = look_up(b, step, instruction, from, in[0].lanes);
    } else {
      v.real[t] = move(b, step, code, instruction, in[0]);
    }
    b->unsupported |= v.real[t].lanes == NXS_NO_VALUE;
  }
}
