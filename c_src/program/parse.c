#include <string.h>

#include "program/program.h"

typedef struct {
  const char *at, *end;
  int line;
  const nxs_op_kind *const *kinds;
  nxs_heap *heap;
  nxs_program *program;
  nxs_error *error;
} parser;

static nxs_status expected(const parser *p, const char *what) {
  return NXS_FAIL(p->error, "line %d: expected %s", p->line, what);
}

/* Returns the next character after spaces. The text ends as a line does. */
static char peek(parser *p) {
  while (p->at < p->end && *p->at == ' ')
    p->at++;
  if (p->at == p->end) return '\n';
  return *p->at;
}

static bool accept(parser *p, char wanted) {
  if (peek(p) != wanted) return false;
  if (p->at < p->end) p->at++;
  return true;
}

static bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

static bool accept_word(parser *p, const char *word) {
  size_t length = strlen(word);
  if (peek(p) != word[0] || (size_t)(p->end - p->at) < length || memcmp(p->at, word, length) != 0)
    return false;
  const char *after = p->at + length;
  if (after < p->end && (is_digit(*after) || *after == '_' || (*after >= 'a' && *after <= 'z')))
    return false;
  p->at = after;
  return true;
}

static nxs_status number(parser *p, int64_t lowest, int64_t highest, const char *what,
                         int64_t *out) {
  bool negative = accept(p, '-');
  if (!is_digit(peek(p))) return expected(p, what);
  int64_t value = 0;
  for (; p->at < p->end && is_digit(*p->at) && value <= NXS_MAX_ELEMENTS; p->at++)
    value = 10 * value + (*p->at - '0');
  *out = negative ? -value : value;
  return *out < lowest || *out > highest ? expected(p, what) : NXS_OK;
}

static nxs_status mesh(parser *p) {
  nxs_mesh *m = &p->program->mesh;
  if (!accept_word(p, "mesh")) return expected(p, "a mesh");
  m->devices = 1;
  while (!accept(p, '\n')) {
    int64_t size;
    if (m->rank == NXS_MAX_MESH_RANK) return expected(p, "at most 8 mesh axes");
    NXS_TRY(number(p, 1, NXS_MAX_DEVICES / m->devices, "a mesh of 1 to 256 devices", &size));
    m->size[m->rank++] = (int)size;
    m->devices *= (int)size;
  }
  return NXS_OK;
}

static nxs_status split(parser *p, nxs_axes *used, nxs_split *out) {
  *out = 0;
  while (accept(p, '/')) {
    int64_t axis;
    NXS_TRY(number(p, 0, p->program->mesh.rank - 1, "an axis of the mesh", &axis));
    if (*used >> axis & 1) return expected(p, "each mesh axis at most once in a value");
    *used |= 1U << axis;
    if (p->program->mesh.size[axis] > 1) *out = nxs_split_append(*out, (int)axis);
  }
  return NXS_OK;
}

static nxs_status dimensions(parser *p, nxs_value *value, nxs_axes *used) {
  int64_t shape[NXS_MAX_RANK];
  nxs_split splits[NXS_MAX_RANK];
  if (!accept(p, '[')) return expected(p, "a shape");
  value->elements = 1;
  for (; !accept(p, ']'); value->rank++) {
    if (value->rank == NXS_MAX_RANK) return expected(p, "at most 32 dimensions");
    NXS_TRY(number(p, 1, NXS_MAX_ELEMENTS / value->elements, "a tensor of 1 to 2^44 elements",
                   &shape[value->rank]));
    NXS_TRY(split(p, used, &splits[value->rank]));
    value->elements *= shape[value->rank];
  }

  value->shape = NXS_NEW(p->heap, int64_t, value->rank);
  value->split = NXS_NEW(p->heap, nxs_split, value->rank);
  if (!value->shape || !value->split) return NXS_NO_MEMORY;
  memcpy(value->shape, shape, (size_t)value->rank * sizeof *shape);
  memcpy(value->split, splits, (size_t)value->rank * sizeof *splits);
  return NXS_OK;
}

static nxs_status result(parser *p, nxs_op *op) {
  nxs_value *value = NXS_NEW(p->heap, nxs_value, 1);
  nxs_value **entry = NXS_APPEND(p->heap, p->program->values);
  if (!value || !entry) return NXS_NO_MEMORY;
  op->result = *entry = value;
  value->id = p->program->values.count - 1;
  value->definition = op;
  value->pending = op->kind->reduces && op->kind->suffix ? op->function : NXS_ADD;
  for (int i = op->operands.count - 1; i >= 0; i--)
    if (op->operands.at[i]->partial) value->pending = op->operands.at[i]->pending;

  if (!accept(p, ':')) return expected(p, "a colon and a type");
  while (value->type < NXS_TYPE_COUNT && !accept_word(p, nxs_types[value->type].name))
    value->type++;
  if (value->type == NXS_TYPE_COUNT) return expected(p, "an element type");

  nxs_axes used = 0;
  NXS_TRY(dimensions(p, value, &used));
  return accept_word(p, "partial") ? split(p, &used, &value->partial) : NXS_OK;
}

static nxs_status routine(parser *p, nxs_op *op) {
  for (int i = 0; (op->routine = nxs_routine_at(i)); i++)
    if (accept_word(p, op->routine->name)) return NXS_OK;
  return expected(p, "the name of a routine");
}

static nxs_status name(parser *p, nxs_op *op) {
  while (op->opcode < NXS_OPCODE_COUNT && !accept_word(p, p->kinds[op->opcode]->name))
    op->opcode++;
  if (op->opcode == NXS_OPCODE_COUNT) return expected(p, "the name of an op");
  op->kind = p->kinds[op->opcode];
  if (op->kind->suffix == NXS_ROUTINE_NAME) return routine(p, op);
  if (op->kind->suffix == NXS_NO_SUFFIX) return NXS_OK;

  while (op->function < NXS_FUNCTION_COUNT && !accept_word(p, nxs_functions[op->function].name))
    op->function++;
  return op->function == NXS_FUNCTION_COUNT ? expected(p, "the name of a function") : NXS_OK;
}

static nxs_status arguments(parser *p, nxs_op *op) {
  while (is_digit(peek(p)) || peek(p) == '-') {
    int64_t *attribute = NXS_APPEND(p->heap, op->attributes);
    if (!attribute) return NXS_NO_MEMORY;
    NXS_TRY(number(p, -NXS_MAX_ELEMENTS, NXS_MAX_ELEMENTS, "a number within 2^44", attribute));
  }
  while (accept(p, '%')) {
    int64_t id;
    NXS_TRY(number(p, 0, p->program->values.count - 1, "an earlier value", &id));
    const nxs_value **operand = NXS_APPEND(p->heap, op->operands);
    if (!operand) return NXS_NO_MEMORY;
    *operand = p->program->values.at[id];
  }
  return NXS_OK;
}

static nxs_status operation(parser *p) {
  nxs_op *op = NXS_NEW(p->heap, nxs_op, 1);
  const nxs_op **entry = NXS_APPEND(p->heap, p->program->ops);
  if (!op || !entry) return NXS_NO_MEMORY;
  *entry = op;
  op->program = p->program;
  op->line = p->line;

  bool named = accept(p, '%');
  if (named) {
    int64_t id, next = p->program->values.count;
    NXS_TRY(number(p, next, next, "values to be numbered in order", &id));
    if (!accept(p, '=')) return expected(p, "an equals sign");
  }
  NXS_TRY(name(p, op));
  if (named != op->kind->has_result)
    return expected(p, named ? "an op with a result" : "a name for the result");
  NXS_TRY(arguments(p, op));
  if (named) NXS_TRY(result(p, op));
  return accept(p, '\n') ? NXS_OK : expected(p, "the end of the line");
}

nxs_status nxs_parse(const char *text, size_t length, const nxs_op_kind *const *kinds,
                     nxs_heap *heap, nxs_program *program, nxs_error *error) {
  *program = (nxs_program){0};
  parser p = {text, text + length, 1, kinds, heap, program, error};
  NXS_TRY(mesh(&p));
  while (p.at < p.end) {
    p.line++;
    NXS_TRY(operation(&p));
  }
  return NXS_OK;
}
