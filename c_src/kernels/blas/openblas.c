#include "kernels/blas/openblas.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The build adds folders that the system's loader does not search, each with a comma after it. */
#ifndef NXS_OPENBLAS_FOLDERS
#define NXS_OPENBLAS_FOLDERS
#endif

#ifdef __APPLE__
static const char *const folders[] = {"", "/opt/homebrew/opt/openblas/lib/",
                                      "/usr/local/opt/openblas/lib/", NXS_OPENBLAS_FOLDERS NULL};
static const char *const files[] = {"libopenblas.0.dylib", "libopenblas.dylib", NULL};
#else
static const char *const folders[] = {"", NXS_OPENBLAS_FOLDERS NULL};
/* Fedora's first is serial, and its threaded builds end in p and o. Alpine's ends in 3. */
static const char *const files[] = {"libopenblas.so.0", "libopenblasp.so.0", "libopenblaso.so.0",
                                    "libopenblas.so.3", "libopenblas.so",    NULL};
#endif

/* Not every OpenBLAS has LAPACKE, so LAPACK goes by its Fortran symbols. */
#define REAL(name) [NXS_F32] = "s" #name "_", [NXS_F64] = "d" #name "_"
#define COMPLEX(name) [NXS_C64] = "c" #name "_", [NXS_C128] = "z" #name "_"

static const char *const symbols[NXS_OPENBLAS_FUNCTIONS][NXS_COMPUTE_TYPES] = {
    [NXS_GEMM] = {[NXS_F32] = "cblas_sgemm",
                  [NXS_F64] = "cblas_dgemm",
                  [NXS_C64] = "cblas_cgemm",
                  [NXS_C128] = "cblas_zgemm"},
    [NXS_FORTRAN_GEMM] = {REAL(gemm), COMPLEX(gemm)},
    [NXS_GEMV_OF_COMPLEX] = {[NXS_C64] = "cblas_cgemv", [NXS_C128] = "cblas_zgemv"},
    [NXS_TRMM] = {REAL(trmm), COMPLEX(trmm)},
    [NXS_TRSM] = {REAL(trsm), COMPLEX(trsm)},
    [NXS_POTRF] = {REAL(potrf), COMPLEX(potrf)},
    [NXS_GETRF] = {REAL(getrf), COMPLEX(getrf)},
    [NXS_GETRS] = {REAL(getrs), COMPLEX(getrs)},
    [NXS_GEQRF] = {REAL(geqrf), COMPLEX(geqrf)},
    [NXS_LARFT] = {REAL(larft), COMPLEX(larft)},
    [NXS_LASWP] = {REAL(laswp), COMPLEX(laswp)},
    [NXS_SYRK] = {REAL(syrk), COMPLEX(herk)},
    [NXS_SYEVD] = {REAL(syevd), COMPLEX(heevd)},
    [NXS_SYEV] = {REAL(syev), COMPLEX(heev)},
    [NXS_GESDD] = {REAL(gesdd), COMPLEX(gesdd)},
    [NXS_GESVD] = {REAL(gesvd), COMPLEX(gesvd)},
    [NXS_GEEV] = {REAL(geev), COMPLEX(geev)},
    [NXS_GEBAL] = {REAL(gebal), COMPLEX(gebal)},
    [NXS_GEBAK] = {REAL(gebak), COMPLEX(gebak)},
    [NXS_HSEQR] = {REAL(hseqr), COMPLEX(hseqr)},
    [NXS_LAQR3] = {REAL(laqr3), COMPLEX(laqr3)},
    [NXS_TREVC] = {REAL(trevc)},
    [NXS_GEQP3] = {REAL(geqp3), COMPLEX(geqp3)},
    [NXS_GTSV] = {REAL(gtsv), COMPLEX(gtsv)},
};

/* Notes in `*missing` the first symbol that the library lacks. */
static nxs_any_function *look_up(void *library, const char *symbol, const char **missing) {
  nxs_any_function *function = (nxs_any_function *)dlsym(library, symbol);
  if (!function && !*missing) *missing = symbol;
  return function;
}

static nxs_openblas refused(const char *subject, const char *verb, const char *object) {
  nxs_openblas none = {0};
  (void)snprintf(none.refusal, sizeof none.refusal, "%.400s%s%s", subject, verb, object);
  return none;
}

static nxs_openblas examine(void *library, const char *path) {
  typedef char *text_fn(void);
  typedef int number_fn(void);
  nxs_openblas blas = {.found = true};
  const char *missing = NULL;
  text_fn *config = (text_fn *)look_up(library, "openblas_get_config", &missing);
  text_fn *kernel = (text_fn *)look_up(library, "openblas_get_corename", &missing);
  number_fn *threading = (number_fn *)look_up(library, "openblas_get_parallel", &missing);
  blas.set_num_threads = (void (*)(int))look_up(library, "openblas_set_num_threads", &missing);
  for (int function = 0; function < NXS_OPENBLAS_FUNCTIONS; function++)
    for (int type = 0; type < NXS_COMPUTE_TYPES; type++)
      if (symbols[function][type])
        blas.function[function][type] = look_up(library, symbols[function][type], &missing);
  if (missing) return refused(path, " is not OpenBLAS with LAPACK, as it lacks ", missing);

  (void)snprintf(blas.build, sizeof blas.build, "%s", config());
  if (strstr(blas.build, "USE64BITINT")) return refused(path, " has ", "64-bit integers");
  blas.kernel = kernel();
  blas.threading = (nxs_openblas_threading)threading();
  return blas;
}

static void *load(const char *path) {
  return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

/* A serial build makes all its callers take turns, so it is the last resort. */
static nxs_openblas search(void) {
  nxs_openblas best = {0};
  for (const char *const *folder = folders; *folder; folder++) {
    for (const char *const *file = files; *file; file++) {
      char path[4096];
      (void)snprintf(path, sizeof path, "%s%s", *folder, *file);
      void *library = load(path);
      if (!library) continue;
      nxs_openblas candidate = examine(library, path);
      if (candidate.found && candidate.threading != NXS_SERIAL_BUILD) return candidate;
      if (!best.found) best = candidate;
    }
  }
  return best;
}

nxs_openblas nxs_openblas_find(void) {
  const char *chosen = getenv("NX_SHARD_OPENBLAS");
  if (!chosen || !*chosen) return search();
  if (strcmp(chosen, "none") == 0) return (nxs_openblas){0};
  void *library = load(chosen);
  return library ? examine(library, chosen) : refused(dlerror(), "", "");
}
