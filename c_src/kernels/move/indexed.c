#include "kernels/move/indexed.h"

#include "kernels/elements.h"
#include "kernels/move/copy.h"
#include "kernels/weights/encode.h"

enum {
  /* The rows of indices that are turned into offsets at a time. */
  ROWS = 256,
  /* How many windows ahead the table is fetched. */
  AHEAD = 8,
  /* How much of each. The CPU finds the rest of a longer run by itself. */
  FETCHED_BYTES = 1024,
};

typedef struct {
  nxs_call *call;
  bool gathers;
  /* The operand that is indexed, and the one that has a window for each row. */
  const nxs_operand *table, *windows;
  int indexed_count, indexed[NXS_MAX_LOOPS];
  /* The innermost loop over rows. */
  int row_loop;
  unsigned window_loops;
  nxs_window window;
  /* The bytes that lie together at the start of a window in the table, up to FETCHED_BYTES. */
  int64_t fetched;
  /* NULL unless windows are single elements. */
  nxs_pick_fn *pick;
} lookup;

/* What leaves any number as it is when added. For floats that is -0, but the parts of a
 * narrow one are added as bit patterns. */
static char *nothing(nxs_type type) {
  static const f32 singles[2] = {-0.0F, -0.0F};
  static const f64 doubles[2] = {-0.0, -0.0};
  static const u64 integer = 0;
  const void *zero = nxs_is_integer(type) || nxs_is_narrow(type) ? (const void *)&integer
                     : type == NXS_F32 || type == NXS_C64        ? (const void *)singles
                                                                 : (const void *)doubles;
  return (char *)zero;
}

static bool moves_an_index(const nxs_call *call, int loop) {
  for (int i = 2; i < call->operand_count; i++)
    if (call->operand[i].stride[loop] != 0) return true;
  return false;
}

/* Lists where each row's window starts in the table. Returns whether this device has them all. */
static bool locate(const lookup *l, const int64_t *index, int64_t count, int64_t *offsets) {
  const nxs_call *call = l->call;
  int64_t first = nxs_offset_at(call, l->table, index), row_step = l->table->stride[l->row_loop];
  for (int64_t r = 0; r < count; r++)
    offsets[r] = first + r * row_step;

  bool all_here = true, clamps = l->gathers;
  for (int i = 0; i < l->indexed_count; i++) {
    const s64 *starts = (const s64 *)nxs_address_at(call, &call->operand[2 + i], index);
    int64_t step = call->operand[2 + i].stride[l->row_loop], last = call->fixed_length[i] - 1;
    int64_t origin = call->fixed_start[i], stride = l->table->stride[l->indexed[i]];
    u64 held = (u64)call->extent[l->indexed[i]];
    bool sure = clamps && all_here && held > (u64)last;
    for (int64_t r = 0; sure && r < count; r++)
      offsets[r] += nxs_max(0, nxs_min(starts[r * step], last)) * stride;
    for (int64_t r = 0; !sure && r < count; r++) {
      s64 start = clamps ? nxs_max(0, nxs_min(starts[r * step], last)) : starts[r * step];
      u64 local = (u64)start - (u64)origin;
      bool here = (local < held) & (offsets[r] != NXS_ELSEWHERE);
      /* In bits, since a branch would often be mispredicted. */
      u64 mask = -(u64)here, offset = (u64)offsets[r] + local * (u64)stride;
      offsets[r] = (int64_t)((offset & mask) | ((u64)NXS_ELSEWHERE & ~mask));
      all_here &= here;
    }
  }
  return all_here;
}

static void fetch(const lookup *l, const char *window) {
  for (int64_t at = 0; at < l->fetched; at += NXS_ALIGNMENT)
    __builtin_prefetch(window + at);
}

/* Of a table in another form, a window is part of a row. */
static void decode_window(const lookup *l, char *to, int64_t offset) {
  const nxs_form *form = l->table->form;
  int64_t count = l->window_loops ? l->call->extent[l->window.column_loop] : 1;
  int64_t step = l->window_loops ? l->windows->stride[l->window.column_loop] : 1;
  nxs_cell first = nxs_cell_at(form, offset), last = nxs_cell_at(form, offset + count - 1);
  nxs_matrix_view view = {to, form->transposed ? step : 0, form->transposed ? 0 : step};
  nxs_decode(l->call->isa, form, l->table->base, first, (nxs_cell){last.k + 1, last.n + 1}, view,
             form->type);
  nxs_may_continue(l->call->preemption, count);
}

/* A window that another device holds contributes nothing to this one's partial result. */
static void move_rows(const lookup *l, const int64_t *index, int64_t count) {
  int64_t offsets[ROWS], step = l->windows->stride[l->row_loop];
  nxs_type type = l->table->type;
  bool all_here = locate(l, index, count, offsets);
  char *line = nxs_address_at(l->call, l->windows, index);
  if (l->pick) {
    if (l->gathers && !all_here)
      l->window.move(&(nxs_matrix_view){line, 0, step}, &(nxs_matrix_view){nothing(type), 0, 0}, 1,
                     count);
    l->pick(line, step, l->table->base, offsets, count, all_here);
    return;
  }

  for (int64_t r = 0; r < count && !l->call->preemption->stopped; r++) {
    if (!l->table->form && r + AHEAD < count && offsets[r + AHEAD] != NXS_ELSEWHERE) {
      fetch(l, nxs_address(l->table, offsets[r + AHEAD]));
      if (!l->gathers && !all_here) fetch(l, line + (r + AHEAD) * step * nxs_width(type));
    }
    char *mine = line + r * step * nxs_width(type);
    bool here = offsets[r] != NXS_ELSEWHERE;
    if (here && l->table->form) {
      decode_window(l, mine, offsets[r]);
    } else if (l->gathers) {
      nxs_window_move(&l->window, mine, here ? nxs_address(l->table, offsets[r]) : nothing(type),
                      !here);
    } else if (here) {
      nxs_window_move(&l->window, nxs_address(l->table, offsets[r]), mine, false);
    }
  }
}

static void run(nxs_call *call, bool gathers, nxs_move_fn *move, nxs_pick_fn *pick) {
  nxs_call_simplify(call);
  lookup l = {.call = call,
              .gathers = gathers,
              .table = &call->operand[gathers],
              .windows = &call->operand[!gathers]};
  nxs_index_iterator rows = {0};
  for (int loop = 0; loop < call->rank; loop++) {
    if (call->role[loop] == NXS_FIXED) {
      l.indexed[l.indexed_count++] = loop;
    } else if (call->role[loop] == NXS_SERIAL || moves_an_index(call, loop)) {
      nxs_iterator_add(&rows, l.row_loop = loop, 1);
    } else {
      l.window_loops |= 1U << loop;
    }
  }
  if (rows.count) rows.step[rows.count - 1] = ROWS;
  nxs_window_prepare(&l.window, call, l.window_loops, move, false);
  bool dense = l.window_loops && l.table->stride[l.window.column_loop] == 1;
  l.fetched = dense ? nxs_min(FETCHED_BYTES, l.window.columns * nxs_width(l.table->type)) : 1;
  l.pick = l.window_loops || !rows.count || l.table->form ? NULL : pick;

  int64_t index[NXS_MAX_LOOPS] = {0}, count;
  do {
    count = rows.count ? nxs_min(ROWS, call->extent[l.row_loop] - index[l.row_loop]) : 1;
    move_rows(&l, index, count);
  } while (nxs_may_continue(call->preemption, count) &&
           nxs_iterator_next(&rows, call->extent, index));
}

static int log_of_width(nxs_type type) {
  return __builtin_ctz((unsigned)nxs_width(type));
}

void nxs_run_gather(nxs_call *call) {
  const nxs_move_kernels *moves = call->isa->moves;
  nxs_type type = call->operand->type;
  run(call, true, moves->copy[type], moves->gather[log_of_width(type)]);
}

void nxs_run_scatter(nxs_call *call, nxs_function combiner) {
  const nxs_move_kernels *moves = call->isa->moves;
  nxs_type type = call->operand->type;
  if (combiner == NXS_ADD) {
    run(call, false, moves->add[type], moves->put_adding[type]);
  } else {
    run(call, false, moves->copy[type], moves->put[log_of_width(type)]);
  }
}
