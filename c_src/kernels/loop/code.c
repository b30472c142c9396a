#include "kernels/loop/code.h"

#include <math.h>

#include "kernels/elements.h"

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

void nxs_code_set_columns(nxs_frame *frame, const nxs_code *code, int64_t columns) {
  frame->columns = columns;
  frame->whole = columns & -code->lanes;
  int64_t most = code->packed_width ? NXS_PACKED_BYTES / code->packed_width : code->lanes;
  frame->packed = columns & -most;
  frame->unrolled = columns & -(NXS_CODE_UNROLL * most);
  int32_t left = (int32_t)(columns - frame->whole);
  for (int32_t lane = 0; lane < NXS_WIDEST_VECTOR / 4; lane++)
    frame->mask[lane] = -(lane < left);
}

/* A stretch that has run out leaves the code fetching its own frame. */
static void plan_prefetch(const nxs_code *code, nxs_frame *frame, const nxs_call *call) {
  nxs_prefetch *ahead = call->ahead;
  for (int i = 0; i < code->fetches; i++) {
    frame->ahead[i] = (nxs_cursor){(const char *)frame, 0};
    if (!ahead || ahead->next[i] >= ahead->end[i]) continue;
    int64_t row_bytes =
        frame->columns *
        (code->packed_width ? code->packed_width : call->isa->code_vector_bytes / code->lanes);
    frame->ahead[i] = (nxs_cursor){ahead->next[i], row_bytes};
    ahead->next[i] += nxs_min(frame->rows * row_bytes, ahead->end[i] - ahead->next[i]);
  }
}

/* A line that also got a plain store would be written twice, and read in between. */
static bool can_bypass_cache(const nxs_frame *frame, const nxs_call *call) {
  uintptr_t bits = 0;
  for (int i = 0; i < call->operand_count; i++)
    if (call->operand[i].non_temporal)
      bits |= (uintptr_t)frame->operand[i].data | (uintptr_t)frame->operand[i].step |
              (uintptr_t)(frame->columns * nxs_width(call->operand[i].type)) |
              (call->operand[i].stride[call->rank - 1] != 1);
  return bits % NXS_ALIGNMENT == 0;
}

bool nxs_run_code(const nxs_code *code, nxs_frame *frame, const nxs_call *call, int64_t rows) {
  const char *results = frame->operand[0].data;
  frame->rows = rows;
  plan_prefetch(code, frame, call);
  code->run[code->run[1] && can_bypass_cache(frame, call)](frame);

  bool sound = true;
  for (int64_t r = 0; r < rows && code->reduction >= NXS_FLOAT_SUM; r++) {
    f64 x = call->operand->type == NXS_F32 ? ((const f32 *)results)[r] : ((const f64 *)results)[r];
    sound &= code->reduction == NXS_FLOAT_SUM ? isfinite(x) != 0 : !isnan(x);
  }
  return sound;
}
