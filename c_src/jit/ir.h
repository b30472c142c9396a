/* A fused loop's body as operations on one vector of 32-bit lanes, for no machine in particular. A
 * value is the index of the operation that makes it. */
#ifndef NXS_IR_H
#define NXS_IR_H

#include <stdbool.h>
#include <stdint.h>

enum { NXS_MAX_BODY = 512, NXS_NO_VALUE = -1 };

typedef enum {
  NXS_V_NONE,
  /* Their values can be loaded again at any time. `number` is the bits, or the operand. */
  NXS_V_CONSTANT,
  NXS_V_BROADCAST,
  NXS_V_LOAD,
  /* They have no value. `number` is the operand. */
  NXS_V_STORE,
  NXS_V_REDUCE,

  /* On bits. AND_NOT is ~x & y, and SELECT takes a mask, then yes and no. */
  NXS_V_MOVE,
  NXS_V_AND,
  NXS_V_AND_NOT,
  NXS_V_OR,
  NXS_V_XOR,
  NXS_V_SELECT,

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

  /* On integers, which wrap. A shift by 32 or more shifts every bit out. */
  NXS_V_ADD,
  NXS_V_SUB,
  NXS_V_MUL,
  NXS_V_ABS,
  NXS_V_SMIN,
  NXS_V_SMAX,
  NXS_V_UMIN,
  NXS_V_UMAX,
  NXS_V_SIGNED_TO_FLOAT,
  NXS_V_SHL,
  NXS_V_LSHR,
  NXS_V_ASHR,
  /* Shifts by `number`. */
  NXS_V_SHL_BY,
  NXS_V_LSHR_BY,
  NXS_V_ASHR_BY,
  NXS_V_COUNT,
} nxs_vector_opcode;

static inline bool nxs_computes(nxs_vector_opcode opcode) {
  return opcode >= NXS_V_MOVE;
}

typedef struct {
  nxs_vector_opcode opcode;
  int64_t number;
  /* NXS_NO_VALUE past the last. */
  int argument[3];
  /* Whether every vector of a row has the same value. */
  bool uniform;
} nxs_vector_op;

typedef struct {
  int count;
  nxs_vector_op op[NXS_MAX_BODY];
  /* Set when it needs what there is no operation for. Values then mean nothing, but stay in range.
   */
  bool unsupported;
  /* For a loop that reduces its rows. */
  nxs_vector_opcode combine;
  int identity;
  /* Whether `combine` may lose a NaN. */
  bool seeks_nan;
} nxs_body;

int nxs_body_add(nxs_body *b, nxs_vector_op op);
int nxs_bits(nxs_body *b, uint32_t bits);
int nxs_float(nxs_body *b, float number);
int nxs_shifted(nxs_body *b, nxs_vector_opcode shift, int x, int count);
int nxs_ternary(nxs_body *b, nxs_vector_opcode opcode, int x, int y, int z);

static inline int nxs_binary(nxs_body *b, nxs_vector_opcode opcode, int x, int y) {
  return nxs_ternary(b, opcode, x, y, NXS_NO_VALUE);
}

static inline int nxs_unary(nxs_body *b, nxs_vector_opcode opcode, int x) {
  return nxs_binary(b, opcode, x, NXS_NO_VALUE);
}

/* Where a constant stands among the body's constants. */
int nxs_constant_index(const nxs_body *b, int value);

#endif
