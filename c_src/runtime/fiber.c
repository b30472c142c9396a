/* The interpreter: turns a device's box of each step into a call to a kernel. */
#include "base/clock.h"
#include "runtime/run.h"

static const nxs_schedule *schedule_of(const nxs_task *task) {
  return &task->run->executable->schedule;
}

static char *private_arena(const nxs_task *task) {
  const nxs_schedule *schedule = schedule_of(task);
  return task->run->arena + schedule->shared_bytes +
         task->position * (schedule->private_bytes + schedule->scratch_bytes);
}

static char *base_of(const nxs_task *task, const nxs_access *access) {
  const nxs_storage *storage = nxs_accessed(schedule_of(task), access);
  if (access->from_donor) return task->run->buffers[storage->donor]->data;
  if (storage->twin && task->swapped >> storage->pair & 1)
    storage = &schedule_of(task)->storages.at[storage->twin - 1];
  switch (storage->home) {
  case NXS_SHARED:
    return (storage->lender ? task->run->buffers[storage->lender - 1]->data : task->run->arena) +
           storage->place;
  case NXS_PRIVATE:
  case NXS_TILE: return private_arena(task) + storage->place;
  case NXS_INPUT:
  case NXS_OUTPUT: return task->run->buffers[storage->place]->data;
  case NXS_CONSTANT: return task->run->executable->constants + storage->place;
  default: return NULL;
  }
}

static int64_t origin_of(const nxs_task *task, const nxs_storage *storage) {
  return storage->origin ? storage->origin[task->position] : 0;
}

/* A tile's origin moves with the first `tiled` loops, so those add nothing to its offset. */
static void bind(const nxs_task *task, const nxs_step *step, const nxs_access *access,
                 const nxs_range *box, int tiled, nxs_operand *operand) {
  const nxs_storage *storage = nxs_accessed(schedule_of(task), access);
  operand->base = base_of(task, access);
  operand->type = storage->type;
  operand->writes = access->writes;
  operand->streams = access->streams;
  operand->offset = access->offset - origin_of(task, storage);
  for (int i = 0; i < step->rank; i++) {
    operand->stride[i] = access->stride[i];
    if (i >= tiled || storage->home != NXS_TILE)
      // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a test has no box, and no loops
      operand->offset += box[i].start * access->stride[i];
  }
}

static uint64_t start_timing(const nxs_task *task) {
  return task->run->times ? nxs_now_ns() : 0;
}

static void end_timing(const nxs_task *task, int member, uint64_t start) {
  int64_t at = (int64_t)task->position * schedule_of(task)->steps.count + task->step + member;
  if (task->run->times) task->run->times[at] += nxs_now_ns() - start;
}

/* Runs the step that is `member` steps after the task's current one. */
static void launch(nxs_task *task, int member, const nxs_range *box, int tiled,
                   nxs_lookahead *ahead) {
  const nxs_step *step = schedule_of(task)->steps.at[task->step + member];
  uint64_t start = start_timing(task);
  nxs_operand operands[NXS_MAX_OPERANDS];
  nxs_call call;
  call.rank = step->rank;
  call.operand_count = step->access_count;
  call.operand = operands;
  call.ahead = ahead;
  call.pace = &task->pace;
  call.isa = schedule_of(task)->isa;
  call.scratch = private_arena(task) + schedule_of(task)->private_bytes;
  for (int i = 0, fixed = 0; i < step->rank; i++) {
    call.extent[i] = box[i].end - box[i].start;
    call.role[i] = step->loop[i].role;
    if (call.role[i] != NXS_FIXED) continue;
    call.fixed_start[fixed] = box[i].start;
    call.fixed_length[fixed++] = step->loop[i].extent;
  }
  bind(task, step, step->access, box, tiled, operands);
  for (int a = 1; a < step->access_count; a++)
    bind(task, step, &step->access[a], box, tiled, &operands[a]);

  if (step->kind == &nxs_test_step) {
    task->predicate = *nxs_address(operands, operands->offset) != 0;
  } else {
    step->kind->run(&call, step);
  }
  end_timing(task, member, start);
}

/* Lists the rows that each of the band's streams will touch next, after its busiest step. */
static void look_ahead(const nxs_task *task, nxs_step *const *steps, const nxs_range *tile,
                       nxs_lookahead *ahead) {
  const nxs_band *band = &steps[0]->band;
  for (ahead->count = 0; ahead->count < band->stream_count; ahead->count++) {
    int member = band->stream[ahead->count].member;
    const nxs_access *access = &steps[member]->access[band->stream[ahead->count].access];
    const nxs_storage *storage = nxs_accessed(schedule_of(task), access);
    int64_t length = (tile[band->loop].end - tile[band->loop].start) * access->stride[band->loop];
    int64_t start = (member <= band->busiest ? length : 0) - origin_of(task, storage);
    for (int i = 0; i <= band->loop; i++)
      start += tile[i].start * access->stride[i];

    const char *base = base_of(task, access);
    int64_t width = nxs_width(storage->type);
    ahead->next[ahead->count] = base + nxs_max(0, nxs_min(start, storage->held)) * width;
    ahead->end[ahead->count] = base + nxs_max(0, nxs_min(start + length, storage->held)) * width;
  }
}

static void run_band(nxs_task *task, nxs_step *const *steps, const nxs_range *box) {
  const nxs_band *band = &steps[0]->band;
  nxs_odometer tiles = {0};
  int64_t extent[NXS_MAX_LOOPS], index[NXS_MAX_LOOPS] = {0};
  nxs_range tile[NXS_MAX_LOOPS] = {{0}};
  for (int i = 0; i < band->rank; i++) {
    tile[i] = box[i];
    extent[i] = box[i].end - box[i].start;
    if (i <= band->loop) nxs_odometer_add(&tiles, i, i == band->loop ? band->rows : 1);
  }

  do {
    for (int i = 0; i < tiles.count; i++) {
      tile[i].start = box[i].start + index[i];
      tile[i].end = nxs_min(box[i].end, tile[i].start + tiles.step[i]);
    }
    nxs_lookahead ahead;
    look_ahead(task, steps, tile, &ahead);
    for (int member = 0; member < band->length; member++) {
      for (int i = band->rank; i < steps[member]->rank; i++)
        tile[i] = (nxs_range){0, steps[member]->loop[i].extent};
      launch(task, member, tile, tiles.count, member == band->busiest ? &ahead : NULL);
    }
  } while (!task->pace.stopped && nxs_odometer_next(&tiles, extent, index));
}

static void run_box(nxs_task *task, nxs_step *const *steps, const nxs_range *box) {
  if (steps[0]->band.length) {
    run_band(task, steps, box);
  } else {
    launch(task, 0, box, 0, NULL);
  }
}

/* Returns a slice of `owner`'s box that no device has had yet, or -1. */
static int claim_slice(const nxs_task *task, nxs_task *owner, int slices) {
  uint64_t first = task->slices_before, seen = atomic_load(&owner->next_slice);
  while (seen < first + (uint64_t)slices)
    if (atomic_compare_exchange_weak(&owner->next_slice, &seen, seen + 1))
      return (int)(seen - first);
  return -1;
}

/* A device starts with its own slices, whose data are likeliest to be in its cache. */
static void run_slices(nxs_task *task, nxs_step *const *steps) {
  const nxs_mesh *mesh = &schedule_of(task)->mesh;
  for (int i = 0; i < mesh->devices; i++) {
    nxs_task *owner = &task->run->tasks[(task->position + i) % mesh->devices];
    for (int slice;
         !task->pace.stopped && (slice = claim_slice(task, owner, steps[0]->slices)) >= 0;) {
      nxs_range box[NXS_MAX_LOOPS];
      if (nxs_step_box(mesh, steps[0], owner->position, box) && nxs_slice_box(steps[0], slice, box))
        run_box(task, steps, box);
    }
  }
  task->slices_before += (uint64_t)steps[0]->slices;
}

static inline char *address_of(char *const *bases, const nxs_place *place) {
  return bases[place->base] + place->offset;
}

static inline void run_light_step(nxs_task *task, const nxs_step *step, char *const *bases) {
  const nxs_scalar_op *op = step->scalar_op;
  if (step->kind == &nxs_test_step) {
    task->predicate = *address_of(bases, op->port) != 0;
  } else if (!op) {
    if (step->kind == &nxs_swap_step) task->swapped ^= UINT64_C(1) << step->pair;
  } else if (step->repeated || task->position == 0) {
    for (const nxs_scalar_op *end = op + step->scalar_op_count; op < end; op++)
      op->run(address_of(bases, &op->port[0]), address_of(bases, &op->port[1]),
              address_of(bases, &op->port[2]), address_of(bases, &op->port[3]), 1, op->type);
  }
}

/* Runs control and scalar steps, loops included, a bounded number at a time. */
__attribute__((noinline)) static int run_light_steps(nxs_task *task) {
  const nxs_schedule *schedule = schedule_of(task);
  char *bases[NXS_IN_BUFFER + NXS_MAX_SCALAR_BUFFERS] = {
      [NXS_IN_PRIVATE] = private_arena(task),
      [NXS_IN_SHARED] = task->run->arena,
      [NXS_IN_CONSTANTS] = task->run->executable->constants,
      [NXS_IN_SCRATCH] = private_arena(task) + schedule->private_bytes};
  for (int i = 0; i < schedule->scalar_buffer_count; i++)
    bases[NXS_IN_BUFFER + i] = task->run->buffers[schedule->scalar_buffers[i]]->data;
  nxs_step *const *steps = schedule->steps.at;
  int at = task->step, count = schedule->steps.count,
      left = task->run->times ? 1 : NXS_SCALAR_OPS_AT_ONCE;
  do {
    const nxs_step *step = steps[at];
    if (step->scalar_loop && !task->run->times) return step->scalar_loop(bases);
    left -= 1 + step->scalar_op_count;
    run_light_step(task, step, bases);
    /* A branch lets the CPU run ahead, where an index would wait for the predicate. */
    at = step->then[1];
    if (__builtin_expect_with_probability(!task->predicate, 0, 0.9999)) at = step->then[0];
  } while (left > 0 && at < count && steps[at]->follows_lightly);
  return at;
}

/* Returns the step that comes next. */
static int run_step(nxs_task *task, nxs_step *const *steps) {
  const nxs_step *step = steps[0];
  if (step->kind == &nxs_call_step) {
    if (task->position == 0) nxs_take_answer(task, step, base_of);
    return task->step + 1;
  }
  if (nxs_is_light(step)) {
    uint64_t start = start_timing(task);
    int next = run_light_steps(task);
    end_timing(task, 0, start);
    return next;
  }

  if (step->slices) {
    run_slices(task, steps);
  } else {
    nxs_range box[NXS_MAX_LOOPS];
    if (nxs_step_box(&schedule_of(task)->mesh, step, task->position, box))
      run_box(task, steps, box);
  }
  if (step->streams) schedule_of(task)->isa->moves->end_streaming();
  return task->step + (int)nxs_max(1, step->band.length);
}

double nxs_task_work(const nxs_task *task) {
  const nxs_schedule *schedule = schedule_of(task);
  if (task->step == schedule->steps.count || atomic_load(&task->run->failure) != NXS_OK) return 0;
  nxs_step *const *steps = schedule->steps.at + task->step;
  double work = steps[0]->work;
  for (int member = 1; member < steps[0]->band.length; member++)
    work += steps[member]->work;
  return work / schedule->mesh.devices;
}

bool nxs_task_ready(const nxs_task *task) {
  return !task->awaited || nxs_barrier_passed(task->awaited, task->ticket) ||
         atomic_load(&task->run->failure) != NXS_OK;
}

nxs_progress nxs_task_advance(nxs_task *task) {
  const nxs_schedule *schedule = schedule_of(task);
  nxs_run *run = task->run;
  if (task->step == schedule->steps.count || atomic_load(&run->failure) != NXS_OK) return NXS_ENDED;
  if (task->awaited && !nxs_barrier_passed(task->awaited, task->ticket)) return NXS_BLOCKED;

  nxs_step *const *steps = schedule->steps.at + task->step;
  if (steps[0]->barrier && !task->awaited) {
    task->awaited = &run->barrier;
    if (!nxs_barrier_arrive(task->awaited, schedule->mesh.devices, &task->ticket))
      return NXS_BLOCKED;
    nxs_barrier_open(task->awaited);
    return NXS_OPENED;
  }
  if (steps[0]->kind == &nxs_call_step && task->position == 0 && task->awaited != &run->answered) {
    nxs_status status = nxs_ask_host(task, steps[0], base_of);
    if (status == NXS_OK) return NXS_BLOCKED;
    nxs_run_fail(run, status);
    return NXS_OPENED;
  }

  task->awaited = NULL;
  task->step = run_step(task, steps);
  return NXS_ADVANCED;
}
