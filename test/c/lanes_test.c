/* Faster forms of a function against the plain one: a scalar against a vector's lane, vectors
 * against the C library, and each instruction set against the baseline. */
#include <math.h>

#include "kernels/elements.h"
#include "kernels/loop/minifloat.h"
#include "kernels/loop/scalar.h"
#include "samples.h"

enum { SAMPLES = 24, WIDEST = 8 };

/* Returns whether the runtime has the function on these types. */
static bool check_scalars(nxs_function function, nxs_type from, nxs_type to) {
  nxs_executable *executable;
  if (try_compile(mapping(function, from, to, ""), &executable, &(nxs_error){""}) != NXS_OK)
    return false;
  CHECK(executable->schedule.steps.at[0]->scalar_op != NULL);
  nxs_executable_free(executable);

  _Alignas(WIDEST) char in[3][SAMPLES * WIDEST], lanes[SAMPLES * WIDEST], one[WIDEST];
  nxs_type first = function == NXS_SELECT ? NXS_U8 : from;
  for (int i = 0; i < 3; i++)
    fill(in[i], i ? from : first, SAMPLES);
  in[0][0] = 0;
  evaluate(mapping(function, from, to, "24"), INPUTS(in[0], in[1], in[2]), lanes);
  mapping(function, from, to, "");
  for (int64_t i = 0, width = nxs_width(from); i < SAMPLES; i++) {
    evaluate(source, INPUTS(in[0] + i * nxs_width(first), in[1] + i * width, in[2] + i * width),
             one);
    if (!CHECK(same_element(one, lanes + i * nxs_width(to), to))) printf("%s\n", source);
  }
  return true;
}

static void a_scalar_is_what_a_lane_would_be(void) {
  int checked = 0;
  for (nxs_function f = 0; f < NXS_FUNCTION_COUNT; f++)
    for (nxs_type from = 0; from < NXS_TYPE_COUNT; from++)
      for (nxs_type to = 0; to < NXS_TYPE_COUNT; to += THINNING)
        if (nxs_types[from].family != NXS_COMPLEX && nxs_types[to].family != NXS_COMPLEX)
          checked += check_scalars(f, from, to);
  /* Most are the 18 by 18 conversions. */
  CHECK(checked > 500 / THINNING);
}

static f32 random_argument(nxs_function function) {
  f32 x;
  memcpy(&x, &(u32){(u32)random_bits()}, sizeof x);
  if (one_in(3)) return x;
  if (one_in(20)) return (f32)(below(700000) * M_PI_2);
  if (one_in(50)) fill((char *)&x, NXS_F32, 1);
  return one_in(20) ? x
                    : ldexpf((f32)(below(1 << 24) - (1 << 23)),
                             function == NXS_ERF_INV ? -23 : -14 - below(16));
}

static void vectors_agree_with_the_c_library(void) {
  enum { LENGTH = 100003 };
  static f32 x[LENGTH], y[LENGTH], got[LENGTH], expected[LENGTH];
  for (nxs_function f = 0; f < NXS_FUNCTION_COUNT; f++) {
    /* The logarithm has a bound of its own. */
    if (!nxs_isa_at(isa)->arrays->of[f][NXS_F32] || f == NXS_LOG) continue;
    for (int i = 0; i < LENGTH; i++) {
      x[i] = random_argument(f);
      y[i] = random_argument(f);
    }
    /* Squares of these lie exactly between two floats. */
    for (int i = 0; i < 800; i++) {
      x[i] = (f32)(4097 + 2 * i);
      y[i] = 2;
    }
    nxs_isa_at(isa)->arrays->of[f][NXS_F32](got, x, y, NULL, LENGTH, NXS_F32);
    nxs_scalar_function(f, NXS_F32)(expected, x, y, NULL, LENGTH, NXS_F32);
    for (int i = 0; i < LENGTH; i++)
      if (!CHECK(same_element((char *)&got[i], (char *)&expected[i], NXS_F32)))
        printf("%s(%a, %a) = %a\n", nxs_functions[f].name, x[i], y[i], got[i]);
  }
}

static void halves_convert_as_other_narrow_floats_do(void) {
  enum { PATTERNS = 1 << 16 };
  static const u32 tails[] = {0,      1,      0xFFF,  0x1000, 0x1001, 0x3000,
                              0x7FFF, 0x8000, 0x8001, 0xF000, 0xEFFF};
  static u32 bits[PATTERNS], got[PATTERNS], expected[PATTERNS];
  static f64 wide[PATTERNS];
  const nxs_convert_kernels *converts = nxs_isa_at(isa)->converts;
  for (nxs_type type = NXS_F16; type <= NXS_BF16; type++) {
    for (u32 i = 0; i < PATTERNS; i++)
      bits[i] = i;
    converts->from_half(got, bits, NULL, NULL, PATTERNS, type);
    nxs_minifloat_decode(expected, bits, NULL, NULL, PATTERNS, type);
    CHECK(memcmp(got, expected, sizeof got) == 0);

    for (int t = 0; t < COUNT(tails); t++) {
      for (u32 i = 0; i < PATTERNS; i++)
        bits[i] = i << 16 | tails[t];
      converts->convert[NXS_F32][NXS_F64](wide, bits, NULL, NULL, PATTERNS, NXS_F64);
      converts->to_half(got, bits, NULL, NULL, PATTERNS, type);
      nxs_minifloat_encode(expected, wide, NULL, NULL, PATTERNS, type);
      CHECK(memcmp(got, expected, sizeof got) == 0);
    }
  }
}

/* Elementary functions fuse multiply-adds where they can, and have bounds of their own. */
static void exact_functions_are_the_same_on_the_baseline(void) {
  enum { LENGTH = 333 };
  _Alignas(WIDEST) static char in[2][LENGTH * WIDEST], ours[LENGTH * WIDEST],
      baseline[LENGTH * WIDEST];
  int tested = isa;
  for (nxs_function f = 0; f < NXS_EXP; f++)
    for (nxs_type type = NXS_F32; type <= NXS_U64 && f != NXS_POW; type++) {
      nxs_type to = nxs_functions[f].signature == NXS_COMPARISON ? NXS_U8 : type;
      nxs_executable *executable;
      if (try_compile(mapping(f, type, to, "333"), &executable, &(nxs_error){""}) != NXS_OK)
        continue;
      nxs_executable_free(executable);
      fill(in[0], type, LENGTH);
      fill(in[1], type, LENGTH);
      evaluate(source, INPUTS(in[0], in[1], in[0]), ours);
      isa = isa_count() - 1;
      evaluate(source, INPUTS(in[0], in[1], in[0]), baseline);
      isa = tested;
      for (int64_t at = 0; at < (int64_t)LENGTH * nxs_width(to); at += nxs_width(to))
        CHECK(same_element(ours + at, baseline + at, to));
    }
}

int main(void) {
  RUN_ON_EACH_ISA(a_scalar_is_what_a_lane_would_be);
  RUN_ON_EACH_ISA(vectors_agree_with_the_c_library);
  RUN_ON_EACH_ISA(halves_convert_as_other_narrow_floats_do);
  for (isa = 0; isa < isa_count() - 1; isa++)
    RUN(exact_functions_are_the_same_on_the_baseline);
  nxs_devices_stop();
  return finish();
}
