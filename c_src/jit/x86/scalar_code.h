/* Machine code for consecutive light steps of a loop. If the loop has no others, all of it is one
 * piece of code, with its inner loops and branches. */
#ifndef NXS_SCALAR_CODE_H
#define NXS_SCALAR_CODE_H

#include "jit/x86/encoder.h"
#include "schedule/step_kinds.h"

/* Writes as many steps from `first` on as it can, up to `limit`, and returns the step after them.
 * Sets `entries[i]` to where a nxs_scalar_code starts, for each step that a run may come in at. */
int nxs_write_scalar_code(nxs_assembly *a, const nxs_schedule *schedule, int first, int limit,
                          int *entries);

#endif
