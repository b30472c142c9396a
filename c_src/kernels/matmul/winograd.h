/* 3 by 3 convolutions of f32 with many channels, by Winograd's F(2x2, 3x3): a tile of four results
 * takes 16 multiplications a pair of channels instead of 36. Its only factors are halves, and no
 * result depends on an element outside its own window. */
#ifndef NXS_WINOGRAD_H
#define NXS_WINOGRAD_H

#include "kernels/call.h"

/* A convolution has at least so many loops: two of the image, two of the window, two of channels.
 */
enum { NXS_WINOGRAD_LOOPS = 6, NXS_WINOGRAD_SCRATCH = 640 << 10 };

/* Takes the call of any matmul, before it is simplified. Returns false if that is no such
 * convolution, or if a result is not finite, which the differences may have caused. The matmul is
 * then still to be computed. */
bool nxs_winograd(const nxs_call *call);

#endif
