/* Finds OpenBLAS at run time, so that NxShard builds and runs without it. */
#ifndef NXS_OPENBLAS_H
#define NXS_OPENBLAS_H

#include <stdbool.h>

#include "base/types.h"

/* Each has the name of its real form. */
typedef enum {
  NXS_GEMM,
  NXS_FORTRAN_GEMM,
  NXS_GEMV_OF_COMPLEX,
  NXS_TRMM,
  NXS_TRSM,
  NXS_POTRF,
  NXS_GETRF,
  NXS_GETRS,
  NXS_GEQRF,
  NXS_LARFT,
  NXS_LASWP,
  NXS_SYRK,
  NXS_SYEVD,
  NXS_SYEV,
  NXS_GESDD,
  NXS_GESVD,
  NXS_GEEV,
  NXS_GEBAL,
  NXS_GEBAK,
  NXS_HSEQR,
  NXS_LAQR3,
  NXS_TREVC,
  NXS_GEQP3,
  NXS_GTSV,
  NXS_OPENBLAS_FUNCTIONS
} nxs_openblas_function;

typedef enum { NXS_SERIAL_BUILD, NXS_PTHREADS_BUILD, NXS_OPENMP_BUILD } nxs_openblas_threading;

typedef void nxs_any_function(void);

enum { NXS_OPENBLAS_TEXT = 512 };

typedef struct {
  bool found;
  /* If none was found: why the last candidate was refused, or empty if there was no candidate. */
  char refusal[NXS_OPENBLAS_TEXT];
  char build[NXS_OPENBLAS_TEXT];
  const char *kernel;
  nxs_openblas_threading threading;
  void (*set_num_threads)(int count);
  /* By float or complex type. The caller casts each to its signature. */
  nxs_any_function *function[NXS_OPENBLAS_FUNCTIONS][NXS_COMPUTE_TYPES];
} nxs_openblas;

/* Loads a build with LAPACK and 32-bit integers, and a threaded one if there is any. The variable
 * NX_SHARD_OPENBLAS may name the only file to try, or be "none". No library is ever unloaded. */
nxs_openblas nxs_openblas_find(void);

#endif
