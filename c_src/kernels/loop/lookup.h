/* The lookups of a fused loop that JIT code does not do. */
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

/* Copies the rows that the operand `table` picks, in a chunk of the call's last two loops that
 * starts at `index`, end to end. */
void nxs_gather_rows(const nxs_call *call, int table, const int64_t *index, char *to, int64_t rows,
                     int64_t columns);

#endif
