/* A second body for a map whose arrays are all integers of one or two bytes. Its lanes are that
 * narrow too, so a vector holds two or four times as many. */
#ifndef NXS_PACKED_H
#define NXS_PACKED_H

#include "jit/ir.h"
#include "schedule/step_kinds.h"

/* Returns the bytes of a lane, or 0 if the step needs wider ones. `constants` are the program's. */
int nxs_expand_packed(const nxs_schedule *schedule, const char *constants, const nxs_step *step,
                      const nxs_code *code, nxs_body *body);

#endif
