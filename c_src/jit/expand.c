/* From a fused loop's terms to machine operations. Each gives the number that its stage gives. */
#include "jit/ir.h"

enum { MAX_TERMS = NXS_MAX_OPERANDS + NXS_MAX_FUSED_OPS, F32 = 0, S32, U32, LANE_TYPES };

/* A term's lanes. For a truth value, `mask` has all ones where it holds, or if `inverted` where it
 * does not. Of the two forms, only those that are used become code. */
typedef struct {
  int lanes, mask;
  bool inverted;
} term_value;

static const nxs_vex plain[NXS_FUNCTION_COUNT][LANE_TYPES] = {
    [NXS_ADD] = {VADDPS, VPADDD, VPADDD},
    [NXS_SUBTRACT] = {VSUBPS, VPSUBD, VPSUBD},
    [NXS_MULTIPLY] = {VMULPS, VPMULLD, VPMULLD},
    [NXS_DIVIDE] = {VDIVPS},
    [NXS_MAX] = {VMAXPS, VPMAXSD, VPMAXUD},
    [NXS_MIN] = {VMINPS, VPMINSD, VPMINUD},
    [NXS_BITWISE_AND] = {0, VANDPS, VANDPS},
    [NXS_BITWISE_OR] = {0, VORPS, VORPS},
    [NXS_BITWISE_XOR] = {0, VXORPS, VXORPS},
    [NXS_LEFT_SHIFT] = {0, VPSLLVD, VPSLLVD},
    [NXS_RIGHT_SHIFT] = {0, VPSRAVD, VPSRLVD},
    [NXS_SQRT] = {VSQRTPS},
    [NXS_ABS] = {0, VPABSD},
};

static int lanes_of(nxs_type type) {
  return type == NXS_F32 ? F32 : nxs_lane_type(type) == NXS_S32 ? S32 : U32;
}

static term_value number(int lanes) {
  return (term_value){lanes, NXS_NO_VALUE, false};
}

static term_value truth(nxs_body *b, int mask, bool inverted) {
  return (term_value){nxs_binary(b, inverted ? VANDNPS : VANDPS, mask, nxs_bits(b, 1)), mask,
                      inverted};
}

static term_value compare(nxs_body *b, nxs_function function, int lanes, int x, int y) {
  if (function == NXS_GREATER) return compare(b, NXS_LESS, lanes, y, x);
  if (function == NXS_GREATER_EQUAL) return compare(b, NXS_LESS_EQUAL, lanes, y, x);
  if (lanes == F32) {
    static const int predicate[] = {CMP_EQ, CMP_NE, CMP_LT, CMP_LE};
    return truth(b, nxs_compared(b, predicate[function - NXS_EQUAL], x, y), false);
  }
  if (function == NXS_EQUAL || function == NXS_NOT_EQUAL)
    return truth(b, nxs_binary(b, VPCMPEQD, x, y), function == NXS_NOT_EQUAL);

  /* x < y is the opposite of y <= x. */
  bool strict = function == NXS_LESS;
  int low = strict ? y : x, high = strict ? x : y;
  if (lanes == S32) return truth(b, nxs_binary(b, VPCMPGTD, low, high), !strict);
  return truth(b, nxs_binary(b, VPCMPEQD, nxs_binary(b, VPMINUD, low, high), low), strict);
}

static int select_between(nxs_body *b, term_value predicate, int yes, int no) {
  if (predicate.mask == NXS_NO_VALUE)
    predicate = truth(b, nxs_binary(b, VPCMPEQD, predicate.lanes, nxs_bits(b, 0)), true);
  return predicate.inverted ? nxs_selected(b, predicate.mask, no, yes)
                            : nxs_selected(b, predicate.mask, yes, no);
}

static int wrap(nxs_body *b, int x, nxs_type type) {
  int spare = 32 - nxs_types[type].bits;
  /* Even with nothing to do, the value must not stay behind an operand that may be overwritten. */
  if (!spare) return nxs_unary(b, VLOAD, x);
  x = nxs_shifted(b, NXS_SHIFT_LEFT, x, spare);
  return nxs_shifted(b, lanes_of(type) == S32 ? NXS_SHIFT_SIGNED : NXS_SHIFT_RIGHT, x, spare);
}

/* Both halves convert exactly, so only their sum is rounded. */
static int unsigned_to_float(nxs_body *b, int x) {
  int high = nxs_unary(b, VCVTDQ2PS, nxs_shifted(b, NXS_SHIFT_RIGHT, x, 16));
  int low = nxs_unary(b, VCVTDQ2PS, nxs_binary(b, VANDPS, x, nxs_bits(b, 0xFFFF)));
  return nxs_ternary(b, VFMADD, high, nxs_float(b, 65536), low);
}

static term_value convert(nxs_body *b, term_value x, nxs_type from, nxs_type to) {
  if (!nxs_is_integer(from)) return number(NXS_NO_VALUE);
  if (x.mask != NXS_NO_VALUE && to != NXS_F32) return x;
  if (x.mask != NXS_NO_VALUE)
    return number(nxs_binary(b, x.inverted ? VANDNPS : VANDPS, x.mask, nxs_float(b, 1)));
  if (to != NXS_F32) return number(wrap(b, x.lanes, to));
  return number(from == NXS_U32 ? unsigned_to_float(b, x.lanes) : nxs_unary(b, VCVTDQ2PS, x.lanes));
}

static int float_function(nxs_body *b, nxs_function function, int x, int y) {
  enum { DOWN = 9, UP = 10 };
  switch (function) {
  case NXS_MAX:
  case NXS_MIN: {
    int extreme = nxs_binary(b, plain[function][F32], x, y);
    return nxs_selected(b, nxs_compared(b, CMP_UNORDERED, x, x), x, extreme);
  }
  case NXS_NEGATE: return nxs_binary(b, VXORPS, x, nxs_float(b, -0.0f));
  case NXS_ABS: return nxs_binary(b, VANDNPS, nxs_float(b, -0.0f), x);
  case NXS_FLOOR: return nxs_compute(b, VROUNDPS, x, NXS_NO_VALUE, NXS_NO_VALUE, DOWN);
  case NXS_CEIL: return nxs_compute(b, VROUNDPS, x, NXS_NO_VALUE, NXS_NO_VALUE, UP);
  case NXS_RSQRT: {
    int root = nxs_unary(b, VSQRTPS, x);
    return nxs_binary(b, VDIVPS, nxs_float(b, 1), root);
  }
  default: return nxs_elementary(b, function, x);
  }
}

static term_value apply(nxs_body *b, const nxs_term *term, nxs_type from, const term_value *in) {
  nxs_function function = term->function;
  int lanes = lanes_of(from), x = in[0].lanes, y = in[1].lanes;
  if (nxs_functions[function].signature == NXS_COMPARISON) return compare(b, function, lanes, x, y);
  if (function == NXS_CONVERT) return convert(b, in[0], from, term->type);
  if (function == NXS_BITCAST) return number(wrap(b, x, term->type));
  if (function == NXS_SELECT) return number(select_between(b, in[0], y, in[2].lanes));
  if (function == NXS_NEGATE && lanes != F32)
    return number(nxs_binary(b, VPSUBD, nxs_bits(b, 0), x));

  int value = lanes == F32 ? float_function(b, function, x, y) : NXS_NO_VALUE;
  if (value == NXS_NO_VALUE && plain[function][lanes])
    value = nxs_binary(b, plain[function][lanes], x, y);
  return number(value);
}

static void choose_fold(nxs_body *b, nxs_function function, nxs_type type) {
  static const uint32_t identity[NXS_COMBINERS][LANE_TYPES] = {
      [NXS_MULTIPLY] = {0, 1, 1},
      [NXS_MAX] = {0xFF800000, 0x80000000, 0},
      [NXS_MIN] = {0x7F800000, INT32_MAX, UINT32_MAX}};
  b->combine = plain[function][lanes_of(type)];
  b->identity = nxs_bits(b, identity[function][lanes_of(type)]);
  b->seeks_nan = type == NXS_F32 && function != NXS_ADD;
}

void nxs_expand(const nxs_step *step, const nxs_code *code, nxs_body *b) {
  term_value value[MAX_TERMS];
  b->count = 0;
  b->unsupported = b->seeks_nan = false;
  for (int t = 0; t < step->term_count && !b->unsupported; t++) {
    const nxs_term *term = &step->term[t];
    term_value in[3];
    for (int i = 0; i < 3; i++)
      in[i] = i < term->argument_count ? value[term->argument[i]] : number(NXS_NO_VALUE);

    nxs_body_op move = {.number = term->access,
                        .argument = {in[0].lanes, NXS_NO_VALUE, NXS_NO_VALUE}};
    if (term->kind == NXS_READ) {
      move.uniform = code->repeats[term->access];
      move.kind = move.uniform ? NXS_BODY_REPEATED : NXS_BODY_READ;
    } else if (term->kind == NXS_WRITE) {
      move.kind = code->fold && term->access == 0 ? NXS_BODY_FOLD : NXS_BODY_WRITE;
      if (move.kind == NXS_BODY_FOLD) choose_fold(b, step->function, term->type);
    }
    value[t] = term->kind == NXS_APPLY ? apply(b, term, step->term[term->argument[0]].type, in)
                                       : number(nxs_body_add(b, move));
    b->unsupported |= value[t].lanes == NXS_NO_VALUE || nxs_width(term->type) > 4 ||
                      (term->type != NXS_F32 && !nxs_is_integer(term->type));
  }
}
