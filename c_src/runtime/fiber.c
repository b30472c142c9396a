/* The interpreter: turns a device's box of each step into a call to a kernel. */
#include "base/clock.h"
#include "base/inline.h"
#include "base/subnormals.h"
#include "runtime/run.h"

static const nxs_schedule *schedule_of(const nxs_fiber *fiber) {
  return &fiber->run->executable->schedule;
}

static char *private_arena(const nxs_fiber *fiber) {
  const nxs_schedule *schedule = schedule_of(fiber);
  return fiber->run->arena + schedule->shared_bytes +
         fiber->position * (schedule->private_bytes + schedule->scratch_bytes);
}

static char *base_of(const nxs_fiber *fiber, const nxs_access *access) {
  const nxs_storage *storage = nxs_accessed(schedule_of(fiber), access);
  if (access->reads_aliased_input) return fiber->run->buffers[storage->aliased_input]->data;
  if (storage->back_buffer && fiber->swapped >> storage->pair & 1)
    storage = &schedule_of(fiber)->storages.at[storage->back_buffer - 1];
  switch (storage->space) {
  case NXS_SHARED:
    return (storage->in_result ? fiber->run->buffers[storage->in_result - 1]->data
                               : fiber->run->arena) +
           storage->place;
  case NXS_PRIVATE:
  case NXS_TILE: return private_arena(fiber) + storage->place;
  case NXS_INPUT:
  case NXS_OUTPUT: return fiber->run->buffers[storage->place]->data;
  case NXS_CONSTANT: return fiber->run->executable->constants + storage->place;
  default: return NULL;
  }
}

static int64_t origin_of(const nxs_fiber *fiber, const nxs_storage *storage) {
  return storage->origin ? storage->origin[fiber->position] : 0;
}

/* A tile's origin moves with the first `tiled` loops, so those add nothing to its offset. */
static void bind(const nxs_fiber *fiber, const nxs_step *step, const nxs_access *access,
                 const nxs_range *box, int tiled, nxs_operand *operand) {
  const nxs_storage *storage = nxs_accessed(schedule_of(fiber), access);
  operand->base = base_of(fiber, access);
  const nxs_form *form =
      storage->space == NXS_INPUT ? &fiber->run->buffers[storage->place]->form : NULL;
  operand->form = form && form->encoding ? form : NULL;
  operand->type = storage->type;
  operand->writes = access->writes;
  operand->non_temporal = access->non_temporal;
  operand->picks_rows = access->picks_rows;
  operand->places = access->places;
  operand->place_stride = access->place_stride;
  operand->offset = access->offset - origin_of(fiber, storage);
  for (int i = 0; i < step->rank; i++) {
    operand->stride[i] = access->stride[i];
    if (i >= tiled || storage->space != NXS_TILE)
      // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a test has no box, and no loops
      operand->offset += box[i].start * access->stride[i];
  }
}

static uint64_t start_timing(const nxs_fiber *fiber) {
  return fiber->run->times ? nxs_now_ns() : 0;
}

static void end_timing(const nxs_fiber *fiber, int member, uint64_t start) {
  int64_t at = (int64_t)fiber->position * schedule_of(fiber)->steps.count + fiber->step + member;
  if (fiber->run->times) fiber->run->times[at] += nxs_now_ns() - start;
}

/* Runs the step that is `member` steps after the fiber's current one. */
static void launch(nxs_fiber *fiber, int member, const nxs_range *box, int tiled,
                   nxs_prefetch *ahead) {
  const nxs_step *step = schedule_of(fiber)->steps.at[fiber->step + member];
  uint64_t start = start_timing(fiber);
  nxs_operand operands[NXS_MAX_OPERANDS];
  nxs_call call;
  call.rank = step->rank;
  call.operand_count = step->access_count;
  call.operand = operands;
  call.ahead = ahead;
  call.preemption = &fiber->preemption;
  call.isa = schedule_of(fiber)->isa;
  call.scratch = private_arena(fiber) + schedule_of(fiber)->private_bytes;
  call.again = fiber->launched == step;
  fiber->launched = step;
  for (int i = 0, fixed = 0; i < step->rank; i++) {
    call.extent[i] = box[i].end - box[i].start;
    call.role[i] = step->loop[i].role;
    if (call.role[i] != NXS_FIXED) continue;
    call.fixed_start[fixed] = box[i].start;
    call.fixed_length[fixed++] = step->loop[i].extent;
  }
  bind(fiber, step, step->access, box, tiled, operands);
  for (int a = 1; a < step->access_count; a++)
    bind(fiber, step, &step->access[a], box, tiled, &operands[a]);

  if (step->kind == &nxs_test_step) {
    fiber->predicate = *nxs_address(operands, operands->offset) != 0;
  } else if (step->flushes) {
    uint32_t mode = nxs_swap_flushing(NXS_FLUSHING);
    step->kind->run(&call, step);
    nxs_swap_flushing(mode);
  } else {
    step->kind->run(&call, step);
  }
  end_timing(fiber, member, start);
}

/* Lists the rows that each of the group's prefetched accesses will touch next, after its busiest
 * step. */
static void plan_prefetch(const nxs_fiber *fiber, nxs_step *const *steps, const nxs_range *tile,
                          nxs_prefetch *ahead) {
  const nxs_tiled_group *group = &steps[0]->group;
  for (ahead->count = 0; ahead->count < group->prefetch_count; ahead->count++) {
    int member = group->prefetch[ahead->count].member;
    const nxs_access *access = &steps[member]->access[group->prefetch[ahead->count].access];
    const nxs_storage *storage = nxs_accessed(schedule_of(fiber), access);
    int64_t length =
        (tile[group->loop].end - tile[group->loop].start) * access->stride[group->loop];
    int64_t start = (member <= group->busiest ? length : 0) - origin_of(fiber, storage);
    for (int i = 0; i <= group->loop; i++)
      start += tile[i].start * access->stride[i];

    const char *base = base_of(fiber, access);
    int64_t width = nxs_width(storage->type);
    ahead->next[ahead->count] = base + nxs_max(0, nxs_min(start, storage->held)) * width;
    ahead->end[ahead->count] = base + nxs_max(0, nxs_min(start + length, storage->held)) * width;
  }
}

static void run_group(nxs_fiber *fiber, nxs_step *const *steps, const nxs_range *box) {
  const nxs_tiled_group *group = &steps[0]->group;
  nxs_index_iterator tiles = {0};
  int64_t extent[NXS_MAX_LOOPS], index[NXS_MAX_LOOPS] = {0};
  nxs_range tile[NXS_MAX_LOOPS] = {{0}};
  for (int i = 0; i < group->rank; i++) {
    tile[i] = box[i];
    extent[i] = box[i].end - box[i].start;
    if (i <= group->loop) nxs_iterator_add(&tiles, i, i == group->loop ? group->rows : 1);
  }

  do {
    for (int i = 0; i < tiles.count; i++) {
      tile[i].start = box[i].start + index[i];
      tile[i].end = nxs_min(box[i].end, tile[i].start + tiles.step[i]);
    }
    nxs_prefetch ahead;
    plan_prefetch(fiber, steps, tile, &ahead);
    for (int member = 0; member < group->length; member++) {
      const nxs_step *step = steps[member];
      for (int i = group->rank; i < step->rank; i++)
        tile[i] = (nxs_range){0, step->loop[i].extent};
      /* Only a scatter can be partial here, and then the group has no tasks. */
      if (step->partial)
        tile[step->rank - 1] =
            nxs_split_range(&schedule_of(fiber)->mesh, step->loop[step->rank - 1].split,
                            step->loop[step->rank - 1].extent, fiber->position);
      launch(fiber, member, tile, group->rank, member == group->busiest ? &ahead : NULL);
    }
  } while (!fiber->preemption.stopped && nxs_iterator_next(&tiles, extent, index));
}

static void run_box(nxs_fiber *fiber, nxs_step *const *steps, const nxs_range *box) {
  if (steps[0]->group.length) {
    run_group(fiber, steps, box);
  } else {
    launch(fiber, 0, box, 0, NULL);
  }
}

/* Returns a task of `owner`'s box that no device has had yet, or -1. */
static int claim_task(const nxs_fiber *fiber, nxs_fiber *owner, int tasks) {
  uint64_t first = fiber->tasks_before, seen = atomic_load(&owner->next_task);
  while (seen < first + (uint64_t)tasks)
    if (atomic_compare_exchange_weak(&owner->next_task, &seen, seen + 1))
      return (int)(seen - first);
  return -1;
}

/* A device starts with its own tasks, whose data are likeliest to be in its cache. */
static void run_tasks(nxs_fiber *fiber, nxs_step *const *steps) {
  const nxs_mesh *mesh = &schedule_of(fiber)->mesh;
  nxs_range owners = nxs_neighbours(mesh, fiber->position);
  for (int64_t i = 0, count = owners.end - owners.start; i < count; i++) {
    nxs_fiber *owner =
        &fiber->run->fibers[owners.start + (fiber->position - owners.start + i) % count];
    for (int task;
         !fiber->preemption.stopped && (task = claim_task(fiber, owner, steps[0]->tasks)) >= 0;) {
      nxs_range box[NXS_MAX_LOOPS];
      if (nxs_step_box(mesh, steps[0], owner->position, box) && nxs_task_box(steps[0], task, box))
        run_box(fiber, steps, box);
    }
  }
  fiber->tasks_before += (uint64_t)steps[0]->tasks;
}

static inline char *address_of(char *const *bases, const nxs_place *place, int64_t lane) {
  return place->base == NXS_LITERAL ? (char *)&place->offset
                                    : bases[place->base] + place->offset + lane * place->step;
}

NXS_INLINE void run_lane(const nxs_scalar_op *op, char *const *bases, int lane) {
  op->run(address_of(bases, &op->operand[0], lane), address_of(bases, &op->operand[1], lane),
          address_of(bases, &op->operand[2], lane), address_of(bases, &op->operand[3], lane), 1,
          op->type);
}

static inline bool jumps(const nxs_fiber *fiber, const nxs_step *step) {
  if (step->kind == &nxs_break_step || step->kind == &nxs_if_step) return !fiber->predicate;
  return step->kind == &nxs_else_step || step->kind == &nxs_end_step ||
         (step->serial && fiber->position != 0);
}

static void run_own_box(nxs_fiber *fiber, nxs_step *const *steps) {
  nxs_range box[NXS_MAX_LOOPS];
  if (nxs_step_box(&schedule_of(fiber)->mesh, steps[0], fiber->position, box))
    run_box(fiber, steps, box);
}

/* Returns false if the code gave up. */
static bool run_plane(const nxs_fiber *fiber, const nxs_step *step) {
  if (!step->repeated && fiber->position != 0) return true;
  char *starts[NXS_MAX_OPERANDS];
  for (int a = 0; a < step->access_count; a++) {
    const nxs_access *access = &step->access[a];
    const nxs_storage *storage = nxs_accessed(schedule_of(fiber), access);
    starts[a] = base_of(fiber, access) +
                (access->offset - origin_of(fiber, storage)) * nxs_width(storage->type);
  }
  uint32_t mode = step->flushes ? nxs_swap_flushing(NXS_FLUSHING) : 0;
  bool done = nxs_run_plane(step->kernel.code, step->plane, starts, step->access_count);
  if (step->flushes) nxs_swap_flushing(mode);
  return done;
}

static inline void run_light_step(nxs_fiber *fiber, const nxs_step *step, char *const *bases) {
  const nxs_scalar_op *op = step->scalar_op;
  if (step->kind == &nxs_test_step) {
    fiber->predicate = *address_of(bases, op->operand, 0) != 0;
  } else if (!op) {
    if (step->kind == &nxs_swap_step) fiber->swapped ^= UINT64_C(1) << step->pair;
  } else if (step->repeated || fiber->position == 0) {
    for (const nxs_scalar_op *end = op + step->scalar_op_count; op < end; op++)
      if (op->lanes == 1) {
        run_lane(op, bases, 0);
      } else {
        for (int lane = 0; lane < op->lanes; lane++)
          run_lane(op, bases, lane);
      }
  }
}

/* Runs control steps, scalar ones and planes, loops included, a bounded number at a time. */
__attribute__((noinline)) static int run_light_steps(nxs_fiber *fiber) {
  enum { WORK_OF_OP = 16 };
  const nxs_schedule *schedule = schedule_of(fiber);
  char *bases[NXS_IN_BUFFER + NXS_MAX_SCALAR_BUFFERS];
  bases[NXS_IN_PRIVATE] = private_arena(fiber);
  bases[NXS_IN_SHARED] = fiber->run->arena;
  bases[NXS_IN_CONSTANTS] = fiber->run->executable->constants;
  for (int i = 0; i < schedule->scalar_buffer_count; i++)
    bases[NXS_IN_BUFFER + i] = fiber->run->buffers[schedule->scalar_buffers[i]]->data;
  nxs_step *const *steps = schedule->steps.at;
  int at = fiber->step, count = schedule->steps.count,
      left = fiber->run->times ? 1 : NXS_SCALAR_OPS_AT_ONCE;
  do {
    const nxs_step *step = steps[at];
    if (step->scalar_code && !fiber->run->times) {
      nxs_scalar_exit stop = step->scalar_code(bases);
      at = (int)stop.next;
      left -= NXS_SCALAR_OPS_AT_ONCE - (int)stop.ops_left;
    } else if (step->plane) {
      fiber->step = at;
      if (!run_plane(fiber, step)) run_own_box(fiber, steps + at);
      left -= 1 + (int)(step->work / WORK_OF_OP);
      at++;
    } else {
      left -= 1 + step->scalar_op_count;
      run_light_step(fiber, step, bases);
      at = jumps(fiber, step) ? step->target : at + 1;
    }
  } while (left > 0 && at < count && steps[at]->follows_lightly);
  return at;
}

NXS_INLINE void fetch_bytes(const void *start, size_t bytes) {
  for (size_t at = 0; at < bytes + NXS_ALIGNMENT - 1; at += NXS_ALIGNMENT)
    __builtin_prefetch((const char *)start + at);
}

/* A model's weights push its schedule out of every cache. Each pointer on the way from a step to
 * its operands is followed one step earlier than the next, so that none is waited for. */
NXS_INLINE void fetch_later_steps(const nxs_fiber *fiber) {
  enum { AHEAD = 4, FEWEST_STEPS = 64 };
  const nxs_schedule *schedule = schedule_of(fiber);
  if (schedule->steps.count < FEWEST_STEPS || fiber->step + AHEAD >= schedule->steps.count) return;
  nxs_step *const *steps = schedule->steps.at + fiber->step;

  fetch_bytes(steps[4], offsetof(nxs_step, loop[3]));
  fetch_bytes(&steps[4]->partial, sizeof(nxs_step) - offsetof(nxs_step, partial));

  fetch_bytes(steps[3]->parameters, steps[3]->kind->parameter_bytes);
  __builtin_prefetch(steps[3]->kernel.code);
  fetch_bytes(steps[3]->scalar_op, (size_t)steps[3]->scalar_op_count * sizeof(nxs_scalar_op));
  for (int a = 0; a < steps[3]->access_count; a++)
    fetch_bytes(&steps[3]->access[a], offsetof(nxs_access, stride[3]));

  for (int a = 0; a < steps[2]->access_count; a++)
    fetch_bytes(nxs_accessed(schedule, &steps[2]->access[a]), sizeof(nxs_storage));

  for (int a = 0; a < steps[1]->access_count; a++) {
    const nxs_storage *storage = nxs_accessed(schedule, &steps[1]->access[a]);
    __builtin_prefetch(storage->origin);
    if (storage->space == NXS_INPUT)
      fetch_bytes(fiber->run->buffers[storage->place], sizeof(nxs_buffer));
  }
}

/* Returns the step that comes next. */
static int run_step(nxs_fiber *fiber, nxs_step *const *steps) {
  const nxs_step *step = steps[0];
  fetch_later_steps(fiber);
  if (step->kind == &nxs_call_step) {
    if (fiber->position == 0) nxs_take_answer(fiber, step, base_of);
    return fiber->step + 1;
  }
  if (nxs_is_light(step) || (step->plane && !fiber->run->times)) {
    uint64_t start = start_timing(fiber);
    int next = run_light_steps(fiber);
    end_timing(fiber, 0, start);
    return next;
  }

  if (step->tasks) {
    run_tasks(fiber, steps);
  } else {
    run_own_box(fiber, steps);
  }
  if (step->non_temporal) schedule_of(fiber)->isa->moves->store_fence();
  return fiber->step + (int)nxs_max(1, step->group.length);
}

double nxs_fiber_work(const nxs_fiber *fiber) {
  const nxs_schedule *schedule = schedule_of(fiber);
  if (fiber->step == schedule->steps.count || atomic_load(&fiber->run->failure) != NXS_OK) return 0;
  nxs_step *const *steps = schedule->steps.at + fiber->step;
  double work = steps[0]->work;
  for (int member = 1; member < steps[0]->group.length; member++)
    work += steps[member]->work;
  return work / schedule->mesh.devices;
}

/* Whether these positions have come as far as the fiber. Their earlier writes are then visible. */
static bool have_arrived(const nxs_fiber *fiber, const nxs_device_set *positions) {
  uint64_t own = atomic_load(&fiber->arrivals);
  for (int i = 0; i < NXS_DEVICE_WORDS; i++)
    for (uint64_t left = positions->word[i]; left; left &= left - 1)
      if (atomic_load(&fiber->run->fibers[64 * i + __builtin_ctzll(left)].arrivals) < own)
        return false;
  return true;
}

static bool is_held(const nxs_fiber *fiber) {
  return fiber->awaited ? !nxs_barrier_passed(fiber->awaited, fiber->ticket)
                        : fiber->peers && !have_arrived(fiber, fiber->peers);
}

bool nxs_fiber_ready(const nxs_fiber *fiber) {
  return !is_held(fiber) || atomic_load(&fiber->run->failure) != NXS_OK;
}

/* Of the peers that a fiber waits for, the last to arrive sees that all have. */
bool nxs_fiber_releases(const nxs_fiber *fiber, int position) {
  if (!fiber->peers || atomic_load(&fiber->run->failure) != NXS_OK) return true;
  const nxs_device_set *peers = &schedule_of(fiber)->steps.at[fiber->step]->peers[position];
  return nxs_has_device(peers, fiber->position) && have_arrived(fiber, peers);
}

static nxs_progress arrive(nxs_fiber *fiber, const nxs_step *step) {
  if (step->peers) {
    fiber->peers = &step->peers[fiber->position];
    atomic_fetch_add(&fiber->arrivals, 1);
    return NXS_OPENED;
  }
  fiber->awaited = &fiber->run->barrier;
  if (!nxs_barrier_arrive(fiber->awaited, schedule_of(fiber)->mesh.devices, &fiber->ticket))
    return NXS_BLOCKED;
  nxs_barrier_open(fiber->awaited);
  return NXS_OPENED;
}

nxs_progress nxs_fiber_advance(nxs_fiber *fiber) {
  const nxs_schedule *schedule = schedule_of(fiber);
  nxs_run *run = fiber->run;
  if (fiber->step == schedule->steps.count || atomic_load(&run->failure) != NXS_OK)
    return NXS_ENDED;
  if (is_held(fiber)) return NXS_BLOCKED;

  nxs_step *const *steps = schedule->steps.at + fiber->step;
  if (steps[0]->barrier && !fiber->awaited && !fiber->peers) return arrive(fiber, steps[0]);
  if (steps[0]->kind == &nxs_call_step && fiber->position == 0 &&
      fiber->awaited != &run->answered) {
    nxs_status status = nxs_ask_host(fiber, steps[0], base_of);
    if (status == NXS_OK) return NXS_BLOCKED;
    nxs_run_fail(run, status);
    return NXS_OPENED;
  }

  fiber->awaited = NULL;
  fiber->peers = NULL;
  /* The thread may be the VM's, or in the middle of a step that this one has preempted. */
  uint32_t mode = nxs_swap_flushing(run->flushes ? NXS_FLUSHING : 0);
  fiber->step = run_step(fiber, steps);
  nxs_swap_flushing(mode);
  return NXS_ADVANCED;
}
