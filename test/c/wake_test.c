/* Starting a run must wake all its devices, whatever the timing. This builds its own copy of the
 * devices, with locks and signals that bring about the worst one. */
#define nxs_device_start own_start
#define nxs_device_stop_all own_stop_all
#define nxs_device_enqueue_run own_enqueue_run
#define nxs_device_wake own_wake
#define nxs_device_credit own_credit
#define nxs_devices_usage own_usage

#include "programs.h"

static int unlock_and_let_the_first_run(pthread_mutex_t *lock);
static int signal_if_there_is_work(pthread_cond_t *changed);

#define pthread_mutex_unlock unlock_and_let_the_first_run
#define pthread_cond_signal signal_if_there_is_work
#include "runtime/device.c" // NOLINT(bugprone-suspicious-include)
#undef pthread_mutex_unlock
#undef pthread_cond_signal

/* Two levels of the tree of wake-ups below the first few devices. */
enum { DEVICES = 24 };

static _Thread_local const nxs_run *starting;

/* The first device was awake anyway, and runs its fiber the moment that it is queued. */
static int unlock_and_let_the_first_run(pthread_mutex_t *lock) {
  bool queued = starting && lock == &devices[0].lock && devices[0].head;
  pthread_mutex_unlock(lock);
  if (!queued) return 0;
  pthread_cond_signal(&devices[0].changed);
  while (atomic_load(&starting->unfinished) == DEVICES)
    sched_yield();
  return 0;
}

/* A device that is woken too early is asleep again before anything else happens. */
static int signal_if_there_is_work(pthread_cond_t *changed) {
  for (device *d = devices; d < devices + DEVICES; d++)
    if (changed == &d->changed && (atomic_load(&d->has_queue) || atomic_load(&d->stopping)))
      pthread_cond_signal(changed);
  return 0;
}

static outcome ended;

static void on_end(nxs_run *run) {
  record_outcome(&ended, atomic_load(&run->failure));
}

static void a_device_that_starts_at_once_still_wakes_the_next(void) {
  static const nxs_device_listener listener = {on_end, NULL};
  nxs_executable *executable =
      compile(program("mesh %d\n%%0 = input : s32[]\n%%1 = view -1 0 %%0 : s32[%d/0]\nreturn %%1",
                      DEVICES, DEVICES));
  nxs_run *run = prepare(executable, INPUTS(&(int32_t){7}), 0);
  for (int id = 0; id < DEVICES; id++) {
    if (!nxs_device_start(id, &listener)) give_up("no threads", "");
    while (!atomic_load(&devices[id].asleep))
      sched_yield();
  }

  starting = run;
  nxs_device_enqueue_run(run);
  starting = NULL;
  CHECK(await(&ended) == NXS_OK);
  nxs_device_stop_all();
  for (int id = 0; id < DEVICES; id++)
    CHECK(((const int32_t *)nxs_run_result(run, 0)->data)[id] == 7);
  nxs_run_free(run);
  nxs_executable_free(executable);
}

int main(void) {
  RUN(a_device_that_starts_at_once_still_wakes_the_next);
  return finish();
}
