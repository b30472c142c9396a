/* From a fused loop's instructions to vector operations. */
#ifndef NXS_EXPAND_H
#define NXS_EXPAND_H

#include "jit/ir.h"
#include "schedule/step_kinds.h"

/* Fills in the body of a map or reduce, whose operands are reached as `code` says. */
void nxs_expand(const nxs_step *step, const nxs_code *code, nxs_body *body);

/* Returns NXS_NO_VALUE for a function that kernels/vector_math.h lacks. */
int nxs_expand_elementary(nxs_body *b, nxs_function function, int x);

#endif
