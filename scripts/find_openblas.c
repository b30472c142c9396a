/* Prints the OpenBLAS that the runtime would load, and fails if there is none. */
#include <stdio.h>

#include "kernels/blas/openblas.h"

int main(void) {
  nxs_openblas blas = nxs_openblas_find();
  puts(blas.found ? blas.build : blas.refusal);
  return !blas.found;
}
