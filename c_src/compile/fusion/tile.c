/* Finds consecutive steps that can run together a few rows at a time. */
#include <math.h>

#include "compile/parallel/replicas.h"
#include "compile/passes.h"

#define MAX_TILE_VOLUME 262144.0

enum { MAX_GROUP = 32 };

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
  return rank > 0 && nxs_divides_evenly(mesh, step, rank);
}

static bool can_join(const nxs_step *step) {
  return step->kind->tiling.best_volume > 0;
}

/* Returns how many outer loops the tiled group has in common once steps[length] has joined, or
 * 0. */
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

static double widest(nxs_step *const *steps, int length, int first_loop) {
  double volume = 1;
  for (int i = 0; i < length; i++)
    volume = fmax(volume, steps[i]->kind->tiling.volume(steps[i], first_loop));
  return volume;
}

static double overhead(const nxs_schedule *schedule, nxs_step *const *steps,
                       const nxs_tiled_group *group) {
  double volume = 0;
  for (int i = 0; i < group->length; i++)
    if (steps[i]->kind->tiling.overhead)
      volume = fmax(volume, steps[i]->kind->tiling.overhead(schedule, steps[i], group->loop));
  return volume;
}

/* Sets the tiled group's tiles, and returns whether they are worth it. A tile must be at least as
 * large as what its steps prepare again for it, and so must the last one of a loop. */
static bool choose_tiles(const nxs_schedule *schedule, nxs_step *const *steps,
                         nxs_tiled_group *group) {
  double volume = 0, least;
  for (int i = 0; i < group->length; i++)
    volume = fmax(volume, steps[i]->kind->tiling.best_volume);
  group->loop = 0;
  while (group->loop < group->rank - 1 && widest(steps, group->length, group->loop + 1) > volume)
    group->loop++;
  for (; (least = overhead(schedule, steps, group)) <= MAX_TILE_VOLUME; group->loop--)
    if (group->loop == 0 || widest(steps, group->length, group->loop) >= least) break;
  if (least > MAX_TILE_VOLUME) return false;

  double row = widest(steps, group->length, group->loop + 1);
  group->rows = nxs_max(1, (int64_t)(fmax(volume, least) / row));
  if (least > volume) {
    const nxs_loop *loop = &steps[0]->loop[group->loop];
    int64_t length = nxs_ceil_div(loop->extent, nxs_split_parts(&schedule->mesh, loop->split));
    group->rows = nxs_ceil_div(length, nxs_max(1, length / group->rows));
  }
  return true;
}

/* Returns the longest tiled group that starts at steps[0], if it has more than a couple of
 * tiles. */
static nxs_tiled_group find_group(const nxs_schedule *schedule, nxs_step *const *steps,
                                  int available) {
  if (!can_join(steps[0])) return (nxs_tiled_group){0};
  nxs_tiled_group group = {.length = 1, .rank = steps[0]->rank};
  while (group.length < available && group.length < MAX_GROUP) {
    nxs_tiled_group longer = {.length = group.length + 1,
                              .rank = rank_with(schedule, steps, group.length, group.rank)};
    if (longer.rank == 0 || !choose_tiles(schedule, steps, &longer)) break;
    group = longer;
  }
  bool worth_it = group.length > 1 && widest(steps, group.length, 0) > 2 * NXS_TILE_VOLUME;
  return worth_it ? group : (nxs_tiled_group){0};
}

void nxs_tile(nxs_schedule *schedule) {
  nxs_step **steps = schedule->steps.at;
  for (int i = 0; i < schedule->steps.count; i += (int)nxs_max(1, steps[i]->group.length))
    steps[i]->group = find_group(schedule, steps + i, schedule->steps.count - i);
}
