/* The functions of kernels/vector_math.h on values that record their operations. */
#include <stddef.h>

#include "jit/expand.h"

/* A number has no body, and becomes a value in that of the operation which takes it. */
typedef struct {
  nxs_body *body;
  int value;
  float number;
} lanes;

static const lanes absent = {NULL, NXS_NO_VALUE, 0};

static lanes v_number(float number) {
  return (lanes){.number = number};
}

static int value_in(nxs_body *b, lanes x) {
  return x.body || x.value == NXS_NO_VALUE ? x.value : nxs_float(b, x.number);
}

static lanes record(nxs_vector_opcode opcode, lanes x, lanes y, lanes z) {
  nxs_body *b = x.body ? x.body : y.body ? y.body : z.body;
  int first = value_in(b, x), second = value_in(b, y), third = value_in(b, z);
  return (lanes){b, nxs_ternary(b, opcode, first, second, third), 0};
}

static lanes record_shift(nxs_vector_opcode shift, lanes x, int count) {
  return (lanes){x.body, nxs_shifted(x.body, shift, x.value, count), 0};
}

#define v_fadd(a, b) record(NXS_V_FADD, a, b, absent)
#define v_fsub(a, b) record(NXS_V_FSUB, a, b, absent)
#define v_fmul(a, b) record(NXS_V_FMUL, a, b, absent)
#define v_fdiv(a, b) record(NXS_V_FDIV, a, b, absent)
#define v_fmin(a, b) record(NXS_V_FMIN, a, b, absent)
#define v_fmax(a, b) record(NXS_V_FMAX, a, b, absent)
#define v_fle(a, b) record(NXS_V_FLE, a, b, absent)
#define v_and(a, b) record(NXS_V_AND, a, b, absent)
#define v_or(a, b) record(NXS_V_OR, a, b, absent)
#define v_xor(a, b) record(NXS_V_XOR, a, b, absent)
#define v_sub(a, b) record(NXS_V_SUB, a, b, absent)
#define v_fma(a, b, c) record(NXS_V_FMA, a, b, c)
#define v_fms(a, b, c) record(NXS_V_FMS, a, b, c)
#define v_fnma(a, b, c) record(NXS_V_FNMA, a, b, c)
#define v_select(a, b, c) record(NXS_V_SELECT, a, b, c)
#define v_shl_by(a, count) record_shift(NXS_V_SHL_BY, a, count)
#define v_lshr_by(a, count) record_shift(NXS_V_LSHR_BY, a, count)

#include "kernels/vector_math.h"

#define EXPAND(constant, name)                                                                     \
  case NXS_##constant: return name##_f32((lanes){b, x, 0}).value;

int nxs_expand_elementary(nxs_body *b, nxs_function function, int x) {
  switch (function) {
    NXS_VECTOR_FUNCTIONS(EXPAND)
  default: return NXS_NO_VALUE;
  }
}
