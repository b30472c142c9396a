/* Devices that differ only in mesh axes that a step does not use have the same box of it. They can
 * divide one of its loops. */
#ifndef NXS_REPLICAS_H
#define NXS_REPLICAS_H

#include "schedule/step_kinds.h"

/* Picks among the first `rank` loops, or returns -1. */
int nxs_loop_to_divide(const nxs_mesh *mesh, const nxs_step *step, int rank);

/* Whether that keeps all the replicas busy, if there are any. */
bool nxs_divides_evenly(const nxs_mesh *mesh, const nxs_step *step, int rank);

#endif
