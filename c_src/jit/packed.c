/* The program computes in 32 bits. A packed lane has the low bits of that number, which is all that
 * a sum or a bitwise function needs. A comparison also needs to know that there are no others. */
#include "jit/packed.h"

#include <string.h>

/* A lane is the whole number, if it is read as signed or as unsigned. */
enum { AS_SIGNED = 1, AS_UNSIGNED = 2, EITHER_WAY = AS_SIGNED | AS_UNSIGNED };

typedef struct {
  int lanes, whole;
  /* The number, if it is a constant that is not negative, or else -1. */
  int64_t known;
} value;

typedef struct {
  nxs_body *b;
  int width;
} builder;

static const value lacking = {NXS_NO_VALUE, 0, -1};

static value result(int lanes, int whole) {
  return (value){lanes, whole, -1};
}

static int repeated(const builder *p, uint32_t bits) {
  return nxs_bits(p->b, (uint64_t)bits * (p->width == 1 ? 0x01010101 : 0x00010001));
}

static int way_of(nxs_type type) {
  return nxs_types[type].family == NXS_SIGNED ? AS_SIGNED : AS_UNSIGNED;
}

static value truth(const builder *p, int mask, bool inverted) {
  return result(nxs_binary(p->b, inverted ? NXS_V_AND_NOT : NXS_V_AND, mask, repeated(p, 1)),
                EITHER_WAY);
}

static value compare(const builder *p, nxs_function function, value x, value y) {
  if (function == NXS_GREATER) return compare(p, NXS_LESS, y, x);
  if (function == NXS_GREATER_EQUAL) return compare(p, NXS_LESS_EQUAL, y, x);
  if (!(x.whole & y.whole)) return lacking;
  if (function == NXS_EQUAL || function == NXS_NOT_EQUAL)
    return truth(p, nxs_binary(p->b, NXS_V_EQ, x.lanes, y.lanes), function == NXS_NOT_EQUAL);

  /* x < y is the opposite of y <= x. */
  bool strict = function == NXS_LESS;
  int low = strict ? y.lanes : x.lanes, high = strict ? x.lanes : y.lanes;
  if (x.whole & y.whole & AS_SIGNED)
    return truth(p, nxs_binary(p->b, NXS_V_SGT, low, high), !strict);
  return truth(p, nxs_binary(p->b, NXS_V_EQ, nxs_binary(p->b, NXS_V_UMIN, low, high), low), strict);
}

static value convert(const builder *p, value x, nxs_type from, nxs_type to) {
  if (nxs_width(to) < p->width && from != to) return lacking;
  int lanes = nxs_held(p->b, x.lanes);
  if (x.whole == EITHER_WAY) return result(lanes, EITHER_WAY);
  if (nxs_width(to) == p->width) return result(lanes, way_of(to));
  return result(lanes, x.whole & (way_of(to) | AS_UNSIGNED));
}

/* There are none of bytes. */
static value shift(const builder *p, nxs_function function, value x, int64_t count) {
  if (p->width == 1 || count < 0 || count > 15) return lacking;
  if (function == NXS_LEFT_SHIFT)
    return result(nxs_shifted(p->b, NXS_V_SHL_BY, x.lanes, (int)count), 0);
  if (!x.whole) return lacking;
  nxs_vector_opcode opcode = x.whole & AS_SIGNED ? NXS_V_ASHR_BY : NXS_V_LSHR_BY;
  return result(nxs_shifted(p->b, opcode, x.lanes, (int)count), x.whole);
}

static value apply(const builder *p, const nxs_instruction *instruction, nxs_type from,
                   const value *in) {
  nxs_body *b = p->b;
  nxs_function function = instruction->function;
  int x = in[0].lanes, y = in[1].lanes, both = in[0].whole & in[1].whole;
  if (nxs_functions[function].signature == NXS_COMPARISON)
    return compare(p, function, in[0], in[1]);
  switch (function) {
  case NXS_CONVERT:
  case NXS_BITCAST: return convert(p, in[0], from, instruction->type);
  case NXS_ADD: return result(nxs_binary(b, NXS_V_ADD, x, y), 0);
  case NXS_SUBTRACT: return result(nxs_binary(b, NXS_V_SUB, x, y), 0);
  case NXS_NEGATE: return result(nxs_binary(b, NXS_V_SUB, nxs_bits(b, 0), x), 0);
  case NXS_MULTIPLY: return p->width == 1 ? lacking : result(nxs_binary(b, NXS_V_MUL, x, y), 0);
  case NXS_BITWISE_AND: return result(nxs_binary(b, NXS_V_AND, x, y), both);
  case NXS_BITWISE_OR: return result(nxs_binary(b, NXS_V_OR, x, y), both);
  case NXS_BITWISE_XOR: return result(nxs_binary(b, NXS_V_XOR, x, y), both);
  case NXS_LEFT_SHIFT:
  case NXS_RIGHT_SHIFT: return shift(p, function, in[0], in[1].known);
  case NXS_ABS:
    return in[0].whole & AS_SIGNED ? result(nxs_unary(b, NXS_V_ABS, x), AS_UNSIGNED) : lacking;
  case NXS_MAX:
    return both ? result(nxs_binary(b, both & AS_SIGNED ? NXS_V_SMAX : NXS_V_UMAX, x, y), both)
                : lacking;
  case NXS_MIN:
    return both ? result(nxs_binary(b, both & AS_SIGNED ? NXS_V_SMIN : NXS_V_UMIN, x, y), both)
                : lacking;
  case NXS_SELECT: {
    int is_zero = nxs_with(b, NXS_V_EQ, x, 0);
    return result(nxs_ternary(b, NXS_V_SELECT, is_zero, in[2].lanes, y), in[1].whole & in[2].whole);
  }
  default: return lacking;
  }
}

/* A wider operand is only taken if it repeats, and only a constant is then known to be whole. */
static value read_operand(const builder *p, const nxs_schedule *schedule, const char *constants,
                          const nxs_step *step, int operand, bool repeats) {
  const nxs_access *access = &step->access[operand];
  const nxs_storage *storage = nxs_accessed(schedule, access);
  nxs_vector_op op = {repeats ? NXS_V_BROADCAST : NXS_V_LOAD,
                      operand,
                      {NXS_NO_VALUE, NXS_NO_VALUE, NXS_NO_VALUE},
                      repeats,
                      false};
  if (nxs_width(storage->type) == p->width)
    return result(nxs_body_add(p->b, op), way_of(storage->type));
  if (!repeats || nxs_width(storage->type) != 4) return lacking;

  value x = result(nxs_body_add(p->b, op), 0);
  if (storage->space != NXS_CONSTANT || nxs_storage_bytes(storage) != 4) return x;
  uint32_t bits;
  memcpy(&bits, constants + storage->place, sizeof bits);
  int64_t number = storage->type == NXS_S32 ? (int32_t)bits : (int64_t)bits,
          half = INT64_C(1) << (8 * p->width - 1);
  x.whole = (number >= -half && number < half ? AS_SIGNED : 0) |
            (number >= 0 && number < 2 * half ? AS_UNSIGNED : 0);
  x.known = nxs_max(number, -1);
  return x;
}

int nxs_expand_packed(const nxs_schedule *schedule, const char *constants, const nxs_step *step,
                      const nxs_code *code, nxs_body *b) {
  builder p = {b, nxs_width(nxs_accessed(schedule, step->access)->type)};
  if (step->kind != &nxs_map_step || p.width > 2) return 0;
  value values[NXS_MAX_OPERANDS + NXS_MAX_FUSED_OPS];
  b->count = 0;
  b->unsupported = b->seeks_nan = b->wide = false;
  for (int t = 0; t < step->instruction_count; t++) {
    const nxs_instruction *instruction = &step->instruction[t];
    int bits = nxs_types[instruction->type].bits;
    if (!nxs_is_integer(instruction->type) || bits < 8 || bits > 32) return 0;
    value in[3] = {lacking, lacking, lacking};
    for (int i = 0; i < instruction->argument_count; i++)
      in[i] = values[instruction->argument[i]];

    values[t] = lacking;
    if (instruction->kind == NXS_APPLY) {
      values[t] = apply(&p, instruction, step->instruction[instruction->argument[0]].type, in);
    } else if (instruction->kind == NXS_READ) {
      values[t] = read_operand(&p, schedule, constants, step, instruction->access,
                               code->repeats[instruction->access]);
    } else if (bits == 8 * p.width) {
      values[t].lanes = nxs_body_add(b, (nxs_vector_op){NXS_V_STORE,
                                                        instruction->access,
                                                        {in[0].lanes, NXS_NO_VALUE, NXS_NO_VALUE},
                                                        false,
                                                        false});
    }
    if (values[t].lanes == NXS_NO_VALUE || b->unsupported) return 0;
  }
  return p.width;
}
