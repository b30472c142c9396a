/* The kernels that only move elements. */
#ifndef NXS_COPY_H
#define NXS_COPY_H

#include "kernels/call.h"

/* Copies operand 1 to operand 0. */
void nxs_run_copy(nxs_call *call);

/* In the next two, operands from 2 on are s64 indices. The nth of them says how far along the nth
 * NXS_FIXED loop the indexed operand starts. A device takes only those in its share of the loop. */

/* Copies windows of operand 1 to operand 0. An index out of range is clamped. */
void nxs_run_gather(nxs_call *call);

/* Copies or adds operand 1 to windows of operand 0, in order. An index out of range is skipped. */
void nxs_run_scatter(nxs_call *call, nxs_function combiner);

#endif
