#include "runtime/device.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>

#include "base/clock.h"
#include "kernels/blas/blas.h"
#include "runtime/offers.h"
#include "runtime/pinning.h"
#include "runtime/thread.h"

enum {
  /* How long a fiber may keep a device from others. */
  TURN_NS = 2000000,
  /* Waking a thread takes up to a hundred microseconds, so a wait of a few times that is spun. */
  SPIN_NS = 300000,
  STEPS_BETWEEN_OFFERS = 32,
  WOKEN_BY_EACH = 4,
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
  atomic_uint enqueued;
  atomic_bool has_queue, stopping, asleep;
  bool started;
  pthread_t thread;
  const nxs_device_listener *listener;
  /* Its thread's own: when the step under way may next give way at all, and when to a long step. */
  alignas(NXS_ALIGNMENT) uint64_t undisturbed_until;
  uint64_t repaid_at;
  nxs_offers offers;
  bool calls_follow_closely;
  atomic_uint_fast64_t runs, busy_ns;
} device;

static device devices[NXS_MAX_DEVICES];

static int fiber_count(const nxs_run *run) {
  return run->executable->schedule.mesh.devices;
}

/* A device says that it sleeps before its last look at the queue. Taking the lock then means that
 * it has yet to look, or is waiting. */
static void wake(device *d) {
  if (!atomic_load(&d->asleep)) return;
  pthread_mutex_lock(&d->lock);
  pthread_mutex_unlock(&d->lock);
  pthread_cond_signal(&d->changed);
}

/* A fiber that is spun on needs no waking, so as a rule a barrier opens with one store. */
static void wake_released(const nxs_fiber *fiber) {
  const nxs_run *run = fiber->run;
  if (!atomic_load(&run->queued)) return;
  for (int i = 0; i < fiber_count(run); i++)
    if (nxs_fiber_releases(fiber, i)) wake(&devices[run->fibers[i].device]);
}

/* Each wake-up takes some microseconds, so those of a new run spread as a tree. */
static void wake_next(const nxs_fiber *fiber) {
  int first = WOKEN_BY_EACH * (fiber->position + 1);
  for (int i = first; i < first + WOKEN_BY_EACH && i < fiber_count(fiber->run); i++)
    wake(&devices[fiber->run->fibers[i].device]);
}

static void cancel_if_stopping(const device *d, const nxs_fiber *fiber) {
  if (atomic_load(&d->stopping) && nxs_run_fail(fiber->run, NXS_CANCELLED)) wake_released(fiber);
}

static void enqueue(device *d, nxs_fiber *fiber) {
  atomic_fetch_add(&fiber->run->queued, 1);
  pthread_mutex_lock(&d->lock);
  fiber->next = NULL;
  *(d->tail ? &d->tail->next : &d->head) = fiber;
  d->tail = fiber;
  atomic_store(&d->has_queue, true);
  atomic_fetch_add(&d->enqueued, 1);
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
  atomic_fetch_sub(&fiber->run->queued, 1);
  return fiber;
}

/* Sleeps until a fiber is ready. Returns NULL when the device is to stop. */
static nxs_fiber *next_fiber(device *d) {
  nxs_fiber *fiber;
  pthread_mutex_lock(&d->lock);
  atomic_store(&d->asleep, true);
  while (!(fiber = remove_ready(d, INFINITY)) && !atomic_load(&d->stopping))
    pthread_cond_wait(&d->changed, &d->lock);
  atomic_store(&d->asleep, false);
  pthread_mutex_unlock(&d->lock);
  return fiber;
}

static bool has_other_work(device *d) {
  if (!atomic_load(&d->has_queue)) return false;
  pthread_mutex_lock(&d->lock);
  const nxs_fiber *fiber = d->head;
  while (fiber && !can_advance(d, fiber, INFINITY))
    fiber = fiber->next;
  pthread_mutex_unlock(&d->lock);
  return fiber != NULL;
}

/* Waits briefly for `fiber`, if there is one, and returns whether it is ready. Other work ends the
 * wait. Yielding lets a peer that shares this core get to the barrier. */
static bool spin(device *d, const nxs_fiber *fiber) {
  for (uint64_t start = nxs_now_ns(), last = start; !fiber || !nxs_fiber_ready(fiber);
       sched_yield()) {
    uint64_t now = nxs_now_ns();
    if (has_other_work(d) || now - start > SPIN_NS || now - last > NXS_CROWDED_NS) return false;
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
  uint64_t begun = most_work == INFINITY ? start : nxs_now_ns();
  if (!fiber->busy_ns) wake_next(fiber);
  if (fiber->position == 0 && nxs_run_begin(fiber->run)) wake_released(fiber);
  nxs_progress progress;
  unsigned steps = 0;
  do {
    cancel_if_stopping(d, fiber);
    progress = nxs_fiber_advance(fiber);
    if (progress == NXS_OPENED) wake_released(fiber);
    if (++steps % STEPS_BETWEEN_OFFERS == 0) nxs_offer_core(&d->offers, &d->enqueued);
  } while (progress != NXS_BLOCKED && progress != NXS_ENDED &&
           keeps_turn(d, fiber, most_work, start));

  uint64_t taken = nxs_now_ns() - begun;
  fiber->busy_ns += taken;
  if (most_work == INFINITY) atomic_fetch_add(&d->busy_ns, taken);
  return progress;
}

/* Ends the fiber, or puts it back in the queue. Returns whether it ended and its run goes on. */
static bool put_down(device *d, nxs_fiber *fiber, nxs_progress progress) {
  nxs_run *run = fiber->run;
  if (progress != NXS_ENDED) {
    enqueue(d, fiber);
    if (progress == NXS_BLOCKED && fiber->awaited == &run->answered) d->listener->on_pause();
    return false;
  }
  atomic_fetch_add(&d->runs, 1);
  if (atomic_fetch_sub(&run->unfinished, 1) > 1) return true;
  d->listener->on_end(run);
  return false;
}

/* Serves smaller steps in the middle of a large one, which is then owed as much time. Until it
 * has had that, only short steps may interrupt it. */
static void give_way(device *d, double most_work) {
  uint64_t start = nxs_now_ns();
  if (start < d->undisturbed_until) return;
  if (start < d->repaid_at && most_work > TURN_WORK) most_work = TURN_WORK;
  uint64_t busy_since = d->offers.busy_since;
  d->offers.busy_since = start;
  while (nxs_now_ns() - start < TURN_NS) {
    pthread_mutex_lock(&d->lock);
    nxs_fiber *fiber = remove_ready(d, most_work);
    pthread_mutex_unlock(&d->lock);
    if (!fiber) break;
    nxs_progress progress = take_turn(d, fiber, most_work, start);
    if (progress == NXS_BLOCKED) spin(d, fiber);
    put_down(d, fiber, progress);
  }
  d->offers.busy_since = busy_since;
  uint64_t end = nxs_now_ns(), given = end - start;
  d->undisturbed_until = end + (given < TURN_NS ? given : TURN_NS) + NXS_CROWDED_NS;
  if (d->repaid_at < end + given) d->repaid_at = end + given;
}

static bool check_in_step(void *context) {
  const nxs_fiber *fiber = context;
  device *d = &devices[fiber->device];
  if (atomic_load(&d->has_queue)) give_way(d, nxs_fiber_work(fiber) / SMALLER);
  cancel_if_stopping(d, fiber);
  nxs_offer_core(&d->offers, &d->enqueued);
  return atomic_load(&fiber->run->failure) == NXS_OK;
}

/* A device waits awake for the next run only if the last one came that soon, so sparse calls cost
 * no idle spinning. The device that replies leaves its core to the caller. */
static void *serve(void *argument) {
  device *d = argument;
  nxs_blas_prepare_thread();
  uint64_t idle_since = 0;
  for (nxs_fiber *fiber; (fiber = next_fiber(d));) {
    uint64_t start = nxs_now_ns();
    if (!fiber->busy_ns) d->calls_follow_closely = start - idle_since < SPIN_NS;
    d->offers.busy_since = start - fiber->busy_ns;
    nxs_progress progress;
    do {
      start = nxs_now_ns();
      d->undisturbed_until = d->repaid_at = start + TURN_NS;
      nxs_put_off_offer(&d->offers, start);
      progress = take_turn(d, fiber, INFINITY, start);
    } while (progress == NXS_BLOCKED && spin(d, fiber));

    bool others_go_on = put_down(d, fiber, progress);
    if (progress != NXS_ENDED) continue;
    idle_since = nxs_now_ns();
    if (others_go_on && (d->calls_follow_closely || atomic_load(&d->has_queue))) spin(d, NULL);
  }
  return NULL;
}

bool nxs_device_start(int id, const nxs_device_listener *listener) {
  device *d = &devices[id];
  if (d->started) return true;
  if (!d->listener) {
    pthread_mutex_init(&d->lock, NULL);
    pthread_cond_init(&d->changed, NULL);
    d->listener = listener;
  }
  d->started = nxs_thread_start(&d->thread, "nx_shard", serve, d);
  if (d->started) nxs_pin_device(d->thread, id);
  return d->started;
}

void nxs_device_enqueue_run(nxs_run *run) {
  int count = fiber_count(run);
  device *chosen[NXS_MAX_DEVICES];
  for (int i = 0; i < count; i++) {
    nxs_fiber *fiber = &run->fibers[i];
    fiber->preemption = (nxs_preemption){.check = check_in_step, .context = fiber};
    if (i > 0 && !run->arena) fiber->awaited = &run->allocated;
    chosen[i] = &devices[fiber->device];
  }
  /* Backwards, so that a fiber is queued before the one that wakes it can run. */
  for (int i = count; i-- > 0;)
    enqueue(chosen[i], &run->fibers[i]);
  for (int i = 0; i < count && i < WOKEN_BY_EACH; i++)
    wake(chosen[i]);
}

void nxs_device_wake(int id) {
  wake(&devices[id]);
}

void nxs_device_credit(int id, uint64_t busy_ns) {
  atomic_fetch_add(&devices[id].runs, 1);
  atomic_fetch_add(&devices[id].busy_ns, busy_ns);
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

void nxs_device_stop_all(void) {
  for (device *d = devices; d < devices + NXS_MAX_DEVICES; d++)
    if (d->started) set_stopping(d, true);
  for (device *d = devices; d < devices + NXS_MAX_DEVICES; d++) {
    if (!d->started) continue;
    pthread_join(d->thread, NULL);
    d->started = false;
    set_stopping(d, false);
  }
}
