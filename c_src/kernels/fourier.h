/* The loops of a Fourier transform, which are compiled for each instruction set. Real and imaginary
 * parts lie apart, so that the loops vectorise. */
#ifndef NXS_FOURIER_H
#define NXS_FOURIER_H

#include <stdbool.h>

#include "base/mesh.h"
#include "base/types.h"

/* A pass costs its radix per element, so beyond this a convolution is cheaper. */
enum { NXS_MAX_RADIX = 61 };

typedef struct {
  double *re, *im;
} nxs_parts;

/* Turns `ways` interleaved transforms into `radix` times as many shorter ones. */
typedef struct {
  nxs_parts to, from, roots;
  int radix;
  /* There are `step` butterflies, and the inputs of each are that far apart. */
  int64_t ways, step;
} nxs_fourier_pass;

typedef struct {
  /* Does the butterflies of some ways, in some groups of all the ways. */
  void (*pass)(const nxs_fourier_pass *pass, nxs_range groups, nxs_range ways);
  void (*load)(nxs_parts to, const char *from, nxs_type type, nxs_range range);
  /* Divides each part by `divisor`, and makes it 0 if it is then no larger than `eps`. */
  void (*store)(char *to, nxs_type type, nxs_parts from, nxs_range range, double divisor,
                double eps);
  void (*multiply)(nxs_parts parts, nxs_parts factors, nxs_range range);
} nxs_fourier_kernels;

#endif
