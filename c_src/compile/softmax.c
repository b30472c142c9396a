/* Finds the loops of a softmax. Its largest exponential is 1, so those that underflow count for
 * nothing, and there are often many of them. */
#include "compile/passes.h"

/* How far a value has come. */
typedef enum { UNRELATED, MAXIMUM, SHIFTED, EXPONENTIAL, WEIGHT, WEIGHTED } stage;

static stage stage_after(nxs_function function, const stage *of) {
  stage furthest = (stage)nxs_max(of[0], nxs_max(of[1], of[2]));
  switch (function) {
  case NXS_CONVERT: return of[0];
  case NXS_SELECT: return (stage)nxs_max(of[1], of[2]);
  case NXS_MAX: return furthest == MAXIMUM ? MAXIMUM : UNRELATED;
  case NXS_SUBTRACT: return of[0] == SHIFTED || of[1] == MAXIMUM ? SHIFTED : UNRELATED;
  case NXS_EXP: return of[0] == SHIFTED ? EXPONENTIAL : UNRELATED;
  case NXS_MULTIPLY:
  case NXS_DIVIDE:
    if (furthest == EXPONENTIAL || furthest == WEIGHT) return (stage)(furthest + 1);
    return furthest == SHIFTED ? SHIFTED : UNRELATED;
  default: return UNRELATED;
  }
}

static void follow(nxs_step *step, stage *stored) {
  stage value[NXS_MAX_OPERANDS + NXS_MAX_FUSED_OPS];
  for (int t = 0; t < step->instruction_count; t++) {
    const nxs_instruction *instruction = &step->instruction[t];
    stage of[3] = {UNRELATED};
    for (int i = 0; i < instruction->argument_count; i++)
      of[i] = value[instruction->argument[i]];
    stage *place = &stored[step->access[instruction->access].storage];
    value[t] = instruction->kind == NXS_READ || instruction->kind == NXS_LOOK_UP ? *place : of[0];
    if (instruction->kind == NXS_WRITE) *place = of[0];
    if (instruction->kind != NXS_APPLY) continue;
    nxs_function function = instruction->function;
    value[t] = stage_after(function, of);
    step->flushes |= value[t] >= EXPONENTIAL && function != NXS_CONVERT && function != NXS_SELECT;
  }
  if (step->kind == &nxs_reduce_step)
    stored[step->access->storage] = step->function == NXS_MAX ? MAXIMUM : UNRELATED;
}

nxs_status nxs_flush_in_softmax(nxs_schedule *schedule, nxs_heap *heap) {
  stage *stored = NXS_NEW(heap, stage, schedule->storages.count);
  if (!stored) return NXS_NO_MEMORY;
  for (int i = 0; i < schedule->steps.count; i++)
    if (schedule->steps.at[i]->kind->is_fused) follow(schedule->steps.at[i], stored);
  return NXS_OK;
}
