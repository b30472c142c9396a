/* The elementwise functions that have no op in the interpreter, one lane at a time. */
#ifndef NXS_SCALAR_H
#define NXS_SCALAR_H

#include "kernels/isa.h"

/* Returns `function` on operands of the compute type `type`, or NULL. */
nxs_array_fn *nxs_scalar_function(nxs_function function, nxs_type type);

/* Returns the conversion between a complex type and its parts' type or the other complex type. */
nxs_array_fn *nxs_complex_conversion(nxs_type from, nxs_type to);

enum { NXS_ERF_INV_TERMS = 9 };
extern const double nxs_erf_inv_centre[NXS_ERF_INV_TERMS], nxs_erf_inv_tails[NXS_ERF_INV_TERMS];

/* These two take one element, from memory to its lane and back. */
NXS_ARRAY_FN(nxs_load_narrow);
NXS_ARRAY_FN(nxs_store_element);

#endif
