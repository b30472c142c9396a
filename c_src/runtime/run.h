/* One execution of a program. A run owns its arena and each device's place in the program, so its
 * fibers can be put down between any two steps and picked up later, on any thread. */
#ifndef NXS_RUN_H
#define NXS_RUN_H

#include <stdalign.h>

#include "compile/executable.h"
#include "runtime/barrier.h"
#include "runtime/memory/buffer.h"

/* One mesh position's part of a run. One thread at a time may use it. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each counter has its own cache line
typedef struct nxs_fiber {
  alignas(NXS_ALIGNMENT) struct nxs_run *run;
  int position;
  /* The id of the device at that position. */
  int device;
  int step;
  /* What it has arrived at and not yet passed: the barrier before that step, or the host's answer.
   */
  nxs_barrier *awaited;
  unsigned ticket;
  /* Those of that step, once it has come to it. */
  const nxs_device_set *peers;
  /* The tasks that a position has in the steps before this one. */
  uint64_t tasks_before;
  /* A bit for each double buffer whose halves have changed places. */
  uint64_t swapped;
  /* The last step that had its scratch. */
  const nxs_step *launched;
  /* What the last test read. */
  bool predicate;
  nxs_preemption preemption;
  uint64_t busy_ns;
  /* For the device's queue. */
  struct nxs_fiber *next;
  /* How many of this position's tasks have been claimed, by any fiber. */
  alignas(NXS_ALIGNMENT) atomic_uint_fast64_t next_task;
  /* How many steps with peers it has come to. All fibers come to the same ones, in one order. */
  alignas(NXS_ALIGNMENT) atomic_uint_fast64_t arrivals;
} nxs_fiber;

/* Memory that a caller may lend a run for all its life. Allocating takes as long as a tiny one. */
typedef struct {
  alignas(NXS_ALIGNMENT) char run[2048];
  alignas(NXS_ALIGNMENT) char arena[8192];
} nxs_run_room;

typedef struct nxs_run {
  void *allocation;
  nxs_run_room *room;
  const nxs_executable *executable;
  nxs_buffer **buffers;
  /* NULL until the run has its memory. */
  char *arena;
  /* Whether every step takes subnormal numbers for zero. May be set before it starts. */
  bool flushes;
  /* NXS_OK, or why the fibers are to end early. */
  _Atomic nxs_status failure;
  /* Called on a device's thread at a call step, which then waits for nxs_devices_answer. It borrows
   * the arguments, and must not block. A program with a call cannot be run without it. */
  void (*on_call)(void *context, int64_t callee, nxs_buffer *const *arguments, int count);
  /* The call that waits for an answer, and a buffer for each of its accesses. */
  const nxs_step *_Atomic call;
  nxs_buffer **exchanged;
  /* If not NULL, the nanoseconds that each position has spent in each step's kernel. */
  uint64_t *times;
  /* Called on the thread that ends the last fiber. It may free the run. */
  void (*on_finish)(void *context, nxs_status status);
  void *context;
  /* Every step reads some of the fields above, so those that change stand apart. */
  nxs_barrier barrier, answered, allocated;
  /* The fibers that have not ended, and those in a device's queue. */
  alignas(NXS_ALIGNMENT) atomic_int unfinished;
  atomic_int queued;
  /* For admission: its list, its devices, and when it started. */
  struct nxs_run *next;
  nxs_device_set devices;
  uint64_t started_ns;
  nxs_fiber fibers[];
} nxs_run;

/* Retains the inputs, and may overwrite a donated one to which the caller has the only reference.
 * Borrows `executable` until the run is freed. `devices` has a distinct id
 * for each mesh position. On failure `*out` is NULL and nothing stays allocated. */
nxs_status nxs_run_create(const nxs_executable *executable, nxs_buffer *const *inputs,
                          int input_count, const int *devices, int device_count, nxs_run **out,
                          nxs_error *error);

/* The same in two parts: a run that may have to wait gets its results and arena later.
 * `room` may be NULL. */
nxs_status nxs_run_create_empty(const nxs_executable *executable, nxs_buffer *const *inputs,
                                int input_count, const int *devices, int device_count,
                                nxs_run_room *room, nxs_run **out, nxs_error *error);
nxs_status nxs_run_allocate(nxs_run *run);

/* For the first fiber. Gives the run its memory if it has none, or fails it. Returns whether other
 * fibers have been waiting for that. */
bool nxs_run_begin(nxs_run *run);

/* The memory that a run needs: its inputs, results and arena. An output that takes the place of a
 * donated input is not counted. Saturates. */
uint64_t nxs_run_bytes(const nxs_executable *executable);

/* How much less a run needs if this buffer is its input. */
uint64_t nxs_saved_bytes(const nxs_executable *executable, int input, const nxs_buffer *buffer);

/* Borrows a result of a run that finished with NXS_OK. */
nxs_buffer *nxs_run_result(const nxs_run *run, int index);

/* Makes a new run fill in `times`. */
nxs_status nxs_run_profile(nxs_run *run);

/* Whether the program gives up this input. */
bool nxs_is_donated(const nxs_executable *executable, int input);

/* Consumes a run that has no fiber under way. Accepts NULL. */
void nxs_run_free(nxs_run *run);

typedef enum {
  NXS_ADVANCED,
  /* It opened a barrier, came to a step with peers or made the run fail, so others may go on. */
  NXS_OPENED,
  NXS_BLOCKED,
  NXS_ENDED,
} nxs_progress;

/* Runs the fiber's next step or tiled group, unless it has to wait. Never blocks, except for room
 * in BLAS. */
nxs_progress nxs_fiber_advance(nxs_fiber *fiber);

/* After NXS_OPENED, whether that may have ended the wait of the fiber at this position. */
bool nxs_fiber_releases(const nxs_fiber *fiber, int position);

/* Makes every fiber end at its next step or preemption check. Returns false if the run had already
 * failed. */
bool nxs_run_fail(nxs_run *run, nxs_status reason);

/* The two halves of a call step, which `address` locates the storages for. Asking fails only for
 * lack of memory. */
typedef char *nxs_locator(const nxs_fiber *fiber, const nxs_access *access);
nxs_status nxs_ask_host(nxs_fiber *fiber, const nxs_step *step, nxs_locator *address);
void nxs_take_answer(nxs_fiber *fiber, const nxs_step *step, nxs_locator *address);

/* Retains the results of the call that waits, and lets its fiber go on. */
nxs_status nxs_give_answer(nxs_run *run, nxs_buffer *const *results, int count, nxs_error *error);

/* An estimate of the work in the fiber's current step or tiled group. 0 if it is to end. */
double nxs_fiber_work(const nxs_fiber *fiber);

/* Whether advancing the fiber would do anything. */
bool nxs_fiber_ready(const nxs_fiber *fiber);

#endif
