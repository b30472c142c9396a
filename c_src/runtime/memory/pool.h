/* Memory for tensors and arenas. Writing to fresh pages is several times slower than writing to
 * used ones, so large blocks are kept for reuse, up to a limit and for a few seconds. Thread-safe.
 */
#ifndef NXS_POOL_H
#define NXS_POOL_H

#include <stddef.h>

typedef struct {
  size_t live, pooled, peak;
} nxs_memory;

/* Returns uninitialised memory, or NULL. From 4 KiB on, it is aligned to NXS_ALIGNMENT. */
void *nxs_pool_take(size_t bytes);

/* `bytes` is what was asked for. Accepts NULL. Leaves slow work to the background thread. */
void nxs_pool_give(void *block, size_t bytes);

/* Returns kept blocks to the system, oldest first, until at most `bytes` remain. */
void nxs_pool_trim(size_t bytes);

/* Adds to the live bytes, or takes away, memory that came from elsewhere. */
void nxs_pool_count(size_t bytes);
void nxs_pool_uncount(size_t bytes);

/* Takes no lock. */
size_t nxs_pool_live(void);

nxs_memory nxs_pool_usage(void);

#endif
