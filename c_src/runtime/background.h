/* A thread for what is too slow for the thread that needs it done, such as unmapping memory, and
 * for what is due later. It starts on first use, and sleeps while it has no chores. Thread-safe. */
#ifndef NXS_BACKGROUND_H
#define NXS_BACKGROUND_H

#include <stdbool.h>
#include <stdint.h>

typedef struct nxs_chore {
  /* It may free the chore, or add it again. */
  void (*perform)(struct nxs_chore *chore);
  /* By nxs_now_ns. */
  uint64_t due_ns;
  struct nxs_chore *next;
} nxs_chore;

/* Borrows the chore until it is performed. Returns false if there is no thread for that. */
bool nxs_janitor_add(nxs_chore *chore);

/* Takes a chore back. Returns false if it is too late for that. */
bool nxs_janitor_remove(nxs_chore *chore);

/* Performs every chore, due or not, and joins the thread. A later chore starts it again. */
void nxs_janitor_stop(void);

#endif
