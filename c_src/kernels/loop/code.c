#include "kernels/loop/code.h"

#include <math.h>

/* The interpreter ops do better on shorter rows, since they join them. */
enum { SHORTEST_ROW = 8 };

bool nxs_code_suits(const nxs_code *code, const nxs_call *call) {
  int column_loop = call->rank - 1;
  if (call->extent[column_loop] < SHORTEST_ROW ||
      (code->reduction != NXS_NO_REDUCTION) != (call->role[column_loop] == NXS_REDUCED))
    return false;
  for (int i = 0; i < call->operand_count; i++)
    if (code->repeats[i] && call->operand[i].stride[column_loop] != 0) return false;
  return true;
}

void nxs_code_set_columns(nxs_frame *frame, const nxs_isa *isa, int64_t columns) {
  int64_t vector = isa->code_vector_bytes;
  frame->row_bytes = 4 * columns;
  frame->whole_bytes = frame->row_bytes & -vector;
  frame->unrolled_bytes = frame->row_bytes & -(NXS_CODE_UNROLL * vector);
  int32_t left = (int32_t)(frame->row_bytes - frame->whole_bytes) / 4;
  for (int32_t lane = 0; lane < NXS_WIDEST_VECTOR / 4; lane++)
    frame->mask[lane] = -(lane < left);
}

/* A stretch that has run out leaves the code fetching its own frame. */
static void plan_prefetch(const nxs_code *code, nxs_frame *frame, nxs_prefetch *ahead) {
  for (int i = 0; i < code->fetches; i++) {
    frame->ahead[i] = (nxs_cursor){(const char *)frame, 0};
    if (!ahead || ahead->next[i] >= ahead->end[i]) continue;
    frame->ahead[i] = (nxs_cursor){ahead->next[i], frame->row_bytes};
    ahead->next[i] += nxs_min(frame->rows * frame->row_bytes, ahead->end[i] - ahead->next[i]);
  }
}

/* A line that also got a plain store would be written twice, and read in between. */
static bool can_bypass_cache(const nxs_frame *frame, const nxs_call *call) {
  uintptr_t bits = (uintptr_t)frame->row_bytes;
  for (int i = 0; i < call->operand_count; i++)
    if (call->operand[i].non_temporal)
      bits |=
          (uintptr_t)frame->operand[i].data | (uintptr_t)frame->operand[i].step |
          (call->operand[i].stride[call->rank - 1] != 1 || nxs_width(call->operand[i].type) != 4);
  return bits % NXS_ALIGNMENT == 0;
}

bool nxs_run_code(const nxs_code *code, nxs_frame *frame, const nxs_call *call, int64_t rows) {
  const float *accumulators = (const float *)frame->operand[0].data;
  frame->rows = rows;
  plan_prefetch(code, frame, call->ahead);
  code->run[code->run[1] && can_bypass_cache(frame, call)](frame);

  bool sound = true;
  for (int64_t r = 0; r < rows && code->reduction == NXS_FLOAT_SUM; r++)
    sound &= isfinite(accumulators[r]) != 0;
  for (int64_t r = 0; r < rows && code->reduction == NXS_FLOAT_EXTREME; r++)
    sound &= !isnan(accumulators[r]);
  return sound;
}
