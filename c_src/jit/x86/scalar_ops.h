/* Instructions for a scalar op, with the same result as its function. One without any is called. */
#ifndef NXS_SCALAR_OPS_H
#define NXS_SCALAR_OPS_H

#include "jit/x86/scalar_registers.h"

/* The op must outlive the code. */
void nxs_write_scalar_op(nxs_scalar_writer *w, const nxs_scalar_op *op);

#endif
