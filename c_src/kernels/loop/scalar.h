/* The elementwise functions that have no op in the interpreter, one lane at a time. */
#ifndef NXS_SCALAR_H
#define NXS_SCALAR_H

#include "kernels/isa.h"

/* Returns `function` on operands of the compute type `type`, or NULL. */
nxs_array_fn *nxs_scalar_function(nxs_function function, nxs_type type);

/* The same in its fastest form, for `single` elements or for many. A result does not depend on
 * which. */
nxs_array_fn *nxs_array_function(const nxs_isa *isa, nxs_function function, nxs_type type,
                                 bool single);

/* If `array` rounds a function of the C library to f32, returns that. Otherwise NULL. */
typedef double nxs_real_fn(double x);
nxs_real_fn *nxs_library_function(nxs_array_fn *array);

enum { NXS_ERF_INV_TERMS = 9 };
extern const double nxs_erf_inv_centre[NXS_ERF_INV_TERMS], nxs_erf_inv_tails[NXS_ERF_INV_TERMS];

/* a b + c for one f64, rounded once. */
NXS_ARRAY_FN(nxs_multiply_add);

/* These two take one element, from memory to its lane and back. */
NXS_ARRAY_FN(nxs_load_narrow);
NXS_ARRAY_FN(nxs_store_element);

#endif
