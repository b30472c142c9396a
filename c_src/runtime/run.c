#include "runtime/run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/memory/pool.h"

static const nxs_storage *buffer_storage(const nxs_schedule *schedule, int index) {
  return &schedule->storages.at[schedule->buffers.at[index]];
}

static nxs_status check_inputs(const nxs_schedule *schedule, nxs_buffer *const *inputs, int count,
                               nxs_error *error) {
  if (count != schedule->input_count)
    return NXS_FAIL(error, "expected %d inputs, got %d", schedule->input_count, count);
  for (int i = 0; i < count; i++) {
    const nxs_storage *storage = buffer_storage(schedule, i);
    const nxs_form *form = &inputs[i]->form;
    size_t bytes = form->encoding ? (size_t)nxs_plain_bytes(form) : inputs[i]->bytes;
    if (bytes != (size_t)nxs_storage_bytes(storage))
      return NXS_FAIL(error, "expected input %d to have %" PRId64 " bytes, got %zu", i,
                      nxs_storage_bytes(storage), bytes);
    if (!nxs_takes_form(&schedule->input_forms[i], form))
      return NXS_FAIL(error, "input %d is in a form that the program cannot read", i);
  }
  return NXS_OK;
}

static nxs_status check_devices(const nxs_mesh *mesh, const int *devices, int count,
                                nxs_error *error) {
  if (count != mesh->devices)
    return NXS_FAIL(error, "expected %d device ids, got %d", mesh->devices, count);
  nxs_device_set taken = {{0}};
  for (int i = 0; i < count; i++) {
    if (devices[i] < 0 || devices[i] >= NXS_MAX_DEVICES || nxs_has_device(&taken, devices[i]))
      return NXS_FAIL(error, "device id %d is repeated or not below %d", devices[i],
                      NXS_MAX_DEVICES);
    nxs_add_device(&taken, devices[i]);
  }
  return NXS_OK;
}

bool nxs_is_donated(const nxs_executable *executable, int input) {
  const nxs_schedule *schedule = &executable->schedule;
  return input < schedule->input_count && buffer_storage(schedule, input)->donated;
}

uint64_t nxs_run_bytes(const nxs_executable *executable) {
  const nxs_schedule *schedule = &executable->schedule;
  uint64_t total = (uint64_t)nxs_arena_bytes(executable);
  for (int i = 0; i < schedule->buffers.count; i++) {
    const nxs_storage *storage = buffer_storage(schedule, i);
    if (i >= schedule->input_count && storage->donated) continue;
    if (__builtin_add_overflow(total, nxs_storage_bytes(storage), &total)) return UINT64_MAX;
  }
  return total;
}

uint64_t nxs_saved_bytes(const nxs_executable *executable, int input, const nxs_buffer *buffer) {
  const nxs_schedule *schedule = &executable->schedule;
  if (input >= schedule->input_count || buffer->form.encoding != NXS_QUANTIZED ||
      !nxs_takes_form(&schedule->input_forms[input], &buffer->form))
    return 0;
  return (uint64_t)nxs_max(0, nxs_storage_bytes(buffer_storage(schedule, input)) -
                                  (int64_t)buffer->bytes);
}

/* NULL unless the output can take the place of a donated input. */
static nxs_buffer *reused_input(const nxs_storage *storage, nxs_buffer *const *inputs) {
  nxs_buffer *aliased_input = storage->donated ? inputs[storage->aliased_input] : NULL;
  /* The caller has one reference and this run the other. */
  bool is_free =
      aliased_input && !aliased_input->return_to && atomic_load(&aliased_input->references) == 2;
  return is_free ? nxs_buffer_retain(aliased_input) : NULL;
}

nxs_status nxs_run_allocate(nxs_run *run) {
  const nxs_schedule *schedule = &run->executable->schedule;
  for (int i = schedule->input_count; i < schedule->buffers.count; i++) {
    if (!run->buffers[i])
      run->buffers[i] = nxs_buffer_create((size_t)nxs_storage_bytes(buffer_storage(schedule, i)));
    if (!run->buffers[i]) return NXS_NO_MEMORY;
  }
  size_t bytes = (size_t)nxs_arena_bytes(run->executable);
  bool fits = run->room && bytes <= sizeof run->room->arena;
  run->arena = fits ? run->room->arena : nxs_pool_take(bytes);
  return run->arena ? NXS_OK : NXS_NO_MEMORY;
}

bool nxs_run_begin(nxs_run *run) {
  if (run->arena || atomic_load(&run->failure) != NXS_OK) return false;
  if (nxs_run_allocate(run) != NXS_OK) nxs_run_fail(run, NXS_NO_MEMORY);
  if (run->arena) nxs_barrier_open(&run->allocated);
  return true;
}

static size_t own_bytes(const nxs_schedule *schedule) {
  return sizeof(nxs_run) + (size_t)schedule->mesh.devices * sizeof(nxs_fiber) +
         (size_t)(schedule->buffers.count + schedule->call_width) * sizeof(void *);
}

nxs_status nxs_run_create_empty(const nxs_executable *executable, nxs_buffer *const *inputs,
                                int input_count, const int *devices, int device_count,
                                nxs_run_room *room, nxs_run **out, nxs_error *error) {
  const nxs_schedule *schedule = &executable->schedule;
  *out = NULL;
  NXS_TRY(check_inputs(schedule, inputs, input_count, error));
  NXS_TRY(check_devices(&schedule->mesh, devices, device_count, error));

  size_t bytes = own_bytes(schedule);
  bool fits = room && bytes <= sizeof room->run;
  /* This is several times as quick as an aligned allocation. */
  char *memory = fits ? room->run : malloc(bytes + NXS_ALIGNMENT);
  if (!memory) return NXS_NO_MEMORY;
  nxs_run *run = memset(memory + -(uintptr_t)memory % NXS_ALIGNMENT, 0, bytes);
  run->allocation = fits ? NULL : memory;
  run->room = room;
  run->executable = executable;
  run->buffers = (nxs_buffer **)(run->fibers + device_count);
  run->exchanged = run->buffers + schedule->buffers.count;
  atomic_init(&run->unfinished, device_count);
  for (int i = 0; i < device_count; i++) {
    run->fibers[i].run = run;
    run->fibers[i].position = i;
    run->fibers[i].device = devices[i];
  }

  for (int i = 0; i < schedule->buffers.count; i++)
    run->buffers[i] = i < input_count ? nxs_buffer_retain(inputs[i])
                                      : reused_input(buffer_storage(schedule, i), inputs);
  *out = run;
  return NXS_OK;
}

nxs_status nxs_run_create(const nxs_executable *executable, nxs_buffer *const *inputs,
                          int input_count, const int *devices, int device_count, nxs_run **out,
                          nxs_error *error) {
  NXS_TRY(nxs_run_create_empty(executable, inputs, input_count, devices, device_count, NULL, out,
                               error));
  if (nxs_run_allocate(*out) == NXS_OK) return NXS_OK;
  nxs_run_free(*out);
  *out = NULL;
  return NXS_NO_MEMORY;
}

nxs_buffer *nxs_run_result(const nxs_run *run, int index) {
  return run->buffers[run->executable->schedule.results.at[index]];
}

void nxs_run_free(nxs_run *run) {
  if (!run) return;
  for (int i = 0; i < run->executable->schedule.buffers.count; i++)
    nxs_buffer_release(run->buffers[i]);
  if (!run->room || run->arena != run->room->arena)
    nxs_pool_give(run->arena, (size_t)nxs_arena_bytes(run->executable));
  for (int i = 0; i < run->executable->schedule.call_width; i++)
    nxs_buffer_release(run->exchanged[i]);
  free(run->times);
  free(run->allocation);
}

nxs_status nxs_run_profile(nxs_run *run) {
  const nxs_schedule *schedule = &run->executable->schedule;
  run->times = calloc((size_t)schedule->mesh.devices * (size_t)schedule->steps.count + 1,
                      sizeof *run->times);
  return run->times ? NXS_OK : NXS_NO_MEMORY;
}

bool nxs_run_fail(nxs_run *run, nxs_status reason) {
  nxs_status none = NXS_OK;
  return atomic_compare_exchange_strong(&run->failure, &none, reason);
}
