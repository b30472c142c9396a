#include "kernels/loop/code.h"

#include <math.h>
#include <string.h>

#include "kernels/elements.h"

/* A call for each of a row's last vectors takes a long one to repay. */
enum { ROUNDS_WITH_CALLS = 4 };
enum { SMALL_PLANE = 128 };

static int longest_reduced(const nxs_call *call) {
  int longest = -1;
  for (int loop = 0; loop < call->rank; loop++)
    if (call->role[loop] == NXS_REDUCED &&
        (longest < 0 || call->extent[loop] >= call->extent[longest]))
      longest = loop;
  return longest;
}

/* Many rows of them that lie end to end are better left to the interpreter's reduction, which joins
 * them. Narrow elements have no masks on AVX2. */
static bool suits_few_columns(const nxs_code *code, const nxs_call *call) {
  int rows = longest_reduced(call);
  if (!code->goes_down || rows < 0 || call->extent[rows] > NXS_DEEPEST_CALL) return false;
  for (int i = 0; i < call->operand_count; i++)
    if (!code->repeats[i] &&
        (nxs_width(call->operand[i].type) < 4 || call->operand[i].stride[call->rank - 1] != 1))
      return false;
  return true;
}

bool nxs_code_suits(const nxs_code *code, const nxs_call *call) {
  int column_loop = call->rank - 1;
  int shortest = code->calls                     ? ROUNDS_WITH_CALLS * NXS_CODE_UNROLL * code->lanes
                 : suits_few_columns(code, call) ? 2
                                                 : NXS_SHORTEST_ROW;
  bool joins = nxs_code_joins_rows(code, call);
  if (joins && longest_reduced(call) >= 0) return false;
  if (call->extent[column_loop] * (joins ? call->extent[column_loop - 1] : 1) < shortest ||
      (code->reduction && code->goes_down == (call->role[column_loop] == NXS_REDUCED)) ||
      (code->goes_down && longest_reduced(call) < 0))
    return false;
  if (code->channels && code->channels != (joins ? call->extent[column_loop] : 1)) return false;
  for (int i = 0; i < call->operand_count; i++) {
    const int64_t *stride = &call->operand[i].stride[column_loop], pixel = stride[-joins];
    const nxs_pick *pick = &code->picks[i];
    if (code->repeats[i] && (*stride != 0 || pixel != 0)) return false;
    if (code->strides[i] && (*stride != code->strides[i] || joins)) return false;
    if (code->lookups[i].stride &&
        (*stride != code->lookups[i].stride || joins || call->operand[i].form))
      return false;
    if (call->operand[i].picks_rows && joins) return false;
    if (pick->pixel && (pixel != pick->pixel || (joins && *stride != pick->channel))) return false;
  }
  return true;
}

bool nxs_code_overruns(const nxs_code *code, const nxs_call *call, const int64_t *index,
                       const int64_t *extent) {
  for (int i = 0; i < call->operand_count; i++) {
    if (!code->picks[i].pixel) continue;
    int64_t last = nxs_offset_at(call, &call->operand[i], index);
    for (int loop = 0; loop < call->rank; loop++)
      last += nxs_max(0, (extent[loop] - 1) * call->operand[i].stride[loop]);
    if (last + NXS_WIDEST_VECTOR > code->picks[i].end) return true;
  }
  return false;
}

/* One call of the code takes one plane, so a small one trades its rows for a longer loop nearby. */
static int rows_of_map(const nxs_code *code, const nxs_call *call) {
  int best = call->rank - 2;
  if (nxs_code_joins_rows(code, call)) return best;
  int64_t columns = call->extent[call->rank - 1];
  for (int loop = best - 1; loop >= 0 && call->extent[best] * columns < SMALL_PLANE; loop--)
    if (call->extent[loop] > call->extent[best]) best = loop;
  return best;
}

void nxs_code_arrange(const nxs_code *code, nxs_call *call) {
  int reduced = longest_reduced(call);
  if (code->goes_down) nxs_call_sink(call, reduced, call->rank - 2);
  if (reduced < 0 && !code->reduction) nxs_call_sink(call, rows_of_map(code, call), call->rank - 2);
}

/* It passes over the rows for every few vectors, so they must stay in the first cache, or be few
 * enough for the CPU to follow. A float sum has no more terms in a lane than along a row. */
int64_t nxs_code_depth(const nxs_call *call) {
  enum { CACHED_BYTES = 16384, STREAMS = 8 };
  int64_t rows = call->extent[call->rank - 2], apart = 1;
  for (const nxs_operand *o = call->operand; o < call->operand + call->operand_count; o++)
    if (o->base) apart = nxs_max(apart, nxs_abs(o->stride[call->rank - 2]) * nxs_width(o->type));
  int64_t depth = nxs_max(STREAMS, nxs_min(NXS_DEEPEST_CALL, CACHED_BYTES / apart));
  return rows <= nxs_min(NXS_DEEPEST_CALL, 2 * depth) ? nxs_max(1, rows) : depth;
}

bool nxs_code_finishes(const nxs_call *call) {
  int row_loop = call->rank - 2;
  for (int loop = 0; loop < row_loop; loop++)
    if (call->role[loop] == NXS_REDUCED) return false;
  return call->operand->stride[row_loop + 1] == 1 && call->extent[row_loop] == nxs_code_depth(call);
}

bool nxs_code_takes_planes(const nxs_code *code, const nxs_call *call) {
  int row_loop = call->rank - 2;
  int64_t rows = call->extent[row_loop], columns = call->extent[row_loop + 1];
  bool by_rows = code->reduction && !code->goes_down;
  if (code->doubts || nxs_code_joins_rows(code, call) || rows * columns > NXS_CODE_CHUNK ||
      (by_rows && columns > NXS_SUMMED_ROW) || (code->goes_down && !nxs_code_finishes(call)))
    return false;
  for (int loop = 0; loop <= row_loop; loop++)
    if (call->extent[loop] == 0 || (by_rows && call->role[loop] == NXS_REDUCED)) return false;
  for (int i = 0; i < call->operand_count; i++) {
    const nxs_operand *operand = &call->operand[i];
    int dense_loop = i == 0 && by_rows ? row_loop : row_loop + 1;
    if (!operand->base || operand->picks_rows != code->lookups[i].finds_rows ||
        !(nxs_code_gathers(code, i) || operand->stride[dense_loop] == 1 ||
          call->extent[dense_loop] == 1))
      return false;
  }
  static const int64_t origin[NXS_MAX_LOOPS];
  return !nxs_code_overruns(code, call, origin, call->extent);
}

void nxs_code_set_columns(nxs_row_shape *row, const nxs_code *code, int64_t columns) {
  row->columns = columns;
  row->whole = columns & -code->lanes;
  int64_t most = code->packed_width ? 4 * code->lanes / code->packed_width : code->lanes;
  row->packed = columns & -most;
  row->unrolled = columns & -(NXS_CODE_UNROLL * most);
  int32_t left = (int32_t)(columns - row->whole);
  for (int32_t lane = 0; lane < NXS_WIDEST_VECTOR / 4; lane++)
    row->mask[lane] = -(lane < left);
  for (int32_t part = 0; code->lanes <= NXS_WIDEST_VECTOR / 8 && part < NXS_WIDEST_VECTOR / 4;
       part++)
    row->parts_mask[part] = -(part < 2 * left);
}

/* A stretch that has run out leaves the code fetching its own frame. */
static void plan_prefetch(const nxs_code *code, nxs_frame *frame, const nxs_call *call) {
  nxs_prefetch *ahead = call->ahead;
  for (int i = 0; i < code->fetches; i++) {
    frame->ahead[i] = (nxs_cursor){(const char *)frame, 0};
    if (!ahead || ahead->next[i] >= ahead->end[i]) continue;
    int64_t row_bytes =
        frame->row.columns *
        (code->packed_width ? code->packed_width : call->isa->code_vector_bytes / code->lanes);
    frame->ahead[i] = (nxs_cursor){ahead->next[i], row_bytes};
    ahead->next[i] += nxs_min(frame->rows * row_bytes, ahead->end[i] - ahead->next[i]);
  }
}

/* Code that goes down columns fetches those of its next call, whose indices mostly follow. */
static void plan_leads(const nxs_code *code, nxs_frame *frame, const nxs_call *call) {
  enum { ROWS_AHEAD = 16, ELEMENTS_AHEAD = 2048 };
  int64_t rows = code->goes_down
                     ? nxs_round_up(ROWS_AHEAD, frame->rows)
                     : nxs_min(ROWS_AHEAD, nxs_ceil_div(ELEMENTS_AHEAD, frame->row.columns));
  for (int i = 0; i < call->operand_count; i++) {
    const nxs_lookup *lookup = &code->lookups[i];
    if (!lookup->end) continue;
    nxs_cursor indices = frame->operand[i + 1];
    int64_t left = nxs_address(&call->operand[i + 1], lookup->end) - indices.data;
    bool exists = indices.step > 0 && (frame->rows - 1 + rows) * indices.step < left;
    frame->found[i].lead = exists ? rows * indices.step : 0;
  }
}

/* A line that also got a plain store would be written twice, and read in between. */
static bool can_bypass_cache(const nxs_frame *frame, const nxs_call *call) {
  uintptr_t bits = 0;
  for (int i = 0; i < call->operand_count; i++)
    if (call->operand[i].non_temporal)
      bits |= (uintptr_t)frame->operand[i].data | (uintptr_t)frame->operand[i].step |
              (uintptr_t)(frame->row.columns * nxs_width(call->operand[i].type));
  return bits % NXS_ALIGNMENT == 0;
}

/* Times 0, an infinity is NaN too. */
#define ARE_SOUND(T)                                                                               \
  static bool are_sound_##T(const T *results, int64_t count, bool may_be_infinite) {               \
    typedef T lanes __attribute__((vector_size(16), aligned(1), may_alias));                       \
    enum { LANES = 16 / sizeof(T) };                                                               \
    T times = may_be_infinite;                                                                     \
    s64 faults __attribute__((vector_size(16))) = {0};                                             \
    int64_t r = 0;                                                                                 \
    for (; r + LANES <= count; r += LANES) {                                                       \
      lanes x = *(const lanes *)(results + r) * times;                                             \
      faults |= (__typeof__(faults))(x != x);                                                      \
    }                                                                                              \
    for (; r < count; r++)                                                                         \
      faults[0] |= isnan(results[r] * times);                                                      \
    return !(faults[0] | faults[1]);                                                               \
  }
ARE_SOUND(f32)
ARE_SOUND(f64)

static bool enter(const nxs_code *code, int variant, nxs_frame *frame, nxs_type type) {
  // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): every loop has a result
  const void *results = frame->operand[0].data;
  int64_t rows = frame->rows;
  code->run[variant](frame);
  if (code->goes_down || code->reduction < NXS_FLOAT_SUM) return true;
  bool may_be_infinite = code->reduction == NXS_FLOAT_EXTREME;
  return type == NXS_F32 ? are_sound_f32(results, rows, may_be_infinite)
                         : are_sound_f64(results, rows, may_be_infinite);
}

/* The code notes these in its frame, over any number of calls. */
static void clear_faults(const nxs_code *code, nxs_frame *frame) {
  if (code->goes_down) memset(frame->not_finite, 0, sizeof frame->not_finite);
  if (code->doubts) memset(frame->spilled[NXS_DOUBTS_SLOT], 0, NXS_WIDEST_VECTOR);
}

static bool has_faults(const nxs_code *code, const nxs_frame *frame, nxs_type type) {
  static const char none[NXS_WIDEST_VECTOR];
  uint64_t not_finite = 0;
  for (int i = 0; code->goes_down && i < code->lanes * nxs_width(type) / 8; i++)
    not_finite |= frame->not_finite[i];
  return not_finite ||
         (code->doubts && memcmp(frame->spilled[NXS_DOUBTS_SLOT], none, sizeof none) != 0);
}

static inline bool run_rows(const nxs_code *code, nxs_frame *frame, const nxs_call *call,
                            int64_t rows, bool stages_results) {
  frame->rows = rows;
  if (code->fetches) plan_prefetch(code, frame, call);
  if (code->fetches_rows) plan_leads(code, frame, call);
  return enter(code, code->run[1] && !stages_results && can_bypass_cache(frame, call), frame,
               call->operand->type);
}

bool nxs_run_code(const nxs_code *code, nxs_frame *frame, const nxs_call *call, int64_t rows,
                  bool stages_results) {
  clear_faults(code, frame);
  return run_rows(code, frame, call, rows, stages_results) &&
         !has_faults(code, frame, call->operand->type);
}

/* Planes may be tiny, so those along the last of the outer loops cost only an addition each. */
bool nxs_run_planes(const nxs_code *code, const nxs_call *call) {
  int row_loop = call->rank - 2, last = row_loop - 1;
  int64_t rows = call->extent[row_loop], count = last < 0 ? 1 : call->extent[last];
  int64_t index[NXS_MAX_LOOPS], apart[NXS_MAX_OPERANDS];
  nxs_cursor plane[NXS_MAX_OPERANDS];
  nxs_index_iterator outer;
  outer.count = 0;
  for (int loop = 0; loop < last; loop++)
    nxs_iterator_add(&outer, loop, 1);
  memset(index, 0, (size_t)call->rank * sizeof *index);
  nxs_frame frame;
  nxs_code_set_columns(&frame.row, code, call->extent[row_loop + 1]);
  clear_faults(code, &frame);
  do {
    for (int i = 0; i < call->operand_count; i++) {
      const nxs_operand *operand = &call->operand[i];
      int64_t width = nxs_width(operand->type);
      plane[i] =
          (nxs_cursor){nxs_address_at(call, operand, index), operand->stride[row_loop] * width};
      apart[i] = last < 0 ? 0 : operand->stride[last] * width;
    }
    for (int64_t done = 0; done < count; done++) {
      for (int i = 0; i < call->operand_count; i++)
        frame.operand[i] = (nxs_cursor){plane[i].data + done * apart[i], plane[i].step};
      if (!run_rows(code, &frame, call, rows, false)) return false;
      if (!nxs_may_continue(call->preemption, rows * frame.row.columns)) return true;
    }
  } while (nxs_iterator_next(&outer, call->extent, index));
  return !has_faults(code, &frame, call->operand->type);
}

bool nxs_plan_plane(const nxs_code *code, nxs_call *call, nxs_plane *plane) {
  nxs_call_simplify(call);
  nxs_call_widen(call, 2);
  if (call->rank > 2 || code->channels || code->fetches || code->fetches_rows ||
      !nxs_code_suits(code, call))
    return false;
  nxs_code_arrange(code, call);
  if (!nxs_code_takes_planes(code, call)) return false;
  plane->rows = call->extent[0];
  plane->type = call->operand->type;
  nxs_code_set_columns(&plane->row, code, call->extent[1]);
  for (int i = 0; i < call->operand_count; i++)
    plane->step[i] = call->operand[i].stride[0] * nxs_width(call->operand[i].type);
  return true;
}

bool nxs_run_plane(const nxs_code *code, const nxs_plane *plane, char *const *starts, int count) {
  nxs_frame frame;
  frame.rows = plane->rows;
  frame.row = plane->row;
  for (int i = 0; i < count; i++)
    frame.operand[i] = (nxs_cursor){starts[i], plane->step[i]};
  clear_faults(code, &frame);
  return enter(code, 0, &frame, plane->type) && !has_faults(code, &frame, plane->type);
}
