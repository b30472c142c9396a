/* The interpreter's lookups, for what JIT code leaves to it. */
#ifndef NXS_LOOKUP_H
#define NXS_LOOKUP_H

#include "kernels/call.h"

typedef struct {
  const nxs_operand *operand;
  const nxs_isa *isa;
  /* Where the current chunk starts in the first place. */
  int64_t offset;
} nxs_table;

/* They take indices of so many bits, an s32 for each lane that is its distance from the start of
 * the chunk, and the nxs_table. */
NXS_ARRAY_FN(nxs_look_up_32);
NXS_ARRAY_FN(nxs_look_up_64);

#endif
