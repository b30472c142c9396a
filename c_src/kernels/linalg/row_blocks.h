/* The QR factorisation of a whole matrix. A team cannot share the few columns of a tall one, so its
 * blocks of rows are factored apart, each within a cache, and then the stack of their R (TSQR). Any
 * other matrix is one block. */
#ifndef NXS_ROW_BLOCKS_H
#define NXS_ROW_BLOCKS_H

#include "kernels/linalg/panels.h"
#include "kernels/pieces.h"

typedef struct {
  nxs_core a;
  int64_t blocks, room_bytes;
  /* Each block's reflectors, and their room. */
  char *factors, *rooms;
  /* With several blocks: the stack's reflectors, and its Q times what is to be multiplied. */
  nxs_reflectors stack;
  nxs_block spread;
} nxs_qr;

/* For a Q with so many columns. */
nxs_qr nxs_lay_out_qr(nxs_core a, int64_t q_columns, nxs_pieces *pieces);

/* A is dense, in either order. Of `r`, only the upper triangle is specified. */
void nxs_factor_by_rows(const nxs_problem *problem, const nxs_qr *qr, nxs_matrix_view a,
                        nxs_matrix_view r);

/* Whether a column had anything to clear below the diagonal. */
bool nxs_was_reflected(const nxs_qr *qr, int64_t column);

/* Overwrites C, which has the shape of Q, with Q times the square at its top left, which has the
 * side of R and is extended by the identity. If `from_identity`, it becomes Q itself. */
void nxs_multiply_by_q(const nxs_problem *problem, const nxs_qr *qr, nxs_block c,
                       bool from_identity);

#endif
