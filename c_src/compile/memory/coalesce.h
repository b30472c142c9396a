/* Two storages become one when they are never needed at once, or when a step is done with each
 * element of the first before it writes that of the second. This is the one way in which a value
 * takes over another's storage. The passes that use it only differ in the pairs that they pick. */
#ifndef NXS_COALESCE_H
#define NXS_COALESCE_H

#include "base/status.h"
#include "schedule/step_kinds.h"

typedef struct {
  nxs_schedule *schedule;
  /* By storage, one that it was merged into, or itself. */
  int *parent;
} nxs_coalescer;

nxs_status nxs_begin_coalescing(nxs_coalescer *c, nxs_schedule *schedule, nxs_heap *heap);

/* The storage that an access reaches, after the merges so far. */
nxs_storage *nxs_coalesced(const nxs_coalescer *c, const nxs_access *access);

static inline int nxs_storage_index(const nxs_coalescer *c, const nxs_storage *storage) {
  return (int)(storage - c->schedule->storages.at);
}

/* Whether the step copies all of one storage to all of another, in order. */
bool nxs_is_whole_copy(const nxs_coalescer *c, const nxs_step *step);

/* The instruction of a fused loop that has this access, which must be one. */
int nxs_instruction_of(const nxs_step *step, int access);

/* Whether the step can write `written` over `read`. */
bool nxs_can_overwrite(const nxs_coalescer *c, const nxs_step *step, const nxs_storage *read,
                       const nxs_storage *written);

/* `kept` gets the uses and the lifetime of both. */
void nxs_coalesce(const nxs_coalescer *c, nxs_storage *kept, nxs_storage *merged);

/* Points every access at the storage that it now reaches. */
void nxs_end_coalescing(const nxs_coalescer *c);

#endif
