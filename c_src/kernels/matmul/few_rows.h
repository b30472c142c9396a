/* Matmuls whose a has few rows. They read b once, where it lies. */
#ifndef NXS_FEW_ROWS_H
#define NXS_FEW_ROWS_H

#include "kernels/matmul/contraction.h"

enum { NXS_FEW_INNER_ROWS = 4 };

/* For up to NXS_GEMV_ROWS rows, and a b that is packed or has dense rows. Returns how many columns
 * it has computed, which leaves out less than a vector. */
int64_t nxs_gemv(const nxs_contraction *p, char *const data[3]);

/* For up to NXS_FEW_INNER_ROWS dense rows, and a b with dense columns. */
void nxs_inner_products(const nxs_contraction *p, char *const data[3]);

#endif
