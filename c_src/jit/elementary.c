/* The functions of kernels/simd/math_f32.h, operation for operation. That file explains them. */
#include "jit/ir.h"
#include "kernels/coefficients.h"

#define POLYNOMIAL(b, x, ...)                                                                      \
  polynomial(b, x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

static int polynomial(nxs_body *b, int x, const float *c, int count) {
  int sum = nxs_float(b, c[count - 1]);
  for (int i = count - 2; i >= 0; i--)
    sum = nxs_ternary(b, VFMADD, sum, x, nxs_float(b, c[i]));
  return sum;
}

static int clamp(nxs_body *b, int x, float low, float high) {
  x = nxs_binary(b, VMAXPS, nxs_float(b, low), x);
  return nxs_binary(b, VMINPS, nxs_float(b, high), x);
}

static int from_exponent(nxs_body *b, int field) {
  return nxs_shifted(b, NXS_SHIFT_LEFT, field, 23);
}

static int nearest_exponent(nxs_body *b, int x, float scale, float bias, int *field) {
  int shifter = nxs_float(b, NXS_SHIFTER_F32 + bias);
  *field = nxs_ternary(b, VFMADD, x, nxs_float(b, scale), shifter);
  return nxs_binary(b, VSUBPS, *field, shifter);
}

static int reduce_ln2(nxs_body *b, int x, float bias, int *field) {
  int n = nearest_exponent(b, x, NXS_LOG2_E_F32, bias, field);
  x = nxs_ternary(b, VFMADD, n, nxs_float(b, -NXS_LN2_HIGH_F32), x);
  return nxs_ternary(b, VFMADD, n, nxs_float(b, -NXS_LN2_LOW_F32), x);
}

static int exp_fraction(nxs_body *b, int x, float bias, int *field) {
  return POLYNOMIAL(b, reduce_ln2(b, x, bias, field), NXS_EXP_FRACTION_F32);
}

static int exponential(nxs_body *b, int x) {
  int field, r = reduce_ln2(b, clamp(b, x, -176, 89), 2 * 127, &field);
  int fraction = POLYNOMIAL(b, r, NXS_EXP_F32);
  int half = nxs_shifted(b, NXS_SHIFT_RIGHT, field, 1), rest = nxs_binary(b, VPSUBD, field, half);
  fraction = nxs_binary(b, VMULPS, fraction, from_exponent(b, half));
  return nxs_binary(b, VMULPS, fraction, from_exponent(b, rest));
}

static int sigmoid(nxs_body *b, int x) {
  int field, fraction = exp_fraction(b, clamp(b, x, -110, 20), 127 + 32, &field);
  int e = nxs_binary(b, VMULPS, fraction, from_exponent(b, field));
  return nxs_binary(b, VDIVPS, e, nxs_binary(b, VADDPS, e, nxs_float(b, 0x1p32f)));
}

static int hyperbolic_tangent(nxs_body *b, int x) {
  x = clamp(b, x, -10, 10);
  int field, n = nearest_exponent(b, x, NXS_TWICE_LOG2_E_F32, 127, &field);
  int r = nxs_ternary(b, VFMADD, n, nxs_float(b, -NXS_HALF_LN2_F32), x);
  int square = nxs_binary(b, VMULPS, r, r);
  int t = nxs_binary(b, VMULPS, r, POLYNOMIAL(b, square, NXS_TANH_F32));
  int power = from_exponent(b, field), one = nxs_float(b, 1);
  int sum = nxs_binary(b, VADDPS, one, power), difference = nxs_binary(b, VSUBPS, one, power);
  int numerator = nxs_ternary(b, VFMSUB, sum, t, difference);
  return nxs_binary(b, VDIVPS, numerator, nxs_ternary(b, VFNMADD, difference, t, sum));
}

static int error_function(nxs_body *b, int x) {
  int sign = nxs_binary(b, VANDPS, x, nxs_float(b, -0.0f)), one = nxs_float(b, 1);
  int size = nxs_binary(b, VXORPS, x, sign), a = nxs_binary(b, VMINPS, nxs_float(b, 4), size);
  int square = nxs_binary(b, VMULPS, a, a);
  int small = nxs_ternary(b, VFMADD, a, POLYNOMIAL(b, square, NXS_ERF_INNER_F32), a);

  int field, beyond = nxs_binary(b, VSUBPS, a, one);
  int fraction = exp_fraction(b, POLYNOMIAL(b, beyond, NXS_ERF_OUTER_F32), 127, &field);
  int large = nxs_ternary(b, VFNMADD, fraction, from_exponent(b, field), one);
  return nxs_binary(b, VORPS, nxs_selected(b, nxs_compared(b, CMP_LE, one, a), large, small), sign);
}

int nxs_elementary(nxs_body *b, nxs_function function, int x) {
  switch (function) {
  case NXS_EXP: return exponential(b, x);
  case NXS_SIGMOID: return sigmoid(b, x);
  case NXS_TANH: return hyperbolic_tangent(b, x);
  case NXS_ERF: return error_function(b, x);
  default: return NXS_NO_VALUE;
  }
}
