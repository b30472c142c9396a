/* f32 and c64 functions compute in double precision and round once. */
#include "kernels/loop/scalar.h"

#include <complex.h>
#include <math.h>

#include "kernels/elements.h"
#include "kernels/floats.h"

#define UNARY(name, T, expression) NXS_MAP_ARRAY(name##_##T, T, T, expression)
#define BINARY(name, T, expression)                                                                \
  static NXS_ARRAY_FN(name##_##T) {                                                                \
    for (size_t i = 0; i < count; i++) {                                                           \
      T x = ((const T *)a)[i], y = ((const T *)b)[i];                                              \
      ((T *)out)[i] = (T)(expression);                                                             \
    }                                                                                              \
  }

#define REAL_UNARY(name, expression) UNARY(name, f32, expression) UNARY(name, f64, expression)
#define REAL_BINARY(name, expression) BINARY(name, f32, expression) BINARY(name, f64, expression)
#define COMPLEX_UNARY(name, expression) UNARY(name, c64, expression) UNARY(name, c128, expression)
#define COMPLEX_BINARY(name, expression)                                                           \
  BINARY(name, c64, expression) BINARY(name, c128, expression)
#define LIBM(name) REAL_UNARY(name, name((f64)x)) COMPLEX_UNARY(name, c##name(x))

/* The single-precision approximation of M. Giles, "Approximating the erfinv function", which Nx
 * uses. Normal random numbers in f32 only match Nx's bit for bit with the same one. */
const double nxs_erf_inv_centre[] = {1.50140941,     0.246640727,    -0.00417768164,
                                     -0.00125372503, 0.00021858087,  -4.39150654e-06,
                                     -3.5233877e-06, 3.43273939e-07, 2.81022636e-08};
const double nxs_erf_inv_tails[] = {2.83297682,    1.00167406,     0.00943887047,
                                    -0.0076224613, 0.00573950773,  -0.00367342844,
                                    0.00134934322, 0.000100950558, -0.000200214257};

static f64 inverse_erf(f64 y) {
  if (fabs(y) == 1) return y * INFINITY;
  f64 depth = -log((1 - y) * (1 + y)), ratio = 0;
  f64 at = depth < 5 ? depth - 2.5 : sqrt(depth) - 3;
  for (int power = NXS_ERF_INV_TERMS - 1; power >= 0; power--)
    ratio = ratio * at + (depth < 5 ? nxs_erf_inv_centre : nxs_erf_inv_tails)[power];
  return ratio * y;
}

/* Newton's method, from that approximation while it is fitted. Near 1 it works on the logarithm of
 * erfc, which is nearly a parabola. Each step squares the error. */
static f64 exact_inverse_erf(f64 y) {
  const f64 half_root_pi = 0.88622692545275801365;
  f64 size = fabs(y), rest = 1 - size;
  if (size == 0 || !(size < 1)) return inverse_erf(y);
  f64 x = rest > 0x1p-24 ? inverse_erf(size) : sqrt(-log(rest)), step;
  do {
    f64 tail = size > 0.5 ? erfc(x) : 0;
    step = (size > 0.5 ? tail * log(tail / rest) : size - erf(x)) * exp(x * x) * half_root_pi;
    x += step;
  } while (fabs(step) > 0x1p-28 * x + 0x1p-1000);
  return copysign(x, y);
}

/* Whole powers multiply, so that they are exact where they can be. */
static c128 complex_power(c128 base, c128 exponent) {
  f64 whole = creal(exponent);
  if (cimag(exponent) != 0 || whole != floor(whole) || fabs(whole) > 1024)
    return cpow(base, exponent);
  c128 power = 1;
  for (unsigned left = (unsigned)fabs(whole); left; left >>= 1, base *= base)
    if (left & 1) power *= base;
  return whole < 0 ? 1 / power : power;
}

static c128 complex_atan2(c128 y, c128 x) {
  if (cimag(y) == 0 && cimag(x) == 0) return atan2(creal(y), creal(x));
  return -I * clog((x + I * y) / csqrt(x * x + y * y));
}

/* cpow goes through a logarithm, which costs digits far from 1. */
static c128 complex_cbrt(c128 z) {
  if (!isnormal(cabs(z))) return cpow(z, 1.0 / 3);
  return cbrt(cabs(z)) * cexp(nxs_complex(0, carg(z) / 3));
}

static c128 complex_expm1(c128 z) {
  f64 half_sine = sin(cimag(z) / 2);
  return nxs_complex(expm1(creal(z)) * cos(cimag(z)) - 2 * half_sine * half_sine,
                     exp(creal(z)) * sin(cimag(z)));
}

static c128 complex_log1p(c128 z) {
  f64 x = creal(z), y = cimag(z);
  if (cabs(z) > 0.5) return clog(1 + z);
  return nxs_complex(log1p(x * (2 + x) + y * y) / 2, atan2(y, 1 + x));
}

LIBM(sin)
LIBM(cos)
LIBM(tan)
LIBM(asin)
LIBM(acos)
LIBM(atan)
LIBM(sinh)
LIBM(cosh)
LIBM(asinh)
/* musl's gives a number for some negative arguments. */
REAL_UNARY(acosh, x < 1 ? NAN : acosh((f64)x))
COMPLEX_UNARY(acosh, cacosh(x))
LIBM(atanh)
REAL_UNARY(expm1, expm1((f64)x))
REAL_UNARY(log1p, log1p((f64)x))
REAL_UNARY(cbrt, cbrt((f64)x))
REAL_UNARY(erfc, erfc((f64)x))
UNARY(erf_inv, f32, inverse_erf(x))
UNARY(erf_inv, f64, exact_inverse_erf(x))
REAL_BINARY(pow, pow((f64)x, (f64)y))
REAL_BINARY(atan2, atan2((f64)x, (f64)y))
REAL_BINARY(remainder, fmod((f64)x, (f64)y))

COMPLEX_UNARY(exp, cexp(x))
COMPLEX_UNARY(expm1, complex_expm1(x))
COMPLEX_UNARY(log, clog(x))
COMPLEX_UNARY(log1p, complex_log1p(x))
COMPLEX_UNARY(tanh, ctanh(x))
COMPLEX_UNARY(sigmoid, 1 / (1 + cexp(-x)))
COMPLEX_UNARY(sqrt, csqrt(x))
COMPLEX_UNARY(rsqrt, 1 / csqrt(x))
COMPLEX_UNARY(cbrt, complex_cbrt(x))
COMPLEX_UNARY(sign, x == 0 ? x : x / cabs(x))
/* This leaves a real number in a complex lane; a conversion follows. */
COMPLEX_UNARY(abs, cabs(x))
COMPLEX_BINARY(multiply, (c128)x *y)
COMPLEX_BINARY(divide, (c128)x / y)
COMPLEX_BINARY(pow, complex_power(x, y))
COMPLEX_BINARY(atan2, complex_atan2(x, y))

/* Its predicate has been widened to 64 bits, as far as conversions go. */
static NXS_ARRAY_FN(select_c128) {
  for (size_t i = 0; i < count; i++)
    ((c128 *)out)[i] = ((const c128 *)(((const u64 *)a)[i] ? b : c))[i];
}

static u64 unsigned_power(u64 base, u64 exponent) {
  u64 power = 1;
  for (; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) power *= base;
  return power;
}

/* A negative power truncates to 0, unless the base is 1 or -1. */
static u64 signed_power(s64 base, s64 exponent) {
  return exponent < 0 && base != 1 && base != -1 ? 0 : unsigned_power((u64)base, (u64)exponent);
}

/* Nothing traps: x / 0 is all ones, x rem 0 is x, and the lowest integer over -1 wraps. */
#define INTEGER_FUNCTIONS(S, U)                                                                    \
  BINARY(quotient, U, y == 0 ? ~(U)0 : x / y)                                                      \
  BINARY(quotient, S, y == 0 ? -1 : y == -1 ? (S)(0 - (U)x) : x / y)                               \
  BINARY(remainder, U, y == 0 ? x : x % y)                                                         \
  BINARY(remainder, S, y == 0 ? x : y == -1 ? 0 : x % y)                                           \
  BINARY(pow, U, unsigned_power(x, y))                                                             \
  BINARY(pow, S, signed_power(x, y))

INTEGER_FUNCTIONS(s32, u32)
INTEGER_FUNCTIONS(s64, u64)

#define REALS(name) [NXS_F32] = name##_f32, [NXS_F64] = name##_f64
#define COMPLEXES(name) [NXS_C64] = name##_c64, [NXS_C128] = name##_c128
#define UNSIGNED(name) [NXS_U32] = name##_u32, [NXS_U64] = name##_u64
#define INTEGERS(name) [NXS_S32] = name##_s32, [NXS_S64] = name##_s64, UNSIGNED(name)
#define FIELDS(name) REALS(name), COMPLEXES(name)

static nxs_array_fn *const functions[NXS_FUNCTION_COUNT][NXS_COMPUTE_TYPES] = {
    [NXS_SIN] = {FIELDS(sin)},
    [NXS_COS] = {FIELDS(cos)},
    [NXS_TAN] = {FIELDS(tan)},
    [NXS_ASIN] = {FIELDS(asin)},
    [NXS_ACOS] = {FIELDS(acos)},
    [NXS_ATAN] = {FIELDS(atan)},
    [NXS_SINH] = {FIELDS(sinh)},
    [NXS_COSH] = {FIELDS(cosh)},
    [NXS_ASINH] = {FIELDS(asinh)},
    [NXS_ACOSH] = {FIELDS(acosh)},
    [NXS_ATANH] = {FIELDS(atanh)},
    [NXS_EXPM1] = {FIELDS(expm1)},
    [NXS_LOG1P] = {FIELDS(log1p)},
    [NXS_CBRT] = {FIELDS(cbrt)},
    [NXS_ATAN2] = {FIELDS(atan2)},
    [NXS_POW] = {FIELDS(pow), INTEGERS(pow)},
    [NXS_ERFC] = {REALS(erfc)},
    [NXS_ERF_INV] = {REALS(erf_inv)},
    [NXS_REMAINDER] = {REALS(remainder), INTEGERS(remainder)},
    [NXS_QUOTIENT] = {INTEGERS(quotient)},
    [NXS_EXP] = {COMPLEXES(exp)},
    [NXS_LOG] = {COMPLEXES(log)},
    [NXS_TANH] = {COMPLEXES(tanh)},
    [NXS_SIGMOID] = {COMPLEXES(sigmoid)},
    [NXS_SQRT] = {COMPLEXES(sqrt)},
    [NXS_RSQRT] = {COMPLEXES(rsqrt)},
    [NXS_SIGN] = {COMPLEXES(sign)},
    [NXS_ABS] = {COMPLEXES(abs)},
    [NXS_MULTIPLY] = {COMPLEXES(multiply)},
    [NXS_DIVIDE] = {COMPLEXES(divide)},
    [NXS_SELECT] = {[NXS_C128] = select_c128},
};

nxs_array_fn *nxs_scalar_function(nxs_function function, nxs_type type) {
  return functions[function][type];
}

/* The two forms agree on integers and f32, and for one element the scalar one is quicker. */
nxs_array_fn *nxs_array_function(const nxs_isa *isa, nxs_function function, nxs_type type,
                                 bool single) {
  nxs_array_fn *vectors = isa->arrays->of[function][type];
  return vectors && !(single && nxs_width(type) == 4) ? vectors : functions[function][type];
}

nxs_real_fn *nxs_library_function(nxs_array_fn *array) {
  static nxs_real_fn *const library[NXS_FUNCTION_COUNT] = {
      [NXS_SIN] = sin,     [NXS_COS] = cos,     [NXS_TAN] = tan,     [NXS_ASIN] = asin,
      [NXS_ACOS] = acos,   [NXS_ATAN] = atan,   [NXS_SINH] = sinh,   [NXS_COSH] = cosh,
      [NXS_ASINH] = asinh, [NXS_ATANH] = atanh, [NXS_EXPM1] = expm1, [NXS_LOG1P] = log1p,
      [NXS_CBRT] = cbrt,   [NXS_ERFC] = erfc};
  for (nxs_function f = 0; f < NXS_FUNCTION_COUNT; f++)
    if (array == functions[f][NXS_F32]) return library[f];
  return NULL;
}

NXS_ARRAY_FN(nxs_multiply_add) {
  *(f64 *)out = fma(*(const f64 *)a, *(const f64 *)b, *(const f64 *)c);
}

NXS_ARRAY_FN(nxs_load_narrow) {
  bool is_signed = nxs_types[type].family == NXS_SIGNED;
  if (nxs_width(type) == 1) {
    *(s32 *)out = is_signed ? *(const s8 *)a : *(const u8 *)a;
  } else {
    *(s32 *)out = is_signed ? *(const s16 *)a : *(const u16 *)a;
  }
}

NXS_ARRAY_FN(nxs_store_element) {
  int bits = nxs_types[type].bits;
  if (bits == 32) {
    *(u32 *)out = *(const u32 *)a;
  } else if (bits == 64) {
    *(u64 *)out = *(const u64 *)a;
  } else if (bits == 16) {
    *(u16 *)out = (u16) * (const u32 *)a;
  } else {
    *(u8 *)out = (u8) * (const u32 *)a;
  }
}
