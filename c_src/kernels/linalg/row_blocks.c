#include "kernels/linalg/row_blocks.h"

#include <string.h>

#include "kernels/team.h"

/* A power of two, which devices share evenly. A block is tall enough for the stack to cost little,
 * and there must be as many blocks as the columns would have given tasks. */
static int64_t count_blocks(nxs_core a, int64_t q_columns) {
  enum { FEWEST_BYTES = 1 << 17, TALLNESS = 8, COLUMNS_IN_TASK = 16 };
  int64_t fewest_rows =
      nxs_max(TALLNESS * a.columns, FEWEST_BYTES / (a.columns * nxs_width(a.type)));
  int64_t blocks = 1;
  while (a.rows / (2 * blocks) >= fewest_rows)
    blocks *= 2;
  return q_columns == a.columns && blocks * COLUMNS_IN_TASK >= a.columns ? blocks : 1;
}

nxs_qr nxs_lay_out_qr(nxs_core a, int64_t q_columns, nxs_pieces *pieces) {
  int64_t n = a.columns, room = nxs_reflector_room(nxs_min(a.rows, n), nxs_max(n, q_columns));
  nxs_qr qr = {a, count_blocks(a, q_columns), .room_bytes = nxs_room(a.type, room)};
  qr.factors = nxs_piece(pieces, nxs_core_bytes(a));
  qr.rooms = nxs_piece(pieces, qr.blocks * qr.room_bytes);
  if (qr.blocks == 1) return qr;
  nxs_core stack = {a.type, qr.blocks * n, n};
  qr.stack.v = nxs_dense_block(a.type, nxs_piece(pieces, nxs_core_bytes(stack)), stack.rows, n);
  qr.stack.room = nxs_piece(pieces, qr.room_bytes);
  qr.spread = nxs_dense_block(a.type, nxs_piece(pieces, nxs_core_bytes(stack)), stack.rows, n);
  return qr;
}

static nxs_range rows_of(const nxs_qr *qr, int64_t block) {
  return (nxs_range){qr->a.rows * block / qr->blocks, qr->a.rows * (block + 1) / qr->blocks};
}

static nxs_reflectors reflectors_of(const nxs_qr *qr, int64_t block) {
  nxs_core a = qr->a;
  nxs_range rows = rows_of(qr, block);
  char *data = qr->factors + rows.start * a.columns * nxs_width(a.type);
  return (nxs_reflectors){
      nxs_dense_block(a.type, data, rows.end - rows.start, nxs_min(a.rows, a.columns)),
      qr->rooms + block * qr->room_bytes};
}

static nxs_matrix_view view_of(nxs_block a) {
  return (nxs_matrix_view){a.data, 1, a.pitch};
}

static nxs_block square_in(nxs_block stack, int64_t block) {
  int64_t n = stack.columns;
  return nxs_part_of(stack, (nxs_range){block * n, (block + 1) * n}, (nxs_range){0, n});
}

static void copy_square(const nxs_problem *problem, nxs_block to, nxs_block from) {
  problem->isa->moves->copy[to.type](&(nxs_matrix_view){to.data, to.pitch, 1},
                                     &(nxs_matrix_view){from.data, from.pitch, 1}, to.columns,
                                     to.columns);
}

typedef struct {
  /* It has no team, as a task cannot hand out others. */
  nxs_problem problem;
  const nxs_qr *qr;
  nxs_matrix_view a;
  nxs_block c;
} block_job;

static block_job job_for(const nxs_problem *problem, const nxs_qr *qr) {
  block_job job = {*problem, .qr = qr};
  job.problem.team = NULL;
  return job;
}

static void factor_rows(const nxs_problem *problem, const nxs_qr *qr, int64_t block,
                        nxs_matrix_view a, nxs_matrix_view r) {
  nxs_reflectors q = reflectors_of(qr, block);
  nxs_core part = {qr->a.type, q.v.rows, qr->a.columns};
  int64_t width = nxs_width(part.type);
  a.data += rows_of(qr, block).start * a.row * width;
  if (a.row != 1) nxs_transpose(problem, part, q.v.data, a.data);
  for (int64_t j = 0; a.row == 1 && j < part.columns; j++)
    memcpy(q.v.data + j * part.rows * width, a.data + j * a.column * width,
           (size_t)(part.rows * width));
  nxs_factor_qr(problem, nxs_dense_block(part.type, q.v.data, part.rows, part.columns), r, q.room);
}

static void factor_block(void *context, int64_t block) {
  const block_job *job = context;
  nxs_block r = square_in(job->qr->stack.v, block);
  factor_rows(&job->problem, job->qr, block, job->a, view_of(r));
  for (int64_t j = 0; j < r.columns; j++)
    nxs_set_identity(nxs_part_of(r, (nxs_range){j + 1, r.rows}, (nxs_range){j, j + 1}), 1);
}

void nxs_factor_by_rows(const nxs_problem *problem, const nxs_qr *qr, nxs_matrix_view a,
                        nxs_matrix_view r) {
  if (qr->blocks == 1) {
    factor_rows(problem, qr, 0, a, r);
    return;
  }
  block_job job = job_for(problem, qr);
  job.a = a;
  nxs_team_run(problem->team, qr->blocks, factor_block, &job);
  nxs_factor_qr(problem, qr->stack.v, r, qr->stack.room);
}

bool nxs_was_reflected(const nxs_qr *qr, int64_t column) {
  return nxs_get(qr->a.type, qr->rooms, column) != 0 ||
         (qr->blocks > 1 && nxs_get(qr->a.type, qr->stack.room, column) != 0);
}

static void multiply_block(void *context, int64_t block) {
  const block_job *job = context;
  nxs_block c = nxs_part_of(job->c, rows_of(job->qr, block), (nxs_range){0, job->c.columns});
  copy_square(&job->problem, c, square_in(job->qr->spread, block));
  nxs_extend_by_identity(c, c.columns);
  nxs_apply_reflectors(&job->problem, reflectors_of(job->qr, block), c, false);
}

void nxs_multiply_by_q(const nxs_problem *problem, const nxs_qr *qr, nxs_block c,
                       bool from_identity) {
  bool whole = qr->blocks == 1;
  nxs_block first = whole ? c : qr->spread;
  if (!from_identity && !whole) copy_square(problem, first, c);
  if (!from_identity) nxs_extend_by_identity(first, qr->a.columns);
  nxs_apply_reflectors(problem, whole ? reflectors_of(qr, 0) : qr->stack, first, from_identity);
  if (whole) return;
  block_job job = job_for(problem, qr);
  job.c = c;
  nxs_team_run(problem->team, qr->blocks, multiply_block, &job);
}
