#include "compile/passes.h"
#include "ops/lowering.h"

static void survey(nxs_lowering *l, const nxs_program *program) {
  for (int i = 0; i < program->ops.count; i++) {
    const nxs_op *op = program->ops.at[i];
    if (op->opcode == NXS_OP_IF || op->opcode == NXS_OP_BREAK_UNLESS)
      l->may_diverge |= op->operands.at[0]->rank > 0;
    if (op->kind->combines_parts) continue;
    for (int j = 0; j < op->operands.count; j++)
      l->used_apart[op->operands.at[j]->id] = true;
  }
}

nxs_status nxs_lower(const nxs_program *program, nxs_schedule *schedule, nxs_heap *heap,
                     nxs_error *error) {
  nxs_lowering l = {.schedule = schedule, .heap = heap, .error = error};
  l.views = NXS_NEW(heap, nxs_view, program->values.count);
  l.used_apart = NXS_NEW(heap, bool, program->values.count);
  l.mapped = NXS_NEW(heap, bool, program->values.count);
  l.computed_after = NXS_NEW(heap, int, program->values.count);
  if (!l.views || !l.used_apart || !l.mapped || !l.computed_after) return NXS_NO_MEMORY;
  survey(&l, program);

  for (int i = 0; i < program->ops.count && l.status == NXS_OK; i++) {
    l.op = program->ops.at[i];
    l.op->kind->lower(&l);
    if (!l.op->kind->has_result) l.last_effect = l.op->line;
  }
  return l.status;
}
