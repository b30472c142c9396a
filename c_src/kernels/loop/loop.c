/* Walks the two inner loops in chunks of rows and columns. Interpreter ops only see dense lanes, so
 * for each chunk an operand is used in place, repeated from one block, or copied through a staging
 * area. JIT code does the same, but widens narrow types, steps from row to row and repeats an
 * element by itself. It takes a chunk of short rows as one long row. */
#include "kernels/loop/loop.h"

#include <string.h>

#include "kernels/elements.h"
#include "kernels/loop/lookup.h"

#define NOTHING_STAGED INT64_MIN

enum {
  /* Of interpreter ops. JIT code has no slots in the cache, and takes twice as much. */
  CHUNK = 1024,
  /* A reduction that reads its operand in place takes more at a time. */
  DIRECT_CHUNK = NXS_SUMMED_ROW,
  DIRECT_ROWS = 128,
  /* Rows up to this long are worked on several at a time. */
  SHORT_ROW = CHUNK / 4,
  /* A transposed operand is read in squares, so that whole cache lines are used. */
  TRANSPOSED_COLUMNS = 64,
  /* Up to this many are the channels of pixels or points, and are all taken at once. */
  FEW_ROWS = 4,
  INTERLEAVED_COLUMNS = 256,
  WIDEST_LANES = NXS_WIDEST_VECTOR / 4,
};

/* A counter that JIT code repeats along each row needs only one element for it. For a table of
 * single elements, the interpreter ops get a count of its offsets. They do not read the indices of
 * rows. */
typedef enum { IN_PLACE, REPEATED, STAGED, COUNTED, COUNTED_BY_ROW, REDUCED, UNREAD } route;

typedef struct {
  const nxs_operand *operand;
  int width;
  route route;
  char *staging;
  /* Where the current chunk starts, and what `staging` holds, so that a bias is staged once. */
  char *data;
  int64_t staged_from;
  /* For a table, what its slot holds. */
  nxs_table *table;
} channel;

typedef struct {
  nxs_frame frame;
  const nxs_call *call;
  const nxs_loop_kernel *kernel;
  /* NULL when the interpreter ops run. */
  const nxs_code *code;
  int row_loop, column_loop;
  int64_t lanes;
  /* NULL if the result is written without them. */
  char *accumulators;
  int64_t index[NXS_MAX_LOOPS];
  /* The shape of the current chunk, which decides the routes. */
  int64_t rows, columns;
  bool has_short_rows;
  /* The channels that move from chunk to chunk. */
  int moving_count;
  uint8_t moving[NXS_MAX_OPERANDS];
  channel channel[NXS_MAX_OPERANDS];
  nxs_interpreter_operand operand[NXS_MAX_OPERANDS + NXS_MAX_SLOTS];
} traversal;

int64_t nxs_loop_chunk(double volume, bool has_ops) {
  int64_t most = has_ops ? 2 * CHUNK : DIRECT_CHUNK;
  return volume < (double)most ? nxs_round_up((int64_t)volume, NXS_ALIGNMENT) : most;
}

/* The spare block takes what an interpreter op touches past the last lane. */
static int64_t staging_bytes(const nxs_loop_kernel *kernel, const nxs_isa *isa) {
  return kernel->chunk * kernel->lane_bytes + isa->interpreter->block_bytes;
}

int64_t nxs_loop_scratch(const nxs_loop_kernel *kernel, const nxs_isa *isa, int operand_count) {
  return operand_count * staging_bytes(kernel, isa) +
         (int64_t)kernel->slot_count * isa->interpreter->block_bytes +
         (kernel->reduction ? kernel->chunk * NXS_ACCUMULATOR_BYTES : 0);
}

static void lay_out_scratch(traversal *w) {
  const nxs_call *call = w->call;
  char *next = call->scratch;
  for (int i = 0; i < call->operand_count; i++) {
    w->channel[i].operand = &call->operand[i];
    w->channel[i].width = nxs_width(call->operand[i].type);
    w->channel[i].staging = next;
    next += staging_bytes(w->kernel, call->isa);
  }
  for (int i = 0, slot = 0; i < call->operand_count; i++) {
    bool has_slot = call->operand[i].places && !call->operand[i].picks_rows;
    w->channel[i].table =
        has_slot
            ? (nxs_table *)(next + (size_t)slot++ * (size_t)call->isa->interpreter->block_bytes)
            : NULL;
  }
  for (int slot = 0; slot < w->kernel->slot_count; slot++) {
    w->operand[call->operand_count + slot] = (nxs_interpreter_operand){.data = next};
    next += call->isa->interpreter->block_bytes;
  }
  w->accumulators = w->kernel->reduction ? next : NULL;
}

static nxs_matrix_view plane_at(const traversal *w, const nxs_operand *operand, char *data) {
  return (nxs_matrix_view){data, operand->stride[w->row_loop], operand->stride[w->column_loop]};
}

/* A reduction that reads its operand itself can step from row to row, if it combines along either
 * loop.
 */
static bool takes_any_rows(const traversal *w) {
  const nxs_role *role = w->call->role;
  return !w->kernel->ops && role[w->row_loop] != role[w->column_loop];
}

static route route_of(const traversal *w, int i, int64_t rows, int64_t columns) {
  const nxs_operand *operand = &w->call->operand[i];
  int64_t down = operand->stride[w->row_loop], across = operand->stride[w->column_loop];
  if (i == 0 && w->accumulators) return REDUCED;
  if (!operand->base) return w->code && w->code->repeats[i] ? COUNTED_BY_ROW : COUNTED;
  if (operand->picks_rows) return w->code && w->code->lookups[i].finds_rows ? IN_PLACE : STAGED;
  if (operand->places) return w->code ? IN_PLACE : COUNTED;
  if (i > 0 && operand[-1].picks_rows) return w->code ? IN_PLACE : UNREAD;
  /* A chunk that is in doubt must be able to start again. */
  if (w->code && w->code->doubts && w->code->overwrites[i]) return STAGED;
  bool is_dense = across == 1 && (!w->has_short_rows || down == columns);
  if (w->code) return nxs_code_gathers(w->code, i) || is_dense ? IN_PLACE : STAGED;
  /* Interpreter ops touch whole blocks, which would overrun an operand with narrower lanes. */
  if (nxs_width(operand->type) == w->kernel->lane_bytes && across == 1 &&
      (rows == 1 || down == columns || takes_any_rows(w)))
    return IN_PLACE;
  if (!operand->writes && w->kernel->ops && across == 0 && (rows == 1 || down == 0))
    return REPEATED;
  return STAGED;
}

static bool stages_columns(route route) {
  return route != IN_PLACE && route != REPEATED && route != COUNTED_BY_ROW && route != UNREAD;
}

/* Whether each row of a chunk takes its own room in the channel's staging area. */
static bool stages_each_row(const traversal *w, const nxs_operand *operand, route route) {
  if (route == REDUCED) return !w->code || !w->code->reduction;
  return stages_columns(route) && (!w->code || w->has_short_rows || operand->writes ||
                                   operand->picks_rows || operand->stride[w->row_loop] != 0);
}

static int64_t staged_rows(const traversal *w, const channel *ch) {
  return stages_each_row(w, ch->operand, ch->route) ? w->rows : 1;
}

/* Runs a few lanes over, into the next row or the spare block. */
static void count_in_vectors(u32 *to, u32 first, u32 step, int64_t count) {
  typedef u32 four __attribute__((vector_size(16), aligned(4)));
  four next = first + step * (four){0, 1, 2, 3};
  for (int64_t c = 0; c < count; c += 8, next += 8 * step) {
    *(four *)(to + c) = next;
    *(four *)(to + c + 4) = next + 4 * step;
  }
}

static void stage_counter(const traversal *w, const channel *ch, int64_t first) {
  bool by_row = ch->route == COUNTED_BY_ROW;
  int64_t columns = !by_row ? w->columns : w->has_short_rows ? 1 : w->rows;
  int64_t step = ch->operand->stride[by_row ? w->row_loop : w->column_loop];
  for (int64_t r = 0, rows = staged_rows(w, ch); r < rows;
       r++, first += ch->operand->stride[w->row_loop]) {
    if (ch->operand->type == NXS_S32 || ch->table) {
      count_in_vectors((u32 *)ch->staging + r * columns, (u32)first, (u32)step, columns);
    } else {
      for (int64_t c = 0; c < columns; c++)
        ((s64 *)ch->staging)[r * columns + c] = first + c * step;
    }
  }
}

static void stage_input(const traversal *w, channel *ch) {
  bool one_block = ch->route == REPEATED;
  nxs_matrix_view from = plane_at(w, ch->operand, ch->data);
  const nxs_move_kernels *moves = w->call->isa->moves;
  (w->code ? moves->copy : moves->to_lanes)[ch->operand->type](
      &(nxs_matrix_view){ch->staging, w->columns, 1}, &from, staged_rows(w, ch),
      one_block ? w->lanes : w->columns);
}

/* Narrow elements become lanes by way of the indices' staging area, which is free. */
static void stage_rows(const traversal *w, int i) {
  const channel *ch = &w->channel[i];
  bool widens = !w->code && nxs_is_narrow(ch->operand->type);
  nxs_gather_rows(w->call, i, w->index, ch[widens].staging, w->rows, w->columns);
  if (widens)
    w->call->isa->moves->to_lanes[ch->operand->type](&(nxs_matrix_view){ch->staging, 0, 1},
                                                     &(nxs_matrix_view){ch[1].staging, 0, 1}, 1,
                                                     w->rows * w->columns);
}

/* Points a channel's operand at the current chunk. */
static inline void advance(traversal *w, int i) {
  channel *ch = &w->channel[i];
  w->operand[i].data = ch->staging;
  if (ch->route == REDUCED || ch->route == UNREAD) return;

  int64_t offset = nxs_offset_at(w->call, ch->operand, w->index);
  if (ch->operand->base) ch->data = ch->operand->base + offset * ch->width;
  if (ch->route == IN_PLACE) {
    w->operand[i].data = ch->data;
    /* A line that also got a plain store would be written twice, and read in between. */
    w->operand[i].non_temporal =
        ch->operand->non_temporal &&
        ((uintptr_t)ch->data | (uintptr_t)(w->rows * w->columns * ch->width)) % NXS_ALIGNMENT == 0;
  } else if (ch->operand->picks_rows) {
    stage_rows(w, i);
  } else if (ch->table) {
    *ch->table = (nxs_table){ch->operand, w->call->isa, offset};
    if (ch->staged_from == NOTHING_STAGED) stage_counter(w, ch, 0);
    ch->staged_from = offset;
  } else if (!ch->operand->writes && ch->staged_from != offset) {
    ch->staged_from = offset;
    if (!ch->operand->base) stage_counter(w, ch, offset);
    if (ch->operand->base) stage_input(w, ch);
  }
}

static bool is_constant(const traversal *w, const channel *ch) {
  for (int loop = 0; loop < w->call->rank; loop++)
    if (ch->operand->stride[loop] != 0) return false;
  return ch->route == REPEATED || (ch->route == IN_PLACE && !ch->operand->writes);
}

static void choose_routes(traversal *w, int64_t rows, int64_t columns) {
  w->rows = rows;
  w->columns = columns;
  w->moving_count = 0;
  int64_t joined = w->code && w->code->channels ? rows : rows * columns;
  if (w->code) nxs_code_set_columns(&w->frame.row, w->code, w->has_short_rows ? joined : columns);
  for (int i = 0; i < w->call->operand_count; i++) {
    channel *ch = &w->channel[i];
    ch->route = route_of(w, i, rows, columns);
    ch->staged_from = NOTHING_STAGED;
    w->operand[i].non_temporal = false;
    w->operand[i].step = ch->route == REPEATED ? 0 : ch->table ? 4 : (size_t)nxs_max(4, ch->width);
    if (is_constant(w, ch)) {
      advance(w, i);
    } else {
      w->moving[w->moving_count++] = (uint8_t)i;
    }
  }
}

/* Runs the last, partial block through the staging areas, where overrunning is harmless. */
static void run_tail(traversal *w, int64_t done, int64_t count) {
  size_t bytes = (size_t)(count * w->kernel->lane_bytes);
  for (int m = 0; m < w->moving_count; m++) {
    const channel *ch = &w->channel[w->moving[m]];
    nxs_interpreter_operand *operand = &w->operand[w->moving[m]];
    operand->data += (size_t)done * operand->step;
    if (ch->route != IN_PLACE) continue;
    if (!ch->operand->writes) memcpy(ch->staging, operand->data, bytes);
    operand->data = ch->staging;
    operand->non_temporal = false;
  }

  w->call->isa->interpreter->run(w->kernel->ops, w->operand, (size_t)count, (size_t)w->lanes, NULL);

  for (int m = 0; m < w->moving_count; m++) {
    const channel *ch = &w->channel[w->moving[m]];
    if (ch->route == IN_PLACE && ch->operand->writes)
      memcpy(ch->data + done * w->kernel->lane_bytes, ch->staging, bytes);
  }
}

static void interpret(traversal *w) {
  const nxs_isa *isa = w->call->isa;
  int64_t count = w->rows * w->columns, tail = count & (w->lanes - 1);
  isa->interpreter->run(w->kernel->ops, w->operand, (size_t)(count - tail), (size_t)w->lanes,
                        w->call->ahead);
  if (tail) run_tail(w, count - tail, tail);
}

static bool run_code(traversal *w) {
  bool stages_results = false;
  for (int i = 0; i < w->call->operand_count; i++) {
    const channel *ch = &w->channel[i];
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): no chunk is empty
    int64_t step = ch->route == IN_PLACE ? ch->operand->stride[w->row_loop]
                   : stages_each_row(w, ch->operand, ch->route)
                       ? w->columns
                       : ch->route == REDUCED || ch->route == COUNTED_BY_ROW;
    w->frame.operand[i] =
        (nxs_cursor){w->operand[i].data, w->has_short_rows ? 0 : ch->width * step};
    stages_results |= ch->route == STAGED && ch->operand->non_temporal;
  }
  return nxs_run_code(w->code, &w->frame, w->call, w->has_short_rows ? 1 : w->rows, stages_results);
}

static void store_staged(const traversal *w) {
  const nxs_isa *isa = w->call->isa;
  for (int m = 0; m < w->moving_count; m++) {
    const channel *ch = &w->channel[w->moving[m]];
    if (ch->route != STAGED || !ch->operand->writes) continue;
    nxs_matrix_view to = plane_at(w, ch->operand, ch->data);
    (w->code ? isa->moves->copy : isa->moves->from_lanes)[ch->operand->type](
        &to, &(nxs_matrix_view){ch->staging, w->columns, 1}, w->rows, w->columns);
  }
}

static void reduce_chunk(const traversal *w) {
  const nxs_reduction_kernel *reduction = w->kernel->reduction;
  nxs_matrix_view values = {w->channel[0].staging, w->columns, 1};
  if (!w->kernel->ops) {
    // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): a reduction has two operands
    values.data = w->operand[1].data;
    if (w->channel[1].route == IN_PLACE) values.row = w->call->operand[1].stride[w->row_loop];
  }
  bool by_row = w->call->role[w->column_loop] == NXS_REDUCED;
  bool one_line = by_row == (w->call->role[w->row_loop] == NXS_REDUCED);
  (by_row ? reduction->rows : reduction->columns)(w->accumulators, &values, one_line ? 1 : w->rows,
                                                  one_line ? w->rows * w->columns : w->columns);
}

/* Takes in what the code has reduced. */
static void reduce_accumulators(const traversal *w) {
  bool one_line = w->call->role[w->row_loop] == w->call->role[w->column_loop];
  const nxs_reduction_kernel *reduction = w->kernel->reduction;
  (one_line ? reduction->rows : reduction->columns)(w->accumulators,
                                                    &(nxs_matrix_view){w->channel[0].staging, 0, 1},
                                                    1, w->code->goes_down ? w->columns : w->rows);
}

static bool run_chunk(traversal *w, int64_t rows, int64_t columns) {
  if (rows != w->rows || columns != w->columns) choose_routes(w, rows, columns);
  for (int m = 0; m < w->moving_count; m++)
    advance(w, w->moving[m]);
  if (w->code && !run_code(w)) return false;
  if (!w->code && w->kernel->ops) interpret(w);
  store_staged(w);
  if (w->accumulators) (w->code && w->code->reduction ? reduce_accumulators : reduce_chunk)(w);
  return true;
}

/* Interpreter ops stage whole lanes, and JIT code elements as they are stored. */
static int64_t room_for(const traversal *w, const nxs_operand *operand) {
  const nxs_loop_kernel *kernel = w->kernel;
  if (!w->code) return kernel->ops ? nxs_min(CHUNK, kernel->chunk) : kernel->chunk;
  return kernel->reduction ? kernel->chunk
                           : kernel->chunk * kernel->lane_bytes / nxs_width(operand->type);
}

/* Leaves a map's chunk to the interpreter ops, which take less at a time. */
static void interpret_instead(traversal *w, int64_t rows, int64_t columns) {
  const nxs_code *code = w->code;
  int64_t *row = &w->index[w->row_loop], *column = &w->index[w->column_loop];
  int64_t first_row = *row, first_column = *column;
  w->code = NULL;
  w->rows = 0;
  int64_t room = room_for(w, w->call->operand), height = nxs_max(1, room / columns);
  for (int64_t r = 0; r < rows; r += height)
    for (int64_t c = 0; c < columns; c += room) {
      *row = first_row + r;
      *column = first_column + c;
      run_chunk(w, nxs_min(height, rows - r), nxs_min(room, columns - c));
    }
  *row = first_row;
  *column = first_column;
  w->code = code;
  w->rows = 0;
}

/* How many of a chunk's pixels, which run along `loop`, the code can take. */
static int64_t pixels_for_code(const traversal *w, int loop, int64_t rows, int64_t columns) {
  int64_t extent[NXS_MAX_LOOPS];
  for (int outer = 0; outer < w->row_loop; outer++)
    extent[outer] = 1;
  extent[w->row_loop] = rows;
  extent[w->column_loop] = columns;
  int64_t pixels = extent[loop];
  if (nxs_code_overruns(w->code, w->call, w->index, extent)) pixels -= NXS_WIDEST_VECTOR;
  return pixels < (w->has_short_rows ? NXS_WIDEST_VECTOR / 2 : 0) ? 0 : pixels;
}

/* Runs a chunk, with the interpreter ops for what a map's code leaves. Returns false if a
 * reduction's code gave up. */
static bool complete_chunk(traversal *w, int64_t rows, int64_t columns) {
  bool by_rows = w->has_short_rows;
  int loop = by_rows ? w->row_loop : w->column_loop;
  int64_t all = by_rows ? rows : columns;
  int64_t done = w->code && w->code->channels ? pixels_for_code(w, loop, rows, columns) : all;
  if (done && !run_chunk(w, by_rows ? done : rows, by_rows ? columns : done)) done = 0;
  if (done == all || w->kernel->reduction) return done == all;
  w->index[loop] += done;
  interpret_instead(w, by_rows ? all - done : rows, by_rows ? columns : all - done);
  w->index[loop] -= done;
  return true;
}

static void choose_chunk(const traversal *w, int64_t *rows, int64_t *columns) {
  int64_t length = nxs_max(1, w->call->extent[w->column_loop]), room = NXS_PREEMPTION_INTERVAL;
  bool stages_rows = false, transposes = false, interleaved = false,
       goes_down = w->code && w->code->goes_down;
  for (int i = 0; i < w->call->operand_count; i++) {
    const nxs_operand *operand = &w->call->operand[i];
    route route = route_of(w, i, 1, length);
    if (route == REDUCED && w->code && w->code->reduction && !goes_down) {
      room = nxs_min(room, DIRECT_CHUNK);
    } else if (stages_columns(route)) {
      room = nxs_min(room, room_for(w, operand));
    }
    /* Rows that lie between each other's elements are read while those are in the cache. */
    if (w->code && w->code->strides[i] && operand->stride[w->row_loop] &&
        nxs_abs(operand->stride[w->row_loop]) < nxs_abs(w->code->strides[i]))
      interleaved = true;
    stages_rows |= stages_each_row(w, operand, route);
    transposes |= route == STAGED && nxs_abs(operand->stride[w->column_loop]) > 1 &&
                  nxs_abs(operand->stride[w->row_loop]) == 1;
  }

  *columns = nxs_min(length, room);
  if (goes_down) {
    *rows = nxs_code_depth(w->call);
    int64_t most = stages_rows ? nxs_max(1, room / *rows) : room;
    if (length > most) *columns = most > WIDEST_LANES ? most & -WIDEST_LANES : most;
    return;
  }
  if (transposes) {
    int64_t height = nxs_max(1, w->call->extent[w->row_loop]);
    int64_t side = height > FEW_ROWS ? TRANSPOSED_COLUMNS : room / height & -TRANSPOSED_COLUMNS;
    *columns = nxs_min(*columns, nxs_max(side, TRANSPOSED_COLUMNS));
  }
  if (interleaved) {
    *columns = nxs_min(*columns, INTERLEAVED_COLUMNS);
    *rows = nxs_min((stages_rows ? room : NXS_CODE_CHUNK) / *columns, w->kernel->chunk);
  } else if (w->code && w->has_short_rows) {
    /* Whole rounds and cache lines. */
    *rows = nxs_max(1, nxs_min(room, NXS_CODE_CHUNK) / *columns);
    if (*rows < w->call->extent[w->row_loop] && *rows > NXS_ALIGNMENT) *rows &= -NXS_ALIGNMENT;
  } else if (w->code && !stages_rows) {
    /* Otherwise the rest of a long row would be read a pass later. */
    *rows =
        *columns < length ? 1 : nxs_max(1, nxs_min(NXS_CODE_CHUNK / *columns, w->kernel->chunk));
  } else if (w->code) {
    *rows = room / *columns;
  } else {
    *rows = *columns <= SHORT_ROW ? room_for(w, w->call->operand) / *columns : 1;
  }
  if (!w->code && takes_any_rows(w) && route_of(w, 1, 1, length) == IN_PLACE)
    *rows = nxs_max(*rows, nxs_min(DIRECT_ROWS, w->kernel->chunk));
}

static int64_t block_extent(const traversal *w, int loop, int64_t block) {
  return nxs_min(block, w->call->extent[loop] - w->index[loop]);
}

static int64_t accumulator_extent(const traversal *w, int loop, int64_t block) {
  return w->call->role[loop] == NXS_REDUCED ? 1 : block_extent(w, loop, block);
}

/* Returns false if the code gave up. */
static bool traverse(const nxs_call *call, const nxs_loop_kernel *kernel, const nxs_code *code) {
  traversal w;
  w.code = code;
  w.has_short_rows = code && nxs_code_joins_rows(code, call);
  w.call = call;
  w.kernel = kernel;
  w.row_loop = call->rank - 2;
  w.column_loop = call->rank - 1;
  w.lanes = call->isa->interpreter->block_bytes / kernel->lane_bytes;
  w.rows = w.columns = w.moving_count = 0;
  memset(w.index, 0, sizeof w.index);
  lay_out_scratch(&w);
  if (code && code->goes_down && nxs_code_finishes(call)) w.accumulators = NULL;

  int64_t rows, columns;
  choose_chunk(&w, &rows, &columns);
  nxs_index_iterator kept, reduced;
  kept.count = reduced.count = 0;
  bool empty = false;
  for (int loop = 0; loop < call->rank; loop++) {
    int64_t step = loop == w.column_loop ? columns : loop == w.row_loop ? rows : 1;
    nxs_iterator_add(call->role[loop] == NXS_REDUCED ? &reduced : &kept, loop, step);
    empty |= call->extent[loop] == 0;
  }

  do {
    int64_t accumulator_rows = accumulator_extent(&w, w.row_loop, rows);
    int64_t accumulator_columns = accumulator_extent(&w, w.column_loop, columns);
    if (w.accumulators)
      kernel->reduction->start(w.accumulators, accumulator_rows * accumulator_columns);
    for (bool more = !empty; more; more = nxs_iterator_next(&reduced, call->extent, w.index)) {
      int64_t height = block_extent(&w, w.row_loop, rows),
              length = block_extent(&w, w.column_loop, columns);
      if (!complete_chunk(&w, height, length)) return false;
      if (!nxs_may_continue(call->preemption, height * length)) return true;
    }
    if (!w.accumulators) continue;
    nxs_matrix_view to = plane_at(&w, call->operand, nxs_address_at(call, call->operand, w.index));
    kernel->reduction->finish(&to, w.accumulators, accumulator_rows, accumulator_columns);
    if (!nxs_may_continue(call->preemption, accumulator_rows * accumulator_columns)) return true;
  } while (nxs_iterator_next(&kept, call->extent, w.index));
  return true;
}

/* Only a reduction's code gives up, and a reduction overwrites no operand, so it can start again.
 */
void nxs_run_loop(nxs_call *call, const nxs_loop_kernel *kernel) {
  nxs_call_simplify(call);
  nxs_call_widen(call, 2);
  const nxs_code *code = kernel->code;
  for (int i = 0; kernel->code_for_forms && i < call->operand_count; i++)
    if (call->operand[i].form) code = kernel->code_for_forms;
  bool done = code && nxs_code_suits(code, call);
  if (done) {
    nxs_code_arrange(code, call);
    /* A tiled group's tiles are mostly planes, and a traversal would cost them a tenth more. */
    bool reduces_apart = kernel->reduction && !code->reduction;
    done = !reduces_apart && nxs_code_takes_planes(code, call) ? nxs_run_planes(code, call)
                                                               : traverse(call, kernel, code);
  }
  if (!done) traverse(call, kernel, NULL);
}
