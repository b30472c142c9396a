#include "kernels/attention/attention.h"

#include <math.h>

#include "kernels/elements.h"

enum { KEYS, DEPTH, WIDTH, PARTS };

static int parallel_loops(const nxs_call *call) {
  int count = 0;
  while (call->role[count] == NXS_PARALLEL)
    count++;
  return count;
}

/* The longest loop that keeps to the same keys and values, or -1. */
static int query_loop(const nxs_call *call) {
  const nxs_operand *in = call->operand + 1;
  int best = -1;
  for (int i = 0; call->role[i] == NXS_PARALLEL; i++)
    if (!in[NXS_K].stride[i] && !in[NXS_V].stride[i] &&
        call->extent[i] > (best < 0 ? 1 : call->extent[best]))
      best = i;
  return best;
}

static nxs_head head_at(const nxs_call *call, const nxs_attention *problem, const int64_t *index,
                        int queries, int part) {
  int fixed = parallel_loops(call);
  nxs_head head = {problem, queries < 0 ? 1 : call->extent[queries], .part = part};
  head.out = nxs_address_at(call, call->operand, index);
  head.out_row = queries < 0 ? 0 : call->operand->stride[queries];
  for (int i = 0; i < NXS_INPUTS; i++) {
    const nxs_operand *in = &call->operand[1 + i];
    int rows = i == NXS_K || i == NXS_V ? fixed + KEYS : queries;
    int columns = fixed + (i == NXS_V ? WIDTH : i < NXS_V ? DEPTH : KEYS);
    head.in[i] = (nxs_typed_matrix){nxs_address_at(call, in, index), in->type,
                                    rows < 0 ? 0 : in->stride[rows], in->stride[columns]};
  }
  return head;
}

static nxs_index_iterator loops_but(const nxs_call *call, int left_out) {
  nxs_index_iterator loops = {0};
  for (int i = 0; call->role[i] == NXS_PARALLEL; i++)
    if (i != left_out) nxs_iterator_add(&loops, i, 1);
  return loops;
}

void nxs_run_attention(const nxs_call *call, const nxs_attention *problem) {
  int queries = query_loop(call), part = problem->parts > 1 ? (int)call->fixed_start[PARTS] : -1;
  nxs_index_iterator heads = loops_but(call, queries);
  int64_t index[NXS_MAX_LOOPS] = {0};
  for (bool more = true; more && !call->preemption->stopped;) {
    nxs_head batch[NXS_MOST_HEADS];
    int count = 0;
    for (; more && count < NXS_MOST_HEADS; more = nxs_iterator_next(&heads, call->extent, index))
      batch[count++] = head_at(call, problem, index, queries, part);
    nxs_attend(call, batch, count);
  }
}

/* Returns false if the keys that the parts skipped may matter after all. */
static bool merge(f32 *out, const f32 *parts, int64_t stride, const nxs_attention *problem) {
  int64_t width = problem->width;
  float max = -INFINITY, total = 0;
  for (int p = 0; p < problem->parts; p++)
    max = fmaxf(max, parts[p * stride + width]);
  if (max < NXS_FAR_ABOVE_HIDING) return false;

  for (int64_t i = 0; i < width; i++)
    out[i] = 0;
  for (int p = 0; p < problem->parts; p++) {
    const f32 *part = parts + p * stride;
    /* A part without keys has divided by 0. */
    if (part[width + 1] == 0) continue;
    float weight = part[width + 1] * expf(part[width] - max);
    total += weight;
    for (int64_t i = 0; i < width; i++)
      out[i] += weight * part[i];
  }
  for (int64_t i = 0; i < width; i++)
    out[i] /= total;
  return true;
}

void nxs_merge_attention(const nxs_call *call, const nxs_attention *problem) {
  const nxs_operand *parts = &call->operand[1 + NXS_INPUTS];
  nxs_index_iterator queries = loops_but(call, -1);
  int64_t index[NXS_MAX_LOOPS] = {0}, stride = parts->stride[parallel_loops(call) + PARTS];
  do {
    if (!merge((f32 *)nxs_address_at(call, call->operand, index),
               (const f32 *)nxs_address_at(call, parts, index), stride, problem)) {
      nxs_head head = head_at(call, problem, index, -1, -1);
      nxs_attend(call, &head, 1);
    }
  } while (nxs_may_continue(call->preemption, problem->parts * problem->width) &&
           nxs_iterator_next(&queries, call->extent, index));
}
