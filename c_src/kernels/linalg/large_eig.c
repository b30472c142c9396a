#include "kernels/linalg/large_eig.h"

#include <complex.h>
#include <math.h>
#include <string.h>

#include "kernels/linalg/condense.h"
#include "kernels/linalg/schur.h"
#include "kernels/team.h"

enum { SHORTEST_SIDE = 64, MOST_PIECES = 32, FEWEST_IN_PIECE = 32, SOLVED_ROWS = 16 };

typedef struct {
  nxs_bidiagonal job;
  /* The balanced matrix is Z T Z^H, and X has the eigenvectors of T. */
  nxs_block t, z, x;
  char *balance, *work, *rooms;
  int64_t pieces;
  const char *values;
  bool left;
  nxs_block vectors;
} plan;

static int64_t room_bytes(nxs_block t) {
  return nxs_room(t.type, nxs_trevc_workspace(t.rows));
}

static plan lay_out(nxs_core a, nxs_pieces *pieces) {
  int n = (int)a.rows;
  plan f = {nxs_lay_out_job(a.type, n, n, pieces),
            .pieces = nxs_min(MOST_PIECES, n / FEWEST_IN_PIECE)};
  f.t = (nxs_block){a.type, f.job.a, n, n, (int)f.job.pitch};
  f.x = nxs_dense_block(a.type, f.job.right, n, n);
  f.balance = nxs_piece(pieces, nxs_room(a.type, n));
  f.work = nxs_piece(pieces,
                     nxs_max(nxs_schur_scratch(a.type, n), nxs_room(a.type, nxs_eig_workspace(n))));
  f.rooms = nxs_piece(pieces, f.pieces * room_bytes(f.t));
  return f;
}

int64_t nxs_large_eig_scratch(nxs_core a) {
  nxs_pieces pieces = {0};
  if (a.rows >= SHORTEST_SIDE) lay_out(a, &pieces);
  return pieces.used;
}

/* Whether a real column and the next hold the parts of one complex vector. */
static bool starts_pair(const plan *f, int64_t column) {
  return !nxs_is_complex(f->t.type) && creal(nxs_get(f->t.type, f->values, f->t.rows + column)) > 0;
}

static int64_t start_of(const plan *f, int64_t piece) {
  int64_t start = f->t.rows * piece / f->pieces;
  return start + (start > 0 && starts_pair(f, start - 1));
}

static c128 element_of(nxs_block vector, int64_t i) {
  c128 x = nxs_get(vector.type, vector.data, i);
  if (vector.columns == 1) return x;
  return nxs_complex(creal(x), creal(nxs_get(vector.type, vector.data, vector.pitch + i)));
}

/* As geev, gives it the length 1 and makes its largest element real. That element keeps its sign in
 * a real matrix. */
static void normalise(nxs_block vector) {
  double bound = 0, squares = 0, most = 0;
  for (int64_t i = 0; i < vector.rows; i++) {
    c128 x = element_of(vector, i);
    if (fabs(creal(x)) + fabs(cimag(x)) > bound) bound = fabs(creal(x)) + fabs(cimag(x));
  }
  int64_t place = 0;
  for (int64_t i = 0; i < vector.rows; i++) {
    c128 x = element_of(vector, i) * (1 / bound);
    double square = creal(x) * creal(x) + cimag(x) * cimag(x);
    squares += square;
    if (square > most) {
      most = square;
      place = i;
    }
  }
  c128 largest = element_of(vector, place);
  c128 factor = conj(largest) / cabs(largest) / sqrt(squares) / bound;
  if (!nxs_is_complex(vector.type) && creal(largest) < 0) factor = -factor;
  for (int64_t i = 0; i < vector.rows; i++) {
    c128 x = i == place ? creal(largest * factor) : element_of(vector, i) * factor;
    nxs_set(vector.type, vector.data, i, x);
    if (vector.columns == 2) nxs_set(vector.type, vector.data, vector.pitch + i, cimag(x));
  }
}

/* Of T, or for left vectors of its adjoint. */
static c128 coefficient(const plan *f, int64_t row, int64_t column) {
  return f->left ? conj(nxs_get(f->t.type, f->t.data, row * f->t.pitch + column))
                 : nxs_get(f->t.type, f->t.data, column * f->t.pitch + row);
}

/* As in LAPACK, an eigenvalue that repeats is taken to be a rounding error away. */
static void solve_rows(const plan *f, nxs_range rows, int64_t vector) {
  c128 value = coefficient(f, vector, vector), x[SOLVED_ROWS];
  double least = fmax(nxs_epsilon(f->t.type) * cabs(value), nxs_negligible(f->t.type, f->t.rows));
  int64_t first = f->left ? rows.start : rows.end - 1, step = f->left ? 1 : -1;
  for (int64_t i = 0, row = first; i < rows.end - rows.start; i++, row += step) {
    x[i] = nxs_get(f->x.type, f->x.data, vector * f->x.pitch + row);
    for (int64_t j = 0; j < i; j++)
      x[i] -= coefficient(f, row, first + j * step) * x[j];
    c128 gap = coefficient(f, row, row) - value;
    x[i] = row == vector ? 1 : x[i] / (fabs(creal(gap)) + fabs(cimag(gap)) < least ? least : gap);
    nxs_set(f->x.type, f->x.data, vector * f->x.pitch + row, x[i]);
  }
}

/* LAPACK's trevc would change a complex T as it goes, so that devices could not share it. A vector
 * that overflows here makes the whole method fail. */
static void substitute(const plan *f, nxs_range columns) {
  int64_t n = f->t.rows;
  memset(nxs_part_of(f->x, (nxs_range){0, n}, columns).data, 0,
         (size_t)(n * (columns.end - columns.start) * nxs_width(f->x.type)));
  for (nxs_range rest = {f->left ? columns.start : 0, f->left ? n : columns.end};
       rest.start < rest.end;) {
    nxs_range rows = rest;
    if (f->left) rest.start = rows.end = nxs_min(rest.end, rest.start + SOLVED_ROWS);
    if (!f->left) rest.end = rows.start = nxs_max(rest.start, rest.end - SOLVED_ROWS);
    for (int64_t vector = columns.start; vector < columns.end; vector++)
      solve_rows(f, rows, vector);
    if (rest.start == rest.end) break;
    nxs_block_product(nxs_part_of(f->x, rest, columns), NXS_SUBTRACTS,
                      nxs_part_of(f->t, f->left ? rows : rest, f->left ? rest : rows), f->left,
                      nxs_part_of(f->x, rows, columns));
  }
}

/* X is triangular, and the pieces with the longest columns go first. */
static void find_vectors(void *context, int64_t task) {
  const plan *f = context;
  int64_t n = f->t.rows, piece = f->left ? task : f->pieces - 1 - task;
  nxs_range all = {0, n}, columns = {start_of(f, piece), start_of(f, piece + 1)};
  nxs_range filled = {f->left ? columns.start : 0, f->left ? n : columns.end};
  if (nxs_is_complex(f->t.type)) {
    substitute(f, columns);
  } else {
    nxs_trevc(f->t, f->left, columns, f->x, f->rooms + piece * room_bytes(f->t));
  }
  nxs_block vectors = nxs_part_of(f->vectors, all, columns);
  nxs_block_product(vectors, NXS_OVERWRITES, nxs_part_of(f->z, all, filled), false,
                    nxs_part_of(f->x, filled, columns));
  nxs_gebak(vectors, f->left, f->balance);
  for (int64_t j = columns.start, end; j < columns.end; j = end) {
    end = j + 1 + starts_pair(f, j);
    normalise(nxs_part_of(f->vectors, all, (nxs_range){j, end}));
  }
}

bool nxs_large_eig(const nxs_problem *p, nxs_block a, char *values, char *left, char *right,
                   char *scratch) {
  int64_t n = a.rows;
  nxs_core square = {a.type, n, n};
  plan f = lay_out(square, &(nxs_pieces){scratch, 0});
  double scale =
      nxs_gebal(a, f.balance) ? nxs_condense(p, a.type, NXS_HESSENBERG, &f.job, a.data) : 0;
  if (scale == 0) return false;

  f.z = a;
  if (left || right) nxs_apply_right_reflectors(p, &f.job, f.z, true);
  char *z = left || right ? f.z.data : NULL;
  if (!nxs_schur(p, f.t, values, z, f.x.data, f.work) &&
      !nxs_hseqr(f.t, values, z, (nxs_workspace){f.work, (int)nxs_eig_workspace(n)}))
    return false;

  f.values = values;
  for (int side = 0; side < 2; side++) {
    f.left = side == 0;
    f.vectors = nxs_dense_block(a.type, f.left ? left : right, n, n);
    if (!f.vectors.data) continue;
    nxs_team_run(p->team, f.pieces, find_vectors, &f);
    if (!nxs_is_finite(square, f.vectors.data, NXS_WHOLE)) return false;
  }
  nxs_scale(nxs_real_type(a.type), values, 2 * n, 1, scale);
  return true;
}
