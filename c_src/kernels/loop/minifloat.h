/* Floats of 8 and 16 bits. In a register they are bit patterns in 32-bit lanes. */
#ifndef NXS_MINIFLOAT_H
#define NXS_MINIFLOAT_H

#include "kernels/isa.h"

/* From lanes of `type` to f32, which is exact. */
nxs_array_fn nxs_minifloat_decode;

/* From f64 to lanes of `type`, rounding to nearest even. f8_e4m3fn has no infinity and saturates.
 */
nxs_array_fn nxs_minifloat_encode;

/* Shortens 64-bit integers of `type` so that f64 holds them, without making a tie of a near miss.
 */
nxs_array_fn nxs_round_to_odd;

#endif
