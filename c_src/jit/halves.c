#include "jit/halves.h"

enum { QUIET_NAN = 0x7FC00000, F16_INFINITE = 0x7C00, F16_REBIAS = (127 - 15) << 23 };

static int with(nxs_body *b, nxs_vector_opcode opcode, int x, uint32_t bits) {
  return nxs_binary(b, opcode, x, nxs_bits(b, bits));
}

/* Adds what rounds to nearest even, once the low `count` bits are dropped. */
static int carried(nxs_body *b, int x, int count) {
  int odd = with(b, NXS_V_AND, nxs_shifted(b, NXS_V_LSHR_BY, x, count), 1);
  return nxs_binary(b, NXS_V_ADD, with(b, NXS_V_ADD, x, (1U << (count - 1)) - 1), odd);
}

static int unless_nan(nxs_body *b, int x, uint32_t nan, int otherwise) {
  int is_nan = nxs_binary(b, NXS_V_UNORDERED, x, x);
  return nxs_ternary(b, NXS_V_SELECT, is_nan, nxs_bits(b, nan), otherwise);
}

static int if_below(nxs_body *b, int size, uint32_t limit, int yes, int no) {
  return nxs_ternary(b, NXS_V_SELECT, nxs_binary(b, NXS_V_SGT, nxs_bits(b, limit), size), yes, no);
}

int nxs_round_to_bf16(nxs_body *b, int x) {
  return unless_nan(b, x, QUIET_NAN, with(b, NXS_V_AND, carried(b, x, 16), 0xFFFF0000));
}

int nxs_to_f16(nxs_body *b, int x) {
  int size = with(b, NXS_V_AND, x, INT32_MAX), half = nxs_float(b, 0.5F);
  int normal =
      nxs_shifted(b, NXS_V_LSHR_BY, carried(b, with(b, NXS_V_SUB, size, F16_REBIAS), 13), 13);
  /* The last place of 0.5 is f16's smallest step. */
  int subnormal = nxs_binary(b, NXS_V_SUB, nxs_binary(b, NXS_V_FADD, size, half), half);
  int finite = if_below(b, size, 0x38800000, subnormal, with(b, NXS_V_UMIN, normal, F16_INFINITE));
  int sign = with(b, NXS_V_AND, nxs_shifted(b, NXS_V_LSHR_BY, x, 16), 0x8000);
  return unless_nan(b, x, 0x7E00, nxs_binary(b, NXS_V_OR, finite, sign));
}

/* An infinity's or a NaN's exponent is all ones in both types, which takes twice the bias. */
int nxs_from_f16(nxs_body *b, int x) {
  int size = with(b, NXS_V_AND, x, 0x7FFF), steps = nxs_unary(b, NXS_V_SIGNED_TO_FLOAT, size);
  int subnormal = nxs_binary(b, NXS_V_FMUL, steps, nxs_float(b, 0x1p-24F));
  int normal = with(b, NXS_V_ADD, nxs_shifted(b, NXS_V_SHL_BY, size, 13), F16_REBIAS);
  int large = if_below(b, size, F16_INFINITE, normal, with(b, NXS_V_ADD, normal, F16_REBIAS));
  int magnitude = if_below(b, size, 0x400, subnormal, large);
  int sign = nxs_shifted(b, NXS_V_SHL_BY, with(b, NXS_V_AND, x, 0x8000), 16);
  return nxs_binary(b, NXS_V_OR, magnitude, sign);
}
