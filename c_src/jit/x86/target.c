/* The vector operations as instructions of AVX2 and AVX-512. */
#include "jit/target.h"

#include <string.h>

#include "jit/pixels.h"
#include "jit/strides.h"
#include "jit/x86/frame.h"

enum { NONE = -1, ROUND_TO_EVEN = 0, ROUND_DOWN = 9, ROUND_UP = 10 };

static const struct {
  enum { UNARY, BINARY, MULTIPLY_ADD, SHIFT, SELECT, BACKWARD, NARROW, BLOCKS } form;
  nxs_vex instruction;
  /* Or the nxs_shift, the width to narrow to, or the first block. */
  int immediate;
  /* For wide lanes, if that is another. */
  nxs_vex wide;
} encodings[NXS_V_COUNT] = {
    [NXS_V_MOVE] = {UNARY, VLOAD, NONE, 0},
    [NXS_V_SQRT] = {UNARY, VSQRTPS, NONE, NXS_ON_F64(VSQRTPS)},
    [NXS_V_FLOOR] = {UNARY, VROUNDPS, ROUND_DOWN, VROUNDPD},
    [NXS_V_CEIL] = {UNARY, VROUNDPS, ROUND_UP, VROUNDPD},
    [NXS_V_ABS] = {UNARY, VPABSD, NONE, VPABSQ},
    [NXS_V_SIGNED_TO_FLOAT] = {UNARY, VCVTDQ2PS, NONE, VCVTDQ2PD},
    [NXS_V_FLOAT_TO_SIGNED] = {UNARY, VCVTTPS2DQ, NONE, 0},
    [NXS_V_AND] = {BINARY, VANDPS, NONE, 0},
    [NXS_V_AND_NOT] = {BINARY, VANDNPS, NONE, 0},
    [NXS_V_OR] = {BINARY, VORPS, NONE, 0},
    [NXS_V_XOR] = {BINARY, VXORPS, NONE, 0},
    [NXS_V_FADD] = {BINARY, VADDPS, NONE, NXS_ON_F64(VADDPS)},
    [NXS_V_FSUB] = {BINARY, VSUBPS, NONE, NXS_ON_F64(VSUBPS)},
    [NXS_V_FMUL] = {BINARY, VMULPS, NONE, NXS_ON_F64(VMULPS)},
    [NXS_V_FDIV] = {BINARY, VDIVPS, NONE, NXS_ON_F64(VDIVPS)},
    [NXS_V_FMIN] = {BINARY, VMINPS, NONE, NXS_ON_F64(VMINPS)},
    [NXS_V_FMAX] = {BINARY, VMAXPS, NONE, NXS_ON_F64(VMAXPS)},
    [NXS_V_ADD] = {BINARY, VPADDD, NONE, VPADDQ},
    [NXS_V_SUB] = {BINARY, VPSUBD, NONE, VPSUBQ},
    [NXS_V_MUL] = {BINARY, VPMULLD, NONE, NXS_ON_LONGS(VPMULLD)},
    [NXS_V_SMIN] = {BINARY, VPMINSD, NONE, NXS_ON_LONGS(VPMINSD)},
    [NXS_V_SMAX] = {BINARY, VPMAXSD, NONE, NXS_ON_LONGS(VPMAXSD)},
    [NXS_V_UMIN] = {BINARY, VPMINUD, NONE, NXS_ON_LONGS(VPMINUD)},
    [NXS_V_UMAX] = {BINARY, VPMAXUD, NONE, NXS_ON_LONGS(VPMAXUD)},
    [NXS_V_SHL] = {BINARY, VPSLLVD, NONE, VPSLLVQ},
    [NXS_V_LSHR] = {BINARY, VPSRLVD, NONE, VPSRLVQ},
    [NXS_V_ASHR] = {BINARY, VPSRAVD, NONE, NXS_ON_LONGS(VPSRAVD)},
    [NXS_V_EQ] = {BINARY, VPCMPEQD, NONE, VPCMPEQQ},
    [NXS_V_SGT] = {BINARY, VPCMPGTD, NONE, VPCMPGTQ},
    [NXS_V_FEQ] = {BINARY, VCMPPS, CMP_EQ, NXS_ON_F64(VCMPPS)},
    [NXS_V_FNE] = {BINARY, VCMPPS, CMP_NE, NXS_ON_F64(VCMPPS)},
    [NXS_V_FLT] = {BINARY, VCMPPS, CMP_LT, NXS_ON_F64(VCMPPS)},
    [NXS_V_FLE] = {BINARY, VCMPPS, CMP_LE, NXS_ON_F64(VCMPPS)},
    [NXS_V_UNORDERED] = {BINARY, VCMPPS, CMP_UNORDERED, NXS_ON_F64(VCMPPS)},
    [NXS_V_FMA] = {MULTIPLY_ADD, VFMADD, NONE, NXS_ON_F64(VFMADD)},
    [NXS_V_FMS] = {MULTIPLY_ADD, VFMSUB, NONE, NXS_ON_F64(VFMSUB)},
    [NXS_V_FNMA] = {MULTIPLY_ADD, VFNMADD, NONE, NXS_ON_F64(VFNMADD)},
    [NXS_V_SHL_BY] = {SHIFT, VPSHIFTD, NXS_SHIFT_LEFT, VPSHIFTQ},
    [NXS_V_LSHR_BY] = {SHIFT, VPSHIFTD, NXS_SHIFT_RIGHT, VPSHIFTQ},
    [NXS_V_ASHR_BY] = {SHIFT, VPSHIFTD, NXS_SHIFT_SIGNED, 0},
    [NXS_V_LONG_MUL] = {BINARY, VPMULUDQ, NONE, 0},
    [NXS_V_UPPER_MUL] = {BINARY, VPMULHUW, NONE, 0},
    [NXS_V_BYTE_DISTANCES] = {BINARY, VPSADBW, NONE, 0},
    [NXS_V_TO_F64] = {UNARY, VCVTPS2PD, NONE, 0},
    [NXS_V_TO_F32] = {UNARY, VCVTPD2PS, NONE, 0},
    [NXS_V_SIGNED_TO_64] = {UNARY, VPMOVSXDQ, NONE, 0},
    [NXS_V_UNSIGNED_TO_64] = {UNARY, VPMOVZXDQ, NONE, 0},
    [NXS_V_FROM_U8] = {UNARY, VPMOVZXBD, NONE, 0},
    [NXS_V_FROM_S8] = {UNARY, VPMOVSXBD, NONE, 0},
    [NXS_V_FROM_U16] = {UNARY, VPMOVZXWD, NONE, 0},
    [NXS_V_FROM_S16] = {UNARY, VPMOVSXWD, NONE, 0},
    [NXS_V_FROM_F16] = {UNARY, VCVTPH2PS, NONE, 0},
    [NXS_V_TO_F16] = {BACKWARD, VCVTPS2PH, ROUND_TO_EVEN, 0},
    [NXS_V_FROM_64] = {NARROW, 0, 4, 0},
    [NXS_V_TO_U16] = {NARROW, 0, 2, 0},
    [NXS_V_TO_U8] = {NARROW, 0, 1, 0},
    [NXS_V_EVEN_BLOCKS] = {BLOCKS, 0, 0, 0},
    [NXS_V_ODD_BLOCKS] = {BLOCKS, 0, 1, 0},
    [NXS_V_EVEN_LANES] = {BINARY, VUNPCKLPD, NONE, 0},
    [NXS_V_ODD_LANES] = {BINARY, VUNPCKHPD, NONE, 0},
    [NXS_V_SELECT] = {SELECT, 0, NONE, 0},
};

/* Those that differ for packed lanes, of one byte and of two. */
static const nxs_vex packed[NXS_V_COUNT][2] = {
    [NXS_V_ADD] = {VPADDB, VPADDW},    [NXS_V_SUB] = {VPSUBB, VPSUBW},
    [NXS_V_MUL] = {0, VPMULLW},        [NXS_V_ABS] = {VPABSB, VPABSW},
    [NXS_V_SMIN] = {VPMINSB, VPMINSW}, [NXS_V_SMAX] = {VPMAXSB, VPMAXSW},
    [NXS_V_UMIN] = {VPMINUB, VPMINUW}, [NXS_V_UMAX] = {VPMAXUB, VPMAXUW},
    [NXS_V_EQ] = {VPCMPEQB, VPCMPEQW}, [NXS_V_SGT] = {VPCMPGTB, VPCMPGTW},
    [NXS_V_SHL_BY] = {0, VPSHIFTW},    [NXS_V_LSHR_BY] = {0, VPSHIFTW},
    [NXS_V_ASHR_BY] = {0, VPSHIFTW},   [NXS_V_FROM_U8] = {0, VPMOVZXBW},
    [NXS_V_FROM_S8] = {0, VPMOVSXBW},
};

static void multiply_add(nxs_assembly *a, nxs_vex instruction, int to, const int *reg) {
  if (to == reg[0] || to == reg[1]) {
    nxs_x86_vectors(a, instruction, to, reg[to == reg[0]], reg[2]);
    return;
  }
  if (to != reg[2]) nxs_x86_vectors(a, VLOAD, to, 0, reg[2]);
  nxs_x86_vectors(a, instruction + NXS_OVER_TERM, to, reg[0], reg[1]);
}

void nxs_emit_compute(nxs_assembly *a, nxs_vector_opcode opcode, bool wide, int to, const int *from,
                      int number) {
  nxs_vex instruction =
      wide && encodings[opcode].wide ? encodings[opcode].wide : encodings[opcode].instruction;
  if (a->packed_width && packed[opcode][a->packed_width - 1])
    instruction = packed[opcode][a->packed_width - 1];
  int immediate = encodings[opcode].immediate;
  switch (encodings[opcode].form) {
  case UNARY: nxs_x86_compute(a, instruction, to, 0, from[0], immediate); break;
  case BINARY: nxs_x86_compute(a, instruction, to, from[0], from[1], immediate); break;
  case MULTIPLY_ADD: multiply_add(a, instruction, to, from); break;
  case SHIFT: nxs_x86_compute(a, instruction, immediate, to, from[0], number); break;
  case BACKWARD: nxs_x86_compute(a, instruction, from[0], 0, to, immediate); break;
  case NARROW: nxs_x86_narrow(a, to, from[0], immediate); break;
  case BLOCKS: nxs_x86_blocks(a, to, from[0], from[1], immediate); break;
  case SELECT: nxs_x86_select(a, to, from[0], from[1], from[2]); break;
  }
}

uint32_t nxs_vector_registers(const nxs_assembly *a) {
  return a->vector_bytes == NXS_WIDEST_VECTOR ? UINT32_MAX : UINT16_MAX;
}

void nxs_emit_round_start(nxs_assembly *a, bool masked) {
  a->pointed = NONE;
  if (masked) nxs_x86_load_mask(a, NXS_IN_FRAME(row.mask));
}

void nxs_emit_constant(nxs_assembly *a, int to, const nxs_body *body, int value) {
  nxs_x86_broadcast(a, to, (nxs_memory_at){RSI, 8 * nxs_constant_index(body, value), 0},
                    body->op[value].wide ? 8 : 4);
}

static nxs_register row_of(nxs_assembly *a, int64_t operand) {
  if (a->row[operand] == RDX && a->pointed != operand) {
    nxs_x86_integer(a, MOV_FROM, RDX, nxs_row_in_frame(a->code, operand));
    a->pointed = operand;
  }
  return a->row[operand];
}

void nxs_emit_broadcast(nxs_assembly *a, int to, int64_t operand, int half) {
  int width = (int)nxs_min(a->width[operand], a->packed_width ? a->packed_width : 8);
  nxs_x86_broadcast(a, to, (nxs_memory_at){row_of(a, operand), half * width, 0}, width);
}

/* No address scales by 16, so RDX goes half of the way. */
static void move_half(nxs_assembly *a, nxs_vex instruction, int reg, nxs_vector_at at) {
  nxs_x86_integer(a, ADDRESS_OF, RDX, (nxs_memory_at){row_of(a, at.operand), 0, 8});
  a->pointed = NONE;
  nxs_memory_at address = {RDX, (2 * at.vector + at.half) * a->vector_bytes, 8};
  if (!at.masked) {
    nxs_x86_move(a, instruction, reg, address, a->vector_bytes);
    return;
  }
  nxs_memory_at mask =
      nxs_field_at(NXS_IN_FRAME(row.parts_mask), at.half * a->lanes, sizeof(int32_t));
  nxs_x86_load_mask(a, mask);
  nxs_x86_move_masked(a, instruction, reg, mask, address);
  nxs_x86_load_mask(a, NXS_IN_FRAME(row.mask));
}

static nxs_register point_to_column(nxs_assembly *a, int64_t operand, int stride) {
  if (a->pointed == operand) return RDX;
  int row = a->row[operand];
  nxs_x86_multiply(a, RDX, RAX, stride);
  if (row == RDX) nxs_x86_integer(a, ADD_FROM, RDX, nxs_row_in_frame(a->code, operand));
  if (row != RDX) NXS_X86_BYTES(a, 0x48 | row / 8, ADD_FROM, 0xD0 | (row & 7)); /* add rdx, row */
  a->pointed = operand;
  return RDX;
}

/* `offset` bytes from the loop's column, in an operand whose columns are `stride` bytes apart. */
static nxs_memory_at at_column(nxs_assembly *a, int64_t operand, int stride, int offset) {
  if (stride > 0 && stride <= 8 && (stride & (stride - 1)) == 0)
    return (nxs_memory_at){row_of(a, operand), offset, stride};
  return (nxs_memory_at){point_to_column(a, operand, stride), offset, 0};
}

static nxs_memory_at address_of(nxs_assembly *a, nxs_vector_at at) {
  int width = a->width[at.operand];
  return at_column(a, at.operand, width * (int)nxs_max(1, a->code->channels),
                   (at.vector * a->lanes - at.overlap) * width);
}

static void pick(nxs_assembly *a, int to, nxs_vector_at at) {
  int channels = a->code->channels,
      number = (a->packed_width ? channels : 0) + at.vector % channels;
  nxs_memory_at words =
      nxs_field_at((nxs_memory_at){RSI, a->shuffles[at.operand], 0}, number, sizeof(nxs_shuffles));
  nxs_memory_at from = at_column(a, at.operand, a->code->picks[at.operand].pixel,
                                 nxs_picked_from(a->code, at.operand, a->lanes, at.vector));
  nxs_x86_pick(a, to, from, words, nxs_field_at(words, 1, offsetof(nxs_shuffles, bytes)));
}

static void move_vector(nxs_assembly *a, nxs_vex instruction, int reg, nxs_vector_at at) {
  int width = a->width[at.operand], bytes = a->lanes * width;
  if (width > 8) {
    move_half(a, instruction, reg, at);
    return;
  }
  nxs_memory_at address = address_of(a, at);
  if (at.masked) nxs_x86_move_masked(a, instruction, reg, NXS_IN_FRAME(row.mask), address);
  if (!at.masked) nxs_x86_move(a, instruction, reg, address, bytes);
}

void nxs_emit_load(nxs_assembly *a, int to, nxs_vector_at at) {
  move_vector(a, VLOAD, to, at);
}

/* A row's last elements go one by one, by way of the frame. */
static void load_each(nxs_assembly *a, int to, nxs_memory_at first, int stride, int width) {
  int exits[NXS_WIDEST_VECTOR / 4] = {0};
  for (int lane = 0; lane < a->lanes - 1; lane++, first.offset += stride * width) {
    exits[lane] =
        nxs_x86_jump_if_zero(a, nxs_field_at(NXS_IN_FRAME(row.mask), lane, sizeof(int32_t)));
    nxs_x86_move(a, VLOAD, to, first, width);
    nxs_x86_move(a, VSTORE, to, nxs_field_at(NXS_IN_FRAME(passed), lane, (size_t)width), width);
  }
  for (int lane = 0; lane < a->lanes - 1; lane++)
    nxs_x86_land(a, exits[lane]);
  nxs_x86_move(a, VLOAD, to, NXS_IN_FRAME(passed), a->vector_bytes);
}

void nxs_emit_strided_load(nxs_assembly *a, int to, nxs_vector_at at, int spare) {
  int width = a->width[at.operand], stride = a->code->strides[at.operand];
  nxs_memory_at first = at_column(a, at.operand, stride * width,
                                  (at.vector * a->lanes - at.overlap) * stride * width);
  if (at.masked) {
    load_each(a, to, first, stride, width);
    return;
  }
  nxs_blend blend;
  nxs_plan_blend(stride, width, a->lanes, a->vector_bytes, &blend);
  nxs_memory_at plan = {RSI, a->shuffles[at.operand], 0};
  for (int i = 0; i < nxs_abs(stride); i++) {
    nxs_memory_at from = first, words = plan;
    from.offset += blend.start[i] * width;
    words.offset += (int32_t)offsetof(nxs_blend, words) + i * (int32_t)sizeof *blend.words;
    if (i == 0) nxs_x86_move(a, VLOAD, to, from, a->lanes * width);
    if (i > 0) nxs_x86_blend(a, to, from, a->lanes * width, blend.words[i], words);
  }
  nxs_x86_move(a, VLOAD, spare, plan, a->vector_bytes);
  nxs_x86_vectors(a, VPERMD, to, spare, to);
}

void nxs_emit_widening_load(nxs_assembly *a, nxs_vector_opcode opcode, int to, nxs_vector_at at) {
  if (a->code->picks[at.operand].pixel) {
    pick(a, to, at);
    return;
  }
  nxs_vex instruction = a->packed_width ? packed[opcode][1] : encodings[opcode].instruction;
  int width = a->packed_width ? a->packed_width : a->width[at.operand] == 4 ? 8 : 4;
  nxs_x86_widen(a, instruction, to, address_of(a, at), a->width[at.operand], width);
}

void nxs_emit_store(nxs_assembly *a, int from, nxs_vector_at at) {
  move_vector(a, at.non_temporal ? VMOVNTPS : VSTORE, from, at);
}

static nxs_memory_at slot_at(int slot) {
  return nxs_field_at(NXS_IN_FRAME(spilled), slot, NXS_WIDEST_VECTOR);
}

void nxs_emit_spill(nxs_assembly *a, int from, int slot) {
  nxs_x86_move(a, VSTORE, from, slot_at(slot), a->vector_bytes);
}

void nxs_emit_reload(nxs_assembly *a, int to, int slot) {
  nxs_x86_move(a, VLOAD, to, slot_at(slot), a->vector_bytes);
}

static void move_passed(nxs_assembly *a, nxs_vex instruction, int reg, nxs_type type, int array,
                        int vector) {
  int bytes = a->lanes * nxs_width(type);
  nxs_memory_at start = nxs_field_at(NXS_IN_FRAME(passed), array, NXS_ROUND_BYTES);
  nxs_x86_move(a, instruction, reg, nxs_field_at(start, vector, (size_t)bytes), bytes);
}

void nxs_emit_argument(nxs_assembly *a, nxs_type type, int argument, int vector, int from) {
  move_passed(a, VSTORE, from, type, 1 + argument, vector);
}

void nxs_emit_result(nxs_assembly *a, nxs_type type, int vector, int to) {
  move_passed(a, VLOAD, to, type, 0, vector);
}

/* A load for each lane is about as quick as a gather instruction, which some CPUs do very slowly.
 */
void nxs_emit_lookup(nxs_assembly *a, nxs_vector_at last, const int *to, int spare) {
  int width = a->width[last.operand], in_block = 16 / width;
  int stride = (int)a->code->lookups[last.operand].stride * width;
  nxs_memory_at offsets = nxs_field_at(NXS_IN_FRAME(passed), 1, NXS_ROUND_BYTES);
  nxs_register base = stride ? point_to_column(a, last.operand, stride) : row_of(a, last.operand);
  nxs_x86_push(a, RAX);
  for (int vector = 0; vector <= last.vector; vector++)
    for (int lane = 0; lane < a->lanes; lane++) {
      int block = lane / in_block, reg = block ? spare : to[vector], at = vector * a->lanes + lane;
      nxs_memory_at element = {base, (at - (vector == last.vector ? last.overlap : 0)) * stride,
                               width};
      int absent = last.masked && stride
                       ? nxs_x86_jump_if_zero(a, nxs_field_at(NXS_IN_FRAME(row.mask), lane, 4))
                       : 0;
      nxs_x86_integer(a, WIDEN_S32, RAX, nxs_field_at(offsets, at, 4));
      if (lane % in_block) nxs_x86_insert(a, reg, element, lane % in_block);
      if (lane % in_block == 0) nxs_x86_broadcast(a, reg, element, width);
      if (absent) nxs_x86_land(a, absent);
      if (block && (lane + 1) % in_block == 0) nxs_x86_insert_block(a, to[vector], spare, block);
    }
  nxs_x86_pop(a, RAX);
}

void nxs_emit_call(nxs_assembly *a, const nxs_callee *callee, int vectors) {
  static const nxs_register saved[] = {RAX, RCX, RSI, RDI, R8, R9, R10, R11, RBP};
  static const nxs_register arrays[] = {RDI, RSI, RDX};
  enum { SAVED = sizeof saved / sizeof *saved };
  uint64_t address;
  memcpy(&address, &callee->run, sizeof address);
  for (int i = 0; i < SAVED; i++)
    nxs_x86_push(a, saved[i]);
  NXS_X86_BYTES(a, 0x48, 0x89, 0xE5, 0x48, 0x83, 0xE4, 0xF0); /* mov rbp, rsp; and rsp, -16 */
  /* The frame's own register goes last. */
  for (int i = 2; i >= 0; i--)
    nxs_x86_integer(a, ADDRESS_OF, arrays[i],
                    nxs_field_at(NXS_IN_FRAME(passed), i, NXS_ROUND_BYTES));
  nxs_x86_set(a, R8, (uint64_t)vectors * (uint64_t)a->lanes);
  nxs_x86_set(a, R9, callee->type);
  nxs_x86_set(a, RAX, address);
  NXS_X86_BYTES(a, 0xC5, 0xF8, 0x77, 0xFF, 0xD0); /* vzeroupper; call rax */
  NXS_X86_BYTES(a, 0x48, 0x89, 0xEC);             /* mov rsp, rbp */
  for (int i = SAVED - 1; i >= 0; i--)
    nxs_x86_pop(a, saved[i]);
}
