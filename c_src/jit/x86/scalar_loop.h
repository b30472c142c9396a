/* Machine code for an innermost `while` that has only scalar steps. It makes the calls that the
 * interpreter would make, without looking anything up. */
#ifndef NXS_SCALAR_LOOP_H
#define NXS_SCALAR_LOOP_H

#include "jit/x86/encoder.h"
#include "schedule/step_kinds.h"

/* Whether the step `head` is the first one inside such a loop. */
bool nxs_heads_scalar_loop(const nxs_schedule *schedule, int head);

/* Writes a nxs_scalar_loop_fn, and returns where it starts. */
int nxs_write_scalar_loop(nxs_assembly *a, const nxs_schedule *schedule, int head);

#endif
