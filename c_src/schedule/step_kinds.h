/* The table of operations that each kind of step has. The passes and the runtime ask it, and name
 * only the kinds below, which they make or take apart. The others are private to their ops. */
#ifndef NXS_STEP_KINDS_H
#define NXS_STEP_KINDS_H

#include "schedule/schedule.h"

/* How a step runs a few rows at a time, in a tiled group. */
typedef struct {
  /* The volume that a tile should have. 0 if the step joins no tiled group. */
  double best_volume;
  /* The volume of its loops from `first` on. */
  double (*volume)(const nxs_step *step, int first);
  /* May be NULL. The elements that it would prepare again for each tile of the loop. */
  double (*overhead)(const nxs_schedule *schedule, const nxs_step *step, int tiled_loop);
} nxs_step_tiling;

enum { NXS_UPRIGHT = 1, NXS_TRANSPOSED = 2 };

/* The forms in which a step can read an input. See kernels/form.h. */
typedef struct {
  bool quantized;
  /* Those of the packed form. */
  unsigned orientations;
  /* Whether it packs a plain one itself. */
  bool repacks;
} nxs_reading;

/* What one iteration does, for a kind whose small steps can be unrolled into scalar ops. */
typedef enum {
  NXS_NOT_UNROLLED,
  NXS_ITERATION_COPIES,
  NXS_ITERATION_RUNS_BODY,
  NXS_ITERATION_MULTIPLIES,
  NXS_ITERATION_GATHERS,
  NXS_ITERATION_SCATTERS,
} nxs_iteration;

typedef struct nxs_step_kind {
  const char *name;
  /* Of one iteration, where adding two f32s counts 1. */
  double (*work)(const nxs_schedule *schedule, const nxs_step *step);
  /* Runs one box of its loops. NULL for the steps that the runtime carries out itself. */
  void (*run)(nxs_call *call, const nxs_step *step);

  /* The rest may be left out. */
  int64_t (*scratch_bytes)(const nxs_schedule *schedule, const nxs_step *step);
  /* Whether it may loop or wait, for BLAS or the host, and so needs a device's thread. */
  bool (*may_block)(const nxs_step *step);
  /* How many tasks `length` iterations of a parallel loop are worth. */
  int64_t (*most_tasks)(const nxs_mesh *mesh, const nxs_step *step, int loop, int64_t length);
  nxs_step_tiling tiling;
  nxs_reading (*reading)(const nxs_schedule *schedule, const nxs_step *step, int access);
  size_t parameter_bytes;
  nxs_iteration iteration;

  /* Whether each piece of a loop reads all of some operand, so that few, long pieces are best. */
  bool reuses_operands;
  bool takes_any_strides;
  /* Whether it can write its results past the cache. */
  bool can_bypass_cache;
  /* Whether it may leave elements unwritten that its access covers. */
  bool skips_elements;
  /* Whether it has a body of instructions. */
  bool is_fused;
  bool is_control;
} nxs_step_kind;

extern const nxs_step_kind nxs_map_step, nxs_reduce_step, nxs_copy_step;

/* A test reads a predicate, and the break or if after it acts on that. A call has the first device
 * exchange whole, dense storages with the host, and has no loops. */
extern const nxs_step_kind nxs_test_step, nxs_call_step;

extern const nxs_step_kind nxs_loop_step, nxs_break_step, nxs_if_step, nxs_else_step, nxs_end_step,
    nxs_swap_step;

/* The iterations in a tile of elementwise steps. A few arrays of this length fit that cache. */
#define NXS_TILE_VOLUME 16384.0

/* A `work` for steps that move windows, whose indices, if they have any, are their third access. */
double nxs_move_work(const nxs_schedule *schedule, const nxs_step *step);

/* Of finding a window among so many places, for each of its elements. */
double nxs_lookup_work(nxs_type type, double places, double window);

/* A `most_tasks` that cuts inner loops only into long runs. */
int64_t nxs_tasks_of_long_runs(const nxs_mesh *mesh, const nxs_step *step, int loop,
                               int64_t length);

static inline bool nxs_gathers(const nxs_step *step) {
  return step->kind->iteration == NXS_ITERATION_GATHERS;
}

static inline bool nxs_is_light(const nxs_step *step) {
  return step->scalar_op || step->kind->is_control;
}

#endif
