/* Setting up a kernel costs more than a few elements' arithmetic, so a small step becomes a list of
 * scalar ops, whose operands' places are worked out here. Outside of loops that only repays for
 * a step of one element. */
#include <string.h>

#include "compile/passes.h"
#include "kernels/loop/scalar.h"
#include "kernels/move/element.h"

enum {
  SLOT_BYTES = NXS_SHORT_VECTOR,
  /* Of a step, in JIT code and as calls, and of a whole schedule. */
  MOST_OPS = 320,
  MOST_CALLS = 32,
  MOST_IN_ALL = 1 << 16,
  /* The work of a function that takes one of the JIT's instructions. */
  WORK_OF_OP = 3,
  /* A step of one element is unrolled whatever it takes. */
  ROOM = 2 * NXS_MAX_OPERANDS + 12 * NXS_MAX_FUSED_OPS,
};

/* The temporaries. A body's own come after them. */
enum { TERM, FACTOR, TOTAL, OFFSET, IN_RANGE, BODY_SLOTS };

typedef struct {
  nxs_schedule *schedule;
  const char *constants;
  /* By storage, whether a loop writes it an element at a time. */
  bool *written_singly;
  /* The step, and its position. */
  const nxs_step *step;
  int at;
  /* The loop that runs in the lanes of short vectors, or -1, and whether the next ops do. */
  int vector_loop;
  bool in_lanes;
  /* Of a window: where it starts, and whether it is in range. */
  nxs_place offset, in_range;
  /* Where each access's storage starts, and the iteration at hand. */
  nxs_place start[NXS_MAX_OPERANDS];
  int64_t index[NXS_MAX_LOOPS];
  nxs_interpreter_op *body;
  int body_count;
  /* `count` goes on past the room. */
  nxs_scalar_op op[ROOM];
  int count;
} unroller;

static nxs_type type_of(const unroller *u, int a) {
  return nxs_accessed(u->schedule, &u->step->access[a])->type;
}

static int lanes_of(const unroller *u) {
  return NXS_SHORT_VECTOR / nxs_width(type_of(u, 0));
}

static nxs_place literal(int64_t value) {
  return (nxs_place){NXS_LITERAL, 0, NXS_TEMPORARY, value};
}

/* Scratch memory follows the private arena. */
static nxs_place slot(const unroller *u, int64_t number) {
  int64_t end = (number + 1) * SLOT_BYTES;
  if (end > u->schedule->scratch_bytes)
    u->schedule->scratch_bytes = nxs_round_up(end, NXS_ALIGNMENT);
  return (nxs_place){NXS_IN_PRIVATE, (int16_t)(u->in_lanes ? nxs_width(type_of(u, 0)) : 0),
                     NXS_TEMPORARY, u->schedule->private_bytes + end - SLOT_BYTES};
}

static bool in_buffer(nxs_schedule *schedule, int64_t buffer, nxs_place *place) {
  int i = 0;
  while (i < schedule->scalar_buffer_count && schedule->scalar_buffers[i] != buffer)
    i++;
  if (i == NXS_MAX_SCALAR_BUFFERS) return false;
  if (i == schedule->scalar_buffer_count)
    schedule->scalar_buffers[schedule->scalar_buffer_count++] = (int)buffer;
  place->base = (int16_t)(NXS_IN_BUFFER + i);
  return true;
}

/* Returns false if the place moves, differs between the step's devices, or may not be plain. */
static bool find_start(unroller *u, int a) {
  const nxs_access *access = &u->step->access[a];
  const nxs_storage *storage = nxs_accessed(u->schedule, access);
  nxs_place *place = &u->start[a];
  if (storage->back_buffer || nxs_types[storage->type].family == NXS_COMPLEX) return false;
  *place = (nxs_place){NXS_IN_SHARED, 0, access->storage, storage->place};
  switch (storage->space) {
  case NXS_TILE: return false;
  case NXS_COUNTER: *place = literal(0); return true;
  case NXS_CONSTANT: place->base = NXS_IN_CONSTANTS; return true;
  case NXS_SHARED:
    return !storage->in_result || in_buffer(u->schedule, storage->in_result - 1, place);
  case NXS_PRIVATE:
    for (int position = 1; u->step->repeated && position < u->schedule->mesh.devices; position++)
      if (storage->origin[position] != storage->origin[0]) return false;
    place->base = NXS_IN_PRIVATE;
    place->offset -= storage->origin[0] * nxs_width(storage->type);
    return true;
  case NXS_INPUT: {
    const nxs_input_forms *forms = &u->schedule->input_forms[storage->place];
    if (forms->quantized_columns || forms->packed.encoding) return false;
  } break;
  default: break;
  }
  place->offset = 0;
  return in_buffer(u->schedule,
                   access->reads_aliased_input ? storage->aliased_input : storage->place, place);
}

static nxs_place element(const unroller *u, int a) {
  int64_t offset = u->step->access[a].offset;
  for (int i = 0; i < u->step->rank; i++)
    offset += u->index[i] * u->step->access[a].stride[i];
  nxs_place place = u->start[a];
  place.offset += offset * (place.base == NXS_LITERAL ? 1 : nxs_width(type_of(u, a)));
  if (u->in_lanes && u->step->access[a].stride[u->vector_loop])
    place.step = (int16_t)nxs_width(type_of(u, a));
  return place;
}

/* `operand` has the result first. */
static nxs_place emit(unroller *u, nxs_array_fn *run, nxs_type type, const nxs_place operand[4]) {
  nxs_scalar_op *op = &u->op[nxs_min(u->count++, ROOM - 1)];
  *op = (nxs_scalar_op){.run = run, .type = type, .lanes = u->in_lanes ? lanes_of(u) : 1};
  memcpy(op->operand, operand, sizeof op->operand);
  return operand[0];
}

static nxs_place apply(unroller *u, nxs_function function, nxs_type type, nxs_place to, nxs_place a,
                       nxs_place b) {
  return emit(u, u->schedule->isa->interpreter->single[function][type], type,
              (nxs_place[4]){to, a, b});
}

static nxs_place move(unroller *u, nxs_type type, nxs_place to, nxs_place from) {
  if (nxs_is_narrow(type))
    from = emit(u, nxs_load_narrow, type, (nxs_place[4]){slot(u, TERM), from});
  return emit(u, nxs_store_element, type, (nxs_place[4]){to, from});
}

static nxs_place convert(unroller *u, nxs_type from, nxs_type to, nxs_place result, nxs_place a) {
  if (from == to) return a;
  if (nxs_is_narrow(from))
    return convert(u, nxs_lane_type(from), to, result,
                   emit(u, nxs_load_narrow, from, (nxs_place[4]){result, a}));
  return emit(u, u->schedule->isa->converts->convert[from][to], to, (nxs_place[4]){result, a});
}

/* The step's main result goes to `result`. */
static void run_body(unroller *u, nxs_place result) {
  for (const nxs_interpreter_op *op = u->body; op < u->body + u->body_count; op++) {
    nxs_place operand[4];
    for (int p = 0; p < 4; p++) {
      int own = op->operand[p] - u->step->access_count;
      operand[p] = own >= 0         ? slot(u, BODY_SLOTS + own)
                   : op->operand[p] ? element(u, op->operand[p])
                                    : result;
    }
    emit(u, op->array, op->type, operand);
  }
}

static bool next(unroller *u, unsigned loops) {
  for (int i = u->step->rank; i-- > 0;) {
    if (!(loops >> i & 1)) continue;
    u->index[i] += i == u->vector_loop ? lanes_of(u) : 1;
    if (u->index[i] < u->step->loop[i].extent) return true;
    u->index[i] = 0;
  }
  return false;
}

static nxs_place term(unroller *u, nxs_type type, nxs_type wide) {
  nxs_place result = slot(u, TERM), spare = slot(u, FACTOR);
  if (u->step->kind->is_fused) {
    run_body(u, spare);
    return convert(u, type, wide, result, spare);
  }
  nxs_place a = convert(u, type, wide, result, element(u, 1));
  return apply(u, NXS_MULTIPLY, wide, result, a, convert(u, type, wide, spare, element(u, 2)));
}

/* Whatever has a JIT has an instruction for this. */
static void fuse_products(unroller *u, unsigned loops, nxs_type type) {
  nxs_place total = literal(0);
  do {
    nxs_place a = convert(u, type, NXS_F64, slot(u, TERM), element(u, 1));
    nxs_place b = convert(u, type, NXS_F64, slot(u, FACTOR), element(u, 2));
    total = emit(u, nxs_multiply_add, NXS_F64, (nxs_place[4]){slot(u, TOTAL), a, b, total});
  } while (next(u, loops));
  move(u, type, element(u, 0), convert(u, NXS_F64, type, slot(u, TERM), total));
}

/* As in the kernels, sums start at +0, and f32s are added and multiplied as f64s. */
static void reduce(unroller *u, unsigned loops) {
  nxs_function combiner = u->step->function;
  nxs_type type = type_of(u, 0),
           wide = type == NXS_F32 && combiner <= NXS_MULTIPLY ? NXS_F64 : type;
  if (!u->step->kind->is_fused && wide == NXS_F64 && u->schedule->isa->jit_threshold) {
    fuse_products(u, loops, type);
    return;
  }
  nxs_place total = slot(u, TOTAL), first = term(u, type, wide);
  if (combiner == NXS_ADD) apply(u, NXS_ADD, wide, total, first, literal(0));
  if (combiner != NXS_ADD) move(u, wide, total, first);
  while (next(u, loops))
    apply(u, combiner, wide, total, total, term(u, type, wide));
  move(u, type, element(u, 0), convert(u, wide, type, slot(u, TERM), total));
}

/* Whether an s64 that a map of one element writes is sure to be at least 0 and below `limit`. */
static bool writes_within(const unroller *u, const nxs_step *map, int access, int64_t limit) {
  struct {
    int64_t low, high;
  } is[NXS_MAX_OPERANDS + NXS_MAX_FUSED_OPS];
  for (int t = 0; t < map->instruction_count; t++) {
    const nxs_instruction *instruction = &map->instruction[t];
    const nxs_access *read = &map->access[instruction->access];
    const nxs_storage *storage = nxs_accessed(u->schedule, read);
    int x = instruction->argument[0], y = instruction->argument[1];
    is[t].low = INT64_MIN;
    is[t].high = INT64_MAX;
    if (instruction->type != NXS_S64) continue;
    if (instruction->kind == NXS_WRITE && instruction->access == access)
      return is[x].low >= 0 && is[x].high < limit;
    if (instruction->kind == NXS_READ && storage->space == NXS_CONSTANT) {
      memcpy(&is[t].low, u->constants + storage->place + 8 * read->offset, 8);
      is[t].high = is[t].low;
    } else if (instruction->function == NXS_MAX || instruction->function == NXS_MIN) {
      int64_t (*pick)(int64_t, int64_t) = instruction->function == NXS_MAX ? nxs_max : nxs_min;
      is[t].low = pick(is[x].low, is[y].low);
      is[t].high = pick(is[x].high, is[y].high);
    }
  }
  return false;
}

/* The start of a slice comes clamped, from a step shortly before that no jump can have skipped. */
static bool is_clamped(const unroller *u, const nxs_access *index, int64_t limit) {
  enum { NEARBY = 32 };
  if (nxs_accessed(u->schedule, index)->elements > 1) return false;
  for (int i = u->at - 1; i >= 0 && i >= u->at - NEARBY; i--) {
    const nxs_step *step = u->schedule->steps.at[i];
    if (step->kind->is_control && step->kind != &nxs_if_step && step->kind != &nxs_test_step) break;
    for (int a = step->access_count - 1; a >= 0; a--)
      if (step->access[a].writes && step->access[a].storage == index->storage)
        return step->kind == &nxs_map_step && step->rank == 0 && writes_within(u, step, a, limit);
  }
  return false;
}

/* Finds the window's offset from the clamped indices, and for a scatter whether they needed no
 * clamping. The fixed loops are the indexed dimensions, and their indices the accesses from 2 on.
 */
static void locate(unroller *u, int table) {
  nxs_place offset = slot(u, OFFSET), in_range = slot(u, IN_RANGE), spare = slot(u, FACTOR);
  u->in_range = literal(1);
  for (int i = 0, a = 2; i < u->step->rank; i++) {
    if (u->step->loop[i].role != NXS_FIXED) continue;
    bool first = a == 2, first_check = u->in_range.base == NXS_LITERAL;
    int64_t limit = u->step->loop[i].extent, stride = u->step->access[table].stride[i];
    nxs_place index = convert(u, type_of(u, a), NXS_S64, spare, element(u, a));
    nxs_place start = index, own = first ? offset : slot(u, TERM);
    if (!is_clamped(u, &u->step->access[a], limit)) {
      start = apply(u, NXS_MAX, NXS_S64, own, index, literal(0));
      apply(u, NXS_MIN, NXS_S64, own, own, literal(limit - 1));
      if (table == 0) apply(u, NXS_EQUAL, NXS_S64, first_check ? in_range : spare, own, index);
      if (table == 0 && !first_check) apply(u, NXS_BITWISE_AND, NXS_U64, in_range, in_range, spare);
      u->in_range = in_range;
    }
    if (stride != 1) start = apply(u, NXS_MULTIPLY, NXS_S64, own, start, literal(stride));
    u->offset = first ? start : apply(u, NXS_ADD, NXS_S64, offset, u->offset, start);
    a++;
  }
}

static nxs_place load_indexed(unroller *u, nxs_place to, int table) {
  return emit(u, nxs_load_indexed, type_of(u, 0), (nxs_place[4]){to, element(u, table), u->offset});
}

static void scatter_element(unroller *u) {
  nxs_place value = element(u, 1), sum = slot(u, TERM);
  if (u->step->function == NXS_ADD)
    value = apply(u, NXS_ADD, type_of(u, 0), sum, load_indexed(u, sum, 0), value);
  emit(u, nxs_store_indexed, type_of(u, 0),
       (nxs_place[4]){element(u, 0), value, u->offset, u->in_range});
}

static void move_window(unroller *u, unsigned loops, bool gathers) {
  u->in_lanes = false;
  locate(u, gathers);
  u->in_lanes = u->vector_loop >= 0;
  do {
    if (gathers) load_indexed(u, element(u, 0), 1);
    if (!gathers) scatter_element(u);
  } while (next(u, loops));
}

static bool is_indexed(const nxs_step *step) {
  return nxs_gathers(step) || step->kind->iteration == NXS_ITERATION_SCATTERS;
}

static bool can_unroll(const nxs_step *step) {
  for (int a = 0; a < step->access_count; a++)
    if (step->access[a].places) return false;
  return step->kind->iteration && !(is_indexed(step) && step->access_count == 2);
}

/* The inner loops are those of a reduction or a window. */
static bool is_inner(const nxs_step *step, int loop) {
  if (!is_indexed(step)) return step->loop[loop].role == NXS_REDUCED;
  return step->loop[loop].role != NXS_SERIAL && !step->access[2].stride[loop];
}

static bool is_plain_arithmetic(const nxs_step *step, nxs_type type) {
  for (int t = 0; t < step->instruction_count; t++) {
    nxs_function f = step->instruction[t].function;
    if (step->instruction[t].type != type ||
        (step->instruction[t].kind == NXS_APPLY && f != NXS_ADD && f != NXS_SUBTRACT &&
         f != NXS_MULTIPLY && f != NXS_DIVIDE))
      return false;
  }
  bool reduces = step->kind != &nxs_map_step && !is_indexed(step) &&
                 step->kind->iteration != NXS_ITERATION_COPIES;
  return type == NXS_F64 ? !reduces || step->function == NXS_ADD : type == NXS_F32 && !reduces;
}

/* Returns the loop that can run in short vectors, or -1. Loading one from elements that were just
 * stored apart would stall the CPU. */
static int vector_loop_of(const unroller *u) {
  const nxs_step *step = u->step;
  if (!u->schedule->isa->jit_threshold || !can_unroll(step) ||
      !is_plain_arithmetic(step, type_of(u, 0)))
    return -1;
  for (int i = 0; i < step->rank; i++) {
    bool fits = step->loop[i].role != NXS_FIXED && step->access->stride[i] == 1 &&
                is_inner(step, i) == is_indexed(step) && step->loop[i].extent % lanes_of(u) == 0;
    for (const nxs_access *a = step->access; fits && a < step->access + step->access_count; a++)
      fits = a->stride[i] == 1 ? a->writes || !u->written_singly[a->storage]
                               : a->stride[i] == 0 && !a->writes;
    if (fits && (!nxs_gathers(step) || step->access[1].stride[i])) return i;
  }
  return -1;
}

/* Goes twice through the loops, since their ends lead to their starts. */
static void find_single_writes(unroller *u) {
  for (int pass = 0; pass < 2; pass++)
    for (int i = 0, loop_end = 0; i < u->schedule->steps.count; i++) {
      const nxs_step *step = u->step = u->schedule->steps.at[i];
      if (step->kind == &nxs_loop_step) loop_end = (int)nxs_max(loop_end, step->target);
      if (i >= loop_end || nxs_step_volume(step, 0) > MOST_OPS || vector_loop_of(u) >= 0) continue;
      for (const nxs_access *a = step->access; a < step->access + step->access_count; a++)
        u->written_singly[a->storage] |= a->writes;
    }
}

static void unroll(unroller *u) {
  const nxs_step *step = u->step;
  unsigned loops[2] = {0};
  for (int i = 0; i < step->rank; i++)
    if (step->loop[i].role != NXS_FIXED) loops[is_inner(step, i)] |= 1U << i;
  do {
    if (step->kind == &nxs_test_step) {
      move(u, NXS_U32, element(u, 0), element(u, 0));
    } else if (step->kind->iteration == NXS_ITERATION_COPIES) {
      move(u, type_of(u, 0), element(u, 0), element(u, 1));
    } else if (step->kind == &nxs_map_step) {
      run_body(u, element(u, 0));
    } else if (is_indexed(step)) {
      move_window(u, loops[1], nxs_gathers(step));
    } else {
      reduce(u, loops[1]);
    }
  } while (next(u, loops[0]));
}

static bool suits(unroller *u, int most_ops) {
  const nxs_step *step = u->step;
  if (!can_unroll(step) && step->kind != &nxs_test_step) return false;
  if (!nxs_is_undivided(step)) return false;

  double volume = nxs_step_volume(step, 0), ops = 1;
  for (int t = 0; t < step->instruction_count; t++) {
    const nxs_instruction *instruction = &step->instruction[t];
    if (nxs_types[instruction->type].family == NXS_COMPLEX) return false;
    if (instruction->kind == NXS_APPLY && instruction->function != NXS_CONVERT)
      ops += nxs_functions[instruction->function].work > WORK_OF_OP ? MOST_CALLS : 1;
  }
  if (volume > 1 && volume * ops > most_ops * (u->in_lanes ? lanes_of(u) : 1)) return false;
  for (int a = 0; a < step->access_count; a++)
    if ((!step->kind->is_fused && a < 2 + !is_indexed(step) && type_of(u, a) != type_of(u, 0)) ||
        !find_start(u, a))
      return false;
  return true;
}

static nxs_status unroll_step(unroller *u, int at, bool in_loop, int most_ops, nxs_heap *scratch,
                              nxs_heap *heap) {
  nxs_step *step = u->schedule->steps.at[at];
  u->step = step;
  u->at = at;
  u->count = 0;
  u->vector_loop = in_loop ? vector_loop_of(u) : -1;
  u->in_lanes = u->vector_loop >= 0;
  if (!suits(u, most_ops)) return NXS_OK;
  if (step->kind->is_fused)
    NXS_TRY(nxs_select_single(u->schedule, step, scratch, &u->body, &u->body_count));
  unroll(u);
  if (u->count > (nxs_step_volume(step, 0) > 1 ? most_ops : ROOM)) return NXS_OK;

  step->scalar_op = NXS_NEW(heap, nxs_scalar_op, u->count);
  if (!step->scalar_op) return NXS_NO_MEMORY;
  while (step->scalar_op_count < u->count) {
    step->scalar_op[step->scalar_op_count] = u->op[step->scalar_op_count];
    step->scalar_op_count++;
  }
  return NXS_OK;
}

nxs_status nxs_unroll_small_steps(nxs_schedule *schedule, const char *constants, nxs_heap *heap) {
  nxs_heap scratch = {0};
  unroller *u = NXS_NEW(&scratch, unroller, 1);
  bool *written_singly = NXS_NEW(&scratch, bool, schedule->storages.count);
  nxs_status status = u && written_singly ? NXS_OK : NXS_NO_MEMORY;
  if (status == NXS_OK) {
    u->schedule = schedule;
    u->constants = constants;
    u->written_singly = written_singly;
    find_single_writes(u);
  }
  int in_loop = schedule->isa->jit_threshold ? MOST_OPS : MOST_CALLS;
  for (int i = 0, loop_end = 0, total = 0; status == NXS_OK && i < schedule->steps.count; i++) {
    nxs_step *step = schedule->steps.at[i];
    if (step->kind == &nxs_loop_step) loop_end = (int)nxs_max(loop_end, step->target);
    /* A few calls take less time than setting up a map's loop, and give the same bits. */
    int once = step->kind == &nxs_map_step && !step->flushes ? MOST_CALLS : 0;
    int most_ops = i < loop_end ? in_loop : once;
    status = unroll_step(u, i, i < loop_end, total < MOST_IN_ALL ? most_ops : 0, &scratch, heap);
    if (i < loop_end || nxs_step_volume(step, 0) > 1) total += step->scalar_op_count;
    step->follows_lightly = nxs_is_light(step) && !step->barrier;
  }
  nxs_heap_free(&scratch);
  return status;
}
