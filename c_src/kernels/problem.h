/* What a routine of kernels/routine.h is given to solve. */
#ifndef NXS_PROBLEM_H
#define NXS_PROBLEM_H

#include "kernels/isa.h"
#include "kernels/preemption.h"

enum { NXS_MAX_CORES = 5, NXS_MAX_OPTIONS = 4 };

/* Dense and row-major. A vector has one row, and a scalar one column too. */
typedef struct {
  nxs_type type;
  int64_t rows, columns;
} nxs_core;

/* Members of a batch, whose cores are `step` bytes apart. */
typedef struct {
  char *first[NXS_MAX_CORES];
  int64_t step[NXS_MAX_CORES], count;
} nxs_members;

static inline char *nxs_member(const nxs_members *members, int core, int64_t index) {
  return members->first[core] + index * members->step[core];
}

/* The kernels of kernels/batched.h, which take real matrices with no longer side. */
enum { NXS_BATCHED_SIDE = 64 };
typedef enum {
  NXS_NOT_BATCHED,
  NXS_BATCHED_CHOLESKY,
  NXS_BATCHED_DETERMINANT,
  NXS_BATCHED_EIGH,
  NXS_BATCHED_LU,
  NXS_BATCHED_QR,
  NXS_BATCHED_SOLVE,
  NXS_BATCHED_SVD,
  NXS_BATCHED_TRIANGULAR_SOLVE,
  NXS_BATCHED_METHODS
} nxs_batched_method;

/* Results come before inputs. */
typedef struct {
  const struct nxs_routine *routine;
  nxs_core core[NXS_MAX_CORES];
  int64_t option[NXS_MAX_OPTIONS];
  /* Of the whole batch, on all devices. */
  int64_t members;
  /* For a routine on columns, the elements from one of a vector's to the next. Otherwise 0. */
  int64_t stride[NXS_MAX_CORES];
  /* Set for `prepare` and `solve` only. */
  nxs_preemption *preemption;
  const nxs_isa *isa;
  /* If not NULL, the other devices wait for tasks. See kernels/team.h. */
  struct nxs_team *team;
} nxs_problem;

#endif
