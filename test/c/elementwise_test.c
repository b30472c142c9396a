/* Every elementwise function on every type and instruction set, against scalar C. */
#include <float.h>
#include <math.h>

#include "reference.h"

/* Every pair of special values, then random ones. It ends in a partial block. */
enum { LENGTH = 1531 };

static bool is_defined(const char *text) {
  nxs_executable *executable;
  nxs_error error = {""};
  nxs_status status = try_compile(text, &executable, &error);
  CHECK(status == NXS_OK || strstr(error.text, "is not defined on"));
  nxs_executable_free(executable);
  return status == NXS_OK;
}

static nxs_type result_type(nxs_function f, nxs_type type) {
  return nxs_functions[f].signature == NXS_COMPARISON ? NXS_U8 : type;
}

/* With `flipped`, the second operand is already in the accumulator, which takes other interpreter
 * ops. */
static const char *mapping(nxs_function f, nxs_type type, bool flipped) {
  const char *name = nxs_types[type].name;
  return program("mesh 1\n%%0 = input : %s[%d]\n%%1 = input : %s[%d]\n"
                 "%%2 = map %s %%1 : %s[%d]\n%%3 = map %s %%0 %s : %s[%d]\nreturn %%3",
                 name, LENGTH, name, LENGTH, flipped ? "bitcast" : "copy", name, LENGTH,
                 nxs_functions[f].name, nxs_functions[f].arity == 2 ? "%2" : "",
                 nxs_types[result_type(f, type)].name, LENGTH);
}

static void report(nxs_function f, nxs_type type, int i) {
  printf("%s on %s, element %d\n", nxs_functions[f].name, nxs_types[type].name, i);
}

#define YIELDS(function, expression)                                                               \
  case NXS_##function:                                                                             \
    *out = (expression);                                                                           \
    return true

#define COMPARISONS(x, y)                                                                          \
  YIELDS(EQUAL, (x) == (y));                                                                       \
  YIELDS(NOT_EQUAL, (x) != (y));                                                                   \
  YIELDS(LESS, (x) < (y));                                                                         \
  YIELDS(LESS_EQUAL, (x) <= (y));                                                                  \
  YIELDS(GREATER, (x) > (y));                                                                      \
  YIELDS(GREATER_EQUAL, (x) >= (y))

__extension__ typedef __int128 wide;
__extension__ typedef unsigned __int128 unsigned_wide;

static uint64_t power(wide x, wide y) {
  if (y < 0) return x == 1 ? 1 : x == -1 ? (uint64_t)(y % 2 ? -1 : 1) : 0;
  if (y == 0) return 1;
  uint64_t half = power(x, y / 2);
  return half * half * (y % 2 ? (uint64_t)x : 1);
}

static int count_bits(wide x, int bits, bool leading_zeros) {
  int ones = 0, zeros = 0;
  for (int bit = bits - 1; bit >= 0; bit--) {
    ones += (int)(x >> bit & 1);
    zeros += ones == 0;
  }
  return leading_zeros ? zeros : ones;
}

/* Each of the three models returns false for a function that its types lack. */
static bool integer_model(nxs_function f, nxs_type type, wide x, wide y, wide *out) {
  int bits = nxs_types[type].bits, shift = y < 0 || y > bits ? bits : (int)y;
  switch (f) {
    COMPARISONS(x, y);
    YIELDS(COPY, x);
    YIELDS(ADD, x + y);
    YIELDS(SUBTRACT, x - y);
    YIELDS(MULTIPLY, (wide)((uint64_t)x * (uint64_t)y));
    YIELDS(MAX, x > y ? x : y);
    YIELDS(MIN, x < y ? x : y);
    YIELDS(QUOTIENT, y ? x / y : -1);
    YIELDS(REMAINDER, y ? x % y : x);
    YIELDS(POW, power(x, y));
    YIELDS(BITWISE_AND, x & y);
    YIELDS(BITWISE_OR, x | y);
    YIELDS(BITWISE_XOR, x ^ y);
    YIELDS(LEFT_SHIFT, shift == bits ? 0 : (uint64_t)x << shift);
    YIELDS(RIGHT_SHIFT, x >> shift);
    YIELDS(NEGATE, -x);
    YIELDS(SIGN, (x > 0) - (x < 0));
    YIELDS(POPULATION_COUNT, count_bits(x, bits, false));
    YIELDS(COUNT_LEADING_ZEROS, count_bits(x, bits, true));
  case NXS_MULTIPLY_HIGH:
    *out = (wide)((unsigned_wide)x * (unsigned_wide)y >> bits);
    return nxs_types[type].family == NXS_UNSIGNED;
  case NXS_ABS: *out = x < 0 ? -x : x; return nxs_types[type].family == NXS_SIGNED;
  default: return false;
  }
}

static wide get_wide(const void *data, int i, nxs_type type) {
  return type == NXS_U64 ? (wide)((const uint64_t *)data)[i] : get_bits(data, i, type);
}

static void integer_functions(void) {
  static const int64_t special[] = {0,  1,  -1, 2,         -2,        3,         31,        32,
                                    33, 63, 64, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, 65};
  static int64_t x[LENGTH], y[LENGTH], z[LENGTH];
  for (nxs_type type = NXS_S32; type <= NXS_U64; type++) {
    for (int i = 0, n = COUNT(special); i < LENGTH; i++) {
      put_whole(x, i, type, i < n * n ? special[i / n] : (int64_t)random_bits() >> below(64));
      put_whole(y, i, type, i < n * n ? special[i % n] : (int64_t)random_bits() >> below(64));
    }
    for (nxs_function f = 0; f < NXS_FUNCTION_COUNT; f++)
      for (int flipped = 0; flipped < 2 && nxs_functions[f].signature != NXS_SPECIAL; flipped++) {
        wide expected;
        bool exists = integer_model(f, type, 0, 0, &expected);
        if (!CHECK(is_defined(mapping(f, type, flipped)) == exists)) report(f, type, -1);
        if (!exists) continue;
        evaluate(source, INPUTS(x, y), z);
        for (int i = 0; i < LENGTH && !checks_failed; i++) {
          integer_model(f, type, get_wide(x, i, type), get_wide(y, i, type), &expected);
          if (!CHECK(get_bits(z, i, result_type(f, type)) == wrap((uint64_t)expected, type)))
            report(f, type, i);
        }
      }
  }
}

/* By bisection, on erfc where erf has run out of digits. */
static double inverse_erf(double y) {
  if (!(fabs(y) < 1)) return fabs(y) == 1 ? y * INFINITY : NAN;
  long double low = fabs(y) / 2.0L, high = fabs(y) * 7.0L;
  for (int i = 0; i < 70; i++) {
    long double middle = (low + high) / 2;
    *((fabs(y) < 0.5 ? erfl(middle) < fabs(y) : erfcl(middle) > 1 - fabs(y)) ? &low : &high) =
        middle;
  }
  return copysign((double)low, y);
}

#define LIBM(X)                                                                                    \
  X(SIN, sin);                                                                                     \
  X(COS, cos);                                                                                     \
  X(TAN, tan);                                                                                     \
  X(ASIN, asin);                                                                                   \
  X(ACOS, acos);                                                                                   \
  X(ATAN, atan);                                                                                   \
  X(SINH, sinh);                                                                                   \
  X(COSH, cosh);                                                                                   \
  X(TANH, tanh);                                                                                   \
  X(ASINH, asinh);                                                                                 \
  X(ACOSH, acosh);                                                                                 \
  X(ATANH, atanh);                                                                                 \
  X(EXP, exp);                                                                                     \
  X(LOG, log);                                                                                     \
  X(SQRT, sqrt)
#define REAL(function, name) YIELDS(function, name(x))
#define COMPLEX(function, name) YIELDS(function, c##name##l(x))

static bool real_model(nxs_function f, double x, double y, double *out) {
  switch (f) {
    COMPARISONS(x, y);
    LIBM(REAL);
    REAL(ABS, fabs);
    REAL(FLOOR, floor);
    REAL(CEIL, ceil);
    REAL(ROUND, round);
    REAL(ERF, erf);
    REAL(ERFC, erfc);
    REAL(ERF_INV, inverse_erf);
    REAL(EXPM1, expm1);
    REAL(LOG1P, log1p);
    REAL(CBRT, cbrt);
    YIELDS(COPY, x);
    YIELDS(ADD, x + y);
    YIELDS(SUBTRACT, x - y);
    YIELDS(MULTIPLY, x * y);
    YIELDS(DIVIDE, x / y);
    YIELDS(MAX, isnan(x) || x > y ? x : y);
    YIELDS(MIN, isnan(x) || x < y ? x : y);
    YIELDS(REMAINDER, fmod(x, y));
    YIELDS(POW, pow(x, y));
    YIELDS(ATAN2, atan2(x, y));
    YIELDS(NEGATE, -x);
    YIELDS(SIGN, x > 0 ? 1 : x < 0 ? -1 : x);
    YIELDS(RSQRT, 1 / sqrt(x));
    YIELDS(SIGMOID, x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)));
  default: return false;
  }
}

/* simd/math_test.c and arrays_test.c hold the vector functions to their exact bounds; here they
 * must be the right function. rsqrt rounds twice, and erf_inv is a fit in f32. */
static int allowed_ulps(nxs_function f, nxs_type type) {
  if (f >= NXS_EXP && f <= NXS_SIGMOID) return 4;
  if (type == NXS_F64 && (f == NXS_POW || f == NXS_ATAN2 || (f >= NXS_EXPM1 && f <= NXS_ERFC)))
    return f == NXS_ERFC ? 4 : 3;
  return f == NXS_RSQRT ? 1 : f == NXS_ERF_INV ? 2 : 0;
}

static bool is_within(double got, double expected, nxs_type type, int ulps) {
  if (type == NXS_F32) expected = (float)expected;
  if (isnan(expected) || isnan(got)) return isnan(expected) && isnan(got);
  for (; ulps > 0 && got != expected && isfinite(expected); ulps--)
    got = type == NXS_F32 ? nextafterf((float)got, (float)expected) : nextafter(got, expected);
  return got == expected && !signbit(got) == !signbit(expected);
}

static double get_real(const void *data, int i, nxs_type type) {
  if (type == NXS_U8) return ((const uint8_t *)data)[i];
  return type == NXS_F32 ? ((const float *)data)[i] : ((const double *)data)[i];
}

static void put_real(void *data, int i, nxs_type type, double x) {
  if (type == NXS_F32) ((float *)data)[i] = (float)x;
  if (type == NXS_F64) ((double *)data)[i] = x;
}

static double random_real(void) {
  return ldexp((double)(int64_t)random_bits(), -64 + below(8));
}

static void real_functions(void) {
  static const double special[] = {0,
                                   -0.0,
                                   1,
                                   -1,
                                   0.5,
                                   -0.5,
                                   1.5,
                                   -2.5,
                                   0x1p-149,
                                   INFINITY,
                                   -INFINITY,
                                   NAN,
                                   FLT_MAX,
                                   -DBL_MAX,
                                   DBL_MIN,
                                   0x1p23 - 0.5,
                                   0x1p52 - 0.5,
                                   0x1p-1074,
                                   0x1p23 + 1,
                                   -0x1p52 - 1,
                                   0.5 - 0x1p-25,
                                   0.5 - 0x1p-54,
                                   1 - 0x1p-24,
                                   1 - 0x1p-53};
  static double x[LENGTH], y[LENGTH], z[LENGTH];
  for (nxs_type type = NXS_F32; type <= NXS_F64; type++) {
    for (int i = 0, n = COUNT(special); i < LENGTH; i++) {
      put_real(x, i, type, i < n * n ? special[i / n] : random_real());
      put_real(y, i, type, i < n * n ? special[i % n] : random_real());
    }
    for (nxs_function f = 0; f < NXS_FUNCTION_COUNT; f++)
      for (int flipped = 0; flipped < 2 && nxs_functions[f].signature != NXS_SPECIAL; flipped++) {
        double expected;
        bool exists = real_model(f, 0, 0, &expected);
        if (!CHECK(is_defined(mapping(f, type, flipped)) == exists)) report(f, type, -1);
        if (!exists) continue;
        evaluate(source, INPUTS(x, y), z);
        for (int i = 0; i < LENGTH; i++) {
          real_model(f, get_real(x, i, type), get_real(y, i, type), &expected);
          if (CHECK(is_within(get_real(z, i, result_type(f, type)), expected, type,
                              allowed_ulps(f, type))))
            continue;
          report(f, type, i);
          break;
        }
      }
  }
}

/* In musl 1.2.3, catanl and catanhl have only a float's precision. */
static long double complex exact_catanhl(long double complex x) {
  return (clogl(1 + x) - clogl(1 - x)) / 2;
}
#define catanhl(x) exact_catanhl(x)
#define catanl(x) (-I * exact_catanhl(I * (x)))

static bool complex_model(nxs_function f, long double complex x, long double complex y,
                          long double complex *out) {
  switch (f) {
    LIBM(COMPLEX);
    COMPLEX(ABS, abs);
    COMPLEX(IMAG, imag);
    YIELDS(COPY, x);
    YIELDS(ADD, x + y);
    YIELDS(SUBTRACT, x - y);
    YIELDS(MULTIPLY, x * y);
    YIELDS(DIVIDE, x / y);
    YIELDS(NEGATE, -x);
    YIELDS(SIGN, x / cabsl(x));
    YIELDS(CONJUGATE, conjl(x));
    YIELDS(POW, cpowl(x, y));
    YIELDS(CBRT, cexpl(clogl(x) / 3));
    YIELDS(RSQRT, 1 / csqrtl(x));
    YIELDS(EXPM1, cexpl(x) - 1);
    YIELDS(LOG1P, clogl(x + 1));
    YIELDS(SIGMOID, 1 / (1 + cexpl(-x)));
    YIELDS(ATAN2, -I * clogl((y + I * x) / csqrtl(x * x + y * y)));
  default: return false;
  }
}

static double complex get_complex(const void *data, int i, nxs_type part) {
  return get_real(data, 2 * i, part) + I * get_real(data, 2 * i + 1, part);
}

/* c64 is rounded once from double. In c128 a power scales its logarithm's error by up to 8. */
static void complex_functions(void) {
  static double x[2 * LENGTH], y[2 * LENGTH], z[2 * LENGTH];
  for (nxs_type type = NXS_C64; type <= NXS_C128; type++) {
    nxs_type part = type == NXS_C64 ? NXS_F32 : NXS_F64;
    double tolerance = type == NXS_C64 ? FLT_EPSILON : 16 * DBL_EPSILON;
    for (int i = 0; i < 2 * LENGTH; i++) {
      put_real(x, i, part, (below(2000) - 999.5) / 600);
      put_real(y, i, part, i >= 20 ? (below(2000) - 999.5) / 600 : i % 2 ? 0 : i / 2.0 - 4);
    }
    for (nxs_function f = 0; f < NXS_FUNCTION_COUNT; f++)
      for (int flipped = 0; flipped < 2 && nxs_functions[f].signature != NXS_SPECIAL; flipped++) {
        long double complex expected;
        bool exists = complex_model(f, 1, 1, &expected);
        if (!CHECK(is_defined(mapping(f, type, flipped)) == exists)) report(f, type, -1);
        if (!exists) continue;
        evaluate(source, INPUTS(x, y), z);
        for (int i = 0; i < LENGTH; i++) {
          complex_model(f, get_complex(x, i, part), get_complex(y, i, part), &expected);
          long double error = cabsl(get_complex(z, i, part) - expected);
          if (!isfinite(cabsl(expected)) || CHECK(error <= tolerance * (1 + cabsl(expected))))
            continue;
          report(f, type, i);
          break;
        }
      }
  }
}

static void select_moves_the_bits_of_every_type(void) {
  static uint8_t predicate[LENGTH], x[16 * LENGTH], y[16 * LENGTH], z[16 * LENGTH];
  for (int i = 0; i < 16 * LENGTH; i++) {
    predicate[i / 16] = one_in(2) ? 0 : (uint8_t)random_bits();
    x[i] = (uint8_t)random_bits();
    y[i] = (uint8_t)random_bits();
  }
  for (nxs_type type = 0; type < NXS_TYPE_COUNT; type++) {
    const char *name = nxs_types[type].name;
    evaluate(program("mesh 1\n%%0 = input : u8[%d]\n%%1 = input : %s[%d]\n%%2 = input : %s[%d]\n"
                     "%%3 = map select %%0 %%1 %%2 : %s[%d]\nreturn %%3",
                     LENGTH, name, LENGTH, name, LENGTH, name, LENGTH),
             INPUTS(predicate, x, y), z);
    for (int i = 0, width = nxs_width(type); i < LENGTH * width; i++)
      CHECK(z[i] == (predicate[i / width] ? x : y)[i]);
  }
}

/* Lanes of 1 to 16 bytes in one loop, with results of each width. */
static void every_tail_with_mixed_lanes(void) {
  static const char *const types[] = {"f32", "f64", "s32", "s64", "c64", "c128", "u32"};
  for (int n = 1; n < 2200; n += n < 140 || (n > 1000 && n < 1040) ? 1 : 31)
    CHECK(matches_reference(program("mesh 1\n"
                                    "%%0 = input : s8[%d]\n"
                                    "%%1 = input : f32[%d]\n"
                                    "%%2 = map convert %%0 : f32[%d]\n"
                                    "%%3 = map less %%2 %%1 : u8[%d]\n"
                                    "%%4 = map select %%3 %%1 %%2 : f32[%d]\n"
                                    "%%5 = map convert %%4 : %s[%d]\n"
                                    "%%6 = map multiply %%5 %%5 : %s[%d]\n"
                                    "%%7 = map convert %%6 : s16[%d]\n"
                                    "return %%3 %%4 %%6 %%7",
                                    n, n, n, n, n, types[n % COUNT(types)], n,
                                    types[n % COUNT(types)], n, n)));
}

static void strided_operands(void) {
  static const char *const views[] = {"0 0 0 1 1 1",       "0 0 1 1 0 1",   "3 299 0 1 1 -1",
                                      "299 299 1 -1 0 -1", "1 2 0 2 1 1",   "7 0 -1 0 1 1",
                                      "0 7 0 1 -1 0",      "5 5 -1 0 -1 0", "0 0 1 1 1 1"};
  static const int shapes[][2] = {{1, 257}, {3, 5}, {70, 64}, {33, 131}, {9, 290}, {140, 1}};
  static const char *const types[] = {"u8", "s16", "f32", "s64", "c128"};
  for (int v = 0; v < COUNT(views); v++)
    for (int t = 0; t < COUNT(types); t++) {
      program("mesh 1\n%%0 = input : %s[300 300]\n", types[t]);
      for (int s = 0; s < COUNT(shapes); s++)
        append("%%%d = view %s %%0 : %s[%d %d]\n%%%d = map convert %%%d : f32[%d %d]\n", 2 * s + 1,
               views[v], types[t], shapes[s][0], shapes[s][1], 2 * s + 2, 2 * s + 1, shapes[s][0],
               shapes[s][1]);
      append("return");
      for (int id = 1; id <= 2 * COUNT(shapes); id++)
        append(" %%%d", id);
      CHECK(matches_reference(source));
    }
}

int main(void) {
  RUN_ON_EACH_ISA(integer_functions);
  RUN_ON_EACH_ISA(real_functions);
  RUN_ON_EACH_ISA(complex_functions);
  RUN_ON_EACH_ISA(select_moves_the_bits_of_every_type);
  RUN_ON_EACH_ISA(every_tail_with_mixed_lanes);
  RUN_ON_EACH_ISA(strided_operands);
  nxs_devices_stop();
  return finish();
}
