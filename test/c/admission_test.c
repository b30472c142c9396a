/* Which runs start when, by a clock of the test's own. */
#include "runtime/admission.h"

#include "programs.h"
#include "runtime/memory/pool.h"

#define MS UINT64_C(1000000)

enum { MOST_RUNS = 16 };

static nxs_admission admission;
static nxs_run *runs[MOST_RUNS];
static nxs_executable *executables[MOST_RUNS];
static int run_count, executable_count;
/* A bit for each run that has started. */
static unsigned started;

static nxs_executable *taking(uint64_t ns, int devices) {
  nxs_executable *executable =
      compile(program("mesh %d\n%%0 = iota 0 : s32[100000]\nreturn %%0", devices));
  *executable->usual_ns = ns;
  return executables[executable_count++] = executable;
}

static void note_start(nxs_run *run) {
  for (int i = 0; i < run_count; i++)
    started |= (unsigned)(runs[i] == run) << i;
}

static void arrives(const nxs_executable *executable, int first_device, uint64_t now_ns) {
  int devices[] = {first_device, first_device + 1};
  nxs_run **run = &runs[run_count++];
  if (nxs_run_create_empty(executable, NULL, 0, devices, executable->schedule.mesh.devices, NULL,
                           run, &(nxs_error){""}) != NXS_OK)
    give_up("no run", "");
  if (nxs_admit(&admission, *run, now_ns)) note_start(*run);
}

static unsigned started_by(uint64_t now_ns) {
  nxs_admit_waiting(&admission, now_ns, note_start);
  return started;
}

static void ends(int run) {
  runs[run]->fibers[0].busy_ns = *runs[run]->executable->usual_ns;
  nxs_dismiss(&admission, runs[run]);
}

static void clear(void) {
  while (run_count)
    nxs_run_free(runs[--run_count]);
  while (executable_count)
    nxs_executable_free(executables[--executable_count]);
  admission = (nxs_admission){0};
  started = 0;
}

static void like_runs_go_in_order_and_wait_without_memory(void) {
  nxs_executable *a = taking(40 * MS, 2), *b = taking(60 * MS, 2);
  for (int i = 0; i < 4; i++)
    arrives(i % 2 ? b : a, 0, 0);
  CHECK(nxs_pool_usage().live == 0);
  for (int i = 0; i < 4; i++) {
    CHECK(started_by((uint64_t)i * 50 * MS) == (2U << i) - 1);
    ends(i);
  }
  CHECK(!admission.started && !admission.first_waiting && !admission.load[0]);
  clear();
}

static void other_lengths_and_other_devices_start_at_once(void) {
  nxs_executable *usual = taking(40 * MS, 2);
  arrives(usual, 0, 0);
  arrives(taking(2 * MS, 2), 0, 0);
  arrives(taking(900 * MS, 2), 1, 0);
  arrives(usual, 2, 0);
  arrives(usual, 1, 0);
  CHECK(started == 0xF && nxs_least_loaded(&admission, 4) == 3 &&
        nxs_least_loaded(&admission, 9) == 4);
  clear();
}

static void endless_runs_let_others_start_at_a_falling_rate(void) {
  nxs_executable *endless = taking(10 * MS, 1);
  for (int i = 0; i < 4; i++)
    arrives(endless, 0, 0);
  CHECK(started_by(39 * MS) == 1 && started_by(41 * MS) == 3);
  CHECK(started_by(120 * MS) == 3 && started_by(122 * MS) == 7);
  arrives(taking(10 * MS, 1), 0, 170 * MS);
  CHECK(started_by(170 * MS) == 0x17);
  clear();
}

static void a_run_that_waits_for_its_host_or_has_failed_holds_nobody_up(void) {
  nxs_executable *usual = taking(40 * MS, 2);
  for (int i = 0; i < 4; i++)
    arrives(usual, 0, 0);
  runs[0]->call = usual->schedule.steps.at[0];
  CHECK(started_by(MS) == 3);
  nxs_run_fail(runs[3], NXS_CANCELLED);
  CHECK(started_by(MS) == 0xB);
  clear();
}

static void a_wide_run_is_not_starved_by_narrow_ones(void) {
  nxs_executable *narrow = taking(40 * MS, 1);
  arrives(narrow, 0, 0);
  arrives(taking(40 * MS, 2), 0, 0);
  arrives(narrow, 1, 0);
  CHECK(started == 1);
  ends(0);
  CHECK(started_by(40 * MS) == 3);
  clear();
}

int main(void) {
  RUN(like_runs_go_in_order_and_wait_without_memory);
  RUN(other_lengths_and_other_devices_start_at_once);
  RUN(endless_runs_let_others_start_at_a_falling_rate);
  RUN(a_run_that_waits_for_its_host_or_has_failed_holds_nobody_up);
  RUN(a_wide_run_is_not_starved_by_narrow_ones);
  return finish();
}
