/* The sizes of this CPU's caches, which blocks and tiles follow. */
#ifndef NXS_CACHES_H
#define NXS_CACHES_H

#include <stdint.h>

/* Tiles and blocks are sized for a second cache of this size, and scaled to the real one. */
enum { NXS_USUAL_CACHE_BYTES = 512 << 10 };

/* Each is within the range that blocking makes sense for, and a usual size if the system is silent.
 */
int64_t nxs_second_cache_bytes(void);
int64_t nxs_last_cache_bytes(void);

#endif
