/* The function around a fused loop's body. */
#ifndef NXS_X86_LOOP_H
#define NXS_X86_LOOP_H

#include "jit/target.h"
#include "schedule/step_kinds.h"

typedef struct {
  const nxs_schedule *schedule;
  const char *constants;
  nxs_assembly a;
  /* The loop at hand. */
  const nxs_step *step;
  nxs_code *code;
  nxs_body body, packed;
} nxs_jit_state;

/* Whether there are registers for all the operands that move, and only indices move the rows that
 * are looked up. Going down columns needs both. */
bool nxs_can_go_down(const nxs_step *step);

/* Writes the bodies' constants, and returns where they start. */
int nxs_write_constants(nxs_jit_state *g);

/* Writes a nxs_code_fn. Returns where it starts, or 0 if the body has no room. */
int nxs_write_loop(nxs_jit_state *g, int constants, bool non_temporal);

#endif
