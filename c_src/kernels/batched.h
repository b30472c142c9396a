/* Products and factorisations of small matrices, with a member of the batch in each lane. They are
 * compiled for each instruction set. A member's result does not depend on the others. */
#ifndef NXS_BATCHED_H
#define NXS_BATCHED_H

#include "kernels/problem.h"

/* Solves a vector of members, or fewer, as their routine does. It returns a bit for each that is
 * singular, nearly so, or out of range, and so must be solved again with more care. */
typedef uint32_t nxs_batched_fn(const nxs_problem *problem, const nxs_members *members,
                                char *scratch);

/* Products that are `step` elements apart in c, a and b. None accumulates. */
typedef struct {
  nxs_matmul first;
  nxs_type type;
  int64_t count, step[3];
  /* A vector for each real number of the three matrices. */
  char *scratch;
} nxs_batched_matmul;

/* For real numbers of one width. */
typedef struct {
  int64_t lanes;
  nxs_batched_fn *solve[NXS_BATCHED_METHODS];
  /* Also takes integers, and complex numbers with such parts. */
  void (*multiply)(const nxs_batched_matmul *matmul);
} nxs_batched_width;

typedef struct nxs_batched_kernels {
  nxs_batched_width of_32, of_64;
} nxs_batched_kernels;

#endif
