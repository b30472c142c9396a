#include "schedule/step_kinds.h"

#include <math.h>

#include "kernels/move/copy.h"

/* Of finding a window, which is likely to miss the cache. */
#define WINDOW_WORK 400.0

enum { SHORTEST_RUN = 4096, SHORTEST_COPIED_RUN = 256 };

/* The elements that a gather or scatter moves for each set of indices. A copy has one window. */
static double window_volume(const nxs_step *step) {
  double volume = 1;
  for (int i = 0; i < step->rank; i++) {
    nxs_role role = step->loop[i].role;
    bool moves_indices = step->access_count > 2 && step->access[2].stride[i] != 0;
    if (role != NXS_FIXED && role != NXS_SERIAL && !moves_indices)
      volume *= (double)step->loop[i].extent;
  }
  return volume;
}

double nxs_move_work(const nxs_schedule *schedule NXS_UNUSED, const nxs_step *step) {
  return 4 + WINDOW_WORK / window_volume(step);
}

/* It is cheap if what the indices can reach stays in a cache. */
double nxs_lookup_work(nxs_type type, double places, double window) {
  enum { CACHED_BYTES = 1 << 20, CACHED_WORK = 30 };
  return (places * window * nxs_width(type) <= CACHED_BYTES ? CACHED_WORK : WINDOW_WORK) / window;
}

static int64_t runs_in(const nxs_step *step, int loop, int64_t length, int64_t shortest) {
  for (int a = 0; a < step->access_count; a++)
    if (nxs_abs(step->access[a].stride[loop]) == 1) return length / shortest;
  return length;
}

int64_t nxs_tasks_of_long_runs(const nxs_mesh *mesh NXS_UNUSED, const nxs_step *step, int loop,
                               int64_t length) {
  return runs_in(step, loop, length, SHORTEST_RUN);
}

static double fused_work(const nxs_schedule *schedule NXS_UNUSED, const nxs_step *step) {
  double work = 2 * step->access_count;
  for (int t = 0; t < step->instruction_count; t++) {
    const nxs_instruction *instruction = &step->instruction[t];
    const nxs_access *table = &step->access[instruction->access];
    if (table->places)
      work +=
          nxs_lookup_work(instruction->type, table->places,
                          table->picks_rows ? (double)step->loop[nxs_column_loop(step)].extent : 1);
    if (instruction->kind != NXS_APPLY) continue;
    bool is_complex = nxs_types[instruction->type].family == NXS_COMPLEX;
    work += nxs_functions[instruction->function].work + (is_complex ? 200 : 0);
  }
  return work;
}

/* Rows that are looked up only pass through the cache, so a tile is as large as the rest allows. */
static double fused_volume(const nxs_step *step, int first) {
  bool picks_rows = false;
  double others = 1;
  for (const nxs_access *a = step->access; a < step->access + step->access_count; a++) {
    picks_rows |= a->picks_rows;
    if (!a->places) others = fmax(others, nxs_reach(step, a, first));
  }
  return picks_rows ? others : nxs_step_volume(step, first);
}

static void run_fused(nxs_call *call, const nxs_step *step) {
  nxs_run_loop(call, &step->kernel);
}

static int64_t fused_scratch(const nxs_schedule *schedule, const nxs_step *step) {
  return nxs_loop_scratch(&step->kernel, schedule->isa, step->access_count);
}

/* A lookup decodes parts of a matrix's rows, where its index picks the row. */
static nxs_reading fused_reading(const nxs_schedule *schedule, const nxs_step *step, int access) {
  const nxs_access *table = &step->access[access];
  const nxs_storage *storage = nxs_accessed(schedule, table);
  int64_t columns = storage->shape[storage->rank - 1];
  bool suits = table->picks_rows && table->place_stride == columns && columns >= NXS_BLOCK_SIDE;
  for (int i = 0; i < step->rank; i++)
    suits &= i == nxs_column_loop(step) ? table->offset % columns + step->loop[i].extent <= columns
                                        : table->stride[i] == 0;
  return (nxs_reading){.quantized = suits};
}

#define FUSED(name)                                                                                \
  const nxs_step_kind nxs_##name##_step = {#name,                                                  \
                                           fused_work,                                             \
                                           run_fused,                                              \
                                           .scratch_bytes = fused_scratch,                         \
                                           .most_tasks = nxs_tasks_of_long_runs,                   \
                                           .tiling = {NXS_TILE_VOLUME, fused_volume, NULL},        \
                                           .reading = fused_reading,                               \
                                           .iteration = NXS_ITERATION_RUNS_BODY,                   \
                                           .takes_any_strides = true,                              \
                                           .can_bypass_cache = true,                               \
                                           .is_fused = true}

FUSED(map);
FUSED(reduce);

static void run_copy(nxs_call *call, const nxs_step *step NXS_UNUSED) {
  nxs_run_copy(call);
}

/* Only a transposition needs any. */
static int64_t copy_scratch(const nxs_schedule *schedule NXS_UNUSED, const nxs_step *step) {
  for (int i = 0; i < step->rank; i++)
    if (step->access[0].stride[i] == 1 && nxs_abs(step->access[1].stride[i]) > 1)
      return nxs_copy_scratch(nxs_step_volume(step, 0));
  return 0;
}

static int64_t copy_tasks(const nxs_mesh *mesh NXS_UNUSED, const nxs_step *step, int loop,
                          int64_t length) {
  return runs_in(step, loop, length, SHORTEST_COPIED_RUN);
}

const nxs_step_kind nxs_copy_step = {"copy",
                                     nxs_move_work,
                                     run_copy,
                                     .scratch_bytes = copy_scratch,
                                     .most_tasks = copy_tasks,
                                     .tiling = {NXS_TILE_VOLUME, nxs_step_volume, NULL},
                                     .iteration = NXS_ITERATION_COPIES,
                                     .takes_any_strides = true,
                                     .can_bypass_cache = true};

static bool always(const nxs_step *step NXS_UNUSED) {
  return true;
}

const nxs_step_kind nxs_test_step = {"test", .work = nxs_move_work};
const nxs_step_kind nxs_call_step = {"call", nxs_move_work, .may_block = always};
const nxs_step_kind nxs_loop_step = {"loop", nxs_move_work, .may_block = always,
                                     .is_control = true};
const nxs_step_kind nxs_break_step = {"break", nxs_move_work, .is_control = true};
const nxs_step_kind nxs_if_step = {"if", nxs_move_work, .is_control = true};
const nxs_step_kind nxs_else_step = {"else", nxs_move_work, .is_control = true};
const nxs_step_kind nxs_end_step = {"end", nxs_move_work, .is_control = true};
const nxs_step_kind nxs_swap_step = {"swap", nxs_move_work, .is_control = true};
