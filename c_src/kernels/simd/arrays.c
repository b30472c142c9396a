/* Functions of f32 that are computed in f64 vectors and rounded once, so that they agree with the
 * C library's. An element outside a method's range, or next to a tie, is left to the library
 * itself. */
#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/loop/scalar.h"
#include "kernels/simd/math_f64.h"

enum { LANES = NXS_VECTOR_BYTES / sizeof(f64) };

NXS_INLINE vf64 magnitude(vf64 x) {
  return (vf64)((vu64)x & INT64_MAX);
}

/* The sine of x + shift * pi. */
NXS_INLINE vf64 shifted_sine(vf64 x, double shift) {
  /* sin(r) / r in r^2, by Taylor's series. The terms pair up, which shortens the wait for them. */
  static const double even[] = {1, 1 / 120.0, 1 / 362880.0, 1 / 6227020800.0,
                                1 / 355687428096000.0};
  static const double odd[] = {-1 / 6.0, -1 / 5040.0, -1 / 39916800.0, -1 / 1307674368000.0,
                               -1 / 121645100408832000.0};
  /* The first two parts of pi are short, so their products with n are exact. */
  static const double pi[] = {0x1.921fb544p1, 0x1.0b4611a6p-33, 0x1.3198a2e037073p-68};
  vf64 shifted = mul_add_f64(x, splat_f64(0x1.45f306dc9c883p-2), splat_f64(shift)) + 0x1.8p52;
  vf64 n = shifted - 0x1.8p52 - shift, r = x;
  for (int i = 0; i < 3; i++)
    r = mul_add_f64(n, splat_f64(-pi[i]), r);
  vf64 z = r * r,
       series = mul_add_f64(z, polynomial_f64(z * z, odd, 5), polynomial_f64(z * z, even, 5));
  return (vf64)((vu64)(r * series) ^ (vu64)shifted << 63);
}

NXS_INLINE vf64 log_of_one_plus(vf64 x) {
  vf64 sum = 1 + x;
  return select_f64(sum == 1, x, log_of_positive(sum) + (x - (sum - 1)) / sum);
}

NXS_INLINE vf64 exp_less_one(vf64 x) {
  static const double c[] = {1,         1 / 2.0,   1 / 6.0,    1 / 24.0,
                             1 / 120.0, 1 / 720.0, 1 / 5040.0, 1 / 40320.0};
  return select_f64(magnitude(x) < 0x1p-5, x * polynomial_f64(x, c, 8), exp_f64(x) - 1);
}

NXS_INLINE vf64 inverse_erf(vf64 x) {
  vf64 depth = -log_of_positive((1 - x) * (1 + x));
  vf64 centre = polynomial_f64(depth - 2.5, nxs_erf_inv_centre, NXS_ERF_INV_TERMS);
  vf64 tail = polynomial_f64(sqrt_f64(depth) - 3, nxs_erf_inv_tails, NXS_ERF_INV_TERMS);
  return select_f64(depth < 5, centre, tail) * x;
}

/* Whether the methods' errors could decide which way it rounds to f32. Subnormals have other ties.
 */
NXS_INLINE vs64 near_a_tie(vf64 x) {
  enum { DROPPED = 1 << 29, ERROR = 1 << 11 };
  return ((((vu64)x + (DROPPED / 2 + ERROR)) & (DROPPED - 2 * ERROR)) == 0) |
         ((magnitude(x) < 0x1p-126) & (magnitude(x) > 0x1p-151));
}

NXS_INLINE vf64 load_lanes(const f32 *from, size_t count) {
  if (count == LANES) return load_widened(from);
  vf32_half x = *from - (vf32_half){0};
  for (size_t i = 1; i < count; i++)
    x[i] = from[i];
  return widened(x);
}

/* The first loop calls nothing, so that its constants stay in registers. Lanes that need the
 * library are rare, and are found again. */
#define FUNCTION(NAME, arity, expression, in_range)                                                \
  NXS_INLINE vs64 NAME##_lanes(f32 *out, const f32 *a, const f32 *b, size_t count) {               \
    vf64 x = load_lanes(a, count), y NXS_UNUSED = (arity) > 1 ? load_lanes(b, count) : x;          \
    vf64 exact = (expression);                                                                     \
    vf32_half result = __builtin_convertvector(exact, vf32_half);                                  \
    for (size_t i = 0; i < count; i++)                                                             \
      out[i] = result[i];                                                                          \
    return ~(in_range) | near_a_tie(exact);                                                        \
  }                                                                                                \
  static void NAME##_with_care(f32 *out, const f32 *x, const f32 *y, size_t count) {               \
    for (size_t i = 0; i < count; i += LANES) {                                                    \
      size_t left = count - i < LANES ? count - i : LANES;                                         \
      s64 outside[LANES];                                                                          \
      store_s64(outside, NAME##_lanes(out + i, x + i, y + i, left));                               \
      leave_vector_code();                                                                         \
      for (size_t j = i; j < i + left; j++)                                                        \
        if (outside[j - i])                                                                        \
          nxs_scalar_function(NXS_##NAME, NXS_F32)(out + j, x + j, y + j, NULL, 1, NXS_F32);       \
    }                                                                                              \
  }                                                                                                \
  static NXS_ARRAY_FN(NAME##_f32) {                                                                \
    const f32 *x = a, *y = (arity) > 1 ? b : a;                                                    \
    size_t i = 0;                                                                                  \
    vs64 outside = {0};                                                                            \
    for (; i + LANES <= count; i += LANES)                                                         \
      outside |= NAME##_lanes((f32 *)out + i, x + i, y + i, LANES);                                \
    if (i < count) outside |= NAME##_lanes((f32 *)out + i, x + i, y + i, count - i);               \
    if (any_lane((vu64)outside)) NAME##_with_care(out, x, y, count);                               \
  }

FUNCTION(SIN, 1, select_f64(x == 0, x, shifted_sine(x, 0)), magnitude(x) < 0x1p20)
FUNCTION(COS, 1, shifted_sine(x, 0.5), magnitude(x) < 0x1p20)
FUNCTION(LOG1P, 1, log_of_one_plus(x), (x > -1) & (x < (double)INFINITY))
FUNCTION(EXPM1, 1, exp_less_one(x), x == x)
FUNCTION(ERF_INV, 1, inverse_erf(x), magnitude(x) < 1)
FUNCTION(POW, 2, exp_f64(y *log_of_positive(x)),
         (x > 0) & (x < (double)INFINITY) & (magnitude(y) < (double)INFINITY))

const nxs_array_kernels NXS_FOR_ISA(nxs_arrays) = {{
    [NXS_SIN] = SIN_f32,
    [NXS_COS] = COS_f32,
    [NXS_LOG1P] = LOG1P_f32,
    [NXS_EXPM1] = EXPM1_f32,
    [NXS_ERF_INV] = ERF_INV_f32,
    [NXS_POW] = POW_f32,
}};
