/* Vector forms of the functions that are too long for an interpreter op. All work in f64 lanes. An
 * element outside a method's range is left to kernels/loop/scalar.c. So is an f32 next to a tie, so
 * that real f32 results are the C library's. */
#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/simd/math_complex.h"
#include "kernels/simd/math_f32.h"

enum { LANES = NXS_VECTOR_BYTES / sizeof(f64) };

/* Takes whole vectors. Returns whether it left out any element, which it sets to NaN. */
typedef bool vectors_fn(void *out, const void *a, const void *b, size_t count);

static void fill_in(nxs_function function, nxs_type type, char *out, const char *a, const char *b,
                    size_t count) {
  nxs_array_fn *scalar = nxs_scalar_function(function, type);
  bool of_f32 = type == NXS_F32 || type == NXS_C64;
  leave_vector_code();
  for (size_t width = (size_t)nxs_width(type), at = 0; at < count * width; at += width)
    if (of_f32 ? isnan(*(f32 *)(out + at)) : isnan(*(f64 *)(out + at)))
      scalar(out + at, a + at, b + at, NULL, 1, type);
}

/* The last element fills the last vector. */
NXS_INLINE void map(vectors_fn *vectors, nxs_function function, nxs_type type, size_t width,
                    char *out, const char *a, const char *b, size_t count) {
  size_t lanes = type == NXS_F32 ? 2 * LANES : LANES, whole = count / lanes * lanes;
  bool left_out = whole && vectors(out, a, b, whole);
  if (whole < count) {
    char x[LANES * sizeof(c128)], y[sizeof x], result[sizeof x];
    for (size_t lane = 0; lane < lanes; lane++) {
      size_t at = (whole + lane < count ? whole + lane : count - 1) * width;
      memcpy(x + lane * width, a + at, width);
      memcpy(y + lane * width, b + at, width);
    }
    left_out |= vectors(result, x, y, lanes);
    for (size_t i = whole; i < count; i++)
      memcpy(out + i * width, result + (i - whole) * width, width);
  }
  if (left_out) fill_in(function, type, out, a, b, count);
}

#define MAP(T, TYPE)                                                                               \
  __attribute__((noinline)) static void map_##T(vectors_fn *vectors, nxs_function function,        \
                                                void *out, const void *a, const void *b,           \
                                                size_t count) {                                    \
    map(vectors, function, TYPE, sizeof(T), out, a, nxs_functions[function].arity > 1 ? b : a,     \
        count);                                                                                    \
  }

MAP(f32, NXS_F32)
MAP(f64, NXS_F64)
MAP(c64, NXS_C64)
MAP(c128, NXS_C128)

/* Whether the method's error could decide which way it rounds to f32. Subnormals have other ties,
 * but most functions only give one where they give back their argument. */
NXS_INLINE vs64 near_a_tie(nxs_function f, vf64 x) {
  enum { DROPPED = 1 << 29, ERROR = 1 << 14 };
  if (f == NXS_REMAINDER) return (vs64){0};
  vs64 near = (((vu64)x + (DROPPED / 2 + ERROR)) & (DROPPED - 2 * ERROR)) == 0;
  if (f != NXS_POW && f != NXS_ATAN2 && f != NXS_ERFC && f != NXS_ERF_INV) return near;
  return near | ((magnitude(x) < 0x1p-126) & (magnitude(x) > 0x1p-151));
}

#define read_f32 load_widened
#define read_f64 load_f64

NXS_INLINE pair read_c64(const c64 *from) {
  return unzipped(load_widened(from), load_widened(from + LANES / 2));
}

NXS_INLINE pair read_c128(const c128 *from) {
  return unzipped(load_f64(from), load_f64(from + LANES / 2));
}

#define write_f32(to, x) store_f32(to, narrowed((x)[0], (x)[1]))
#define write_f64(to, x) store_f64(to, (x)[0])

NXS_INLINE void write_c64(c64 *to, const pair *z) {
  pair mixed = unzipped(z->re, z->im);
  store_f32(to, narrowed(mixed.re, mixed.im));
}

NXS_INLINE void write_c128(c128 *to, const pair *z) {
  pair mixed = unzipped(z->re, z->im);
  store_f64(to, mixed.re);
  store_f64(to + LANES / 2, mixed.im);
}

/* Each puts NaN in the lanes of the mask. */
NXS_INLINE vf64 marked_vf64(vf64 x, vs64 mask) {
  return (vf64)((vs64)x | mask);
}

NXS_INLINE pair marked_pair(pair z, vs64 mask) {
  return or_nan(z, mask);
}

/* The loop calls nothing, so that its constants stay in registers. `outside` may use `result`. */
#define FUNCTION(NAME, T, Lanes, is_full, expression, outside)                                     \
  static bool NAME##_##T##_vectors(void *out, const void *a, const void *b, size_t count) {        \
    enum { PARTS = sizeof(T) == sizeof(f32) ? 2 : 1 };                                             \
    const bool full NXS_UNUSED = (is_full);                                                        \
    vs64 left_out = {0};                                                                           \
    for (size_t i = 0; i < count; i += (size_t)PARTS * LANES) {                                    \
      Lanes results[PARTS];                                                                        \
      NXS_UNROLL                                                                                   \
      for (size_t part = 0; part < PARTS; part++) {                                                \
        size_t at = i + part * LANES;                                                              \
        Lanes x = read_##T((const T *)a + at), y NXS_UNUSED = read_##T((const T *)b + at);         \
        Lanes result = (expression);                                                               \
        vs64 doubted = (outside);                                                                  \
        results[part] = marked_##Lanes(result, doubted);                                           \
        left_out |= doubted;                                                                       \
      }                                                                                            \
      write_##T((T *)out + i, results);                                                            \
    }                                                                                              \
    return any_lane((vu64)left_out);                                                               \
  }                                                                                                \
  static NXS_ARRAY_FN(NAME##_##T) {                                                                \
    map_##T(NAME##_##T##_vectors, NXS_##NAME, out, a, b, count);                                   \
  }

/* Each has its result, and where that is not to be trusted. */
#define REAL_FUNCTIONS(X)                                                                          \
  X(SIN, full ? direction_of(x, true).sine : shifted_sine(x, 0), magnitude(x) > NXS_LARGEST_ANGLE) \
  X(COS, full ? direction_of(x, true).cosine : shifted_sine(x, 0.5),                               \
    magnitude(x) > NXS_LARGEST_ANGLE)                                                              \
  X(TAN, tangent(x, full), magnitude(x) > NXS_LARGEST_ANGLE)                                       \
  X(ASIN, arcsine(x, full), (vs64){0})                                                             \
  X(ACOS, arccosine(x, full), (vs64){0})                                                           \
  X(ATAN, angle_of(x, splat_f64(1), full), (vs64){0})                                              \
  X(ATAN2, angle_of(x, y, full), magnitude(x) + magnitude(y) > 0x1p1000)                           \
  X(SINH, hyperbolic_sine(x, full), magnitude(x) > NXS_LARGEST_EXPONENT)                           \
  X(COSH, hyperbolic_cosine(x, full), magnitude(x) > NXS_LARGEST_EXPONENT)                         \
  X(ASINH, area_sine(x, full), magnitude(x) > 0x1p500)                                             \
  X(ACOSH, area_cosine(x, full), (x < 1) | (x > 0x1p500))                                          \
  X(ATANH, area_tangent(x, full), magnitude(x) >= 1)                                               \
  X(EXPM1, exp_less_one(x, full), x > NXS_LARGEST_EXPONENT)                                        \
  X(LOG1P, log_of_one_plus(x, full), (x <= -1) | (x > 0x1p1000))                                   \
  X(CBRT, cube_root(x, full), magnitude(x) == (double)INFINITY)                                    \
  X(ERFC, erf_complement(x, full), (vs64){0})                                                      \
  X(ERF_INV, inverse_erf(x, full), magnitude(x) > 1 - 0x1p-24)                                     \
  X(POW, power(x, y, full), (is_beyond(x, 0x1p1022) & (x != 0)) | ~(magnitude(y) < 0x1p51))        \
  X(REMAINDER, float_remainder(x, y),                                                              \
    is_beyond(y, 0x1p900) | (magnitude(x) > 0x1p50 * magnitude(y)))

/* abs leaves a real number in a complex lane. Near its poles, sigmoid magnifies exp's error. */
#define COMPLEX_FUNCTIONS(X)                                                                       \
  X(MULTIPLY, complex_product(x, y), result.re != result.re)                                       \
  X(DIVIDE, complex_quotient(x, y), is_extreme(x, full) | is_extreme(y, full) | is_zero(y))        \
  X(ABS, ((pair){modulus(x), {0}}), is_extreme(x, full))                                           \
  X(SIGN, complex_sign(x), is_extreme(x, full) | (x.re == 0) | (x.im == 0))                        \
  X(SQRT, complex_root(x), is_extreme(x, full) | is_zero(x))                                       \
  X(LOG, complex_log(x, full), is_extreme(x, full) | is_zero(x))                                   \
  X(EXP, complex_exp(x, full), is_far(x))                                                          \
  X(SINH, complex_sinh(x, full), is_far(x))                                                        \
  X(COSH, complex_cosh(x, full), is_far(x))                                                        \
  X(TANH, complex_tanh(x, full), is_far(x))                                                        \
  X(SIN, exchanged(complex_sinh(exchanged(x), full)), is_far(exchanged(x)))                        \
  X(COS, complex_cosh((pair){-x.im, x.re}, full), is_far(exchanged(x)))                            \
  X(TAN, exchanged(complex_tanh(exchanged(x), full)), is_far(exchanged(x)))                        \
  X(RSQRT, complex_inverse_root(x), is_extreme(x, full) | (x.im == 0))                             \
  X(CBRT, complex_cube_root(x, full), is_extreme(x, full) | (x.im == 0))                           \
  X(SIGMOID, complex_sigmoid(x, full),                                                             \
    is_far(x) | is_extreme(x, full) | (x.im == 0) | (modulus(result) > 1.25))                      \
  X(POW, complex_raised(x, y), result.re != result.re)                                             \
  X(ATAN2, complex_angle(x, y), result.re != result.re)                                            \
  X(EXPM1, complex_exp_less_one(x, full), is_far(x))                                               \
  X(LOG1P, complex_log_of_one_plus(x, full), is_branch_point(x, full))                             \
  X(ASIN, complex_arcsine(x, full), is_branch_point(x, full))                                      \
  X(ACOS, complex_arccosine(x, full), is_branch_point(x, full))                                    \
  X(ACOSH, complex_area_cosine(x, full), is_branch_point(x, full))                                 \
  X(ATANH, complex_area_tangent(x, full), is_branch_point(x, full))                                \
  X(ASINH, exchanged(complex_arcsine(exchanged(x), full)), is_branch_point(exchanged(x), full))    \
  X(ATAN, exchanged(complex_area_tangent(exchanged(x), full)), is_branch_point(exchanged(x), full))

#define ON_REALS(NAME, expression, outside)                                                        \
  FUNCTION(NAME, f32, vf64, false, expression, (outside) | near_a_tie(NXS_##NAME, result))         \
  FUNCTION(NAME, f64, vf64, true, expression, outside)
#define ON_PAIRS(NAME, expression, outside)                                                        \
  FUNCTION(NAME, c64, pair, false, expression, outside)                                            \
  FUNCTION(NAME, c128, pair, true, expression, outside)

REAL_FUNCTIONS(ON_REALS)
COMPLEX_FUNCTIONS(ON_PAIRS)

/* These leave nothing out. JIT code calls them. */
#define ELEMENTARY(NAME, name)                                                                     \
  static bool NAME##_f64_vectors(void *out, const void *a, const void *b NXS_UNUSED,               \
                                 size_t count) {                                                   \
    for (size_t i = 0; i < count; i += LANES)                                                      \
      store_f64((f64 *)out + i, name##_f64(load_f64((const f64 *)a + i)));                         \
    return false;                                                                                  \
  }                                                                                                \
  static NXS_ARRAY_FN(NAME##_f64) {                                                                \
    map_f64(NAME##_f64_vectors, NXS_##NAME, out, a, b, count);                                     \
  }

ELEMENTARY(LOG, log)
NXS_F64_VECTOR_FUNCTIONS(ELEMENTARY)

static bool LOG_f32_vectors(void *out, const void *a, const void *b NXS_UNUSED, size_t count) {
  enum { VECTORS = NXS_LOGS_AT_ONCE / 2 };
  size_t lanes = sizeof(vf32) / sizeof(f32), at = 0;
  for (vf32 x[VECTORS]; at + VECTORS * lanes <= count; at += VECTORS * lanes) {
    NXS_EACH(i, VECTORS) x[i] = load_f32((const f32 *)a + at + i * lanes);
    logs_f32(x, VECTORS);
    NXS_EACH(i, VECTORS) store_f32((f32 *)out + at + i * lanes, x[i]);
  }
  for (; at < count; at += lanes)
    store_f32((f32 *)out + at, log_f32(load_f32((const f32 *)a + at)));
  return false;
}

static NXS_ARRAY_FN(LOG_f32) {
  map_f32(LOG_f32_vectors, NXS_LOG, out, a, b, count);
}

/* Plain loops, for the compiler to vectorise. */
#define REARRANGE(NAME, T, Part, real, imaginary)                                                  \
  static NXS_ARRAY_FN(NAME##_##T) {                                                                \
    for (size_t i = 0; i < 2 * count; i += 2) {                                                    \
      const Part *z = (const Part *)a + i;                                                         \
      ((Part *)out)[i] = (real);                                                                   \
      ((Part *)out)[i + 1] = (imaginary);                                                          \
    }                                                                                              \
  }

REARRANGE(CONJUGATE, c64, u32, z[0], z[1] ^ UINT32_C(1) << 31)
REARRANGE(CONJUGATE, c128, u64, z[0], z[1] ^ UINT64_C(1) << 63)
REARRANGE(IMAG, c64, u32, z[1], 0)
REARRANGE(IMAG, c128, u64, z[1], 0)

/* As f64s, 32-bit integers have a quotient that never rounds up to a whole number. An array is left
 * out if a divisor is 0, or is the `risky` one that can take a quotient out of s32. */
#define DIVISION(NAME, T, quotient, risky, expression)                                             \
  static NXS_ARRAY_FN(NAME##_##T) {                                                                \
    int left_out = 0;                                                                              \
    for (size_t i = 0; i < count; i++)                                                             \
      left_out |= (((const T *)b)[i] == 0) | (((const T *)b)[i] == (risky));                       \
    if (left_out) {                                                                                \
      leave_vector_code();                                                                         \
      nxs_scalar_function(NXS_##NAME, type)(out, a, b, c, count, type);                            \
      return;                                                                                      \
    }                                                                                              \
    for (size_t i = 0; i < count; i++) {                                                           \
      T x = ((const T *)a)[i], y = ((const T *)b)[i], q = (T)(quotient);                           \
      ((T *)out)[i] = (expression);                                                                \
    }                                                                                              \
  }
#define DIVISIONS(T, quotient, risky)                                                              \
  DIVISION(QUOTIENT, T, quotient, risky, q)                                                        \
  DIVISION(REMAINDER, T, quotient, risky, x - q * y)

/* AVX2 converts only signed integers of 32 bits. */
NXS_INLINE f64 from_unsigned(u32 x) {
  return (f64)(s32)(x ^ UINT32_C(1) << 31) + 0x1p31;
}

DIVISIONS(s32, (f64)x / (f64)y, -1)
DIVISIONS(u32, (s32)(from_unsigned(x) / from_unsigned(y)), 1)

/* By squaring, for as many bits as a vector's exponents have. A negative power is 0, unless the
 * base is 1 or -1. */
#define INTEGER_POWER(T, U)                                                                        \
  static NXS_ARRAY_FN(POW_##T) {                                                                   \
    size_t lanes = sizeof(v##T) / sizeof(T), i = 0;                                                \
    for (; i + lanes <= count; i += lanes) {                                                       \
      v##U base = load_##U((const T *)a + i), left = load_##U((const T *)b + i);                   \
      v##U negative = (v##U)((v##T)left < splat_##T(0)),                                           \
           unit = (v##U)((base == 1) | (base + 1 == 0));                                           \
      v##U power = ~(negative & ~unit) & 1;                                                        \
      for (left &= ~negative | 1; any_lane((vu64)left); left >>= 1, base *= base)                  \
        power *= ((base - 1) & -(left & 1)) + 1;                                                   \
      store_##U((T *)out + i, power);                                                              \
    }                                                                                              \
    leave_vector_code();                                                                           \
    nxs_scalar_function(NXS_POW, type)((T *)out + i, (const T *)a + i, (const T *)b + i, c,        \
                                       count - i, type);                                           \
  }

INTEGER_POWER(s32, u32)
INTEGER_POWER(u32, u32)
INTEGER_POWER(s64, u64)
INTEGER_POWER(u64, u64)

#define LIST_REALS(NAME, ...)                                                                      \
  [NXS_##NAME][NXS_F32] = NAME##_f32, [NXS_##NAME][NXS_F64] = NAME##_f64,
#define LIST_F64(NAME, name) [NXS_##NAME][NXS_F64] = NAME##_f64,
#define LIST_PAIRS(NAME, ...)                                                                      \
  [NXS_##NAME][NXS_C64] = NAME##_c64, [NXS_##NAME][NXS_C128] = NAME##_c128,
#define LIST_WORDS(NAME) [NXS_##NAME][NXS_S32] = NAME##_s32, [NXS_##NAME][NXS_U32] = NAME##_u32,
#define LIST_LONGS(NAME) [NXS_##NAME][NXS_S64] = NAME##_s64, [NXS_##NAME][NXS_U64] = NAME##_u64,

const nxs_array_kernels NXS_FOR_ISA(nxs_arrays) = {
    {REAL_FUNCTIONS(LIST_REALS) LIST_REALS(LOG, ) NXS_F64_VECTOR_FUNCTIONS(LIST_F64)
         COMPLEX_FUNCTIONS(LIST_PAIRS) LIST_PAIRS(CONJUGATE, ) LIST_PAIRS(IMAG, )
             LIST_WORDS(QUOTIENT) LIST_WORDS(REMAINDER) LIST_WORDS(POW) LIST_LONGS(POW)}};
