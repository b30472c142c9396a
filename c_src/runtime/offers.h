/* An idle scheduler of the VM yields a hundred times before it looks at its timers, and each would
 * lose it the core for a whole time slice. So a busy device offers its core now and then, and keeps
 * doing so while another thread takes it only briefly. One with real work gets just its share. */
#ifndef NXS_OFFERS_H
#define NXS_OFFERS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* If a yield takes this long, a thread with real work has had the core. */
enum { NXS_CROWDED_NS = 100000 };

/* One thread's own. It starts as zeros, and with nxs_put_off_offer. */
typedef struct {
  /* When the work at hand began, which its owner sets. */
  uint64_t busy_since;
  uint64_t next_at, crowded_at, quickest_yield_ns;
  bool was_wanted;
} nxs_offers;

/* Does nothing until the next one is due. It ends early if `arrivals` changes, since the thread
 * that took the core may have brought work. */
void nxs_offer_core(nxs_offers *offers, const atomic_uint *arrivals);

/* For a thread that has just waited, and so owes no offer yet. */
void nxs_put_off_offer(nxs_offers *offers, uint64_t now_ns);

#endif
