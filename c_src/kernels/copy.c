#include "kernels/copy.h"

#include <string.h>

#include "kernels/elements.h"

enum {
  /* The side of the squares in which a transposing copy proceeds. */
  SQUARE = 32,
  /* The most elements that are moved at a time. */
  PIECE = 1 << 20,
};

/* A strided copy over some of a call's loops, prepared once so that it can be repeated cheaply. */
typedef struct {
  const nxs_call *call;
  nxs_move_fn *move;
  int row_loop, column_loop;
  int64_t rows, columns;
  nxs_odometer blocks;
} window;

/* Removes and returns the loop of `set` with the smallest stride other than 0, if there is one. */
static int take_densest(unsigned *set, const nxs_operand *operand) {
  int best = -1;
  uint64_t best_distance = 0;
  for (int loop = 0; *set >> loop; loop++) {
    uint64_t distance = (uint64_t)nxs_abs(operand->stride[loop]) - 1;
    if ((*set >> loop & 1) && (best < 0 || distance <= best_distance)) {
      best = loop;
      best_distance = distance;
    }
  }
  if (best >= 0) *set &= ~(1U << best);
  return best;
}

static int64_t stride_of(const nxs_operand *operand, int loop) {
  return loop < 0 ? 0 : operand->stride[loop];
}

static void prepare(window *w, const nxs_call *call, unsigned loops, nxs_move_fn *move) {
  const nxs_operand *from = &call->operand[1];
  w->call = call;
  w->move = move;
  w->column_loop = take_densest(&loops, &call->operand[0]);
  w->row_loop = take_densest(&loops, from);
  w->rows = w->row_loop < 0 ? 1 : call->extent[w->row_loop];
  w->columns = w->column_loop < 0 ? 1 : call->extent[w->column_loop];
  w->blocks.count = 0;
  for (int loop = 0; loops >> loop; loop++)
    if (loops >> loop & 1) nxs_odometer_add(&w->blocks, loop, 1);

  int64_t down = nxs_abs(stride_of(from, w->row_loop));
  if (down != 0 && down < nxs_abs(stride_of(from, w->column_loop))) {
    w->rows = w->columns = SQUARE;
  } else if (w->rows * w->columns > PIECE) {
    w->columns = nxs_min(w->columns, PIECE);
    w->rows = PIECE / w->columns;
  } else {
    return;
  }
  if (w->row_loop >= 0) nxs_odometer_add(&w->blocks, w->row_loop, w->rows);
  nxs_odometer_add(&w->blocks, w->column_loop, w->columns);
}

static nxs_plane plane_at(const window *w, int operand, const int64_t *index) {
  const nxs_operand *o = &w->call->operand[operand];
  return (nxs_plane){nxs_address_at(w->call, o, index), stride_of(o, w->row_loop),
                     stride_of(o, w->column_loop)};
}

static int64_t left(const window *w, int loop, int64_t block, const int64_t *index) {
  return loop < 0 ? 1 : nxs_min(block, w->call->extent[loop] - index[loop]);
}

/* What leaves any number as it is when added. For floats that is -0, but the parts of a
 * narrow one are added as bit patterns. */
static nxs_plane nothing(nxs_type type) {
  static const f32 singles[2] = {-0.0F, -0.0F};
  static const f64 doubles[2] = {-0.0, -0.0};
  static const u64 integer = 0;
  const void *zero = nxs_is_integer(type) || nxs_is_narrow(type) ? (const void *)&integer
                     : type == NXS_F32 || type == NXS_C64        ? (const void *)singles
                                                                 : (const void *)doubles;
  return (nxs_plane){(char *)zero, 0, 0};
}

/* A window that another device holds contributes nothing to this one's partial result. */
static void move_window(const window *w, int64_t *index, bool here) {
  do {
    nxs_plane to = plane_at(w, 0, index);
    nxs_plane from = here ? plane_at(w, 1, index) : nothing(w->call->operand->type);
    w->move(&to, &from, left(w, w->row_loop, w->rows, index),
            left(w, w->column_loop, w->columns, index));
  } while (nxs_go_on(w->call->pace, w->rows * w->columns) &&
           nxs_odometer_next(&w->blocks, w->call->extent, index));
}

static bool moves_an_index(const nxs_call *call, int loop) {
  for (int i = 2; i < call->operand_count; i++)
    if (call->operand[i].stride[loop] != 0) return true;
  return false;
}

/* Moves one window for every set of indices. With no indices, that is one plain copy. */
static void move_windows(nxs_call *call, nxs_move_fn *move, bool gathers) {
  nxs_call_simplify(call);
  int indexed[NXS_MAX_LOOPS], indexed_count = 0;
  nxs_odometer batch;
  batch.count = 0;
  unsigned window_loops = 0;
  for (int loop = 0; loop < call->rank; loop++) {
    if (call->role[loop] == NXS_FIXED) {
      indexed[indexed_count++] = loop;
    } else if (call->role[loop] == NXS_SERIAL || moves_an_index(call, loop)) {
      nxs_odometer_add(&batch, loop, 1);
    } else {
      window_loops |= 1U << loop;
    }
  }

  window w;
  prepare(&w, call, window_loops, move);
  int64_t index[NXS_MAX_LOOPS] = {0};
  do {
    bool here = true;
    for (int i = 0; i < indexed_count; i++) {
      s64 start = *(const s64 *)nxs_address_at(call, &call->operand[2 + i], index);
      s64 clamped = nxs_max(0, nxs_min(start, call->fixed_length[i] - 1));
      s64 local = clamped - call->fixed_start[i];
      here &= (gathers || clamped == start) && local >= 0 && local < call->extent[indexed[i]];
      index[indexed[i]] = here ? local : 0;
    }
    if (here || gathers) move_window(&w, index, here);
  } while (nxs_go_on(call->pace, 1) && nxs_odometer_next(&batch, call->extent, index));
}

void nxs_run_copy(nxs_call *call) {
  /* An output that took the place of a donated input already holds it. */
  const nxs_operand *to = &call->operand[0], *from = &call->operand[1];
  if (to->base == from->base && to->offset == from->offset &&
      memcmp(to->stride, from->stride, (size_t)call->rank * sizeof *to->stride) == 0)
    return;
  nxs_run_gather(call);
}

void nxs_run_gather(nxs_call *call) {
  move_windows(call, call->isa->moves->copy[call->operand[0].type], true);
}

void nxs_run_scatter(nxs_call *call, nxs_function combiner) {
  const nxs_move_kernels *moves = call->isa->moves;
  nxs_type type = call->operand[0].type;
  move_windows(call, combiner == NXS_ADD ? moves->add[type] : moves->copy[type], false);
}
