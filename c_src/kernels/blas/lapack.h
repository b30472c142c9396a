/* The door to LAPACK, for f32, f64, c64 and c128. Matrices are dense and column-major.
 *
 * The caller checks that every matrix and workspace has at most NXS_BLAS_LIMIT elements, and that
 * entries are finite: on others LAPACK may print, or never converge. */
#ifndef NXS_LAPACK_H
#define NXS_LAPACK_H

#include <stdbool.h>
#include <stdint.h>

#include "base/types.h"

/* `elements` has room for `count` of the matrix's type, a number that a function below gives. */
typedef struct {
  void *elements;
  int count;
} nxs_workspace;

int64_t nxs_qr_workspace(int64_t rows, int64_t columns, int64_t q_columns);
int64_t nxs_pivoted_qr_workspace(int64_t rows, int64_t columns);
int64_t nxs_eig_workspace(int64_t n);
int64_t nxs_eigh_workspace(nxs_type type, int64_t n);
int64_t nxs_svd_workspace(nxs_type type, bool full, int64_t rows, int64_t columns);

/* Overwrites the upper triangle with U, where A = U^H U. Fails unless A is positive definite. */
bool nxs_potrf(nxs_type type, int n, void *a);

/* Overwrites A with L and U. Row i was swapped with row pivots[i] - 1. Returns false if U is
 * singular; the factors are valid even then. */
bool nxs_getrf(nxs_type type, int n, void *a, int *pivots);

/* Overwrites B with X, where A X = B, given what nxs_getrf left. */
void nxs_getrs(nxs_type type, int n, int columns, const void *lu, const int *pivots, void *b);

typedef struct {
  bool left, lower, transposed;
} nxs_triangle;

/* Overwrites B with X, where A X = B or X A = B. Entries may be anything. */
void nxs_trsm(nxs_type type, nxs_triangle form, int rows, int columns, const void *a, void *b);

/* Overwrites A with R, and with reflectors below it, whose scales go to `tau`. */
void nxs_geqrf(nxs_type type, int rows, int columns, void *a, void *tau, nxs_workspace work);

/* As nxs_geqrf, for A with its columns reordered. Those for which `order` is not 0 go first, and
 * then always the one with the most left. On return, column j was column order[j] - 1. */
void nxs_geqp3(nxs_type type, int rows, int columns, void *a, int *order, void *tau,
               nxs_workspace work);

/* Overwrites `count` reflectors with the first `columns` of their product. */
void nxs_orgqr(nxs_type type, int rows, int columns, int count, void *a, const void *tau,
               nxs_workspace work);

/* The first is faster. The second converges on the few degenerate matrices where that does not. */
typedef enum { NXS_DIVIDE_AND_CONQUER, NXS_QR_ITERATION } nxs_method;

/* Reads the upper triangle, and overwrites A with eigenvectors. `values` are real, and ascend. */
bool nxs_syev(nxs_type type, nxs_method method, int n, void *a, void *values, nxs_workspace work);

/* Destroys A. `values` are real, and descend. `full` asks for a square U and V^H. */
bool nxs_gesvd(nxs_type type, nxs_method method, bool full, int rows, int columns, void *a,
               void *values, void *u, void *vt, nxs_workspace work);

/* Destroys A. Either of `left` and `right` may be NULL, and otherwise gets eigenvectors. For a real
 * A, `values` has the n real parts and then the imaginary ones. A conjugate pair is adjacent, with
 * the positive imaginary part first, and its two columns hold the parts of that one's vector. */
bool nxs_geev(nxs_type type, int n, void *a, void *values, void *left, void *right,
              nxs_workspace work);

/* Overwrites B with X, where A X = B, and destroys the diagonals of A. Fails if A is singular. */
bool nxs_gtsv(nxs_type type, int n, int columns, void *below, void *diagonal, void *above, void *b);

#endif
