#include "schedule/grid.h"

#include <string.h>

/* A cut further in must be this much better, since whole rows suit the next step too. */
#define CLEARLY 0.93
#define BADLY 1.2

/* So many of the longest loops are tried. */
enum { MOST_CUT = 4 };

typedef struct {
  const nxs_step *step;
  int count, loop[MOST_CUT];
  /* Of a device's box, and of a cell of the grid at hand. */
  int64_t box[NXS_MAX_LOOPS], cell[NXS_MAX_LOOPS];
  nxs_grid tried, best;
} search;

double nxs_elements_of(const nxs_step *step, const int64_t *length, const nxs_access *operand) {
  double elements = 1;
  for (int i = 0; i < step->rank; i++)
    if (operand->stride[i]) elements *= (double)length[i];
  return elements;
}

/* A piece of a row takes as long as whole vectors do. */
static double share_of(const nxs_step *step, const int64_t *length) {
  double share = 1;
  for (int i = 0; i < step->rank - step->partial; i++) {
    int64_t extent = step->loop[i].extent;
    bool along_row = step->access->stride[i] == 1 && extent / 2 >= NXS_LINE && length[i] < NXS_LINE;
    if (step->loop[i].role != NXS_FIXED)
      share *= (double)(along_row ? NXS_LINE : length[i]) / (double)extent;
  }
  return share;
}

static void find_box(const nxs_mesh *mesh, const nxs_step *step, int64_t *length) {
  for (int i = 0; i < step->rank; i++)
    length[i] = nxs_ceil_div(step->loop[i].extent, nxs_split_parts(mesh, step->loop[i].split));
}

static double time_of(const nxs_step *step, const int64_t *cell) {
  double moved = 0;
  for (int a = 1; a < step->access_count && step->kind->reuses_operands; a++)
    moved += nxs_elements_of(step, cell, &step->access[a]);
  return step->work * share_of(step, cell) + NXS_MOVING_WORK * moved;
}

void nxs_time_grid(const nxs_mesh *mesh, const nxs_step *step, nxs_grid *grid) {
  int64_t cell[NXS_MAX_LOOPS] = {0};
  find_box(mesh, step, cell);
  for (int i = 0; i < step->rank; i++)
    cell[i] = nxs_longest_piece(cell[i], grid->cuts[i], grid->grain[i]);
  grid->time = time_of(step, cell);
}

static void judge(search *s) {
  s->tried.time = time_of(s->step, s->cell);
  double margin = s->step->kind->reuses_operands ? 1 : CLEARLY;
  if (!s->best.threads || s->tried.time < margin * s->best.time) s->best = s->tried;
}

static int64_t piece_of(const search *s, int loop, int cuts) {
  return nxs_longest_piece(s->box[loop], cuts, nxs_grain_for(s->step, loop, s->box[loop], cuts));
}

/* Outer loops get their most cuts first. Of the cuts that give one length, only the fewest count.
 */
static void try_cuts(search *s, int at, int threads) {
  if (at == s->count || threads == 1) {
    judge(s);
    return;
  }
  int loop = s->loop[at], before = s->tried.threads;
  for (int cuts = (int)nxs_min(threads, s->box[loop]); cuts >= 1; cuts--) {
    s->cell[loop] = piece_of(s, loop, cuts);
    if (cuts > 1 && piece_of(s, loop, cuts - 1) <= s->cell[loop]) continue;
    s->tried.grain[loop] = nxs_grain_for(s->step, loop, s->box[loop], cuts);
    s->tried.cuts[loop] = cuts;
    s->tried.threads = before * cuts;
    try_cuts(s, at + 1, threads / cuts);
    if (at == s->count - 1) break;
  }
  s->cell[loop] = s->box[loop];
  s->tried.cuts[loop] = 1;
  s->tried.threads = before;
}

nxs_grid nxs_whole_grid(void) {
  nxs_grid grid = {.threads = 1};
  for (int i = 0; i < NXS_MAX_LOOPS; i++)
    grid.cuts[i] = grid.grain[i] = 1;
  return grid;
}

nxs_grid nxs_best_grid(const nxs_mesh *mesh, const nxs_step *step, int rank, int threads) {
  search s = {.step = step, .tried = nxs_whole_grid()};
  find_box(mesh, step, s.box);
  memcpy(s.cell, s.box, sizeof s.cell);
  for (int i = 0; i < step->rank; i++) {
    int longer = 0;
    for (int j = 0; j < rank; j++)
      longer += step->loop[j].role == NXS_PARALLEL &&
                (s.box[j] > s.box[i] || (s.box[j] == s.box[i] && j < i));
    if (i < rank && step->loop[i].role == NXS_PARALLEL && s.box[i] > 1 && longer < MOST_CUT)
      s.loop[s.count++] = i;
  }
  try_cuts(&s, 0, threads);
  return s.best;
}

bool nxs_is_badly_split(const nxs_mesh *mesh, const nxs_step *step) {
  int64_t box[NXS_MAX_LOOPS] = {0};
  find_box(mesh, step, box);
  double parts = 1;
  for (int i = 0; i < step->rank - step->partial; i++)
    parts *= nxs_split_parts(mesh, step->loop[i].split);
  return share_of(step, box) * parts > BADLY;
}
