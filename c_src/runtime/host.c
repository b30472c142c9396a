/* A call step hands copies of its arguments to the host, and is suspended until that answers. */
#include <string.h>

#include "runtime/run.h"

static size_t bytes_of(const nxs_run *run, const nxs_access *access) {
  return (size_t)nxs_storage_bytes(nxs_accessed(&run->executable->schedule, access));
}

static void copy(nxs_fiber *fiber, char *restrict to, const char *restrict from, size_t bytes) {
  enum { PIECE = 1 << 22 };
  for (size_t done = 0;
       done < bytes && nxs_may_continue(&fiber->preemption, NXS_PREEMPTION_INTERVAL); done += PIECE)
    memcpy(to + done, from + done, bytes - done < PIECE ? bytes - done : PIECE);
}

static int result_count(const nxs_step *step) {
  int count = 0;
  while (count < step->access_count && step->access[count].writes)
    count++;
  return count;
}

static void release_exchanged(nxs_run *run, int start, int end) {
  for (int i = start; i < end; i++) {
    nxs_buffer_release(run->exchanged[i]);
    run->exchanged[i] = NULL;
  }
}

nxs_status nxs_ask_host(nxs_fiber *fiber, const nxs_step *step, nxs_locator *address) {
  nxs_run *run = fiber->run;
  if (!run->on_call) return NXS_CANCELLED;
  int first = result_count(step);
  for (int i = first; i < step->access_count; i++) {
    nxs_buffer *argument = run->exchanged[i] = nxs_buffer_create(bytes_of(run, &step->access[i]));
    if (!argument) return NXS_NO_MEMORY;
    copy(fiber, argument->data, address(fiber, &step->access[i]), argument->bytes);
  }
  if (fiber->preemption.stopped) return NXS_CANCELLED;

  fiber->awaited = &run->answered;
  nxs_barrier_arrive(fiber->awaited, 2, &fiber->ticket);
  atomic_store(&run->call, step);
  run->on_call(run->context, step->callee, run->exchanged + first, step->access_count - first);
  release_exchanged(run, first, step->access_count);
  return NXS_OK;
}

nxs_status nxs_give_answer(nxs_run *run, nxs_buffer *const *results, int count, nxs_error *error) {
  const nxs_step *step = atomic_load(&run->call);
  if (!step) return NXS_FAIL(error, "no call waits for an answer");
  if (count != result_count(step))
    return NXS_FAIL(error, "expected %d results, got %d", result_count(step), count);
  for (int i = 0; i < count; i++)
    if (results[i]->bytes != bytes_of(run, &step->access[i]))
      return NXS_FAIL(error, "expected result %d to have %zu bytes, got %zu", i,
                      bytes_of(run, &step->access[i]), results[i]->bytes);
  if (!atomic_compare_exchange_strong(&run->call, &step, NULL))
    return NXS_FAIL(error, "no call waits for an answer");

  for (int i = 0; i < count; i++)
    run->exchanged[i] = nxs_buffer_retain(results[i]);
  nxs_barrier_open(&run->answered);
  return NXS_OK;
}

void nxs_take_answer(nxs_fiber *fiber, const nxs_step *step, nxs_locator *address) {
  nxs_run *run = fiber->run;
  int count = result_count(step);
  for (int i = 0; i < count; i++)
    copy(fiber, address(fiber, &step->access[i]), run->exchanged[i]->data,
         run->exchanged[i]->bytes);
  release_exchanged(run, 0, count);
}
