/* What the two forms of the fft routine share. fft.c says what it computes. */
#ifndef NXS_FFT_H
#define NXS_FFT_H

#include <string.h>

#include "kernels/elements.h"
#include "kernels/fourier.h"
#include "kernels/routine.h"

enum { OUTPUT, INPUT };
enum { KIND, LENGTH, EPS_HIGH, EPS_LOW };
/* The last reads half of a spectrum, whose other half is the conjugate of its mirror image. */
enum { FORWARD, INVERSE, INVERSE_OF_HALF };

extern const nxs_routine nxs_fft_columns_routine;

/* How a result is scaled, and its small parts cleared. */
static inline nxs_fourier_copy nxs_fft_finish(const nxs_problem *p) {
  nxs_fourier_copy finish = {.divisor = p->option[KIND] == FORWARD ? 1 : (double)p->option[LENGTH]};
  u64 bits = (u64)p->option[EPS_HIGH] << 32 | (u32)p->option[EPS_LOW];
  memcpy(&finish.eps, &bits, sizeof bits);
  return finish;
}

#endif
