#include "kernels/blas/lapack.h"

#include <stddef.h>

#include "kernels/blas/blas.h"
#include "kernels/floats.h"

/* Fortran takes everything by address, and after that the length of each string. */
typedef const int *in;
typedef const char *flag;
typedef void potrf_fn(flag uplo, in n, void *a, in lda, int *info, size_t);
typedef void getrf_fn(in m, in n, void *a, in lda, int *pivots, int *info);
typedef void getrs_fn(flag trans, in n, in columns, const void *a, in lda, in pivots, void *b,
                      in ldb, int *info, size_t);
typedef void trsm_fn(flag side, flag uplo, flag trans, flag diag, in m, in n, const void *alpha,
                     const void *a, in lda, void *b, in ldb, size_t, size_t, size_t, size_t);
typedef void geqrf_fn(in m, in n, void *a, in lda, void *tau, void *work, in lwork, int *info);
typedef void gemm_fn(flag transa, flag transb, in m, in n, in k, const void *alpha, const void *a,
                     in lda, const void *b, in ldb, const void *beta, void *c, in ldc, size_t,
                     size_t);
typedef void larft_fn(flag direct, flag store, in n, in k, const void *v, in ldv, const void *tau,
                      void *t, in ldt, size_t, size_t);
typedef void laswp_fn(in n, void *a, in lda, in first, in last, in pivots, in step);
typedef void syrk_fn(flag uplo, flag trans, in n, in k, const void *alpha, const void *a, in lda,
                     const void *beta, void *c, in ldc, size_t, size_t);
typedef void syevd_fn(flag job, flag uplo, in n, void *a, in lda, void *w, void *work, in lwork,
                      int *iwork, in liwork, int *info, size_t, size_t);
typedef void heevd_fn(flag job, flag uplo, in n, void *a, in lda, void *w, void *work, in lwork,
                      void *rwork, in lrwork, int *iwork, in liwork, int *info, size_t, size_t);
typedef void gesdd_fn(flag job, in m, in n, void *a, in lda, void *s, void *u, in ldu, void *vt,
                      in ldvt, void *work, in lwork, int *iwork, int *info, size_t);
typedef void complex_gesdd_fn(flag job, in m, in n, void *a, in lda, void *s, void *u, in ldu,
                              void *vt, in ldvt, void *work, in lwork, void *rwork, int *iwork,
                              int *info, size_t);
typedef void syev_fn(flag job, flag uplo, in n, void *a, in lda, void *w, void *work, in lwork,
                     int *info, size_t, size_t);
typedef void heev_fn(flag job, flag uplo, in n, void *a, in lda, void *w, void *work, in lwork,
                     void *rwork, int *info, size_t, size_t);
typedef void gesvd_fn(flag jobu, flag jobvt, in m, in n, void *a, in lda, void *s, void *u, in ldu,
                      void *vt, in ldvt, void *work, in lwork, int *info, size_t, size_t);
typedef void complex_gesvd_fn(flag jobu, flag jobvt, in m, in n, void *a, in lda, void *s, void *u,
                              in ldu, void *vt, in ldvt, void *work, in lwork, void *rwork,
                              int *info, size_t, size_t);
typedef void geqp3_fn(in m, in n, void *a, in lda, int *order, void *tau, void *work, in lwork,
                      int *info);
typedef void complex_geqp3_fn(in m, in n, void *a, in lda, int *order, void *tau, void *work,
                              in lwork, void *rwork, int *info);
typedef void geev_fn(flag jobvl, flag jobvr, in n, void *a, in lda, void *wr, void *wi, void *vl,
                     in ldvl, void *vr, in ldvr, void *work, in lwork, int *info, size_t, size_t);
typedef void complex_geev_fn(flag jobvl, flag jobvr, in n, void *a, in lda, void *w, void *vl,
                             in ldvl, void *vr, in ldvr, void *work, in lwork, void *rwork,
                             int *info, size_t, size_t);
typedef void gebal_fn(flag job, in n, void *a, in lda, int *low, int *high, void *scale, int *info,
                      size_t);
typedef void gebak_fn(flag job, flag side, in n, in low, in high, const void *scale, in m, void *v,
                      in ldv, int *info, size_t, size_t);
typedef void hseqr_fn(flag job, flag compz, in n, in low, in high, void *h, in ldh, void *wr,
                      void *wi, void *z, in ldz, void *work, in lwork, int *info, size_t, size_t);
typedef void complex_hseqr_fn(flag job, flag compz, in n, in low, in high, void *h, in ldh, void *w,
                              void *z, in ldz, void *work, in lwork, int *info, size_t, size_t);
typedef void trevc_fn(flag side, flag which, int *select, in n, void *t, in ldt, void *vl, in ldvl,
                      void *vr, in ldvr, in mm, int *m, void *work, int *info, size_t, size_t);
typedef void laqr3_fn(in wantt, in wantz, in n, in top, in bottom, in nw, void *h, in ldh, in lowz,
                      in highz, void *z, in ldz, int *ns, int *nd, void *sr, void *si, void *v,
                      in ldv, in nh, void *t, in ldt, in nv, void *wv, in ldwv, void *work,
                      in lwork);
typedef void complex_laqr3_fn(in wantt, in wantz, in n, in top, in bottom, in nw, void *h, in ldh,
                              in lowz, in highz, void *z, in ldz, int *ns, int *nd, void *sh,
                              void *v, in ldv, in nh, void *t, in ldt, in nv, void *wv, in ldwv,
                              void *work, in lwork);
typedef void gtsv_fn(in n, in columns, void *dl, void *d, void *du, void *b, in ldb, int *info);

#define CALL(which, name, ...)                                                                     \
  (nxs_blas_enter(), ((name##_fn *)nxs_blas()->function[which][type])(__VA_ARGS__),                \
   nxs_blas_leave())

/* Workspaces go by formula, because a query answers in a float, which rounds large sizes down. Each
 * is LAPACK's documented minimum, plus this room for applying `count` reflectors in blocks to
 * `length` vectors. */
static int64_t blocks(int64_t count, int64_t length) {
  enum { MAX_BLOCK = 64 };
  return nxs_min(count, MAX_BLOCK) * (length + MAX_BLOCK + 1);
}

/* No element is smaller than an int, so `count` of them hold as many ints or real parts. */
static void *take(nxs_workspace *work, nxs_type type, int count) {
  work->count -= count;
  return (char *)work->elements + (int64_t)work->count * nxs_width(type);
}

static int64_t eigh_reals(int64_t n) {
  return 2 * n * n + 6 * n + 1;
}

static int64_t eigh_integers(int64_t n) {
  return 5 * n + 3;
}

int64_t nxs_pivoted_qr_workspace(int64_t rows, int64_t columns) {
  return 4 * columns + 1 + blocks(nxs_min(rows, columns), columns);
}

int64_t nxs_eig_workspace(int64_t n) {
  return 4 * n + 2 * blocks(n, n);
}

int64_t nxs_laqr3_workspace(int64_t n) {
  return 3 * n * n + nxs_eig_workspace(n);
}

int64_t nxs_trevc_workspace(int64_t n) {
  return 4 * n;
}

int64_t nxs_eigh_workspace(nxs_type type, int64_t n) {
  return eigh_reals(n) + eigh_integers(n) + blocks(n, n) + (nxs_is_complex(type) ? n * (n + 2) : 0);
}

static int64_t svd_reals(nxs_type type, int64_t rows, int64_t columns) {
  int64_t k = nxs_min(rows, columns);
  return nxs_is_complex(type) ? nxs_max(5 * k * k, 2 * (rows * columns + k * k)) + 7 * k : 0;
}

/* A matrix that is twice as long as wide is first reduced to a square. */
int64_t nxs_svd_workspace(nxs_type type, bool full, int64_t rows, int64_t columns) {
  int64_t k = nxs_min(rows, columns);
  return (nxs_is_complex(type) ? 2 : 4) * k * k + 7 * k + nxs_max(rows, columns) + 8 * k +
         svd_reals(type, rows, columns) + blocks(k, full ? rows + columns : 3 * k);
}

bool nxs_potrf(nxs_block a) {
  nxs_type type = a.type;
  int info;
  CALL(NXS_POTRF, potrf, "U", &a.rows, a.data, &a.pitch, &info, 1);
  return info == 0;
}

static c128 number(nxs_type type, double value) {
  c128 held = 0;
  nxs_set(type, &held, 0, value);
  return held;
}

void nxs_herk(nxs_block a, nxs_block c) {
  nxs_type type = a.type;
  c128 alpha = number(type, -1), beta = number(type, 1);
  CALL(NXS_SYRK, syrk, "U", "C", &c.rows, &a.rows, &alpha, a.data, &a.pitch, &beta, c.data,
       &c.pitch, 1, 1);
}

void nxs_block_product(nxs_block c, nxs_product_use use, nxs_block a, bool adjoint, nxs_block b) {
  nxs_type type = c.type;
  c128 alpha = number(type, use == NXS_SUBTRACTS ? -1 : 1),
       beta = number(type, use == NXS_SUBTRACTS);
  CALL(NXS_FORTRAN_GEMM, gemm, adjoint ? "C" : "N", "N", &c.rows, &c.columns, &b.rows, &alpha,
       a.data, &a.pitch, b.data, &b.pitch, &beta, c.data, &c.pitch, 1, 1);
}

bool nxs_getrf(nxs_block a, int *pivots) {
  nxs_type type = a.type;
  int info;
  CALL(NXS_GETRF, getrf, &a.rows, &a.columns, a.data, &a.pitch, pivots, &info);
  return info == 0;
}

void nxs_laswp(nxs_block a, nxs_range rows, const int *pivots) {
  nxs_type type = a.type;
  int first = (int)rows.start + 1, last = (int)rows.end, step = 1;
  CALL(NXS_LASWP, laswp, &a.columns, a.data, &a.pitch, &first, &last, pivots, &step);
}

void nxs_getrs(nxs_block lu, const int *pivots, nxs_block b) {
  nxs_type type = b.type;
  int info;
  CALL(NXS_GETRS, getrs, "N", &b.rows, &b.columns, lu.data, &lu.pitch, pivots, b.data, &b.pitch,
       &info, 1);
}

static void triangular(nxs_openblas_function which, nxs_triangle form, nxs_block a, nxs_block b) {
  nxs_type type = b.type;
  c128 one = number(type, 1);
  flag transform = form.adjoint ? "C" : form.transposed ? "T" : "N";
  CALL(which, trsm, form.left ? "L" : "R", form.lower ? "L" : "U", transform, form.unit ? "U" : "N",
       &b.rows, &b.columns, &one, a.data, &a.pitch, b.data, &b.pitch, 1, 1, 1, 1);
}

void nxs_trsm(nxs_triangle form, nxs_block a, nxs_block b) {
  triangular(NXS_TRSM, form, a, b);
}

void nxs_trmm(nxs_triangle form, nxs_block a, nxs_block b) {
  triangular(NXS_TRMM, form, a, b);
}

void nxs_geqrf(nxs_block a, void *tau, nxs_workspace work) {
  nxs_type type = a.type;
  int info;
  CALL(NXS_GEQRF, geqrf, &a.rows, &a.columns, a.data, &a.pitch, tau, work.elements, &work.count,
       &info);
}

void nxs_geqp3(nxs_type type, int rows, int columns, void *a, int *order, void *tau,
               nxs_workspace work) {
  int info;
  if (nxs_is_complex(type)) {
    void *reals = take(&work, type, 2 * columns);
    CALL(NXS_GEQP3, complex_geqp3, &rows, &columns, a, &rows, order, tau, work.elements,
         &work.count, reals, &info);
  } else {
    CALL(NXS_GEQP3, geqp3, &rows, &columns, a, &rows, order, tau, work.elements, &work.count,
         &info);
  }
}

void nxs_larft(nxs_block v, const void *tau, nxs_block t) {
  nxs_type type = v.type;
  CALL(NXS_LARFT, larft, "F", "C", &v.rows, &v.columns, v.data, &v.pitch, tau, t.data, &t.pitch, 1,
       1);
}

bool nxs_syev(nxs_type type, nxs_method method, int n, void *a, void *values, nxs_workspace work) {
  int info, integer_count = (int)eigh_integers(n), real_count = (int)eigh_reals(n);
  int *integers = take(&work, type, integer_count);
  void *reals = nxs_is_complex(type) ? take(&work, type, real_count) : NULL;
  if (method == NXS_QR_ITERATION && nxs_is_complex(type)) {
    CALL(NXS_SYEV, heev, "V", "U", &n, a, &n, values, work.elements, &work.count, reals, &info, 1,
         1);
  } else if (method == NXS_QR_ITERATION) {
    CALL(NXS_SYEV, syev, "V", "U", &n, a, &n, values, work.elements, &work.count, &info, 1, 1);
  } else if (nxs_is_complex(type)) {
    CALL(NXS_SYEVD, heevd, "V", "U", &n, a, &n, values, work.elements, &work.count, reals,
         &real_count, integers, &integer_count, &info, 1, 1);
  } else {
    CALL(NXS_SYEVD, syevd, "V", "U", &n, a, &n, values, work.elements, &work.count, integers,
         &integer_count, &info, 1, 1);
  }
  return info == 0;
}

bool nxs_gesvd(nxs_type type, nxs_method method, bool full, int rows, int columns, void *a,
               void *values, void *u, void *vt, nxs_workspace work) {
  int info, k = (int)nxs_min(rows, columns), vt_rows = full ? columns : k;
  int *integers = take(&work, type, 8 * k);
  void *reals = take(&work, type, (int)svd_reals(type, rows, columns));
  flag job = full ? "A" : "S";
  if (method == NXS_QR_ITERATION && nxs_is_complex(type)) {
    CALL(NXS_GESVD, complex_gesvd, job, job, &rows, &columns, a, &rows, values, u, &rows, vt,
         &vt_rows, work.elements, &work.count, reals, &info, 1, 1);
  } else if (method == NXS_QR_ITERATION) {
    CALL(NXS_GESVD, gesvd, job, job, &rows, &columns, a, &rows, values, u, &rows, vt, &vt_rows,
         work.elements, &work.count, &info, 1, 1);
  } else if (nxs_is_complex(type)) {
    CALL(NXS_GESDD, complex_gesdd, job, &rows, &columns, a, &rows, values, u, &rows, vt, &vt_rows,
         work.elements, &work.count, reals, integers, &info, 1);
  } else {
    CALL(NXS_GESDD, gesdd, job, &rows, &columns, a, &rows, values, u, &rows, vt, &vt_rows,
         work.elements, &work.count, integers, &info, 1);
  }
  return info == 0;
}

bool nxs_geev(nxs_type type, int n, void *a, void *values, void *left, void *right,
              nxs_workspace work) {
  int info;
  flag left_job = left ? "V" : "N", right_job = right ? "V" : "N";
  if (nxs_is_complex(type)) {
    void *reals = take(&work, type, 2 * n);
    CALL(NXS_GEEV, complex_geev, left_job, right_job, &n, a, &n, values, left, &n, right, &n,
         work.elements, &work.count, reals, &info, 1, 1);
  } else {
    void *imaginary = (char *)values + (int64_t)n * nxs_width(type);
    CALL(NXS_GEEV, geev, left_job, right_job, &n, a, &n, values, imaginary, left, &n, right, &n,
         work.elements, &work.count, &info, 1, 1);
  }
  return info == 0;
}

bool nxs_gebal(nxs_block a, void *balance) {
  nxs_type type = a.type;
  int info, low, high;
  CALL(NXS_GEBAL, gebal, "B", &a.rows, a.data, &a.pitch, &low, &high, balance, &info, 1);
  return info == 0 && low == 1 && high == a.rows;
}

void nxs_gebak(nxs_block vectors, bool left, const void *balance) {
  nxs_type type = vectors.type;
  int info, low = 1;
  CALL(NXS_GEBAK, gebak, "S", left ? "L" : "R", &vectors.rows, &low, &vectors.rows, balance,
       &vectors.columns, vectors.data, &vectors.pitch, &info, 1, 1);
}

bool nxs_hseqr(nxs_block h, void *values, void *z, nxs_workspace work) {
  nxs_type type = h.type;
  int info, low = 1, n = h.rows;
  flag job = z ? "S" : "E", vectors = z ? "V" : "N";
  if (nxs_is_complex(type)) {
    CALL(NXS_HSEQR, complex_hseqr, job, vectors, &n, &low, &n, h.data, &h.pitch, values, z, &n,
         work.elements, &work.count, &info, 1, 1);
  } else {
    void *imaginary = (char *)values + (int64_t)n * nxs_width(type);
    CALL(NXS_HSEQR, hseqr, job, vectors, &n, &low, &n, h.data, &h.pitch, values, imaginary, z, &n,
         work.elements, &work.count, &info, 1, 1);
  }
  return info == 0;
}

nxs_deflation nxs_laqr3(nxs_block h, int window, void *values, void *imaginary, void *u,
                        void *work) {
  nxs_type type = h.type;
  int n = h.rows, one = 1;
  nxs_workspace room = {work, (int)nxs_laqr3_workspace(n)};
  void *v = take(&room, type, n * n), *t = take(&room, type, n * n), *wv = take(&room, type, n * n);
  nxs_deflation d;
  if (nxs_is_complex(type)) {
    CALL(NXS_LAQR3, complex_laqr3, &one, &one, &n, &one, &n, &window, h.data, &h.pitch, &one, &n, u,
         &n, &d.shifts, &d.converged, values, v, &n, &n, t, &n, &n, wv, &n, work, &room.count);
  } else {
    CALL(NXS_LAQR3, laqr3, &one, &one, &n, &one, &n, &window, h.data, &h.pitch, &one, &n, u, &n,
         &d.shifts, &d.converged, values, imaginary, v, &n, &n, t, &n, &n, wv, &n, work,
         &room.count);
  }
  return d;
}

void nxs_trevc(nxs_block t, bool left, nxs_range columns, nxs_block x, void *work) {
  nxs_type type = t.type;
  nxs_workspace room = {work, (int)nxs_trevc_workspace(t.rows)};
  int info, found, *chosen = take(&room, type, t.rows);
  for (int i = 0; i < t.rows; i++)
    chosen[i] = i >= columns.start && i < columns.end;
  x = nxs_part_of(x, (nxs_range){0, x.rows}, columns);
  CALL(NXS_TREVC, trevc, left ? "L" : "R", "S", chosen, &t.rows, t.data, &t.pitch, x.data, &x.pitch,
       x.data, &x.pitch, &x.columns, &found, work, &info, 1, 1);
}

bool nxs_gtsv(nxs_type type, int n, int columns, void *below, void *diagonal, void *above,
              void *b) {
  int info;
  CALL(NXS_GTSV, gtsv, &n, &columns, below, diagonal, above, b, &n, &info);
  return info == 0;
}
