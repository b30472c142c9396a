/* Loads that pick a map's bytes out of pixels, and widen them, with two shuffles. The first gives
 * each 16 bytes of the vector the words that its lanes need, and the second moves their bytes. */
#ifndef NXS_PIXELS_H
#define NXS_PIXELS_H

#include "jit/ir.h"
#include "schedule/step_kinds.h"

typedef struct {
  uint32_t words[NXS_WIDEST_VECTOR / 4];
  uint8_t bytes[NXS_WIDEST_VECTOR];
} nxs_shuffles;

/* Sets the code's `picks` and `channels` for the operands that its bodies can load so. */
void nxs_choose_picks(const nxs_schedule *schedule, const nxs_step *step, const nxs_body *body,
                      const nxs_body *packed, nxs_code *code);

/* Where a round's vector is loaded from, in bytes from the round's first pixel. */
int nxs_picked_from(const nxs_code *code, int64_t operand, int lanes, int vector);

/* `packed_width` is the code's or 0. Returns false if the bytes lie too far apart. */
bool nxs_plan_shuffles(const nxs_code *code, int64_t operand, int vector_bytes, int packed_width,
                       int vector, nxs_shuffles *out);

#endif
