#include "kernels/call.h"

static void move_loop(nxs_call *call, int to, int from) {
  call->extent[to] = call->extent[from];
  call->role[to] = call->role[from];
  for (int i = 0; i < call->operand_count; i++)
    call->operand[i].stride[to] = call->operand[i].stride[from];
}

static bool continues(const nxs_call *call, int outer, int inner) {
  nxs_role role = call->role[outer];
  if (role != call->role[inner] || (role != NXS_PARALLEL && role != NXS_REDUCED)) return false;
  if (call->extent[outer] < 2 || call->extent[inner] < 2) return false;
  for (int i = 0; i < call->operand_count; i++) {
    const int64_t *stride = call->operand[i].stride;
    if (stride[outer] != stride[inner] * call->extent[inner]) return false;
  }
  return true;
}

void nxs_call_simplify(nxs_call *call) {
  for (int inner = call->rank - 1; inner > 0; inner--)
    for (int outer = inner - 1; outer >= 0; outer--)
      if (continues(call, outer, inner)) {
        call->extent[inner] *= call->extent[outer];
        call->extent[outer] = 1;
      }

  int kept = 0;
  for (int loop = 0; loop < call->rank; loop++) {
    if (call->extent[loop] == 1 && call->role[loop] != NXS_FIXED) continue;
    if (kept != loop) move_loop(call, kept, loop);
    kept++;
  }
  call->rank = kept;
}

void nxs_call_widen(nxs_call *call, int rank) {
  int missing = rank - call->rank;
  if (missing <= 0) return;
  for (int loop = rank - 1; loop >= missing; loop--)
    move_loop(call, loop, loop - missing);
  for (int loop = 0; loop < missing; loop++) {
    call->extent[loop] = 1;
    call->role[loop] = NXS_PARALLEL;
    for (int i = 0; i < call->operand_count; i++)
      call->operand[i].stride[loop] = 0;
  }
  call->rank = rank;
}

#define EXCHANGE(Type, array, i)                                                                   \
  do {                                                                                             \
    Type first = (array)[i];                                                                       \
    (array)[i] = (array)[(i) + 1];                                                                 \
    (array)[(i) + 1] = first;                                                                      \
  } while (0)

void nxs_call_sink(nxs_call *call, int loop, int to) {
  for (; loop < to; loop++) {
    EXCHANGE(int64_t, call->extent, loop);
    EXCHANGE(nxs_role, call->role, loop);
    for (int i = 0; i < call->operand_count; i++)
      EXCHANGE(int64_t, call->operand[i].stride, loop);
  }
}

int nxs_iterator_take_longest(nxs_index_iterator *iterator, const int64_t *extent) {
  int at = 0;
  for (int i = 1; i < iterator->count; i++)
    if (extent[iterator->loop[i]] >= extent[iterator->loop[at]]) at = i;
  int longest = iterator->loop[at];
  for (iterator->count--; at < iterator->count; at++) {
    iterator->loop[at] = iterator->loop[at + 1];
    iterator->step[at] = iterator->step[at + 1];
  }
  return longest;
}
