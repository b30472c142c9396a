/* The step that multiplies matrices, over any loops and strides. */
#ifndef NXS_MATMUL_STEP_H
#define NXS_MATMUL_STEP_H

#include "schedule/step_kinds.h"

#define NXS_MULTIPLY_ADD_WORK 0.25

extern const nxs_step_kind nxs_matmul_step;

#endif
