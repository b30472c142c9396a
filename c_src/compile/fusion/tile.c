/* Who runs what, and in how large pieces. */
#include <math.h>

#include "compile/passes.h"

/* Less work than this is not worth a barrier, so each replica repeats it. */
#define WORTH_DIVIDING 131072.0
/* The iterations in a tile of a band. A few arrays of this length fit a core's second cache. */
#define TILE_VOLUME 16384.0
/* A product needs more rows to repay its packing. */
#define PRODUCT_TILE_VOLUME 65536.0
#define MAX_TILE_VOLUME 262144.0
#define NARROWEST_PACKING 48.0
/* Of finding a window, which is likely to miss the cache. */
#define WINDOW_WORK 400.0
/* A division counts as even if the replicas are busy for this share of the time. */
#define EVEN 0.9

enum { MAX_BAND = 32 };

/* The elements that a gather or scatter moves for each set of indices. A copy has one window. */
static double window_volume(const nxs_step *step) {
  double volume = 1;
  for (int i = 0; i < step->rank; i++) {
    nxs_role role = step->loop[i].role;
    bool moves_indices = step->access_count > 2 && step->access[2].stride[i] != 0;
    if (role != NXS_FIXED && role != NXS_SERIAL && !moves_indices)
      volume *= (double)step->loop[i].extent;
  }
  return volume;
}

static double work_per_iteration(const nxs_schedule *schedule, const nxs_step *step) {
  if (step->kind == NXS_STEP_DOT)
    return nxs_is_integer(nxs_accessed(schedule, step->access)->type) ? 2 : 0.25;
  if (step->kind == NXS_STEP_ROUTINE) return step->problem.routine->work(&step->problem);
  if (!nxs_is_fused(step)) return 4 + WINDOW_WORK / window_volume(step);

  double work = 2 * step->access_count;
  for (int t = 0; t < step->term_count; t++) {
    const nxs_term *term = &step->term[t];
    if (term->kind != NXS_APPLY) continue;
    bool is_complex = nxs_types[term->type].family == NXS_COMPLEX;
    work += nxs_functions[term->function].work + (is_complex ? 200 : 0);
  }
  return work;
}

static void weigh(const nxs_schedule *schedule, nxs_step *step) {
  nxs_axes used = 0;
  for (int i = 0; i < step->rank; i++)
    used |= nxs_split_axes(step->loop[i].split);
  step->replicas = nxs_split_rest(&schedule->mesh, used);
  step->work = nxs_step_volume(step, 0) * work_per_iteration(schedule, step);
}

static int64_t piece_of(const nxs_mesh *mesh, const nxs_loop *loop) {
  return nxs_ceil_div(loop->extent, nxs_split_parts(mesh, loop->split));
}

static double evenness(const nxs_mesh *mesh, const nxs_step *step, int loop) {
  int64_t piece = piece_of(mesh, &step->loop[loop]);
  return (double)piece / (double)nxs_round_up(piece, nxs_split_parts(mesh, step->replicas));
}

/* Picks among the first `rank` loops: the outermost that divides evenly. A product takes the
 * longest instead, as each replica reads the whole of the operand that the loop does not cut. */
static int loop_to_divide(const nxs_mesh *mesh, const nxs_step *step, int rank) {
  int best = -1;
  double best_score = 0;
  for (int i = 0; i < rank; i++) {
    int64_t piece = piece_of(mesh, &step->loop[i]);
    if (step->loop[i].role != NXS_PARALLEL || piece < 2) continue;
    double score = evenness(mesh, step, i);
    if (score >= EVEN) score = step->kind == NXS_STEP_DOT ? (double)piece : 1;
    if (score > best_score) {
      best = i;
      best_score = score;
    }
  }
  return best;
}

static void share_among_replicas(const nxs_mesh *mesh, nxs_step *step) {
  double boxes = (double)mesh->devices / nxs_split_parts(mesh, step->replicas);
  step->repeated = step->kind != NXS_STEP_CALL && step->work / boxes < WORTH_DIVIDING;
  if (!step->repeated && step->replicas) step->divided = loop_to_divide(mesh, step, step->rank);
}

/* Whether `later` can follow `earlier` row by row. Sets `linked` if one uses what the other writes.
 */
static bool rows_independent(const nxs_schedule *schedule, const nxs_step *earlier,
                             const nxs_step *later, int rank, bool *linked) {
  for (const nxs_access *a = earlier->access; a < earlier->access + earlier->access_count; a++)
    for (const nxs_access *b = later->access; b < later->access + later->access_count; b++) {
      if (a->storage != b->storage || (!a->writes && !b->writes)) continue;
      if (!nxs_stays_in_row(schedule, earlier, a, rank) ||
          !nxs_stays_in_row(schedule, later, b, rank))
        return false;
      *linked = true;
    }
  return true;
}

/* Whether the steps can go row by row over their first `rank` loops, with no other loop split. */
static bool has_rows(const nxs_mesh *mesh, const nxs_step *step, int rank) {
  for (int i = rank; i < step->rank; i++)
    if (step->loop[i].split) return false;
  int divided = loop_to_divide(mesh, step, rank);
  return rank > 0 && (!step->replicas || (divided >= 0 && evenness(mesh, step, divided) >= EVEN));
}

static bool can_join(const nxs_step *step) {
  return nxs_is_fused(step) || step->kind == NXS_STEP_DOT;
}

/* Returns how many outer loops the band has in common once steps[length] has joined, or 0. */
static int rank_with(const nxs_schedule *schedule, nxs_step *const *steps, int length, int most) {
  const nxs_step *first = steps[0], *next = steps[length];
  if (!can_join(next)) return 0;
  int rank = 0;
  while (rank < most && rank < next->rank && first->loop[rank].role == NXS_PARALLEL &&
         next->loop[rank].role == NXS_PARALLEL &&
         first->loop[rank].split == next->loop[rank].split &&
         first->loop[rank].extent == next->loop[rank].extent)
    rank++;

  for (; has_rows(&schedule->mesh, first, rank) && has_rows(&schedule->mesh, next, rank); rank--) {
    bool independent = true, linked = false;
    for (int i = 0; i < length && independent; i++)
      independent = rows_independent(schedule, steps[i], next, rank, &linked);
    if (independent) return linked ? rank : 0;
  }
  return 0;
}

/* The elements that an access reaches from the loop `first` on. */
static double reach(const nxs_step *step, const nxs_access *access, int first) {
  double volume = 1;
  for (int i = first; i < step->rank; i++)
    if (access->stride[i]) volume *= (double)step->loop[i].extent;
  return volume;
}

static double widest(nxs_step *const *steps, int length, int first_loop) {
  double volume = 1;
  for (int i = 0; i < length; i++)
    volume =
        fmax(volume, steps[i]->kind == NXS_STEP_DOT ? reach(steps[i], steps[i]->access, first_loop)
                                                    : nxs_step_volume(steps[i], first_loop));
  return volume;
}

/* What packing an operand for one tile costs, in elements. A narrow one is padded to a panel. */
static double packing(const nxs_step *dot, const nxs_access *operand, int first) {
  double depth = 1, all = reach(dot, operand, first);
  for (int i = first; i < dot->rank; i++)
    if (dot->loop[i].role == NXS_REDUCED) depth *= (double)dot->loop[i].extent;
  return fmax(all, NARROWEST_PACKING * depth);
}

/* The most that a product would pack again for each tile. What grows with the tile is never repaid.
 */
static double repacked(nxs_step *const *steps, const nxs_band *band) {
  double volume = 0;
  for (int i = 0; i < band->length; i++)
    for (int a = 1; a < 3 && steps[i]->kind == NXS_STEP_DOT; a++) {
      const nxs_access *operand = &steps[i]->access[a];
      for (int loop = 0; loop <= band->loop; loop++)
        if (!operand->stride[loop])
          volume = fmax(volume, operand->stride[band->loop]
                                    ? INFINITY
                                    : packing(steps[i], operand, band->loop + 1));
    }
  return volume;
}

/* Sets the band's tiles, and returns whether they are worth it. A tile must be at least as large as
 * what its products pack again. */
static bool choose_tiles(nxs_step *const *steps, nxs_band *band) {
  double volume = TILE_VOLUME;
  for (int i = 0; i < band->length; i++)
    if (steps[i]->kind == NXS_STEP_DOT) volume = PRODUCT_TILE_VOLUME;
  band->loop = 0;
  while (band->loop < band->rank - 1 && widest(steps, band->length, band->loop + 1) > volume)
    band->loop++;
  volume = fmax(volume, repacked(steps, band));
  if (volume > MAX_TILE_VOLUME) return false;
  band->rows = nxs_max(1, (int64_t)(volume / widest(steps, band->length, band->loop + 1)));
  return true;
}

/* Returns the longest band that starts at steps[0], if it has more than a couple of tiles. */
static nxs_band find_band(const nxs_schedule *schedule, nxs_step *const *steps, int available) {
  if (!can_join(steps[0])) return (nxs_band){0};
  nxs_band band = {.length = 1, .rank = steps[0]->rank};
  while (band.length < available && band.length < MAX_BAND) {
    nxs_band longer = {.length = band.length + 1,
                       .rank = rank_with(schedule, steps, band.length, band.rank)};
    if (longer.rank == 0 || !choose_tiles(steps, &longer)) break;
    band = longer;
  }
  bool worth_it = band.length > 1 && widest(steps, band.length, 0) > 2 * TILE_VOLUME;
  return worth_it ? band : (nxs_band){0};
}

void nxs_arrange(nxs_schedule *schedule) {
  nxs_step **steps = schedule->steps.at;
  for (int i = 0; i < schedule->steps.count; i++)
    weigh(schedule, steps[i]);

  for (int i = 0; i < schedule->steps.count;) {
    nxs_step *step = steps[i];
    step->band = find_band(schedule, steps + i, schedule->steps.count - i);
    if (!step->band.length) share_among_replicas(&schedule->mesh, steps[i++]);
    for (int member = 0; member < step->band.length; member++, i++)
      if (step->replicas)
        steps[i]->divided = loop_to_divide(&schedule->mesh, step, step->band.rank);
  }
}
