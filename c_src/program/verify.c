/* The rules that span ops: nesting, scopes, what is assigned, and where partial values may go. */
#include "program/program.h"

typedef struct {
  nxs_opcode opener;
  /* The values from here on were defined inside. */
  int first_value;
  /* Where its entries in the trail start, and those of its else. */
  int first_write, first_else_write;
} region;

typedef enum { NEVER, MAYBE, SURELY } assignment;

typedef struct {
  region open[NXS_MAX_NESTING];
  int depth;
  /* A stack of the values in scope, and a flag for each value. */
  int *scope;
  int scope_count;
  bool *visible;
  /* For each value, and a stack of the variables that became sure in the open regions. */
  assignment *assigned;
  int *trail;
  int trail_count;
} verifier;

static void close_scope(verifier *v) {
  while (v->scope_count > v->open[v->depth - 1].first_value)
    v->visible[v->scope[--v->scope_count]] = false;
}

static void doubt_writes(verifier *v, int first) {
  for (int i = first; i < v->trail_count; i++)
    v->assigned[v->trail[i]] = MAYBE;
}

/* After a region, a variable is sure only if both branches assigned it. */
static void merge_writes(verifier *v, const region *r) {
  int kept = r->first_write;
  if (r->opener == NXS_OP_ELSE)
    for (int i = r->first_write; i < r->first_else_write; i++)
      if (v->assigned[v->trail[i]] == SURELY) v->trail[kept++] = v->trail[i];
  doubt_writes(v, kept);
  v->trail_count = kept;
  for (int i = r->first_write; i < kept; i++)
    v->assigned[v->trail[i]] = SURELY;
}

static const char *check_nesting(verifier *v, const nxs_op *op, bool last) {
  nxs_opcode inside = v->depth ? v->open[v->depth - 1].opener : NXS_OP_RETURN;
  if (last != (op->opcode == NXS_OP_RETURN)) return "a program ends in its only return";

  switch (op->opcode) {
  case NXS_OP_LOOP:
  case NXS_OP_IF:
    if (v->depth == NXS_MAX_NESTING) return "regions nest at most 2048 deep";
    v->open[v->depth++] = (region){op->opcode, v->scope_count, v->trail_count, 0};
    return NULL;
  case NXS_OP_BREAK_UNLESS: return inside == NXS_OP_LOOP ? NULL : "must be directly in a loop";
  case NXS_OP_ELSE:
    if (inside != NXS_OP_IF) return "must follow an if";
    close_scope(v);
    v->open[v->depth - 1].opener = NXS_OP_ELSE;
    v->open[v->depth - 1].first_else_write = v->trail_count;
    doubt_writes(v, v->open[v->depth - 1].first_write);
    return NULL;
  case NXS_OP_END:
    if (!v->depth) return "has no region to close";
    close_scope(v);
    merge_writes(v, &v->open[--v->depth]);
    return NULL;
  case NXS_OP_INPUT:
  case NXS_OP_RETURN: return v->depth ? "must be outside every region" : NULL;
  default: return NULL;
  }
}

static bool has_partial_operand(const nxs_op *op) {
  for (int i = 0; i < op->operands.count; i++)
    if (op->operands.at[i]->partial) return true;
  return false;
}

static bool passes_parts_on(const nxs_op *op) {
  if (!op->kind->is_linear || !op->result->partial) return false;
  for (int i = 0; i < op->operands.count; i++) {
    const nxs_value *in = op->operands.at[i];
    if (in->partial && (in->partial != op->result->partial || in->pending != op->result->pending))
      return false;
  }
  return op->kind->is_linear(op);
}

static const char *check_values(verifier *v, const nxs_op *op) {
  for (int i = 0; i < op->operands.count; i++)
    if (!v->visible[op->operands.at[i]->id]) return "an operand belongs to a closed region";
  bool carries = has_partial_operand(op) && !op->kind->combines_parts;
  if (carries && !passes_parts_on(op)) return "a partial operand must be reduced first";
  if (!op->result) return NULL;

  v->scope[v->scope_count++] = op->result->id;
  v->visible[op->result->id] = true;
  return op->result->partial && !op->kind->reduces && !carries
             ? "only a reduction has a partial result"
             : NULL;
}

static int64_t written_by(const nxs_op *op) {
  return op->kind->written_operands ? op->kind->written_operands(op) : 0;
}

/* Memory is reused, so reading what was never written would show another run's data. */
static const char *check_reads(verifier *v, nxs_program *program, const nxs_op *op) {
  for (int i = op->operands.count - 1; i >= 0; i--) {
    int id = op->operands.at[i]->id;
    if (v->assigned[id] == SURELY) continue;
    if (i < written_by(op)) {
      v->assigned[v->trail[v->trail_count++] = id] = SURELY;
    } else if (v->assigned[id] == MAYBE) {
      program->values.at[id]->starts_as_zeros = true;
    } else {
      return "it reads a variable that has not been assigned";
    }
  }
  if (op->result && (op->opcode != NXS_OP_VARIABLE || op->operands.count))
    v->assigned[op->result->id] = SURELY;
  return NULL;
}

/* The passes take the first write to an empty variable for its birth, and so would not keep it from
 * one round of a loop to the next. */
static const char *check_loop_state(const verifier *v, const nxs_op *op) {
  for (int i = 0; i < written_by(op); i++) {
    const nxs_value *variable = op->operands.at[i];
    for (const region *r = v->open; r < v->open + v->depth; r++)
      if (r->opener == NXS_OP_LOOP && !variable->definition->operands.count && r->first_value &&
          variable->id <= v->scope[r->first_value - 1])
        return "a variable from outside a loop needs an initial value";
  }
  return NULL;
}

nxs_status nxs_verify(nxs_program *program, size_t data_bytes, nxs_heap *heap, nxs_error *error) {
  program->data_bytes = data_bytes;
  int64_t operands = 0;
  for (int i = 0; i < program->ops.count; i++)
    operands += program->ops.at[i]->operands.count;
  verifier v = {.scope = NXS_NEW(heap, int, program->values.count),
                .visible = NXS_NEW(heap, bool, program->values.count),
                .assigned = NXS_NEW(heap, assignment, program->values.count),
                .trail = NXS_NEW(heap, int, operands)};
  if (!v.scope || !v.visible || !v.assigned || !v.trail) return NXS_NO_MEMORY;
  if (program->ops.count == 0) return NXS_FAIL(error, "the program is empty");

  for (int i = 0; i < program->ops.count; i++) {
    const nxs_op *op = program->ops.at[i];
    const char *fault = check_values(&v, op);
    if (!fault) fault = check_nesting(&v, op, i == program->ops.count - 1);
    if (!fault) fault = op->kind->check(op);
    if (!fault) fault = check_loop_state(&v, op);
    if (!fault) fault = check_reads(&v, program, op);
    if (fault) return NXS_FAIL(error, "line %d: %s: %s", op->line, op->kind->name, fault);
    if (op->kind->check_limits) NXS_TRY(op->kind->check_limits(op, error));
  }
  return NXS_OK;
}
