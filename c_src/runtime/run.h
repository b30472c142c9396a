/* One execution of a program. A run owns its arena and each device's place in the program, so its
 * tasks can be put down between any two steps and picked up later, on any thread. */
#ifndef NXS_RUN_H
#define NXS_RUN_H

#include <stdalign.h>

#include "compile/executable.h"
#include "runtime/barrier.h"
#include "runtime/buffer.h"

/* One mesh position's part of a run. One thread at a time may use it. */
typedef struct nxs_task {
  alignas(NXS_ALIGNMENT) struct nxs_run *run;
  int position;
  /* The id of the device at that position. */
  int device;
  int step;
  /* Whether it has arrived at the barrier before that step. */
  bool waiting;
  unsigned ticket;
  /* What the last test read. */
  bool predicate;
  /* For the device's queue. */
  struct nxs_task *next;
} nxs_task;

typedef struct nxs_run {
  const nxs_executable *executable;
  nxs_buffer **buffers;
  char *arena;
  nxs_barrier barrier;
  atomic_int unfinished;
  atomic_bool cancelled;
  /* Called on the thread that ends the last task. It may free the run. */
  void (*on_finish)(void *context, nxs_status status);
  void *context;
  nxs_task tasks[];
} nxs_run;

/* Retains the inputs, and borrows `executable` until the run is freed. `devices` has a distinct id
 * for each mesh position. On failure `*out` is NULL and nothing stays allocated. */
nxs_status nxs_run_create(const nxs_executable *executable, nxs_buffer *const *inputs,
                          int input_count, const int *devices, int device_count, nxs_run **out,
                          nxs_error *error);

/* Borrows a result of a run that finished with NXS_OK. */
nxs_buffer *nxs_run_result(const nxs_run *run, int index);

/* Lets go of the arena, inputs and results of a run that has no task under way. */
void nxs_run_release_memory(nxs_run *run);

/* Consumes a run that has no task under way. Accepts NULL. */
void nxs_run_free(nxs_run *run);

typedef enum {
  NXS_ADVANCED,
  /* It opened a barrier, so the other tasks can go on too. */
  NXS_OPENED,
  NXS_BLOCKED,
  NXS_ENDED,
} nxs_progress;

/* Runs the task's next step or band, unless it has to wait. Never blocks, except for room in BLAS.
 */
nxs_progress nxs_task_advance(nxs_task *task);

/* Whether advancing the task would do anything. */
bool nxs_task_ready(const nxs_task *task);

#endif
