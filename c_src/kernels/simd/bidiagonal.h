/* The kernels of kernels/bidiagonal.h. bidiagonal.c includes this for each type of element E, whose
 * parts are of type T. Passes take whole vectors of rows, as u and x are 0 outside the rows that
 * they change. */

#define V NXS_JOIN(v, T)
#define LANES ((int64_t)(sizeof(V) / sizeof(E)))
#define PARTS ((int64_t)(sizeof(E) / sizeof(T)))
#define COLUMNS NXS_BIDIAGONAL_COLUMNS
#define LOAD REAL(load)

/* A complex product takes two real ones: with a vector, and with its parts exchanged. */
#define PAIR NAMED(pair)
typedef struct {
  V straight, crossed;
} PAIR;

NXS_INLINE V NAMED(exchanged)(V a) {
  V b = a;
  NXS_UNROLL
  for (int i = 0; i < LANES * PARTS; i++)
    b[i] = a[i ^ 1];
  return b;
}

NXS_INLINE V NAMED(alternating)(T even, T odd) {
  V a = {0};
  NXS_UNROLL
  for (int i = 0; i < LANES * PARTS; i++)
    a[i] = i % 2 ? odd : even;
  return a;
}

NXS_INLINE PAIR NAMED(multiplier)(E a) {
  return (PAIR){REAL(splat)((T)a), (T)cimag(a) * NAMED(alternating)(-1, 1)};
}

NXS_INLINE V NAMED(add_multiple)(V sum, V a, PAIR by) {
  sum = REAL(mul_add)(a, by.straight, sum);
  return PARTS == 1 ? sum : REAL(mul_add)(NAMED(exchanged)(a), by.crossed, sum);
}

/* Accumulates the conjugate of `a` times `b`. */
NXS_INLINE void NAMED(add_inner)(PAIR *sum, V a, V b) {
  sum->straight = REAL(mul_add)(a, b, sum->straight);
  if (PARTS == 2) sum->crossed = REAL(mul_add)(a, NAMED(exchanged)(b), sum->crossed);
}

NXS_INLINE E NAMED(total)(PAIR sum) {
  union {
    T parts[2];
    E whole;
  } number = {{REAL(sum_of_lanes)(sum.straight),
               REAL(sum_of_lanes)(sum.crossed * NAMED(alternating)(1, -1))}};
  return number.whole;
}

static double NAMED(load_matrix)(const nxs_bidiagonal *job, const char *from) {
  const T *all = (const T *)from;
  const int64_t rows = job->rows * PARTS, count = rows * job->columns, lanes = LANES * PARTS;
  V most = {0}, poison = {0};
  for (int64_t i = 0; i < count; i += lanes) {
    V a = count - i < lanes ? REAL(load_first)(all + i, count - i) : LOAD(all + i);
    most = REAL(larger)(most, REAL(larger)(a, -a));
    poison += a * 0;
  }
  double largest = 0;
  for (int i = 0; i < lanes; i++)
    largest = fmax(largest, most[i]);
  if (REAL(sum_of_lanes)(poison) != 0 || fabs(log2(largest)) > -2 * ilogb((double)NEGLIGIBLE))
    return 0;

  T factor = (T)ldexp(1, -ilogb(largest));
  for (int64_t j = 0; j < job->columns; j++) {
    T *column = (T *)job->a + j * job->pitch * PARTS;
    for (int64_t i = 0; i < rows; i++)
      column[i] = all[j * rows + i] * factor;
  }
  return ldexp(1, ilogb(largest));
}

static WIDE NAMED(inner)(const E *a, const E *b, int64_t count) {
  WIDE sums[4] = {0};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4)
    for (int j = 0; j < 4; j++)
      sums[j] += (WIDE)CONJ(a[i + j]) * b[i + j];
  for (; i < count; i++)
    sums[0] += (WIDE)CONJ(a[i]) * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Replaces `x` with the vector v for which the adjoint of I - scale v v^H takes it to `beta` times
 * the first axis. But for its first element, v is x times `factor`. */
static reflector NAMED(reflect)(E *x, int64_t count) {
  WIDE top = x[0];
  double rest = (double)NAMED(inner)(x + 1, x + 1, count - 1) + cimag(top) * cimag(top);
  double beta = -copysign(sqrt(creal(top) * creal(top) + rest), creal(top));
  reflector h = {creal(top), 0, 0};
  if (rest > NEGLIGIBLE * NEGLIGIBLE) h = (reflector){beta, (beta - top) / beta, 1 / (top - beta)};
  x[0] = 1;
  for (int64_t i = 1; i < count; i++)
    x[i] = (E)(x[i] * (WIDE)h.factor);
  return h;
}

/* Makes the right reflector of a step from what follows its place in `x`. */
static reflector NAMED(reflect_right)(const nxs_bidiagonal *job, int64_t k, E *x) {
  int64_t count = job->columns - k - 1;
  reflector h = NAMED(reflect)(x + k + 1, count);
  ((T *)job->above)[k] = (T)h.beta;
  ((E *)job->right_scales)[k] = (E)h.scale;
  memcpy((E *)job->right + k * job->columns, x + k + 1, (size_t)count * sizeof(E));
  return h;
}

/* Subtracts u y^H + x v^H from a column. */
static E *NAMED(update_column)(const nxs_bidiagonal *job, int64_t k, int64_t first, const char *y,
                               const char *v) {
  E *column = (E *)job->a + k * job->pitch;
  PAIR minus_y = NAMED(multiplier)(-CONJ(((const E *)y)[k]));
  PAIR minus_v = NAMED(multiplier)(-CONJ(((const E *)v)[k]));
  for (int64_t i = first / LANES * LANES; i < job->rows; i += LANES) {
    V fresh = NAMED(add_multiple)(LOAD(column + i), LOAD((E *)job->u + i), minus_y);
    REAL(store)(column + i, NAMED(add_multiple)(fresh, LOAD((E *)job->x + i), minus_v));
  }
  return column;
}

/* The same for the columns of a pass, and gives their adjoints times the next u. */
NXS_INLINE void NAMED(update_columns)(const nxs_bidiagonal *job, E *a, int64_t first, const E *y,
                                      const E *v, E *products) {
  const int64_t end = job->rows, pitch = job->pitch;
  const E *u = (E *)job->u, *x = (E *)job->x, *next_u = (E *)job->next_u;
  PAIR minus_y[COLUMNS], minus_v[COLUMNS], along[COLUMNS];
  NXS_UNROLL
  for (int c = 0; c < COLUMNS; c++) {
    minus_y[c] = NAMED(multiplier)(-CONJ(y[c]));
    minus_v[c] = NAMED(multiplier)(-CONJ(v[c]));
    along[c] = (PAIR){{0}, {0}};
  }
  for (int64_t i = first; i < end; i += LANES) {
    V us = LOAD(u + i), xs = LOAD(x + i), next = LOAD(next_u + i);
    NXS_UNROLL
    for (int c = 0; c < COLUMNS; c++) {
      V fresh = NAMED(add_multiple)(LOAD(a + c * pitch + i), us, minus_y[c]);
      fresh = NAMED(add_multiple)(fresh, xs, minus_v[c]);
      REAL(store)(a + c * pitch + i, fresh);
      NAMED(add_inner)(&along[c], fresh, next);
    }
  }
  NXS_UNROLL
  for (int c = 0; c < COLUMNS; c++)
    products[c] = NAMED(total)(along[c]);
}

NXS_INLINE void NAMED(add_columns)(const nxs_bidiagonal *job, const E *a, int64_t first,
                                   const E *weights, E *sums) {
  const int64_t end = job->rows, pitch = job->pitch;
  PAIR by[COLUMNS];
  NXS_UNROLL
  for (int c = 0; c < COLUMNS; c++)
    by[c] = NAMED(multiplier)(weights[c]);
  for (int64_t i = first; i < end; i += LANES) {
    V sum = LOAD(sums + i);
    NXS_UNROLL
    for (int c = 0; c < COLUMNS; c++) {
      __builtin_prefetch(a + (COLUMNS + c) * pitch + i);
      sum = NAMED(add_multiple)(sum, LOAD(a + c * pitch + i), by[c]);
    }
    REAL(store)(sums + i, sum);
  }
}

NXS_INLINE E *NAMED(clear_sums)(const nxs_bidiagonal *job, int64_t piece, int64_t first) {
  E *sums = (E *)job->sums + piece * job->pitch;
  memset(sums + first, 0, (size_t)(job->pitch - first) * sizeof(E));
  return sums;
}

static E *NAMED(add_pieces)(const nxs_bidiagonal *job, int64_t first, int64_t pieces) {
  E *sums = (E *)job->sums;
  for (int64_t piece = 1; piece < pieces; piece++)
    for (int64_t i = first / LANES * LANES; i < job->rows; i += LANES)
      REAL(store)(sums + i, LOAD(sums + i) + LOAD(sums + piece * job->pitch + i));
  return sums;
}

/* Sets the next update from a row on, where x is `scale` times the sums, less `shared` times u. */
static void NAMED(advance)(const nxs_bidiagonal *job, int64_t first, E scale, E shared) {
  E *u = (E *)job->u, *x = (E *)job->x;
  const E *sums = (E *)job->sums, *next_u = (E *)job->next_u;
  PAIR by_scale = NAMED(multiplier)(scale), minus_shared = NAMED(multiplier)(-shared);
  for (int64_t i = first / LANES * LANES; i < job->rows; i += LANES) {
    V scaled = NAMED(add_multiple)((V){0}, LOAD(sums + i), by_scale);
    REAL(store)(x + i, NAMED(add_multiple)(scaled, LOAD(next_u + i), minus_shared));
    REAL(store)(u + i, LOAD(next_u + i));
  }
  for (int64_t i = nxs_max(0, first - LANES); i < first; i++)
    u[i] = x[i] = 0;
}

/* Leaves the next y and v, and the sum of the columns times that v. For a bidiagonal matrix, v is
 * the conjugate of the reflected row. */
NXS_INLINE void NAMED(pass)(const nxs_bidiagonal *job, nxs_condensed_form form, int64_t k,
                            nxs_range columns, int64_t piece) {
  const int64_t first = form == NXS_HESSENBERG ? 0 : k / LANES * LANES;
  const E scale = ((E *)(form == NXS_HESSENBERG ? job->right_scales : job->left_scales))[k];
  E *sums = NAMED(clear_sums)(job, piece, first);
  for (int64_t j = columns.start; j < columns.end; j += COLUMNS) {
    E *a = (E *)job->a + j * job->pitch, *y = (E *)job->y + j, *v = (E *)job->v + j;
    E products[COLUMNS], row[COLUMNS];
    NAMED(update_columns)(job, a, first, y, v, products);
    NXS_UNROLL
    for (int c = 0; c < COLUMNS; c++) {
      y[c] = scale * products[c];
      E next = CONJ(a[c * job->pitch + k]) - y[c];
      if (fabs(creal(next)) + fabs(cimag(next)) < NEGLIGIBLE) next = 0;
      v[c] = row[c] = form == NXS_HESSENBERG ? ((E *)job->next_u)[j + c] : next;
    }
    NAMED(add_columns)(job, a, first, row, sums);
  }
}

static void NAMED(begin_bidiagonal)(const nxs_bidiagonal *job, int64_t k) {
  E *column = NAMED(update_column)(job, k, k, job->y, job->v);
  reflector h = NAMED(reflect)(column + k, job->rows - k);
  ((T *)job->diagonal)[k] = (T)h.beta;
  ((E *)job->left_scales)[k] = (E)h.scale;
  memcpy((E *)job->next_u + k, column + k, (size_t)(job->rows - k) * sizeof(E));
}

static void NAMED(pass_bidiagonal)(const nxs_bidiagonal *job, int64_t k, nxs_range columns,
                                   int64_t piece) {
  NAMED(pass)(job, NXS_BIDIAGONAL, k, columns, piece);
}

/* The reflector's vector is the row less beta in its first place, times the factor, so the product
 * with it follows from that with the row. */
static void NAMED(end_bidiagonal)(const nxs_bidiagonal *job, int64_t k, int64_t pieces) {
  E *v = (E *)job->v, *sums = NAMED(add_pieces)(job, k + 1, pieces);
  reflector h = NAMED(reflect_right)(job, k, v);
  const E *column = (E *)job->a + (k + 1) * job->pitch;
  for (int64_t i = k + 1, end = job->rows; i < end; i++)
    sums[i] -= (T)h.beta * column[i];
  WIDE shared = NAMED(inner)((E *)job->y + k + 1, v + k + 1, job->columns - k - 1);
  ((E *)job->next_u)[k] = 0;
  NAMED(advance)(job, k + 1, (E)(h.scale * h.factor), (E)(h.scale * shared));
}

/* Takes the part of an updated column below the diagonal as the next u, and reflects it. */
static void NAMED(reflect_column)(const nxs_bidiagonal *job, int64_t k, const E *column) {
  E *next_u = (E *)job->next_u;
  next_u[k] = 0;
  memcpy(next_u + k + 1, column + k + 1, (size_t)(job->rows - k - 1) * sizeof(E));
  if (k + 1 < job->rows) NAMED(reflect_right)(job, k, next_u);
}

static void NAMED(begin_hessenberg)(const nxs_bidiagonal *job, int64_t k) {
  E *column = NAMED(update_column)(job, k, 0, job->y, job->v);
  NAMED(reflect_column)(job, k, column);
  for (int64_t i = k + 1; i < job->rows; i++)
    column[i] = i == k + 1 ? ((T *)job->above)[k] : 0;
}

static void NAMED(pass_hessenberg)(const nxs_bidiagonal *job, int64_t k, nxs_range columns,
                                   int64_t piece) {
  NAMED(pass)(job, NXS_HESSENBERG, k, columns, piece);
}

static void NAMED(end_hessenberg)(const nxs_bidiagonal *job, int64_t k, int64_t pieces) {
  const E scale = ((E *)job->right_scales)[k];
  WIDE shared = NAMED(inner)((E *)job->y + k + 1, (E *)job->v + k + 1, job->columns - k - 1);
  NAMED(add_pieces)(job, 0, pieces);
  NAMED(advance)(job, 0, scale, (E)(scale * shared));
}

/* Of a Hermitian matrix, only the lower triangle is kept, and whole blocks on its diagonal. */
#define BLOCK nxs_max(LANES, COLUMNS)

static void NAMED(begin_tridiagonal)(const nxs_bidiagonal *job, int64_t k) {
  E *a = (E *)job->a;
  for (int64_t j = 0; k == 0 && j < job->rows; j++)
    for (int64_t i = j / BLOCK * BLOCK; i < j; i++)
      a[j * job->pitch + i] = CONJ(a[i * job->pitch + j]);
  const E *column = NAMED(update_column)(job, k, k, job->x, job->u);
  ((T *)job->diagonal)[k] = (T)column[k];
  NAMED(reflect_column)(job, k, column);
}

/* Leaves the matrix times the reflector. An element below a block stands for its mirror image too.
 * The step's own column is done, and its share of the sums is never read. */
static void NAMED(pass_tridiagonal)(const nxs_bidiagonal *job, int64_t k, nxs_range columns,
                                    int64_t piece) {
  E *sums = NAMED(clear_sums)(job, piece, k / BLOCK * BLOCK);
  for (int64_t j = columns.start; j < columns.end; j += COLUMNS) {
    E *a = (E *)job->a + j * job->pitch, products[COLUMNS];
    int64_t block = j / BLOCK * BLOCK;
    NAMED(update_columns)(job, a, block, (E *)job->x + j, (E *)job->u + j, products);
    NAMED(add_columns)(job, a, block + BLOCK, (E *)job->next_u + j, sums);
    NXS_UNROLL
    for (int c = 0; c < COLUMNS; c++)
      sums[j + c] += products[c];
  }
}

static void NAMED(end_tridiagonal)(const nxs_bidiagonal *job, int64_t k, int64_t pieces) {
  const E *sums = NAMED(add_pieces)(job, k + 1, pieces), scale = ((E *)job->right_scales)[k];
  double shared = (double)NAMED(inner)(sums + k + 1, (E *)job->next_u + k + 1, job->rows - k - 1);
  NAMED(advance)(job, k + 1, scale, (T)((double)((WIDE)scale * CONJ(scale)) * shared / 2));
}

#undef BLOCK
#undef PAIR
#undef LOAD
#undef COLUMNS
#undef PARTS
#undef LANES
#undef V
#undef CONJ
#undef WIDE
#undef E
