#include "kernels/move/indexed.h"

#include <string.h>

#include "base/inline.h"
#include "kernels/elements.h"
#include "kernels/move/copy.h"
#include "kernels/move/runs.h"
#include "kernels/weights/encode.h"

enum {
  /* The rows of indices that are turned into offsets at a time. */
  ROWS = 256,
  /* How much of each window is fetched ahead. The CPU finds the rest of a longer run by itself. */
  FETCHED_BYTES = 1024,
  /* A smaller table is in a cache already. */
  CACHED_BYTES = 1 << 18,
  /* Fewer rows than this are not worth a pass, if another loop has more. */
  FEWEST_ROWS = 32,
  /* A dense window of up to so many bytes is moved without any setting up. */
  SHORT_BYTES = 2048,
};

/* A row of single elements or short runs with one index each, into a table that the device holds
 * whole. */
typedef struct {
  char *line, *table;
  const char *indices;
  /* In elements, from row to row. `stride` is the table's for each count of an index. */
  int64_t line_step, table_step, index_step, stride, last;
  /* Of a run. Its steps and stride then count bytes too. */
  int64_t bytes;
} elements;

typedef void elements_fn(const elements *e, nxs_type index_type, int64_t count);

typedef struct {
  nxs_call *call;
  bool gathers;
  /* The operand that is indexed, and the one that has a window for each row. */
  const nxs_operand *table, *windows;
  int indexed_count, indexed[NXS_MAX_LOOPS];
  /* The loop over rows that is taken ROWS at a time, and the one around it if that is too. */
  int row_loop, outer_loop;
  unsigned window_loops;
  nxs_window window;
  /* The bytes that lie together at the start of a window in the table, up to FETCHED_BYTES. 0 if
   * none need fetching. */
  int64_t fetched;
  /* NULL unless windows are single elements. */
  nxs_pick_fn *pick;
  /* NULL unless it can do without a list of offsets. */
  elements_fn *pick_directly;
  /* The bytes of a window if it is short and dense on both sides, or 0. */
  int64_t run;
  bool adds;
} lookup;

NXS_INLINE s64 index_at(const char *indices, nxs_type type, int64_t at) {
  return type == NXS_S64   ? ((const s64 *)indices)[at]
         : type == NXS_S32 ? ((const s32 *)indices)[at]
                           : ((const u8 *)indices)[at];
}

/* Gives each type of index a copy of `call`, in which `known` is that type. */
#define FOR_INDEX_TYPE(type, call)                                                                 \
  do {                                                                                             \
    if ((type) == NXS_S64) {                                                                       \
      const nxs_type known = NXS_S64;                                                              \
      call;                                                                                        \
    } else if ((type) == NXS_S32) {                                                                \
      const nxs_type known = NXS_S32;                                                              \
      call;                                                                                        \
    } else {                                                                                       \
      const nxs_type known = NXS_U8;                                                               \
      call;                                                                                        \
    }                                                                                              \
  } while (0)

/* A vector with dense indices gets a loop of its own, which multiplies nothing. */
#define DIRECTLY(name, T, clamps, statement)                                                       \
  NXS_INLINE void name##_by(elements e, nxs_type index_type, int64_t count) {                      \
    NXS_UNROLL_BY_4 for (int64_t r = 0; r < count; r++) {                                          \
      s64 at = index_at(e.indices, index_type, r * e.index_step);                                  \
      if (__builtin_expect((u64)at > (u64)e.last, 0)) {                                            \
        if (!(clamps)) continue;                                                                   \
        at = at < 0 ? 0 : e.last;                                                                  \
      }                                                                                            \
      T *mine = (T *)e.line + r * e.line_step;                                                     \
      T *theirs = (T *)e.table + (r * e.table_step + at * e.stride);                               \
      statement;                                                                                   \
    }                                                                                              \
  }                                                                                                \
  static void name(const elements *e, nxs_type index_type, int64_t count) {                        \
    if (e->index_step == 1 && e->table_step == 0 && e->stride == 1) {                              \
      elements plain = {e->line, e->table, e->indices, e->line_step, 0, 1, 1, e->last, e->bytes};  \
      FOR_INDEX_TYPE(index_type, name##_by(plain, known, count));                                  \
    } else {                                                                                       \
      FOR_INDEX_TYPE(index_type, name##_by(*e, known, count));                                     \
    }                                                                                              \
  }
#define MOVES_DIRECTLY(T)                                                                          \
  DIRECTLY(gather_##T, T, true, *mine = *theirs) DIRECTLY(put_##T, T, false, *theirs = *mine)
#define ADDS_DIRECTLY(T) DIRECTLY(add_##T, T, false, *theirs += *mine)

MOVES_DIRECTLY(u8)
MOVES_DIRECTLY(u16)
MOVES_DIRECTLY(u32)
MOVES_DIRECTLY(u64)
ADDS_DIRECTLY(f32)
ADDS_DIRECTLY(f64)
ADDS_DIRECTLY(u32)
ADDS_DIRECTLY(u64)
DIRECTLY(gather_by_2, char, true, nxs_copy_short_run(mine, theirs, e.bytes, 2))
DIRECTLY(gather_by_4, char, true, nxs_copy_short_run(mine, theirs, e.bytes, 4))
DIRECTLY(gather_by_8, char, true, nxs_copy_short_run(mine, theirs, e.bytes, 8))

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

/* Adds the `i`th index of each row to its offset. Returns whether this device has all the windows.
 */
NXS_INLINE bool add_index(const lookup *l, int i, const char *starts, nxs_type type, int64_t count,
                          int64_t *offsets, bool all_here) {
  const nxs_call *call = l->call;
  int64_t step = call->operand[2 + i].stride[l->row_loop], last = call->fixed_length[i] - 1;
  int64_t origin = call->fixed_start[i], stride = l->table->stride[l->indexed[i]], r = 0;
  u64 held = (u64)call->extent[l->indexed[i]];
  bool clamps = l->gathers;
  bool whole = all_here && held > (u64)last;
  if (whole && type == NXS_S32 && count >= FEWEST_ROWS && stride == (s32)stride &&
      last == (s32)last &&
      call->isa->moves->add_indices(offsets, starts, step, count, (s32)stride, (s32)last))
    return true;
  if (whole)
    for (s64 start; r < count && (u64)(start = index_at(starts, type, r * step)) < held; r++)
      offsets[r] += start * stride;

  for (; r < count; r++) {
    s64 start = index_at(starts, type, r * step);
    u64 local = (u64)(clamps ? nxs_max(0, nxs_min(start, last)) : start) - (u64)origin;
    bool here = (local < held) & (offsets[r] != NXS_ELSEWHERE);
    /* In bits, since a branch would often be mispredicted. */
    u64 mask = -(u64)here, offset = (u64)offsets[r] + local * (u64)stride;
    offsets[r] = (int64_t)((offset & mask) | ((u64)NXS_ELSEWHERE & ~mask));
    all_here &= here;
  }
  return all_here;
}

/* Lists where each row's window starts in the table. Returns whether this device has them all. */
static bool locate(const lookup *l, const int64_t *index, int64_t count, int64_t *offsets) {
  int64_t offset = nxs_offset_at(l->call, l->table, index), step = l->table->stride[l->row_loop];
  NXS_UNROLL_BY_4 for (int64_t r = 0; r < count; r++, offset += step) offsets[r] = offset;

  bool all_here = true;
  for (int i = 0; i < l->indexed_count; i++) {
    const nxs_operand *indices = &l->call->operand[2 + i];
    const char *starts = nxs_address_at(l->call, indices, index);
    FOR_INDEX_TYPE(indices->type,
                   all_here = add_index(l, i, starts, known, count, offsets, all_here));
  }
  return all_here;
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

/* Takes `count` rows, for each of `repeats` iterations of the outer loop. */
static void pick_directly(const lookup *l, const int64_t *index, int64_t count, int64_t repeats) {
  const nxs_call *call = l->call;
  const nxs_operand *indices = &call->operand[2];
  int64_t unit = l->run ? nxs_width(l->table->type) : 1;
  elements e = {nxs_address_at(call, l->windows, index),
                nxs_address_at(call, l->table, index),
                nxs_address_at(call, indices, index),
                l->windows->stride[l->row_loop] * unit,
                l->table->stride[l->row_loop] * unit,
                indices->stride[l->row_loop],
                l->table->stride[l->indexed[0]] * unit,
                call->fixed_length[0] - 1,
                l->run};
  int64_t width = nxs_width(l->table->type), index_width = nxs_width(indices->type);
  for (l->pick_directly(&e, indices->type, count); repeats > 1; repeats--) {
    e.line += l->windows->stride[l->outer_loop] * width;
    e.table += l->table->stride[l->outer_loop] * width;
    e.indices += indices->stride[l->outer_loop] * index_width;
    l->pick_directly(&e, indices->type, count);
  }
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
  if (l->run && all_here) {
    int64_t width = nxs_width(type);
    l->call->isa->moves->runs(&(nxs_runs){line, l->table->base, offsets, count, step * width,
                                          l->run, l->fetched, type, l->gathers,
                                          l->adds ? l->window.move : NULL});
    nxs_may_continue(l->call->preemption, count * l->window.columns);
    return;
  }

  for (int64_t r = 0; r < count && !l->call->preemption->stopped; r++) {
    if (l->fetched && r + NXS_RUNS_AHEAD < count && offsets[r + NXS_RUNS_AHEAD] != NXS_ELSEWHERE) {
      nxs_fetch_run(nxs_address(l->table, offsets[r + NXS_RUNS_AHEAD]), l->fetched);
      if (!l->gathers && !all_here)
        nxs_fetch_run(line + (r + NXS_RUNS_AHEAD) * step * nxs_width(type), l->fetched);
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

/* Rows that follow each other in every operand keep their order as one loop. */
static void join_serial_loops(nxs_call *call) {
  for (int outer = 0, inner = 1; inner < call->rank; outer++, inner++) {
    bool joins = call->role[outer] == NXS_SERIAL && call->role[inner] == NXS_SERIAL;
    for (const nxs_operand *o = call->operand; o < call->operand + call->operand_count; o++)
      joins &= o->stride[outer] == o->stride[inner] * call->extent[inner];
    if (!joins) continue;
    call->extent[inner] *= call->extent[outer];
    call->extent[outer] = 1;
  }
}

/* Sorts the loops into indexed ones, rows and the window's. A loop outside the last that moves an
 * index counts as rows too, so that the windows are met in the order that they lie. */
static void sort_loops(lookup *l, nxs_index_iterator *rows) {
  const nxs_call *call = l->call;
  int innermost = -1, blocked = -1;
  for (int loop = 0; loop < call->rank; loop++)
    if (call->role[loop] == NXS_SERIAL || moves_an_index(call, loop)) innermost = loop;
  for (int loop = 0; loop < call->rank; loop++) {
    if (call->role[loop] == NXS_FIXED) {
      l->indexed[l->indexed_count++] = loop;
    } else if (loop <= innermost && (!l->table->form || moves_an_index(call, loop))) {
      nxs_iterator_add(rows, loop, 1);
    } else {
      l->window_loops |= 1U << loop;
    }
  }

  /* Only a parallel loop may go inside those that follow it. */
  for (int i = rows->count - 1; i >= 0; i--) {
    int loop = rows->loop[i];
    if (blocked >= 0 && (call->role[loop] != NXS_PARALLEL ||
                         call->extent[l->row_loop] >= nxs_min(FEWEST_ROWS, call->extent[loop])))
      continue;
    blocked = i;
    l->row_loop = loop;
  }
  if (blocked >= 0) rows->step[blocked] = ROWS;
}

static void run(lookup l, nxs_move_fn *move) {
  nxs_call *call = l.call;
  /* A device may have no rows, or no part of the table. It then has nothing to scatter. */
  for (int loop = 0; loop < call->rank; loop++)
    if (call->extent[loop] == 0 && !l.gathers) return;
  join_serial_loops(call);
  nxs_call_simplify(call);
  l.table = &call->operand[l.gathers];
  l.windows = &call->operand[!l.gathers];
  nxs_index_iterator rows = {0};
  sort_loops(&l, &rows);

  nxs_window_prepare(&l.window, call, l.window_loops, move, false);
  int64_t bytes = l.window.columns * nxs_width(l.table->type);
  bool dense = l.window_loops && l.table->stride[l.window.column_loop] == 1;
  int64_t reach = 0;
  for (int i = 0; i < l.indexed_count; i++)
    reach += call->extent[l.indexed[i]] * nxs_abs(l.table->stride[l.indexed[i]]);
  if (reach * nxs_width(l.table->type) > CACHED_BYTES && !l.table->form)
    l.fetched = dense ? nxs_min(FETCHED_BYTES, bytes) : 1;
  if (dense && l.window.row_loop < 0 && l.windows->stride[l.window.column_loop] == 1 &&
      bytes <= SHORT_BYTES && !l.window.non_temporal && !l.table->form)
    l.run = bytes;
  if (l.window_loops || !rows.count || l.table->form) l.pick = NULL;
  if (!l.pick) l.pick_directly = NULL;
  if (l.gathers && rows.count && l.run >= 2 && l.run <= 16)
    l.pick_directly = l.run >= 8 ? gather_by_8 : l.run >= 4 ? gather_by_4 : gather_by_2;
  bool direct = l.pick_directly && l.indexed_count == 1 &&
                call->extent[l.indexed[0]] == call->fixed_length[0];

  bool has_outer_loop = direct && rows.count > 1 && rows.loop[rows.count - 1] == l.row_loop &&
                        call->extent[l.row_loop] <= ROWS;
  if (has_outer_loop) {
    l.outer_loop = rows.loop[rows.count - 2];
    rows.step[rows.count - 2] = ROWS;
  }

  int64_t index[NXS_MAX_LOOPS] = {0}, count, repeats = 1;
  do {
    count = rows.count ? nxs_min(ROWS, call->extent[l.row_loop] - index[l.row_loop]) : 1;
    if (has_outer_loop) repeats = nxs_min(ROWS, call->extent[l.outer_loop] - index[l.outer_loop]);
    if (direct) pick_directly(&l, index, count, repeats);
    if (!direct) move_rows(&l, index, count);
  } while (nxs_may_continue(call->preemption, count * repeats) &&
           nxs_iterator_next(&rows, call->extent, index));
}

static int log_of_width(nxs_type type) {
  return __builtin_ctz((unsigned)nxs_width(type));
}

void nxs_run_gather(nxs_call *call) {
  static elements_fn *const gathers[] = {gather_u8, gather_u16, gather_u32, gather_u64, NULL};
  const nxs_move_kernels *moves = call->isa->moves;
  nxs_type type = call->operand->type;
  int size = log_of_width(type);
  run((lookup){call, .gathers = true, .pick = moves->gather[size], .pick_directly = gathers[size]},
      moves->copy[type]);
}

void nxs_run_scatter(nxs_call *call, nxs_function combiner) {
  static elements_fn *const copies[] = {put_u8, put_u16, put_u32, put_u64, NULL};
  static elements_fn *const adds[NXS_COMPUTE_TYPES] = {
      [NXS_F32] = add_f32, [NXS_F64] = add_f64, [NXS_S32] = add_u32,
      [NXS_S64] = add_u64, [NXS_U32] = add_u32, [NXS_U64] = add_u64};
  const nxs_move_kernels *moves = call->isa->moves;
  nxs_type type = call->operand->type;
  int size = log_of_width(type);
  if (combiner == NXS_ADD) {
    run((lookup){call, .pick = moves->put_adding[type], .pick_directly = adds[type], .adds = true},
        moves->add[type]);
  } else {
    run((lookup){call, .pick = moves->put[size], .pick_directly = copies[size]}, moves->copy[type]);
  }
}
