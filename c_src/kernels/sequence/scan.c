/* Running sums, products, maxima or minima of a vector. Its options are the combiner's number, and
 * whether to start from the end. Floats are carried in double precision. */
#include "kernels/elements.h"
#include "kernels/routine.h"

/* The columns that go down together. */
enum { BLOCK = 1024 };
/* A call takes longer than so few elements. Vectors this short go together too, and so few columns
 * one at a time. */
enum { SHORT = 8 };

typedef struct {
  void (*vector)(nxs_preemption *preemption, void *out, const void *in, int64_t count,
                 int64_t step);
  /* Takes a row into the columns' totals. */
  void (*row)(void *totals, const nxs_matrix_view *out, const nxs_matrix_view *in, int64_t count,
              bool is_first);
} scan;

#define SCAN(name, T, Total, expression)                                                           \
  static void name##_##T(nxs_preemption *preemption, void *out, const void *in, int64_t count,     \
                         int64_t step) {                                                           \
    Total total = *(T *)out = *(const T *)in;                                                      \
    NXS_PREEMPTIBLE_FOR(preemption, i, 1, count) {                                                 \
      Total x = ((const T *)in)[i * step];                                                         \
      total = (expression);                                                                        \
      ((T *)out)[i * step] = (T)total;                                                             \
    }                                                                                              \
  }                                                                                                \
  static void name##_row_##T(void *totals, const nxs_matrix_view *out, const nxs_matrix_view *in,  \
                             int64_t count, bool is_first) {                                       \
    T *to = (T *)out->data;                                                                        \
    const T *from = (const T *)in->data;                                                           \
    int64_t to_step = out->column, from_step = in->column;                                         \
    for (int64_t i = 0; i < count && is_first; i++)                                                \
      ((Total *)totals)[i] = to[i * to_step] = from[i * from_step];                                \
    for (int64_t i = 0; i < count && !is_first; i++) {                                             \
      Total total = ((Total *)totals)[i], x = from[i * from_step];                                 \
      to[i * to_step] = (T)(((Total *)totals)[i] = (expression));                                  \
    }                                                                                              \
  }
#define RING(T, Total) SCAN(add, T, Total, total + x) SCAN(multiply, T, Total, (total) * (x))
#define ORDER(T)                                                                                   \
  SCAN(max, T, T, total > x || total != total ? total : x)                                         \
  SCAN(min, T, T, total < x || total != total ? total : x)

RING(f32, f64)
RING(f64, f64)
RING(u32, u32)
RING(u64, u64)
RING(c64, c128)
RING(c128, c128)
ORDER(f32)
ORDER(f64)
ORDER(s32)
ORDER(s64)
ORDER(u32)
ORDER(u64)

#define OF(name, T)                                                                                \
  { name##_##T, name##_row_##T }
#define SHARED(name)                                                                               \
  [NXS_F32] = OF(name, f32), [NXS_F64] = OF(name, f64), [NXS_U32] = OF(name, u32),                 \
  [NXS_U64] = OF(name, u64)
#define RINGS(name)                                                                                \
  SHARED(name), [NXS_S32] = OF(name, u32), [NXS_S64] = OF(name, u64), [NXS_C64] = OF(name, c64),   \
                [NXS_C128] = OF(name, c128)
#define ORDERS(name) SHARED(name), [NXS_S32] = OF(name, s32), [NXS_S64] = OF(name, s64)

static const scan scans[NXS_COMBINERS][NXS_TYPE_COUNT] = {
    [NXS_ADD] = {RINGS(add)},
    [NXS_MULTIPLY] = {RINGS(multiply)},
    [NXS_MAX] = {ORDERS(max)},
    [NXS_MIN] = {ORDERS(min)},
};

static bool accepts(const nxs_problem *p) {
  return p->core[0].type == p->core[1].type && p->core[0].columns == p->core[1].columns &&
         p->option[0] >= 0 && p->option[0] < NXS_COMBINERS &&
         scans[p->option[0]][p->core[0].type].vector;
}

static int64_t scratch_bytes(const nxs_problem *p NXS_UNUSED) {
  return BLOCK * sizeof(c128);
}

static double work(const nxs_problem *p) {
  return 12 * (double)p->core[0].columns + 50;
}

static void solve_vectors(const nxs_problem *p, const nxs_members *members) {
  int64_t count = p->core[0].columns, step = nxs_max(1, p->stride[0]);
  int64_t start = p->option[1] ? (count - 1) * step * nxs_width(p->core[0].type) : 0;
  for (int64_t i = 0; i < members->count && nxs_may_continue(p->preemption, 1); i++)
    scans[p->option[0]][p->core[0].type].vector(p->preemption, nxs_member(members, 0, i) + start,
                                                nxs_member(members, 1, i) + start, count,
                                                p->option[1] ? -step : step);
}

static void solve_columns(const nxs_problem *p, const nxs_members *members, char *scratch) {
  int64_t rows = p->core[0].columns, width = nxs_width(p->core[0].type);
  const int64_t step[] = {members->step[0] / width, members->step[1] / width};
  for (int64_t first = 0; first < members->count; first += BLOCK)
    for (int64_t done = 0, count = nxs_min(BLOCK, members->count - first);
         done < rows && nxs_may_continue(p->preemption, count); done++) {
      int64_t row = p->option[1] ? rows - 1 - done : done;
      nxs_matrix_view at[2];
      for (int i = 0; i < 2; i++)
        at[i] = (nxs_matrix_view){nxs_member(members, i, first) +
                                      row * (p->stride[0] ? p->stride[i] : 1) * width,
                                  0, step[i]};
      scans[p->option[0]][p->core[0].type].row(scratch, &at[0], &at[1], count, done == 0);
    }
}

static void solve_many(const nxs_problem *p, const nxs_members *members, char *scratch) {
  bool few_columns = p->stride[0] <= SHORT && p->stride[1] == p->stride[0];
  if (!few_columns || p->core[0].columns <= SHORT) {
    solve_columns(p, members, scratch);
  } else {
    solve_vectors(p, members);
  }
}

const nxs_routine nxs_scan_routine = {
    .name = "scan",
    .result_count = 1,
    .input_count = 1,
    .option_count = 2,
    .core_rank = {1, 1},
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve_many = solve_many,
    .on_columns = &nxs_scan_routine,
};
