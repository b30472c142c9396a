/* Algorithms that work on whole vectors or matrices, called cores, such as sorting. The leading
 * dimensions of their operands are a batch, which is split and divided like any parallel loop. */
#ifndef NXS_ROUTINE_H
#define NXS_ROUTINE_H

#include "base/status.h"
#include "kernels/call.h"
#include "kernels/problem.h"

typedef struct nxs_routine {
  const char *name;
  int result_count, input_count, option_count;
  int core_rank[NXS_MAX_CORES];
  /* Whether it calls BLAS or LAPACK, and so must run on a device's thread. */
  bool uses_blas;
  /* Whether it has another way when OpenBLAS is missing. */
  bool has_fallback;
  /* Whether it has tasks for a team. */
  bool uses_team;
  /* Whether a tall matrix is passed as its transpose. */
  bool takes_wide;
  /* Checks types, sizes and options, which may be anything. The rest see only what this accepts. */
  bool (*accepts)(const nxs_problem *problem);
  /* May be NULL. The elements that LAPACK needs beside the matrices. */
  int64_t (*workspace)(const nxs_problem *problem);
  int64_t (*scratch_bytes)(const nxs_problem *problem);
  /* For one member of the batch, where adding two f32s counts 1. */
  double (*work)(const nxs_problem *problem);
  /* May be NULL. Fills scratch with what the whole batch can share. */
  void (*prepare)(const nxs_problem *problem, char *scratch);
  /* Leaves the inputs alone and fills every result. Bad data gives NaNs, not a failure. */
  void (*solve)(const nxs_problem *problem, char *const *cores, char *scratch);
  /* Takes the place of `solve` in a routine that works on several members at once. */
  void (*solve_many)(const nxs_problem *problem, const nxs_members *members, char *scratch);
  /* What a batch of small matrices tries first. */
  nxs_batched_method batched;
  /* May be NULL. Another form of a routine from one vector to one, for members that lie side by
   * side. It is asked about problems that this one accepts. */
  const struct nxs_routine *on_columns;
} nxs_routine;

/* Returns NULL past the last routine. */
const nxs_routine *nxs_routine_at(int index);

/* Refuses an accepted problem that LAPACK's 32-bit integers cannot count. Only one that passes may
 * be planned or solved. */
nxs_status nxs_check_limits(const nxs_problem *problem, nxs_error *error);

/* The routine's own, or those of its batched kernel if the problem suits that. */
int64_t nxs_routine_scratch(const nxs_problem *problem);
double nxs_routine_work(const nxs_problem *problem);

/* Scratch must have been prepared. */
void nxs_solve_members(const nxs_problem *problem, const nxs_members *members, char *scratch);

/* `team` may be NULL. */
void nxs_run_routine(nxs_call *call, const nxs_problem *planned, struct nxs_team *team);

#endif
