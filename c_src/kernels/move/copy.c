#include "kernels/move/copy.h"

#include <string.h>

#include "kernels/move/runs.h"

enum {
  /* The side of the squares in which a transposing copy proceeds. */
  SQUARE = 32,
  /* The elements at a time where one side is shorter than that. */
  NARROW_BLOCK = 4096,
  /* A large one takes long runs on both sides, and turns them round in scratch. */
  LARGE = 1 << 16,
  SCRATCH_ROW_BYTES = 1024,
  SCRATCH_ROWS = 256,
  SCRATCH_PITCH = SCRATCH_ROW_BYTES + NXS_ALIGNMENT,
  /* The most elements that are moved at a time. */
  PIECE = 1 << 20,
  /* Pixels of up to so many bytes are transposed like single elements. */
  PIXEL_BYTES = 32,
};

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

/* Whether the one loop left fills the gaps between the target's short rows, as for repeats along
 * them. It then goes round within each block of rows, so that the target is passed over once. */
static bool is_interleaved(const nxs_window *w) {
  const int64_t *stride = w->call->operand->stride;
  return w->blocks.count == 1 && w->columns <= SQUARE &&
         nxs_abs(stride[w->blocks.loop[0]]) < nxs_abs(stride[w->row_loop]);
}

void nxs_window_prepare(nxs_window *w, const nxs_call *call, unsigned loops, nxs_move_fn *move,
                        bool has_scratch) {
  const nxs_operand *from = &call->operand[1];
  w->call = call;
  w->move = move;
  w->column_loop = take_densest(&loops, &call->operand[0]);
  w->row_loop = take_densest(&loops, from);
  w->rows = w->row_loop < 0 ? 1 : call->extent[w->row_loop];
  w->columns = w->column_loop < 0 ? 1 : call->extent[w->column_loop];
  w->blocks.count = 0;
  for (int loop = 0; loops >> loop; loop++)
    if (loops >> loop & 1) nxs_iterator_add(&w->blocks, loop, 1);

  int64_t down = nxs_abs(stride_of(from, w->row_loop));
  bool transposes = down != 0 && down < nxs_abs(stride_of(from, w->column_loop));
  bool long_rows = stride_of(call->operand, w->column_loop) == 1 &&
                   w->columns * nxs_width(from->type) >= SCRATCH_ROW_BYTES / 4;
  bool has_squares = nxs_width(from->type) <= 8;
  w->transposes =
      transposes && has_squares && long_rows && has_scratch && w->rows * w->columns >= LARGE;
  w->non_temporal = call->operand->non_temporal && long_rows &&
                    (w->transposes || stride_of(from, w->column_loop) == 1);
  if (w->transposes) {
    w->rows = SCRATCH_ROWS;
    w->columns = SCRATCH_ROW_BYTES / nxs_width(from->type);
  } else if (transposes) {
    int64_t short_side = nxs_min(SQUARE, nxs_min(w->rows, w->columns));
    w->rows = w->columns = short_side < SQUARE ? NARROW_BLOCK / short_side : SQUARE;
  } else if (is_interleaved(w)) {
    w->rows = nxs_max(SQUARE, NARROW_BLOCK / nxs_abs(call->operand->stride[w->row_loop]));
    w->blocks = (nxs_index_iterator){2, {w->row_loop, w->blocks.loop[0]}, {w->rows, 1}};
    return;
  } else if (w->rows * w->columns > PIECE) {
    w->columns = nxs_min(w->columns, PIECE);
    w->rows = PIECE / w->columns;
  } else {
    return;
  }
  if (w->row_loop >= 0) nxs_iterator_add(&w->blocks, w->row_loop, w->rows);
  nxs_iterator_add(&w->blocks, w->column_loop, w->columns);
}

static int64_t left(const nxs_window *w, int loop, int64_t block, const int64_t *index) {
  return loop < 0 ? 1 : nxs_min(block, w->call->extent[loop] - index[loop]);
}

static void move_block(const nxs_window *w, const nxs_matrix_view *to, nxs_matrix_view *from,
                       int64_t rows, int64_t columns) {
  int64_t width = nxs_width(w->call->operand->type);
  if (w->transposes) {
    nxs_matrix_view transposed = {w->call->scratch, SCRATCH_PITCH / width, 1};
    w->move(&transposed, from, rows, columns);
    *from = transposed;
  }
  if (!w->non_temporal || from->column != 1) {
    w->move(to, from, rows, columns);
    return;
  }
  for (int64_t r = 0; r < rows; r++)
    w->call->isa->moves->copy_non_temporal(to->data + r * to->row * width,
                                           from->data + r * from->row * width, columns * width);
}

static nxs_matrix_view plane_at(const nxs_window *w, const nxs_operand *o, char *start,
                                const int64_t *index) {
  int64_t offset = 0;
  for (int i = 0; i < w->blocks.count; i++)
    offset += index[w->blocks.loop[i]] * o->stride[w->blocks.loop[i]];
  return (nxs_matrix_view){start + offset * nxs_width(o->type), stride_of(o, w->row_loop),
                           stride_of(o, w->column_loop)};
}

void nxs_window_move(const nxs_window *w, char *to, char *from, bool repeats) {
  const nxs_operand *operand = w->call->operand;
  int64_t index[NXS_MAX_LOOPS], rows, columns;
  memset(index, 0, (size_t)w->call->rank * sizeof *index);
  do {
    nxs_matrix_view target = plane_at(w, &operand[0], to, index);
    nxs_matrix_view source =
        repeats ? (nxs_matrix_view){from, 0, 0} : plane_at(w, &operand[1], from, index);
    rows = left(w, w->row_loop, w->rows, index);
    columns = left(w, w->column_loop, w->columns, index);
    move_block(w, &target, &source, rows, columns);
  } while (nxs_may_continue(w->call->preemption, rows * columns) &&
           nxs_iterator_next(&w->blocks, w->call->extent, index));
}

int64_t nxs_copy_scratch(double volume) {
  return volume >= LARGE ? (int64_t)SCRATCH_ROWS * SCRATCH_PITCH : 0;
}

/* The views' steps count bytes. */
NXS_INLINE void copy_pixels(nxs_matrix_view to, nxs_matrix_view from, int64_t rows, int64_t columns,
                            int64_t bytes, int64_t width) {
  for (int64_t r = 0; r < rows; r++, to.data += to.row, from.data += from.row) {
    NXS_UNROLL_BY_4 for (int64_t c = 0; c < columns; c++)
        nxs_copy_short_run(to.data + c * to.column, from.data + c * from.column, bytes, width);
  }
}

static nxs_matrix_view pixels_at(const nxs_call *call, const nxs_operand *o, const int64_t *index,
                                 int row_loop, int column_loop) {
  int64_t width = nxs_width(o->type);
  return (nxs_matrix_view){nxs_address_at(call, o, index), o->stride[row_loop] * width,
                           o->stride[column_loop] * width};
}

/* Returns whether the copy transposes short runs that are dense on both sides, and is done. */
static bool transpose_pixels(const nxs_call *call) {
  const nxs_operand *to = &call->operand[0], *from = &call->operand[1];
  if (call->rank < 3) return false;
  unsigned loops = (1U << call->rank) - 1;
  int channel_loop = take_densest(&loops, to), column_loop = take_densest(&loops, to);
  int row_loop = take_densest(&loops, from);
  int64_t bytes = call->extent[channel_loop] * nxs_width(to->type);
  int64_t down = nxs_abs(from->stride[row_loop]);
  if (to->stride[channel_loop] != 1 || from->stride[channel_loop] != 1 || bytes < 2 ||
      bytes > PIXEL_BYTES || down == 0 || down >= nxs_abs(from->stride[column_loop]) ||
      call->extent[row_loop] * call->extent[column_loop] < SQUARE)
    return false;

  nxs_index_iterator squares = {0};
  for (int loop = 0; loops >> loop; loop++)
    if (loops >> loop & 1) nxs_iterator_add(&squares, loop, 1);
  nxs_iterator_add(&squares, row_loop, SQUARE);
  nxs_iterator_add(&squares, column_loop, SQUARE);
  int64_t index[NXS_MAX_LOOPS] = {0}, rows, columns;
  do {
    rows = nxs_min(SQUARE, call->extent[row_loop] - index[row_loop]);
    columns = nxs_min(SQUARE, call->extent[column_loop] - index[column_loop]);
    nxs_matrix_view target = pixels_at(call, to, index, row_loop, column_loop);
    nxs_matrix_view source = pixels_at(call, from, index, row_loop, column_loop);
    NXS_FOR_RUN_WIDTH(bytes, PIXEL_BYTES / 2,
                      copy_pixels(target, source, rows, columns, bytes, width));
  } while (nxs_may_continue(call->preemption, rows * columns) &&
           nxs_iterator_next(&squares, call->extent, index));
  return true;
}

void nxs_run_copy(nxs_call *call) {
  /* An output that took the place of a donated input already holds it. */
  const nxs_operand *to = &call->operand[0], *from = &call->operand[1];
  if (to->base == from->base && to->offset == from->offset &&
      memcmp(to->stride, from->stride, (size_t)call->rank * sizeof *to->stride) == 0)
    return;
  nxs_call_simplify(call);
  if (transpose_pixels(call)) return;
  nxs_window w;
  nxs_window_prepare(&w, call, (1U << call->rank) - 1, call->isa->moves->copy[to->type], true);
  nxs_window_move(&w, nxs_address(to, to->offset), nxs_address(from, from->offset), false);
}
