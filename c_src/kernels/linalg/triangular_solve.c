/* The X where A X = B or X A = B, for a triangular A, whose other triangle is ignored. Its options
 * say whether A is on the left, whether it is lower triangular, and whether to transpose it. */
#include <string.h>

#include "kernels/blas/blas.h"
#include "kernels/linalg/matrix.h"
#include "kernels/team.h"

enum { X, A, B };
enum { LEFT, LOWER, TRANSPOSED };

static bool accepts(const nxs_problem *p) {
  nxs_core a = p->core[A], b = p->core[B];
  int64_t n = p->option[LEFT] ? b.rows : b.columns;
  return nxs_lapack_accepts(b) && nxs_core_is(a, b.type, n, n) && nxs_lapack_accepts(a) &&
         nxs_core_is(p->core[X], b.type, b.rows, b.columns);
}

static int64_t scratch_bytes(const nxs_problem *p NXS_UNUSED) {
  return 0;
}

static double work(const nxs_problem *p) {
  double n = (double)p->core[A].rows, size = (double)(p->core[B].rows * p->core[B].columns);
  return nxs_lapack_work(p->core[A].type, n * (size / 2 + 10 * n));
}

static bool is_singular(nxs_core a, const char *data) {
  for (int64_t i = 0; i < a.rows; i++)
    if (nxs_get(a.type, data, i * a.columns + i) == 0) return true;
  return false;
}

/* Solves for row `i` of X, given the rows from `start` to `end`. */
#define SOLVE_ROW(T)                                                                               \
  static void solve_row_##T(nxs_matrix_view a, nxs_matrix_view x, int64_t columns, int64_t i,      \
                            int64_t start, int64_t end) {                                          \
    const T *factors = (const T *)a.data + i * a.row;                                              \
    T *row = (T *)x.data + i * x.row;                                                              \
    for (int64_t k = start; k < end; k++) {                                                        \
      const T factor = factors[k * a.column], *known = (const T *)x.data + k * x.row;              \
      for (int64_t j = 0; j < columns; j++)                                                        \
        row[j * x.column] -= factor * known[j * x.column];                                         \
    }                                                                                              \
    for (int64_t j = 0; j < columns; j++)                                                          \
      row[j * x.column] /= factors[i * a.column];                                                  \
  }
SOLVE_ROW(f32)
SOLVE_ROW(f64)
SOLVE_ROW(c64)
SOLVE_ROW(c128)

/* X A = B is solved as its transpose, which has A on the left. */
static void substitute(const nxs_problem *p, char *const *cores) {
  static void (*const solve_row[])(nxs_matrix_view, nxs_matrix_view, int64_t, int64_t, int64_t,
                                   int64_t) = {[NXS_F32] = solve_row_f32,
                                               [NXS_F64] = solve_row_f64,
                                               [NXS_C64] = solve_row_c64,
                                               [NXS_C128] = solve_row_c128};
  nxs_core b = p->core[B];
  bool left = p->option[LEFT], flipped = left == (p->option[TRANSPOSED] != 0);
  bool lower = (p->option[LOWER] != 0) != flipped;
  int64_t n = p->core[A].rows, columns = left ? b.columns : b.rows;
  nxs_matrix_view a = {cores[A], flipped ? 1 : n, flipped ? n : 1};
  nxs_matrix_view x = {cores[X], left ? b.columns : 1, left ? 1 : b.columns};
  for (int64_t done = 0; done < n && nxs_may_continue(p->preemption, done * columns); done++) {
    int64_t i = lower ? done : n - 1 - done;
    solve_row[b.type](a, x, columns, i, lower ? 0 : i + 1, lower ? i : n);
  }
}

typedef struct {
  nxs_triangle form;
  nxs_block a, x;
} equation;

static void solve_piece(void *context, nxs_range piece) {
  const equation *e = context;
  nxs_range whole = {0, e->a.rows};
  nxs_trsm(e->form, e->a,
           e->form.left ? nxs_part_of(e->x, whole, piece) : nxs_part_of(e->x, piece, whole));
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch NXS_UNUSED) {
  nxs_core a = p->core[A], b = p->core[B];
  if (!nxs_is_finite(a, cores[A], p->option[LOWER] ? NXS_LOWER : NXS_UPPER) ||
      is_singular(a, cores[A])) {
    nxs_fail(p, cores);
    return;
  }

  memcpy(cores[X], cores[B], (size_t)nxs_core_bytes(b));
  if (!nxs_blas()->found || !nxs_blas_can_read(cores[A], a.type)) {
    substitute(p, cores);
    return;
  }

  /* Transposing the whole equation swaps the sides and the triangles. */
  equation e = {{!p->option[LEFT], !p->option[LOWER], .transposed = p->option[TRANSPOSED] != 0},
                nxs_dense_block(a.type, cores[A], a.rows, a.rows),
                nxs_dense_block(a.type, cores[X], b.columns, b.rows)};
  nxs_team_split(p->team, p->option[LEFT] ? b.columns : b.rows, 16, solve_piece, &e);
}

const nxs_routine nxs_triangular_solve_routine = {
    .name = "triangular_solve",
    .result_count = 1,
    .input_count = 2,
    .option_count = 3,
    .core_rank = {2, 2, 2},
    .uses_blas = true,
    .uses_team = true,
    .has_fallback = true,
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
    .batched = NXS_BATCHED_TRIANGULAR_SOLVE,
};
