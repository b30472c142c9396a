/* The vector forms of kernels/simd/arrays.c, against libm at a wider precision and against their
 * scalar forms. With --exhaustive it tries many more inputs, and prints the largest errors. */
#include <complex.h>
#include <float.h>
#include <math.h>

#include "kernels/loop/scalar.h"
#include "samples.h"

/* It ends in a partial vector. */
enum { LENGTH = 4099 };

static bool exhaustive;

/* Newton's method from the result under test, which a wrong result would be far from. */
static long double inverse_erf(double y, long double x) {
  for (int i = 0; i < 3 && fabs(y) < 1; i++)
    x += (fabs(y) < 0.5 ? y - erfl(x) : copysign(1, y) * (erfcl(fabsl(x)) - (1 - fabs(y)))) *
         expl(x * x) * sqrtl(atanl(1));
  return fabs(y) < 1 ? (y == 0 ? y : x) : fabs(y) == 1 ? y * INFINITY : NAN;
}

/* musl's acoshl and powl go wrong for negative arguments. */
static long double area_cosine(long double x) {
  return x < 1 ? NAN : acoshl(x);
}

static long double power(long double x, long double y) {
  if (!(x < 0) || !isfinite(y) || y != floorl(y)) return powl(x, y);
  return (fmodl(y, 2) == 0 ? 1 : -1) * powl(-x, y);
}

typedef struct {
  nxs_function function;
  long double (*unary)(long double), (*binary)(long double, long double);
  /* In ulp, and the size of the inputs that are sampled most densely. */
  double bound, range;
} real_function;

static const real_function real_functions[] = {
    {NXS_SIN, sinl, NULL, 1.5, 2e6},      {NXS_COS, cosl, NULL, 1.5, 2e6},
    {NXS_TAN, tanl, NULL, 3, 2e6},        {NXS_ASIN, asinl, NULL, 3, 1},
    {NXS_ACOS, acosl, NULL, 1.5, 1},      {NXS_ATAN, atanl, NULL, 3, 10},
    {NXS_SINH, sinhl, NULL, 3, 720},      {NXS_COSH, coshl, NULL, 2, 720},
    {NXS_ASINH, asinhl, NULL, 3, 100},    {NXS_ACOSH, area_cosine, NULL, 3, 100},
    {NXS_ATANH, atanhl, NULL, 3, 1},      {NXS_EXPM1, expm1l, NULL, 2, 720},
    {NXS_LOG1P, log1pl, NULL, 2, 100},    {NXS_CBRT, cbrtl, NULL, 1, 100},
    {NXS_ERFC, erfcl, NULL, 5, 30},       {NXS_ERF_INV, NULL, NULL, 3, 1},
    {NXS_ATAN2, NULL, atan2l, 3, 10},     {NXS_POW, NULL, power, 1.5, 2000},
    {NXS_REMAINDER, NULL, fmodl, 0, 1e15}};

static double uniform(double range) {
  return range * 0x1p-63 * (double)(int64_t)random_bits();
}

static double special(void) {
  static const double sizes[] = {0,
                                 0,
                                 1,
                                 2,
                                 0.5,
                                 3,
                                 INFINITY,
                                 NAN,
                                 DBL_MIN,
                                 DBL_MAX,
                                 FLT_MAX,
                                 FLT_MIN,
                                 DBL_TRUE_MIN,
                                 FLT_TRUE_MIN,
                                 0x1p52 + 1,
                                 709.7};
  return sizes[below(COUNT(sizes))] * (one_in(2) ? 1 : -1);
}

static double argument(double range) {
  double any;
  memcpy(&any, &(uint64_t){random_bits()}, sizeof any);
  switch (below(10)) {
  case 0: return any + 0;
  case 1: return special();
  case 2: return below(700000) * M_PI_2;
  case 3: return 1 + ldexp(uniform(1), -below(53));
  case 4: return ldexp(uniform(1), -below(60));
  case 5: return round(uniform(40));
  case 6:
  case 7: return uniform(2);
  default: return uniform(range);
  }
}

static bool same(double a, double b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static double ulps(double got, long double exact) {
  if (same(got, (double)exact)) return 0;
  if (!isfinite(got) || !isfinite((double)exact) || !signbit(got) != !signbit(exact) || exact == 0)
    return INFINITY;
  return (double)ldexpl(fabsl(got - exact),
                        DBL_MANT_DIG - 1 - (int)nxs_max(ilogbl(exact), DBL_MIN_EXP - 1));
}

static nxs_array_fn *vectors(nxs_function function, nxs_type type) {
  return nxs_isa_at(isa)->arrays->of[function][type];
}

static void f64_is_within_bounds_in_any_lane(void) {
  static double x[LENGTH], y[LENGTH], got[LENGTH], alone;
  for (const real_function *f = real_functions; f < real_functions + COUNT(real_functions); f++) {
    double worst = 0, at[2] = {0};
    for (int round = 0; round < (exhaustive ? 1024 : 1 + 3 / THINNING); round++) {
      for (int i = 0; i < LENGTH; i++) {
        x[i] = argument(f->range);
        y[i] = f->function == NXS_POW && one_in(3) ? uniform(750) / log(fabs(x[i]))
                                                   : argument(f->range);
      }
      vectors(f->function, NXS_F64)(got, x, y, NULL, LENGTH, NXS_F64);
      for (int i = 0; i < LENGTH; i++) {
        vectors(f->function, NXS_F64)(&alone, x + i, y + i, NULL, 1, NXS_F64);
        CHECK(same(alone, got[i]));
        double error = ulps(got[i], f->unary    ? f->unary(x[i])
                                    : f->binary ? f->binary(x[i], y[i])
                                                : inverse_erf(x[i], got[i]));
        if (error <= worst) continue;
        worst = error;
        at[0] = x[i];
        at[1] = y[i];
      }
    }
    /* Where long double is no wider than double, the oracle has an error of its own. */
    if (!CHECK(worst <= f->bound + (LDBL_MANT_DIG > DBL_MANT_DIG ? 0 : 3)) || exhaustive)
      printf("%-9s f64 %.3f ulp at %a, %a\n", nxs_functions[f->function].name, worst, at[0], at[1]);
  }
}

static void f32_has_the_bits_of_the_c_library(void) {
  static float x[LENGTH], got[LENGTH], expected[LENGTH];
  uint64_t stride = exhaustive ? 251 : 65521;
  for (const real_function *f = real_functions; !f->binary; f++)
    for (uint64_t first = 0; first <= UINT32_MAX; first += stride * LENGTH) {
      for (uint64_t i = 0; i < LENGTH; i++)
        memcpy(x + i, &(uint32_t){(uint32_t)(first + i * stride)}, sizeof *x);
      x[LENGTH - 1] = first ? -0.0F : 0.0F;
      vectors(f->function, NXS_F32)(got, x, NULL, NULL, LENGTH, NXS_F32);
      nxs_scalar_function(f->function, NXS_F32)(expected, x, NULL, NULL, LENGTH, NXS_F32);
      for (int i = 0; i < LENGTH && !checks_failed; i++)
        if (!CHECK(same(got[i], expected[i])))
          printf("%s(%a)\n", nxs_functions[f->function].name, x[i]);
    }
}

static void whole_powers_and_roots_are_exact(void) {
  for (int base = -60; base <= 60; base++) {
    double x = base, exact = 1, got, cube = x * x * x;
    for (int n = 0; n < 60 && fabs(exact) < 0x1p53; n++) {
      vectors(NXS_POW, NXS_F64)(&got, &x, &(double){n}, NULL, 1, NXS_F64);
      CHECK(got == exact);
      exact *= x;
    }
    vectors(NXS_POW, NXS_F64)(&got, &(double){x * x}, &(double){0.5}, NULL, 1, NXS_F64);
    CHECK(got == fabs(x));
    vectors(NXS_CBRT, NXS_F64)(&got, &cube, NULL, NULL, 1, NXS_F64);
    CHECK(got == x);
  }
}

/* Zeros, infinities and NaN must be the same. Other parts may be off by a few of their own ulps. */
static bool same_part(double got, double expected, double epsilon, double least) {
  if (!isfinite(expected) || !isfinite(got) || expected == 0) return same(got, expected);
  return fabs(got - expected) <= epsilon * (fabs(expected) + least);
}

/* Other libraries, such as musl, take these from formulas that lose digits. */
static bool library_is_an_oracle(nxs_function f NXS_UNUSED) {
#ifdef __GLIBC__
  return true;
#else
  return f != NXS_LOG && f != NXS_LOG1P && f != NXS_ASIN && f != NXS_ACOS && f != NXS_ATAN &&
         f != NXS_ASINH && f != NXS_ACOSH && f != NXS_ATANH && f != NXS_POW;
#endif
}

static void complex_parts_are_those_of_the_c_library(void) {
  static double wide[4][2 * LENGTH];
  static float narrow[4][2 * LENGTH];
  for (int turn = 0; turn < NXS_FUNCTION_COUNT * (exhaustive ? 64 : 1); turn++) {
    nxs_function f = (nxs_function)(turn % NXS_FUNCTION_COUNT);
    if (!vectors(f, NXS_C64) || !nxs_scalar_function(f, NXS_C64) || !library_is_an_oracle(f))
      continue;
    for (int side = 0; side < 2; side++)
      for (int i = 0; i < 2 * LENGTH; i++) {
        wide[side][i] = one_in(4) ? special() : ldexp(uniform(4), below(12) - 8);
        narrow[side][i] = (float)wide[side][i];
      }
    vectors(f, NXS_C64)(narrow[2], narrow[0], narrow[1], NULL, LENGTH, NXS_C64);
    nxs_scalar_function(f, NXS_C64)(narrow[3], narrow[0], narrow[1], NULL, LENGTH, NXS_C64);
    vectors(f, NXS_C128)(wide[2], wide[0], wide[1], NULL, LENGTH, NXS_C128);
    nxs_scalar_function(f, NXS_C128)(wide[3], wide[0], wide[1], NULL, LENGTH, NXS_C128);
    for (int i = 0; i < 2 * LENGTH; i++) {
      /* In these a part can cancel, and is then only as good as the other. */
      bool cancels = f == NXS_DIVIDE || f == NXS_SIGMOID || f == NXS_EXPM1 || f == NXS_LOG1P;
      double other = cancels && isfinite(wide[3][i ^ 1]) ? fabs(wide[3][i ^ 1]) : 0;
      /* These magnify the error of a logarithm, in the library too. */
      double complex x = wide[0][i & ~1] + I * wide[0][i | 1],
                     y = wide[1][i & ~1] + I * wide[1][i | 1];
      double size = hypot(wide[3][i], wide[3][i ^ 1]);
      if (f == NXS_POW && isfinite(size * cabs(y * clog(x))))
        other = size * (1 + cabs(y * clog(x)));
      if (f == NXS_ATAN2) other = 1;
      bool rounds_often = f == NXS_TAN || f == NXS_TANH || f == NXS_RSQRT || f == NXS_CBRT;
      if (CHECK(same_part(narrow[2][i], narrow[3][i], FLT_EPSILON, FLT_MIN)) &&
          CHECK(same_part(wide[2][i], wide[3][i], (rounds_often ? 8 : 4) * DBL_EPSILON,
                          DBL_MIN + other)))
        continue;
      printf("part %d of %s(%a, %a; %a, %a): %a %a, %a %a\n", i % 2, nxs_functions[f].name,
             wide[0][i & ~1], wide[0][i | 1], wide[1][i & ~1], wide[1][i | 1], narrow[2][i],
             narrow[3][i], wide[2][i], wide[3][i]);
      break;
    }
  }
}

/* Quotients that are whole, or nearly so, and no divisor that the vectors leave out. */
static void integers_divide_exactly(void) {
  static uint32_t x[LENGTH], y[LENGTH], got[LENGTH], expected[LENGTH];
  for (int i = 0; i < LENGTH; i++) {
    do
      y[i] = (uint32_t)((int32_t)random_bits() >> below(31));
    while (y[i] + 1 < 3);
    x[i] = (uint32_t)random_bits() / y[i] * y[i] + (uint32_t)below(3) - 1;
  }
  for (nxs_function f = NXS_QUOTIENT; f <= NXS_REMAINDER; f++)
    for (nxs_type type = NXS_S32; type <= NXS_U32; type += NXS_U32 - NXS_S32) {
      vectors(f, type)(got, x, y, NULL, LENGTH, type);
      nxs_scalar_function(f, type)(expected, x, y, NULL, LENGTH, type);
      CHECK(memcmp(got, expected, sizeof got) == 0);
    }
}

static void integer_powers_wrap_and_truncate(void) {
  static uint64_t x[LENGTH], y[LENGTH], got[LENGTH], expected[LENGTH];
  for (nxs_type type = NXS_S32; type <= NXS_U64; type++) {
    size_t width = (size_t)nxs_width(type);
    for (size_t i = 0; i < LENGTH; i++) {
      memcpy((char *)x + i * width, &(int64_t){one_in(4) ? (int64_t)random_bits() : below(9) - 4},
             width);
      memcpy((char *)y + i * width, &(int64_t){one_in(32) ? (int64_t)random_bits() : below(40) - 5},
             width);
    }
    vectors(NXS_POW, type)(got, x, y, NULL, LENGTH, type);
    nxs_scalar_function(NXS_POW, type)(expected, x, y, NULL, LENGTH, type);
    CHECK(memcmp(got, expected, LENGTH * width) == 0);
  }
}

int main(int argc, char **argv) {
  exhaustive = argc == 2 && strcmp(argv[1], "--exhaustive") == 0;
  RUN_ON_EACH_ISA(f64_is_within_bounds_in_any_lane);
  RUN_ON_EACH_ISA(f32_has_the_bits_of_the_c_library);
  RUN_ON_EACH_ISA(whole_powers_and_roots_are_exact);
  RUN_ON_EACH_ISA(complex_parts_are_those_of_the_c_library);
  RUN_ON_EACH_ISA(integers_divide_exactly);
  RUN_ON_EACH_ISA(integer_powers_wrap_and_truncate);
  return finish();
}
