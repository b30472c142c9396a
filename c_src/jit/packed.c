/* The program computes in 32 bits. A packed lane has the low bits of that number, which is all that
 * a sum or a bitwise function needs. A comparison also needs to know that there are no others,
 * which the number's bounds tell. */
#include "jit/packed.h"

#include <math.h>

#include "jit/expand.h"

/* A lane is the whole number, if it is read as signed or as unsigned. */
enum { AS_SIGNED = 1, AS_UNSIGNED = 2 };

typedef struct {
  double low, high;
} bounds;

typedef struct {
  bounds is;
  int lanes;
  /* The next 16 bits of a product that is not negative, or NXS_NO_VALUE. */
  int upper;
} value;

typedef struct {
  nxs_body *b;
  int width;
} builder;

static const value lacking = {{0, 0}, NXS_NO_VALUE, NXS_NO_VALUE};

static value result(int lanes, double low, double high) {
  return (value){{low, high}, lanes, NXS_NO_VALUE};
}

static bounds range_of(int bits, bool is_signed) {
  double count = (double)(INT64_C(1) << bits), low = is_signed ? -count / 2 : 0;
  return (bounds){low, low + count - 1};
}

static bool is_signed(nxs_type type) {
  return nxs_types[type].family == NXS_SIGNED;
}

static bounds range_of_type(nxs_type type) {
  return range_of(nxs_types[type].bits, is_signed(type));
}

static bool fits(value x, bounds range) {
  return x.is.low >= range.low && x.is.high <= range.high;
}

static int whole(const builder *p, value x) {
  return (fits(x, range_of(8 * p->width, true)) ? AS_SIGNED : 0) |
         (fits(x, range_of(8 * p->width, false)) ? AS_UNSIGNED : 0);
}

static int repeated(const builder *p, uint32_t bits) {
  return nxs_bits(p->b, (uint64_t)bits * (p->width == 1 ? 0x01010101 : 0x00010001));
}

static value truth(const builder *p, int mask, bool inverted) {
  return result(nxs_binary(p->b, inverted ? NXS_V_AND_NOT : NXS_V_AND, mask, repeated(p, 1)), 0, 1);
}

static value compare(const builder *p, nxs_function function, value x, value y) {
  if (function == NXS_GREATER) return compare(p, NXS_LESS, y, x);
  if (function == NXS_GREATER_EQUAL) return compare(p, NXS_LESS_EQUAL, y, x);
  int both = whole(p, x) & whole(p, y);
  if (!both) return lacking;
  if (function == NXS_EQUAL || function == NXS_NOT_EQUAL)
    return truth(p, nxs_binary(p->b, NXS_V_EQ, x.lanes, y.lanes), function == NXS_NOT_EQUAL);

  /* x < y is the opposite of y <= x. */
  bool strict = function == NXS_LESS;
  int low = strict ? y.lanes : x.lanes, high = strict ? x.lanes : y.lanes;
  if (both & AS_SIGNED) return truth(p, nxs_binary(p->b, NXS_V_SGT, low, high), !strict);
  return truth(p, nxs_binary(p->b, NXS_V_EQ, nxs_binary(p->b, NXS_V_UMIN, low, high), low), strict);
}

/* Makes it a number of that type. */
static value wrap(const builder *p, value x, nxs_type type) {
  bounds range = range_of_type(type);
  if (x.lanes == NXS_NO_VALUE || fits(x, range)) return x;
  if (nxs_width(type) < p->width)
    x.lanes = is_signed(type)
                  ? nxs_shifted(p->b, NXS_V_ASHR_BY, nxs_shifted(p->b, NXS_V_SHL_BY, x.lanes, 8), 8)
                  : nxs_binary(p->b, NXS_V_AND, x.lanes, repeated(p, 0xFF));
  return result(x.lanes, range.low, range.high);
}

/* There are no shifts or products of bytes. */
static value shift(const builder *p, nxs_function function, value x, bounds by) {
  if (p->width == 1 || by.low != by.high || by.low < 0 || by.low > 31) return lacking;
  int count = (int)by.low;
  if (function == NXS_LEFT_SHIFT)
    return result(nxs_shifted(p->b, NXS_V_SHL_BY, x.lanes, count), ldexp(x.is.low, count),
                  ldexp(x.is.high, count));

  int lanes = NXS_NO_VALUE;
  if (whole(p, x)) {
    lanes = nxs_shifted(p->b, x.is.low < 0 ? NXS_V_ASHR_BY : NXS_V_LSHR_BY, x.lanes, count);
  } else if (x.upper != NXS_NO_VALUE && count >= 16) {
    lanes = nxs_shifted(p->b, NXS_V_LSHR_BY, x.upper, count - 16);
  } else if (x.upper != NXS_NO_VALUE) {
    int low = nxs_shifted(p->b, NXS_V_LSHR_BY, x.lanes, count);
    lanes = nxs_binary(p->b, NXS_V_OR, low, nxs_shifted(p->b, NXS_V_SHL_BY, x.upper, 16 - count));
  }
  return result(lanes, floor(ldexp(x.is.low, -count)), floor(ldexp(x.is.high, -count)));
}

static value multiply(const builder *p, value x, value y) {
  if (p->width == 1) return lacking;
  double a = x.is.low * y.is.low, b = x.is.low * y.is.high, c = x.is.high * y.is.low,
         d = x.is.high * y.is.high;
  value product = result(nxs_binary(p->b, NXS_V_MUL, x.lanes, y.lanes),
                         fmin(fmin(a, b), fmin(c, d)), fmax(fmax(a, b), fmax(c, d)));
  if (whole(p, x) & whole(p, y) & AS_UNSIGNED)
    product.upper = nxs_binary(p->b, NXS_V_UPPER_MUL, x.lanes, y.lanes);
  return product;
}

/* The result has no more bits than the longer argument. */
static value bitwise(const builder *p, nxs_vector_opcode opcode, value x, value y) {
  bounds hull = {fmin(x.is.low, y.is.low), fmax(x.is.high, y.is.high)};
  int lanes = nxs_binary(p->b, opcode, x.lanes, y.lanes), bits = 1;
  if (opcode == NXS_V_AND && (x.is.low >= 0 || y.is.low >= 0))
    return result(lanes, 0,
                  fmin(x.is.low < 0 ? hull.high : x.is.high, y.is.low < 0 ? hull.high : y.is.high));
  while (!fits((value){.is = hull}, range_of(bits, hull.low < 0)))
    bits++;
  return (value){range_of(bits, hull.low < 0), lanes, NXS_NO_VALUE};
}

static value extreme(const builder *p, bool is_max, value x, value y) {
  static const nxs_vector_opcode opcode[2][2] = {{NXS_V_UMIN, NXS_V_SMIN},
                                                 {NXS_V_UMAX, NXS_V_SMAX}};
  int both = whole(p, x) & whole(p, y);
  double (*pick)(double, double) = is_max ? fmax : fmin;
  if (!both) return lacking;
  return result(nxs_binary(p->b, opcode[is_max][both & AS_SIGNED], x.lanes, y.lanes),
                pick(x.is.low, y.is.low), pick(x.is.high, y.is.high));
}

/* The bounds may still exceed the result's type. */
static value apply(const builder *p, nxs_function function, const value *in) {
  nxs_body *b = p->b;
  value x = in[0], y = in[1];
  if (nxs_functions[function].signature == NXS_COMPARISON) return compare(p, function, x, y);
  switch (function) {
  case NXS_CONVERT:
  case NXS_BITCAST: return (value){x.is, nxs_held(b, x.lanes), x.upper};
  case NXS_ADD:
    return result(nxs_binary(b, NXS_V_ADD, x.lanes, y.lanes), x.is.low + y.is.low,
                  x.is.high + y.is.high);
  case NXS_SUBTRACT:
    return result(nxs_binary(b, NXS_V_SUB, x.lanes, y.lanes), x.is.low - y.is.high,
                  x.is.high - y.is.low);
  case NXS_NEGATE:
    return result(nxs_binary(b, NXS_V_SUB, nxs_bits(b, 0), x.lanes), -x.is.high, -x.is.low);
  case NXS_MULTIPLY: return multiply(p, x, y);
  case NXS_BITWISE_AND: return bitwise(p, NXS_V_AND, x, y);
  case NXS_BITWISE_OR: return bitwise(p, NXS_V_OR, x, y);
  case NXS_BITWISE_XOR: return bitwise(p, NXS_V_XOR, x, y);
  case NXS_LEFT_SHIFT:
  case NXS_RIGHT_SHIFT: return shift(p, function, x, y.is);
  case NXS_ABS:
    return whole(p, x) & AS_SIGNED
               ? result(nxs_unary(b, NXS_V_ABS, x.lanes), 0, fmax(-x.is.low, x.is.high))
               : lacking;
  case NXS_MAX:
  case NXS_MIN: return extreme(p, function == NXS_MAX, x, y);
  case NXS_SELECT: {
    int is_zero = nxs_with(b, NXS_V_EQ, x.lanes, 0);
    return result(nxs_ternary(b, NXS_V_SELECT, is_zero, in[2].lanes, y.lanes),
                  fmin(y.is.low, in[2].is.low), fmax(y.is.high, in[2].is.high));
  }
  default: return lacking;
  }
}

/* A wider operand is only taken if it repeats. */
static value read_operand(const builder *p, const nxs_schedule *schedule, const char *constants,
                          const nxs_step *step, int operand, bool repeats) {
  const nxs_access *access = &step->access[operand];
  nxs_type type = nxs_accessed(schedule, access)->type;
  if (nxs_width(type) > p->width && !repeats) return lacking;
  nxs_vector_op op = {.opcode = repeats ? NXS_V_BROADCAST : NXS_V_LOAD,
                      .number = operand,
                      .argument = {NXS_NO_VALUE, NXS_NO_VALUE, NXS_NO_VALUE},
                      .uniform = repeats};
  value x = {range_of_type(type), nxs_body_add(p->b, op), NXS_NO_VALUE};
  if (nxs_width(type) < p->width)
    x.lanes = nxs_unary(p->b, is_signed(type) ? NXS_V_FROM_S8 : NXS_V_FROM_U8, x.lanes);
  uint32_t bits;
  if (nxs_is_known(schedule, constants, access, &bits))
    x.is.low = x.is.high = is_signed(type) ? (double)(int32_t)bits : (double)bits;
  return x;
}

static value write_operand(const builder *p, const nxs_instruction *instruction, value x) {
  int width = nxs_width(instruction->type);
  if (width > p->width) return lacking;
  if (width < p->width) x.lanes = nxs_unary(p->b, NXS_V_TO_U8, wrap(p, x, NXS_U8).lanes);
  nxs_vector_op op = {
      NXS_V_STORE, instruction->access, {x.lanes, NXS_NO_VALUE, NXS_NO_VALUE}, false, false, 0};
  return result(nxs_body_add(p->b, op), 0, 0);
}

static bool expand(const builder *p, const nxs_schedule *schedule, const char *constants,
                   const nxs_step *step, const nxs_code *code) {
  value values[NXS_MAX_OPERANDS + NXS_MAX_FUSED_OPS];
  p->b->count = 0;
  p->b->unsupported = p->b->seeks_nan = p->b->wide = false;
  for (int t = 0; t < step->instruction_count; t++) {
    const nxs_instruction *instruction = &step->instruction[t];
    int bits = nxs_types[instruction->type].bits;
    if (!nxs_is_integer(instruction->type) || bits < 8 || bits > 32) return false;
    value in[3] = {lacking, lacking, lacking};
    for (int i = 0; i < instruction->argument_count; i++)
      in[i] = values[instruction->argument[i]];

    if (instruction->kind == NXS_APPLY) {
      values[t] = wrap(p, apply(p, instruction->function, in), instruction->type);
    } else if (instruction->kind == NXS_LOOK_UP) {
      return false;
    } else if (instruction->kind == NXS_READ) {
      values[t] = read_operand(p, schedule, constants, step, instruction->access,
                               code->repeats[instruction->access]);
    } else {
      values[t] = write_operand(p, instruction, in[0]);
    }
    if (values[t].lanes == NXS_NO_VALUE || p->b->unsupported) return false;
  }
  return true;
}

int nxs_expand_packed(const nxs_schedule *schedule, const char *constants, const nxs_step *step,
                      const nxs_code *code, nxs_body *b) {
  for (int width = 1; width <= 2 && step->kind == &nxs_map_step; width++)
    if (expand(&(builder){b, width}, schedule, constants, step, code)) return width;
  return 0;
}
