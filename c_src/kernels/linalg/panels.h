/* Blocked factorisations, which a problem's team shares. LAPACK factors one panel of columns at a
 * time, and the columns after it are updated by matmuls. Matrices are column-major. */
#ifndef NXS_PANELS_H
#define NXS_PANELS_H

#include "kernels/linalg/matrix.h"

/* As nxs_potrf. */
bool nxs_factor_cholesky(const nxs_problem *problem, nxs_block a);

typedef struct {
  /* Whether U has no zero pivot, and whether anything overflowed or underflowed. */
  bool regular, strayed;
} nxs_lu_outcome;

/* As nxs_getrf, for a square A. */
nxs_lu_outcome nxs_factor_lu(const nxs_problem *problem, nxs_block a, int *pivots);

/* Householder reflectors, one in each column of `v` from the diagonal down. `room` has
 * nxs_reflector_room elements, and starts with their scales. */
typedef struct {
  nxs_block v;
  char *room;
} nxs_reflectors;

/* For so many reflectors, to be applied to at most so many columns. */
int64_t nxs_reflector_room(int64_t count, int64_t columns);

/* Makes reflectors that are in the form of nxs_geqrf ready to apply. */
void nxs_join_reflectors(const nxs_problem *problem, nxs_reflectors q);

/* Factors A into reflectors that are ready to apply, and the upper triangle of R. The strides of
 * `r` may be any, and its other elements are unspecified. */
void nxs_factor_qr(const nxs_problem *problem, nxs_block a, nxs_matrix_view r, char *room);

/* Multiplies C by their product. If `from_identity`, C is first set to that. */
void nxs_apply_reflectors(const nxs_problem *problem, nxs_reflectors q, nxs_block c,
                          bool from_identity);

/* Zeroes a block, but for the ones where the column is the row plus `offset`. */
void nxs_set_identity(nxs_block c, int64_t offset);

/* The same with no offset, but keeps the square of this side at its top left. */
void nxs_extend_by_identity(nxs_block c, int64_t side);

void nxs_copy_block(nxs_block to, nxs_block from);

#endif
