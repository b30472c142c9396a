/* Conversions between f32 and the floats of 16 bits, which lie in the low half of a lane. They
 * round as those of kernels/simd/converts.c do. */
#ifndef NXS_HALVES_H
#define NXS_HALVES_H

#include "jit/ir.h"

/* Gives the nearest bf16, but as an f32. */
int nxs_round_to_bf16(nxs_body *b, int x);

int nxs_to_f16(nxs_body *b, int x);
int nxs_from_f16(nxs_body *b, int x);

#endif
