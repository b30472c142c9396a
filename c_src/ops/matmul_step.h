/* The step that multiplies matrices, over any loops and strides. */
#ifndef NXS_MATMUL_STEP_H
#define NXS_MATMUL_STEP_H

#include "schedule/step_kinds.h"

extern const nxs_step_kind nxs_matmul_step;

#endif
