/* Compiles any bytes, and runs them if they are a small program. Beyond what a sanitizer sees, it
 * checks that accesses stay inside their storages, and that results depend neither on what the
 * memory held before nor on the order of the devices. */
#ifndef NXS_TEST_EXERCISE_H
#define NXS_TEST_EXERCISE_H

#include "programs.h"

enum { MOST_BYTES = 1 << 22, MOST_WORK = 1 << 24, MOST_STEPS = 3000 };

typedef struct {
  bool ran;
  const char *fault;
} verdict;

static inline bool stays_inside(const nxs_schedule *schedule, const nxs_step *step,
                                const nxs_access *access, int position) {
  const nxs_storage *storage = nxs_accessed(schedule, access);
  nxs_range box[NXS_MAX_LOOPS];
  if (storage->space == NXS_COUNTER || storage->space == NXS_TILE ||
      !nxs_step_box(&schedule->mesh, step, position, box))
    return true;
  int64_t lowest = access->offset - (storage->origin ? storage->origin[position] : 0);
  int64_t highest = lowest;
  for (int i = 0; i < step->rank; i++) {
    if (box[i].start == box[i].end && (access != step->access || access->stride[i])) return true;
    int64_t first = box[i].start * access->stride[i], last = (box[i].end - 1) * access->stride[i];
    lowest += nxs_min(first, last);
    highest += nxs_max(first, last);
  }
  return lowest >= 0 && highest < storage->held;
}

static inline bool accesses_stay_inside(const nxs_schedule *schedule) {
  for (int i = 0; i < schedule->steps.count; i++) {
    const nxs_step *step = schedule->steps.at[i];
    for (int a = 0; a < step->access_count; a++)
      for (int position = 0; position < schedule->mesh.devices; position++)
        if (!stays_inside(schedule, step, &step->access[a], position)) return false;
  }
  return true;
}

static inline bool is_small(const nxs_executable *executable) {
  const nxs_schedule *schedule = &executable->schedule;
  double bytes = (double)nxs_arena_bytes(executable), work = 0;
  for (int i = 0; i < schedule->buffers.count; i++)
    bytes += (double)buffer_bytes(executable, i);
  for (int i = 0; i < schedule->steps.count; i++)
    work += schedule->steps.at[i]->work;
  return bytes <= MOST_BYTES && work <= MOST_WORK && schedule->input_count <= MAX_BUFFERS;
}

static inline void answer_with_ones(void *context, int64_t callee NXS_UNUSED,
                                    nxs_buffer *const *arguments NXS_UNUSED, int count) {
  nxs_run *run = context;
  const nxs_step *step = atomic_load(&run->call);
  int wanted = step->access_count - count;
  nxs_buffer **results = allocate(wanted, sizeof(void *));
  for (int i = 0; i < wanted; i++) {
    const nxs_storage *storage = nxs_accessed(&run->executable->schedule, &step->access[i]);
    results[i] = nxs_buffer_create((size_t)nxs_storage_bytes(storage));
    memset(results[i]->data, 1, results[i]->bytes);
  }
  nxs_error error;
  if (nxs_give_answer(run, results, wanted, &error) != NXS_OK) give_up("no answer", error.text);
  for (int i = 0; i < wanted; i++)
    nxs_buffer_release(results[i]);
  free(results);
}

typedef enum { FINISHED, ENDLESS, STUCK } ending;

/* Takes each device as far as it can go, on a budget, since a program may loop for ever. */
static inline ending run_on_a_budget(nxs_run *run, bool backward) {
  int count = run->executable->schedule.mesh.devices, steps = 0;
  double work = 0;
  for (;;) {
    int ended = 0, before = steps;
    for (int i = 0; i < count; i++) {
      nxs_fiber *fiber = &run->fibers[backward ? count - 1 - i : i];
      nxs_progress progress = NXS_ADVANCED;
      while (progress != NXS_ENDED && nxs_fiber_ready(fiber)) {
        work += nxs_fiber_work(fiber);
        if (steps > MOST_STEPS || work > 2.0 * MOST_WORK) return ENDLESS;
        progress = nxs_fiber_advance(fiber);
        steps += progress != NXS_ENDED;
      }
      ended += progress == NXS_ENDED;
    }
    if (ended == count) return FINISHED;
    if (steps == before) return STUCK;
  }
}

/* The arena is swapped for one of the exact size, so that ASan sees an overrun. */
static inline ending run_and_hash(const nxs_executable *executable, const void *input,
                                  bool backward, uint64_t *hash) {
  const void *inputs[MAX_BUFFERS];
  for (int i = 0; i < MAX_BUFFERS; i++)
    inputs[i] = input;
  nxs_run *run = prepare(executable, inputs, 0);
  run->on_call = answer_with_ones;
  run->context = run;
  void *pooled = run->arena, *exact;
  size_t bytes = (size_t)nxs_arena_bytes(executable);
  if (posix_memalign(&exact, NXS_ALIGNMENT, bytes + !bytes) != 0) give_up("out of memory", "");
  run->arena = memset(exact, backward ? 0xA7 : 0, bytes);

  ending end = run_on_a_budget(run, backward);
  *hash = 0;
  for (int r = 0; r < executable->schedule.results.count && end == FINISHED; r++)
    for (size_t i = 0; i < nxs_run_result(run, r)->bytes; i++)
      *hash = *hash * 1000003 + (uint8_t)nxs_run_result(run, r)->data[i];
  run->arena = pooled;
  free(exact);
  nxs_run_free(run);
  return end;
}

/* Any bits, or ordinary numbers of both float widths, which LAPACK does not turn away. */
static inline const void *noise(bool ordinary) {
  static uint32_t words[2][MOST_BYTES / 4];
  if (!words[1][0])
    for (uint32_t i = 0, x = 1; i < MOST_BYTES / 4; i++, x = x * 1664525 + 1013904223) {
      words[0][i] = x >> 30 ? x ^ x >> 16 : i % 2 ? 0 : x >> 27;
      words[1][i] = 0x3F800000 | (x >> 9 | x << 31);
    }
  return words[ordinary];
}

static inline const char *run_both_ways(const nxs_executable *executable, const void *input) {
  uint64_t hashes[2];
  for (int backward = 0; backward < 2; backward++) {
    ending end = run_and_hash(executable, input, backward, &hashes[backward]);
    if (end != FINISHED) return end == STUCK ? "the devices deadlock" : NULL;
  }
  return hashes[0] == hashes[1] ? NULL : "the results depend on old memory or the devices' order";
}

static inline verdict exercise(const char *text, size_t length) {
  nxs_executable *executable;
  nxs_error error = {""};
  isa = (int)(length % (size_t)isa_count());
  jit_mode = length % 5 ? EVERY_LOOP : NO_LOOP;
  nxs_status status = nxs_compile((nxs_bytes){text, length},
                                  (nxs_bytes){(const char *)&constants, sizeof constants},
                                  tested_isa(), &executable, &error);
  if (status != NXS_OK) {
    bool explained = status == NXS_INVALID && !executable && error.text[0];
    return (verdict){false, explained ? NULL : "it is refused without a reason"};
  }

  verdict v = {is_small(executable), NULL};
  if (!accesses_stay_inside(&executable->schedule)) {
    v.fault = "an access leaves its storage";
  } else if (v.ran) {
    v.fault = run_both_ways(executable, noise(length % 7 > 1));
  }
  nxs_executable_free(executable);
  return v;
}

#endif
