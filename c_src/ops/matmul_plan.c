#include "ops/matmul_plan.h"

#include "kernels/blas/blas.h"
#include "kernels/matmul/dot.h"
#include "kernels/matmul/few_rows.h"
#include "kernels/matmul/winograd.h"

/* A device with fewer multiplications gains nothing from blocks larger than usual. */
#define LARGE_SHARE 16e6

/* The loop over the weights' columns, or -1 unless there is one, and no batch. */
static int column_loop(const nxs_step *step, int weights) {
  int found = -1;
  for (int i = 0; i < step->rank; i++) {
    if (step->loop[i].role != NXS_PARALLEL || !step->access[weights].stride[i]) continue;
    if (found >= 0 || step->access[NXS_A + NXS_B - weights].stride[i]) return -1;
    found = i;
  }
  return found;
}

/* The depth of the sums, if any device's part of them is one run with this stride. Otherwise 0. */
static int64_t linear_depth(const nxs_step *step, const nxs_access *weights, int64_t stride) {
  int64_t depth = 1;
  bool split = false;
  for (int i = step->rank - 1; i >= 0; i--) {
    if (step->loop[i].role != NXS_REDUCED) continue;
    if (split || weights->stride[i] != stride * depth) return 0;
    split = step->loop[i].split;
    depth *= step->loop[i].extent;
  }
  return depth;
}

static nxs_matmul_plan plan_for(const nxs_schedule *schedule, const nxs_step *step, int operand) {
  const nxs_access *weights = &step->access[operand];
  const nxs_storage *storage = nxs_accessed(schedule, weights);
  nxs_type type = nxs_accessed(schedule, step->access)->type;
  int n = column_loop(step, operand);
  if (storage->space != NXS_INPUT || storage->rank < 2 || type > NXS_U64 || n < 0 ||
      step->loop[n].extent < NXS_BLOCK_SIDE)
    return (nxs_matmul_plan){0};

  int64_t columns = storage->shape[storage->rank - 1], width = step->loop[n].extent;
  bool transposed = weights->stride[n] == columns;
  int64_t depth = linear_depth(step, weights, transposed ? 1 : columns);
  if ((!transposed && weights->stride[n] != 1) || depth * width <= NXS_SMALL_MATMUL ||
      weights->offset % columns + (transposed ? depth : width) > columns)
    return (nxs_matmul_plan){0};

  /* Inner products and Winograd's method read a transposed matrix only as it is. */
  double rows = nxs_step_volume(step, 0) / (double)(depth * width);
  bool stays_plain = transposed && (rows <= NXS_FEW_INNER_ROWS || step->rank >= NXS_WINOGRAD_LOOPS);
  bool ordered = step->access->stride[n] == 1 && !stays_plain &&
                 width >= schedule->isa->gemm->by[type].columns &&
                 (schedule->isa->gemm->match_blas || nxs_is_integer(type) || !nxs_blas()->found);
  return (nxs_matmul_plan){operand, transposed, .ordered = ordered};
}

nxs_matmul_plan nxs_plan_matmul(const nxs_schedule *schedule, const nxs_step *step) {
  nxs_matmul_plan plan = plan_for(schedule, step, NXS_B);
  if (!plan.weights) plan = plan_for(schedule, step, NXS_A);
  nxs_type type = nxs_accessed(schedule, step->access)->type;
  plan.may_use_blas =
      !nxs_is_integer(type) &&
      nxs_step_volume(step, 0) > (type <= NXS_F64 ? NXS_BRIEF_MATMUL : NXS_SMALL_MATMUL);
  int64_t cache = nxs_second_cache_bytes();
  if (nxs_step_volume(step, 0) < LARGE_SHARE * schedule->mesh.devices)
    cache = nxs_min(cache, NXS_USUAL_CACHE_BYTES);
  plan.block_bytes = (int)cache / 2;
  return plan;
}
