#include "ops/matmul_step.h"

#include <math.h>

#include "kernels/matmul/dot.h"
#include "kernels/matmul/winograd.h"

/* A tile needs this many results to repay the packing. */
#define TILE_VOLUME 65536.0
#define NARROWEST_PACKING 48.0
#define ROWS_FOR_PACKED 96.0

/* Each task reads the whole of the operand that the loop does not cut. */
enum { NARROWEST_TASK = 160 };

static nxs_type type_of(const nxs_schedule *schedule, const nxs_step *step) {
  return nxs_accessed(schedule, step->access)->type;
}

static double work(const nxs_schedule *schedule, const nxs_step *step) {
  return nxs_is_integer(type_of(schedule, step)) ? 2 * NXS_MULTIPLY_ADD_WORK
                                                 : NXS_MULTIPLY_ADD_WORK;
}

static void run(nxs_call *call, const nxs_step *step) {
  nxs_run_dot(call, step->parameters);
}

static int64_t scratch_bytes(const nxs_schedule *schedule, const nxs_step *step) {
  return nxs_dot_scratch(step->parameters, nxs_step_volume(step, 0), step->rank,
                         type_of(schedule, step));
}

static bool may_block(const nxs_step *step) {
  return ((const nxs_matmul_plan *)step->parameters)->may_use_blas;
}

/* The elements of the operand that does not move with the loop. */
static double untouched(const nxs_step *step, int loop) {
  for (int a = 1; a < 3; a++)
    if (!step->access[a].stride[loop]) return nxs_reach(step, &step->access[a], 0);
  return 0;
}

static int64_t most_tasks(const nxs_mesh *mesh, const nxs_step *step, int loop, int64_t length) {
  /* Cutting the rows packs the other operand again, which only a small one can bear. */
  double again = untouched(step, loop) * NXS_MOST_TASKS * mesh->devices;
  if (again * NARROWEST_TASK <= nxs_step_volume(step, 0) &&
      nxs_abs(step->access->stride[loop]) != 1)
    return length;
  double depth = (double)step->loop[step->rank - 1 - step->partial].extent;
  bool skinny = nxs_step_volume(step, 0) < 16 * (double)step->loop[loop].extent * depth;
  return step->access->stride[loop] == 1 && !skinny ? length / NARROWEST_TASK : 0;
}

static double results_from(const nxs_step *step, int first) {
  return nxs_reach(step, step->access, first);
}

static double depth_from(const nxs_step *step, int first) {
  double depth = 1;
  for (int i = first; i < step->rank; i++)
    if (step->loop[i].role == NXS_REDUCED) depth *= (double)step->loop[i].extent;
  return depth;
}

/* What packing an operand for one tile costs, in elements. A narrow one is padded to a panel. */
static double packing(const nxs_step *step, const nxs_access *operand, int first) {
  return fmax(nxs_reach(step, operand, first), NARROWEST_PACKING * depth_from(step, first));
}

/* Weights that were packed once are only read again, which fewer rows repay. A convolution may
 * also transform them again. */
static double reading_again(const nxs_schedule *schedule, const nxs_step *step, int operand,
                            int first) {
  const nxs_matmul_plan *plan = step->parameters;
  const nxs_access *access = &step->access[operand];
  if (operand != plan->weights || step->rank >= NXS_WINOGRAD_LOOPS ||
      nxs_accessed(schedule, access)->space != NXS_INPUT ||
      !schedule->input_forms[nxs_accessed(schedule, access)->place].packed.encoding)
    return INFINITY;
  double depth = depth_from(step, first);
  return ROWS_FOR_PACKED * fmax(depth, nxs_reach(step, access, first) / depth);
}

/* What grows with the tile is never repaid. */
static double repacked(const nxs_schedule *schedule, const nxs_step *step, int tiled_loop) {
  double volume = 0;
  for (int operand = NXS_A; operand <= NXS_B; operand++)
    for (int loop = 0; loop <= tiled_loop; loop++) {
      const nxs_access *access = &step->access[operand];
      if (access->stride[loop]) continue;
      if (access->stride[tiled_loop]) return INFINITY;
      volume = fmax(volume, fmin(packing(step, access, tiled_loop + 1),
                                 reading_again(schedule, step, operand, tiled_loop + 1)));
    }
  return volume;
}

static nxs_reading reading(const nxs_schedule *schedule, const nxs_step *step, int access) {
  const nxs_matmul_plan *plan = step->parameters;
  if (access != plan->weights) return (nxs_reading){0};
  unsigned orientation = plan->transposed ? NXS_TRANSPOSED : NXS_UPRIGHT;
  double rows = nxs_step_volume(step, 0) / nxs_reach(step, &step->access[access], 0);
  return (nxs_reading){type_of(schedule, step) == NXS_F32, plan->ordered ? orientation : 0,
                       rows > NXS_GEMV_ROWS};
}

const nxs_step_kind nxs_matmul_step = {"dot",
                                       work,
                                       run,
                                       .scratch_bytes = scratch_bytes,
                                       .may_block = may_block,
                                       .most_tasks = most_tasks,
                                       .tiling = {TILE_VOLUME, results_from, repacked},
                                       .reading = reading,
                                       .parameter_bytes = sizeof(nxs_matmul_plan),
                                       .iteration = NXS_ITERATION_MULTIPLIES,
                                       .reuses_operands = true,
                                       .takes_any_strides = true};
