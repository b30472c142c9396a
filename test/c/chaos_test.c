/* Many callers on overlapping meshes, with runs cancelled and devices stopped at random. This is
 * chiefly for TSan. */
#include <unistd.h>

#include "programs.h"
#include "runtime/background.h"
#include "runtime/memory/pool.h"

enum { CALLERS = 64, ROUNDS = 12, DEVICES = 6, MESHES = 3, SIZES = 3 };

/* The last would take hours. */
static const int64_t counts[SIZES] = {5, 300000, INT64_C(1) << 42};
static nxs_executable *sums[MESHES][SIZES];
static atomic_int right, wrong, cancelled, callers_left = CALLERS;

/* Counts in one step, and fills a result that is large enough to be pooled. */
static nxs_executable *sum_of_ones(int devices, int64_t count) {
  return compile(program("mesh %d\n%%0 = constant 8 : s64[]\n"
                         "%%1 = view -1 0 %%0 : s64[%" PRId64 "/0]\n"
                         "%%2 = reduce add 0 %%1 : s64[] partial/0\n%%3 = %s %%2 : s64[]\n"
                         "%%4 = view -1 0 %%3 : s64[10000/0]\nreturn %%4",
                         devices, count, devices > 1 ? "all_reduce add" : "all_gather"));
}

static void call_once(unsigned *seed) {
  int mesh = rand_r(seed) % MESHES, size = rand_r(seed) % SIZES, first = rand_r(seed);
  int devices[MESHES];
  for (int i = 0; i <= mesh; i++)
    devices[i] = (first % DEVICES + i) % DEVICES;
  nxs_run *run;
  nxs_error error = {""};
  if (nxs_run_create(sums[mesh][size], NULL, 0, devices, mesh + 1, &run, &error) != NXS_OK)
    give_up("no run", error.text);

  outcome o;
  submit(run, &o);
  if (size == SIZES - 1 || rand_r(seed) % 4 == 0) {
    usleep((unsigned)rand_r(seed) % 20000);
    nxs_devices_cancel(run);
  }
  nxs_status status = await(&o);
  const int64_t *result = (const int64_t *)nxs_run_result(run, 0)->data;
  bool is_right = status == NXS_OK && result[0] == counts[size] && result[9999] == counts[size];
  atomic_fetch_add(is_right ? &right : status == NXS_CANCELLED ? &cancelled : &wrong, 1);
  nxs_run_free(run);
}

static void *call_many(void *seed) {
  for (int round = 0; round < ROUNDS; round++)
    call_once(seed);
  callers_left--;
  return NULL;
}

static void every_run_is_right_or_cancelled(void) {
  pthread_t threads[CALLERS];
  unsigned seeds[CALLERS];
  for (int i = 0; i < CALLERS; i++) {
    seeds[i] = (unsigned)random_bits();
    if (pthread_create(&threads[i], NULL, call_many, &seeds[i])) give_up("no threads", "");
  }
  for (int stops = 0; stops < 4 && callers_left; stops++) {
    usleep(30000);
    nxs_devices_stop();
    nxs_background_stop();
  }
  for (int i = 0; i < CALLERS; i++)
    pthread_join(threads[i], NULL);
  CHECK(wrong == 0 && right > CALLERS && cancelled > CALLERS);
  CHECK(nxs_pool_usage().live == 0);
}

int main(void) {
  for (int i = 0; i < MESHES * SIZES; i++)
    sums[i / SIZES][i % SIZES] = sum_of_ones(1 + i / SIZES, counts[i % SIZES]);
  RUN(every_run_is_right_or_cancelled);
  nxs_devices_stop();
  for (int i = 0; i < MESHES * SIZES; i++)
    nxs_executable_free(sums[i / SIZES][i % SIZES]);
  return finish();
}
