/* Finds the weights of a matmul: an input that it reads as one matrix. */
#ifndef NXS_MATMUL_PLAN_H
#define NXS_MATMUL_PLAN_H

#include "kernels/matmul/contraction.h"
#include "schedule/schedule.h"

/* Fills in all but `halves`. */
nxs_matmul_plan nxs_plan_matmul(const nxs_schedule *schedule, const nxs_step *step);

#endif
