/* A second body for a map whose operands are all integers of one or of two bytes. Its lanes are as
 * narrow as they are, so a vector holds two or four times as many. */
#ifndef NXS_PACKED_H
#define NXS_PACKED_H

#include "jit/ir.h"
#include "schedule/step_kinds.h"

/* Returns the bytes of a lane, or 0 if the step needs wider ones. `constants` are the program's. */
int nxs_expand_packed(const nxs_schedule *schedule, const char *constants, const nxs_step *step,
                      const nxs_code *code, nxs_body *body);

#endif
