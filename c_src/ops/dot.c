/* The `dot` op: its loops, and how the devices divide them.
 *
 * Any device can read any operand, so a matmul need not follow its sharding. Data parallelism has
 * every device pack all the weights, and write all of their gradient. Cutting the weights instead
 * does each once, for a barrier or two. */
#include "kernels/matmul/dot.h"

#include <math.h>

#include "kernels/floats.h"
#include "ops/matmul_plan.h"
#include "ops/matmul_step.h"
#include "ops/ops.h"
#include "schedule/grid.h"

/* In elements that a device moves, of which all devices together move so many in a barrier's time.
 */
#define BARRIERS 131072.0
#define LEAST_BARRIERS 4096.0
/* Operands that other cores made are slower to read, so the gain must be clear. */
#define CLEAR_GAIN 0.8

/* A matmul that is written out term by term has few terms, and long rows in a large result. */
enum { MOST_TERMS = 49, SHORTEST_ROW = 8, FEWEST_ELEMENTS = 4096, LONGEST_STEP = 2 };
/* Windows are slow to pack, which a few uses do not repay. One with a single use may be large. */
enum { FEW_USES = 4, MOST_REDUCED = 1 << 14 };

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

static const char *check_dot(const nxs_op *op) {
  NXS_REQUIRE(op->operands.count == 2, NXS_BAD_ARITY);
  const nxs_value *a = op->operands.at[0], *b = op->operands.at[1], *out = op->result;
  NXS_REQUIRE(op->attributes.count == a->rank + b->rank, NXS_BAD_ARITY);
  NXS_REQUIRE(a->type == out->type && b->type == out->type && !nxs_is_narrow(out->type),
              NXS_BAD_TYPES);

  /* For each operand, the dimension that carries each label, plus one. */
  int carrier[2][2 * NXS_MAX_RANK] = {{0}};
  for (int i = 0; i < op->attributes.count; i++) {
    int side = i >= a->rank;
    int64_t label = op->attributes.at[i];
    NXS_REQUIRE(label >= 0 && label < out->rank + a->rank && !carrier[side][label], NXS_BAD_AXES);
    carrier[side][label] = 1 + (side ? i - a->rank : i);
  }

  nxs_axes partial = 0;
  for (int label = 0; label < out->rank + a->rank; label++) {
    int i = carrier[0][label] - 1, j = carrier[1][label] - 1;
    if (label < out->rank) {
      NXS_REQUIRE(i >= 0 || j >= 0, NXS_BAD_AXES);
      NXS_REQUIRE(i < 0 || nxs_same_dimension(a, i, out, label), NXS_BAD_SHAPES);
      NXS_REQUIRE(j < 0 || nxs_same_dimension(b, j, out, label), NXS_BAD_SHAPES);
    } else if (i >= 0 || j >= 0) {
      NXS_REQUIRE(i >= 0 && j >= 0 && nxs_same_dimension(a, i, b, j), NXS_BAD_SHAPES);
      partial |= nxs_split_axes(a->split[i]);
    }
  }
  NXS_REQUIRE(partial == nxs_split_axes(out->partial), NXS_BAD_PARTIAL);
  return NULL;
}

static int dimension_with(const nxs_op *op, int first, int rank, int label) {
  for (int d = 0; d < rank; d++)
    if (op->attributes.at[first + d] == label) return d;
  return -1;
}

/* The batch goes first, so that a tiled group can take a member at a time, and the sums last. */
static void list_factors(const nxs_op *op, factors *list) {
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

/* Overlapping windows show an element many times, but it moves only once. */
static double distinct_share(const nxs_lowering *l, int operand) {
  const nxs_storage *storage = &l->schedule->storages.at[nxs_operand_view(l, operand).storage];
  int64_t shown = l->op->operands.at[operand]->elements;
  return shown > storage->elements ? (double)storage->elements / (double)shown : 1;
}

/* In a device's box, or its cell of a grid. A part is written, read by other cores and added. */
static double traffic(const nxs_lowering *l, const factors *list, const int *cuts,
                      nxs_split partial) {
  const nxs_mesh *mesh = &l->schedule->mesh;
  double total = 0;
  for (int operand = 0; operand < 3; operand++) {
    double elements = operand ? distinct_share(l, operand - 1) : 1;
    for (int i = 0; i < list->count; i++)
      if (list->at[i].dimension[operand] >= 0)
        elements *= (double)nxs_ceil_div(list->at[i].extent,
                                         cuts ? cuts[i] : nxs_split_parts(mesh, list->at[i].split));
    total += !operand && partial
                 ? 3 * elements +
                       BARRIERS * (nxs_split_parts(mesh, partial) > NXS_FEW_PARTS) / mesh->devices
                 : elements;
  }
  return total;
}

/* The step that it would be with no splits. Its strides only say which loops an operand has. */
static nxs_grid best_grid(const nxs_lowering *l, const factors *list) {
  nxs_access access[3] = {{0}};
  nxs_step step = {
      .kind = &nxs_matmul_step, .rank = list->count, .access_count = 3, .access = access};
  for (int i = 0; i < list->count; i++) {
    const factor *f = &list->at[i];
    step.loop[i] = (nxs_loop){f->extent, 0, f->dimension[0] < 0 ? NXS_REDUCED : NXS_PARALLEL, 1, 1};
    for (int a = 0; a < 3; a++)
      access[a].stride[i] = f->dimension[a] < 0                                    ? 0
                            : a == 0 && f->dimension[0] == l->op->result->rank - 1 ? 1
                                                                                   : 2;
  }
  step.work = nxs_step_volume(&step, 0) * NXS_MULTIPLY_ADD_WORK;
  return nxs_best_grid(&l->schedule->mesh, &step, step.rank, l->schedule->mesh.devices);
}

/* The busiest device's share of the sums, over a fair one. */
static double imbalance(const nxs_mesh *mesh, const factors *list, const int *cuts) {
  double share = mesh->devices;
  nxs_axes used = 0;
  for (int i = 0; i < list->count; i++) {
    const factor *f = &list->at[i];
    share *= (double)nxs_ceil_div(f->extent, cuts ? cuts[i] : nxs_split_parts(mesh, f->split)) /
             (double)f->extent;
    used |= nxs_split_axes(f->split);
  }
  return cuts ? share : share / nxs_split_parts(mesh, nxs_split_rest(mesh, used));
}

/* Returns whether it dropped the splits for a grid. One of a single loop becomes a split again, by
 * which it can join the steps around it. */
static bool redivide(const nxs_lowering *l, factors *list) {
  const nxs_mesh *mesh = &l->schedule->mesh;
  const nxs_value *out = l->op->result;
  if (l->may_diverge || mesh->devices == 1 || list->count > NXS_MAX_LOOPS ||
      (out->partial && l->used_apart[out->id]))
    return false;

  double volume = 1, barriers = fmax(LEAST_BARRIERS, BARRIERS / mesh->devices);
  for (int i = 0; i < list->count; i++)
    volume *= (double)list->at[i].extent;
  nxs_grid grid = best_grid(l, list);
  double longer =
      (imbalance(mesh, list, grid.cuts) - imbalance(mesh, list, NULL)) * volume / mesh->devices;
  if (traffic(l, list, grid.cuts, 0) + longer * NXS_MULTIPLY_ADD_WORK / NXS_MOVING_WORK >=
      CLEAR_GAIN * traffic(l, list, NULL, out->partial) - barriers)
    return false;
  for (int i = 0; i < list->count; i++) {
    factor *f = &list->at[i];
    bool even = 20 * f->extent >= 19 * nxs_round_up(f->extent, mesh->devices);
    f->split = even && grid.cuts[i] == mesh->devices ? nxs_split_rest(mesh, 0) : 0;
    l->schedule->needs_grids |= grid.cuts[i] > 1 && !f->split;
  }
  return true;
}

static int64_t stride_in(const nxs_view *views, int i, const factor *f) {
  return f->dimension[i] < 0 ? 0 : views[i].stride[f->dimension[i]];
}

static bool is_conversion(const nxs_value *value) {
  return value->definition->opcode == NXS_OP_MAP && value->definition->function == NXS_CONVERT;
}

/* The value that has the same storage, before any views and changes of sharding. */
static const nxs_value *before_views(const nxs_lowering *l, const nxs_value *value) {
  while (value->definition->operands.count == 1 &&
         l->views[value->definition->operands.at[0]->id].storage == l->views[value->id].storage)
    value = value->definition->operands.at[0];
  return value;
}

/* The type that a value was converted from, or else its own. */
static nxs_type source_type(const nxs_value *value) {
  return (is_conversion(value) ? value->definition->operands.at[0] : value)->type;
}

/* JIT code has no floats of a byte, and a matmul's kernel widens them itself. */
static bool has_f8(const nxs_lowering *l) {
  return nxs_is_f8(source_type(before_views(l, l->op->operands.at[0]))) ||
         nxs_is_f8(source_type(before_views(l, l->op->operands.at[1])));
}

/* How a matmul runs as a fused loop, if it has `terms`. */
typedef struct {
  int64_t terms;
  /* The innermost loop. */
  const factor *row;
  /* Whether it is a reduction of products, and not written out term by term. */
  bool reduces;
} loop_form;

/* Whether it is a vector times a matrix, or a batch of such, whose dense rows are too short for the
 * matrix-vector kernel. */
static bool has_narrow_matrix(const nxs_view *views, const int64_t *uses, const factor *row) {
  enum { WIDEST = 63 };
  int matrix = row->dimension[1] < 0 ? 2 : 1;
  return uses[matrix] == 1 && uses[3 - matrix] == row->extent && row->extent >= SHORTEST_ROW &&
         row->extent <= WIDEST && stride_in(views, matrix, row) == 1;
}

/* The sum of a product of two vectors, or of a matrix with short rows and a vector, if it is dense
 * in both. The matrix-vector kernel repays its setting up only on longer ones. */
static const factor *short_inner_sum(const factors *list, const nxs_view *views,
                                     const int64_t *uses) {
  enum { LONGEST = 4096, LONGEST_IN_MATRIX = 63 };
  for (const factor *f = list->at; f < list->at + list->count; f++)
    if (f->dimension[0] < 0 && f->extent >= 2 * (int64_t)SHORTEST_ROW &&
        nxs_min(uses[1], uses[2]) == 1 &&
        f->extent <= (uses[1] == uses[2] ? LONGEST : LONGEST_IN_MATRIX) &&
        stride_in(views, 1, f) == 1 && stride_in(views, 2, f) == 1)
      return f;
  return NULL;
}

static bool runs_along(const nxs_view *views, const bool *reused, const factor *row) {
  for (int i = 1; i < 3; i++)
    if (!reused[i] && nxs_abs(stride_in(views, i, row)) > LONGEST_STEP) return false;
  return row->extent >= SHORTEST_ROW;
}

/* Microkernels gain by using each element of both operands many times. Where one is only used once,
 * as in a depthwise convolution or its gradient, a fused loop does better. */
static loop_form loop_form_of(const nxs_lowering *l, const factors *list, const nxs_view *views) {
  const nxs_value *out = l->op->result;
  const factor *row = NULL;
  int64_t terms = 1, sums = 0, uses[3] = {1, 1, 1};
  for (const factor *f = list->at; f < list->at + list->count; f++) {
    if (f->extent == 1) continue;
    if (f->dimension[0] < 0) terms *= f->extent;
    sums += f->dimension[0] < 0;
    if (f->dimension[0] > (row ? row->dimension[0] : -1)) row = f;
    for (int i = 1; i < 3; i++)
      if (f->dimension[i] < 0) uses[i] *= f->extent;
  }
  bool reused[3] = {false};
  for (int i = 1; i < 3; i++)
    reused[i] = uses[i] > (distinct_share(l, i - 1) < 1 ? FEW_USES : 1);
  const factor *inner = short_inner_sum(list, views, uses);
  if (inner && sums == 1 && out->type <= NXS_U64 && l->schedule->isa->jit_threshold && !has_f8(l))
    return (loop_form){terms, inner, true};
  if (out->type > NXS_U64 || !row || (reused[1] && reused[2])) return (loop_form){0};
  if (sums == 1 && terms >= SHORTEST_ROW && l->schedule->isa->jit_threshold &&
      has_narrow_matrix(views, uses, row))
    return (loop_form){terms, row, true};
  /* A long sum in one loop is a matrix-vector product, and needs no packing. */
  bool reduces =
      sums > 1 && l->schedule->isa->jit_threshold &&
      ((uses[1] == 1 && distinct_share(l, 0) < 1) || (uses[2] == 1 && distinct_share(l, 1) < 1));
  if (!out->partial && out->elements >= FEWEST_ELEMENTS && runs_along(views, reused, row) &&
      terms <= (reduces ? MOST_REDUCED : MOST_TERMS))
    return (loop_form){terms, row, terms > MOST_TERMS};
  for (const factor *f = list->at; f < list->at + list->count && reduces && terms > MOST_TERMS; f++)
    if (stride_in(views, 1, f) == 1 && stride_in(views, 2, f) == 1 && f->extent >= SHORTEST_ROW)
      return (loop_form){terms, f, true};
  return (loop_form){0};
}

/* An operand's part in one term of every sum, with the dimensions of the result. */
static nxs_view term_view(const factors *list, const nxs_view *views, int i, int64_t term) {
  nxs_view view = {.storage = views[i].storage, .offset = views[i].offset};
  for (const factor *f = list->at; f < list->at + list->count; f++) {
    if (f->dimension[0] >= 0) {
      view.stride[f->dimension[0]] = stride_in(views, i, f);
    } else {
      view.offset += term % f->extent * stride_in(views, i, f);
      term /= f->extent;
    }
  }
  return view;
}

static nxs_view combine(nxs_lowering *l, nxs_function function, nxs_view a, nxs_view b) {
  nxs_view views[] = {nxs_new_storage(l, l->op->result, NXS_SHARED), a, b};
  nxs_elementwise_step(l, &nxs_map_step, function, l->op->result, 3, views);
  if (l->step) l->step->flushes = true;
  return views[0];
}

static nxs_view write_out(nxs_lowering *l, const factors *list, const nxs_view *views,
                          int64_t terms) {
  nxs_view sum = {0};
  for (int64_t k = 0; k < terms; k++) {
    nxs_view term =
        combine(l, NXS_MULTIPLY, term_view(list, views, 1, k), term_view(list, views, 2, k));
    sum = k ? combine(l, NXS_ADD, sum, term) : term;
  }
  return sum;
}

/* A window of many terms is a reduction of products. The two fuse, so the products are never
 * stored. */
static nxs_view sum_products(nxs_lowering *l, const factors *list, const nxs_view *views,
                             const factor *row) {
  const nxs_value *out = l->op->result;
  const factor *order[2 * NXS_MAX_RANK];
  int count = 0;
  for (int turn = 0; turn < 3; turn++)
    for (const factor *f = list->at; f < list->at + list->count; f++)
      if ((f == row ? 2 : f->dimension[0] < 0) == turn) order[count++] = f;

  int64_t strides[2 * NXS_MAX_RANK], elements = 1;
  for (int i = count - 1; i >= 0; elements *= order[i--]->extent)
    strides[i] = elements;
  nxs_value all = {.type = out->type, .rank = 1, .shape = &elements, .elements = elements};
  nxs_view products = nxs_new_storage(l, &all, NXS_SHARED), result = nxs_new_result(l);
  nxs_begin_step(l, &nxs_map_step, NXS_MULTIPLY, 3, (nxs_view[]){products, views[1], views[2]});
  if (l->step) l->step->flushes = true;
  for (int i = 0; i < count; i++)
    nxs_add_loop(
        l, order[i]->extent, order[i]->split, NXS_PARALLEL,
        (int64_t[]){strides[i], stride_in(views, 1, order[i]), stride_in(views, 2, order[i])});
  nxs_begin_step(l, &nxs_reduce_step, NXS_ADD, 2, (nxs_view[]){result, products});
  for (int i = 0; i < count; i++)
    nxs_add_loop(l, order[i]->extent, order[i]->split,
                 order[i]->dimension[0] < 0 ? NXS_REDUCED : NXS_PARALLEL,
                 (int64_t[]){stride_in(&result, 0, order[i]), strides[i]});
  nxs_add_result_part_loop(l, (nxs_view[]){result, products});
  if (l->step) l->step->flushes = true;
  return result;
}

static bool fits_16_bits(const nxs_value *operand) {
  nxs_type source = source_type(operand);
  if (operand->type == NXS_F32) return source == NXS_BF16;
  return nxs_width(operand->type) == 4 && nxs_is_integer(source) &&
         (nxs_width(source) == 1 || source == NXS_S16);
}

/* The narrow value that an operand is an exact copy of, or NULL. Every type of up to 8 bits fits
 * both floats of 16. What a map has just computed is widened more cheaply in that map's loop. */
static const nxs_value *stored_form(const nxs_lowering *l, const nxs_value *operand) {
  if (nxs_width(operand->type) != 4 || !is_conversion(operand)) return NULL;
  const nxs_value *stored = operand->definition->operands.at[0];
  if (nxs_types[stored->type].family == NXS_FLOAT && nxs_width(stored->type) == 2 &&
      nxs_width(source_type(stored)) == 1 && operand->type == NXS_F32)
    stored = stored->definition->operands.at[0];
  bool suits = nxs_is_narrow(stored->type) &&
               nxs_reader_for(l->schedule->isa->readers, stored->type, operand->type)->pack &&
               stored->definition->opcode != NXS_OP_MAP &&
               !l->schedule->storages.at[l->views[stored->id].storage].is_variable;
  return suits ? stored : NULL;
}

/* Carries a view of a converted value over to the stored one, if strides can. */
static void view_as_stored(const nxs_lowering *l, const nxs_value *operand,
                           const nxs_value *converted, const nxs_value *stored, nxs_view *view) {
  const nxs_view *wide = &l->views[converted->id], *narrow = &l->views[stored->id];
  bool same_view = operand->rank == converted->rank && !view->offset, same_layout = true;
  for (int d = 0; d < converted->rank; d++) {
    same_view =
        same_view && operand->shape[d] == converted->shape[d] && view->stride[d] == wide->stride[d];
    same_layout &= converted->shape[d] == 1 || narrow->stride[d] == wide->stride[d];
  }
  if (same_view) {
    *view = *narrow;
  } else if (same_layout) {
    view->storage = narrow->storage;
    view->offset += narrow->offset;
  }
}

/* An operand, such as a layer's weights, is read as it is stored, unless its matrices are small or
 * it has the few rows of a gemv. Fusion drops the conversion if nothing else needs it. */
static void skip_widening(const nxs_lowering *l, const factors *list, nxs_view *views) {
  int64_t depth = 1, own[3] = {1, 1, 1};
  for (const factor *f = list->at; f < list->at + list->count; f++) {
    if (f->dimension[0] < 0) depth *= f->extent;
    for (int i = NXS_A; i <= NXS_B; i++)
      if (f->dimension[NXS_A + NXS_B - i] < 0) own[i] *= f->extent;
  }
  for (int i = NXS_A; i <= NXS_B; i++) {
    const nxs_value *operand = l->op->operands.at[i - 1], *converted = before_views(l, operand);
    const nxs_value *stored = stored_form(l, converted);
    bool is_larger = own[i] + (i == NXS_B) > own[NXS_A + NXS_B - i] + (i == NXS_A);
    if (stored && own[i] * depth > NXS_SMALL_MATMUL && own[i] > (is_larger ? 1 : NXS_GEMV_ROWS))
      view_as_stored(l, operand, converted, stored, &views[i]);
  }
}

static void lower_dot(nxs_lowering *l) {
  factors list;
  list_factors(l->op, &list);
  nxs_value out = *l->op->result;
  nxs_view views[3] = {{0}};
  views[1] = nxs_in_memory(l, l->op->operands.at[0]);
  views[2] = nxs_in_memory(l, l->op->operands.at[1]);
  loop_form form = loop_form_of(l, &list, views);
  if (form.terms) {
    nxs_set_result(l, form.reduces ? sum_products(l, &list, views, form.row)
                                   : write_out(l, &list, views, form.terms));
    return;
  }

  skip_widening(l, &list, views);
  if (redivide(l, &list)) out.partial = 0;
  views[0] = nxs_set_result(l, nxs_new_storage(l, &out, NXS_SHARED));
  nxs_begin_step(l, &nxs_matmul_step, NXS_ADD, 3, views);
  if (l->step) l->step->flushes = true;
  for (const factor *f = list.at; f < list.at + list.count; f++) {
    int64_t strides[] = {stride_in(views, 0, f), stride_in(views, 1, f), stride_in(views, 2, f)};
    nxs_add_loop(l, f->extent, f->split, f->dimension[0] < 0 ? NXS_REDUCED : NXS_PARALLEL, strides);
  }
  if (out.partial) nxs_add_result_part_loop(l, views);
  if (!l->step) return;
  nxs_matmul_plan *plan = l->step->parameters;
  *plan = nxs_plan_matmul(l->schedule, l->step);
  plan->halves = fits_16_bits(before_views(l, l->op->operands.at[0])) &&
                 fits_16_bits(before_views(l, l->op->operands.at[1]));
}

const nxs_op_kind nxs_dot_op = {"dot", check_dot, lower_dot, .has_result = true, .reduces = true};
