#include "compile/executable.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "compile/passes.h"
#include "ops/ops.h"
#include "schedule/grid.h"

/* In the units of a step's work: about 50 microseconds, and the cost of starting a kernel. */
#define BRIEF_WORK 400000.0
#define STEP_WORK 1500.0

static nxs_status schedule_program(nxs_bytes text, size_t constant_bytes, nxs_schedule *schedule,
                                   nxs_heap *heap, nxs_error *error) {
  nxs_program program;
  NXS_TRY(nxs_parse(text.bytes, text.length, nxs_op_kinds, heap, &program, error));
  NXS_TRY(nxs_verify(&program, constant_bytes, heap, error));
  schedule->mesh = program.mesh;
  NXS_TRY(nxs_lower(&program, schedule, heap, error));
  nxs_release_bad_splits(schedule);
  NXS_TRY(nxs_fuse(schedule, heap));
  NXS_TRY(nxs_flush_in_softmax(schedule, heap));
  NXS_TRY(nxs_elide_copies(schedule, heap));
  NXS_TRY(nxs_alias_donated_inputs(schedule, heap));
  NXS_TRY(nxs_pad_loop_state(schedule, heap));
  nxs_link(schedule);
  NXS_TRY(nxs_choose_input_forms(schedule, heap));
  nxs_weigh_steps(schedule);
  nxs_tile(schedule);
  NXS_TRY(nxs_divide_among_replicas(schedule, heap));
  nxs_choose_serial_loops(schedule);
  nxs_choose_tasks(schedule);
  NXS_TRY(nxs_choose_memory_spaces(schedule, heap));
  NXS_TRY(nxs_write_in_place(schedule, heap));
  nxs_choose_cache_hints(schedule);
  NXS_TRY(nxs_place_barriers(schedule, heap, error));
  return nxs_plan_memory(schedule, heap, error);
}

/* Copies the array that `*pointer` points to into `heap`, and points it there. */
static nxs_status move_array(nxs_heap *heap, void *pointer, size_t count, size_t size) {
  void *old, *moved = nxs_heap_alloc(heap, count, size);
  if (!moved) return NXS_NO_MEMORY;
  memcpy(&old, pointer, sizeof old);
  if (count) memcpy(moved, old, count * size);
  memcpy(pointer, &moved, sizeof moved);
  return NXS_OK;
}

#define KEEP(heap, array, count)                                                                   \
  NXS_TRY(move_array(heap, &(array), (size_t)(count), sizeof *(array)))

/* Moves what a run needs out of the passes' heap, most of which is garbage by now. */
static nxs_status keep_schedule(nxs_schedule *schedule, nxs_heap *heap) {
  KEEP(heap, schedule->buffers.at, schedule->buffers.count);
  KEEP(heap, schedule->input_forms, schedule->input_count);
  KEEP(heap, schedule->results.at, schedule->results.count);
  KEEP(heap, schedule->storages.at, schedule->storages.count);
  for (int s = 0; s < schedule->storages.count; s++) {
    nxs_storage *storage = &schedule->storages.at[s];
    storage->shape = NULL;
    if (storage->origin) KEEP(heap, storage->origin, schedule->mesh.devices);
  }
  KEEP(heap, schedule->steps.at, schedule->steps.count);
  for (int i = 0; i < schedule->steps.count; i++) {
    KEEP(heap, schedule->steps.at[i], 1);
    nxs_step *step = schedule->steps.at[i];
    KEEP(heap, step->access, step->access_count);
    KEEP(heap, step->instruction, step->instruction_count);
    if (step->peers) KEEP(heap, step->peers, schedule->mesh.devices);
    NXS_TRY(move_array(heap, &step->parameters, step->kind->parameter_bytes, 1));
  }
  return NXS_OK;
}

/* A brief run may execute on any thread, so it must not loop, or wait for BLAS or the host. */
static bool is_brief(const nxs_schedule *schedule) {
  double work = 0;
  for (int i = 0; i < schedule->steps.count; i++) {
    const nxs_step *step = schedule->steps.at[i];
    if (step->kind->may_block && step->kind->may_block(step)) return false;
    work += step->work * (step->repeated ? nxs_split_parts(&schedule->mesh, step->replicas) : 1) +
            STEP_WORK * schedule->mesh.devices;
  }
  return work <= BRIEF_WORK;
}

static uint64_t guess_ns(const nxs_executable *executable) {
  enum { WORK_PER_NS = 8, WITH_LOOP_NS = 50000000 };
  double ns = fmin(nxs_work_of(executable, 0) / WORK_PER_NS, 1e15);
  for (int i = 0; i < executable->schedule.steps.count; i++)
    if (executable->schedule.steps.at[i]->kind == &nxs_loop_step) ns = fmax(ns, WITH_LOOP_NS);
  return (uint64_t)ns;
}

static nxs_status finish(nxs_executable *executable, nxs_bytes constants, nxs_error *error) {
  nxs_schedule *schedule = &executable->schedule;
  NXS_TRY(keep_schedule(schedule, &executable->heap));
  for (int i = 0; i < schedule->steps.count; i++) {
    nxs_step *step = schedule->steps.at[i];
    if (step->kind->is_fused)
      NXS_TRY(nxs_select_interpreter_ops(schedule, step, &executable->heap, error));
    if (step->kind->scratch_bytes)
      schedule->scratch_bytes =
          nxs_max(schedule->scratch_bytes, step->kind->scratch_bytes(schedule, step));
  }
  NXS_TRY(nxs_unroll_small_steps(schedule, constants.bytes, &executable->heap));
  NXS_TRY(nxs_jit(schedule, constants.bytes, &executable->heap, &executable->code));
  NXS_TRY(nxs_plan_planes(schedule, &executable->heap));
  executable->brief = is_brief(schedule);
  executable->usual_ns = NXS_NEW(&executable->heap, _Atomic uint64_t, 1);
  if (!executable->usual_ns) return NXS_NO_MEMORY;
  atomic_init(executable->usual_ns, guess_ns(executable));
  executable->constants = (char *)constants.bytes;
  KEEP(&executable->heap, executable->constants, constants.length);
  return NXS_OK;
}

nxs_status nxs_compile(nxs_bytes text, nxs_bytes constants, const nxs_isa *isa,
                       nxs_executable **out, nxs_error *error) {
  *out = NULL;
  nxs_executable *executable = calloc(1, sizeof *executable);
  if (!executable) return NXS_NO_MEMORY;
  executable->schedule.isa = isa;

  nxs_heap passes = {0};
  nxs_status status =
      schedule_program(text, constants.length, &executable->schedule, &passes, error);
  if (status == NXS_OK) status = finish(executable, constants, error);
  nxs_heap_free(&passes);

  if (status == NXS_OK) {
    *out = executable;
  } else {
    nxs_executable_free(executable);
  }
  return status;
}

void nxs_executable_free(nxs_executable *executable) {
  if (!executable) return;
  nxs_code_pages_free(&executable->code);
  nxs_heap_free(&executable->heap);
  free(executable);
}

size_t nxs_executable_bytes(const nxs_executable *executable) {
  return sizeof *executable + executable->heap.bytes + executable->code.bytes;
}

int64_t nxs_arena_bytes(const nxs_executable *executable) {
  const nxs_schedule *schedule = &executable->schedule;
  return schedule->shared_bytes +
         schedule->mesh.devices * (schedule->private_bytes + schedule->scratch_bytes);
}

/* A microkernel takes the operand with the result's rows as it is, if its sums are dense. */
static bool is_read_in_place(const nxs_step *step, const nxs_access *operand) {
  int sums = 0;
  for (int l = 0; l < step->rank; l++) {
    bool summed = step->loop[l].role == NXS_REDUCED;
    if (summed ? operand->stride[l] != 1 : step->access->stride[l] == 1 && operand->stride[l])
      return false;
    sums += summed;
  }
  return sums == 1;
}

nxs_share nxs_share_of(const nxs_schedule *schedule, const nxs_step *step, int position) {
  nxs_range box[NXS_MAX_LOOPS];
  int64_t length[NXS_MAX_LOOPS];
  if (!nxs_step_box(&schedule->mesh, step, position, box)) return (nxs_share){0};
  double work = step->work;
  for (int l = 0; l < step->rank; l++) {
    length[l] = box[l].end - box[l].start;
    if (step->loop[l].role != NXS_FIXED && l < step->rank - step->partial)
      work *= (double)length[l] / (double)step->loop[l].extent;
  }
  nxs_share share = {.work = work};
  for (int a = 1; a < step->access_count && step->kind->reuses_operands; a++)
    *(is_read_in_place(step, &step->access[a]) ? &share.read : &share.packed) +=
        nxs_elements_of(step, length, &step->access[a]);
  return share;
}

double nxs_bytes_of(const nxs_schedule *schedule, const nxs_step *step) {
  double bytes = 0;
  for (const nxs_access *access = step->access; access < step->access + step->access_count;
       access++) {
    const nxs_storage *storage = nxs_accessed(schedule, access);
    if (storage->space != NXS_TILE && storage->space != NXS_COUNTER)
      bytes += fmin(fmin(nxs_reach(step, access, 0),
                         step->kind->reuses_operands ? INFINITY : nxs_step_volume(step, 0)),
                    (double)storage->elements) *
               nxs_width(storage->type);
  }
  return bytes;
}

double nxs_work_of(const nxs_executable *executable, int position) {
  const nxs_schedule *schedule = &executable->schedule;
  double total = 0;
  for (int i = 0; i < schedule->steps.count; i++)
    total += nxs_share_of(schedule, schedule->steps.at[i], position).work;
  return total;
}
