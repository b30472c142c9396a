/* Compiles a fused loop's terms for a machine with one accumulator. A term that is not in the
 * accumulator is behind a port: an operand, or a slot that it was spilled to. */
#include <string.h>

#include "compile/passes.h"
#include "kernels/loop/minifloat.h"
#include "kernels/loop/scalar.h"

enum {
  NONE = -1,
  MAX_TERMS = NXS_MAX_OPERANDS + NXS_MAX_FUSED_OPS,
  /* A term takes at most a spill, a load, and four conversions of two stages each. */
  MAX_STAGES = 2 * MAX_TERMS + 10 * NXS_MAX_FUSED_OPS,
};

typedef struct {
  const nxs_step *step;
  const nxs_isa *isa;
  nxs_stage stage[MAX_STAGES];
  int stage_count, slot_count, lane_bytes;
  int last_use[MAX_TERMS], port[MAX_TERMS];
  /* The term in the accumulator, and a port that has the same lanes. Either may be NONE. */
  int held, mirror;
  /* For one element there is no accumulator: every stage is an array function between ports. */
  bool single;
} selector;

static void emit(selector *s, nxs_stage_fn *run, int first_port, int second_port) {
  for (const nxs_stage_pair *pair = s->isa->stages->pairs; s->stage_count && pair->both; pair++) {
    nxs_stage *last = &s->stage[s->stage_count - 1];
    if (last->run != pair->first || run != pair->second) continue;
    last->run = pair->both;
    last->port[1] = (uint16_t)first_port;
    return;
  }
  s->stage[s->stage_count++] =
      (nxs_stage){.run = run, .port = {(uint16_t)first_port, (uint16_t)second_port}};
}

static int new_slot(selector *s) {
  return s->step->access_count + s->slot_count++;
}

static int spill(selector *s) {
  if (s->mirror == NONE) emit(s, s->isa->stages->store, s->mirror = new_slot(s), 0);
  return s->mirror;
}

static int port_of(selector *s, int term) {
  if (s->port[term] == NONE) s->port[term] = spill(s);
  return s->port[term];
}

/* Frees the accumulator for the term `user`. */
static void save_held(selector *s, int user) {
  if (s->held != NONE && s->last_use[s->held] > user) port_of(s, s->held);
}

static void hold(selector *s, int term) {
  if (s->held == term) return;
  if (!s->single) emit(s, s->isa->stages->load, s->port[term], 0);
  s->held = term;
  s->mirror = s->port[term];
}

static void apply_stage(selector *s, nxs_stage_fn *run, int first_port, int second_port) {
  emit(s, run, first_port, second_port);
  s->mirror = NONE;
}

static void apply_array(selector *s, nxs_array_fn *array, nxs_type type, int a, int b, int c) {
  s->mirror = new_slot(s);
  s->stage[s->stage_count++] =
      (nxs_stage){s->isa->stages->array,
                  array,
                  {(uint16_t)s->mirror, (uint16_t)a, (uint16_t)b, (uint16_t)c},
                  type};
}

static void transform(selector *s, nxs_array_fn *array, nxs_type type) {
  if (array) apply_array(s, array, type, spill(s), 0, 0);
}

/* Applies the accumulator's stage for a function. Returns false if it has none. */
static bool apply(selector *s, nxs_function function, nxs_type lanes, int b, int c) {
  if (!s->isa->stages->apply[function][lanes]) return false;
  if (s->single) {
    apply_array(s, s->isa->stages->single[function][lanes], lanes, s->mirror, b, c);
  } else {
    apply_stage(s, s->isa->stages->apply[function][lanes], b, c);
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

static bool is_complex(nxs_type type) {
  return nxs_types[type].family == NXS_COMPLEX;
}

static nxs_type part_of(nxs_type complex_type) {
  return complex_type == NXS_C64 ? NXS_F32 : NXS_F64;
}

/* Converts the accumulator, by way of the real compute types. */
static void convert(selector *s, nxs_type from, nxs_type to) {
  if (from == to) return;
  if (is_complex(from) && is_complex(to)) {
    transform(s, nxs_complex_conversion(from, to), to);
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

  nxs_type source = is_complex(from)     ? part_of(from)
                    : is_minifloat(from) ? NXS_F32
                                         : nxs_lane_type(from);
  nxs_type target = is_complex(to) ? part_of(to) : is_minifloat(to) ? NXS_F64 : nxs_lane_type(to);
  use_lanes(s, target);
  if (is_complex(from)) transform(s, nxs_complex_conversion(from, source), source);
  if (is_minifloat(from)) transform(s, nxs_minifloat_decode, from);
  if (is_minifloat(to) && (from == NXS_S64 || from == NXS_U64))
    transform(s, nxs_round_to_odd, from);
  if (target != NXS_F32 || !apply(s, NXS_CONVERT, source, 0, 0))
    transform(s, s->isa->converts->convert[source][target], to);
  if (is_complex(to)) transform(s, nxs_complex_conversion(target, to), to);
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

/* Leaves term `t` in the accumulator. Returns false if no kernel computes it. */
static bool compute(selector *s, int t) {
  const nxs_term *term = &s->step->term[t];
  int first = term->argument[0], second = term->argument[1];
  nxs_type from = s->step->term[first].type, lanes = nxs_lane_type(from);
  nxs_stage_fn *flipped = term->argument_count == 2 && s->held == second && !s->single
                              ? s->isa->stages->flipped[term->function][lanes]
                              : NULL;
  if (flipped) {
    second = first;
    first = s->held;
  }

  int b = term->argument_count > 1 ? port_of(s, second) : 0;
  int c = term->argument_count > 2 ? port_of(s, term->argument[2]) : 0;
  save_held(s, t);
  hold(s, first);

  /* The two forms agree, and for one element the library's is quicker. */
  nxs_array_fn *array =
      lanes == NXS_F32 && !s->single ? s->isa->arrays->of_f32[term->function] : NULL;
  if (!array) array = nxs_scalar_function(term->function, lanes);
  if (term->function == NXS_CONVERT) {
    convert(s, from, term->type);
  } else if (term->function == NXS_BITCAST) {
    if (nxs_is_narrow(term->type)) transform(s, s->isa->converts->wrap, term->type);
  } else if (term->function == NXS_SELECT) {
    select_between(s, term->type, b, c);
  } else if (flipped || apply(s, term->function, lanes, b, 0)) {
    if (flipped) apply_stage(s, flipped, b, 0);
    if (term->type != from && nxs_width(from) == 8) convert(s, NXS_U64, NXS_U32);
  } else if (array) {
    apply_array(s, array, term->type, spill(s), b, 0);
  } else {
    return false;
  }
  /* A conversion that did nothing must not borrow an operand, which the loop may overwrite. */
  if (s->mirror < s->step->access_count && s->single)
    transform(s, nxs_store_element, nxs_lane_type(term->type));
  if (s->mirror < s->step->access_count) s->mirror = NONE;
  s->held = t;
  return true;
}

/* Whether the last function of a single element can write the term's result itself. */
static bool can_store_directly(const selector *s, int t) {
  const nxs_term *term = &s->step->term[t], *source = term - 1;
  return s->single && term->argument[0] == t - 1 && source->kind == NXS_APPLY &&
         s->last_use[t - 1] == t && !nxs_is_narrow(term->type) && s->stage_count &&
         s->stage[s->stage_count - 1].port[0] == s->mirror &&
         s->stage[s->stage_count - 1].array == s->isa->stages->single[source->function][term->type];
}

static void store(selector *s, int t) {
  const nxs_term *term = &s->step->term[t];
  if (can_store_directly(s, t)) {
    s->stage[s->stage_count - 1].port[0] = (uint16_t)term->access;
  } else if (s->single) {
    s->stage[s->stage_count++] = (nxs_stage){.array = nxs_store_element,
                                             .port = {(uint16_t)term->access, (uint16_t)s->mirror},
                                             .type = term->type};
  } else {
    emit(s, s->isa->stages->store, term->access, 0);
  }
}

static nxs_status select_terms(selector *s, nxs_error *error) {
  const nxs_step *step = s->step;
  for (int t = 0; t < step->term_count; t++) {
    s->port[t] = step->term[t].kind == NXS_READ ? step->term[t].access : NONE;
    s->last_use[t] = t;
    for (int i = 0; i < step->term[t].argument_count; i++)
      s->last_use[step->term[t].argument[i]] = t;
    use_lanes(s, step->term[t].type);
    if (s->single && s->port[t] != NONE && nxs_is_narrow(step->term[t].type)) {
      apply_array(s, nxs_load_narrow, step->term[t].type, s->port[t], 0, 0);
      s->port[t] = s->mirror;
    }
  }

  for (int t = 0; t < step->term_count; t++) {
    const nxs_term *term = &step->term[t];
    if (term->kind == NXS_WRITE) {
      if (s->held != term->argument[0]) save_held(s, t);
      hold(s, term->argument[0]);
      store(s, t);
    } else if (term->kind == NXS_APPLY && !compute(s, t)) {
      return NXS_FAIL(error, "line %d: %s is not defined on %s", step->line,
                      nxs_functions[term->function].name,
                      nxs_types[step->term[term->argument[0]].type].name);
    }
  }
  if (!s->single) emit(s, s->isa->stages->stop, 0, 0);
  return NXS_OK;
}

static void start(selector *s, const nxs_schedule *schedule, const nxs_step *step, bool single) {
  s->step = step;
  s->isa = schedule->isa;
  s->stage_count = s->slot_count = s->lane_bytes = 0;
  s->held = s->mirror = NONE;
  s->single = single;
}

static nxs_stage *keep_stages(const selector *s, nxs_heap *heap) {
  nxs_stage *stages = NXS_NEW(heap, nxs_stage, s->stage_count);
  return stages ? memcpy(stages, s->stage, (size_t)s->stage_count * sizeof *stages) : NULL;
}

nxs_status nxs_select_single(const nxs_schedule *schedule, const nxs_step *step, nxs_heap *heap,
                             nxs_stage **ops, int *count) {
  selector s;
  nxs_error error;
  start(&s, schedule, step, true);
  NXS_TRY(select_terms(&s, &error));
  *count = s.stage_count;
  return (*ops = keep_stages(&s, heap)) ? NXS_OK : NXS_NO_MEMORY;
}

nxs_status nxs_select_stages(const nxs_schedule *schedule, nxs_step *step, nxs_heap *heap,
                             nxs_error *error) {
  selector s;
  start(&s, schedule, step, false);
  NXS_TRY(select_terms(&s, error));
  bool has_stages = step->kind != &nxs_reduce_step || step->term_count > 2;
  step->kernel = (nxs_loop_kernel){.slot_count = s.slot_count,
                                   .lane_bytes = s.lane_bytes,
                                   .chunk = nxs_loop_chunk(nxs_step_volume(step, 0), has_stages)};

  if (step->kind == &nxs_reduce_step) {
    nxs_type type = nxs_accessed(schedule, step->access)->type;
    step->kernel.fold = &s.isa->folds->by[step->function][type];
    if (!step->kernel.fold->start)
      return NXS_FAIL(error, "line %d: %s is not defined on %s", step->line,
                      nxs_functions[step->function].name, nxs_types[type].name);
  }
  if (has_stages) step->kernel.stages = keep_stages(&s, heap);
  return has_stages && !step->kernel.stages ? NXS_NO_MEMORY : NXS_OK;
}
