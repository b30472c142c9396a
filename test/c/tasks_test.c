/* Large steps, whose tasks go to whichever device is free. When the devices take turns, the first
 * of each few neighbours takes them all. */
#include "reference.h"

static int shared_out_steps(const char *text) {
  nxs_executable *executable = compile(text);
  int count = 0;
  for (int i = 0; i < executable->schedule.steps.count; i++)
    count += executable->schedule.steps.at[i]->tasks != 0;
  nxs_executable_free(executable);
  return count;
}

static bool is_shared_out_and_right(const char *text, int steps) {
  return CHECK(shared_out_steps(text) >= steps) && matches_reference(text);
}

static void maps_and_transposes_are_shared_out(void) {
  CHECK(is_shared_out_and_right(
      "mesh 3\n%0 = input : s32[1501/0 1499]\n%1 = input : s32[1501/0 1499]\n"
      "%2 = map remainder %0 %1 : s32[1501/0 1499]\nreturn %2",
      1));
  CHECK(is_shared_out_and_right("mesh 2\n%0 = input : f32[1701 1699]\n"
                                "%1 = view 0 0 1 1 0 1 %0 : f32[1699 1701]\nreturn %1",
                                1));
}

static void groups_are_shared_out(void) {
  CHECK(is_shared_out_and_right("mesh 2\n%0 = input : f32[2003/0 701]\n"
                                "%1 = reduce max 1 %0 : f32[2003/0]\n"
                                "%2 = view 0 0 1 -1 0 %1 : f32[2003/0 701]\n"
                                "%3 = map subtract %0 %2 : f32[2003/0 701]\n"
                                "%4 = reduce add 1 %3 : f32[2003/0]\nreturn %3 %4",
                                2));
}

static void matmuls_are_shared_out(void) {
  CHECK(is_shared_out_and_right("mesh 2\n%0 = input : f32[161 330]\n%1 = input : f32[330 1301/0]\n"
                                "%2 = dot 0 2 2 1 %0 %1 : f32[161 1301/0]\nreturn %2",
                                1));
}

/* No barrier stands between the two sums of a round, so a device may be a step ahead. */
static void each_round_of_a_loop_gets_all_its_tasks(void) {
  CHECK(is_shared_out_and_right(
      "mesh 2\n%0 = input : s32[1301/0 1299]\n%1 = input : s32[1700003/0]\n"
      "%2 = variable %0 : s32[1301/0 1299]\n%3 = variable %1 : s32[1700003/0]\n"
      "%4 = iota 0 : s32[2]\n%5 = reduce max 0 %4 : s32[]\n%6 = map negate %5 : s32[]\n"
      "%7 = variable %5 : s32[]\nloop\n%8 = map less %6 %7 : u8[]\nbreak_unless %8\n"
      "%9 = map add %2 %0 : s32[1301/0 1299]\nassign %2 %9\n"
      "%10 = map add %3 %1 : s32[1700003/0]\nassign %3 %10\n"
      "%11 = map subtract %7 %5 : s32[]\nassign %7 %11\n"
      "end\nreturn %2 %3",
      2));
}

static bool runs_as(const char *text, const char *steps) {
  return CHECK(strstr(describe(text), steps)) && matches_reference(text);
}

static void many_devices_divide_a_step_by_a_grid(void) {
  CHECK(runs_as("mesh 16\n%0 = input : s32[3/0 6 2000]\n%1 = map remainder %0 %0 : s32[3/0 6 "
                "2000]\nreturn %1",
                "map 3/3x6x2000/5"));
  CHECK(runs_as(
      "mesh 16\n%0 = input : f32[256/0 160]\n%1 = input : f32[160 256]\n"
      "%2 = dot 0 2 2 1 %0 %1 : f32[256/0 256]\n%3 = map negate %2 : f32[256/0 256]\nreturn %3",
      "tiled group of 2\ndot 256/4x256/4x160"));
}

static void many_parts_are_added_once(void) {
  CHECK(runs_as("mesh 16\n%0 = input : s32[64/0 1000]\n%1 = reduce add 0 %0 : s32[1000] partial/0\n"
                "%2 = all_reduce add %1 : s32[1000]\nreturn %2",
                "wait for peers\nreduce 16x1000/"));
  CHECK(runs_as("mesh 16\n%0 = input : s32[64 1000/0]\n%1 = reduce max 1 %0 : s32[64] partial/0\n"
                "%2 = all_reduce max %1 : s32[64]\nreturn %2",
                "reduce 64/16x1000:"));
}

static void a_large_step_is_shared_out_on_any_mesh(void) {
  CHECK(is_shared_out_and_right("mesh 40\n%0 = input : s32[400/0 1499]\n"
                                "%1 = map remainder %0 %0 : s32[400/0 1499]\nreturn %1",
                                1));
}

static void small_steps_and_one_device_have_no_tasks(void) {
  CHECK(!shared_out_steps(
      "mesh 2\n%0 = input : f32[99/0 99]\n%1 = map exp %0 : f32[99/0 99]\nreturn %1"));
  CHECK(!shared_out_steps(
      "mesh 1\n%0 = input : f32[3000 3000]\n%1 = map exp %0 : f32[3000 3000]\nreturn %1"));
}

int main(void) {
  RUN(maps_and_transposes_are_shared_out);
  RUN(groups_are_shared_out);
  RUN(matmuls_are_shared_out);
  RUN(each_round_of_a_loop_gets_all_its_tasks);
  RUN(many_devices_divide_a_step_by_a_grid);
  RUN(many_parts_are_added_once);
  RUN(a_large_step_is_shared_out_on_any_mesh);
  RUN(small_steps_and_one_device_have_no_tasks);
  nxs_devices_stop();
  return finish();
}
