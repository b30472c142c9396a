/* How threads divide a step: as a grid, with some number of cuts along each parallel loop. */
#ifndef NXS_GRID_H
#define NXS_GRID_H

#include "schedule/step_kinds.h"

/* Of an element that a thread packs or reads again, for a kind that reuses its operands. */
#define NXS_MOVING_WORK 2.5

typedef struct {
  int cuts[NXS_MAX_LOOPS], grain[NXS_MAX_LOOPS];
  int threads;
  /* Of the busiest thread, in the units of a step's work. */
  double time;
} nxs_grid;

/* One cell. */
nxs_grid nxs_whole_grid(void);

/* The quickest grid of a device's box, on at most `threads`, that cuts only the first `rank` loops.
 * The step must have its work. */
nxs_grid nxs_best_grid(const nxs_mesh *mesh, const nxs_step *step, int rank, int threads);

/* Sets the time of a grid that has its cuts and grains. */
void nxs_time_grid(const nxs_mesh *mesh, const nxs_step *step, nxs_grid *grid);

/* The elements that an operand has in a box with these lengths. */
double nxs_elements_of(const nxs_step *step, const int64_t *length, const nxs_access *operand);

/* Whether a step's splits leave some devices much more than their share. */
bool nxs_is_badly_split(const nxs_mesh *mesh, const nxs_step *step);

#endif
