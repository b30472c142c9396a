#include "runtime/devices.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>

#include "base/clock.h"
#include "kernels/blas/blas.h"
#include "runtime/thread.h"

enum {
  /* How long a fiber may keep a device from others. */
  TURN_NS = 2000000,
  /* Waking a thread takes up to a hundred microseconds, so a wait of a few times that is spun. */
  SPIN_NS = 300000,
  /* If a yield takes this long, another thread wanted the core. */
  CROWDED_NS = 100000,
  /* A step gives way to steps this many times smaller, which bounds how deep they nest. */
  SMALLER = 4,
  /* About a turn's work. */
  TURN_WORK = 16000000,
};

typedef struct {
  alignas(2 * NXS_ALIGNMENT) pthread_mutex_t lock;
  pthread_cond_t changed;
  /* These change only under `lock`. */
  nxs_fiber *head, *tail;
  atomic_bool has_queue;
  atomic_bool stopping;
  /* Under `gate`: whether it takes new runs. */
  bool open;
  /* These two are under `lifecycle`. */
  bool started;
  pthread_t thread;
  /* Its thread's own: when the step under way may next give way at all, and when to a long step. */
  uint64_t undisturbed_until, repaid_at;
  atomic_uint_fast64_t runs, busy_ns;
} device;

static device devices[NXS_MAX_DEVICES];
static pthread_once_t once = PTHREAD_ONCE_INIT;
/* Held while threads start or stop, which may take long. */
static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
/* Held only briefly, so that a run is queued on all its devices or on none. */
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

static void initialise(void) {
  for (int i = 0; i < NXS_MAX_DEVICES; i++) {
    pthread_mutex_init(&devices[i].lock, NULL);
    pthread_cond_init(&devices[i].changed, NULL);
  }
}

static int fiber_count(const nxs_run *run) {
  return run->executable->schedule.mesh.devices;
}

/* Taking the lock means that the device either has yet to look at its queue, or is asleep. */
static void wake(device *d) {
  pthread_mutex_lock(&d->lock);
  pthread_mutex_unlock(&d->lock);
  pthread_cond_signal(&d->changed);
}

static void wake_all(const nxs_run *run) {
  for (int i = 0; i < fiber_count(run); i++)
    wake(&devices[run->fibers[i].device]);
}

static void enqueue(device *d, nxs_fiber *fiber) {
  pthread_mutex_lock(&d->lock);
  fiber->next = NULL;
  *(d->tail ? &d->tail->next : &d->head) = fiber;
  d->tail = fiber;
  atomic_store(&d->has_queue, true);
  pthread_mutex_unlock(&d->lock);
}

static bool can_advance(const device *d, const nxs_fiber *fiber, double most_work) {
  return (nxs_fiber_ready(fiber) || atomic_load(&d->stopping)) &&
         nxs_fiber_work(fiber) <= most_work;
}

static nxs_fiber *remove_ready(device *d, double most_work) {
  nxs_fiber *before = NULL, *fiber = d->head;
  while (fiber && !can_advance(d, fiber, most_work)) {
    before = fiber;
    fiber = fiber->next;
  }
  if (!fiber) return NULL;
  *(before ? &before->next : &d->head) = fiber->next;
  if (d->tail == fiber) d->tail = before;
  atomic_store(&d->has_queue, d->head != NULL);
  return fiber;
}

/* Sleeps until a fiber is ready. Returns NULL when the device is to stop. */
static nxs_fiber *next_fiber(device *d) {
  nxs_fiber *fiber;
  pthread_mutex_lock(&d->lock);
  while (!(fiber = remove_ready(d, INFINITY)) && !atomic_load(&d->stopping))
    pthread_cond_wait(&d->changed, &d->lock);
  pthread_mutex_unlock(&d->lock);
  return fiber;
}

/* Waits briefly for `fiber`, if there is one, and returns whether it is ready. Other work ends the
 * wait. Yielding lets a peer that shares this core get to the barrier. */
static bool spin(const device *d, const nxs_fiber *fiber) {
  for (uint64_t start = nxs_now_ns(), last = start; !fiber || !nxs_fiber_ready(fiber);
       sched_yield()) {
    uint64_t now = nxs_now_ns();
    if (atomic_load(&d->has_queue) || now - start > SPIN_NS || now - last > CROWDED_NS)
      return false;
    last = now;
  }
  return true;
}

/* In the middle of another fiber's step, which `most_work` then reflects, that fiber is waiting
 * too. */
static bool keeps_turn(const device *d, const nxs_fiber *fiber, double most_work, uint64_t start) {
  if (most_work == INFINITY && !atomic_load(&d->has_queue)) return true;
  return nxs_fiber_work(fiber) <= most_work && nxs_now_ns() - start < TURN_NS;
}

/* Advances the fiber until it ends, has to wait, comes to too large a step, or has had its turn. */
static nxs_progress take_turn(device *d, nxs_fiber *fiber, double most_work, uint64_t start) {
  nxs_progress progress;
  do {
    if (atomic_load(&d->stopping)) nxs_devices_cancel(fiber->run);
    progress = nxs_fiber_advance(fiber);
    if (progress == NXS_OPENED) wake_all(fiber->run);
  } while (progress != NXS_BLOCKED && progress != NXS_ENDED &&
           keeps_turn(d, fiber, most_work, start));
  return progress;
}

/* Ends the fiber, or puts it back in the queue. Returns whether it ended and its run goes on. */
static bool put_down(device *d, nxs_fiber *fiber, nxs_progress progress) {
  nxs_run *run = fiber->run;
  if (progress != NXS_ENDED) {
    enqueue(d, fiber);
    return false;
  }
  atomic_fetch_add(&d->runs, 1);
  if (atomic_fetch_sub(&run->unfinished, 1) > 1) return true;
  run->on_finish(run->context, atomic_load(&run->failure));
  return false;
}

/* Serves smaller steps in the middle of a large one, which is then owed as much time. Until it
 * has had that, only short steps may interrupt it. */
static void give_way(device *d, double most_work) {
  uint64_t start = nxs_now_ns();
  if (start < d->undisturbed_until) return;
  if (start < d->repaid_at && most_work > TURN_WORK) most_work = TURN_WORK;
  while (nxs_now_ns() - start < TURN_NS) {
    pthread_mutex_lock(&d->lock);
    nxs_fiber *fiber = remove_ready(d, most_work);
    pthread_mutex_unlock(&d->lock);
    if (!fiber) break;
    nxs_progress progress = take_turn(d, fiber, most_work, start);
    if (progress == NXS_BLOCKED) spin(d, fiber);
    put_down(d, fiber, progress);
  }
  uint64_t end = nxs_now_ns(), given = end - start;
  d->undisturbed_until = end + (given < TURN_NS ? given : TURN_NS) + CROWDED_NS;
  if (d->repaid_at < end + given) d->repaid_at = end + given;
}

static bool check_in_step(void *context) {
  const nxs_fiber *fiber = context;
  device *d = &devices[fiber->device];
  if (atomic_load(&d->has_queue)) give_way(d, nxs_fiber_work(fiber) / SMALLER);
  if (atomic_load(&d->stopping)) nxs_devices_cancel(fiber->run);
  return atomic_load(&fiber->run->failure) == NXS_OK;
}

static void *serve(void *argument) {
  device *d = argument;
  nxs_blas_prepare_thread();
  for (nxs_fiber *fiber; (fiber = next_fiber(d));) {
    nxs_progress progress;
    do {
      uint64_t start = nxs_now_ns();
      d->undisturbed_until = d->repaid_at = start + TURN_NS;
      progress = take_turn(d, fiber, INFINITY, start);
      atomic_fetch_add(&d->busy_ns, nxs_now_ns() - start);
    } while (progress == NXS_BLOCKED && spin(d, fiber));
    /* The caller's next run often follows at once. The device that replies leaves it a core. */
    if (put_down(d, fiber, progress)) spin(d, NULL);
  }
  return NULL;
}

static void set_open(device *d, bool open) {
  pthread_mutex_lock(&gate);
  d->open = open;
  pthread_mutex_unlock(&gate);
}

nxs_status nxs_devices_try_submit(nxs_run *run, void (*on_finish)(void *, nxs_status),
                                  void *context) {
  run->on_finish = on_finish;
  run->context = context;

  /* The run may be gone as soon as its last fiber is queued. */
  int count = fiber_count(run);
  device *chosen[NXS_MAX_DEVICES];
  bool open = true;
  pthread_mutex_lock(&gate);
  for (int i = 0; i < count; i++) {
    run->fibers[i].preemption =
        (nxs_preemption){.check = check_in_step, .context = &run->fibers[i]};
    chosen[i] = &devices[run->fibers[i].device];
    open &= chosen[i]->open;
  }
  for (int i = 0; i < count && open; i++)
    enqueue(chosen[i], &run->fibers[i]);
  pthread_mutex_unlock(&gate);

  for (int i = 0; i < count && open; i++)
    pthread_cond_signal(&chosen[i]->changed);
  return open ? NXS_OK : NXS_NO_THREAD;
}

nxs_status nxs_devices_submit(nxs_run *run, void (*on_finish)(void *, nxs_status), void *context) {
  if (nxs_devices_try_submit(run, on_finish, context) == NXS_OK) return NXS_OK;
  pthread_once(&once, initialise);
  pthread_mutex_lock(&lifecycle);
  for (int i = 0; i < fiber_count(run); i++) {
    device *d = &devices[run->fibers[i].device];
    d->started = d->started || nxs_thread_start(&d->thread, "nx_shard", serve, d);
    if (!d->started) break;
    set_open(d, true);
  }
  nxs_status status = nxs_devices_try_submit(run, on_finish, context);
  pthread_mutex_unlock(&lifecycle);
  return status;
}

uint64_t nxs_devices_run_here(nxs_run *run) {
  uint64_t start = nxs_now_ns();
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

  uint64_t elapsed = nxs_now_ns() - start;
  for (int i = 0; i < count; i++) {
    atomic_fetch_add(&devices[run->fibers[i].device].runs, 1);
    atomic_fetch_add(&devices[run->fibers[i].device].busy_ns, elapsed / (uint64_t)count);
  }
  return elapsed;
}

void nxs_devices_cancel(nxs_run *run) {
  pthread_once(&once, initialise);
  if (nxs_run_fail(run, NXS_CANCELLED)) wake_all(run);
}

nxs_status nxs_devices_answer(nxs_run *run, nxs_buffer *const *results, int count,
                              nxs_error *error) {
  device *asker = &devices[run->fibers[0].device];
  NXS_TRY(nxs_give_answer(run, results, count, error));
  wake(asker);
  return NXS_OK;
}

nxs_device_usage nxs_devices_usage(int id) {
  return (nxs_device_usage){atomic_load(&devices[id].runs), atomic_load(&devices[id].busy_ns)};
}

/* Without the lock, a device could pass over its blocked fibers, then see this and leave them. */
static void set_stopping(device *d, bool stopping) {
  pthread_mutex_lock(&d->lock);
  atomic_store(&d->stopping, stopping);
  pthread_mutex_unlock(&d->lock);
  pthread_cond_signal(&d->changed);
}

void nxs_devices_stop(void) {
  pthread_once(&once, initialise);
  pthread_mutex_lock(&lifecycle);
  for (device *d = devices; d < devices + NXS_MAX_DEVICES; d++)
    set_open(d, false);
  for (device *d = devices; d < devices + NXS_MAX_DEVICES; d++)
    set_stopping(d, true);
  for (device *d = devices; d < devices + NXS_MAX_DEVICES; d++) {
    if (d->started) pthread_join(d->thread, NULL);
    d->started = false;
    set_stopping(d, false);
  }
  pthread_mutex_unlock(&lifecycle);
}
