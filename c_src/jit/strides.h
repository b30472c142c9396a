/* Loads of elements that lie a few apart, or backward. Several vectors are loaded from such places
 * that each wanted element is in a lane of its own. They are blended, and one shuffle then puts the
 * lanes in order. */
#ifndef NXS_STRIDES_H
#define NXS_STRIDES_H

#include "schedule/step_kinds.h"

enum { NXS_LONGEST_STRIDE = 6 };

/* It lies among the code's constants. */
typedef struct {
  /* For each word of the result, the one that it takes from the blend. */
  uint32_t order[NXS_WIDEST_VECTOR / 4];
  /* For each load: the words that it gives, and where it starts, in elements from the first. */
  uint16_t words[NXS_LONGEST_STRIDE];
  int16_t start[NXS_LONGEST_STRIDE];
} nxs_blend;

/* It has a load for each unit of the stride. Returns false if there is no such blend. */
bool nxs_plan_blend(int64_t stride, int width, int lanes, int vector_bytes, nxs_blend *out);

/* Sets the code's `strides` for the operands that it can load so. */
void nxs_choose_strides(const nxs_schedule *schedule, const nxs_step *step, nxs_code *code);

#endif
