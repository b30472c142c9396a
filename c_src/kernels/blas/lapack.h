/* The door to LAPACK, for f32, f64, c64 and c128. Matrices are column-major, and dense unless
 * they are blocks.
 *
 * The caller checks that every matrix and workspace has at most NXS_BLAS_LIMIT elements, and that
 * entries are finite: on others LAPACK may print, or never converge. */
#ifndef NXS_LAPACK_H
#define NXS_LAPACK_H

#include <stdbool.h>
#include <stdint.h>

#include "base/mesh.h"
#include "base/types.h"

/* Columns are `pitch` elements apart. */
typedef struct {
  nxs_type type;
  char *data;
  int rows, columns, pitch;
} nxs_block;

static inline nxs_block nxs_dense_block(nxs_type type, char *data, int64_t rows, int64_t columns) {
  return (nxs_block){type, data, (int)rows, (int)columns, (int)rows};
}

static inline nxs_block nxs_part_of(nxs_block a, nxs_range rows, nxs_range columns) {
  return (nxs_block){a.type, a.data + (columns.start * a.pitch + rows.start) * nxs_width(a.type),
                     (int)(rows.end - rows.start), (int)(columns.end - columns.start), a.pitch};
}

/* `elements` has room for `count` of the matrix's type, a number that a function below gives. */
typedef struct {
  void *elements;
  int count;
} nxs_workspace;

int64_t nxs_pivoted_qr_workspace(int64_t rows, int64_t columns);
int64_t nxs_eig_workspace(int64_t n);
int64_t nxs_laqr3_workspace(int64_t n);
int64_t nxs_trevc_workspace(int64_t n);
int64_t nxs_eigh_workspace(nxs_type type, int64_t n);
int64_t nxs_svd_workspace(nxs_type type, bool full, int64_t rows, int64_t columns);

/* Overwrites the upper triangle with U, where A = U^H U. Fails unless A is positive definite. */
bool nxs_potrf(nxs_block a);

/* Subtracts A^H A from the upper triangle of C. */
void nxs_herk(nxs_block a, nxs_block c);

typedef enum { NXS_OVERWRITES, NXS_SUBTRACTS } nxs_product_use;

/* The product of A, or of its adjoint, with B. */
void nxs_block_product(nxs_block c, nxs_product_use use, nxs_block a, bool adjoint, nxs_block b);

/* Overwrites A with L and U. Row i was swapped with row pivots[i] - 1. Returns false if U is
 * singular; the factors are valid even then. */
bool nxs_getrf(nxs_block a, int *pivots);

/* Does those swaps for a range of rows. */
void nxs_laswp(nxs_block a, nxs_range rows, const int *pivots);

/* Overwrites B with X, where A X = B, given what nxs_getrf left. */
void nxs_getrs(nxs_block lu, const int *pivots, nxs_block b);

typedef struct {
  bool left, lower, transposed, adjoint, unit;
} nxs_triangle;

/* Overwrites B with X, where A X = B or X A = B. Entries may be anything. */
void nxs_trsm(nxs_triangle form, nxs_block a, nxs_block b);

/* Overwrites B with A B or B A. */
void nxs_trmm(nxs_triangle form, nxs_block a, nxs_block b);

/* Overwrites A with R, and with reflectors below it, whose scales go to `tau`. */
void nxs_geqrf(nxs_block a, void *tau, nxs_workspace work);

/* As nxs_geqrf, for A with its columns reordered. Those for which `order` is not 0 go first, and
 * then always the one with the most left. On return, column j was column order[j] - 1. */
void nxs_geqp3(nxs_type type, int rows, int columns, void *a, int *order, void *tau,
               nxs_workspace work);

/* Sets the upper triangle of T, where the reflectors' product is I - V T V^H. */
void nxs_larft(nxs_block v, const void *tau, nxs_block t);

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

/* Scales the rows and columns of A to similar norms, and notes the real factors in `balance`.
 * Returns false if it also permuted them to isolate eigenvalues. */
bool nxs_gebal(nxs_block a, void *balance);

/* Undoes that scaling in left or right eigenvectors. */
void nxs_gebak(nxs_block vectors, bool left, const void *balance);

/* Gives the `values` of a Hessenberg matrix as nxs_geev does. Unless `z` is NULL, it also
 * overwrites H with its Schur form, and multiplies the dense Z by the Schur vectors. */
bool nxs_hseqr(nxs_block h, void *values, void *z, nxs_workspace work);

/* The eigenvalues at the end of a window that have converged, and the estimates before them. */
typedef struct {
  int converged, shifts;
} nxs_deflation;

/* Aggressive early deflation, in the last `window` rows of a Hessenberg matrix. It multiplies the
 * dense U by the transformation. Only a real H has `imaginary` parts apart from its `values`. */
nxs_deflation nxs_laqr3(nxs_block h, int window, void *values, void *imaginary, void *u,
                        void *work);

/* Sets some columns of X to eigenvectors of a real Schur form. They must not part a conjugate pair.
 */
void nxs_trevc(nxs_block t, bool left, nxs_range columns, nxs_block x, void *work);

/* Overwrites B with X, where A X = B, and destroys the diagonals of A. Fails if A is singular. */
bool nxs_gtsv(nxs_type type, int n, int columns, void *below, void *diagonal, void *above, void *b);

#endif
