/* Arithmetic works in its result's register. Other ops are computed in RAX or the first vector
 * register, and moved there. */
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
enum { BETWEEN_FLOATS = NXS_VEX(0, 1, 0x5A), FROM_INTEGER = NXS_VEX(0, 1, 0x2A) };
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
    nxs_place sign = {NXS_LITERAL, 0, NXS_TEMPORARY, bytes == 4 ? INT32_MIN : INT64_MIN};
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
  w->in_rdx = 0;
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
  if (f == NXS_NEGATE || f == NXS_ABS) integers(w, UNARY, bytes, NEGATE, RAX);
  if (f == NXS_ABS) integers(w, CMOV + LESS, bytes, RAX, a);
  if (f == NXS_LEFT_SHIFT || f == NXS_RIGHT_SHIFT)
    shift(w, f == NXS_LEFT_SHIFT ? SHL : is_signed ? SAR : SHR, bytes, b);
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

static nxs_x86_operand indexed(nxs_scalar_writer *w, nxs_place table, int offset, nxs_type type) {
  nxs_x86_operand at = nxs_memory_of(w, table);
  at.scale = nxs_width(type);
  at.index = offset;
  return at;
}

static bool is_float(nxs_type type) {
  return type == NXS_F32 || type == NXS_F64;
}

static int bytes_of(const nxs_scalar_op *op) {
  return nxs_width(op->type) * op->lanes;
}

static bool is_repeated(const nxs_scalar_op *op, int operand) {
  return op->lanes > 1 && !op->operand[operand].step;
}

/* Returns a register with an operand of the op's type. One that all lanes share is spread over one
 * of the first three. */
static int lanes_of(nxs_scalar_writer *w, const nxs_scalar_op *op, int operand) {
  enum { SPREAD_F32 = NXS_VEX(1, 2, 0x18), SPREAD_F64 = NXS_VEX(3, 1, 0x12) };
  nxs_place place = op->operand[operand];
  if (!is_repeated(op, operand))
    return nxs_fetch_scalar(w, place, bytes_of(op), is_float(op->type));
  int width = nxs_width(op->type), to = XMM + operand % 3;
  nxs_x86_operand from = nxs_only_in_memory(w, place, width)
                             ? nxs_memory_of(w, place)
                             : nxs_x86_register(nxs_fetch_scalar(w, place, width, true));
  nxs_x86_short_vector(w->a, width == 4 ? SPREAD_F32 : SPREAD_F64, false, to, 0, from);
  return to;
}

static void load_indexed(nxs_scalar_writer *w, const nxs_scalar_op *op) {
  int offset = nxs_fetch_scalar(w, op->operand[2], 8, false);
  nxs_settle_storage(w, op->operand[1].storage, false);
  int result = nxs_start_result(w, bytes_of(op), is_float(op->type), -1);
  nxs_x86_load(w->a, bytes_of(op), result, indexed(w, op->operand[1], offset, op->type));
}

/* A literal says that the window is in range. */
static void store_indexed(nxs_scalar_writer *w, const nxs_scalar_op *op) {
  int value = lanes_of(w, op, 1), offset = nxs_fetch_scalar(w, op->operand[2], 8, false);
  bool checks = op->operand[3].base != NXS_LITERAL;
  int in_range = checks ? nxs_fetch_scalar(w, op->operand[3], 8, false) : -1;
  nxs_settle_storage(w, op->operand[0].storage, true);
  nxs_x86_operand to = indexed(w, op->operand[0], offset, op->type);
  if (checks) integers(w, TEST, 8, in_range, in_range);
  int skip = checks ? nxs_x86_jump(w->a, IF_ZERO, 0) : 0;
  nxs_x86_store(w->a, bytes_of(op), value, to);
  if (checks) nxs_x86_land(w->a, skip);
}

/* Each of these returns the register with the result, or -1 if the op is not one of its own. */
static int as_move(nxs_scalar_writer *w, const nxs_scalar_op *op, int *bytes) {
  nxs_place from = op->operand[1];
  if (op->lanes > 1) return lanes_of(w, op, 1);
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

/* Returns NXS_FUNCTION_COUNT if the op is no function of the interpreter's. */
static nxs_function function_of(const nxs_scalar_writer *w, const nxs_scalar_op *op) {
  for (nxs_function f = 0; f < NXS_FUNCTION_COUNT && op->type <= NXS_U64; f++)
    if (op->run == w->schedule->isa->interpreter->single[f][op->type]) return f;
  return NXS_FUNCTION_COUNT;
}

static int as_function(nxs_scalar_writer *w, const nxs_scalar_op *op, nxs_function f, int bytes) {
  if (f == NXS_FUNCTION_COUNT) return -1;
  if (f == NXS_SELECT) return select_op(w, op, bytes);
  if (is_float(op->type)) return float_instructions[f][0] ? float_op(w, op, f, bytes) : -1;
  bool has_code = conditions[f][0] || f == NXS_NEGATE || f == NXS_ABS || f == NXS_LEFT_SHIFT ||
                  f == NXS_RIGHT_SHIFT;
  return has_code ? integer_op(w, op, f, bytes) : -1;
}

static bool is_arithmetic(nxs_function f, nxs_type type) {
  if (is_float(type))
    return f == NXS_ADD || f == NXS_SUBTRACT || f == NXS_MULTIPLY || f == NXS_DIVIDE;
  return f < NXS_FUNCTION_COUNT && (integer_opcodes[f] || f == NXS_MAX || f == NXS_MIN);
}

/* The second operand may stay in memory. All but the plain instructions on floats overwrite a
 * register, which starts as `kept`. */
static void write_arithmetic(nxs_scalar_writer *w, const nxs_scalar_op *op, nxs_function f) {
  enum { MULTIPLY_ADD = VFMADD + NXS_OVER_TERM };
  int bytes = bytes_of(op);
  bool vector = is_float(op->type), fused = op->run == nxs_multiply_add;
  int a = lanes_of(w, op, 1), kept = fused ? lanes_of(w, op, 3) : a;
  bool in_memory = !is_repeated(op, 2) && nxs_only_in_memory(w, op->operand[2], bytes);
  int b = in_memory ? -1 : lanes_of(w, op, 2), result = nxs_start_result(w, bytes, vector, kept);
  nxs_x86_operand second = in_memory ? nxs_memory_of(w, op->operand[2]) : nxs_x86_register(b);
  if (vector && !fused) {
    int packed = float_instructions[f][0], on_lanes = packed | NXS_VEX(op->type == NXS_F64, 0, 0);
    nxs_x86_short_vector(w->a, op->lanes > 1 ? on_lanes : on_one(packed, bytes), false, result, a,
                         second);
    return;
  }

  int to = result == kept || (result != a && result != b) ? result : vector ? XMM : RAX;
  if (to != kept) nxs_x86_load(w->a, bytes, to, nxs_x86_register(kept));
  if (fused) {
    nxs_x86_short_vector(w->a, MULTIPLY_ADD + (op->lanes == 1), true, to, a, second);
  } else if (integer_opcodes[f]) {
    nxs_x86_scalar(w->a, integer_opcodes[f], bytes, to, second);
  } else {
    nxs_x86_scalar(w->a, CMP_WITH, bytes, to, second);
    nxs_x86_scalar(w->a, CMOV + conditions[f][nxs_types[op->type].family == NXS_SIGNED], bytes, to,
                   second);
  }
  if (to != result) nxs_x86_load(w->a, bytes, result, nxs_x86_register(to));
}

static void call_address(nxs_scalar_writer *w, const void *pointer) {
  uint64_t address;
  memcpy(&address, pointer, sizeof address);
  nxs_x86_set(w->a, RAX, address);
  NXS_X86_BYTES(w->a, 0xFF, 0xD0); /* call rax */
  w->in_rdx = 0;
}

/* In a chain of such functions, a way through memory would add a third to each. */
static int as_library_call(nxs_scalar_writer *w, const nxs_scalar_op *op) {
  nxs_real_fn *function = nxs_library_function(op->run);
  if (!function) return -1;
  conversion(w, op, NXS_F32, NXS_F64);
  nxs_before_call(w);
  call_address(w, (const void *)&function);
  floats(w, on_one(BETWEEN_FLOATS, 8), XMM, XMM, XMM, -1);
  return XMM;
}

static void call(nxs_scalar_writer *w, const nxs_scalar_op *op) {
  /* RDX is last, since an address may pass through it. */
  static const struct {
    int operand;
    nxs_register reg;
  } arguments[] = {{0, RDI}, {1, RSI}, {3, RCX}, {2, RDX}};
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
  call_address(w, (const void *)&op->run);
}

void nxs_write_scalar_op(nxs_scalar_writer *w, const nxs_scalar_op *op) {
  nxs_function f = op->run == nxs_multiply_add ? NXS_ADD : function_of(w, op);
  if (op->run == nxs_store_indexed) {
    store_indexed(w, op);
  } else if (op->run == nxs_load_indexed) {
    load_indexed(w, op);
  } else if (is_arithmetic(f, op->type)) {
    write_arithmetic(w, op, f);
  } else {
    int bytes = bytes_of(op), result = as_move(w, op, &bytes);
    if (result < 0) result = as_conversion(w, op, &bytes);
    if (result < 0) result = as_function(w, op, f, bytes);
    if (result < 0) result = as_library_call(w, op);
    if (result < 0) call(w, op);
    if (result >= 0) nxs_set_result_from(w, bytes, result);
  }
}
