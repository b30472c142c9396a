/* The loops of a product, and how the devices divide them.
 *
 * Any device can read any operand, so a product need not follow its sharding. Data parallelism has
 * every device pack all the weights, and write all of their gradient. Cutting the weights instead
 * does each once, for a barrier or two. */
#include "compile/lowering.h"

/* In elements that a device moves. A part is written, read by another core and added. */
#define PER_PARTIAL_ELEMENT 3.0
#define BARRIERS 65536.0
/* Operands that other cores made are slower to read, so the gain must be clear. */
#define CLEAR_GAIN 0.8

typedef struct {
  int64_t extent;
  nxs_split split;
  /* In the result and the two operands, or -1. */
  int dimension[3];
} factor;

typedef struct {
  int count;
  factor at[2 * NXS_MAX_RANK];
} factors;

static int dimension_with(const nxs_instruction *op, int first, int rank, int label) {
  for (int d = 0; d < rank; d++)
    if (op->attributes.at[first + d] == label) return d;
  return -1;
}

/* The batch goes first, so that a band can take a member at a time, and the sums last. */
static void list_factors(const nxs_instruction *op, factors *list) {
  const nxs_value *a = op->operands.at[0], *b = op->operands.at[1], *out = op->result;
  list->count = 0;
  for (int batch = 1; batch >= 0; batch--)
    for (int label = 0; label < out->rank + a->rank; label++) {
      int i = dimension_with(op, 0, a->rank, label),
          j = dimension_with(op, a->rank, b->rank, label);
      bool kept = label < out->rank;
      if ((i < 0 && j < 0) || batch != (kept && i >= 0 && j >= 0)) continue;
      const nxs_value *owner = kept ? out : a;
      list->at[list->count++] = (factor){owner->shape[kept ? label : i],
                                         owner->split[kept ? label : i],
                                         {kept ? label : -1, i, j}};
    }
}

static double traffic(const nxs_mesh *mesh, const factors *list, bool partial) {
  double total = 0;
  for (int operand = 0; operand < 3; operand++) {
    double elements = operand == 0 && partial ? PER_PARTIAL_ELEMENT : 1;
    for (const factor *f = list->at; f < list->at + list->count; f++)
      if (f->dimension[operand] >= 0)
        elements *= (double)nxs_ceil_div(f->extent, nxs_split_parts(mesh, f->split));
    total += elements;
  }
  return total;
}

/* Returns whether it changed the splits, to all devices along one loop of the result. */
static bool redivide(const nxs_lowering *l, factors *list) {
  const nxs_mesh *mesh = &l->schedule->mesh;
  const nxs_value *out = l->op->result;
  if (l->may_diverge || mesh->devices == 1 || (out->partial && l->used_apart[out->id]))
    return false;

  factors tried = *list;
  for (int i = 0; i < tried.count; i++)
    tried.at[i].split = 0;
  double best = CLEAR_GAIN * traffic(mesh, list, out->partial) - BARRIERS;
  bool changed = false;
  for (factor *f = tried.at; f < tried.at + tried.count; f++) {
    bool even = 20 * f->extent >= 19 * nxs_round_up(f->extent, mesh->devices);
    if (f->dimension[0] < 0 || !even) continue;
    f->split = nxs_split_rest(mesh, 0);
    if (traffic(mesh, &tried, false) < best) {
      best = traffic(mesh, &tried, false);
      *list = tried;
      changed = true;
    }
    f->split = 0;
  }
  return changed;
}

nxs_view nxs_lower_dot(nxs_lowering *l) {
  factors list;
  list_factors(l->op, &list);
  nxs_value out = *l->op->result;
  if (redivide(l, &list)) out.partial = 0;

  nxs_view views[3] = {nxs_new_storage(l, &out, NXS_SHARED)};
  views[1] = nxs_in_memory(l, l->op->operands.at[0]);
  views[2] = nxs_in_memory(l, l->op->operands.at[1]);
  nxs_begin_step(l, NXS_STEP_DOT, NXS_ADD, 3, views);
  for (const factor *f = list.at; f < list.at + list.count; f++) {
    int64_t strides[3];
    for (int i = 0; i < 3; i++)
      strides[i] = f->dimension[i] < 0 ? 0 : views[i].stride[f->dimension[i]];
    nxs_add_loop(l, f->extent, f->split, f->dimension[0] < 0 ? NXS_REDUCED : NXS_PARALLEL, strides);
  }
  if (out.partial) nxs_add_result_part_loop(l, views);
  return views[0];
}
