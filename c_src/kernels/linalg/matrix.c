#include "kernels/linalg/matrix.h"

#include <complex.h>
#include <math.h>
#include <string.h>

#include "base/inline.h"
#include "base/mesh.h"
#include "kernels/team.h"

bool nxs_lapack_accepts(nxs_core core) {
  return nxs_is_inexact(core.type) && core.rows > 0 && core.columns > 0;
}

double nxs_lapack_work(nxs_type type, double multiply_adds) {
  enum { PER_CALL = 5000 };
  return PER_CALL + multiply_adds * nxs_width(type) / (nxs_is_complex(type) ? 2 : 4);
}

/* The columns of a row that are in a part. */
static nxs_range span_of(nxs_core core, int64_t row, nxs_part part) {
  return (nxs_range){part == NXS_UPPER ? nxs_min(row, core.columns) : 0,
                     part == NXS_LOWER ? nxs_min(row + 1, core.columns) : core.columns};
}

/* Adding 1 to an exponent carries into the sign bit only if the exponent is all ones. The inner
 * loop's fixed count lets compilers vectorise it. */
#define FINITE(Bits, exponent, unit)                                                               \
  static bool finite_##Bits(const char *data, int64_t bytes) {                                     \
    const Bits *at = (const Bits *)data, *end = (const Bits *)(data + bytes);                      \
    Bits carries = 0;                                                                              \
    for (; end - at >= 32; at += 32)                                                               \
      for (int i = 0; i < 32; i++)                                                                 \
        carries |= (at[i] & (exponent)) + (unit);                                                  \
    for (; at < end; at++)                                                                         \
      carries |= (*at & (exponent)) + (unit);                                                      \
    return carries < (exponent) + (unit);                                                          \
  }
FINITE(u32, UINT32_C(0xFF) << 23, UINT32_C(1) << 23)
FINITE(u64, UINT64_C(0x7FF) << 52, UINT64_C(1) << 52)

bool nxs_is_finite(nxs_core core, const char *data, nxs_part part) {
  int64_t width = nxs_width(core.type);
  bool single = nxs_real_type(core.type) == NXS_F32;
  if (part == NXS_WHOLE) core = (nxs_core){core.type, 1, core.rows * core.columns};
  for (int64_t row = 0; row < core.rows; row++, data += core.columns * width) {
    nxs_range s = span_of(core, row, part);
    if (!(single ? finite_u32 : finite_u64)(data + s.start * width, (s.end - s.start) * width))
      return false;
  }
  return true;
}

typedef struct {
  nxs_type type;
  const char *data;
  atomic_bool failed;
} inspection;

static void inspect(void *context, nxs_range elements) {
  inspection *job = context;
  nxs_core run = {job->type, 1, elements.end - elements.start};
  if (!nxs_is_finite(run, job->data + elements.start * nxs_width(job->type), NXS_WHOLE))
    atomic_store(&job->failed, true);
}

bool nxs_is_all_finite(const nxs_problem *problem, char *const *cores, int core) {
  nxs_core whole = problem->core[core];
  inspection job = {whole.type, .data = cores[core]};
  nxs_team_split(problem->team, whole.rows * whole.columns, 16384, inspect, &job);
  return !atomic_load(&job.failed);
}

void nxs_keep_part(nxs_core core, char *data, nxs_part part) {
  int64_t width = nxs_width(core.type);
  for (int64_t row = 0; row < core.rows; row++, data += core.columns * width) {
    nxs_range s = span_of(core, row, part);
    memset(data, 0, (size_t)(s.start * width));
    memset(data + s.end * width, 0, (size_t)((core.columns - s.end) * width));
  }
}

typedef struct {
  nxs_move_fn *copy;
  nxs_core core;
  char *to;
  const char *from;
} transposition;

/* A tile at a time, so that each cache line is fetched once. */
static void transpose_columns(void *context, nxs_range columns) {
  enum { TILE = 64 };
  const transposition *t = context;
  int64_t m = t->core.rows, n = t->core.columns, width = nxs_width(t->core.type);
  for (int64_t j = columns.start; j < columns.end; j += TILE)
    for (int64_t i = 0; i < m; i += TILE)
      t->copy(&(nxs_matrix_view){t->to + (j * m + i) * width, m, 1},
              &(nxs_matrix_view){(char *)t->from + (i * n + j) * width, 1, n},
              nxs_min(TILE, columns.end - j), nxs_min(TILE, m - i));
}

void nxs_transpose(const nxs_problem *problem, nxs_core core, char *to, const char *from) {
  nxs_team_split(problem->team, core.columns, 16, transpose_columns,
                 &(transposition){problem->isa->moves->copy[core.type], core, to, from});
}

/* As above, a fixed count is vectorised. */
#define SCALE(T)                                                                                   \
  static void scale_##T(T x[], int64_t count, int64_t step, T factor) {                            \
    int64_t done = 0;                                                                              \
    for (; step == 1 && count - done >= 16; done += 16)                                            \
      for (int i = 0; i < 16; i++)                                                                 \
        x[done + i] = x[done + i] * factor + (T)0;                                                 \
    for (; done < count; done++)                                                                   \
      x[done * step] = x[done * step] * factor + (T)0;                                             \
  }
SCALE(f32)
SCALE(f64)
SCALE(c64)
SCALE(c128)

void nxs_scale(nxs_type type, char *data, int64_t count, int64_t step, c128 factor) {
  switch (type) {
  case NXS_F32: scale_f32((f32 *)data, count, step, (f32)factor); break;
  case NXS_F64: scale_f64((f64 *)data, count, step, (f64)factor); break;
  case NXS_C64: scale_c64((c64 *)data, count, step, (c64)factor); break;
  default: scale_c128((c128 *)data, count, step, factor); break;
  }
}

void nxs_conjugate(nxs_type type, char *data, int64_t count) {
  for (int64_t i = 0; nxs_is_complex(type) && i < count; i++)
    nxs_set(type, data, i, conj(nxs_get(type, data, i)));
}

void nxs_fail(const nxs_problem *problem, char *const *cores) {
  for (int result = 0; result < problem->routine->result_count; result++) {
    nxs_core core = problem->core[result];
    if (nxs_is_integer(core.type)) continue;
    for (int64_t i = 0; i < core.rows * core.columns; i++)
      nxs_set(core.type, cores[result], i, nxs_complex(NAN, NAN));
  }
}

/* With a constant type, the loop has no switch. */
NXS_INLINE c128 largest_of(nxs_type type, const char *data, int64_t count, int64_t step) {
  int64_t place = 0;
  double most = 0;
  for (int64_t i = 0; i < count; i++) {
    c128 x = nxs_get(type, data, i * step);
    double size = type <= NXS_F64 ? fabs(creal(x)) : creal(x) * creal(x) + cimag(x) * cimag(x);
    if (__builtin_expect(size > most, 0)) {
      most = size;
      place = i;
    }
  }
  return most > 0 ? nxs_get(type, data, place * step) : 1;
}

c128 nxs_orient(nxs_type type, char *data, int64_t count, int64_t step) {
  c128 largest = type == NXS_F32   ? largest_of(NXS_F32, data, count, step)
                 : type == NXS_F64 ? largest_of(NXS_F64, data, count, step)
                                   : largest_of(type, data, count, step);
  c128 factor = conj(largest) / cabs(largest);
  nxs_scale(type, data, count, step, factor);
  return factor;
}
