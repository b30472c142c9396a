#include "kernels/blas/blas.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "kernels/elements.h"

/* Declared here because distributions disagree on where cblas.h is, and on whose it is. */
enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };
#define GEMM(Scalar)                                                                               \
  void (*)(int order, int a_form, int b_form, int m, int n, int k, Scalar alpha, const void *a,    \
           int lda, const void *b, int ldb, Scalar beta, void *c, int ldc)

static nxs_openblas library;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t vacancy = PTHREAD_COND_INITIALIZER;
static long room, callers;
static bool exiting;

/* Lets no more callers in, and returns whether those inside left in time. */
static bool drain(uint64_t patience_ns) {
  for (uint64_t start = nxs_now_ns(); nxs_now_ns() - start < patience_ns; usleep(1000)) {
    pthread_mutex_lock(&lock);
    exiting = true;
    bool empty = callers == 0;
    pthread_mutex_unlock(&lock);
    if (empty) return true;
  }
  return false;
}

/* When the process exits, OpenBLAS unmaps its work buffers, which crashes any thread that is using
 * them. Only glibc tells a handler the status, and so lets it skip that and not wait for LAPACK. */
#ifdef __GLIBC__
static void before_exit(int status, void *context NXS_UNUSED) {
  enum { PATIENCE_NS = 100000000 };
  if (drain(PATIENCE_NS)) return;
  fflush(NULL);
  _exit(status);
}
#define WATCH_EXIT() on_exit(before_exit, NULL)
#else
static void before_exit(void) {
  drain(UINT64_MAX);
}
#define WATCH_EXIT() atexit(before_exit)
#endif

/* OpenBLAS keeps a fixed table of work buffers, and ends the process when that overflows. A serial
 * build may have no locks at all. */
static void start(void) {
  library = nxs_openblas_find();
  if (!library.found) return;
  library.set_num_threads(1);
  const char *setting = strstr(library.build, "MAX_THREADS=");
  room = setting ? strtol(strchr(setting, '=') + 1, NULL, 10) : 1;
  if (room < 1 || library.threading == NXS_SERIAL_BUILD) room = 1;
  WATCH_EXIT();
}

const nxs_openblas *nxs_blas(void) {
  pthread_once(&once, start);
  return &library;
}

void nxs_blas_prepare_thread(void) {
  /* OpenMP keeps its thread count per thread. */
  if (nxs_blas()->threading != NXS_OPENMP_BUILD) return;
  pthread_mutex_lock(&lock);
  library.set_num_threads(1);
  pthread_mutex_unlock(&lock);
}

void nxs_blas_enter(void) {
  pthread_once(&once, start);
  pthread_mutex_lock(&lock);
  while (callers == room || exiting)
    pthread_cond_wait(&vacancy, &lock);
  callers++;
  pthread_mutex_unlock(&lock);
}

void nxs_blas_leave(void) {
  pthread_mutex_lock(&lock);
  callers--;
  pthread_cond_signal(&vacancy);
  pthread_mutex_unlock(&lock);
}

static nxs_matrix_view transposed(nxs_matrix_view plane) {
  return (nxs_matrix_view){plane.data, plane.column, plane.row};
}

/* Returns the distance between rows if the matrix is row-major, or else 0. */
static int leading(nxs_matrix_view plane, int64_t rows, int64_t columns) {
  int64_t distance = rows == 1 ? columns : plane.row;
  bool dense_rows = columns == 1 || plane.column == 1;
  return dense_rows && distance >= columns && distance <= NXS_BLAS_LIMIT ? (int)distance : 0;
}

bool nxs_blas_can_read(const void *data, nxs_type type) {
  return (uintptr_t)data % (uintptr_t)nxs_min(8, nxs_width(type)) == 0;
}

bool nxs_blas_accepts(nxs_matrix_view plane, int64_t rows, int64_t columns) {
  return rows <= NXS_BLAS_LIMIT && columns <= NXS_BLAS_LIMIT &&
         (leading(plane, rows, columns) || leading(transposed(plane), columns, rows));
}

static int form_of(nxs_matrix_view plane, int64_t rows, int64_t columns, int *distance) {
  *distance = leading(plane, rows, columns);
  if (*distance) return AS_IS;
  *distance = leading(transposed(plane), columns, rows);
  return TRANSPOSED;
}

static nxs_matmul flipped(nxs_matmul p) {
  return (nxs_matmul){transposed(p.b), transposed(p.a), transposed(p.c), p.n, p.m, p.k,
                      p.accumulate};
}

/* For one column, gemm would copy the whole matrix first. Real numbers have our own kernels. */
static void multiply_vector(nxs_matmul p, nxs_type type) {
  typedef void gemv(int order, int form, int m, int n, const void *alpha, const void *a, int lda,
                    const void *x, int x_step, const void *beta, void *y, int y_step);
  const c64 narrow[] = {1, p.accumulate};
  const c128 wide[] = {1, p.accumulate};
  int lda, form = form_of(p.a, p.m, p.k, &lda);
  nxs_blas_enter();
  ((gemv *)nxs_blas()->function[NXS_GEMV_OF_COMPLEX][type])(
      ROW_MAJOR, form, (int)(form == AS_IS ? p.m : p.k), (int)(form == AS_IS ? p.k : p.m),
      type == NXS_C64 ? (const void *)narrow : wide, p.a.data, lda, p.b.data, 1,
      type == NXS_C64 ? (const void *)&narrow[1] : &wide[1], p.c.data, 1);
  nxs_blas_leave();
}

void nxs_blas_multiply(const nxs_matmul *matmul, nxs_type type) {
  nxs_matmul p = matmul->m == 1 ? flipped(*matmul) : *matmul;
  if (nxs_types[type].family == NXS_COMPLEX && p.n == 1 && p.b.row == 1 && p.c.row == 1) {
    multiply_vector(p, type);
    return;
  }
  p = leading(matmul->c, matmul->m, matmul->n) ? *matmul : flipped(*matmul);

  int lda, ldb, ldc = leading(p.c, p.m, p.n);
  int a_form = form_of(p.a, p.m, p.k, &lda), b_form = form_of(p.b, p.k, p.n, &ldb);
  nxs_any_function *gemm = nxs_blas()->function[NXS_GEMM][type];
#define CALL(Scalar, one, beta)                                                                    \
  ((GEMM(Scalar))gemm)(ROW_MAJOR, a_form, b_form, (int)p.m, (int)p.n, (int)p.k, one, p.a.data,     \
                       lda, p.b.data, ldb, beta, p.c.data, ldc)

  nxs_blas_enter();
  switch (type) {
  case NXS_F32: CALL(f32, 1, p.accumulate); break;
  case NXS_F64: CALL(f64, 1, p.accumulate); break;
  case NXS_C64: CALL(const c64 *, &(c64){1}, &(c64){p.accumulate}); break;
  default: CALL(const c128 *, &(c128){1}, &(c128){p.accumulate}); break;
  }
  nxs_blas_leave();
}
