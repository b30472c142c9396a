/* Running sums, products, maxima or minima of a vector. Its options are the combiner's number, and
 * whether to start from the end. Floats are carried in double precision. */
#include "kernels/elements.h"
#include "kernels/routine.h"

typedef void scan_fn(nxs_preemption *preemption, void *out, const void *in, int64_t count,
                     int64_t step);

#define SCAN(name, T, Total, expression)                                                           \
  static void name##_##T(nxs_preemption *preemption, void *out, const void *in, int64_t count,     \
                         int64_t step) {                                                           \
    Total total = *(T *)out = *(const T *)in;                                                      \
    NXS_PREEMPTIBLE_FOR(preemption, i, 1, count) {                                                 \
      Total x = ((const T *)in)[i * step];                                                         \
      total = (expression);                                                                        \
      ((T *)out)[i * step] = (T)total;                                                             \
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

#define SHARED(name)                                                                               \
  [NXS_F32] = name##_f32, [NXS_F64] = name##_f64, [NXS_U32] = name##_u32, [NXS_U64] = name##_u64
#define RINGS(name)                                                                                \
  SHARED(name), [NXS_S32] = name##_u32, [NXS_S64] = name##_u64, [NXS_C64] = name##_c64,            \
                [NXS_C128] = name##_c128
#define ORDERS(name) SHARED(name), [NXS_S32] = name##_s32, [NXS_S64] = name##_s64

static scan_fn *const scans[NXS_COMBINERS][NXS_TYPE_COUNT] = {
    [NXS_ADD] = {RINGS(add)},
    [NXS_MULTIPLY] = {RINGS(multiply)},
    [NXS_MAX] = {ORDERS(max)},
    [NXS_MIN] = {ORDERS(min)},
};

static bool accepts(const nxs_problem *p) {
  return p->core[0].type == p->core[1].type && p->core[0].columns == p->core[1].columns &&
         p->option[0] >= 0 && p->option[0] < NXS_COMBINERS && scans[p->option[0]][p->core[0].type];
}

static int64_t scratch_bytes(const nxs_problem *p NXS_UNUSED) {
  return 0;
}

static double work(const nxs_problem *p) {
  return 12 * (double)p->core[0].columns + 50;
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch NXS_UNUSED) {
  int64_t count = p->core[0].columns;
  int64_t start = p->option[1] ? (count - 1) * nxs_width(p->core[0].type) : 0;
  scans[p->option[0]][p->core[0].type](p->preemption, cores[0] + start, cores[1] + start, count,
                                       p->option[1] ? -1 : 1);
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
    .solve = solve,
};
