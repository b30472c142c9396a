/* Checks the vector elementary functions against libm at a wider precision.
 * With --exhaustive it tries every f32 and many more f64, and prints the largest errors. */
#include <float.h>
#include <math.h>

#include "../check.h"
#include "kernels/simd/math_f32.h"
#include "kernels/simd/math_f64.h"

#define COUNT(array) (sizeof(array) / sizeof(array)[0])

enum { LANES_F32 = sizeof(vf32) / sizeof(float), LANES_F64 = sizeof(vf64) / sizeof(double) };

typedef struct {
  const char *name;
  vf32 (*f32)(vf32);
  vf64 (*f64)(vf64);
  double (*oracle_f32)(double);
  long double (*oracle_f64)(long double);
  double bound_f32, bound_f64; /* In ulp. */
  double low, high;            /* The f64 inputs sampled most densely. */
  double least, greatest;      /* No result lies outside these. */
} function;

typedef struct {
  double ulps, input;
} worst_case;

static double sigmoid(double x) {
  return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x));
}

static long double sigmoidl(long double x) {
  return x < 0 ? expl(x) / (1 + expl(x)) : 1 / (1 + expl(-x));
}

#define FUNCTION(name, ...)                                                                        \
  { #name, name##_f32, name##_f64, name, name##l, __VA_ARGS__ }

static const function functions[] = {
    FUNCTION(exp, 3, 1.5, -750, 715, 0, INFINITY),
    FUNCTION(log, 0.51, 1.5, 0, 16, -INFINITY, INFINITY),
    FUNCTION(tanh, 3.5, 3, -21, 21, -1, 1),
    FUNCTION(erf, 1.5, 2, -7, 7, -1, 1),
    FUNCTION(sigmoid, 4, 3, -760, 45, 0, 1),
};

#define FOR_EACH_FUNCTION(f)                                                                       \
  for (const function *f = functions; f < functions + COUNT(functions); f++)

/* Limits of both types, and the inputs where a result overflows, underflows or changes method. */
static const double edges[] = {0,
                               DBL_TRUE_MIN,
                               DBL_MIN,
                               FLT_TRUE_MIN,
                               FLT_MIN,
                               0.17328679513998632,
                               0.34657359027997264,
                               0.7071067811865476,
                               1,
                               1.4142135623730951,
                               4,
                               6,
                               10,
                               20,
                               40,
                               87.3365447505531,
                               88.72283905206835,
                               103.97207708399179,
                               110,
                               176,
                               708.3964185322641,
                               709.782712893384,
                               745.1332191019412,
                               753.5,
                               1418,
                               FLT_MAX,
                               DBL_MAX,
                               INFINITY,
                               NAN};

static bool exhaustive;

/* A linear congruential generator whose weak low bits are mixed with its high ones. */
static uint64_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005u + 1;
  return *state ^ *state >> 32;
}

static double next_uniform(uint64_t *state, double low, double high) {
  return low + (high - low) * 0x1p-53 * (double)(next_random(state) >> 11);
}

static bool same(double a, double b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

/* The distance from `got` to `exact` in ulp of a type with the given <float.h> limits, in which
 * `exact` becomes `rounded`. It is zero when `got` is correctly rounded, which spares most of the
 * arithmetic, and infinite for a wrong sign, NaN or infinity. */
static double ulps(double got, long double exact, double rounded, int digits, int min_exponent) {
  if (same(got, rounded)) return 0;
  if (!isfinite(got) || !isfinite(rounded) || !signbit(got) != !signbit(rounded)) return INFINITY;
  int exponent;
  frexpl(exact, &exponent);
  if (exact == 0 || exponent < min_exponent) exponent = min_exponent;
  return (double)ldexpl(fabsl(got - exact), digits - exponent);
}

static void record(worst_case *worst, const function *f, double input, double got, double error) {
  if (got < f->least || got > f->greatest) error = INFINITY;
  if (error > worst->ulps) *worst = (worst_case){error, input};
}

static void measure_f32(const function *f, vf32 x, worst_case *worst) {
  vf32 y = f->f32(x);
  for (int i = 0; i < LANES_F32; i++) {
    double exact = f->oracle_f32(x[i]);
    record(worst, f, x[i], y[i], ulps(y[i], exact, (float)exact, FLT_MANT_DIG, FLT_MIN_EXP));
  }
}

static void measure_f64(const function *f, vf64 x, worst_case *worst) {
  vf64 y = f->f64(x);
  for (int i = 0; i < LANES_F64; i++) {
    long double exact = f->oracle_f64(x[i]);
    record(worst, f, x[i], y[i], ulps(y[i], exact, (double)exact, DBL_MANT_DIG, DBL_MIN_EXP));
  }
}

static void check_bound(const function *f, const char *type, worst_case worst, double bound,
                        bool report) {
  if (!CHECK(worst.ulps <= bound) || report)
    printf("%-7s %s %.3f ulp at %a\n", f->name, type, worst.ulps, worst.input);
}

/* Where long double is no wider than double, the oracle has an error of its own. */
static double bound_f64(const function *f) {
  return f->bound_f64 + (LDBL_MANT_DIG > DBL_MANT_DIG ? 0 : 2);
}

static void check_exact(const function *f, double x) {
  CHECK(same(f->f32(splat_f32((float)x))[0], (float)f->oracle_f32(x)));
  CHECK(same(f->f64(splat_f64(x))[0], (double)f->oracle_f64(x)));
}

static void special_values_are_exact(void) {
  FOR_EACH_FUNCTION(f) {
    static const double inputs[] = {0.0, -0.0, INFINITY, -INFINITY, NAN, -NAN, -1e4, -1e30};
    for (size_t i = 0; i < COUNT(inputs); i++)
      check_exact(f, inputs[i]);
  }
  CHECK(same(log_f32(splat_f32(1))[0], 0));
  CHECK(same(log_f64(splat_f64(1))[0], 0));
}

/* Nx's documentation shows these values. */
static void f32_rounds_correctly_at_small_integers(void) {
  FOR_EACH_FUNCTION(f) {
    for (int x = 1; x <= 3; x++)
      CHECK(f->f32(splat_f32((float)x))[0] == (float)f->oracle_f32(x));
  }
}

static void edges_are_within_bounds(void) {
  FOR_EACH_FUNCTION(f) {
    worst_case narrow = {0}, wide = {0};
    for (size_t i = 0; i < 2 * COUNT(edges); i++) {
      double edge = i % 2 ? -edges[i / 2] : edges[i / 2];
      for (int step = -64; step <= 64; step++) {
        measure_f32(f, (vf32)((vu32)splat_f32((float)edge) + (uint32_t)step), &narrow);
        measure_f64(f, (vf64)((vu64)splat_f64(edge) + (uint64_t)step), &wide);
      }
    }
    check_bound(f, "f32", narrow, f->bound_f32, false);
    check_bound(f, "f64", wide, bound_f64(f), false);
  }
}

static void lanes_are_independent(void) {
  uint64_t state = 1;
  FOR_EACH_FUNCTION(f) {
    for (int round = 0; round < 2000; round++) {
      vf32 narrow = {0};
      vf64 wide = {0};
      for (int i = 0; i < LANES_F32; i++) {
        uint64_t pick = next_random(&state) % (2 * COUNT(edges));
        double x = next_uniform(&state, -5, 5);
        if (pick < COUNT(edges)) x = copysign(edges[pick], x);
        narrow[i] = (float)x;
        wide[i % LANES_F64] = x;
      }
      for (int i = 0; i < LANES_F32; i++)
        CHECK(same(f->f32(narrow)[i], f->f32(splat_f32(narrow[i]))[0]));
      for (int i = 0; i < LANES_F64; i++)
        CHECK(same(f->f64(wide)[i], f->f64(splat_f64(wide[i]))[0]));
    }
  }
}

static void f32_sweep_is_within_bounds(void) {
  uint32_t stride = exhaustive ? 1 : 4099;
  FOR_EACH_FUNCTION(f) {
    worst_case worst = {0};
    for (uint64_t first = 0; first <= UINT32_MAX; first += (uint64_t)stride * LANES_F32) {
      vu32 bits = {0};
      for (uint32_t i = 0; i < LANES_F32; i++)
        bits[i] = (uint32_t)first + i * stride;
      measure_f32(f, (vf32)bits, &worst);
    }
    check_bound(f, "f32", worst, f->bound_f32, exhaustive);
  }
}

static void f64_sample_is_within_bounds(void) {
  int samples = exhaustive ? 1 << 24 : 1 << 15;
  FOR_EACH_FUNCTION(f) {
    worst_case worst = {0};
    uint64_t state = 1;
    for (int done = 0; done < samples; done += LANES_F64) {
      vu64 bits = {0};
      vf64 dense = {0}, central = {0};
      for (int i = 0; i < LANES_F64; i++) {
        bits[i] = next_random(&state);
        dense[i] = next_uniform(&state, f->low, f->high);
        central[i] = next_uniform(&state, -2, 2);
      }
      measure_f64(f, (vf64)bits, &worst);
      measure_f64(f, (vf64)(bits & 0x800fffffffffffff), &worst); /* Subnormals. */
      measure_f64(f, dense, &worst);
      measure_f64(f, central, &worst);
    }
    check_bound(f, "f64", worst, bound_f64(f), exhaustive);
  }
}

int main(int argc, char **argv) {
  exhaustive = argc == 2 && strcmp(argv[1], "--exhaustive") == 0;
  if (argc > 1 && !exhaustive) {
    fprintf(stderr, "usage: %s [--exhaustive]\n", argv[0]);
    return 2;
  }
  RUN(special_values_are_exact);
  RUN(f32_rounds_correctly_at_small_integers);
  RUN(edges_are_within_bounds);
  RUN(lanes_are_independent);
  RUN(f32_sweep_is_within_bounds);
  RUN(f64_sample_is_within_bounds);
  return finish();
}
