/* The door to OpenBLAS. Devices supply the parallelism, so each call runs on its caller's thread.
 */
#ifndef NXS_BLAS_H
#define NXS_BLAS_H

#include "kernels/blas/openblas.h"
#include "kernels/isa.h"

/* BLAS counts in 32 bits, so every extent and stride must be at most this. */
#define NXS_BLAS_LIMIT INT64_C(0x7FFFFFFF)

/* Call on a thread before its first use of BLAS. */
void nxs_blas_prepare_thread(void);

/* The first call loads the library, which takes milliseconds. Unless it was found, nothing may call
 * into BLAS or LAPACK. */
const nxs_openblas *nxs_blas(void);

/* Bracket any call into BLAS or LAPACK. Entering waits while OpenBLAS has no room for a caller. */
void nxs_blas_enter(void);
void nxs_blas_leave(void);

/* Whether BLAS can read or write this matrix where it is. */
bool nxs_blas_accepts(nxs_matrix_view plane, int64_t rows, int64_t columns);

/* Takes a float or complex type, and matrices that BLAS accepts. */
void nxs_blas_multiply(const nxs_matmul *matmul, nxs_type type);

/* Unlike our kernels, OpenBLAS needs elements to be aligned. */
bool nxs_blas_can_read(const void *data, nxs_type type);

#endif
