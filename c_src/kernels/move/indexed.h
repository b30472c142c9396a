/* Gathers and scatters. Operands from 2 on are indices. The nth of them says how far along the
 * nth NXS_FIXED loop the table starts. A device takes only those in its share of the loop. */
#ifndef NXS_INDEXED_H
#define NXS_INDEXED_H

#include "kernels/call.h"

static inline bool nxs_is_index(nxs_type type) {
  return type == NXS_S64 || type == NXS_S32 || type == NXS_U8;
}

/* Copies windows of operand 1 to operand 0. An index out of range is clamped. */
void nxs_run_gather(nxs_call *call);

/* Copies or adds operand 1 to windows of operand 0, in order. An index out of range is skipped. */
void nxs_run_scatter(nxs_call *call, nxs_function combiner);

#endif
