/* Most ops are computed in RAX or the first vector register, and moved to their result's. */
#include "jit/x86/scalar_ops.h"

#include <string.h>

#include "kernels/loop/scalar.h"
#include "kernels/move/element.h"

enum {
  LEA = 0x8D,
  TEST = 0x85,
  MOVSXD = 0x63,
  /* Each of these two is followed by a condition. */
  CMOV = 0x0F40,
  SET = 0x0F90,
  /* The first register of these picks the instruction. */
  UNARY = 0xF7,
  SHIFT_BY_CL = 0xD3,
  SHIFT = 0xC1,
  WITH_BYTE = 0x83,
};
enum { NEGATE = 3, SHL = 4, SHR = 5, SAR = 7, AND = 4, COMPARE = 7 };
enum {
  BELOW = 2,
  NOT_BELOW,
  EQUAL,
  NOT_EQUAL,
  NOT_ABOVE,
  ABOVE,
  LESS = 12,
  NOT_LESS,
  NOT_GREATER,
  GREATER
};

static const int integer_opcodes[NXS_FUNCTION_COUNT] = {
    [NXS_ADD] = ADD_FROM,     [NXS_SUBTRACT] = 0x2B,   [NXS_MULTIPLY] = 0x0FAF,
    [NXS_BITWISE_AND] = 0x23, [NXS_BITWISE_OR] = 0x0B, [NXS_BITWISE_XOR] = 0x33};

/* Unsigned, then signed. A maximum or minimum takes its second operand if that holds. */
static const int conditions[NXS_FUNCTION_COUNT][2] = {
    [NXS_EQUAL] = {EQUAL, EQUAL},     [NXS_NOT_EQUAL] = {NOT_EQUAL, NOT_EQUAL},
    [NXS_LESS] = {BELOW, LESS},       [NXS_LESS_EQUAL] = {NOT_ABOVE, NOT_GREATER},
    [NXS_GREATER] = {ABOVE, GREATER}, [NXS_GREATER_EQUAL] = {NOT_BELOW, NOT_LESS},
    [NXS_MAX] = {BELOW, LESS},        [NXS_MIN] = {ABOVE, GREATER}};

/* The packed instruction, which `on_one` makes a scalar one, and its immediate. */
static const int float_instructions[NXS_FUNCTION_COUNT][2] = {
    [NXS_ADD] = {VADDPS},
    [NXS_SUBTRACT] = {VSUBPS},
    [NXS_MULTIPLY] = {VMULPS},
    [NXS_DIVIDE] = {VDIVPS},
    [NXS_MAX] = {VMAXPS},
    [NXS_MIN] = {VMINPS},
    [NXS_SQRT] = {VSQRTPS},
    [NXS_NEGATE] = {VXORPS},
    [NXS_ABS] = {VANDNPS},
    [NXS_EQUAL] = {VCMPPS, CMP_EQ},
    [NXS_NOT_EQUAL] = {VCMPPS, CMP_NE},
    [NXS_LESS] = {VCMPPS, CMP_LT},
    [NXS_LESS_EQUAL] = {VCMPPS, CMP_LE},
    [NXS_GREATER] = {VCMPPS, 0x1E},
    [NXS_GREATER_EQUAL] = {VCMPPS, 0x1D},
    [NXS_FLOOR] = {NXS_VEX(1, 3, 0x0A), 9},
    [NXS_CEIL] = {NXS_VEX(1, 3, 0x0A), 10}};

static int on_one(int packed, int bytes) {
  return packed | NXS_VEX(bytes == 4 ? 2 : 3, 0, 0);
}

static void integers(nxs_scalar_writer *w, int opcode, int bytes, int first, int second) {
  nxs_x86_scalar(w->a, opcode, bytes, first, nxs_x86_register(second));
}

static void with_byte(nxs_scalar_writer *w, int opcode, int bytes, int which, int reg, int byte) {
  integers(w, opcode, bytes, which, reg);
  NXS_X86_BYTES(w->a, (uint8_t)byte);
}

static void floats(nxs_scalar_writer *w, int instruction, int to, int first, int second,
                   int immediate) {
  nxs_x86_short_vector(w->a, instruction, false, to, first, nxs_x86_register(second));
  if (immediate >= 0) NXS_X86_BYTES(w->a, (uint8_t)immediate);
}

/* The sign of the second vector register picks `yes`. */
static void blend(nxs_scalar_writer *w, int bytes, int yes, int no) {
  floats(w, VBLENDVPS + (bytes == 8), XMM, no, yes, 1 << 4);
}

static int float_op(nxs_scalar_writer *w, const nxs_scalar_op *op, nxs_function f, int bytes) {
  int instruction = float_instructions[f][0], immediate = float_instructions[f][1];
  int a = nxs_fetch_scalar(w, op->operand[1], bytes, true);
  int b = nxs_functions[f].arity > 1 ? nxs_fetch_scalar(w, op->operand[2], bytes, true) : a;
  if (f == NXS_NEGATE || f == NXS_ABS) {
    nxs_place sign = {NXS_LITERAL, NXS_TEMPORARY, bytes == 4 ? INT32_MIN : INT64_MIN};
    floats(w, instruction, XMM, nxs_fetch_scalar(w, sign, bytes, true), a, -1);
  } else if (f == NXS_FLOOR || f == NXS_CEIL) {
    floats(w, instruction + (bytes == 8), XMM, a, a, immediate);
  } else {
    floats(w, on_one(instruction, bytes), XMM, a, b, instruction == VCMPPS ? immediate : -1);
  }
  if (f == NXS_MAX || f == NXS_MIN) {
    floats(w, on_one(VCMPPS, bytes), XMM + 1, a, a, CMP_UNORDERED);
    blend(w, bytes, a, XMM);
  }
  if (instruction != VCMPPS) return XMM;
  nxs_x86_load(w->a, 4, RAX, nxs_x86_register(XMM));
  with_byte(w, WITH_BYTE, 4, AND, RAX, 1);
  return RAX;
}

/* By the width or more, every bit is shifted out. */
static void shift(nxs_scalar_writer *w, int which, int bytes, int amount) {
  nxs_x86_load(w->a, bytes, RCX, nxs_x86_register(amount));
  nxs_x86_set(w->a, RDX, which == SAR ? UINT32_MAX : 0);
  with_byte(w, WITH_BYTE, bytes, COMPARE, RCX, 8 * bytes);
  integers(w, CMOV + NOT_BELOW, bytes, which == SAR ? RCX : RAX, RDX);
  integers(w, SHIFT_BY_CL, bytes, which, RAX);
}

static int integer_op(nxs_scalar_writer *w, const nxs_scalar_op *op, nxs_function f, int bytes) {
  bool is_signed = nxs_types[op->type].family == NXS_SIGNED;
  int a = nxs_fetch_scalar(w, op->operand[1], bytes, false);
  int b = nxs_functions[f].arity > 1 ? nxs_fetch_scalar(w, op->operand[2], bytes, false) : a;
  if (nxs_functions[f].signature == NXS_COMPARISON) {
    nxs_x86_set(w->a, RAX, 0);
    integers(w, CMP_WITH, bytes, a, b);
    integers(w, SET + conditions[f][is_signed], 1, 0, RAX);
    return RAX;
  }
  integers(w, MOV_FROM, bytes, RAX, a);
  if (integer_opcodes[f]) integers(w, integer_opcodes[f], bytes, RAX, b);
  if (f == NXS_NEGATE || f == NXS_ABS) integers(w, UNARY, bytes, NEGATE, RAX);
  if (f == NXS_ABS) integers(w, CMOV + LESS, bytes, RAX, a);
  if (f == NXS_LEFT_SHIFT || f == NXS_RIGHT_SHIFT)
    shift(w, f == NXS_LEFT_SHIFT ? SHL : is_signed ? SAR : SHR, bytes, b);
  if (f == NXS_MAX || f == NXS_MIN) {
    integers(w, CMP_WITH, bytes, RAX, b);
    integers(w, CMOV + conditions[f][is_signed], bytes, RAX, b);
  }
  return RAX;
}

static bool holds_float(const nxs_scalar_writer *w, nxs_place place) {
  if (place.storage == NXS_TEMPORARY) return nxs_in_vector(w, place);
  nxs_type type = w->schedule->storages.at[place.storage].type;
  return type == NXS_F32 || type == NXS_F64;
}

static int select_op(nxs_scalar_writer *w, const nxs_scalar_op *op, int bytes) {
  bool vector = holds_float(w, op->operand[2]) || holds_float(w, op->operand[3]);
  int predicate = nxs_fetch_scalar(w, op->operand[1], bytes, false);
  int yes = nxs_fetch_scalar(w, op->operand[2], bytes, vector);
  int no = nxs_fetch_scalar(w, op->operand[3], bytes, vector);
  if (!vector) {
    integers(w, MOV_FROM, bytes, RAX, no);
    integers(w, TEST, bytes, predicate, predicate);
    integers(w, CMOV + NOT_EQUAL, bytes, RAX, yes);
    return RAX;
  }
  /* A predicate came from a u8, so it is negative once negated unless it is 0. */
  integers(w, MOV_FROM, bytes, RAX, predicate);
  integers(w, UNARY, bytes, NEGATE, RAX);
  nxs_x86_load(w->a, bytes, XMM + 1, nxs_x86_register(RAX));
  blend(w, bytes, yes, no);
  return XMM;
}

static int conversion(nxs_scalar_writer *w, const nxs_scalar_op *op, nxs_type from, nxs_type to) {
  enum { BETWEEN_FLOATS = NXS_VEX(0, 1, 0x5A), FROM_INTEGER = NXS_VEX(0, 1, 0x2A) };
  int a = nxs_fetch_scalar(w, op->operand[1], nxs_width(from), !nxs_is_integer(from));
  if (!nxs_is_integer(from)) {
    floats(w, on_one(BETWEEN_FLOATS, nxs_width(from)), XMM, a, a, -1);
  } else if (!nxs_is_integer(to)) {
    floats(w, VXORPS, XMM, XMM, XMM, -1);
    nxs_x86_short_vector(w->a, on_one(FROM_INTEGER, nxs_width(to)), from != NXS_S32, XMM, XMM,
                         nxs_x86_register(a));
  } else {
    integers(w, from == NXS_S32 ? MOVSXD : MOV_FROM, from == NXS_S32 ? 8 : 4, RAX, a);
  }
  return nxs_is_integer(to) ? RAX : XMM;
}

/* Extends the low `bits` of a register as `type` does. */
static int extend(nxs_scalar_writer *w, int from, int bits, nxs_type type) {
  integers(w, MOV_FROM, 4, RAX, from);
  with_byte(w, SHIFT, 4, SHL, RAX, 32 - bits);
  with_byte(w, SHIFT, 4, nxs_types[type].family == NXS_SIGNED ? SAR : SHR, RAX, 32 - bits);
  return RAX;
}

static nxs_x86_operand indexed(nxs_scalar_writer *w, nxs_place table, int offset, int bytes) {
  nxs_x86_operand at = nxs_memory_of(w, table);
  integers(w, MOV_FROM, 8, RCX, offset);
  at.scale = bytes;
  return at;
}

static bool is_float(nxs_type type) {
  return type == NXS_F32 || type == NXS_F64;
}

static void store_indexed(nxs_scalar_writer *w, const nxs_scalar_op *op) {
  int bytes = nxs_width(op->type);
  int value = nxs_fetch_scalar(w, op->operand[1], bytes, is_float(op->type));
  int offset = nxs_fetch_scalar(w, op->operand[2], 8, false);
  int in_range = nxs_fetch_scalar(w, op->operand[3], 8, false);
  integers(w, TEST, 8, in_range, in_range);
  int skip = nxs_x86_jump(w->a, IF_ZERO, 0);
  nxs_x86_store(w->a, bytes, value, indexed(w, op->operand[0], offset, bytes));
  nxs_x86_land(w->a, skip);
  nxs_forget_storage(w, op->operand[0].storage);
}

/* Each of these returns the register with the result, or -1 if the op is not one of its own. */
static int as_move(nxs_scalar_writer *w, const nxs_scalar_op *op, int *bytes) {
  nxs_place from = op->operand[1];
  if (op->run == nxs_load_indexed) {
    int to = is_float(op->type) ? XMM : RAX;
    nxs_x86_load(w->a, *bytes, to,
                 indexed(w, from, nxs_fetch_scalar(w, op->operand[2], 8, false), *bytes));
    return to;
  }
  if (op->run == nxs_store_element)
    return nxs_fetch_scalar(w, from, (int)nxs_max(4, *bytes), is_float(op->type));
  int width = *bytes;
  *bytes = nxs_width(nxs_lane_type(op->type));
  if (op->run == w->schedule->isa->converts->wrap)
    return extend(w, nxs_fetch_scalar(w, from, 4, false), nxs_types[op->type].bits, op->type);
  if (op->run != nxs_load_narrow) return -1;
  int reg = nxs_fetch_scalar(w, from, width, false);
  return nxs_types[op->type].family == NXS_SIGNED ? extend(w, reg, 8 * width, op->type) : reg;
}

/* Floats become integers, and u64s floats, by rules that no instruction has. */
static int as_conversion(nxs_scalar_writer *w, const nxs_scalar_op *op, int *bytes) {
  const nxs_isa *isa = w->schedule->isa;
  for (nxs_type from = 0; from <= NXS_U64; from++)
    for (nxs_type to = 0; to <= NXS_U64; to++) {
      if (op->run != isa->converts->convert[from][to] &&
          (to != NXS_F32 || op->run != isa->interpreter->single[NXS_CONVERT][from]))
        continue;
      if (nxs_is_integer(to) ? !nxs_is_integer(from) : from == NXS_U64) return -1;
      *bytes = nxs_width(to);
      return conversion(w, op, from, to);
    }
  return -1;
}

static int as_function(nxs_scalar_writer *w, const nxs_scalar_op *op, int bytes) {
  for (nxs_function f = 0; f < NXS_FUNCTION_COUNT && op->type <= NXS_U64; f++) {
    if (op->run != w->schedule->isa->interpreter->single[f][op->type]) continue;
    if (f == NXS_SELECT) return select_op(w, op, bytes);
    if (is_float(op->type)) return float_instructions[f][0] ? float_op(w, op, f, bytes) : -1;
    if (integer_opcodes[f] || conditions[f][0] || f == NXS_NEGATE || f == NXS_ABS ||
        f == NXS_LEFT_SHIFT || f == NXS_RIGHT_SHIFT)
      return integer_op(w, op, f, bytes);
  }
  return -1;
}

/* Arithmetic on floats is one instruction, which can name its result's register. */
static bool write_arithmetic(nxs_scalar_writer *w, const nxs_scalar_op *op) {
  static const nxs_function functions[] = {NXS_ADD, NXS_SUBTRACT, NXS_MULTIPLY, NXS_DIVIDE};
  for (int i = 0, bytes = nxs_width(op->type); i < 4 && is_float(op->type); i++) {
    if (op->run != w->schedule->isa->interpreter->single[functions[i]][op->type]) continue;
    int a = nxs_fetch_scalar(w, op->operand[1], bytes, true);
    int b = nxs_fetch_scalar(w, op->operand[2], bytes, true);
    int result = nxs_start_scalar(w, op->operand[0], bytes, true);
    floats(w, on_one(float_instructions[functions[i]][0], bytes), result, a, b, -1);
    nxs_finish_scalar(w, result);
    return true;
  }
  return false;
}

static void call(nxs_scalar_writer *w, const nxs_scalar_op *op) {
  /* RDX is last, since an address may pass through it. */
  static const struct {
    int operand;
    nxs_register reg;
  } arguments[] = {{0, RDI}, {1, RSI}, {3, RCX}, {2, RDX}};
  uint64_t function;
  memcpy(&function, &op->run, sizeof function);
  nxs_before_call(w);
  for (int i = 0; i < 4; i++) {
    const nxs_place *place = &op->operand[arguments[i].operand];
    if (place->base == NXS_LITERAL) {
      nxs_x86_set(w->a, arguments[i].reg, (uintptr_t)&place->offset);
    } else {
      nxs_x86_scalar(w->a, LEA, 8, arguments[i].reg, nxs_memory_of(w, *place));
    }
  }
  nxs_x86_set(w->a, R8, 1);
  nxs_x86_set(w->a, R9, op->type);
  nxs_x86_set(w->a, RAX, function);
  NXS_X86_BYTES(w->a, 0xFF, 0xD0); /* call rax */
}

void nxs_write_scalar_op(nxs_scalar_writer *w, const nxs_scalar_op *op) {
  if (op->run == nxs_store_indexed) {
    store_indexed(w, op);
    return;
  }
  if (write_arithmetic(w, op)) return;
  int bytes = nxs_width(op->type), result = as_move(w, op, &bytes);
  if (result < 0) result = as_conversion(w, op, &bytes);
  if (result < 0) result = as_function(w, op, bytes);
  if (result < 0) call(w, op);
  if (result >= 0) nxs_set_scalar(w, op->operand[0], bytes, result);
}
