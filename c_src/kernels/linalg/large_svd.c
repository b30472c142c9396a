#include "kernels/linalg/large_svd.h"

#include <string.h>

#include "kernels/linalg/condense.h"
#include "kernels/linalg/divide.h"
#include "kernels/linalg/row_blocks.h"

enum { SHORTEST_SIDE = 8 };

typedef struct {
  nxs_bidiagonal job;
  /* A tall matrix is first reduced to its R. */
  bool tall;
  nxs_qr qr;
  char *work;
} plan;

static plan lay_out(nxs_svd svd, nxs_pieces *pieces) {
  int64_t m = svd.a.rows, n = svd.a.columns, width = nxs_width(svd.a.type);
  plan f = {.tall = m >= 2 * n};
  f.work = nxs_piece(pieces, nxs_divide_scratch(svd.a.type, n, true));
  if (f.tall) f.qr = nxs_lay_out_qr((nxs_core){svd.a.type, m, n}, svd.u.columns, pieces);
  nxs_bidiagonal *job = &f.job;
  *job = nxs_lay_out_job(svd.a.type, f.tall ? n : m, n, pieces);
  job->left_scales = nxs_piece(pieces, nxs_reflector_room(n, svd.u.columns) * width);
  return f;
}

int64_t nxs_large_svd_scratch(nxs_svd svd) {
  nxs_pieces pieces = {0};
  bool by_rows = lay_out(svd, &pieces).qr.blocks > 1;
  return by_rows || svd.a.columns >= SHORTEST_SIDE ? pieces.used : 0;
}

/* `vt` comes with the right vectors of the bidiagonal matrix as its columns. */
static void reflect_right(const nxs_problem *p, const nxs_bidiagonal *job, nxs_block vt,
                          char *spare) {
  nxs_core square = {vt.type, vt.rows, vt.rows};
  nxs_apply_right_reflectors(p, job, vt, false);
  nxs_transpose(p, square, spare, vt.data);
  memcpy(vt.data, spare, (size_t)nxs_core_bytes(square));
  nxs_conjugate(vt.type, vt.data, square.rows * square.rows);
}

bool nxs_large_svd(const nxs_problem *p, nxs_svd svd, char *scratch) {
  plan f = lay_out(svd, &(nxs_pieces){scratch, 0});
  nxs_type type = svd.a.type;
  int m = svd.a.rows, n = svd.a.columns;

  if (f.tall) {
    nxs_factor_by_rows(p, &f.qr, (nxs_matrix_view){svd.a.data, 1, m},
                       (nxs_matrix_view){f.work, 1, n});
    nxs_keep_part((nxs_core){type, n, n}, f.work, NXS_LOWER);
  }
  double scale = nxs_condense(p, type, NXS_BIDIAGONAL, &f.job, f.tall ? f.work : svd.a.data);
  if (scale == 0) return false;

  nxs_range first_n = {0, n};
  nxs_condensed small = {f.job.diagonal, f.job.above, svd.vt, nxs_part_of(svd.u, first_n, first_n)};
  if (!nxs_divide_and_conquer(p, small, f.work)) return false;
  nxs_scale(nxs_real_type(type), f.job.diagonal, n, 1, scale);
  memcpy(svd.values, f.job.diagonal, (size_t)nxs_core_bytes((nxs_core){nxs_real_type(type), 1, n}));

  int rows = (int)f.job.rows;
  nxs_reflectors left = {{type, f.job.a, rows, n, (int)f.job.pitch}, f.job.left_scales};
  nxs_block reflected = f.tall ? small.left : svd.u;
  nxs_extend_by_identity(reflected, n);
  nxs_join_reflectors(p, left);
  nxs_apply_reflectors(p, left, reflected, false);
  if (f.tall) nxs_multiply_by_q(p, &f.qr, svd.u, false);
  reflect_right(p, &f.job, svd.vt, f.work);
  return true;
}
