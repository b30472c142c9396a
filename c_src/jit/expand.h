/* From a fused loop's instructions to vector operations. */
#ifndef NXS_EXPAND_H
#define NXS_EXPAND_H

#include "jit/ir.h"
#include "schedule/step_kinds.h"

/* Fills in the body of a map or reduce, whose operands are reached as `code` says. */
void nxs_expand(const nxs_schedule *schedule, const char *constants, const nxs_step *step,
                const nxs_code *code, nxs_body *body);

/* Whether the operand is one of the program's `constants`, and a single element of 32 bits. If so,
 * writes it to `bits`. */
bool nxs_is_known(const nxs_schedule *schedule, const char *constants, const nxs_access *access,
                  void *bits);

/* Returns NXS_NO_VALUE for a function that kernels/vector_math.h lacks. */
int nxs_expand_elementary(nxs_body *b, nxs_function function, int x);

#endif
