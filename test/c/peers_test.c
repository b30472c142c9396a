/* On more than a few devices, each waits only for those whose data it shares. */
#include "reference.h"

static int occurrences(const char *text, const char *line) {
  int count = 0;
  for (const char *at = describe(text); (at = strstr(at, line)); at++)
    count++;
  return count;
}

static bool waits(const char *text, int barriers, int for_peers) {
  return CHECK(occurrences(text, "barrier\n") == barriers) &&
         CHECK(occurrences(text, "wait for peers\n") == for_peers) && matches_reference(text);
}

/* Appends a round in which each device reads what the one opposite has written. */
static void mirror(int value, int length) {
  append("%%%d = all_gather %%%d : s32[%d]\n", value + 1, value, length);
  append("%%%d = view %d 0 -1 %%%d : s32[%d]\n", value + 2, length - 1, value + 1, length);
  append("%%%d = local_slice %%%d : s32[%d/0]\n", value + 3, value + 2, length);
  append("%%%d = map add %%%d %%%d : s32[%d/0]\n", value + 4, value + 3, value, length);
}

static const char *mirrored(int devices, int length, int rounds) {
  program("mesh %d\n%%0 = input : s32[%d/0]\n%%1 = map negate %%0 : s32[%d/0]\n", devices, length,
          length);
  for (int round = 0; round < rounds; round++)
    mirror(1 + 4 * round, length);
  append("return %%%d", 1 + 4 * rounds);
  return source;
}

static void only_many_devices_wait_for_peers(void) {
  CHECK(waits(mirrored(4, 64, 3), 3, 0));
  CHECK(waits(mirrored(5, 64, 3), 0, 3));
  CHECK(waits(mirrored(70, 700, 9), 0, 9));
}

static nxs_progress go_on(nxs_fiber *fiber) {
  nxs_progress progress;
  do {
    progress = nxs_fiber_advance(fiber);
  } while (progress == NXS_ADVANCED || progress == NXS_OPENED);
  return progress;
}

static void a_pair_finishes_before_the_others_start(void) {
  nxs_executable *executable = compile(mirrored(8, 64, 1));
  nxs_run *run = prepare(executable, INPUTS((int32_t[64]){0}), 0);
  nxs_fiber *fibers = run->fibers;
  CHECK(go_on(&fibers[1]) == NXS_BLOCKED && go_on(&fibers[5]) == NXS_BLOCKED);
  CHECK(!nxs_fiber_ready(&fibers[1]));
  CHECK(nxs_fiber_advance(&fibers[6]) == NXS_ADVANCED);
  CHECK(nxs_fiber_advance(&fibers[6]) == NXS_OPENED);
  for (int position = 0; position < 8; position++)
    CHECK(nxs_fiber_releases(&fibers[6], position) == (position == 1));
  CHECK(go_on(&fibers[1]) == NXS_ENDED && go_on(&fibers[6]) == NXS_ENDED);
  CHECK(go_on(&fibers[5]) == NXS_BLOCKED);
  nxs_run_free(run);
  nxs_executable_free(executable);
}

/* The first map needs one peer. The second reads the same value, and needs others or all. */
static void later_steps_add_their_peers_to_the_wait(void) {
  static const char *const start = "mesh 8\n%0 = input : s32[64/0]\n"
                                   "%1 = map negate %0 : s32[64/0]\n";
  program("%s", start);
  mirror(1, 64);
  append("%%6 = view 8 0 1 %%2 : s32[56]\n%%7 = local_slice %%6 : s32[56/0]\n"
         "%%8 = map negate %%7 : s32[56/0]\nreturn %%5 %%8");
  CHECK(waits(source, 0, 1));

  program("%s", start);
  mirror(1, 64);
  append("%%6 = reduce max 0 %%2 : s32[]\n%%7 = view -1 0 %%6 : s32[64/0]\n"
         "%%8 = map add %%7 %%5 : s32[64/0]\n");
  mirror(8, 64);
  append("return %%5 %%12");
  CHECK(waits(source, 1, 1));
}

static void dead_memory_still_gets_its_barrier(void) {
  enum { LENGTH = 1 << 17, ROUNDS = 24 };
  nxs_executable *executable = compile(mirrored(8, LENGTH, ROUNDS));
  CHECK(executable->schedule.shared_bytes <= INT64_C(4) * LENGTH * ROUNDS / 2);
  nxs_executable_free(executable);
  int barriers = occurrences(source, "barrier\n");
  CHECK(barriers <= ROUNDS / 4 && waits(source, barriers, ROUNDS - barriers));
}

static void neighbours_that_share_tasks_wait_for_each_other(void) {
  CHECK(waits("mesh 14\n%0 = input : s32[406/0 1499]\n"
              "%1 = map remainder %0 %0 : s32[406/0 1499]\n"
              "%2 = view 0 1498 0 1 1 -1 %1 : s32[406/0 1499]\nreturn %1 %2",
              0, 1));
}

static void a_small_step_takes_the_grid_of_its_operand(void) {
  const char *text = "mesh 8\n%0 = input : s32[300 1024]\n%1 = reduce max 0 %0 : s32[1024]\n"
                     "%2 = map negate %1 : s32[1024]\nreturn %2";
  CHECK(occurrences(text, "map 1024/8") == 1 && waits(text, 0, 0));
}

int main(void) {
  RUN(only_many_devices_wait_for_peers);
  RUN(a_pair_finishes_before_the_others_start);
  RUN(later_steps_add_their_peers_to_the_wait);
  RUN(dead_memory_still_gets_its_barrier);
  RUN(neighbours_that_share_tasks_wait_for_each_other);
  RUN(a_small_step_takes_the_grid_of_its_operand);
  nxs_devices_stop();
  return finish();
}
