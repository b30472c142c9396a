/* What goes round the cache: rows that a tiled group fetches ahead, and results too large to stay
 * there. */
#include "base/caches.h"
#include "compile/passes.h"

/* A result's memory is cold, and a plain store would first read it. An intermediate is read again
 * soon, so it must be larger than the last cache. */
enum { UNCACHED_RESULT_BYTES = 8 << 20 };

static bool is_new_prefetch(const nxs_schedule *schedule, nxs_step *const *steps, int member,
                            const nxs_access *access) {
  const nxs_tiled_group *group = &steps[0]->group;
  const nxs_storage *storage = nxs_accessed(schedule, access);
  for (int i = 0; i < group->prefetch_count; i++)
    if (steps[group->prefetch[i].member]->access[group->prefetch[i].access].storage ==
        access->storage)
      return false;
  return !access->non_temporal && storage->space != NXS_TILE && storage->space != NXS_COUNTER &&
         (double)storage->elements == nxs_step_volume(steps[member], 0) &&
         steps[member]->rank > group->rank &&
         nxs_stays_in_row(schedule, steps[member], access, group->rank);
}

static void choose_prefetches(const nxs_schedule *schedule, nxs_step **steps) {
  nxs_tiled_group *group = &steps[0]->group;
  for (int member = 0; member < group->length; member++) {
    if (!steps[member]->kind->is_fused) continue;
    if (!steps[group->busiest]->kind->is_fused || steps[member]->work > steps[group->busiest]->work)
      group->busiest = member;
    for (int a = 0; a < steps[member]->access_count && group->prefetch_count < NXS_MAX_PREFETCHES;
         a++) {
      if (!is_new_prefetch(schedule, steps, member, &steps[member]->access[a])) continue;
      group->prefetch[group->prefetch_count].member = member;
      group->prefetch[group->prefetch_count++].access = a;
    }
  }
}

static bool should_bypass_cache(const nxs_schedule *schedule, const nxs_step *step,
                                const nxs_access *access, int at) {
  const nxs_storage *storage = nxs_accessed(schedule, access);
  bool is_reduced = step->kind == &nxs_reduce_step && access == step->access;
  if (!access->writes || is_reduced || !step->kind->can_bypass_cache) return false;
  /* What is updated in place is in the cache already. */
  for (int a = 0; a < step->access_count; a++)
    if (!step->access[a].writes && step->access[a].storage == access->storage) return false;
  bool done = storage->space == NXS_OUTPUT && storage->last <= at;
  return storage->space != NXS_TILE &&
         nxs_step_volume(step, 0) * nxs_width(storage->type) >=
             (double)(done ? UNCACHED_RESULT_BYTES : nxs_last_cache_bytes());
}

void nxs_choose_cache_hints(nxs_schedule *schedule) {
  for (int start = 0, length; start < schedule->steps.count; start += length) {
    nxs_step **steps = &schedule->steps.at[start];
    length = (int)nxs_max(1, steps[0]->group.length);
    /* Only a tiled group's last step can be sure that no other reads its rows next. */
    nxs_step *last = steps[length - 1];
    for (int a = 0; a < last->access_count; a++) {
      last->access[a].non_temporal =
          should_bypass_cache(schedule, last, &last->access[a], start + length - 1);
      steps[0]->non_temporal |= last->access[a].non_temporal;
    }
    choose_prefetches(schedule, steps);
  }
}
