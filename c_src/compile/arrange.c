/* Who runs what, and in how large pieces. */
#include "compile/passes.h"

/* Less work than this is not worth a barrier, so each replica repeats it. */
#define WORTH_DIVIDING 131072.0
/* The iterations in a tile of a band. A few arrays of this length fit a core's second cache. */
#define TILE_VOLUME 16384.0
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

/* Whether iteration `i` of the first `rank` loops stays in the `i`th equal slab of the storage. */
static bool stays_in_row(const nxs_schedule *schedule, const nxs_step *step,
                         const nxs_access *access, int rank) {
  int64_t slab = nxs_accessed(schedule, access)->elements;
  for (int i = 0; i < rank; i++) {
    if (slab % step->loop[i].extent != 0) return false;
    slab /= step->loop[i].extent;
    if (access->stride[i] != slab) return false;
  }
  int64_t lowest = access->offset, highest = access->offset;
  for (int i = rank; i < step->rank; i++)
    *(access->stride[i] < 0 ? &lowest : &highest) += access->stride[i] * (step->loop[i].extent - 1);
  return lowest >= 0 && highest < slab;
}

/* Whether `later` can follow `earlier` row by row. Sets `linked` if one uses what the other writes.
 */
static bool rows_independent(const nxs_schedule *schedule, const nxs_step *earlier,
                             const nxs_step *later, int rank, bool *linked) {
  for (const nxs_access *a = earlier->access; a < earlier->access + earlier->access_count; a++)
    for (const nxs_access *b = later->access; b < later->access + later->access_count; b++) {
      if (a->storage != b->storage || (!a->writes && !b->writes)) continue;
      if (!stays_in_row(schedule, earlier, a, rank) || !stays_in_row(schedule, later, b, rank))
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

/* Returns how many outer loops the band has in common once steps[length] has joined, or 0. */
static int rank_with(const nxs_schedule *schedule, nxs_step *const *steps, int length, int most) {
  const nxs_step *first = steps[0], *next = steps[length];
  if (!nxs_is_fused(next)) return 0;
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

static double widest(nxs_step *const *steps, int length, int first_loop) {
  double volume = 1;
  for (int i = 0; i < length; i++)
    if (nxs_step_volume(steps[i], first_loop) > volume)
      volume = nxs_step_volume(steps[i], first_loop);
  return volume;
}

/* Returns the longest band that starts at steps[0], if it has more than a couple of tiles. */
static nxs_band find_band(const nxs_schedule *schedule, nxs_step *const *steps, int available) {
  if (!nxs_is_fused(steps[0])) return (nxs_band){0};
  nxs_band band = {.length = 1, .rank = steps[0]->rank};
  for (; band.length < available && band.length < MAX_BAND; band.length++) {
    int rank = rank_with(schedule, steps, band.length, band.rank);
    if (rank == 0) break;
    band.rank = rank;
  }
  if (band.length == 1 || widest(steps, band.length, 0) <= 2 * TILE_VOLUME) return (nxs_band){0};

  while (band.loop < band.rank - 1 && widest(steps, band.length, band.loop + 1) > TILE_VOLUME)
    band.loop++;
  band.rows = nxs_max(1, (int64_t)(TILE_VOLUME / widest(steps, band.length, band.loop + 1)));
  return band;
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

static bool is_new_stream(const nxs_schedule *schedule, nxs_step *const *steps, int member,
                          const nxs_access *access) {
  const nxs_band *band = &steps[0]->band;
  const nxs_storage *storage = nxs_accessed(schedule, access);
  for (int i = 0; i < band->stream_count; i++)
    if (steps[band->stream[i].member]->access[band->stream[i].access].storage == access->storage)
      return false;
  return storage->home != NXS_TILE && storage->home != NXS_COUNTER &&
         (double)storage->elements == nxs_step_volume(steps[member], 0) &&
         steps[member]->rank > band->rank &&
         stays_in_row(schedule, steps[member], access, band->rank);
}

void nxs_choose_streams(nxs_schedule *schedule) {
  for (int i = 0; i < schedule->steps.count; i++) {
    nxs_step **steps = &schedule->steps.at[i];
    nxs_band *band = &steps[0]->band;
    for (int member = 0; member < band->length; member++) {
      if (steps[member]->work > steps[band->busiest]->work) band->busiest = member;
      for (int a = 0; a < steps[member]->access_count && band->stream_count < NXS_MAX_LOOKAHEAD;
           a++) {
        if (!is_new_stream(schedule, steps, member, &steps[member]->access[a])) continue;
        band->stream[band->stream_count].member = member;
        band->stream[band->stream_count++].access = a;
      }
    }
  }
}
