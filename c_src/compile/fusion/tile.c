/* Finds consecutive steps that can run together a few rows at a time. */
#include <math.h>

#include "base/caches.h"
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

/* Whether the steps can go row by row over their first `rank` loops, with no other loop split. A
 * scatter's rows go in order, so replicas cannot divide them, and it may have a part of its own. */
static bool has_rows(const nxs_mesh *mesh, const nxs_step *step, int rank) {
  bool ordered = false;
  for (int i = 0; i < rank; i++)
    ordered |= step->loop[i].role == NXS_SERIAL;
  for (int i = rank; i < step->rank - (ordered && step->partial); i++)
    if (step->loop[i].split) return false;
  return rank > 0 && (ordered ? !step->replicas : nxs_divides_evenly(mesh, step, rank));
}

/* Whether steps[0] only fills the table that steps[1] scatters to. */
static bool fills_table(const nxs_schedule *schedule, nxs_step *const *steps, int available) {
  const nxs_step *fill = steps[0];
  return available > 1 && fill->kind == &nxs_copy_step &&
         nxs_reach(fill, &fill->access[1], 0) == 1 &&
         nxs_accessed(schedule, &fill->access[1])->space == NXS_CONSTANT &&
         steps[1]->kind->iteration == NXS_ITERATION_SCATTERS &&
         steps[1]->access->storage == fill->access->storage;
}

static bool joins_channels(const nxs_step *copy) {
  enum { MOST_CHANNELS = 4 };
  return copy->rank > 2 && copy->loop[copy->rank - 1].extent <= MOST_CHANNELS;
}

/* Other copies do better in blocks of their own. */
static bool can_join(const nxs_schedule *schedule, nxs_step *const *steps, int available) {
  return steps[0]->kind == &nxs_copy_step
             ? joins_channels(steps[0]) || fills_table(schedule, steps, available)
             : steps[0]->kind->tiling.best_volume > 0;
}

/* Returns how many outer loops the tiled group has in common once `next` has joined, or 0. Sets
 * `linked` if it uses what the others write, or the reverse. */
static int rank_with(const nxs_schedule *schedule, nxs_step *const *steps, nxs_tiled_group group,
                     const nxs_step *next, bool *linked) {
  const nxs_step *first = steps[0];
  int rank = 0;
  while (rank < group.rank && rank < next->rank && first->loop[rank].role == NXS_PARALLEL &&
         (next->loop[rank].role == NXS_PARALLEL || next->loop[rank].role == NXS_SERIAL) &&
         first->loop[rank].split == next->loop[rank].split &&
         first->loop[rank].extent == next->loop[rank].extent)
    rank++;

  for (; has_rows(&schedule->mesh, first, rank) && has_rows(&schedule->mesh, next, rank); rank--) {
    bool independent = true;
    *linked = false;
    for (int i = 0; i < group.length && independent; i++)
      independent = rows_independent(schedule, steps[i], next, rank, linked);
    if (independent) return rank;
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
  volume *= (double)nxs_second_cache_bytes() / NXS_USUAL_CACHE_BYTES;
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

/* Returns the longest tiled group that starts at steps[0], if it has more than a couple of tiles.
 * Gathers are often independent of their neighbours, and meet them only in a later step. */
static nxs_tiled_group find_group(const nxs_schedule *schedule, nxs_step *const *steps,
                                  int available) {
  if (!can_join(schedule, steps, available)) return (nxs_tiled_group){0};
  nxs_tiled_group group = {.length = 1, .rank = steps[0]->rank}, longer = group;
  while (longer.length < available && longer.length < MAX_GROUP &&
         can_join(schedule, steps + longer.length, available - longer.length)) {
    const nxs_step *last = steps[longer.length - 1], *next = steps[longer.length];
    bool linked = false;
    longer.rank = rank_with(schedule, steps, longer, next, &linked);
    longer.length++;
    if (longer.rank == 0 || !(linked || nxs_gathers(last) || nxs_gathers(next)) ||
        !choose_tiles(schedule, steps, &longer))
      break;
    if (linked) group = longer;
  }
  bool worth_it = group.length > 1 && widest(steps, group.length, 0) > 2 * NXS_TILE_VOLUME;
  return worth_it ? group : (nxs_tiled_group){0};
}

static bool touches(const nxs_step *step, int storage) {
  for (int a = 0; a < step->access_count; a++)
    if (step->access[a].storage == storage) return true;
  return false;
}

/* A table is filled right before its scatter, where that would cut the scatter off from the steps
 * that make its rows. Moves the fill in front of the first `length` steps if they can then take the
 * scatter in, and returns whether it did. */
static bool fill_early(const nxs_schedule *schedule, nxs_step **steps, int length, int available) {
  if (length >= available || !fills_table(schedule, steps + length, available - length))
    return false;
  nxs_step *fill = steps[length], *tried[MAX_GROUP + 1];
  for (int i = 0; i < length; i++) {
    if (touches(steps[i], fill->access->storage)) return false;
    tried[i] = steps[i];
  }
  tried[length] = steps[length + 1];
  if (find_group(schedule, tried, length + 1).length <= length) return false;
  steps[0] = fill;
  for (int i = 0; i < length; i++)
    steps[1 + i] = tried[i];
  return true;
}

static bool writes_what_is_touched(const nxs_step *writer, const nxs_step *other) {
  for (int a = 0; a < writer->access_count; a++)
    if (writer->access[a].writes && touches(other, writer->access[a].storage)) return true;
  return false;
}

/* The small loops that make further indices or weights would part a lookup from its user. */
static void sink_gathers(nxs_schedule *schedule) {
  enum { SMALLER = 16 };
  for (int i = 0; i + 1 < schedule->steps.count; i++) {
    nxs_step **at = schedule->steps.at + i, *gather = at[0], *next = at[1];
    if (!nxs_gathers(gather) || (next->kind != &nxs_map_step && next->kind != &nxs_copy_step) ||
        nxs_step_volume(gather, 0) <
            fmax(2 * NXS_TILE_VOLUME, SMALLER * nxs_step_volume(next, 0)) ||
        writes_what_is_touched(gather, next) || writes_what_is_touched(next, gather))
      continue;
    at[0] = next;
    at[1] = gather;
    /* It may also pass the gather before. */
    i = (int)nxs_max(-1, i - 2);
  }
}

void nxs_tile(nxs_schedule *schedule) {
  sink_gathers(schedule);
  for (int i = 0, length; i < schedule->steps.count; i += length) {
    nxs_step **steps = schedule->steps.at + i;
    nxs_tiled_group group = find_group(schedule, steps, schedule->steps.count - i);
    length = (int)nxs_max(1, group.length);
    if (fill_early(schedule, steps, length, schedule->steps.count - i)) {
      length = 1;
    } else {
      steps[0]->group = group;
    }
  }
}
