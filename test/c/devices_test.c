/* Runs, and how they share the devices. */
#include "programs.h"
#include "runtime/memory/pool.h"

/* Counts to its input, or for ever if that is negative. Every round needs every device. */
static nxs_executable *counter(int devices) {
  return compile(program("mesh %d\n"
                         "%%0 = input : s64[]\n"
                         "%%1 = constant 0 : s64[]\n"
                         "%%2 = variable %%1 : s64[]\n"
                         "loop\n"
                         "%%3 = map not_equal %%2 %%0 : u8[]\n"
                         "break_unless %%3\n"
                         "%%4 = iota 0 : s64[2/0]\n"
                         "%%5 = map add %%4 %%2 : s64[2/0]\n"
                         "%%6 = reduce max 0 %%5 : s64[] partial/0\n"
                         "%%7 = %s %%6 : s64[]\n"
                         "assign %%2 %%7\n"
                         "end\n"
                         "return %%2",
                         devices, devices > 1 ? "all_reduce max" : "all_gather"));
}

enum { MOST_DEVICES = 4, FOR_EVER = -1 };
static nxs_executable *counters[MOST_DEVICES + 1];

typedef struct {
  nxs_run *run;
  int64_t target;
  outcome outcome;
} job;

static void start(job *j, int first_device, int devices, int64_t target) {
  j->target = target;
  j->run = prepare(counters[devices], INPUTS(&target), first_device);
  submit(j->run, &j->outcome);
}

static bool ends_as(job *j, nxs_status status) {
  bool right = await(&j->outcome) == status &&
               (status != NXS_OK || *(int64_t *)nxs_run_result(j->run, 0)->data == j->target);
  nxs_run_free(j->run);
  return right;
}

static bool refuses(nxs_buffer *input, int inputs, const int *devices, int count,
                    const char *message) {
  nxs_run *run;
  nxs_error error = {""};
  return nxs_run_create(counters[2], &input, inputs, devices, count, &run, &error) == NXS_INVALID &&
         !run && strcmp(error.text, message) == 0;
}

static void a_run_checks_its_inputs_and_devices(void) {
  nxs_buffer *good = nxs_buffer_create(8), *longer = nxs_buffer_create(9);
  int devices[] = {0, 1};
  CHECK(refuses(good, 0, devices, 2, "expected 1 inputs, got 0"));
  CHECK(refuses(longer, 1, devices, 2, "expected input 0 to have 8 bytes, got 9"));
  CHECK(refuses(good, 1, devices, 1, "expected 2 device ids, got 1"));
  CHECK(refuses(good, 1, (int[]){3, 3}, 2, "device id 3 is repeated or not below 256"));
  CHECK(refuses(good, 1, (int[]){0, 256}, 2, "device id 256 is repeated or not below 256"));
  CHECK(refuses(good, 1, (int[]){-1, 0}, 2, "device id -1 is repeated or not below 256"));
  nxs_buffer_release(good);
  nxs_buffer_release(longer);
}

static void a_run_without_memory_keeps_nothing(void) {
  nxs_executable *huge = compile("mesh 1\n%0 = input : c128[]\n%1 = map exp %0 : c128[]\n"
                                 "%2 = view -1 0 %0 : c128[17592186044416]\nreturn %1 %2");
  nxs_buffer *input = nxs_buffer_create(16);
  nxs_run *run;
  nxs_error error;
  CHECK(nxs_run_create(huge, &input, 1, (int[]){0}, 1, &run, &error) == NXS_NO_MEMORY && !run);
  nxs_buffer_release(input);
  CHECK(nxs_pool_usage().live == 0);
  nxs_executable_free(huge);
}

static void a_brief_run_is_credited_to_its_devices(void) {
  nxs_executable *sum = compile("mesh 3\n%0 = iota 0 : s32[10/0]\n"
                                "%1 = reduce add 0 %0 : s32[] partial/0\n"
                                "%2 = all_reduce add %1 : s32[]\nreturn %2");
  nxs_run *run = prepare(sum, NULL, 100);
  nxs_devices_run_here(run);
  nxs_buffer *result = nxs_buffer_retain(nxs_run_result(run, 0));
  nxs_run_free(run);
  nxs_executable_free(sum);
  CHECK(*(int32_t *)result->data == 45);
  nxs_buffer_release(result);
  for (int device = 99; device <= 103; device++)
    CHECK(nxs_devices_usage(device).runs == (device >= 100 && device < 103));
}

enum { JOBS = 25 };

static void *submit_many(void *argument) {
  int64_t *failures = argument, salt = *failures;
  job jobs[JOBS];
  for (int i = 0; i < JOBS; i++)
    start(&jobs[i], (int)(i + salt) % 3, 1 + i % MOST_DEVICES, i + salt);
  *failures = 0;
  for (int i = 0; i < JOBS; i++)
    *failures += !ends_as(&jobs[i], NXS_OK);
  return NULL;
}

static void runs_on_overlapping_meshes_all_finish(void) {
  pthread_t threads[4];
  int64_t failures[] = {0, 1, 2, 3};
  for (int i = 0; i < COUNT(threads); i++)
    if (pthread_create(&threads[i], NULL, submit_many, &failures[i])) give_up("no threads", "");
  for (int i = 0; i < COUNT(threads); i++) {
    pthread_join(threads[i], NULL);
    CHECK(failures[i] == 0);
  }
}

static void a_short_run_finishes_beside_an_endless_one(void) {
  for (int devices = 1; devices <= MOST_DEVICES; devices++) {
    job endless, brief;
    start(&endless, 0, devices, FOR_EVER);
    start(&brief, 0, 2, 10);
    CHECK(ends_as(&brief, NXS_OK));
    nxs_devices_cancel(endless.run);
    CHECK(ends_as(&endless, NXS_CANCELLED));
  }
}

static void cancelling_is_harmless_at_any_time(void) {
  job j = {.run = prepare(counters[3], INPUTS(&(int64_t){FOR_EVER}), 0)};
  nxs_devices_cancel(j.run);
  submit(j.run, &j.outcome);
  CHECK(ends_as(&j, NXS_CANCELLED));

  for (int i = 0; i < 100; i++) {
    job pause;
    start(&j, 0, 1 + i % MOST_DEVICES, FOR_EVER);
    start(&pause, MOST_DEVICES, 1, i);
    CHECK(ends_as(&pause, NXS_OK));
    nxs_devices_cancel(j.run);
    nxs_devices_cancel(j.run);
    CHECK(ends_as(&j, NXS_CANCELLED));
  }

  start(&j, 0, 2, 3);
  await(&j.outcome);
  nxs_devices_cancel(j.run);
  nxs_devices_stop();
  CHECK(j.outcome.calls == 1 && ends_as(&j, NXS_OK));
}

/* Few rounds stop a device just as it looks through its queue, so there are many. */
static void stopping_cancels_every_run_and_a_later_one_restarts(void) {
  for (int round = 0; round < 3000 && !checks_failed; round++) {
    job jobs[6], later;
    for (int i = 0; i < COUNT(jobs); i++)
      start(&jobs[i], i % 3, 1 + i % MOST_DEVICES, FOR_EVER);
    nxs_devices_stop();
    for (int i = 0; i < COUNT(jobs); i++)
      CHECK(jobs[i].outcome.calls == 1 && ends_as(&jobs[i], NXS_CANCELLED));
    start(&later, 0, MOST_DEVICES, 5);
    CHECK(ends_as(&later, NXS_OK));
  }
  CHECK(nxs_pool_usage().live == 0);
}

static void free_and_record(void *context, nxs_status status) {
  job *j = context;
  nxs_run_free(j->run);
  record_outcome(&j->outcome, status);
}

static void the_callback_may_free_the_run(void) {
  for (int64_t i = 0; i < 200; i++) {
    job j = {.run = prepare(counters[1 + i % MOST_DEVICES], INPUTS(&(int64_t){i % 3}), 0)};
    CHECK(nxs_devices_submit(j.run, free_and_record, &j) == NXS_OK && await(&j.outcome) == NXS_OK);
  }
  CHECK(nxs_pool_usage().live == 0);
}

int main(void) {
  for (int devices = 1; devices <= MOST_DEVICES; devices++)
    counters[devices] = counter(devices);
  RUN(a_run_checks_its_inputs_and_devices);
  RUN(a_run_without_memory_keeps_nothing);
  RUN(a_brief_run_is_credited_to_its_devices);
  RUN(runs_on_overlapping_meshes_all_finish);
  RUN(a_short_run_finishes_beside_an_endless_one);
  RUN(cancelling_is_harmless_at_any_time);
  RUN(stopping_cancels_every_run_and_a_later_one_restarts);
  RUN(the_callback_may_free_the_run);
  nxs_devices_stop();
  for (int devices = 1; devices <= MOST_DEVICES; devices++)
    nxs_executable_free(counters[devices]);
  return finish();
}
