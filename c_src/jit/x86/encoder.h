/* The few x86-64 instructions that the JIT's loops use, and their encoding. */
#ifndef NXS_ENCODER_H
#define NXS_ENCODER_H

#include "jit/target.h"

/* A vector instruction is its prefix field, its opcode map and its opcode, in either width. */
#define NXS_VEX(prefix, map, opcode) ((prefix) << 16 | (map) << 8 | (opcode))
/* With the W bit, which asks for 64-bit lanes. */
#define NXS_VEX_W(prefix, map, opcode) (1 << 24 | NXS_VEX(prefix, map, opcode))
/* The form on f64s of an instruction on f32s. */
#define NXS_ON_F64(instruction) ((instruction) | NXS_VEX_W(1, 0, 0))
/* AVX-512's form on 64-bit integers of an instruction on 32-bit ones. */
#define NXS_ON_LONGS(instruction) ((instruction) | NXS_VEX_W(0, 0, 0))

typedef enum {
  VLOAD = NXS_VEX(0, 1, 0x10),
  VSTORE = NXS_VEX(0, 1, 0x11),
  VMOVNTPS = NXS_VEX(0, 1, 0x2B),
  VBLENDVPS = NXS_VEX(1, 3, 0x4A),
  VPERMD = NXS_VEX(1, 2, 0x36),
  VANDPS = NXS_VEX(0, 1, 0x54),
  VANDNPS = NXS_VEX(0, 1, 0x55),
  VORPS = NXS_VEX(0, 1, 0x56),
  VXORPS = NXS_VEX(0, 1, 0x57),
  VADDPS = NXS_VEX(0, 1, 0x58),
  VSUBPS = NXS_VEX(0, 1, 0x5C),
  VMULPS = NXS_VEX(0, 1, 0x59),
  VDIVPS = NXS_VEX(0, 1, 0x5E),
  VMINPS = NXS_VEX(0, 1, 0x5D),
  VMAXPS = NXS_VEX(0, 1, 0x5F),
  VSQRTPS = NXS_VEX(0, 1, 0x51),
  VCMPPS = NXS_VEX(0, 1, 0xC2),
  VROUNDPS = NXS_VEX(1, 3, 0x08),
  VCVTTPS2DQ = NXS_VEX(2, 1, 0x5B),
  VCVTDQ2PS = NXS_VEX(0, 1, 0x5B),
  /* These are the forms that overwrite a factor. NXS_OVER_TERM more overwrites the term. */
  VFMADD = NXS_VEX(1, 2, 0xA8),
  VFMSUB = NXS_VEX(1, 2, 0xAA),
  VFNMADD = NXS_VEX(1, 2, 0xAC),
  VPADDD = NXS_VEX(1, 1, 0xFE),
  VPSUBD = NXS_VEX(1, 1, 0xFA),
  VPMULLD = NXS_VEX(1, 2, 0x40),
  VPABSD = NXS_VEX(1, 2, 0x1E),
  VPMINSD = NXS_VEX(1, 2, 0x39),
  VPMINUD = NXS_VEX(1, 2, 0x3B),
  VPMAXSD = NXS_VEX(1, 2, 0x3D),
  VPMAXUD = NXS_VEX(1, 2, 0x3F),
  VPCMPEQD = NXS_VEX(1, 1, 0x76),
  VPCMPGTD = NXS_VEX(1, 1, 0x66),
  VPSRLVD = NXS_VEX(1, 2, 0x45),
  VPSRAVD = NXS_VEX(1, 2, 0x46),
  VPSLLVD = NXS_VEX(1, 2, 0x47),
  /* Shifts by an immediate. Its first register is a `nxs_shift`, and its second the result. */
  VPSHIFTD = NXS_VEX(1, 1, 0x72),
  VPSHIFTQ = NXS_VEX_W(1, 1, 0x73),
  VROUNDPD = NXS_VEX_W(1, 3, 0x09),
  VPABSQ = NXS_VEX_W(1, 2, 0x1F),
  VPADDQ = NXS_VEX_W(1, 1, 0xD4),
  VPSUBQ = NXS_VEX_W(1, 1, 0xFB),
  VPMULUDQ = NXS_VEX_W(1, 1, 0xF4),
  VPSADBW = NXS_VEX(1, 1, 0xF6),
  VPCMPEQQ = NXS_VEX_W(1, 2, 0x29),
  VPCMPGTQ = NXS_VEX_W(1, 2, 0x37),
  VPSRLVQ = NXS_VEX_W(1, 2, 0x45),
  VPSLLVQ = NXS_VEX_W(1, 2, 0x47),
  VUNPCKLPD = NXS_VEX_W(1, 1, 0x14),
  VUNPCKHPD = NXS_VEX_W(1, 1, 0x15),
  VCVTDQ2PD = NXS_VEX(2, 1, 0xE6),
  VCVTPS2PD = NXS_VEX(0, 1, 0x5A),
  VCVTPD2PS = NXS_VEX_W(1, 1, 0x5A),
  VCVTPH2PS = NXS_VEX(1, 2, 0x13),
  /* Its result is its third register. */
  VCVTPS2PH = NXS_VEX(1, 3, 0x1D),
  VPMOVSXBD = NXS_VEX(1, 2, 0x21),
  VPMOVSXWD = NXS_VEX(1, 2, 0x23),
  VPMOVSXDQ = NXS_VEX(1, 2, 0x25),
  VPMOVZXBD = NXS_VEX(1, 2, 0x31),
  VPMOVZXWD = NXS_VEX(1, 2, 0x33),
  VPMOVZXDQ = NXS_VEX(1, 2, 0x35),
  /* On packed lanes. */
  VPADDB = NXS_VEX(1, 1, 0xFC),
  VPADDW = NXS_VEX(1, 1, 0xFD),
  VPSUBB = NXS_VEX(1, 1, 0xF8),
  VPSUBW = NXS_VEX(1, 1, 0xF9),
  VPMULLW = NXS_VEX(1, 1, 0xD5),
  VPMULHUW = NXS_VEX(1, 1, 0xE4),
  VPMOVSXBW = NXS_VEX(1, 2, 0x20),
  VPMOVZXBW = NXS_VEX(1, 2, 0x30),
  VPABSB = NXS_VEX(1, 2, 0x1C),
  VPABSW = NXS_VEX(1, 2, 0x1D),
  VPMINSB = NXS_VEX(1, 2, 0x38),
  VPMINSW = NXS_VEX(1, 1, 0xEA),
  VPMAXSB = NXS_VEX(1, 2, 0x3C),
  VPMAXSW = NXS_VEX(1, 1, 0xEE),
  VPMINUB = NXS_VEX(1, 1, 0xDA),
  VPMINUW = NXS_VEX(1, 2, 0x3A),
  VPMAXUB = NXS_VEX(1, 1, 0xDE),
  VPMAXUW = NXS_VEX(1, 2, 0x3E),
  VPCMPEQB = NXS_VEX(1, 1, 0x74),
  VPCMPEQW = NXS_VEX(1, 1, 0x75),
  VPCMPGTB = NXS_VEX(1, 1, 0x64),
  VPCMPGTW = NXS_VEX(1, 1, 0x65),
  VPSHIFTW = NXS_VEX(1, 1, 0x71),
  VPBLENDVB = NXS_VEX(1, 3, 0x4C),
} nxs_vex;

enum { NXS_OVER_TERM = 0x10 };

typedef enum { NXS_SHIFT_RIGHT = 2, NXS_SHIFT_SIGNED = 4, NXS_SHIFT_LEFT = 6 } nxs_shift;

/* The immediates of VCMPPS. Only the last two hold for NaN. */
enum { CMP_EQ = 0, CMP_LT = 0x11, CMP_LE = 0x12, CMP_UNORDERED = 3, CMP_NE = 4 };

/* Each is an opcode for a 64-bit register and memory. */
typedef enum {
  MOV_FROM = 0x8B,
  MOV_TO = 0x89,
  WIDEN_S32 = 0x63,
  WIDEN_U8 = 0x0FB6,
  ADD_FROM = 0x03,
  ADD_TO = 0x01,
  CMP_WITH = 0x3B,
  ADDRESS_OF = 0x8D
} nxs_integer_op;

typedef enum { ADD_IMMEDIATE = 0, AND_IMMEDIATE = 4, CMP_IMMEDIATE = 7 } nxs_immediate_op;

typedef enum {
  RAX,
  RCX,
  RDX,
  RBX,
  RSP,
  RBP,
  RSI,
  RDI,
  R8,
  R9,
  R10,
  R11,
  R12,
  R13,
  R14,
  R15
} nxs_register;

typedef enum {
  IF_BELOW = 0x82,
  IF_NOT_BELOW = 0x83,
  IF_ZERO = 0x84,
  IF_NOT_ZERO = 0x85
} nxs_condition;

typedef struct {
  nxs_register base;
  int32_t offset;
  /* If not 0, RAX times this is added: 1, 2, 4 or 8. */
  int scale;
} nxs_memory_at;

/* Pads to where a function may start. */
void nxs_x86_align(nxs_assembly *a);

/* Returns where it starts, which is never 0. */
int nxs_x86_begin_function(nxs_assembly *a);

void nxs_x86_bytes(nxs_assembly *a, const void *bytes, int count);

#define NXS_X86_BYTES(a, ...)                                                                      \
  nxs_x86_bytes(a, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

/* The registers go in Intel's order. `second` is 0 for an instruction of two. */
void nxs_x86_vectors(nxs_assembly *a, int instruction, int first, int second, int third);
/* The same with an immediate, or -1. A comparison gives a vector of masks in either width. */
void nxs_x86_compute(nxs_assembly *a, nxs_vex instruction, int first, int second, int third,
                     int immediate);
void nxs_x86_select(nxs_assembly *a, int to, int mask, int yes, int no);
/* Each lane gets that of `from` which is `bytes` away, up or down. */
void nxs_x86_exchange(nxs_assembly *a, int to, int from, int bytes);
/* Takes the even or odd blocks of 16 bytes from `first`, then from `second`. */
void nxs_x86_blocks(nxs_assembly *a, int to, int first, int second, bool odd);
/* Leaves elements of `width` bytes at the start of a vector. Those of 4 are the low halves of wide
 * lanes, and the others come from 32-bit or packed lanes that they fit. */
void nxs_x86_narrow(nxs_assembly *a, int to, int from, int width);
/* A VLOAD, VSTORE or VMOVNTPS of the first `bytes` of a register, 4 or more. */
void nxs_x86_move(nxs_assembly *a, nxs_vex instruction, int reg, nxs_memory_at at, int bytes);
/* An instruction that widens a vector's elements in memory from `narrow` bytes to `wide`. */
void nxs_x86_widen(nxs_assembly *a, nxs_vex instruction, int to, nxs_memory_at at, int narrow,
                   int wide);
/* Loads a vector, and shuffles its words and then the bytes within blocks of 16, by these indices.
 */
void nxs_x86_pick(nxs_assembly *a, int to, nxs_memory_at at, nxs_memory_at words,
                  nxs_memory_at bytes);
void nxs_x86_broadcast(nxs_assembly *a, int to, nxs_memory_at at, int width);
/* Loads the words that have a bit in `words`, which is also stored at `stored`. */
void nxs_x86_blend(nxs_assembly *a, int to, nxs_memory_at at, int bytes, uint16_t words,
                   nxs_memory_at stored);
/* Loads one element into the first 16 bytes, and clears the rest. `at.scale` is its width. */
void nxs_x86_insert(nxs_assembly *a, int to, nxs_memory_at at, int lane);
/* Puts the first 16 bytes of `from` in such a block of `to`. */
void nxs_x86_insert_block(nxs_assembly *a, int to, int from, int block);
/* Fills the mask registers of target.h from an s32 for each lane. */
void nxs_x86_load_mask(nxs_assembly *a, nxs_memory_at mask);
/* A VLOAD or VSTORE of the lanes of that mask, which has the first. `at.scale` is their width. */
void nxs_x86_move_masked(nxs_assembly *a, nxs_vex instruction, int reg, nxs_memory_at mask,
                         nxs_memory_at at);

void nxs_x86_integer(nxs_assembly *a, nxs_integer_op op, nxs_register r, nxs_memory_at at);
void nxs_x86_immediate(nxs_assembly *a, nxs_immediate_op op, nxs_register r, int32_t value);
void nxs_x86_add(nxs_assembly *a, nxs_register r, int32_t amount);
void nxs_x86_multiply(nxs_assembly *a, nxs_register to, nxs_register from, int32_t factor);
void nxs_x86_set(nxs_assembly *a, nxs_register r, uint64_t value);
void nxs_x86_push(nxs_assembly *a, nxs_register r);
void nxs_x86_pop(nxs_assembly *a, nxs_register r);
void nxs_x86_decrement(nxs_assembly *a, nxs_memory_at at);
/* Into the second cache, like nxs_fetch. */
void nxs_x86_prefetch(nxs_assembly *a, nxs_memory_at at);
/* Puts the address of an earlier byte of the code in a register. */
void nxs_x86_address(nxs_assembly *a, nxs_register r, int target);

/* Returns a label for nxs_x86_land, for a jump whose target is not written yet. */
int nxs_x86_jump(nxs_assembly *a, nxs_condition condition, int target);
/* Tests an s32. */
int nxs_x86_jump_if_zero(nxs_assembly *a, nxs_memory_at at);
void nxs_x86_land(nxs_assembly *a, int label);

#endif
