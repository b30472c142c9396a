/* A naive interpreter, which ignores shardings and computes one element at a time. Every element is
 * a whole number, so the order of a sum cannot matter and results must match exactly. A program
 * must keep its floats small enough for that. */
#ifndef NXS_TEST_REFERENCE_H
#define NXS_TEST_REFERENCE_H

#include <complex.h>

#include "kernels/elements.h"
#include "ops/ops.h"
#include "programs.h"

static inline int64_t wrap(uint64_t bits, nxs_type type) {
  if (!nxs_is_integer(type)) return (int64_t)bits;
  int spare = 64 - nxs_types[type].bits;
  return nxs_types[type].family == NXS_SIGNED ? (int64_t)(bits << spare) >> spare
                                              : (int64_t)(bits << spare >> spare);
}

static inline void put_whole(void *data, int64_t i, nxs_type type, int64_t x) {
  switch (type) {
  case NXS_F32: ((float *)data)[i] = (float)x; return;
  case NXS_F64: ((double *)data)[i] = (double)x; return;
  case NXS_C64: ((float complex *)data)[i] = (float)x; return;
  case NXS_C128: ((double complex *)data)[i] = (double)x; return;
  default: break;
  }
  switch (nxs_width(type)) {
  case 1: ((int8_t *)data)[i] = (int8_t)x; return;
  case 2: ((int16_t *)data)[i] = (int16_t)x; return;
  case 4: ((int32_t *)data)[i] = (int32_t)x; return;
  default: ((int64_t *)data)[i] = x; return;
  }
}

/* The bits of an element of up to eight bytes, extended as its type says. */
static inline int64_t get_bits(const void *data, int64_t i, nxs_type type) {
  bool is_signed = nxs_types[type].family == NXS_SIGNED;
  switch (nxs_width(type)) {
  case 1: return is_signed ? (int64_t)((const int8_t *)data)[i] : ((const uint8_t *)data)[i];
  case 2: return is_signed ? (int64_t)((const s16 *)data)[i] : ((const u16 *)data)[i];
  case 4: return is_signed ? (int64_t)((const s32 *)data)[i] : ((const u32 *)data)[i];
  default: return ((const s64 *)data)[i];
  }
}

static inline bool holds_whole(const void *data, int64_t i, nxs_type type, int64_t x) {
  switch (type) {
  case NXS_F32: return ((const f32 *)data)[i] == (double)x;
  case NXS_F64: return ((const f64 *)data)[i] == (double)x;
  case NXS_C64: return ((const c64 *)data)[i] == (double)x;
  case NXS_C128: return ((const c128 *)data)[i] == (double)x;
  default: return get_bits(data, i, type) == x;
  }
}

static inline int64_t apply_whole(nxs_function function, nxs_type type, int64_t a, int64_t b) {
  bool less = type == NXS_U64 ? (uint64_t)a < (uint64_t)b : a < b;
  switch (function) {
  case NXS_ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
  case NXS_SUBTRACT: return (int64_t)((uint64_t)a - (uint64_t)b);
  case NXS_MULTIPLY: return (int64_t)((uint64_t)a * (uint64_t)b);
  case NXS_NEGATE: return (int64_t)(0 - (uint64_t)a);
  case NXS_REMAINDER: return b == 0 ? a : b == -1 ? 0 : a % b;
  case NXS_MAX: return less ? b : a;
  case NXS_MIN: return less ? a : b;
  case NXS_LESS: return less;
  case NXS_BITWISE_AND: return a & b;
  case NXS_BITWISE_OR: return a | b;
  case NXS_BITWISE_XOR: return a ^ b;
  case NXS_COPY:
  case NXS_CONVERT: return a;
  default: give_up("the reference lacks a function", nxs_functions[function].name);
  }
}

/* An op with the elements of its operands and of its result. */
typedef struct {
  const nxs_op *op;
  const nxs_value *const *in, *out;
  const int64_t *attribute;
  int64_t *const *values, *result;
} evaluation;

typedef int64_t coordinates[2 * NXS_MAX_RANK];

static inline bool next_index(int64_t *index, const int64_t *shape, int rank) {
  for (int d = rank - 1; d >= 0; index[d--] = 0)
    if (++index[d] < shape[d]) return true;
  return false;
}

static inline int64_t flat(const nxs_value *value, const int64_t *index) {
  int64_t offset = 0;
  for (int d = 0; d < value->rank; d++)
    offset = offset * value->shape[d] + index[d];
  return offset;
}

static inline int64_t operand_at(const evaluation *e, int operand, const int64_t *index) {
  return e->values[e->in[operand]->id][flat(e->in[operand], index)];
}

/* Moves `at` to the start of the window for the row of indices at `index`, plus its place in that
 * window. Returns whether no start had to be clamped. */
static inline bool locate_window(const evaluation *e, const nxs_value *windows,
                                 const int64_t *index, int64_t *at) {
  int batch = e->in[1]->rank - 1;
  coordinates row = {0};
  memcpy(row, index, (size_t)batch * sizeof *row);
  memcpy(at, index + batch, (size_t)e->in[0]->rank * sizeof *at);
  bool inside = true;
  for (; row[batch] < e->op->attributes.count; row[batch]++) {
    int64_t d = e->attribute[row[batch]], start = operand_at(e, 1, row);
    int64_t last = e->in[0]->shape[d] - windows->shape[batch + d];
    inside &= start >= 0 && start <= last;
    at[d] += start < 0 ? 0 : start > last ? last : start;
  }
  return inside;
}

static inline int64_t padded_at(const evaluation *e, const int64_t *index, int64_t *at) {
  for (int64_t d = 0; d < e->out->rank; d++) {
    int64_t from_low = index[d] - e->attribute[3 * d], period = e->attribute[3 * d + 2] + 1;
    at[d] = from_low / period;
    if (from_low < 0 || from_low % period || at[d] >= e->in[0]->shape[d])
      return operand_at(e, 1, at);
  }
  return operand_at(e, 0, at);
}

/* Element `i` of the result, which is at `index`. `at` is scratch. */
static inline int64_t element(const evaluation *e, int64_t i, const int64_t *index, int64_t *at) {
  const nxs_op *op = e->op;
  int64_t x = 0;
  int part = 0;
  switch (op->opcode) {
  case NXS_OP_CONSTANT:
    return get_bits((const char *)&constants + e->attribute[0], i, e->out->type);
  case NXS_OP_IOTA:
    for (int a = 0; a < op->attributes.count; a++)
      x = x * e->out->shape[e->attribute[a]] + index[e->attribute[a]];
    return x;
  case NXS_OP_VIEW:
    for (int d = 0; d < e->in[0]->rank; d++)
      at[d] = e->attribute[d];
    for (int64_t r = 0; r < e->out->rank; r++) {
      const int64_t *pair = e->attribute + e->in[0]->rank + 2 * r;
      if (pair[0] >= 0) at[pair[0]] += pair[1] * index[r];
    }
    return operand_at(e, 0, at);
  case NXS_OP_MAP:
    for (int a = 0; a < op->operands.count; a++)
      at[a] = e->values[e->in[a]->id][e->in[a]->rank ? i : 0];
    if (op->function == NXS_SELECT) return at[0] ? at[1] : at[2];
    return apply_whole(op->function, e->in[0]->type, at[0], at[1]);
  case NXS_OP_CONCATENATE:
    memcpy(at, index, (size_t)e->out->rank * sizeof *at);
    while (at[e->attribute[0]] >= e->in[part]->shape[e->attribute[0]])
      at[e->attribute[0]] -= e->in[part++]->shape[e->attribute[0]];
    return operand_at(e, part, at);
  case NXS_OP_PAD: return padded_at(e, index, at);
  case NXS_OP_GATHER: locate_window(e, e->out, index, at); return operand_at(e, 0, at);
  case NXS_OP_REDUCE:
  case NXS_OP_DOT: return 0;
  default: return op->operands.count ? e->values[e->in[0]->id][i] : 0;
  }
}

static inline void reduce_into(const evaluation *e) {
  bool reduced[NXS_MAX_RANK] = {false};
  for (int a = 0; a < e->op->attributes.count; a++)
    reduced[e->attribute[a]] = true;
  coordinates index = {0}, at = {0};
  do {
    bool first = true;
    for (int d = 0, kept = 0; d < e->in[0]->rank; d++) {
      if (!reduced[d]) at[kept++] = index[d];
      first &= !reduced[d] || index[d] == 0;
    }
    int64_t *total = &e->result[flat(e->out, at)], x = operand_at(e, 0, index);
    *total = first ? x : apply_whole(e->op->function, e->out->type, *total, x);
  } while (next_index(index, e->in[0]->shape, e->in[0]->rank));
}

/* A label of a dot, with its strides in the two operands and in the result. */
typedef struct {
  int64_t extent, a, b, c;
} dot_loop;

static inline void add_products(const dot_loop *loop, const dot_loop *last, const uint64_t *a,
                                const uint64_t *b, uint64_t *c) {
  const dot_loop l = *loop;
  for (int64_t i = 0; i < nxs_max(1, l.extent); i++)
    if (loop == last) {
      c[i * l.c] += a[i * l.a] * b[i * l.b];
    } else {
      add_products(loop + 1, last, a + i * l.a, b + i * l.b, c + i * l.c);
    }
}

static inline int64_t stride_of(const nxs_value *value, int dimension) {
  int64_t stride = 1;
  for (int d = dimension + 1; d < value->rank; d++)
    stride *= value->shape[d];
  return stride;
}

static inline void dot_into(const evaluation *e) {
  dot_loop loops[2 * NXS_MAX_RANK] = {{0}}, *last = loops;
  for (int i = 0, a_rank = e->in[0]->rank; i < e->op->attributes.count; i++) {
    int side = i >= a_rank, d = i - side * a_rank;
    dot_loop *loop = &loops[e->attribute[i]];
    loop->extent = e->in[side]->shape[d];
    *(side ? &loop->b : &loop->a) = stride_of(e->in[side], d);
    if (loop > last) last = loop;
  }
  for (int d = 0; d < e->out->rank; d++)
    loops[d].c = stride_of(e->out, d);
  add_products(loops, last, (uint64_t *)e->values[e->in[0]->id],
               (uint64_t *)e->values[e->in[1]->id], (uint64_t *)e->result);
}

static inline void scatter_into(const evaluation *e) {
  coordinates index = {0}, at = {0};
  do {
    if (!locate_window(e, e->in[2], index, at)) continue;
    int64_t *target = &e->result[flat(e->out, at)];
    *target = apply_whole(e->op->function, e->out->type, operand_at(e, 2, index), *target);
  } while (next_index(index, e->in[2]->shape, e->in[2]->rank));
}

static inline void evaluate_op(const nxs_op *op, int64_t *const *values) {
  evaluation e = {op,     op->operands.at,       op->result, op->attributes.at,
                  values, values[op->result->id]};
  coordinates index = {0}, at = {0};
  for (int64_t i = 0; i < e.out->elements; i++, next_index(index, e.out->shape, e.out->rank))
    e.result[i] = element(&e, i, index, at);
  if (op->opcode == NXS_OP_REDUCE) reduce_into(&e);
  if (op->opcode == NXS_OP_DOT) dot_into(&e);
  if (op->opcode == NXS_OP_SCATTER) scatter_into(&e);
  for (int64_t i = 0; i < e.out->elements; i++)
    e.result[i] = wrap((uint64_t)e.result[i], e.out->type);
}

/* The nearest instruction in the direction of `step` that bounds the region around `at`. */
static inline int region_bound(const nxs_program *p, int at, int step) {
  for (int depth = 0;;) {
    nxs_opcode opcode = p->ops.at[at += step]->opcode;
    if (opcode == NXS_OP_LOOP || opcode == NXS_OP_IF) depth += step;
    if (opcode == NXS_OP_END) depth -= step;
    if (depth < 0 || (depth == 0 && opcode == NXS_OP_ELSE)) return at;
  }
}

/* A view is taken as a copy, so programs must not use one of a variable after assigning that. */
static inline void interpret(const nxs_program *p, int64_t *const *values) {
  for (int at = 0; at < p->ops.count; at++) {
    const nxs_op *op = p->ops.at[at];
    const nxs_value *const *in = op->operands.at;
    switch (op->opcode) {
    case NXS_OP_ASSIGN:
      memmove(values[in[0]->id], values[in[1]->id], (size_t)in[0]->elements * sizeof **values);
      break;
    case NXS_OP_IF:
    case NXS_OP_BREAK_UNLESS:
      if (!values[in[0]->id][0]) at = region_bound(p, at, 1);
      break;
    case NXS_OP_ELSE: at = region_bound(p, at, 1); break;
    case NXS_OP_END:
      if (p->ops.at[region_bound(p, at, -1)]->opcode == NXS_OP_LOOP) at = region_bound(p, at, -1);
      break;
    default:
      if (op->result && op->opcode != NXS_OP_INPUT) evaluate_op(op, values);
    }
  }
}

/* Floats are small. So is s64, which makes it a source of indices in and out of range. */
static inline void *random_input(const nxs_value *input, int64_t *wholes) {
  void *data = allocate(input->elements, nxs_width(input->type));
  for (int64_t i = 0; i < input->elements; i++) {
    wholes[i] = input->type == NXS_S64        ? below(12) - 2
                : nxs_is_integer(input->type) ? wrap(random_bits(), input->type)
                                              : below(9) - 4;
    put_whole(data, i, input->type, wholes[i]);
  }
  return data;
}

static inline bool results_match(const nxs_run *run, const nxs_program *p, int64_t *const *values) {
  const nxs_op *last = p->ops.at[p->ops.count - 1];
  for (int r = 0; r < last->operands.count; r++) {
    const nxs_value *value = last->operands.at[r];
    for (int64_t i = 0; i < value->elements; i++)
      if (!holds_whole(nxs_run_result(run, r)->data, i, value->type, values[value->id][i])) {
        printf("element %" PRId64 " of %%%d is not %" PRId64 "\n", i, value->id,
               values[value->id][i]);
        return false;
      }
  }
  return true;
}

/* Whether the program gives the reference's results on random inputs and keeps borrowed ones
 * intact, both on threads and with the devices taking turns. */
static inline bool matches_reference(const char *text) {
  nxs_executable *executable = compile(text);
  nxs_heap heap = {0};
  nxs_program p;
  nxs_error error;
  if (nxs_parse(text, strlen(text), nxs_op_kinds, &heap, &p, &error) != NXS_OK)
    give_up("no program", text);

  int64_t **values = allocate(p.values.count, sizeof *values);
  void *inputs[MAX_BUFFERS] = {NULL};
  int input_count = 0;
  for (int v = 0; v < p.values.count; v++) {
    values[v] = allocate(p.values.at[v]->elements, sizeof **values);
    if (p.values.at[v]->definition->opcode == NXS_OP_INPUT)
      inputs[input_count++] = random_input(p.values.at[v], values[v]);
  }
  interpret(&p, values);

  bool matches = true;
  for (int way = 0; way < (p.mesh.devices == 1 ? 1 : 3) && matches; way++) {
    nxs_run *run = prepare(executable, (const void *const *)inputs, 0);
    if (way == 0) run_on_threads(run);
    if (way > 0) run_in_turns(run, way == 2);
    matches = results_match(run, &p, values);
    for (int i = 0; i < input_count; i++)
      if (run->buffers[i]->return_to)
        matches &= memcmp(run->buffers[i]->data, inputs[i], run->buffers[i]->bytes) == 0;
    nxs_run_free(run);
  }
  if (!matches && checks_failed < 2) printf("%s\n%s", text, describe(text));

  while (input_count--)
    free(inputs[input_count]);
  for (int v = 0; v < p.values.count; v++)
    free(values[v]);
  free(values);
  nxs_heap_free(&heap);
  nxs_executable_free(executable);
  return matches;
}

#endif
