#include "kernels/linalg/condense.h"

#include <math.h>
#include <string.h>

#include "kernels/linalg/panels.h"
#include "kernels/team.h"

enum {
  MOST_PIECES = 32,
  FEWEST_BYTES = 1 << 17,
  COLUMNS = NXS_BIDIAGONAL_COLUMNS,
  SPARES = 2 * COLUMNS
};

nxs_bidiagonal nxs_lay_out_job(nxs_type type, int64_t rows, int64_t columns, nxs_pieces *pieces) {
  int64_t width = nxs_width(type), with_spares = columns + SPARES;
  int64_t pitch = nxs_pitch_for(type, rows);
  nxs_bidiagonal job = {.rows = rows, .columns = columns, .pitch = pitch};

  job.right = nxs_piece(pieces, columns * columns * width);
  job.right_scales = nxs_piece(pieces, nxs_reflector_room(columns - 1, columns) * width);
  job.sums = nxs_piece(pieces, MOST_PIECES * pitch * width);
  char **by_column[] = {&job.diagonal, &job.above, &job.y, &job.v};
  char **by_row[] = {&job.u, &job.x, &job.next_u};
  for (int i = 0; i < 4; i++)
    *by_column[i] = nxs_piece(pieces, with_spares * width);
  for (int i = 0; i < 3; i++)
    *by_row[i] = nxs_piece(pieces, (pitch + COLUMNS) * width);
  job.a = nxs_piece(pieces, with_spares * pitch * width);
  return job;
}

typedef struct {
  const nxs_bidiagonal *job;
  const nxs_householder_steps *steps;
  bool symmetric;
  int64_t step, pieces;
} pass;

/* The first column of a piece. Those of a triangle get longer, as its columns get shorter. */
static int64_t start_of(const pass *p, int64_t piece) {
  int64_t first = p->symmetric ? (p->step + 1) / COLUMNS * COLUMNS : p->step + 1;
  double share = (double)piece / (double)p->pieces, later = (double)(p->job->columns - first);
  return first +
         nxs_round_up((int64_t)(later * (p->symmetric ? 1 - sqrt(1 - share) : share)), COLUMNS);
}

static void pass_piece(void *context, int64_t task) {
  const pass *p = context;
  p->steps->pass(p->job, p->step, (nxs_range){start_of(p, task), start_of(p, task + 1)}, task);
}

double nxs_condense(const nxs_problem *problem, nxs_type type, nxs_condensed_form form,
                    const nxs_bidiagonal *job, const char *from) {
  const nxs_bidiagonal_precision *kernels = &problem->isa->bidiagonal->of[type];
  pass p = {job, &kernels->to[form], .symmetric = form == NXS_TRIDIAGONAL};
  const char *end = job->a + (job->columns + SPARES) * job->pitch * nxs_width(type);
  memset(job->diagonal, 0, (size_t)(end - job->diagonal));
  double scale = kernels->load(job, from);

  for (; scale != 0 && p.step < job->columns; p.step++) {
    p.steps->begin(job, p.step);
    int64_t later = job->columns - p.step - 1;
    if (later == 0) break;
    int64_t rows = form == NXS_HESSENBERG ? job->rows : job->rows - p.step;
    int64_t worth = later * rows * nxs_width(type) / FEWEST_BYTES / (p.symmetric ? 2 : 1);
    p.pieces =
        nxs_max(1, nxs_min(worth, problem->team ? nxs_min(problem->team->size, MOST_PIECES) : 1));
    nxs_team_run(problem->team, p.pieces, pass_piece, &p);
    p.steps->end(job, p.step, p.pieces);
  }
  return scale;
}

void nxs_apply_right_reflectors(const nxs_problem *problem, const nxs_bidiagonal *job, nxs_block c,
                                bool from_identity) {
  int64_t n = job->columns;
  if (from_identity) nxs_set_identity(c, 0);
  if (n == 1) return;
  nxs_reflectors q = {nxs_dense_block(c.type, job->right, n - 1, n - 1), job->right_scales};
  nxs_join_reflectors(problem, q);
  nxs_apply_reflectors(problem, q, nxs_part_of(c, (nxs_range){1, n}, (nxs_range){from_identity, n}),
                       from_identity);
}
