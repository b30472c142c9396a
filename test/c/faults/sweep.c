/* Fails the first request for memory or a thread, then the second, until none is left to fail. */
#include "../generator.h"
#include "faults.h"
#include "runtime/background.h"
#include "runtime/memory/pool.h"

enum { ELEMENTS = 600000 };

/* Hands its input to the host, and returns the sum of the answer, and the input doubled. */
static const char *const PROGRAM = "mesh 3\n%0 = input : s32[600000/0]\n"
                                   "%1 = variable : s32[600000/0]\ncall 0 1 %1 %0\n"
                                   "%2 = reduce add 0 %1 : s32[] partial/0\n"
                                   "%3 = all_reduce add %2 : s32[]\n"
                                   "%4 = map add %0 %0 : s32[600000/0]\nreturn %3 %4";

typedef struct {
  outcome outcome;
  nxs_run *run;
} job;

static void echo(void *context, int64_t callee NXS_UNUSED, nxs_buffer *const *arguments,
                 int count) {
  nxs_error error;
  if (nxs_give_answer(((job *)context)->run, arguments, count, &error) != NXS_OK)
    give_up("no answer", error.text);
}

static nxs_status run_and_check(const nxs_executable *executable, nxs_buffer *input) {
  for (int i = 0; i < ELEMENTS; i++)
    ((int32_t *)input->data)[i] = 3;
  job j = {0};
  nxs_error error;
  NXS_TRY(nxs_run_create(executable, &input, 1, (int[]){0, 1, 2}, 3, &j.run, &error));
  j.run->on_call = echo;
  nxs_status status = nxs_run_profile(j.run);
  if (status == NXS_OK) status = nxs_devices_submit(j.run, record_outcome, &j);
  if (status == NXS_OK) status = await(&j.outcome);
  if (status == NXS_OK)
    CHECK(*(int32_t *)nxs_run_result(j.run, 0)->data == 3 * ELEMENTS &&
          ((int32_t *)nxs_run_result(j.run, 1)->data)[ELEMENTS - 1] == 6);
  nxs_run_free(j.run);
  return status;
}

static nxs_status compile_and_run(void) {
  nxs_executable *executable;
  nxs_error error;
  NXS_TRY(try_compile(PROGRAM, &executable, &error));
  nxs_buffer *input = nxs_buffer_create(ELEMENTS * sizeof(int32_t));
  nxs_status status = input ? run_and_check(executable, input) : NXS_NO_MEMORY;
  nxs_buffer_release(input);
  nxs_executable_free(executable);
  return status;
}

static nxs_status compile_source(void) {
  nxs_executable *executable;
  nxs_error error;
  nxs_status status = try_compile(source, &executable, &error);
  nxs_executable_free(executable);
  return status;
}

/* Counts the outcomes by status. */
static void sweep(nxs_status (*attempt)(void), bool persistent, int *outcomes) {
  faults->persistent = persistent;
  for (long long nth = 1, left = 0; left <= persistent && !checks_failed; nth++) {
    faults->countdown = nth;
    nxs_status status = attempt();
    left = atomic_exchange(&faults->countdown, 0);
    outcomes[status]++;
    CHECK(status == NXS_OK || status == NXS_NO_MEMORY || status == NXS_NO_THREAD);
    CHECK(nxs_pool_usage().live == 0);
    CHECK(attempt() == NXS_OK);

    nxs_devices_stop();
    nxs_background_stop();
    CHECK(faults->blocks == 0 && faults->mapped_bytes == 0 && faults->threads == 0);
    if (checks_failed) printf("at request %lld\n", nth);
  }
}

static void a_run_survives_each_failure(void) {
  for (int persistent = 0; persistent < 2; persistent++) {
    int outcomes[NXS_GONE + 1] = {0};
    sweep(compile_and_run, persistent, outcomes);
    CHECK(outcomes[NXS_NO_MEMORY] >= 8 && outcomes[NXS_NO_THREAD] == 3 && outcomes[NXS_OK] > 0);
  }
}

/* The passes ask for memory a block at a time, so it takes many programs to reach every request. */
static void compiling_survives_each_failure(void) {
  int outcomes[NXS_GONE + 1] = {0};
  for (uint64_t seed = 0; seed < 400 / THINNING / THINNING; seed++) {
    random_program(seed, seed % 8 == 0);
    sweep(compile_source, false, outcomes);
  }
  CHECK(outcomes[NXS_NO_MEMORY] > 4 * outcomes[NXS_OK]);
}

int main(void) {
  RUN(a_run_survives_each_failure);
  RUN(compiling_survives_each_failure);
  return finish();
}
