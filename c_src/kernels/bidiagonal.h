/* Householder's reductions of a matrix to a condensed form, compiled for each instruction set.
 * LAPACK reads the rest of the matrix twice for each step, and updates it besides. Here one pass
 * applies the last step's update and takes both products, while each column is in cache. */
#ifndef NXS_BIDIAGONAL_H
#define NXS_BIDIAGONAL_H

#include "base/mesh.h"
#include "base/types.h"

/* Real and upper bidiagonal, real and tridiagonal from a Hermitian matrix, and upper Hessenberg
 * from a square one. */
typedef enum { NXS_BIDIAGONAL, NXS_TRIDIAGONAL, NXS_HESSENBERG, NXS_FORMS } nxs_condensed_form;

/* A pass takes so many columns at a time. */
enum { NXS_BIDIAGONAL_COLUMNS = 4 };

/* Matrices are column-major. All arrays start as zeros. */
typedef struct {
  /* No wider than tall. `pitch` is whole cache lines, and there are spare columns for a pass. The
   * left reflectors replace it, or the Hessenberg matrix does. `right`, which has a row and column
   * fewer, gets the right ones. Only the bidiagonal form has two sets. */
  char *a, *right;
  int64_t rows, columns, pitch;
  /* An element for each column, and the spare ones. The first two are real. */
  char *diagonal, *above, *left_scales, *right_scales, *y, *v;
  /* Of `pitch` elements, and the spare ones. The pending update subtracts u y^H + x v^H, or from a
   * Hermitian matrix u x^H + x u^H. */
  char *u, *x, *next_u;
  /* `pitch` elements for each piece of a pass. */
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
  nxs_householder_steps to[NXS_FORMS];
} nxs_bidiagonal_precision;

typedef struct nxs_bidiagonal_kernels {
  nxs_bidiagonal_precision of[NXS_COMPUTE_TYPES];
} nxs_bidiagonal_kernels;

#endif
