/* Algorithms that work on whole vectors or matrices, called cores, such as sorting. The leading
 * dimensions of their operands are a batch, which is split and divided like any parallel loop. */
#ifndef NXS_ROUTINE_H
#define NXS_ROUTINE_H

#include "base/status.h"
#include "kernels/call.h"

enum { NXS_MAX_CORES = 5, NXS_MAX_OPTIONS = 4 };

/* Dense and row-major. A vector has one row, and a scalar one column too. */
typedef struct {
  nxs_type type;
  int64_t rows, columns;
} nxs_core;

/* Results come before inputs. */
typedef struct {
  const struct nxs_routine *routine;
  nxs_core core[NXS_MAX_CORES];
  int64_t option[NXS_MAX_OPTIONS];
  /* Set for `prepare` and `solve` only. */
  nxs_preemption *preemption;
  const nxs_isa *isa;
} nxs_problem;

typedef struct nxs_routine {
  const char *name;
  int result_count, input_count, option_count;
  int core_rank[NXS_MAX_CORES];
  /* Whether it calls BLAS or LAPACK, and so must run on a device's thread. */
  bool uses_blas;
  /* Whether it has another way when OpenBLAS is missing. */
  bool has_fallback;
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
} nxs_routine;

/* Returns NULL past the last routine. */
const nxs_routine *nxs_routine_at(int index);

/* Refuses an accepted problem that LAPACK's 32-bit integers cannot count. Only one that passes may
 * be planned or solved. */
nxs_status nxs_check_limits(const nxs_problem *problem, nxs_error *error);

void nxs_run_routine(nxs_call *call, const nxs_problem *planned);

#endif
