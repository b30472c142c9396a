/* What the passes make of a program, and that it still gives the right values. */
#include "reference.h"

static int occurrences(const char *text, const char *word) {
  int count = 0;
  for (const char *at = describe(text); (at = strstr(at, word)); at++)
    count++;
  return count;
}

/* Compares the schedule without the numbers of its storages. */
static bool schedules_as(const char *text, const char *expected) {
  static char actual[4096];
  char *to = actual;
  for (const char *at = describe(text); *at && to < actual + sizeof actual - 1; at++)
    if (*at < '0' || *at > '9' || to[-1] < 'a' || to[-1] > 'z' || to[-1] == 'x') *to++ = *at;
  *to = 0;
  if (strcmp(actual, expected) != 0) printf("the schedule is:\n%s", actual);
  return strcmp(actual, expected) == 0 && matches_reference(text);
}

static int64_t arena_bytes(const char *text) {
  nxs_executable *executable = compile(text);
  int64_t bytes = nxs_arena_bytes(executable);
  nxs_executable_free(executable);
  return bytes;
}

static void an_elementwise_chain_is_one_step(void) {
  CHECK(schedules_as("mesh 2 2\n"
                     "%0 = input : f32[301/0 203/1]\n"
                     "%1 = input : f32[203/1]\n"
                     "%2 = view 0 -1 0 0 1 %1 : f32[301/0 203/1]\n"
                     "%3 = map add %0 %2 : f32[301/0 203/1]\n"
                     "%4 = map negate %3 : f32[301/0 203/1]\n"
                     "%5 = map multiply %4 %3 : f32[301/0 203/1]\n"
                     "%6 = map subtract %5 %5 : f32[301/0 203/1]\n"
                     "return %5 %3",
                     "map 301/2x203/2 add negate multiply: input input -> output output\n"));
}

/* The second program assigns to the narrow value between its two uses. */
static void a_narrow_operand_is_widened_by_each_loop(void) {
  for (int assigns = 0; assigns < 2; assigns++) {
    program("mesh 1\n%%0 = input : s8[70 70]\n%%1 = variable %%0 : s8[70 70]\n");
    append("%%2 = map convert %%1 : s32[70 70]\n%%3 = map negate %%2 : s32[70 70]\n"
           "%%4 = view 0 0 1 1 0 1 %%3 : s32[70 70]\n%%5 = view 0 0 1 1 0 1 %%0 : s8[70 70]\n");
    append("%s%%6 = map add %%2 %%4 : s32[70 70]\nreturn %%6", assigns ? "assign %1 %5\n" : "");
    CHECK(occurrences(source, "convert") == 2 - assigns && matches_reference(source));
  }
}

static void integers_are_widened_behind_a_view(void) {
  const char *text = "mesh 2\n%0 = input : s8[70 70]\n%1 = map convert %0 : s32[70 70]\n"
                     "%2 = view 1 0 0 1 -1 0 1 1 %1 : s32[69 3 70]\n"
                     "%3 = map negate %2 : s32[69 3 70]\nreturn %3";
  CHECK(occurrences(text, "map") == 1 && matches_reference(text));
}

static void small_operands_are_written_out_to_join_short_rows(void) {
  const char *text = "mesh 2\n%0 = input : s32[33/0 30 3]\n%1 = input : s32[30]\n"
                     "%2 = view 0 -1 0 0 1 -1 0 %1 : s32[33/0 30 3]\n"
                     "%3 = view 5 -1 0 -1 0 0 1 %1 : s32[33/0 30 3]\n"
                     "%4 = map multiply %0 %2 : s32[33/0 30 3]\n"
                     "%5 = map add %4 %3 : s32[33/0 30 3]\nreturn %5";
  CHECK(occurrences(text, "copy") == 2 && occurrences(text, "map") == 1 && matches_reference(text));
}

static void channels_are_joined_a_tile_at_a_time(void) {
  const char *text = "mesh 2\n%0 = input : s32[41/0 3 401]\n%1 = map negate %0 : s32[41/0 3 401]\n"
                     "%2 = view 0 0 0 0 1 2 1 1 1 %1 : s32[41/0 401 3]\nreturn %2";
  CHECK(occurrences(text, "tile") == 3 && matches_reference(text));
}

static void a_small_loop_does_not_part_a_lookup_from_its_user(void) {
  const char *text = "mesh 1\n%0 = input : f32[50 600]\n%1 = input : s64[60 1]\n"
                     "%2 = gather 0 %0 %1 : f32[60 1 600]\n%3 = input : f32[600]\n"
                     "%4 = map negate %3 : f32[600]\n"
                     "%5 = view 0 -1 0 -1 0 0 1 %4 : f32[60 1 600]\n"
                     "%6 = map add %2 %5 : f32[60 1 600]\nreturn %6";
  jit_mode = NO_LOOP;
  CHECK(occurrences(text, "tiled group of 2") == 1 && matches_reference(text));
  jit_mode = LONG_LOOPS;
  CHECK(occurrences(text, " gather add") == (tested_isa()->jit_threshold != 0));
  CHECK(matches_reference(text));
}

static void a_map_fuses_into_a_reduction(void) {
  CHECK(schedules_as("mesh 3\n"
                     "%0 = input : f32[100/0 50]\n"
                     "%1 = map multiply %0 %0 : f32[100/0 50]\n"
                     "%2 = reduce add 1 %1 : f32[100/0]\n"
                     "return %2",
                     "reduce 100/3x50 multiply: input -> output\n"));
}

static void a_chain_too_long_for_one_loop_is_cut(void) {
  program("mesh 2\n%%0 = input : s32[300/0]\n");
  for (int i = 1; i <= 2 * NXS_MAX_FUSED_OPS + 1; i++)
    append("%%%d = map %s %%%d %%%d : s32[300/0]\n", i, i % 3 ? "add" : "bitwise_xor", i - 1,
           i / 2);
  append("return %%%d", 2 * NXS_MAX_FUSED_OPS + 1);
  CHECK(occurrences(source, "map") == 3 && occurrences(source, "barrier") == 0);
  CHECK(matches_reference(source));
}

static const char *softmax(const char *shape, const char *rows, const char *function) {
  return program("mesh 2\n"
                 "%%0 = input : f32[%s]\n"
                 "%%1 = reduce max 1 %%0 : f32[%s]\n"
                 "%%2 = view 0 0 1 -1 0 %%1 : f32[%s]\n"
                 "%%3 = map subtract %%0 %%2 : f32[%s]\n"
                 "%%4 = map %s %%3 : f32[%s]\n"
                 "%%5 = reduce add 1 %%4 : f32[%s]\n"
                 "%%6 = view 0 0 1 -1 0 %%5 : f32[%s]\n"
                 "%%7 = map multiply %%4 %%6 : f32[%s]\n"
                 "return %%7",
                 shape, rows, shape, shape, function, shape, rows, shape, shape);
}

static void softmax_is_one_group_of_tiles(void) {
  const char *group = "tiled group of 3\n"
                      "reduce 301/2x500: input -> tile\n"
                      "reduce 301/2x500 subtract negate: input tile -> tile tile\n"
                      "map 301/2x500 multiply: tile tile -> output\n";
  CHECK(schedules_as(softmax("301/0 500", "301/0", "negate"), group));
  /* Replicas divide the rows among themselves. */
  CHECK(schedules_as(softmax("301 500", "301", "negate"), group));
  CHECK(arena_bytes(softmax("4096/0 1024", "4096/0", "exp")) < 1 << 19);
  CHECK(occurrences(softmax("8/0 16", "8/0", "exp"), "tiled group") == 0);
}

static void rows_that_depend_on_others_form_no_group(void) {
  const char *text = "mesh 1\n"
                     "%0 = input : s32[300 300]\n"
                     "%1 = reduce add 1 %0 : s32[300]\n"
                     "%2 = view 0 -1 0 0 1 %1 : s32[300 300]\n"
                     "%3 = map subtract %0 %2 : s32[300 300]\n"
                     "return %3";
  CHECK(occurrences(text, "tiled group") == 0 && matches_reference(text));
}

static void an_all_gather_costs_a_barrier_and_no_copy(void) {
  CHECK(schedules_as("mesh 2\n"
                     "%0 = input : f32[64/0 32]\n"
                     "%1 = input : f32[32 48/0]\n"
                     "%2 = map negate %0 : f32[64/0 32]\n"
                     "%3 = all_gather %2 : f32[64 32]\n"
                     "%4 = dot 0 2 2 1 %3 %1 : f32[64 48/0]\n"
                     "return %4",
                     "map 64/2x32 negate: input -> shared\n"
                     "barrier\n"
                     "dot 64x48/2x32: shared input -> output\n"));
  CHECK(schedules_as("mesh 2\n%0 = input : f32[9/0]\n%1 = all_gather %0 : f32[9]\nreturn %1", ""));
}

static void an_all_reduce_fuses_with_its_user(void) {
  CHECK(schedules_as("mesh 3\n"
                     "%0 = input : f32[8 7/0]\n"
                     "%1 = reduce add 1 %0 : f32[8] partial/0\n"
                     "%2 = all_reduce add %1 : f32[8]\n"
                     "%3 = map negate %2 : f32[8]\n"
                     "return %3",
                     "reduce 8x7/3x3/3: input -> shared\n"
                     "barrier\n"
                     "map 8 add add negate: shared shared shared -> output\n"));
}

static void what_stays_on_a_device_is_private(void) {
  CHECK(schedules_as("mesh 2\n"
                     "%0 = input : f32[64/0 32]\n"
                     "%1 = input : f32[32 32]\n"
                     "%2 = map negate %1 : f32[32 32]\n"
                     "%3 = dot 0 2 2 1 %0 %2 : f32[64/0 32]\n"
                     "%4 = map negate %3 : f32[64/0 32]\n"
                     "return %4",
                     "map 32x32 negate: input -> private\n"
                     "dot 64/2x32x32: input private -> private\n"
                     "map 64/2x32 negate: private -> output\n"));
}

static void replicas_divide_large_work(void) {
  CHECK(schedules_as("mesh 3\n"
                     "%0 = input : s32[100003]\n"
                     "%1 = map negate %0 : s32[100003]\n"
                     "%2 = view 100002 0 -1 %1 : s32[100003]\n"
                     "%3 = map subtract %2 %0 : s32[100003]\n"
                     "return %3",
                     "map 100003/3 negate: input -> shared\n"
                     "barrier\n"
                     "map 100003/3 subtract: shared input -> output\n"));
}

static void a_map_overwrites_the_product_that_it_reads(void) {
  const char *text =
      "mesh 1\n%0 = input : f32[40 30]\n%1 = dot 0 2 1 2 %0 %0 : f32[40 40]\n"
      "%2 = map negate %1 : f32[40 40]\n%3 = dot 0 2 2 1 %2 %0 : f32[40 30]\nreturn %3";
  CHECK(strstr(describe(text), "private1 -> private1") && matches_reference(text));
}

static void a_long_chain_reuses_its_arena(void) {
  enum { LINKS = 30, BYTES = 200 * 200 * 4 };
  for (int devices = 1; devices <= 4; devices += 3) {
    program("mesh %d\n%%0 = input : s32[200/0 200]\n", devices);
    for (int i = 0; i < 3 * LINKS; i += 3)
      append("%%%d = view 0 0 1 1 0 1 %%%d : s32[200 200/0]\n"
             "%%%d = all_to_all %%%d : s32[200/0 200]\n"
             "%%%d = map subtract %%%d %%0 : s32[200/0 200]\n",
             i + 1, i, i + 2, i + 1, i + 3, i + 2);
    append("return %%%d", 3 * LINKS);
    CHECK(occurrences(source, "map") == LINKS);
    CHECK(arena_bytes(source) < INT64_C(3) * BYTES);
    CHECK(matches_reference(source));
  }
}

/* Five rounds of `body`, whose values run from %9 to before `next`. %2 and %3 are the state, and %8
 * is the round as an index. */
static const char *in_a_loop(const char *type, const char *body, int next) {
  return program("mesh 2\n"
                 "%%0 = input : %s\n"
                 "%%1 = input : %s\n"
                 "%%2 = variable %%0 : %s\n"
                 "%%3 = variable %%1 : %s\n"
                 "%%4 = constant 8 : s64[]\n"
                 "%%5 = variable %%4 : s64[]\n"
                 "%%6 = constant 48 : s64[]\n"
                 "loop\n"
                 "%%7 = map less %%5 %%6 : u8[]\n"
                 "break_unless %%7\n"
                 "%%8 = view -1 0 %%5 : s64[1]\n"
                 "%s"
                 "%%%d = map add %%5 %%4 : s64[]\n"
                 "assign %%5 %%%d\n"
                 "end\n"
                 "return %%2 %%3",
                 type, type, type, type, body, next, next);
}

/* Two copies fill the variables, and one the counter. */
enum { INITIAL_COPIES = 3 };

static void lookups_and_their_scatter_go_a_tile_at_a_time(void) {
  jit_mode = NO_LOOP;
  CHECK(schedules_as("mesh 3\n"
                     "%0 = input : s32[10 20]\n"
                     "%1 = input : s64[2001/0 1]\n"
                     "%2 = input : s64[2001/0 1]\n"
                     "%3 = gather 0 %0 %1 : s32[2001/0 1 20]\n"
                     "%4 = gather 0 %0 %2 : s32[2001/0 1 20]\n"
                     "%5 = map multiply %3 %4 : s32[2001/0 1 20]\n"
                     "%6 = constant 64 : s32[]\n"
                     "%7 = view -1 0 -1 0 %6 : s32[9 20]\n"
                     "%8 = scatter add 0 %7 %1 %5 : s32[9 20] partial/0\n"
                     "%9 = all_reduce add %8 : s32[9 20]\n"
                     "return %9",
                     "copy 9x20x3/3: constant -> shared\n"
                     "tiled group of 4\n"
                     "gather 2001/3x20x10: input input -> tile\n"
                     "gather 2001/3x20x10: input input -> tile\n"
                     "map 2001/3x20 multiply: tile tile -> tile\n"
                     "scatter 2001/3x20x9x3/3: tile input -> shared\n"
                     "barrier\n"
                     "map 9x20 add add: shared shared shared -> output\n"));
  jit_mode = LONG_LOOPS;
}

static void a_scatter_in_a_loop_is_in_place(void) {
  const char *text = in_a_loop("s32[500 300/0]",
                               "%9 = view 0 0 0 1 1 1 %1 : s32[2 300/0]\n"
                               "%10 = scatter add 0 %2 %8 %9 : s32[500 300/0]\n"
                               "%11 = map copy %10 : s32[500 300/0]\n"
                               "assign %2 %11\n",
                               12);
  CHECK(occurrences(text, "copy") == INITIAL_COPIES && arena_bytes(text) < 100000);
  CHECK(matches_reference(text));
}

/* The second map reads the older state out of order, so that cannot be overwritten as it goes. */
static void a_loop_keeps_its_previous_state_without_copies(void) {
  for (int turns = 0; turns < 2; turns++) {
    char body[512];
    (void)snprintf(body, sizeof body,
                   "%%9 = view 0 0 %d 1 %d 1 %%3 : s32[60 60]\n"
                   "%%10 = map subtract %%2 %%9 : s32[60 60]\n%%11 = map copy %%10 : s32[60 60]\n"
                   "%%12 = map copy %%2 : s32[60 60]\nassign %%2 %%11\nassign %%3 %%12\n",
                   turns, !turns);
    const char *text = in_a_loop("s32[60 60]", body, 13);
    CHECK(occurrences(text, "copy") == INITIAL_COPIES + turns && matches_reference(text));
  }
}

static void an_update_of_loop_state_is_in_place(void) {
  const char *text = in_a_loop("s32[500/0 300]",
                               "%9 = map add %2 %3 : s32[500/0 300]\n"
                               "assign %2 %9\n",
                               10);
  CHECK(occurrences(text, "copy") == INITIAL_COPIES && arena_bytes(text) < 100000);
  CHECK(matches_reference(text));
}

static void swapped_loop_variables_stay_right(void) {
  CHECK(matches_reference(in_a_loop("s32[301/0 200]",
                                    "%9 = map copy %2 : s32[301/0 200]\n"
                                    "assign %2 %3\n"
                                    "assign %3 %9\n",
                                    10)));
  CHECK(matches_reference(in_a_loop("s32[301/0 200]",
                                    "%9 = map add %2 %3 : s32[301/0 200]\n"
                                    "%10 = map subtract %2 %3 : s32[301/0 200]\n"
                                    "assign %2 %10\n"
                                    "assign %3 %9\n",
                                    11)));
}

static void a_variable_can_be_assigned_a_view_of_itself(void) {
  CHECK(matches_reference(in_a_loop("s32[70 70]",
                                    "%9 = view 0 0 1 1 0 1 %2 : s32[70 70]\n"
                                    "assign %2 %9\n",
                                    10)));
  CHECK(matches_reference(in_a_loop("s32[99/0]",
                                    "%9 = all_gather %2 : s32[99]\n"
                                    "%10 = view 98 0 -1 %9 : s32[99/0]\n"
                                    "assign %2 %10\n",
                                    11)));
  CHECK(occurrences(in_a_loop("s32[99/0]", "assign %2 %2\n", 9), "copy") == INITIAL_COPIES);
}

static void only_short_programs_are_brief(void) {
  const char *texts[] = {
      "mesh 2\n%0 = input : f32[8/0]\n%1 = map exp %0 : f32[8/0]\nreturn %1",
      "mesh 1\n%0 = input : f32[64 64]\n%1 = dot 0 2 2 1 %0 %0 : f32[64 64]\nreturn %1",
      "mesh 2\n%0 = input : f32[1000000/0]\n%1 = map exp %0 : f32[1000000/0]\nreturn %1",
      "mesh 1\n%0 = input : c64[16 16]\n%1 = dot 0 2 2 1 %0 %0 : c64[16 16]\nreturn %1",
      "mesh 1\n%0 = input : f32[65 65]\n%1 = dot 0 2 2 1 %0 %0 : f32[65 65]\nreturn %1",
      "mesh 1\nloop\nend\nreturn"};
  for (int i = 0; i < COUNT(texts); i++) {
    nxs_executable *executable = compile(texts[i]);
    CHECK(executable->brief == (i < 2));
    nxs_executable_free(executable);
  }
}

int main(void) {
  RUN(an_elementwise_chain_is_one_step);
  RUN(a_narrow_operand_is_widened_by_each_loop);
  RUN(integers_are_widened_behind_a_view);
  RUN(small_operands_are_written_out_to_join_short_rows);
  RUN(channels_are_joined_a_tile_at_a_time);
  RUN(a_small_loop_does_not_part_a_lookup_from_its_user);
  RUN(a_map_fuses_into_a_reduction);
  RUN(a_chain_too_long_for_one_loop_is_cut);
  RUN(softmax_is_one_group_of_tiles);
  RUN(rows_that_depend_on_others_form_no_group);
  RUN(an_all_gather_costs_a_barrier_and_no_copy);
  RUN(an_all_reduce_fuses_with_its_user);
  RUN(what_stays_on_a_device_is_private);
  RUN(replicas_divide_large_work);
  RUN(a_map_overwrites_the_product_that_it_reads);
  RUN(a_long_chain_reuses_its_arena);
  RUN(lookups_and_their_scatter_go_a_tile_at_a_time);
  RUN(a_scatter_in_a_loop_is_in_place);
  RUN(an_update_of_loop_state_is_in_place);
  RUN(a_loop_keeps_its_previous_state_without_copies);
  RUN(swapped_loop_variables_stay_right);
  RUN(a_variable_can_be_assigned_a_view_of_itself);
  RUN(only_short_programs_are_brief);
  nxs_devices_stop();
  return finish();
}
