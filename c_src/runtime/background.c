#include "runtime/background.h"

#include "base/clock.h"
#include "runtime/thread.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static enum { ABSENT, WORKING, LEAVING } state;
static pthread_t thread;
/* The soonest first. */
static nxs_job *jobs;

/* macOS only waits by the wall clock. If that jumps, a job is merely late. */
static void wait_for(uint64_t ns) {
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  ns += (uint64_t)until.tv_nsec;
  until.tv_sec += (time_t)(ns / 1000000000);
  until.tv_nsec = (long)(ns % 1000000000);
  pthread_cond_timedwait(&changed, &lock, &until);
}

static void *work(void *argument) {
  pthread_mutex_lock(&lock);
  while (jobs || state == WORKING) {
    nxs_job *job = jobs;
    uint64_t now = nxs_now_ns();
    if (!job) {
      pthread_cond_wait(&changed, &lock);
    } else if (state == WORKING && job->due_ns > now) {
      wait_for(job->due_ns - now);
    } else {
      jobs = job->next;
      pthread_mutex_unlock(&lock);
      job->perform(job);
      pthread_mutex_lock(&lock);
    }
  }
  pthread_mutex_unlock(&lock);
  return argument;
}

bool nxs_background_add(nxs_job *job) {
  pthread_mutex_lock(&lock);
  if (state == ABSENT && nxs_thread_start(&thread, "nx_shard_clean", work, NULL)) state = WORKING;
  bool taken = state == WORKING;
  if (taken) {
    nxs_job **place = &jobs;
    while (*place && (*place)->due_ns < job->due_ns)
      place = &(*place)->next;
    job->next = *place;
    *place = job;
  }
  pthread_mutex_unlock(&lock);
  pthread_cond_signal(&changed);
  return taken;
}

bool nxs_background_remove(nxs_job *job) {
  pthread_mutex_lock(&lock);
  nxs_job **place = &jobs;
  while (*place && *place != job)
    place = &(*place)->next;
  bool found = *place != NULL;
  if (found) *place = job->next;
  pthread_mutex_unlock(&lock);
  return found;
}

void nxs_background_stop(void) {
  pthread_mutex_lock(&lock);
  bool working = state == WORKING;
  if (working) state = LEAVING;
  pthread_mutex_unlock(&lock);
  if (!working) return;

  pthread_cond_signal(&changed);
  pthread_join(thread, NULL);
  pthread_mutex_lock(&lock);
  state = ABSENT;
  pthread_mutex_unlock(&lock);
}
