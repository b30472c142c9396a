/* Walks the two inner loops in chunks of rows and columns. Stages only see dense lanes, so for each
 * chunk an operand is used in place, repeated from one block, or copied through a staging area. */
#include "kernels/loop.h"

#include <string.h>

#include "kernels/elements.h"

enum {
  CHUNK = 1024,
  /* Rows up to this long are worked on several at a time. */
  SHORT_ROW = CHUNK / 4,
  /* A transposed operand is read in squares, so that whole cache lines are used. */
  TRANSPOSED_COLUMNS = 64,
};

typedef enum { IN_PLACE, REPEATED, STAGED } route;

typedef struct {
  char *staging;
  nxs_plane plane;
  route route;
  /* What `staging` holds, so that a bias or a constant is staged once. */
  const char *staged_from;
  int64_t staged_rows, staged_columns;
} channel;

typedef struct {
  const nxs_call *call;
  const nxs_loop_kernel *kernel;
  int row_loop, column_loop;
  /* Operand 0 has no channel when it takes a reduction. */
  int first_channel;
  int64_t lanes;
  char *totals;
  int64_t index[NXS_MAX_LOOPS];
  channel channel[NXS_MAX_OPERANDS];
  nxs_port port[NXS_MAX_OPERANDS + NXS_MAX_SLOTS];
} walk;

int64_t nxs_loop_chunk(double volume) {
  return volume < CHUNK ? nxs_round_up((int64_t)volume, NXS_ALIGNMENT) : CHUNK;
}

/* The spare block takes what a stage touches past the last lane. */
static int64_t staging_bytes(const nxs_loop_kernel *kernel, const nxs_isa *isa) {
  return kernel->chunk * kernel->lane_bytes + isa->stages->block_bytes;
}

int64_t nxs_loop_scratch(const nxs_loop_kernel *kernel, const nxs_isa *isa, int operand_count) {
  return operand_count * staging_bytes(kernel, isa) +
         (int64_t)kernel->slot_count * isa->stages->block_bytes +
         (kernel->fold ? kernel->chunk * NXS_TOTAL_BYTES : 0);
}

static void lay_out_scratch(walk *w) {
  const nxs_call *call = w->call;
  char *next = call->scratch;
  for (int i = 0; i < call->operand_count; i++) {
    w->channel[i] = (channel){.staging = next};
    next += staging_bytes(w->kernel, call->isa);
  }
  for (int slot = 0; slot < w->kernel->slot_count; slot++) {
    w->port[call->operand_count + slot] = (nxs_port){next, 0};
    next += call->isa->stages->block_bytes;
  }
  w->totals = next;
}

static int64_t block_extent(const walk *w, int loop, int64_t block) {
  return nxs_min(block, w->call->extent[loop] - w->index[loop]);
}

static nxs_plane plane_of(const walk *w, const nxs_operand *operand) {
  return (nxs_plane){nxs_address_at(w->call, operand, w->index), operand->stride[w->row_loop],
                     operand->stride[w->column_loop]};
}

static void stage_counter(const walk *w, const nxs_operand *counter, char *to, int64_t rows,
                          int64_t columns) {
  int64_t first = nxs_offset_at(w->call, counter, w->index);
  int64_t step = counter->stride[w->column_loop];
  for (int64_t r = 0; r < rows; r++, first += counter->stride[w->row_loop]) {
    if (counter->type == NXS_S32) {
      for (int64_t c = 0; c < columns; c++)
        ((s32 *)to)[r * columns + c] = (s32)(first + c * step);
    } else {
      for (int64_t c = 0; c < columns; c++)
        ((s64 *)to)[r * columns + c] = first + c * step;
    }
  }
}

static void stage_input(const walk *w, channel *ch, nxs_type type, int64_t rows, int64_t columns) {
  if (ch->staged_from == ch->plane.data && ch->staged_rows == rows && ch->staged_columns == columns)
    return;
  nxs_plane from = ch->plane;
  if (ch->route == REPEATED) from.column = 0;
  w->call->isa->moves->to_lanes[type]((nxs_plane){ch->staging, columns, 1}, from, rows, columns);
  ch->staged_from = ch->plane.data;
  ch->staged_rows = rows;
  ch->staged_columns = columns;
}

static route route_of(const walk *w, const nxs_operand *operand, nxs_plane plane, int64_t rows,
                      int64_t columns) {
  /* Stages touch whole blocks, which would overrun an operand with narrower lanes. */
  if (nxs_width(operand->type) == w->kernel->lane_bytes && plane.column == 1 &&
      (rows == 1 || plane.row == columns))
    return IN_PLACE;
  if (!operand->writes && w->kernel->stages && plane.column == 0 && (rows == 1 || plane.row == 0))
    return REPEATED;
  return STAGED;
}

static void open_channel(walk *w, int i, int64_t rows, int64_t columns) {
  const nxs_operand *operand = &w->call->operand[i];
  channel *ch = &w->channel[i];
  w->port[i] = (nxs_port){ch->staging, (size_t)nxs_width(nxs_lane_type(operand->type))};
  if (!operand->base) {
    ch->route = STAGED;
    stage_counter(w, operand, ch->staging, rows, columns);
    return;
  }

  ch->plane = plane_of(w, operand);
  ch->route = route_of(w, operand, ch->plane, rows, columns);
  if (ch->route == IN_PLACE) {
    w->port[i].data = ch->plane.data;
  } else if (ch->route == REPEATED) {
    stage_input(w, ch, operand->type, 1, w->lanes);
    w->port[i].step = 0;
  } else if (!operand->writes) {
    stage_input(w, ch, operand->type, rows, columns);
  }
}

/* Runs the last, partial block through the staging areas, where overrunning is harmless. */
static void run_tail(walk *w, int64_t done, int64_t count) {
  const nxs_call *call = w->call;
  size_t bytes = (size_t)(count * w->kernel->lane_bytes);
  for (int i = 0; i < call->operand_count; i++) {
    channel *ch = &w->channel[i];
    w->port[i].data += (size_t)done * w->port[i].step;
    if (ch->route != IN_PLACE) continue;
    if (!call->operand[i].writes) memcpy(ch->staging, w->port[i].data, bytes);
    ch->staged_from = NULL;
    w->port[i].data = ch->staging;
  }

  call->isa->stages->run(w->kernel->stages, w->port, (size_t)count, (size_t)w->lanes);

  for (int i = 0; i < call->operand_count; i++) {
    const channel *ch = &w->channel[i];
    if (ch->route == IN_PLACE && call->operand[i].writes)
      memcpy(ch->plane.data + done * w->kernel->lane_bytes, ch->staging, bytes);
  }
}

static void run_stages(walk *w, int64_t rows, int64_t columns) {
  const nxs_call *call = w->call;
  if (w->kernel->fold) {
    w->channel[0].route = STAGED;
    w->port[0] = (nxs_port){w->channel[0].staging, (size_t)nxs_width(call->operand[0].type)};
  }

  int64_t count = rows * columns, tail = count & (w->lanes - 1);
  call->isa->stages->run(w->kernel->stages, w->port, (size_t)(count - tail), (size_t)w->lanes);
  if (tail) run_tail(w, count - tail, tail);

  for (int i = w->first_channel; i < call->operand_count; i++) {
    const channel *ch = &w->channel[i];
    if (ch->route == STAGED && call->operand[i].writes)
      call->isa->moves->from_lanes[call->operand[i].type](
          ch->plane, (nxs_plane){ch->staging, columns, 1}, rows, columns);
  }
}

static void fold_chunk(const walk *w, int64_t rows, int64_t columns) {
  const nxs_fold *fold = w->kernel->fold;
  const char *values = w->kernel->stages ? w->channel[0].staging : w->port[1].data;
  bool by_row = w->call->role[w->column_loop] == NXS_REDUCED;
  if (by_row == (w->call->role[w->row_loop] == NXS_REDUCED)) {
    columns *= rows;
    rows = 1;
  }
  (by_row ? fold->rows : fold->columns)(w->totals, values, rows, columns);
}

static void run_chunk(walk *w, int64_t rows, int64_t columns) {
  for (int i = w->first_channel; i < w->call->operand_count; i++)
    open_channel(w, i, rows, columns);
  if (w->kernel->stages) run_stages(w, rows, columns);
  if (w->kernel->fold) fold_chunk(w, rows, columns);
}

static void choose_chunk(const walk *w, int64_t *rows, int64_t *columns) {
  const nxs_call *call = w->call;
  *columns = nxs_max(1, nxs_min(call->extent[w->column_loop], w->kernel->chunk));
  for (int i = w->first_channel; i < call->operand_count; i++) {
    const int64_t *stride = call->operand[i].stride;
    if (nxs_abs(stride[w->column_loop]) > 1 && nxs_abs(stride[w->row_loop]) == 1)
      *columns = nxs_min(*columns, TRANSPOSED_COLUMNS);
  }
  *rows = *columns <= SHORT_ROW ? w->kernel->chunk / *columns : 1;
}

void nxs_run_loop(nxs_call *call, const nxs_loop_kernel *kernel) {
  nxs_call_simplify(call);
  nxs_call_widen(call, 2);

  walk w;
  w.call = call;
  w.kernel = kernel;
  w.row_loop = call->rank - 2;
  w.column_loop = call->rank - 1;
  w.first_channel = kernel->fold ? 1 : 0;
  w.lanes = call->isa->stages->block_bytes / kernel->lane_bytes;
  memset(w.index, 0, sizeof w.index);
  lay_out_scratch(&w);

  int64_t rows, columns;
  choose_chunk(&w, &rows, &columns);
  nxs_odometer kept, reduced;
  kept.count = reduced.count = 0;
  bool empty = false;
  for (int loop = 0; loop < call->rank; loop++) {
    int64_t step = loop == w.column_loop ? columns : loop == w.row_loop ? rows : 1;
    nxs_odometer_add(call->role[loop] == NXS_REDUCED ? &reduced : &kept, loop, step);
    empty |= call->extent[loop] == 0;
  }

  do {
    int64_t total_rows =
        call->role[w.row_loop] == NXS_REDUCED ? 1 : block_extent(&w, w.row_loop, rows);
    int64_t total_columns =
        call->role[w.column_loop] == NXS_REDUCED ? 1 : block_extent(&w, w.column_loop, columns);
    if (kernel->fold) kernel->fold->start(w.totals, total_rows * total_columns);
    for (bool more = !empty; more; more = nxs_odometer_next(&reduced, call->extent, w.index))
      run_chunk(&w, block_extent(&w, w.row_loop, rows), block_extent(&w, w.column_loop, columns));
    if (kernel->fold)
      kernel->fold->finish(plane_of(&w, &call->operand[0]), w.totals, total_rows, total_columns);
  } while (nxs_odometer_next(&kept, call->extent, w.index));
}
