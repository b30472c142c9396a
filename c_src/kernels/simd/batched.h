/* The kernels of kernels/batched.h for one width. batched.c includes this with NAMED, the float T
 * and its limits, and the vectors MASK and BITS of its width defined. A matrix is an array of
 * vectors. Cores are numbered as in the files of kernels/linalg, which state the results. */

typedef NXS_JOIN(v, T) NAMED(loose) NXS_UNALIGNED;
#define V NAMED(loose)
#define LANES ((int64_t)(sizeof(V) / sizeof(T)))
#define WIDTH ((int64_t)sizeof(T))
#define SPLAT NAMED(splat)
#define SELECT NAMED(select)
#define SIGN(a) ((BITS)(a) & (BITS)SPLAT((T)-0.0))
#define FLIP(a, sign) ((V)((BITS)(a) ^ (sign)))
#define ABS(a) FLIP(a, SIGN(a))

/* The lanes from `count` on repeat the last member. */
NXS_INLINE void NAMED(list_members)(int64_t *at, int64_t step, int64_t count) {
  for (int64_t lane = 0; lane < LANES; lane++)
    at[lane] = nxs_min(lane, count - 1) * step;
}

/* Moves `length` elements of each member, which starts `at` elements from `data`. */
NXS_INLINE void NAMED(move_run)(V *lanes, char *data, const int64_t *at, int64_t length,
                                bool outward) {
  const int64_t square = 16 / WIDTH;
  for (int64_t next = 0; length >= square && next < length; next += square) {
    int64_t i = nxs_min(next, length - square);
    if (outward) NAMED(store_squares)(data + i * WIDTH, at, (const char *)(lanes + i));
    if (!outward) LOAD_SQUARES((char *)(lanes + i), sizeof(V), data + i * WIDTH, at);
  }
  for (int64_t i = 0; length < square && i < length; i++) {
    V a = outward ? lanes[i] : (V){0};
    NXS_UNROLL
    for (int lane = 0; lane < LANES; lane++) {
      if (outward) ((T *)data)[at[lane] + i] = a[lane];
      if (!outward) a[lane] = ((const T *)data)[at[lane] + i];
    }
    if (!outward) lanes[i] = a;
  }
}

static void NAMED(load_run)(V *to, char *from, const int64_t *at, int64_t length) {
  NAMED(move_run)(to, from, at, length, false);
}

static void NAMED(store_run)(V *from, char *to, const int64_t *at, int64_t length) {
  NAMED(move_run)(from, to, at, length, true);
}

/* Moves a core, and returns the lanes in which it is not finite. */
static MASK NAMED(move)(const nxs_problem *p, const nxs_members *members, int core, V *lanes,
                        bool outward) {
  int64_t at[LANES], length = p->core[core].rows * p->core[core].columns;
  NAMED(list_members)(at, members->step[core] / WIDTH, members->count);
  (outward ? NAMED(store_run) : NAMED(load_run))(lanes, members->first[core], at, length);
  MASK special = {0};
  for (int64_t i = 0; i < length; i++)
    special |= lanes[i] * 0 != 0;
  return special;
}

#define LOAD(core, lanes) NAMED(move)(p, members, core, lanes, false)
#define STORE(core, lanes) NAMED(move)(p, members, core, lanes, true)
#define METHOD(name)                                                                               \
  static uint32_t NAMED(name)(const nxs_problem *p, const nxs_members *members, char *scratch)

static uint32_t NAMED(bits_of)(MASK mask) {
  uint32_t bits = 0;
  for (int lane = 0; lane < LANES; lane++)
    bits |= (uint32_t)(mask[lane] & 1) << lane;
  return bits;
}

NXS_INLINE void NAMED(swap_where)(MASK where, V *a, V *b, int64_t count) {
  for (int64_t j = 0; j < count; j++) {
    V held = a[j];
    a[j] = SELECT(where, b[j], held);
    b[j] = SELECT(where, held, b[j]);
  }
}

NXS_INLINE V NAMED(inner)(const V *a, int64_t a_step, const V *b, int64_t b_step, int64_t count) {
  V sum = {0};
  for (int64_t k = 0; k < count; k++)
    sum = NAMED(mul_add)(a[k * a_step], b[k * b_step], sum);
  return sum;
}

static void NAMED(identity)(V *a, int64_t rows, int64_t columns) {
  for (int64_t i = 0; i < rows; i++)
    for (int64_t j = 0; j < columns; j++)
      a[i * columns + j] = SPLAT(i == j);
}

#include "kernels/simd/batched_solvers.h"

#include "kernels/simd/batched_orthogonal.h"

/* Moves a matrix in runs that are as long as its strides allow, and returns its strides in lanes.
 * An element has `parts` real numbers. */
NXS_INLINE nxs_matrix_view NAMED(move_matrix)(V *lanes, nxs_matrix_view m, int64_t rows,
                                              int64_t columns, int64_t parts, const int64_t *at,
                                              void (*move)(V *, char *, const int64_t *, int64_t)) {
  bool down = rows > 1 && (columns == 1 || m.row == 1);
  int64_t lines = down ? columns : rows, length = down ? rows : columns;
  int64_t line_step = down ? m.column : m.row, step = down ? m.row : m.column;
  nxs_matrix_view inside = {(char *)lanes, down ? parts : length * parts,
                            down ? length * parts : parts};
  if (step == 1 && line_step == length) {
    length *= lines;
    lines = 1;
  }
  for (int64_t line = 0, run = step == 1 ? length : 1; line < lines; line++)
    for (int64_t i = 0; i < length; i += run, lanes += run * parts)
      move(lanes, m.data + (line * line_step + i * step) * parts * WIDTH, at, run * parts);
  return inside;
}

NXS_INLINE void NAMED(multiply_lanes)(const nxs_matmul p, nxs_family family, int64_t depth) {
  for (int64_t j = 0; j < p.n; j++)
    for (int64_t i = 0; i < p.m; i++) {
      const V *a = (const V *)p.a.data + i * p.a.row, *b = (const V *)p.b.data + j * p.b.column;
      V *c = (V *)p.c.data + i * p.c.row + j * p.c.column;
#define INNER(x, y) NAMED(inner)(x, p.a.column, y, p.b.row, depth)
      if (family == NXS_FLOAT) {
        *c = INNER(a, b);
      } else if (family == NXS_COMPLEX) {
        c[0] = INNER(a, b) - INNER(a + 1, b + 1);
        c[1] = INNER(a, b + 1) + INNER(a + 1, b);
      } else {
        BITS sum = {0};
        for (int64_t k = 0; k < depth; k++)
          sum += (BITS)a[k * p.a.column] * (BITS)b[k * p.b.row];
        *c = (V)sum;
      }
#undef INNER
    }
}

/* A constant depth unrolls. */
static void NAMED(multiply_members)(const nxs_matmul *p, nxs_family family) {
  switch (family == NXS_FLOAT ? p->k : 0) {
  case 2: NAMED(multiply_lanes)(*p, NXS_FLOAT, 2); break;
  case 3: NAMED(multiply_lanes)(*p, NXS_FLOAT, 3); break;
  case 4: NAMED(multiply_lanes)(*p, NXS_FLOAT, 4); break;
  default: NAMED(multiply_lanes)(*p, family, p->k); break;
  }
}

static void NAMED(multiply)(const nxs_batched_matmul *job) {
  nxs_family family = nxs_types[job->type].family;
  int64_t parts = family == NXS_COMPLEX ? 2 : 1, at[3][LANES];
  nxs_matmul p = job->first, inside = p;
  V *a = (V *)job->scratch, *b = a + p.m * p.k * parts, *c = b + p.k * p.n * parts;
  bool down = p.m > 1 && (p.n == 1 || p.c.row == 1);
  inside.c = (nxs_matrix_view){(char *)c, down ? parts : p.n * parts, down ? p.m * parts : parts};
  for (int64_t first = 0; first < job->count; first += LANES) {
    for (int i = 0; i < 3 && (first == 0 || job->count - first < LANES); i++)
      NAMED(list_members)(at[i], job->step[i] * parts, job->count - first);
    p.c.data = job->first.c.data + first * job->step[0] * parts * WIDTH;
    p.a.data = job->first.a.data + first * job->step[1] * parts * WIDTH;
    p.b.data = job->first.b.data + first * job->step[2] * parts * WIDTH;
    fetch_later(p.a.data, job->step[1] * parts * WIDTH, p.m * p.k * parts * WIDTH, LANES);
    fetch_later(p.b.data, job->step[2] * parts * WIDTH, p.k * p.n * parts * WIDTH, LANES);
    inside.a = NAMED(move_matrix)(a, p.a, p.m, p.k, parts, at[1], NAMED(load_run));
    if (first == 0 || job->step[2])
      inside.b = NAMED(move_matrix)(b, p.b, p.k, p.n, parts, at[2], NAMED(load_run));
    NAMED(multiply_members)(&inside, family);
    NAMED(move_matrix)(c, p.c, p.m, p.n, parts, at[0], NAMED(store_run));
  }
}

#undef METHOD
#undef STORE
#undef LOAD
#undef ABS
#undef FLIP
#undef SIGN
#undef SELECT
#undef SPLAT
#undef WIDTH
#undef LANES
#undef V
#undef LOAD_SQUARES
#undef TINY
#undef EPSILON
#undef BITS
#undef MASK
#undef T
