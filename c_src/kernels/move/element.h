/* Moves of one element at an offset that is only known at run time, as scalar ops. */
#ifndef NXS_ELEMENT_H
#define NXS_ELEMENT_H

#include "kernels/isa.h"

/* `out = a[*b]`, where `b` is an s64. */
NXS_ARRAY_FN(nxs_load_indexed);

/* `out[*b] = *a`, unless the u64 `c` is 0. */
NXS_ARRAY_FN(nxs_store_indexed);

#endif
