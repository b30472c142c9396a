#include "runtime/admission.h"

#include <string.h>

enum {
  /* Lengths within this factor are about the same. */
  ALIKE = 4,
  /* Shorter times are mostly noise. */
  SHORTEST_NS = 500000,
  /* Each run of a program that outlasts its usual time doubles the next one's wait, up to this. */
  MOST_DOUBLINGS = 5,
  /* So many of the longest waiting keep their devices from being taken one at a time. */
  RESERVATIONS = 8,
};

typedef struct {
  const nxs_run *run[RESERVATIONS];
  int count;
} reservations;

static uint64_t expected_ns(const nxs_run *run) {
  uint64_t ns = atomic_load(run->executable->usual_ns);
  return ns > SHORTEST_NS ? ns : SHORTEST_NS;
}

static bool share_a_device(const nxs_run *a, const nxs_run *b) {
  return nxs_share_a_device(&a->devices, &b->devices);
}

static bool are_alike(uint64_t a_ns, uint64_t b_ns) {
  return a_ns <= ALIKE * b_ns && b_ns <= ALIKE * a_ns;
}

/* A run that takes longer than expected counts as that long, so an endless one soon blocks nothing.
 */
static bool must_wait(const nxs_admission *admission, const reservations *earlier,
                      const nxs_run *run, uint64_t now_ns) {
  if (atomic_load(&run->failure) != NXS_OK) return false;
  uint64_t own_ns = expected_ns(run), newest_ns = UINT64_MAX;
  int siblings = 0;
  for (const nxs_run *other = admission->started; other; other = other->next) {
    if (!share_a_device(run, other) || atomic_load(&other->call)) continue;
    uint64_t age_ns = now_ns - other->started_ns, other_ns = expected_ns(other);
    if (are_alike(own_ns, age_ns > other_ns ? age_ns : other_ns)) return true;
    if (other->executable != run->executable) continue;
    siblings++;
    if (age_ns < newest_ns) newest_ns = age_ns;
  }
  if (siblings && newest_ns <= ALIKE * own_ns << nxs_min(siblings - 1, MOST_DOUBLINGS)) return true;

  for (int i = 0; i < earlier->count; i++)
    if (share_a_device(run, earlier->run[i]) && are_alike(own_ns, expected_ns(earlier->run[i])) &&
        memcmp(&run->devices, &earlier->run[i]->devices, sizeof run->devices) != 0)
      return true;
  return false;
}

static void reserve(reservations *earlier, const nxs_run *run) {
  if (earlier->count < RESERVATIONS) earlier->run[earlier->count++] = run;
}

static void mark_started(nxs_admission *admission, nxs_run *run, uint64_t now_ns) {
  run->started_ns = now_ns;
  run->next = admission->started;
  admission->started = run;
}

bool nxs_admit(nxs_admission *admission, nxs_run *run, uint64_t now_ns) {
  for (int i = 0; i < run->executable->schedule.mesh.devices; i++) {
    int device = run->fibers[i].device;
    admission->load[device]++;
    nxs_add_device(&run->devices, device);
  }
  reservations earlier = {.count = 0};
  for (nxs_run *r = admission->first_waiting; r && earlier.count < RESERVATIONS; r = r->next)
    reserve(&earlier, r);

  if (!must_wait(admission, &earlier, run, now_ns)) {
    mark_started(admission, run, now_ns);
    return true;
  }
  *(admission->last_waiting ? &admission->last_waiting->next : &admission->first_waiting) = run;
  admission->last_waiting = run;
  return false;
}

void nxs_admit_waiting(nxs_admission *admission, uint64_t now_ns, void (*start)(nxs_run *)) {
  reservations earlier = {.count = 0};
  admission->last_waiting = NULL;
  for (nxs_run **place = &admission->first_waiting, *run; (run = *place);) {
    if (must_wait(admission, &earlier, run, now_ns)) {
      reserve(&earlier, run);
      admission->last_waiting = run;
      place = &run->next;
    } else {
      *place = run->next;
      mark_started(admission, run, now_ns);
      start(run);
    }
  }
}

void nxs_dismiss(nxs_admission *admission, nxs_run *run) {
  nxs_run **place = &admission->started;
  while (*place != run)
    place = &(*place)->next;
  *place = run->next;

  uint64_t busiest_ns = 0;
  for (int i = 0; i < run->executable->schedule.mesh.devices; i++) {
    admission->load[run->fibers[i].device]--;
    if (run->fibers[i].busy_ns > busiest_ns) busiest_ns = run->fibers[i].busy_ns;
  }
  if (atomic_load(&run->failure) == NXS_OK) atomic_store(run->executable->usual_ns, busiest_ns);
}

int nxs_least_loaded(const nxs_admission *admission, int count) {
  int best = 0;
  for (int device = 1; device < count && admission->load[best]; device++)
    if (admission->load[device] < admission->load[best]) best = device;
  return best;
}
