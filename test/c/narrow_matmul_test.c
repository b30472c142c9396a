/* Matmuls that read one operand in the narrow type that it is stored in. */
#include "base/subnormals.h"
#include "reference.h"
#include "samples.h"

static const nxs_type narrow_types[] = {NXS_BF16, NXS_F16, NXS_F8, NXS_F8_E4M3FN, NXS_S8,
                                        NXS_U8,   NXS_S4,  NXS_U4, NXS_S2,        NXS_U2};

static bool has_narrow_operand(const char *text) {
  nxs_executable *executable = compile(text);
  bool found = false;
  for (int i = 0; i < executable->schedule.steps.count; i++) {
    const nxs_step *step = executable->schedule.steps.at[i];
    for (int a = 0; a < step->access_count && step->kind->reuses_operands; a++)
      found |= nxs_is_narrow(nxs_accessed(&executable->schedule, &step->access[a])->type);
  }
  nxs_executable_free(executable);
  return found;
}

typedef enum { DENSE, TRANSPOSED, STRIDED, LAYOUTS } layout;

/* The weights are k by n, and hold integers that every type can. */
static const char *layer(const char *mesh, nxs_type type, const int *mnk, layout l, bool flipped) {
  int m = mnk[0], n = mnk[1], k = mnk[2];
  int height = l == TRANSPOSED ? n : k, width = l == TRANSPOSED ? k : l == STRIDED ? 2 * n : n + 1;
  const char *t = nxs_types[type].name;
  program("mesh %s\n%%0 = input : f32[%d %d]\n", mesh, m, k);
  append("%%1 = input : %s[%d %d]\n", nxs_is_integer(type) ? t : "s4", height, width);
  append("%%2 = map convert %%1 : %s[%d %d]\n", t, height, width);
  append("%%3 = view %s %%2 : %s[%d %d]\n",
         l == TRANSPOSED ? "0 0 1 1 0 1"
         : l == STRIDED  ? "0 1 0 1 1 2"
                         : "0 1 0 1 1 1",
         t, k, n);
  append("%%4 = map convert %%3 : f32[%d %d]\n", k, n);
  append("%%5 = dot %d 2 2 %d %%0 %%4 : f32[%d %d]\nreturn %%5", flipped, !flipped, mnk[flipped],
         mnk[!flipped]);
  return source;
}

/* Matrix-vector products with a ragged end, inner products, and blocks with one or several depths.
 */
static void every_type_layout_and_method(void) {
  static const int sizes[][3] = {{1, 203, 51}, {3, 70, 67},   {12, 131, 50},
                                 {13, 97, 59}, {20, 37, 803}, {2, 2, 1100}};
  for (int t = 0; t < COUNT(narrow_types); t += THINNING)
    for (int s = 0; s < COUNT(sizes); s++)
      for (int form = 0; form < 2 * LAYOUTS; form++) {
        const char *text = layer("1", narrow_types[t], sizes[s], form / 2, form % 2);
        CHECK(has_narrow_operand(text) && matches_reference(text));
      }
}

static void devices_share_it_out(void) {
  static const int sizes[][3] = {{1, 1700, 600}, {40, 330, 200}};
  for (int s = 0; s < COUNT(sizes); s++)
    for (layout l = 0; l < LAYOUTS; l++) {
      const char *text = layer("3", NXS_BF16, sizes[s], l, false);
      CHECK(has_narrow_operand(text) && matches_reference(text));
    }
}

/* Each device's box is then as small as a box can be. */
static void a_device_may_have_one_result_or_none(void) {
  const char *text =
      "mesh 4\n%0 = input : f32[1 700]\n%1 = input : s8[700 3/0]\n"
      "%2 = map convert %1 : f32[700 3/0]\n%3 = dot 0 2 2 1 %0 %2 : f32[1 3/0]\nreturn %3";
  CHECK(has_narrow_operand(text) && matches_reference(text));
}

static void every_bit_pattern_is_widened_as_a_conversion_does(void) {
  enum { PATTERNS = 1 << 16 };
  static u16 bits[PATTERNS];
  static f32 read[2 * PATTERNS], converted[PATTERNS];
  for (int t = 0; nxs_types[narrow_types[t]].bits >= 8; t++) {
    const char *name = nxs_types[narrow_types[t]].name;
    for (int i = 0; i < PATTERNS; i++)
      bits[i] = (u16)i;
    evaluate(mapping(NXS_CONVERT, narrow_types[t], NXS_F32, "65536"), INPUTS(bits), converted);
    program("mesh 1\n%%0 = input : f32[2 1]\n%%1 = input : %s[1 65536]\n%%2 = map convert %%1 : "
            "f32[1 65536]\n"
            "%%3 = dot 0 2 2 1 %%0 %%2 : f32[2 65536]\nreturn %%3",
            name);
    CHECK(has_narrow_operand(source));
    evaluate(source, INPUTS((f32[]){1, 1}, bits), read);
    for (int i = 0; i < PATTERNS; i++) {
      f32 expected =
          NXS_FLUSHING != 0 && fpclassify(converted[i]) == FP_SUBNORMAL ? 0 : converted[i];
      if (!CHECK(isnan(expected) ? isnan(read[i]) : read[i] == expected)) break;
    }
  }
}

static const char *by_way_of(const char *stored, const char *between) {
  return program(
      "mesh 1\n%%0 = input : f32[2 64]\n%%1 = input : %s[64 80]\n%%2 = map convert %%1 : %s[64 "
      "80]\n"
      "%%3 = map convert %%2 : f32[64 80]\n%%4 = dot 0 2 2 1 %%0 %%3 : f32[2 80]\nreturn %%4",
      stored, between);
}

static void only_exact_conversions_are_skipped(void) {
  CHECK(has_narrow_operand(by_way_of("s8", "bf16")) && matches_reference(source));
  CHECK(!strstr(describe(by_way_of("u8", "f16")), "convert"));
  CHECK(!has_narrow_operand(by_way_of("s8", "f8")));
  CHECK(!has_narrow_operand(by_way_of("f16", "bf16")));
  CHECK(!has_narrow_operand(by_way_of("s8", "u16")));
}

static void views_and_reshardings_may_follow_the_conversion(void) {
  static const char *const ways[] = {
      "%3 = view 0 16 1 1 0 1 %2 : f32[64 80]\n%4 = reshape %3 : f32[64 80]\n",
      "%3 = local_slice %2 : f32[80/0 80]\n%4 = all_gather %3 : f32[80 80]\n"};
  for (int i = 0; i < COUNT(ways); i++) {
    program("mesh 2\n%%0 = input : f32[2 %d]\n%%1 = input : s8[80 80]\n", i ? 80 : 64);
    append("%%2 = map convert %%1 : f32[80 80]\n%s", ways[i]);
    append("%%5 = dot 0 2 2 1 %%0 %%4 : f32[2 80]\nreturn %%5");
    CHECK(has_narrow_operand(source) && matches_reference(source));
  }
}

static void a_variable_is_read_as_it_was_when_converted(void) {
  CHECK(matches_reference(
      "mesh 1\n%0 = input : f32[2 64]\n%1 = input : s8[64 80]\n%2 = input : s8[64 80]\n"
      "%3 = variable %1 : s8[64 80]\n%4 = map convert %3 : f32[64 80]\nassign %3 %2\n"
      "%5 = dot 0 2 2 1 %0 %4 : f32[2 80]\nreturn %5 %3"));
}

/* The types are those that a and b are stored in, and the one that both are converted to. */
static const char *both_converted(const char *const types[3], const int *mnk, bool transposed) {
  int m = mnk[0], n = mnk[1], k = mnk[2], rows = transposed ? n : k, columns = transposed ? k : n;
  const char *wide = types[2];
  program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = input : %s[%d %d]\n", types[0], m, k, types[1],
          rows, columns);
  append("%%2 = map convert %%0 : %s[%d %d]\n%%3 = map convert %%1 : %s[%d %d]\n", wide, m, k, wide,
         rows, columns);
  append("%%4 = dot 0 2 %s %%2 %%3 : %s[%d %d]\nreturn %%4", transposed ? "1 2" : "2 1", wide, m,
         n);
  return source;
}

static const int paired_sizes[][3] = {
    {1, 203, 51}, {3, 70, 67}, {13, 97, 59}, {40, 130, 1}, {50, 37, 403}};

static void integers_of_every_width_wrap_round(void) {
  static const char *const types[][3] = {
      {"s8", "s8", "s32"},   {"u8", "u8", "s32"},  {"s8", "s8", "u32"},   {"u8", "s8", "s32"},
      {"s8", "u8", "s32"},   {"s8", "s16", "s32"}, {"s16", "s16", "s32"}, {"u16", "u16", "u32"},
      {"u32", "u32", "s32"}, {"s32", "s32", "s64"}};
  for (int t = 0; t < COUNT(types); t += THINNING)
    for (int s = 0; s < 2 * COUNT(paired_sizes); s++)
      CHECK(matches_reference(both_converted(types[t], paired_sizes[s / 2], s % 2)));
}

/* Small integers, which bf16 holds, have exact sums in any order. */
static void two_bf16_operands_are_multiplied_exactly(void) {
  static u16 a[50 * 403], b[403 * 203];
  static int whole_a[COUNT(a)], whole_b[COUNT(b)];
  static f32 c[50 * 203];
  for (int i = 0; i < COUNT(a) + COUNT(b); i++) {
    int whole = below(255) - 127;
    u32 bits;
    memcpy(&bits, &(float){(float)whole}, sizeof bits);
    *(i < COUNT(a) ? &a[i] : &b[i - COUNT(a)]) = (u16)(bits >> 16);
    *(i < COUNT(a) ? &whole_a[i] : &whole_b[i - COUNT(a)]) = whole;
  }
  for (int s = 0; s < 2 * COUNT(paired_sizes); s++) {
    const int *mnk = paired_sizes[s / 2], n = mnk[1], depth = mnk[2];
    evaluate(both_converted((const char *[]){"bf16", "bf16", "f32"}, mnk, s % 2), INPUTS(a, b), c);
    for (int i = 0; i < mnk[0] * n; i++) {
      int sum = 0;
      for (int k = 0; k < depth; k++)
        sum += whole_a[i / n * depth + k] * whole_b[s % 2 ? i % n * depth + k : k * n + i % n];
      if (!CHECK(c[i] == (float)sum)) break;
    }
  }
}

int main(void) {
  RUN_ON_EACH_EXTENSION(integers_of_every_width_wrap_round);
  RUN_ON_EACH_EXTENSION(two_bf16_operands_are_multiplied_exactly);
  RUN_ON_EACH_ISA(every_type_layout_and_method);
  RUN_ON_EACH_ISA(devices_share_it_out);
  RUN_ON_EACH_ISA(a_device_may_have_one_result_or_none);
  RUN_ON_EACH_ISA(every_bit_pattern_is_widened_as_a_conversion_does);
  RUN(only_exact_conversions_are_skipped);
  RUN(views_and_reshardings_may_follow_the_conversion);
  RUN(a_variable_is_read_as_it_was_when_converted);
  nxs_devices_stop();
  return finish();
}
