/* Compiles a fused loop's instructions for a machine with one accumulator. An instruction that is
 * not in the accumulator is in memory: in one of the step's operands, or in a slot that it was
 * spilled to. */
#include <string.h>

#include "compile/passes.h"
#include "kernels/floats.h"
#include "kernels/loop/lookup.h"
#include "kernels/loop/minifloat.h"
#include "kernels/loop/scalar.h"

enum {
  NONE = -1,
  MAX_INSTRUCTIONS = NXS_MAX_OPERANDS + NXS_MAX_FUSED_OPS,
  /* An instruction takes at most a spill, a load, and four conversions of two ops each. */
  MAX_OPS = 2 * MAX_INSTRUCTIONS + 10 * NXS_MAX_FUSED_OPS,
};

typedef struct {
  const nxs_step *step;
  const nxs_isa *isa;
  nxs_interpreter_op op[MAX_OPS];
  int op_count, slot_count, lane_bytes;
  int last_use[MAX_INSTRUCTIONS], operand[MAX_INSTRUCTIONS];
  /* The instruction in the accumulator, and an operand that has the same lanes. Either may be
   * NONE. */
  int held, mirror;
  /* For one element there is no accumulator: every op is an array function between operands. */
  bool single;
} selector;

static void emit(selector *s, nxs_interpreter_fn *run, int first_operand, int second_operand) {
  for (const nxs_interpreter_pair *pair = s->isa->interpreter->pairs; s->op_count && pair->both;
       pair++) {
    nxs_interpreter_op *last = &s->op[s->op_count - 1];
    if (last->run != pair->first || run != pair->second) continue;
    last->run = pair->both;
    last->operand[1] = (uint16_t)first_operand;
    return;
  }
  s->op[s->op_count++] = (nxs_interpreter_op){
      .run = run, .operand = {(uint16_t)first_operand, (uint16_t)second_operand}};
}

static int new_slot(selector *s) {
  return s->step->access_count + s->slot_count++;
}

static int spill(selector *s) {
  if (s->mirror == NONE) emit(s, s->isa->interpreter->store, s->mirror = new_slot(s), 0);
  return s->mirror;
}

static int operand_of(selector *s, int instruction) {
  if (s->operand[instruction] == NONE) s->operand[instruction] = spill(s);
  return s->operand[instruction];
}

/* Frees the accumulator for the instruction `user`. */
static void save_held(selector *s, int user) {
  if (s->held != NONE && s->last_use[s->held] > user) operand_of(s, s->held);
}

static void hold(selector *s, int instruction) {
  if (s->held == instruction) return;
  if (!s->single) emit(s, s->isa->interpreter->load, s->operand[instruction], 0);
  s->held = instruction;
  s->mirror = s->operand[instruction];
}

static void apply_op(selector *s, nxs_interpreter_fn *run, int first_operand, int second_operand) {
  emit(s, run, first_operand, second_operand);
  s->mirror = NONE;
}

static void apply_array(selector *s, nxs_array_fn *array, nxs_type type, int a, int b, int c) {
  s->mirror = new_slot(s);
  s->op[s->op_count++] =
      (nxs_interpreter_op){s->isa->interpreter->array,
                           array,
                           {(uint16_t)s->mirror, (uint16_t)a, (uint16_t)b, (uint16_t)c},
                           type};
}

static void transform(selector *s, nxs_array_fn *array, nxs_type type) {
  if (array) apply_array(s, array, type, spill(s), 0, 0);
}

/* Applies the accumulator's op for a function. Returns false if it has none. */
static bool apply(selector *s, nxs_function function, nxs_type lanes, int b, int c) {
  const nxs_interpreter_kernels *kernels = s->isa->interpreter;
  if (s->single ? !kernels->single[function][lanes] : !kernels->apply[function][lanes])
    return false;
  if (s->single) {
    apply_array(s, kernels->single[function][lanes], lanes, s->mirror, b, c);
  } else {
    apply_op(s, kernels->apply[function][lanes], b, c);
  }
  return true;
}

static void use_lanes(selector *s, nxs_type type) {
  s->lane_bytes = (int)nxs_max(s->lane_bytes, nxs_width(nxs_lane_type(type)));
}

static bool is_minifloat(nxs_type type) {
  return nxs_is_narrow(type) && !nxs_is_integer(type);
}

static bool is_half(nxs_type type) {
  return type == NXS_F16 || type == NXS_BF16;
}

/* Converts the accumulator, by way of the real compute types. */
static void convert(selector *s, nxs_type from, nxs_type to) {
  if (from == to) return;
  if (nxs_is_complex(from) && nxs_is_complex(to)) {
    transform(s, s->isa->converts->convert[from][to], to);
    return;
  }

  if (is_half(from)) {
    transform(s, s->isa->converts->from_half, from);
    from = NXS_F32;
  }
  if (from == NXS_F32 && is_half(to)) {
    transform(s, s->isa->converts->to_half, to);
    return;
  }

  nxs_type source = nxs_is_complex(from) ? nxs_real_type(from)
                    : is_minifloat(from) ? NXS_F32
                                         : nxs_lane_type(from);
  nxs_type target = nxs_is_complex(to) ? nxs_real_type(to)
                    : is_minifloat(to) ? NXS_F64
                                       : nxs_lane_type(to);
  use_lanes(s, target);
  if (nxs_is_complex(from)) transform(s, s->isa->converts->convert[from][source], source);
  if (is_minifloat(from)) transform(s, nxs_minifloat_decode, from);
  if (is_minifloat(to) && (from == NXS_S64 || from == NXS_U64))
    transform(s, nxs_round_to_odd, from);
  if (target != NXS_F32 || !apply(s, NXS_CONVERT, source, 0, 0))
    transform(s, s->isa->converts->convert[source][target], to);
  if (nxs_is_complex(to)) transform(s, s->isa->converts->convert[target][to], to);
  if (nxs_is_narrow(to))
    transform(s, is_minifloat(to) ? nxs_minifloat_encode : s->isa->converts->wrap, to);
}

static void select_between(selector *s, nxs_type type, int yes, int no) {
  int width = nxs_width(nxs_lane_type(type));
  if (width > 4) convert(s, NXS_U32, NXS_U64);
  if (width > 8) {
    apply_array(s, nxs_scalar_function(NXS_SELECT, type), type, spill(s), yes, no);
  } else {
    apply(s, NXS_SELECT, width == 4 ? NXS_U32 : NXS_U64, yes, no);
  }
}

/* Leaves instruction `t` in the accumulator. Returns false if no kernel computes it. */
static bool compute(selector *s, int t) {
  const nxs_instruction *instruction = &s->step->instruction[t];
  int first = instruction->argument[0], second = instruction->argument[1];
  nxs_type from = s->step->instruction[first].type, lanes = nxs_lane_type(from);
  nxs_interpreter_fn *flipped = instruction->argument_count == 2 && s->held == second && !s->single
                                    ? s->isa->interpreter->flipped[instruction->function][lanes]
                                    : NULL;
  if (flipped) {
    second = first;
    first = s->held;
  }

  int b = instruction->argument_count > 1 ? operand_of(s, second) : 0;
  int c = instruction->argument_count > 2 ? operand_of(s, instruction->argument[2]) : 0;
  save_held(s, t);
  hold(s, first);

  nxs_array_fn *array = nxs_array_function(s->isa, instruction->function, lanes, s->single);
  if (instruction->function == NXS_CONVERT) {
    convert(s, from, instruction->type);
  } else if (instruction->function == NXS_BITCAST) {
    if (nxs_is_narrow(instruction->type)) transform(s, s->isa->converts->wrap, instruction->type);
  } else if (instruction->function == NXS_SELECT) {
    select_between(s, instruction->type, b, c);
  } else if (flipped || apply(s, instruction->function, lanes, b, 0)) {
    if (flipped) apply_op(s, flipped, b, 0);
    if (instruction->type != from && nxs_width(from) == 8) convert(s, NXS_U64, NXS_U32);
  } else if (array) {
    apply_array(s, array, instruction->type, spill(s), b, 0);
  } else {
    return false;
  }
  /* A conversion that did nothing must not borrow an operand, which the loop may overwrite. */
  if (s->mirror < s->step->access_count && s->single)
    transform(s, nxs_store_element, nxs_lane_type(instruction->type));
  if (s->mirror < s->step->access_count) s->mirror = NONE;
  s->held = t;
  return true;
}

/* The first slots describe the tables of single elements, in the order of their accesses. */
static int slot_of_table(const nxs_step *step, int access) {
  int slot = 0;
  for (int a = 0; a < access; a++)
    slot += step->access[a].places && !step->access[a].picks_rows;
  return slot;
}

static void look_up(selector *s, int t) {
  const nxs_instruction *instruction = &s->step->instruction[t];
  int index = instruction->argument[0];
  int indices = operand_of(s, index);
  save_held(s, t);
  apply_array(s, nxs_width(s->step->instruction[index].type) == 8 ? nxs_look_up_64 : nxs_look_up_32,
              instruction->type, indices, instruction->access,
              s->step->access_count + slot_of_table(s->step, instruction->access));
  s->held = t;
}

/* Whether the last function of a single element can write the instruction's result itself. */
static bool can_store_directly(const selector *s, int t) {
  const nxs_instruction *instruction = &s->step->instruction[t], *source = instruction - 1;
  return s->single && instruction->argument[0] == t - 1 && source->kind == NXS_APPLY &&
         s->last_use[t - 1] == t && !nxs_is_narrow(instruction->type) && s->op_count &&
         s->op[s->op_count - 1].operand[0] == s->mirror &&
         s->op[s->op_count - 1].array ==
             s->isa->interpreter->single[source->function][instruction->type];
}

static void store(selector *s, int t) {
  const nxs_instruction *instruction = &s->step->instruction[t];
  if (can_store_directly(s, t)) {
    s->op[s->op_count - 1].operand[0] = (uint16_t)instruction->access;
  } else if (s->single) {
    s->op[s->op_count++] =
        (nxs_interpreter_op){.array = nxs_store_element,
                             .operand = {(uint16_t)instruction->access, (uint16_t)s->mirror},
                             .type = instruction->type};
  } else {
    emit(s, s->isa->interpreter->store, instruction->access, 0);
  }
}

static nxs_status select_instructions(selector *s, nxs_error *error) {
  const nxs_step *step = s->step;
  for (int t = 0; t < step->instruction_count; t++) {
    s->operand[t] = step->instruction[t].kind == NXS_READ ? step->instruction[t].access : NONE;
    s->last_use[t] = t;
    for (int i = 0; i < step->instruction[t].argument_count; i++)
      s->last_use[step->instruction[t].argument[i]] = t;
    use_lanes(s, step->instruction[t].type);
    if (s->single && s->operand[t] != NONE && nxs_is_narrow(step->instruction[t].type)) {
      apply_array(s, nxs_load_narrow, step->instruction[t].type, s->operand[t], 0, 0);
      s->operand[t] = s->mirror;
    }
  }

  for (int t = 0; t < step->instruction_count; t++) {
    const nxs_instruction *instruction = &step->instruction[t];
    if (instruction->kind == NXS_WRITE) {
      if (s->held != instruction->argument[0]) save_held(s, t);
      hold(s, instruction->argument[0]);
      store(s, t);
    } else if (instruction->kind == NXS_LOOK_UP) {
      look_up(s, t);
    } else if (instruction->kind == NXS_APPLY && !compute(s, t)) {
      return NXS_FAIL(error, "line %d: %s is not defined on %s", step->line,
                      nxs_functions[instruction->function].name,
                      nxs_types[step->instruction[instruction->argument[0]].type].name);
    }
  }
  if (!s->single) emit(s, s->isa->interpreter->stop, 0, 0);
  return NXS_OK;
}

static void start(selector *s, const nxs_schedule *schedule, const nxs_step *step, bool single) {
  s->step = step;
  s->isa = schedule->isa;
  s->op_count = s->lane_bytes = 0;
  s->slot_count = slot_of_table(step, step->access_count);
  s->held = s->mirror = NONE;
  s->single = single;
}

static nxs_interpreter_op *keep_ops(const selector *s, nxs_heap *heap) {
  nxs_interpreter_op *ops = NXS_NEW(heap, nxs_interpreter_op, s->op_count);
  return ops ? memcpy(ops, s->op, (size_t)s->op_count * sizeof *ops) : NULL;
}

nxs_status nxs_select_single(const nxs_schedule *schedule, const nxs_step *step, nxs_heap *heap,
                             nxs_interpreter_op **ops, int *count) {
  selector s;
  nxs_error error;
  start(&s, schedule, step, true);
  NXS_TRY(select_instructions(&s, &error));
  *count = s.op_count;
  return (*ops = keep_ops(&s, heap)) ? NXS_OK : NXS_NO_MEMORY;
}

nxs_status nxs_select_interpreter_ops(const nxs_schedule *schedule, nxs_step *step, nxs_heap *heap,
                                      nxs_error *error) {
  selector s;
  start(&s, schedule, step, false);
  NXS_TRY(select_instructions(&s, error));
  bool has_ops = step->kind != &nxs_reduce_step || step->instruction_count > 2;
  step->kernel = (nxs_loop_kernel){.slot_count = s.slot_count,
                                   .lane_bytes = s.lane_bytes,
                                   .chunk = nxs_loop_chunk(nxs_step_volume(step, 0), has_ops)};

  if (step->kind == &nxs_reduce_step) {
    nxs_type type = nxs_accessed(schedule, step->access)->type;
    step->kernel.reduction = &s.isa->reductions->by[step->function][type];
    if (!step->kernel.reduction->start)
      return NXS_FAIL(error, "line %d: %s is not defined on %s", step->line,
                      nxs_functions[step->function].name, nxs_types[type].name);
  }
  if (has_ops) step->kernel.ops = keep_ops(&s, heap);
  return has_ops && !step->kernel.ops ? NXS_NO_MEMORY : NXS_OK;
}
