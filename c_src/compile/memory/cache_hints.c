/* What goes round the cache: rows that a band fetches ahead, and results too large to stay there.
 */
#include "compile/passes.h"

enum {
  /* A result's memory is cold, and a plain store would first read it. */
  STREAMED_RESULT_BYTES = 8 << 20,
  /* An intermediate is read again soon, so it must be larger than the last cache. */
  STREAMED_BYTES = 32 << 20,
};

static bool is_new_stream(const nxs_schedule *schedule, nxs_step *const *steps, int member,
                          const nxs_access *access) {
  const nxs_band *band = &steps[0]->band;
  const nxs_storage *storage = nxs_accessed(schedule, access);
  for (int i = 0; i < band->stream_count; i++)
    if (steps[band->stream[i].member]->access[band->stream[i].access].storage == access->storage)
      return false;
  return !access->streams && storage->home != NXS_TILE && storage->home != NXS_COUNTER &&
         (double)storage->elements == nxs_step_volume(steps[member], 0) &&
         steps[member]->rank > band->rank &&
         nxs_stays_in_row(schedule, steps[member], access, band->rank);
}

static void choose_lookahead(const nxs_schedule *schedule, nxs_step **steps) {
  nxs_band *band = &steps[0]->band;
  for (int member = 0; member < band->length; member++) {
    if (!steps[member]->kind->is_fused) continue;
    if (!steps[band->busiest]->kind->is_fused || steps[member]->work > steps[band->busiest]->work)
      band->busiest = member;
    for (int a = 0; a < steps[member]->access_count && band->stream_count < NXS_MAX_LOOKAHEAD;
         a++) {
      if (!is_new_stream(schedule, steps, member, &steps[member]->access[a])) continue;
      band->stream[band->stream_count].member = member;
      band->stream[band->stream_count++].access = a;
    }
  }
}

static bool should_stream(const nxs_schedule *schedule, const nxs_step *step,
                          const nxs_access *access, int at) {
  const nxs_storage *storage = nxs_accessed(schedule, access);
  bool is_total = step->kind == &nxs_reduce_step && access == step->access;
  if (!access->writes || is_total || !step->kind->streams_results) return false;
  /* What is updated in place is in the cache already. */
  for (int a = 0; a < step->access_count; a++)
    if (!step->access[a].writes && step->access[a].storage == access->storage) return false;
  bool done = storage->home == NXS_OUTPUT && storage->last <= at;
  return storage->home != NXS_TILE && nxs_step_volume(step, 0) * nxs_width(storage->type) >=
                                          (done ? STREAMED_RESULT_BYTES : STREAMED_BYTES);
}

void nxs_choose_streams(nxs_schedule *schedule) {
  for (int start = 0, length; start < schedule->steps.count; start += length) {
    nxs_step **steps = &schedule->steps.at[start];
    length = (int)nxs_max(1, steps[0]->band.length);
    /* Only a band's last step can be sure that no other reads its rows next. */
    nxs_step *last = steps[length - 1];
    for (int a = 0; a < last->access_count; a++) {
      last->access[a].streams = should_stream(schedule, last, &last->access[a], start + length - 1);
      steps[0]->streams |= last->access[a].streams;
    }
    choose_lookahead(schedule, steps);
  }
}
