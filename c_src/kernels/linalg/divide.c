/* A node of the tree is a range of rows and columns, and a leaf has one of each. The vectors of its
 * two halves turn its matrix into a diagonal one with a term of rank one, by Cuppen's method, or
 * with one dense row, by Gu and Eisenstat's. Either leads to a secular equation.
 *
 * A bidiagonal matrix gets one more column, of zeros, so that each node has a row fewer than
 * columns. Its last right vector spans its null space, and its last row joins it to the next. */
#include "kernels/linalg/divide.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/linalg/panels.h"
#include "kernels/pieces.h"
#include "kernels/secular.h"
#include "kernels/team.h"

enum { RIGHT, LEFT };
/* The halves of a node in which a vector has elements. Products skip the other. */
enum { TOP = 1, BOTTOM = 2, BOTH = TOP | BOTTOM };
enum { SMALLEST_SHARED = 96, LARGEST_PLAIN = 8, GRAIN = 16 };

/* A node uses only its own range of each array, and its own square of each matrix. */
typedef struct {
  const nxs_isa *isa;
  nxs_condensed matrix;
  nxs_type type;
  bool bidiagonal;
  int64_t size;
  nxs_block vectors[2], gathered, mixing;
  /* By column of `vectors`. */
  double *values, *z;
  char *halves;
  /* Lists of columns. `order` has those of each solved node by ascending value. */
  int *order, *kept, *deflated, *sources;
  double *poles[2], *weights[2], *origins, *offsets;
  atomic_bool failed;
} tree;

typedef struct {
  tree *tree;
  nxs_range range;
  int64_t middle;
  /* A power of two near its norm, by which z and the equation are divided. */
  double scale;
  /* The larger element that joins the halves, also divided by it. */
  double coupling;
  int *kept, *deflated, *sources;
  int64_t kept_count, deflated_count;
  nxs_secular equation;
  /* The gathered columns that have elements in the top half, and in the bottom one. */
  nxs_range reaching[2];
  int side;
} node;

static void lay_out(tree *t, int64_t n, nxs_pieces *pieces) {
  int64_t size = t->size = n + t->bidiagonal, pitch = nxs_pitch_for(t->type, size);
  nxs_block *matrices[] = {&t->gathered, &t->mixing, &t->vectors[RIGHT], &t->vectors[LEFT]};
  for (int i = 0; i < 3 + t->bidiagonal; i++)
    *matrices[i] = (nxs_block){t->type, nxs_piece(pieces, size * pitch * nxs_width(t->type)),
                               (int)size, (int)size, (int)pitch};
  double **numbers[] = {&t->values,     &t->z,          &t->poles[0], &t->poles[1],
                        &t->weights[0], &t->weights[1], &t->origins,  &t->offsets};
  for (int i = 0; i < 8; i++)
    *numbers[i] = (double *)nxs_piece(pieces, size * (int64_t)sizeof(double));
  int **lists[] = {&t->order, &t->kept, &t->deflated, &t->sources};
  for (int i = 0; i < 4; i++)
    *lists[i] = (int *)nxs_piece(pieces, size * (int64_t)sizeof(int));
  t->halves = nxs_piece(pieces, size);
}

int64_t nxs_divide_scratch(nxs_type type, int64_t n, bool bidiagonal) {
  nxs_pieces pieces = {0};
  lay_out(&(tree){.type = nxs_real_type(type), .bidiagonal = bidiagonal}, n, &pieces);
  return pieces.used;
}

static double element(const tree *t, const char *data, int64_t index) {
  return t->type == NXS_F32 ? ((const f32 *)data)[index] : ((const f64 *)data)[index];
}

static double beside(const tree *t, int64_t i) {
  return i >= 0 && i + 1 < t->matrix.right.rows ? element(t, t->matrix.beside, i) : 0;
}

static char *address(nxs_block a, int64_t row, int64_t column) {
  return a.data + (column * a.pitch + row) * nxs_width(a.type);
}

/* Relative to a node's scale, anything this small is negligible, even beside its smaller values. */
static double faintest(const tree *t) {
  return nxs_epsilon(t->type) * nxs_epsilon(t->type);
}

/* A change that is as harmless as rounding a number of this size. Going by the numbers that it
 * touches, and not by the node's norm, keeps the small values of a graded matrix. */
static double tolerance(const tree *t, double size) {
  return 2 * nxs_epsilon(t->type) * size + faintest(t);
}

static void merge_lists(const double *values, int *to, const int *a, int64_t a_count, const int *b,
                        int64_t b_count) {
  for (const int *a_end = a + a_count, *b_end = b + b_count; a < a_end || b < b_end;)
    *to++ = b == b_end || (a < a_end && values[*a] <= values[*b]) ? *a++ : *b++;
}

/* Finds the node's scale and z. For a tridiagonal matrix, z is too large by the root of the
 * element that joins the halves. */
static void couple(node *m) {
  tree *t = m->tree;
  double after = beside(t, m->middle - 1);
  double before = t->bidiagonal ? element(t, t->matrix.diagonal, m->middle - 1) : fabs(after);
  double norm = fmax(fmax(fabs(before), fabs(after)), DBL_MIN / DBL_EPSILON);
  for (int64_t j = m->range.start; j < m->range.end; j++)
    if (fabs(t->values[j]) > norm) norm = fabs(t->values[j]);
  m->scale = ldexp(1, ilogb(norm));
  m->coupling = fmax(fabs(before), fabs(after)) / m->scale;
  for (int64_t j = m->range.start; j < m->range.end; j++) {
    bool top = j < m->middle;
    t->halves[j] = top ? TOP : BOTTOM;
    t->z[j] = (top ? before : after) / m->scale *
              element(t, address(t->vectors[RIGHT], m->middle - top, j), 0);
  }
}

#define ROTATE(T)                                                                                  \
  for (int64_t i = 0; i < m->range.end - m->range.start; i++) {                                    \
    double held = ((T *)a)[i];                                                                     \
    ((T *)a)[i] = (T)(cosine * held + sine * ((T *)b)[i]);                                         \
    ((T *)b)[i] = (T)(cosine * ((T *)b)[i] - sine * held);                                         \
  }

/* Rotates two columns of the first `sides`, so that all their z is in the first. Returns the
 * cosine, which is not negative. */
static double rotate(const node *m, int sides, int64_t keeps, int64_t loses) {
  tree *t = m->tree;
  double *z = t->z, both = copysign(sqrt(z[keeps] * z[keeps] + z[loses] * z[loses]), z[keeps]);
  double cosine = z[keeps] / both, sine = z[loses] / both;
  z[keeps] = both;
  t->halves[keeps] = (char)(t->halves[keeps] | t->halves[loses]);
  for (int side = 0; side < sides; side++) {
    char *a = address(t->vectors[side], m->range.start, keeps);
    char *b = address(t->vectors[side], m->range.start, loses);
    if (t->type == NXS_F32) {
      ROTATE(f32)
    } else {
      ROTATE(f64)
    }
  }
  return cosine;
}

/* They come nearly in order. */
static void add_deflated(node *m, int column) {
  const double *values = m->tree->values;
  int64_t place = m->deflated_count++;
  for (; place > 0 && values[m->deflated[place - 1]] > values[column]; place--)
    m->deflated[place] = m->deflated[place - 1];
  m->deflated[place] = column;
}

/* Keeps a column for the equation, unless it is already a vector of the node. A rotation makes it
 * one if its value is nearly 0, and makes the last one that was kept one if they nearly tie. */
static void sift(node *m, int column) {
  tree *t = m->tree;
  double *values = t->values, z = t->z[column], size = fabs(values[column]) / m->scale;
  if (fabs(z) <= tolerance(t, size > m->coupling ? size : m->coupling)) {
    add_deflated(m, column);
    return;
  }
  if (t->bidiagonal && size <= faintest(t)) {
    values[column] *= rotate(m, 1, m->kept[0], column);
    add_deflated(m, column);
    return;
  }
  if (m->kept_count > t->bidiagonal) {
    int last = m->kept[m->kept_count - 1];
    double gap = values[column] - values[last], other = t->z[last];
    if (fabs(gap / m->scale * z * other) <= tolerance(t, size) * (z * z + other * other)) {
      double cosine = rotate(m, 1 + t->bidiagonal, column, last);
      double shift = gap * (1 - cosine * cosine);
      values[column] -= shift;
      values[last] += shift;
      m->kept_count--;
      add_deflated(m, last);
    }
  }
  m->kept[m->kept_count++] = column;
}

static void deflate(node *m) {
  tree *t = m->tree;
  int64_t top = m->middle - m->range.start - t->bidiagonal;
  int64_t bottom = m->range.end - m->middle - t->bidiagonal;
  if (t->bidiagonal) {
    /* Of the halves' null vectors, one combination is the node's, and the other has the pole 0. */
    m->kept[m->kept_count++] = (int)m->middle - 1;
    if (fabs(t->z[m->range.end - 1]) > faintest(t)) rotate(m, 1, m->middle - 1, m->range.end - 1);
  }
  merge_lists(t->values, m->sources, t->order + m->range.start, top, t->order + m->middle, bottom);
  for (int64_t i = 0; i < top + bottom; i++)
    sift(m, m->sources[i]);
}

static void pose_equation(node *m) {
  const tree *t = m->tree;
  int64_t start = m->range.start;
  nxs_secular *e = &m->equation;
  *e = (nxs_secular){t->type,
                     t->bidiagonal,
                     m->kept_count,
                     t->poles[0] + start,
                     t->weights[0] + start,
                     t->origins + start,
                     t->offsets + start};
  double excess = t->bidiagonal ? 1 : sqrt(m->coupling);
  for (int64_t i = 0; i < e->count; i++) {
    e->poles[i] = t->values[m->kept[i]] / m->scale;
    e->weights[i] = t->z[m->kept[i]] / excess;
  }
  /* The pole 0 cannot be deflated. */
  if (t->bidiagonal && fabs(e->weights[0]) < faintest(t)) e->weights[0] = faintest(t);
}

static void find_roots(void *context, nxs_range roots) {
  const node *m = context;
  if (!m->tree->isa->secular->solve(&m->equation, roots)) atomic_store(&m->tree->failed, true);
}

static void reweigh(void *context, nxs_range poles) {
  const node *m = context;
  m->tree->isa->secular->reweigh(&m->equation, poles);
}

/* Lists the kept columns by their halves, with the equation's terms in the same order, and then the
 * deflated ones. */
static void group_columns(node *m) {
  static const char groups[] = {TOP, BOTH, BOTTOM};
  const tree *t = m->tree;
  double *poles = t->poles[1] + m->range.start, *weights = t->weights[1] + m->range.start;
  int64_t count = 0, ends[3];
  for (int group = 0; group < 3; ends[group++] = count)
    for (int64_t i = 0; i < m->kept_count; i++) {
      if (t->halves[m->kept[i]] != groups[group]) continue;
      poles[count] = m->equation.poles[i];
      weights[count] = m->equation.weights[i];
      m->sources[count++] = m->kept[i];
    }
  memcpy(m->sources + count, m->deflated, (size_t)m->deflated_count * sizeof(int));
  m->equation.poles = poles;
  m->equation.weights = weights;
  m->reaching[0] = (nxs_range){0, ends[1]};
  m->reaching[1] = (nxs_range){ends[0], ends[2]};
}

static nxs_block square_of(const node *m, nxs_block whole) {
  return nxs_part_of(whole, m->range, m->range);
}

static void gather(void *context, nxs_range columns) {
  const node *m = context;
  nxs_block to = square_of(m, m->tree->gathered);
  for (int64_t j = columns.start; j < columns.end; j++)
    memcpy(address(to, 0, j), address(m->tree->vectors[m->side], m->range.start, m->sources[j]),
           (size_t)to.rows * (size_t)nxs_width(to.type));
}

static void restore_deflated(void *context, nxs_range columns) {
  const node *m = context;
  nxs_block from = square_of(m, m->tree->gathered), to = square_of(m, m->tree->vectors[m->side]);
  nxs_range rows = {0, to.rows},
            deflated = {m->kept_count + columns.start, m->kept_count + columns.end};
  nxs_copy_block(nxs_part_of(to, rows, deflated), nxs_part_of(from, rows, deflated));
}

/* A call into BLAS takes a lock, which the many small nodes would fight over. */
static void multiply(const nxs_isa *isa, nxs_block c, nxs_block a, nxs_block b) {
  if (a.columns == 0) {
    nxs_set_identity(c, c.columns);
  } else if (c.rows > LARGEST_PLAIN) {
    nxs_block_product(c, NXS_OVERWRITES, a, false, b);
  } else {
    isa->plain_matmul->multiply[c.type](&(nxs_matmul){{b.data, b.pitch, 1},
                                                      {a.data, a.pitch, 1},
                                                      {c.data, c.pitch, 1},
                                                      c.columns,
                                                      c.rows,
                                                      a.columns,
                                                      false});
  }
}

static void mix(void *context, nxs_range roots) {
  const node *m = context;
  const tree *t = m->tree;
  nxs_block mixing = square_of(m, t->mixing), gathered = square_of(m, t->gathered);
  for (int64_t j = roots.start; j < roots.end; j++)
    t->isa->secular->vector(&m->equation, j, m->side == LEFT, address(mixing, 0, j));
  int64_t top = m->middle - m->range.start;
  for (int half = 0; half < 2; half++) {
    nxs_range rows = half ? (nxs_range){top, mixing.rows} : (nxs_range){0, top};
    multiply(t->isa, nxs_part_of(square_of(m, t->vectors[m->side]), rows, roots),
             nxs_part_of(gathered, rows, m->reaching[half]),
             nxs_part_of(mixing, m->reaching[half], roots));
  }
}

/* The roots now have the first columns, and the deflated values the next. */
static void record_values(const node *m) {
  const tree *t = m->tree;
  int64_t start = m->range.start, count = m->kept_count + m->deflated_count;
  bool singular = t->bidiagonal && fabs(t->z[m->kept[0]]) < faintest(t);
  double *fresh = t->z + start;
  for (int64_t i = 0; i < m->kept_count; i++) {
    double origin = m->equation.origins[i], offset = m->equation.offsets[i];
    fresh[i] = m->scale * (t->bidiagonal ? sqrt(origin * origin + offset) : origin + offset);
  }
  if (singular) fresh[0] = 0;
  for (int64_t i = 0; i < m->deflated_count; i++)
    fresh[m->kept_count + i] = t->values[m->deflated[i]];
  for (int64_t i = 0; i < count; i++) {
    t->values[start + i] = fresh[i];
    m->sources[i] = (int)(start + i);
  }
  merge_lists(t->values, t->order + start, m->sources, m->kept_count, m->sources + m->kept_count,
              m->deflated_count);
}

static int64_t middle_of(nxs_range range) {
  return (range.start + range.end) / 2;
}

static void join_halves(tree *t, nxs_range range, nxs_team *team) {
  node m = {t,
            range,
            middle_of(range),
            .kept = t->kept + range.start,
            .deflated = t->deflated + range.start,
            .sources = t->sources + range.start};
  couple(&m);
  deflate(&m);
  pose_equation(&m);
  nxs_team_split(team, m.kept_count, GRAIN, find_roots, &m);
  nxs_team_split(team, m.kept_count, GRAIN, reweigh, &m);
  group_columns(&m);
  for (m.side = RIGHT; m.side <= t->bidiagonal; m.side++) {
    nxs_team_split(team, m.kept_count + m.deflated_count, GRAIN, gather, &m);
    nxs_team_split(team, m.kept_count, GRAIN, mix, &m);
    nxs_team_split(team, m.deflated_count, GRAIN, restore_deflated, &m);
  }
  record_values(&m);
}

/* The bits of `index` choose the halves on the way down. */
static nxs_range node_at(nxs_range range, int depth, int64_t index) {
  while (depth-- > 0)
    *(index >> depth & 1 ? &range.start : &range.end) = middle_of(range);
  return range;
}

/* Joins all the nodes within a range that are less than `depth` below it. */
static void join_levels(tree *t, nxs_range whole, int depth, nxs_team *team) {
  while (depth-- > 0)
    for (int64_t i = 0; i < INT64_C(1) << depth; i++) {
      nxs_range range = node_at(whole, depth, i);
      if (range.end - range.start > 1) join_halves(t, range, team);
    }
}

typedef struct {
  tree *tree;
  int depth;
} subtrees;

static void solve_subtree(void *context, int64_t task) {
  const subtrees *all = context;
  tree *t = all->tree;
  nxs_range range = node_at((nxs_range){0, t->size}, all->depth, task);
  for (int side = RIGHT; side <= t->bidiagonal; side++)
    nxs_set_identity(nxs_part_of(t->vectors[side], (nxs_range){0, t->size}, range), -range.start);
  for (int64_t i = range.start; i < range.end; i++) {
    t->order[i] = (int)i;
    t->values[i] = t->bidiagonal ? 0
                                 : element(t, t->matrix.diagonal, i) - fabs(beside(t, i - 1)) -
                                       fabs(beside(t, i));
  }
  int depth = 0;
  while (INT64_C(1) << depth < range.end - range.start)
    depth++;
  join_levels(t, range, depth, NULL);
}

static void write_results(void *context, nxs_range columns) {
  const tree *t = context;
  int64_t n = t->matrix.right.rows;
  for (int64_t j = columns.start; j < columns.end; j++) {
    int column = t->order[t->bidiagonal ? n - 1 - j : j];
    nxs_set(t->type, t->matrix.diagonal, j, t->values[column]);
    for (int side = RIGHT; side <= t->bidiagonal; side++) {
      nxs_block to = side == LEFT ? t->matrix.left : t->matrix.right;
      const char *from = address(t->vectors[side], 0, column);
      if (to.type == t->type) {
        memcpy(address(to, 0, j), from, (size_t)(n * nxs_width(to.type)));
      } else {
        t->isa->converts->convert[t->type][to.type](address(to, 0, j), from, NULL, NULL, (size_t)n,
                                                    to.type);
      }
    }
  }
}

bool nxs_divide_and_conquer(const nxs_problem *problem, nxs_condensed matrix, char *scratch) {
  tree t = {problem->isa, matrix, nxs_real_type(matrix.right.type),
            .bidiagonal = matrix.left.rows > 0};
  lay_out(&t, matrix.right.rows, &(nxs_pieces){scratch, 0});
  subtrees all = {&t, 0};
  while (problem->team && 1 << all.depth < problem->team->size &&
         t.size >> all.depth >= SMALLEST_SHARED)
    all.depth++;
  nxs_team_run(problem->team, INT64_C(1) << all.depth, solve_subtree, &all);
  join_levels(&t, (nxs_range){0, t.size}, all.depth, problem->team);
  nxs_team_split(problem->team, matrix.right.rows, GRAIN, write_results, &t);
  return !atomic_load(&t.failed);
}
