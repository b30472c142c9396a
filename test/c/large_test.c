/* The ways of moving and folding that only large tensors take. */
#include "reference.h"

static void transposes_go_through_tiles(void) {
  static const char *const types[] = {"f32", "s64", "u8", "s16", "c128"};
  static const int sizes[][2] = {{301, 270}, {70, 1030}, {1100, 67}, {37, 23}};
  for (int t = 0; t < COUNT(types); t += THINNING)
    for (int s = 0; s < COUNT(sizes); s++)
      CHECK(matches_reference(program(
          "mesh 2\n%%0 = input : %s[%d %d]\n%%1 = view 0 0 1 1 0 1 %%0 : %s[%d %d]\nreturn %%1",
          types[t], sizes[s][0], sizes[s][1], types[t], sizes[s][1], sizes[s][0])));
}

static bool non_temporal(const char *text) {
  nxs_executable *executable = compile(text);
  bool any = false;
  for (int i = 0; i < executable->schedule.steps.count; i++)
    any |= executable->schedule.steps.at[i]->non_temporal;
  nxs_executable_free(executable);
  return any;
}

/* The odd sizes leave most rows unaligned. */
static void results_are_written_past_the_cache(void) {
  static const char *const ops[] = {
      "%2 = view 0 0 1 1 0 1 %0 : s64[1027 1031]",
      "%2 = view 1 1 0 1 1 1 %0 : s64[1030 1026]",
      "%2 = map subtract %0 %1 : s64[1031 1027]",
      "%2 = map negate %0 : s64[1031 1027]",
  };
  for (int i = 0; i < COUNT(ops); i += THINNING) {
    const char *text = program("mesh 1\n%%0 = input : s64[1031 1027]\n"
                               "%%1 = view 0 0 0 1 -1 0 %%0 : s64[1031 1027]\n%s\nreturn %%2",
                               ops[i]);
    CHECK(non_temporal(text) && matches_reference(text));
  }
  const char *rows = "mesh 2\n%0 = input : f32[9 1027]\n%1 = input : s64[2100/0 1]\n"
                     "%2 = gather 0 %0 %1 : f32[2100/0 1 1027]\nreturn %2";
  CHECK(non_temporal(rows) && matches_reference(rows));
  CHECK(!non_temporal(
      "mesh 1\n%0 = input 1 : f32[4000000]\n%1 = map exp %0 : f32[4000000]\nreturn %1"));
}

static void reductions_read_inset_rows_in_place(void) {
  static const char *const types[] = {"f32", "f64", "s32", "u64"}, *const functions[] = {
                                                                       "add", "max", "min"};
  static const int sizes[][2] = {{139, 9}, {70, 45}, {35, 4200}};
  for (int i = 0; i < COUNT(types) * COUNT(functions); i += THINNING)
    for (int s = 0; s < COUNT(sizes); s++)
      for (int axis = 0; axis < 2; axis++) {
        const char *type = types[i / COUNT(functions)];
        CHECK(matches_reference(
            program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = view 0 2 0 1 1 1 %%0 : %s[%d %d]\n"
                    "%%2 = reduce %s %d %%1 : %s[%d]\nreturn %%2",
                    type, sizes[s][0], sizes[s][1] + 3, type, sizes[s][0], sizes[s][1],
                    functions[i % COUNT(functions)], axis, type, sizes[s][!axis])));
      }
}

/* The table is shorter than some indices, and split, so each device skips most of them. */
static void lookups_take_many_rows_at_a_time(void) {
  static const char *const types[] = {"f32", "s64", "u8", "s16", "c128"};
  for (int t = 0; t < COUNT(types); t++) {
    const char *type = types[t];
    CHECK(matches_reference(program("mesh 1\n%%0 = input : %s[7 9]\n%%1 = input : s64[3 300 2]\n"
                                    "%%2 = gather 0 1 %%0 %%1 : %s[3 300 1 1]\nreturn %%2",
                                    type, type)));
    CHECK(matches_reference(
        program("mesh 3\n%%0 = input : %s[8/0]\n%%1 = input : s64[600 1]\n%%2 = input : %s[600 1]\n"
                "%%3 = scatter copy 0 %%0 %%1 %%2 : %s[8/0]\nreturn %%3",
                type, type, type)));
  }
  CHECK(matches_reference(
      "mesh 3\n%0 = input : f32[8/0]\n%1 = input : s64[600 1]\n"
      "%2 = gather 0 %0 %1 : f32[600 1] partial/0\n%3 = all_reduce add %2 : f32[600 1]\n"
      "%4 = scatter add 0 %0 %1 %3 : f32[8/0]\nreturn %3 %4"));
}

int main(void) {
  RUN_ON_EACH_ISA(transposes_go_through_tiles);
  RUN_ON_EACH_ISA(results_are_written_past_the_cache);
  RUN_ON_EACH_ISA(reductions_read_inset_rows_in_place);
  RUN_ON_EACH_ISA(lookups_take_many_rows_at_a_time);
  nxs_devices_stop();
  return finish();
}
