/* A fused loop's body as operations on one vector, for no machine in particular. A value is the
 * index of the operation that makes it.
 *
 * Lanes have 32 bits, or 64 in a wide operation. All values of a body have as many lanes, so beside
 * 64-bit ones, the others fill the low half of a vector. Loads and stores move elements as they lie
 * in memory. */
#ifndef NXS_IR_H
#define NXS_IR_H

#include <stdbool.h>
#include <stdint.h>

#include "kernels/isa.h"

enum { NXS_MAX_BODY = 512, NXS_MAX_CALLS = 32, NXS_NO_VALUE = -1 };

typedef enum {
  NXS_V_NONE,
  /* Their values can be loaded again at any time. `number` is the bits, or the operand. */
  NXS_V_CONSTANT,
  NXS_V_BROADCAST,
  NXS_V_LOAD,
  /* They have no value. `number` is the operand. */
  NXS_V_STORE,
  NXS_V_REDUCE,
  /* Takes a wide mask of the lanes whose results may be wrong. See nxs_code. */
  NXS_V_DOUBT,

  /* On bits. AND_NOT is ~x & y, and SELECT takes a mask, then yes and no. */
  NXS_V_MOVE,
  NXS_V_AND,
  NXS_V_AND_NOT,
  NXS_V_OR,
  NXS_V_XOR,
  NXS_V_SELECT,
  /* A block is 16 bytes. Those of x with such an index, then those of y. */
  NXS_V_EVEN_BLOCKS,
  NXS_V_ODD_BLOCKS,
  /* In each block, that wide lane of x, then that of y. */
  NXS_V_EVEN_LANES,
  NXS_V_ODD_LANES,

  /* On floats. FMIN and FMAX give y if either is NaN. */
  NXS_V_FADD,
  NXS_V_FSUB,
  NXS_V_FMUL,
  NXS_V_FDIV,
  NXS_V_FMIN,
  NXS_V_FMAX,
  NXS_V_SQRT,
  NXS_V_FLOOR,
  NXS_V_CEIL,
  /* x y + z, x y - z and z - x y, each rounded once. */
  NXS_V_FMA,
  NXS_V_FMS,
  NXS_V_FNMA,

  /* They give masks, whose lanes are all ones or zero. Only FNE and UNORDERED hold for NaN. */
  NXS_V_FEQ,
  NXS_V_FNE,
  NXS_V_FLT,
  NXS_V_FLE,
  NXS_V_UNORDERED,
  NXS_V_EQ,
  NXS_V_SGT,

  /* On integers, which wrap. A shift by the width or more shifts every bit out. ASHR_BY cannot be
   * wide, and those from MUL to ASHR only in vectors of 64 bytes. LONG_MUL multiplies the low
   * halves of wide lanes. */
  NXS_V_ADD,
  NXS_V_SUB,
  NXS_V_MUL,
  NXS_V_ABS,
  NXS_V_SMIN,
  NXS_V_SMAX,
  NXS_V_UMIN,
  NXS_V_UMAX,
  NXS_V_ASHR,
  NXS_V_LSHR,
  NXS_V_SHL,
  NXS_V_LONG_MUL,
  /* The upper half of an unsigned product, only in packed lanes of two bytes. */
  NXS_V_UPPER_MUL,
  /* Sums the distances between the bytes of two wide lanes. */
  NXS_V_BYTE_DISTANCES,
  /* Shifts by `number`. */
  NXS_V_SHL_BY,
  NXS_V_LSHR_BY,
  NXS_V_ASHR_BY,

  /* From 32-bit lanes. The first gives f64s if it is wide. TO_U8 and TO_U16 need numbers that fit.
   */
  NXS_V_SIGNED_TO_FLOAT,
  NXS_V_TO_F64,
  NXS_V_SIGNED_TO_64,
  NXS_V_UNSIGNED_TO_64,
  NXS_V_TO_U8,
  NXS_V_TO_U16,
  NXS_V_TO_F16,
  /* To 32-bit lanes. Bytes also go to and from packed lanes of two. */
  NXS_V_TO_F32,
  NXS_V_FROM_64,
  /* Truncates an f32. A NaN or a number out of range gives the lowest s32. */
  NXS_V_FLOAT_TO_SIGNED,
  NXS_V_FROM_U8,
  NXS_V_FROM_S8,
  NXS_V_FROM_U16,
  NXS_V_FROM_S16,
  NXS_V_FROM_F16,

  /* Gives the vectors of a round to the body's callee `number`, all at once. */
  NXS_V_CALL,
  /* Loads the elements of the operand `number` that lie so many s32s from its start. */
  NXS_V_LOOK_UP,
  NXS_V_COUNT,
} nxs_vector_opcode;

static inline bool nxs_computes(nxs_vector_opcode opcode) {
  return opcode >= NXS_V_MOVE;
}

static inline bool nxs_widens(nxs_vector_opcode opcode) {
  return (opcode >= NXS_V_TO_F64 && opcode <= NXS_V_UNSIGNED_TO_64) ||
         (opcode >= NXS_V_FROM_U8 && opcode <= NXS_V_FROM_F16);
}

typedef struct {
  nxs_vector_opcode opcode;
  int64_t number;
  /* NXS_NO_VALUE past the last. */
  int argument[3];
  /* Whether every vector of a row has the same value. */
  bool uniform;
  bool wide;
  /* For a move of c128s: which of their two vectors, or for a broadcast which part. */
  int half;
} nxs_vector_op;

/* A precompiled function of one or two arrays, whose result has their type. */
typedef struct {
  nxs_array_fn *run;
  nxs_type type;
} nxs_callee;

typedef struct {
  int vector_bytes, count, call_count;
  nxs_vector_op op[NXS_MAX_BODY];
  nxs_callee callee[NXS_MAX_CALLS];
  /* Set when it needs what there is no operation for. Values then mean nothing, but stay in range.
   */
  bool unsupported;
  /* Whether the operations and constants that are added next are wide. */
  bool wide;
  /* The constants that come before its own. */
  int first_constant;
  /* For a loop that reduces its rows. The identity is wide if the reduction is. */
  nxs_vector_opcode combine;
  int identity;
  /* Whether `combine` may lose a NaN. */
  bool seeks_nan;
  bool doubts;
} nxs_body;

int nxs_body_add(nxs_body *b, nxs_vector_op op);
int nxs_bits(nxs_body *b, uint64_t bits);
int nxs_float(nxs_body *b, double number);
int nxs_shifted(nxs_body *b, nxs_vector_opcode shift, int x, int count);
int nxs_ternary(nxs_body *b, nxs_vector_opcode opcode, int x, int y, int z);
int nxs_called(nxs_body *b, nxs_callee callee, int x, int y);
void nxs_doubt(nxs_body *b, int mask);

static inline int nxs_binary(nxs_body *b, nxs_vector_opcode opcode, int x, int y) {
  return nxs_ternary(b, opcode, x, y, NXS_NO_VALUE);
}

static inline int nxs_unary(nxs_body *b, nxs_vector_opcode opcode, int x) {
  return nxs_binary(b, opcode, x, NXS_NO_VALUE);
}

static inline int nxs_with(nxs_body *b, nxs_vector_opcode opcode, int x, uint64_t bits) {
  return nxs_binary(b, opcode, x, nxs_bits(b, bits));
}

/* The same value, but not one that would be read again from an operand, which may be overwritten.
 */
int nxs_held(nxs_body *b, int x);

/* Where a constant stands among the loop's constants. */
int nxs_constant_index(const nxs_body *b, int value);

#endif
