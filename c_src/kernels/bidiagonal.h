/* Householder's reduction of a real matrix to an upper bidiagonal one, or of a symmetric one to a
 * tridiagonal one, compiled for each instruction set. LAPACK reads the rest of the matrix twice for
 * each step, and updates it besides. Here one pass applies the last step's update and takes both
 * products, while each column is in cache. */
#ifndef NXS_BIDIAGONAL_H
#define NXS_BIDIAGONAL_H

#include "base/mesh.h"

/* A pass takes so many columns at a time. */
enum { NXS_BIDIAGONAL_COLUMNS = 4 };

/* Matrices are column-major. All arrays start as zeros. */
typedef struct {
  /* No wider than tall. `pitch` is whole cache lines, and there are spare columns for a pass. The
   * left reflectors replace it, and `right`, which has a row and column fewer, gets the others.
   * A symmetric one has only those. */
  char *a, *right;
  int64_t rows, columns, pitch;
  /* An element for each column, and the spare ones. */
  char *diagonal, *above, *left_scales, *right_scales, *y, *v;
  /* Of `pitch` elements. The pending update subtracts u y^T + x v^T, or else u x^T + x u^T. */
  char *u, *x, *next_u;
  /* As many again for each piece of a pass. */
  char *sums;
} nxs_bidiagonal;

/* A step is `begin`, and then but for the last a pass over the later columns and `end`. */
typedef struct {
  void (*begin)(const nxs_bidiagonal *job, int64_t step);
  void (*pass)(const nxs_bidiagonal *job, int64_t step, nxs_range columns, int64_t piece);
  void (*end)(const nxs_bidiagonal *job, int64_t step, int64_t pieces);
} nxs_householder_steps;

typedef struct {
  /* Copies A, divided by the power of two that it returns, or returns 0 if A is out of range. */
  double (*load)(const nxs_bidiagonal *job, const char *from);
  nxs_householder_steps to_bidiagonal, to_tridiagonal;
} nxs_bidiagonal_precision;

typedef struct nxs_bidiagonal_kernels {
  nxs_bidiagonal_precision of_f32, of_f64;
} nxs_bidiagonal_kernels;

#endif
