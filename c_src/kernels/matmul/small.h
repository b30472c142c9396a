/* Matmuls with two or three short sides, for which packing and setting up would cost more than the
 * products. A long third side is cut into a batch of small matmuls. */
#ifndef NXS_SMALL_H
#define NXS_SMALL_H

#include "kernels/matmul/contraction.h"

/* Returns false, having changed nothing, if the matmul is not one of those. Operands
 * are plain and of the result's type, and the call has `scratch_bytes`. */
bool nxs_small_matmuls(nxs_contraction *p, int64_t scratch_bytes);

#endif
