#include "kernels/matmul/contraction.h"

#define SWAP(Type, a, b)                                                                           \
  do {                                                                                             \
    Type held = a;                                                                                 \
    (a) = b;                                                                                       \
    (b) = held;                                                                                    \
  } while (0)

void nxs_contraction_of(nxs_call *call, const nxs_matmul_plan *plan, nxs_contraction *out) {
  if (plan->weights == NXS_A) SWAP(nxs_operand, call->operand[NXS_A], call->operand[NXS_B]);
  nxs_call_simplify(call);
  out->call = call;
  out->plan = plan;
  out->type = call->operand[NXS_C].type;
  out->batch.count = 0;
  for (int group = 0; group < NXS_GROUPS; group++) {
    out->group[group].count = 0;
    out->size[group] = 1;
  }
  for (int loop = 0; loop < call->rank; loop++) {
    nxs_group group = call->role[loop] == NXS_REDUCED          ? NXS_K
                      : call->operand[NXS_B].stride[loop] == 0 ? NXS_M
                      : call->operand[NXS_A].stride[loop] == 0 ? NXS_N
                                                               : NXS_GROUPS;
    nxs_iterator_add(group == NXS_GROUPS ? &out->batch : &out->group[group], loop, 1);
    if (group != NXS_GROUPS) out->size[group] *= call->extent[loop];
  }
}

void nxs_contraction_flip(nxs_contraction *p) {
  SWAP(nxs_operand, p->call->operand[NXS_A], p->call->operand[NXS_B]);
  SWAP(nxs_index_iterator, p->group[NXS_M], p->group[NXS_N]);
  SWAP(int64_t, p->size[NXS_M], p->size[NXS_N]);
}

void nxs_contraction_batch_outer(nxs_contraction *p, nxs_group group) {
  nxs_index_iterator *loops = &p->group[group];
  nxs_iterator_add(&p->batch, loops->loop[0], 1);
  p->size[group] /= p->call->extent[loops->loop[0]];
  loops->count--;
  for (int i = 0; i < loops->count; i++)
    loops->loop[i] = loops->loop[i + 1];
}

int64_t nxs_inner_stride(const nxs_contraction *p, int operand, nxs_group group) {
  const nxs_index_iterator *loops = &p->group[group];
  return loops->count ? p->call->operand[operand].stride[loops->loop[loops->count - 1]] : 0;
}

bool nxs_is_linear(const nxs_contraction *p, int operand, nxs_group group) {
  const nxs_index_iterator *loops = &p->group[group];
  const int64_t *stride = p->call->operand[operand].stride;
  for (int i = 1; i < loops->count; i++)
    if (stride[loops->loop[i - 1]] != stride[loops->loop[i]] * p->call->extent[loops->loop[i]])
      return false;
  return true;
}

bool nxs_is_dense(const nxs_contraction *p, int operand, nxs_group group) {
  return p->size[group] == 1 ||
         (nxs_inner_stride(p, operand, group) == 1 && nxs_is_linear(p, operand, group));
}

void nxs_list_offsets(const nxs_contraction *p, int operand, nxs_group group, int64_t start,
                      int64_t count, int64_t *offsets) {
  const nxs_index_iterator *loops = &p->group[group];
  const int64_t *stride = p->call->operand[operand].stride, *extent = p->call->extent;
  int64_t step = nxs_inner_stride(p, operand, group);
  int64_t row = loops->count ? extent[loops->loop[loops->count - 1]] : 1;
  for (int64_t done = 0; done < count;) {
    int64_t rest = start + done, first = 0, run = nxs_min(count - done, row - rest % row);
    for (int i = loops->count - 1; i >= 0; rest /= extent[loops->loop[i--]])
      first += rest % extent[loops->loop[i]] * stride[loops->loop[i]];
    for (int64_t i = 0; i < run; i++)
      offsets[done++] = first + i * step;
  }
}

void nxs_find_runs(nxs_columns *columns) {
  for (int64_t j = columns->count - 1, run = 0; j >= 0; j--) {
    run = run && columns->at[j + 1] == columns->at[j] + 1 ? run + 1 : 1;
    columns->run[j] = (int16_t)run;
  }
}

void nxs_list_columns(const nxs_contraction *p, int operand, nxs_group group, int64_t start,
                      int64_t count, nxs_columns *columns) {
  columns->count = count;
  nxs_list_offsets(p, operand, group, start, count, columns->at);
  if (!nxs_is_dense(p, operand, group)) {
    nxs_find_runs(columns);
    return;
  }
  for (int64_t j = 0; j < count; j++)
    columns->run[j] = (int16_t)(count - j);
}
