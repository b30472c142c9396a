#include "runtime/devices.h"

#include <pthread.h>

#include "base/clock.h"
#include "runtime/admission.h"
#include "runtime/background.h"

/* While runs wait, time alone may bring their turn. */
enum { REVIEW_NS = 5000000 };
/* A run with less work is taken to last this long, since reading the clock would be much of it. */
enum { WORTH_TIMING_NS = 250 };

/* Held while threads start or stop, which may take long. */
static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
/* Held only briefly, for the rest. A run is queued on all its devices or on none. */
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static bool takes_runs[NXS_MAX_DEVICES], review_is_planned;
static nxs_admission admission;

static int fiber_count(const nxs_run *run) {
  return run->executable->schedule.mesh.devices;
}

static void review_when_due(nxs_job *job);

/* With no background thread, runs still start as others end. */
static void plan_review(void) {
  static nxs_job job = {.perform = review_when_due};
  if (review_is_planned || !admission.first_waiting) return;
  job.due_ns = nxs_now_ns() + REVIEW_NS;
  review_is_planned = nxs_background_add(&job);
}

static void start_waiting(void) {
  if (admission.first_waiting) nxs_admit_waiting(&admission, nxs_now_ns(), nxs_device_enqueue_run);
  plan_review();
}

static void review_when_due(nxs_job *job NXS_UNUSED) {
  pthread_mutex_lock(&gate);
  review_is_planned = false;
  start_waiting();
  pthread_mutex_unlock(&gate);
}

static void review(void) {
  pthread_mutex_lock(&gate);
  start_waiting();
  pthread_mutex_unlock(&gate);
}

static void finish(nxs_run *run) {
  pthread_mutex_lock(&gate);
  nxs_dismiss(&admission, run);
  start_waiting();
  pthread_mutex_unlock(&gate);
  run->on_finish(run->context, atomic_load(&run->failure));
}

int nxs_devices_least_loaded(int count) {
  pthread_mutex_lock(&gate);
  int device = nxs_least_loaded(&admission, count);
  pthread_mutex_unlock(&gate);
  return device;
}

bool nxs_devices_are_idle(const nxs_run *run) {
  int load = 0;
  pthread_mutex_lock(&gate);
  for (int i = 0; i < fiber_count(run); i++)
    load += admission.load[run->fibers[i].device];
  pthread_mutex_unlock(&gate);
  return !load;
}

nxs_status nxs_devices_try_submit(nxs_run *run, void (*on_finish)(void *, nxs_status),
                                  void *context) {
  run->on_finish = on_finish;
  run->context = context;
  bool open = true;
  pthread_mutex_lock(&gate);
  for (int i = 0; i < fiber_count(run); i++)
    open &= takes_runs[run->fibers[i].device];
  if (open && nxs_admit(&admission, run, nxs_now_ns())) nxs_device_enqueue_run(run);
  plan_review();
  pthread_mutex_unlock(&gate);
  return open ? NXS_OK : NXS_NO_THREAD;
}

nxs_status nxs_devices_submit(nxs_run *run, void (*on_finish)(void *, nxs_status), void *context) {
  static const nxs_device_listener listener = {finish, review};
  if (nxs_devices_try_submit(run, on_finish, context) == NXS_OK) return NXS_OK;
  pthread_mutex_lock(&lifecycle);
  for (int i = 0; i < fiber_count(run); i++) {
    int id = run->fibers[i].device;
    if (!nxs_device_start(id, &listener)) break;
    pthread_mutex_lock(&gate);
    takes_runs[id] = true;
    pthread_mutex_unlock(&gate);
  }
  nxs_status status = nxs_devices_try_submit(run, on_finish, context);
  pthread_mutex_unlock(&lifecycle);
  return status;
}

uint64_t nxs_devices_run_here(nxs_run *run) {
  uint64_t guess = atomic_load(run->executable->usual_ns);
  uint64_t start = guess < WORTH_TIMING_NS ? 0 : nxs_now_ns();
  int count = fiber_count(run);
  /* Each pass takes every fiber to the next barrier, or to the end. */
  for (int ended = 0; ended < count;) {
    ended = 0;
    for (int i = 0; i < count; i++) {
      nxs_progress progress;
      do {
        progress = nxs_fiber_advance(&run->fibers[i]);
      } while (progress == NXS_ADVANCED);
      ended += progress == NXS_ENDED;
    }
  }

  uint64_t elapsed = start ? nxs_now_ns() - start : WORTH_TIMING_NS;
  for (int i = 0; i < count; i++)
    nxs_device_credit(run->fibers[i].device, elapsed / (uint64_t)count);
  return elapsed;
}

/* One that waits to start ends at the next review. */
void nxs_devices_cancel(nxs_run *run) {
  if (!nxs_run_fail(run, NXS_CANCELLED)) return;
  for (int i = 0; i < fiber_count(run); i++)
    nxs_device_wake(run->fibers[i].device);
}

nxs_status nxs_devices_answer(nxs_run *run, nxs_buffer *const *results, int count,
                              nxs_error *error) {
  int asker = run->fibers[0].device;
  NXS_TRY(nxs_give_answer(run, results, count, error));
  nxs_device_wake(asker);
  return NXS_OK;
}

void nxs_devices_stop(void) {
  pthread_mutex_lock(&lifecycle);
  pthread_mutex_lock(&gate);
  for (int device = 0; device < NXS_MAX_DEVICES; device++)
    takes_runs[device] = false;
  for (nxs_run *run = admission.first_waiting; run; run = run->next)
    nxs_run_fail(run, NXS_CANCELLED);
  start_waiting();
  pthread_mutex_unlock(&gate);
  nxs_device_stop_all();
  pthread_mutex_unlock(&lifecycle);
}
