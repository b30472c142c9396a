#include "runtime/offers.h"

#include <sched.h>

#include "base/clock.h"

enum {
  BETWEEN_NS = 500000,
  /* An offer lasts at most so many tenths of the time before it, which page faults can stretch.
   * Work that has gone on for a while can spare more. */
  EARLY_TENTHS = 2,
  LATER_TENTHS = 6,
  A_WHILE_NS = 4000000,
  /* A thread that takes the core keeps it for at least this long. */
  TAKEN_NS = 1000,
  /* Linux passes over a thread that has just yielded, until the others have caught up with it. If
   * that ended an offer, a scheduler would get through one yield in each. */
  PASSED_OVER = 2,
  /* A thread with real work that comes again within this time is likely to stay. */
  LATELY_NS = 20000000,
};

/* What a yield takes by itself differs tenfold between systems. */
static bool was_taken(nxs_offers *offers, uint64_t yield_ns) {
  if (!offers->quickest_yield_ns || yield_ns < offers->quickest_yield_ns)
    offers->quickest_yield_ns = yield_ns;
  return yield_ns > 2 * offers->quickest_yield_ns + TAKEN_NS;
}

/* Against a thread that keeps taking the core for long, a device keeps it nearly as long. Were that
 * any longer, two devices on one core would outbid each other. */
static uint64_t time_to_keep(nxs_offers *offers, uint64_t yield_ns, uint64_t now_ns) {
  if (yield_ns < NXS_CROWDED_NS) return BETWEEN_NS;
  bool again = now_ns - yield_ns - offers->crowded_at < LATELY_NS;
  uint64_t kept_ns = yield_ns - yield_ns / 8;
  offers->crowded_at = now_ns;
  return again && kept_ns > BETWEEN_NS ? kept_ns : BETWEEN_NS;
}

void nxs_offer_core(nxs_offers *offers, const atomic_uint *arrivals) {
  uint64_t start = nxs_now_ns(), last = start, yield_ns;
  if (start < offers->next_at) return;
  uint64_t tenths = start - offers->busy_since < A_WHILE_NS ? EARLY_TENTHS : LATER_TENTHS;
  uint64_t most_ns = (start - offers->next_at + BETWEEN_NS) * tenths / 10;
  unsigned known = atomic_load(arrivals);
  int tries = offers->was_wanted ? 1 + PASSED_OVER : 1;
  offers->was_wanted = false;
  do {
    sched_yield();
    yield_ns = nxs_now_ns() - last;
    last += yield_ns;
    bool taken = was_taken(offers, yield_ns);
    offers->was_wanted |= taken;
    tries = taken ? 1 + PASSED_OVER : tries - 1;
  } while (tries && yield_ns < NXS_CROWDED_NS && last - start < most_ns &&
           atomic_load(arrivals) == known);
  offers->next_at = last + time_to_keep(offers, yield_ns, last);
}

void nxs_put_off_offer(nxs_offers *offers, uint64_t now_ns) {
  if (offers->next_at < now_ns) offers->next_at = now_ns + BETWEEN_NS / 2;
}
