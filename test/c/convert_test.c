/* Conversions and bitcasts, against the definitions of the types. */
#include <float.h>
#include <math.h>

#include "reference.h"

typedef struct {
  nxs_type type;
  int exponent_bits, fraction_bits;
  bool has_infinity;
} minifloat;

static const minifloat minifloats[] = {{NXS_F8, 5, 2, true},
                                       {NXS_F8_E4M3FN, 4, 3, false},
                                       {NXS_F16, 5, 10, true},
                                       {NXS_BF16, 8, 7, true}};

#define FOR_EACH_MINIFLOAT(m)                                                                      \
  for (const minifloat *m = minifloats; m < minifloats + COUNT(minifloats); m++)

static void apply(const char *function, nxs_type from, nxs_type to, int count, const void *in,
                  void *out) {
  evaluate(program("mesh 1\n%%0 = input : %s[%d]\n%%1 = map %s %%0 : %s[%d]\nreturn %%1",
                   nxs_types[from].name, count, function, nxs_types[to].name, count),
           INPUTS(in), out);
}

static int sign_bit(const minifloat *m) {
  return 1 << (m->exponent_bits + m->fraction_bits);
}

/* The first pattern that is not a finite number. */
static int end_of(const minifloat *m) {
  return sign_bit(m) - (m->has_infinity ? 1 << m->fraction_bits : 1);
}

/* As if the exponents went on for ever. */
static double magnitude_of(const minifloat *m, int bits) {
  int exponent = bits >> m->fraction_bits, bias = (1 << (m->exponent_bits - 1)) - 1;
  double fraction = ldexp(bits % (1 << m->fraction_bits), -m->fraction_bits);
  return exponent ? ldexp(1 + fraction, exponent - bias) : ldexp(fraction, 1 - bias);
}

static double value_of(const minifloat *m, int bits) {
  int size = bits % sign_bit(m);
  if (size >= end_of(m) + m->has_infinity) return NAN;
  return (size == end_of(m) ? INFINITY : magnitude_of(m, size)) * (bits & sign_bit(m) ? -1 : 1);
}

static bool same(double a, double b) {
  return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

static void every_minifloat_widens_exactly(void) {
  static uint16_t patterns[1 << 16];
  static double values[1 << 16];
  FOR_EACH_MINIFLOAT(m) {
    for (int bits = 0; bits < 2 * sign_bit(m); bits++)
      put_whole(patterns, bits, m->type, bits);
    apply("convert", m->type, NXS_F64, 2 * sign_bit(m), patterns, values);
    for (int bits = 0; bits < 2 * sign_bit(m); bits++)
      CHECK(same(values[bits], value_of(m, bits)));
  }
}

/* Tries each number, the tie above it, and the nearest source values on either side of the tie. */
static void check_narrowing(const minifloat *m, nxs_type from, int sign) {
  static double doubles[4 << 15];
  static float floats[4 << 15];
  static uint16_t results[4 << 15];
  int count = 4 * end_of(m);
  for (int i = 0; i < count; i++) {
    double low = magnitude_of(m, i / 4), tie = (low + magnitude_of(m, i / 4 + 1)) / 2;
    double toward = i % 4 == 1 ? 0 : i % 4 == 2 ? tie : INFINITY;
    doubles[i] = sign * (i % 4 ? nextafter(tie, toward) : low);
    floats[i] = (float)sign * (i % 4 ? nextafterf((float)tie, (float)toward) : (float)low);
  }
  apply("convert", from, m->type, count, from == NXS_F32 ? (void *)floats : doubles, results);
  for (int i = 0; i < count; i++) {
    int expected = i / 4 + (i % 4 == 3 || (i % 4 == 2 && i / 4 % 2));
    if (expected == end_of(m) && !m->has_infinity) expected--;
    CHECK(get_bits(results, i, m->type) == expected + (sign < 0 ? sign_bit(m) : 0));
  }
}

static void narrowing_rounds_to_nearest_even(void) {
  FOR_EACH_MINIFLOAT(m) {
    for (int sign = -1; sign <= 1; sign += 2) {
      check_narrowing(m, NXS_F32, sign);
      check_narrowing(m, NXS_F64, sign);
    }
    double extremes[] = {NAN, INFINITY, -DBL_MAX, -0x1p-1074};
    double limit = value_of(m, end_of(m) - !m->has_infinity);
    double expected[] = {NAN, limit, -limit, -0.0};
    uint16_t results[COUNT(extremes)];
    apply("convert", NXS_F64, m->type, COUNT(extremes), extremes, results);
    for (int i = 0; i < COUNT(extremes); i++)
      CHECK(same(value_of(m, (int)get_bits(results, i, m->type)), expected[i]));
  }
}

/* Rounding to f64 first would turn these near misses into ties. */
static void long_integers_round_once(void) {
  int64_t tie = (INT64_C(1) << 62) + (INT64_C(1) << 54), odd_tie = tie + (INT64_C(1) << 55);
  int64_t x[] = {tie, tie + 1, odd_tie - 1, odd_tie, -tie - 1, -odd_tie + 1, INT64_MIN};
  uint16_t expected[] = {0x5E80, 0x5E81, 0x5E81, 0x5E82, 0xDE81, 0xDE81, 0xDF00}, z[COUNT(x)];
  apply("convert", NXS_S64, NXS_BF16, COUNT(x), x, z);
  CHECK(memcmp(z, expected, sizeof z) == 0);
  apply("convert", NXS_U64, NXS_BF16, 4, x, z);
  CHECK(memcmp(z, expected, 4 * sizeof *z) == 0);
}

static void integers_wrap_or_round(void) {
  enum { LENGTH = 333 };
  int64_t x[LENGTH], z[LENGTH];
  for (nxs_type from = 0; from < NXS_TYPE_COUNT; from++) {
    if (!nxs_is_integer(from)) continue;
    for (int i = 0; i < LENGTH; i++)
      put_whole(x, i, from, wrap((uint64_t)((int64_t)random_bits() >> below(64)), from));
    for (nxs_type to = 0; to < NXS_TYPE_COUNT; to++) {
      if (!nxs_is_integer(to) && to != NXS_F32 && to != NXS_F64) continue;
      apply("convert", from, to, LENGTH, x, z);
      for (int i = 0; i < LENGTH; i++) {
        int64_t n = get_bits(x, i, from);
        if (to == NXS_F32) {
          CHECK(((float *)z)[i] == (from == NXS_U64 ? (float)(uint64_t)n : (float)n));
        } else if (to == NXS_F64) {
          CHECK(((double *)z)[i] == (from == NXS_U64 ? (double)(uint64_t)n : (double)n));
        } else {
          CHECK(get_bits(z, i, to) == wrap((uint64_t)n, to));
        }
      }
    }
  }
}

static int64_t truncated(double x, nxs_type to) {
  bool is_signed = nxs_types[to].family == NXS_SIGNED;
  uint64_t lowest = is_signed ? UINT64_C(1) << (nxs_types[to].bits - 1) : 0;
  if (isinf(x)) return wrap(x < 0 ? lowest : lowest - 1, to);
  /* A larger float is a multiple of 2^64. */
  return fabs(x) < 0x1p126 ? wrap(__extension__(uint64_t)(__int128) x, to) : 0;
}

/* Each value also goes alone, as one that is out of range sends its whole block the slow way. */
static void floats_truncate_and_wrap(void) {
  static const double doubles[] = {0.9,    -0.9,    2.5,     -2.5,     255.5,     300,    -129,
                                   0x1p31, -0x1p31, 3e9,     0x1p32,   -5e12,     0x1p63, -0x1p63,
                                   1.5e19, 0x1p64,  -3.3e22, INFINITY, -INFINITY, NAN,    1e38};
  float floats[COUNT(doubles)];
  int64_t z[COUNT(doubles)], alone;
  for (int i = 0; i < COUNT(doubles); i++)
    floats[i] = (float)doubles[i];
  for (nxs_type to = 0; to < NXS_TYPE_COUNT; to++)
    for (nxs_type from = NXS_F32; from <= NXS_F64 && nxs_is_integer(to); from++) {
      const char *x = from == NXS_F32 ? (const char *)floats : (const char *)doubles;
      apply("convert", from, to, COUNT(doubles), x, z);
      for (int64_t i = 0; i < COUNT(doubles); i++) {
        int64_t expected = truncated(from == NXS_F32 ? floats[i] : doubles[i], to);
        apply("convert", from, to, 1, x + i * nxs_width(from), &alone);
        CHECK(get_bits(z, i, to) == expected && get_bits(&alone, 0, to) == expected);
      }
    }
}

static void every_pair_of_types_keeps_0_and_1(void) {
  for (nxs_type a = 0; a < NXS_TYPE_COUNT; a++)
    for (nxs_type b = 0; b < NXS_TYPE_COUNT; b++)
      CHECK(matches_reference(program("mesh 1\n"
                                      "%%0 = input : s32[77]\n"
                                      "%%1 = constant 68 : s32[]\n"
                                      "%%2 = map bitwise_and %%0 %%1 : s32[77]\n"
                                      "%%3 = map convert %%2 : %s[77]\n"
                                      "%%4 = map convert %%3 : %s[77]\n"
                                      "%%5 = map convert %%4 : f32[77]\n"
                                      "return %%5",
                                      nxs_types[a].name, nxs_types[b].name)));
}

static void complex_numbers_keep_or_drop_their_imaginary_parts(void) {
  double x[] = {0.1, -0.3, -7.5, 2}, back[4];
  float narrow[4];
  int32_t whole[2];
  apply("convert", NXS_C128, NXS_C64, 2, x, narrow);
  apply("convert", NXS_C64, NXS_C128, 2, narrow, back);
  for (int i = 0; i < 4; i++)
    CHECK(narrow[i] == (float)x[i] && back[i] == narrow[i]);
  apply("convert", NXS_C128, NXS_S32, 2, x, whole);
  CHECK(whole[0] == 0 && whole[1] == -7);
}

static void bitcasts_keep_the_bits(void) {
  enum { LENGTH = 100 };
  int64_t x[LENGTH], z[LENGTH];
  for (nxs_type from = 0; from < NXS_TYPE_COUNT; from++)
    for (nxs_type to = 0; to < NXS_TYPE_COUNT; to++) {
      if (nxs_types[from].bits != nxs_types[to].bits || to == NXS_C128) continue;
      bool is_tiny = nxs_types[from].bits < 8;
      for (int i = 0; i < LENGTH; i++)
        x[i] = (int64_t)random_bits();
      for (int i = 0; i < LENGTH && is_tiny; i++)
        put_whole(x, i, from, wrap(random_bits(), from));
      apply("bitcast", from, to, LENGTH, x, z);
      for (int i = 0; i < LENGTH; i++)
        CHECK(get_bits(z, i, to) == wrap((uint64_t)get_bits(x, i, to), to));
    }
}

int main(void) {
  RUN_ON_EACH_ISA(every_minifloat_widens_exactly);
  RUN_ON_EACH_ISA(narrowing_rounds_to_nearest_even);
  RUN_ON_EACH_ISA(long_integers_round_once);
  RUN_ON_EACH_ISA(integers_wrap_or_round);
  RUN_ON_EACH_ISA(floats_truncate_and_wrap);
  RUN_ON_EACH_ISA(every_pair_of_types_keeps_0_and_1);
  RUN_ON_EACH_ISA(complex_numbers_keep_or_drop_their_imaginary_parts);
  RUN_ON_EACH_ISA(bitcasts_keep_the_bits);
  nxs_devices_stop();
  return finish();
}
