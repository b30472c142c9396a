#include "kernels/linalg/condense.h"

#include <math.h>
#include <string.h>

#include "kernels/team.h"

enum { MOST_PIECES = 32, FEWEST_IN_PIECE = 32768, COLUMNS = NXS_BIDIAGONAL_COLUMNS };

nxs_bidiagonal nxs_lay_out_job(nxs_type type, int64_t rows, int64_t columns, nxs_pieces *pieces) {
  int64_t width = nxs_width(type), with_spares = columns + 2 * (int64_t)COLUMNS;
  /* An odd number of lines keeps neighbouring columns out of each other's cache sets. */
  int64_t pitch = (nxs_ceil_div(rows * width, NXS_ALIGNMENT) | 1) * NXS_ALIGNMENT / width;
  nxs_bidiagonal job = {.rows = rows, .columns = columns, .pitch = pitch};

  char **by_column[] = {&job.diagonal, &job.above, &job.y, &job.v};
  char **by_row[] = {&job.u, &job.x, &job.next_u};
  job.a = nxs_piece(pieces, with_spares * pitch * width);
  for (int i = 0; i < 4; i++)
    *by_column[i] = nxs_piece(pieces, with_spares * width);
  for (int i = 0; i < 3; i++)
    *by_row[i] = nxs_piece(pieces, pitch * width);
  job.sums = nxs_piece(pieces, MOST_PIECES * pitch * width);
  job.right = nxs_piece(pieces, columns * columns * width);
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

static double reduce(const nxs_problem *problem, nxs_type type, pass p, const char *from) {
  const nxs_bidiagonal *job = p.job;
  const nxs_bidiagonal_precision *kernels =
      type == NXS_F32 ? &problem->isa->bidiagonal->of_f32 : &problem->isa->bidiagonal->of_f64;
  p.steps = p.symmetric ? &kernels->to_tridiagonal : &kernels->to_bidiagonal;
  memset(job->a, 0, (size_t)(job->sums - job->a));
  double scale = kernels->load(job, from);

  for (; scale != 0 && p.step < job->columns; p.step++) {
    p.steps->begin(job, p.step);
    int64_t later = job->columns - p.step - 1;
    if (later == 0) break;
    int64_t worth = later * (job->rows - p.step) / FEWEST_IN_PIECE / (p.symmetric ? 2 : 1);
    p.pieces =
        nxs_max(1, nxs_min(worth, problem->team ? nxs_min(problem->team->size, MOST_PIECES) : 1));
    nxs_team_run(problem->team, p.pieces, pass_piece, &p);
    p.steps->end(job, p.step, p.pieces);
  }
  return scale;
}

double nxs_bidiagonalise(const nxs_problem *problem, nxs_type type, const nxs_bidiagonal *job,
                         const char *from) {
  return reduce(problem, type, (pass){.job = job}, from);
}

double nxs_tridiagonalise(const nxs_problem *problem, nxs_type type, const nxs_bidiagonal *job,
                          const char *from) {
  return reduce(problem, type, (pass){.job = job, .symmetric = true}, from);
}
