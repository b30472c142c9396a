/* A fused loop's body as machine operations on one vector. A value is the index of the operation
 * that makes it, and registers are not chosen yet. */
#ifndef NXS_IR_H
#define NXS_IR_H

#include "jit/x86/encoder.h"
#include "schedule/step_kinds.h"

enum { NXS_MAX_BODY = 512, NXS_NO_VALUE = -1 };

typedef enum {
  /* Their values can be loaded again at any time. `number` is the bits, or the operand. */
  NXS_BODY_CONSTANT,
  NXS_BODY_REPEATED,
  NXS_BODY_READ,
  /* `number` is the immediate, or -1. */
  NXS_BODY_COMPUTE,
  /* They have no value. `number` is the operand. */
  NXS_BODY_WRITE,
  NXS_BODY_FOLD,
} nxs_body_kind;

typedef struct {
  nxs_body_kind kind;
  nxs_vex instruction;
  int64_t number;
  nxs_shift shift;
  int argument[3];
  /* Whether every vector of a row has the same value. */
  bool uniform;
} nxs_body_op;

typedef struct {
  int count;
  nxs_body_op op[NXS_MAX_BODY];
  /* Set when it needs what there is no code for. Values then mean nothing, but stay in range. */
  bool unsupported;
  /* For a loop that reduces its rows. */
  nxs_vex combine;
  int identity;
  /* Whether `combine` may lose a NaN. */
  bool seeks_nan;
} nxs_body;

/* Fills in the body of a map or reduce, whose operands are reached as `code` says. */
void nxs_expand(const nxs_step *step, const nxs_code *code, nxs_body *body);

int nxs_body_add(nxs_body *b, nxs_body_op op);
int nxs_bits(nxs_body *b, uint32_t bits);
int nxs_float(nxs_body *b, float number);
int nxs_shifted(nxs_body *b, nxs_shift shift, int x, int count);

/* Arguments that an instruction lacks are NXS_NO_VALUE, and so is an immediate. */
int nxs_compute(nxs_body *b, nxs_vex instruction, int x, int y, int z, int immediate);

static inline int nxs_unary(nxs_body *b, nxs_vex instruction, int x) {
  return nxs_compute(b, instruction, x, NXS_NO_VALUE, NXS_NO_VALUE, NXS_NO_VALUE);
}

static inline int nxs_binary(nxs_body *b, nxs_vex instruction, int x, int y) {
  return nxs_compute(b, instruction, x, y, NXS_NO_VALUE, NXS_NO_VALUE);
}

static inline int nxs_ternary(nxs_body *b, nxs_vex instruction, int x, int y, int z) {
  return nxs_compute(b, instruction, x, y, z, NXS_NO_VALUE);
}

static inline int nxs_compared(nxs_body *b, int predicate, int x, int y) {
  return nxs_compute(b, VCMPPS, x, y, NXS_NO_VALUE, predicate);
}

/* Goes by the top bit of each lane of `mask`. */
static inline int nxs_selected(nxs_body *b, int mask, int yes, int no) {
  return nxs_ternary(b, VBLENDVPS, no, yes, mask);
}

/* Returns NXS_NO_VALUE for a function that math_f32.h lacks, or computes in f64. */
int nxs_elementary(nxs_body *b, nxs_function function, int x);

#endif
