/* The kernels of kernels/bidiagonal.h. bidiagonal.c includes this with NAMED, T and NEGLIGIBLE
 * defined. Passes take whole vectors of rows, as u and x are 0 outside the rows that are left. */

#define V NXS_JOIN(v, T)
#define LANES ((int64_t)(sizeof(V) / sizeof(T)))

static double NAMED(load_matrix)(const nxs_bidiagonal *job, const char *from) {
  const T *all = (const T *)from;
  int64_t count = job->rows * job->columns;
  V most = {0}, poison = {0};
  for (int64_t i = 0; i < count; i += LANES) {
    V a = count - i < LANES ? NAMED(load_first)(all + i, count - i) : NAMED(load)(all + i);
    most = NAMED(larger)(most, NAMED(larger)(a, -a));
    poison += a * 0;
  }
  double largest = 0;
  for (int i = 0; i < LANES; i++)
    largest = fmax(largest, most[i]);
  if (NAMED(sum_of_lanes)(poison) != 0 || fabs(log2(largest)) > -2 * ilogb((double)NEGLIGIBLE))
    return 0;

  T factor = (T)ldexp(1, -ilogb(largest));
  for (int64_t j = 0; j < job->columns; j++)
    for (int64_t i = 0; i < job->rows; i++)
      ((T *)job->a)[j * job->pitch + i] = all[j * job->rows + i] * factor;
  return ldexp(1, ilogb(largest));
}

static double NAMED(inner)(const T *a, const T *b, int64_t count) {
  double sums[4] = {0};
  int64_t i = 0;
  for (; i + 4 <= count; i += 4)
    for (int j = 0; j < 4; j++)
      sums[j] += (double)a[i + j] * b[i + j];
  for (; i < count; i++)
    sums[0] += (double)a[i] * b[i];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/* Replaces `x` with the vector of the reflector that takes it to `beta` times the first axis. */
static reflector NAMED(reflect)(T *x, int64_t count) {
  double top = x[0], rest = NAMED(inner)(x + 1, x + 1, count - 1);
  double beta = -copysign(sqrt(top * top + rest), top);
  reflector h = {top, 0, INFINITY};
  if (rest > NEGLIGIBLE * NEGLIGIBLE) h = (reflector){beta, (beta - top) / beta, top - beta};
  x[0] = 1;
  for (int64_t i = 1; i < count; i++)
    x[i] /= (T)h.divisor;
  return h;
}

static void NAMED(begin)(const nxs_bidiagonal *job, int64_t k) {
  T *column = (T *)job->a + k * job->pitch, *next_u = (T *)job->next_u;
  const T *u = (T *)job->u, *x = (T *)job->x, y = ((T *)job->y)[k], v = ((T *)job->v)[k];
  for (int64_t i = k; i < job->rows; i++)
    column[i] -= u[i] * y + x[i] * v;
  reflector h = NAMED(reflect)(column + k, job->rows - k);
  ((T *)job->diagonal)[k] = (T)h.beta;
  ((T *)job->left_scales)[k] = (T)h.scale;
  memcpy(next_u + k, column + k, (size_t)(job->rows - k) * sizeof(T));
}

/* Leaves the next y, the reflected row in v, and the sum of the columns times that row. */
static void NAMED(pass)(const nxs_bidiagonal *job, int64_t k, nxs_range columns, int64_t piece) {
  enum { COLUMNS = NXS_BIDIAGONAL_COLUMNS };
  const int64_t first = k / LANES * LANES, end = job->rows, pitch = job->pitch;
  const T *u = (T *)job->u, *x = (T *)job->x, *next_u = (T *)job->next_u;
  T *sums = (T *)job->sums + piece * pitch;
  memset(sums + first, 0, (size_t)(pitch - first) * sizeof(T));
  for (int64_t j = columns.start; j < columns.end; j += COLUMNS) {
    T *a = (T *)job->a + j * pitch, *y = (T *)job->y + j, *v = (T *)job->v + j;
    V minus_y[COLUMNS], minus_v[COLUMNS], along[COLUMNS], row[COLUMNS];
    NXS_UNROLL
    for (int c = 0; c < COLUMNS; c++) {
      minus_y[c] = NAMED(splat)(-y[c]);
      minus_v[c] = NAMED(splat)(-v[c]);
      along[c] = (V){0};
    }
    for (int64_t i = first; i < end; i += LANES) {
      V us = NAMED(load)(u + i), xs = NAMED(load)(x + i), next = NAMED(load)(next_u + i);
      NXS_UNROLL
      for (int c = 0; c < COLUMNS; c++) {
        V fresh = NAMED(mul_add)(us, minus_y[c], NAMED(load)(a + c * pitch + i));
        fresh = NAMED(mul_add)(xs, minus_v[c], fresh);
        NAMED(store)(a + c * pitch + i, fresh);
        along[c] = NAMED(mul_add)(fresh, next, along[c]);
      }
    }
    NXS_UNROLL
    for (int c = 0; c < COLUMNS; c++) {
      y[c] = ((T *)job->left_scales)[k] * NAMED(sum_of_lanes)(along[c]);
      T reflected = a[c * pitch + k] - y[c];
      row[c] = NAMED(splat)(v[c] = fabs(reflected) < NEGLIGIBLE ? 0 : reflected);
    }
    for (int64_t i = first; i < end; i += LANES) {
      V sum = NAMED(load)(sums + i);
      NXS_UNROLL
      for (int c = 0; c < COLUMNS; c++) {
        __builtin_prefetch(a + (COLUMNS + c) * pitch + i);
        sum = NAMED(mul_add)(NAMED(load)(a + c * pitch + i), row[c], sum);
      }
      NAMED(store)(sums + i, sum);
    }
  }
}

static void NAMED(add_pieces)(const nxs_bidiagonal *job, int64_t k, int64_t pieces) {
  T *sums = (T *)job->sums;
  for (int64_t piece = 1; piece < pieces; piece++)
    for (int64_t i = k + 1; i < job->rows; i++)
      sums[i] += sums[piece * job->pitch + i];
}

/* The reflector's vector is the row less beta in its first place, over the divisor, so the product
 * with it follows from that with the row. */
static void NAMED(end)(const nxs_bidiagonal *job, int64_t k, int64_t pieces) {
  int64_t count = job->columns - k - 1;
  T *v = (T *)job->v + k + 1, *sums = (T *)job->sums, *u = (T *)job->u, *x = (T *)job->x;
  T *next_u = (T *)job->next_u;
  reflector h = NAMED(reflect)(v, count);
  ((T *)job->above)[k] = (T)h.beta;
  ((T *)job->right_scales)[k] = (T)h.scale;
  memcpy((T *)job->right + k * job->columns, v, (size_t)count * sizeof(T));

  NAMED(add_pieces)(job, k, pieces);
  const T *column = (T *)job->a + (k + 1) * job->pitch, beta = (T)h.beta;
  const T factor = (T)(h.scale / h.divisor);
  const T shared = (T)(h.scale * NAMED(inner)((T *)job->y + k + 1, v, count));
  next_u[k] = u[k] = x[k] = 0;
  for (int64_t i = k + 1; i < job->rows; i++) {
    x[i] = (sums[i] - beta * column[i]) * factor - next_u[i] * shared;
    u[i] = next_u[i];
  }
}

/* Of a symmetric matrix, only the lower triangle is kept, and whole blocks on its diagonal. */
#define BLOCK nxs_max(LANES, NXS_BIDIAGONAL_COLUMNS)

static void NAMED(begin_symmetric)(const nxs_bidiagonal *job, int64_t k) {
  T *a = (T *)job->a, *column = a + k * job->pitch, *v = (T *)job->next_u;
  for (int64_t j = 0; k == 0 && j < job->rows; j++)
    for (int64_t i = j / BLOCK * BLOCK; i < j; i++)
      a[j * job->pitch + i] = a[i * job->pitch + j];

  const T *u = (T *)job->u, *x = (T *)job->x;
  for (int64_t i = k; i < job->rows; i++)
    v[i] = column[i] - u[i] * x[k] - x[i] * u[k];
  ((T *)job->diagonal)[k] = v[k];
  v[k] = 0;
  int64_t count = job->rows - k - 1;
  if (count == 0) return;

  reflector h = NAMED(reflect)(v + k + 1, count);
  ((T *)job->above)[k] = (T)h.beta;
  ((T *)job->right_scales)[k] = (T)h.scale;
  memcpy((T *)job->right + k * job->columns, v + k + 1, (size_t)count * sizeof(T));
}

/* Leaves the matrix times the reflector. An element below a block stands for its mirror image too.
 */
static void NAMED(pass_symmetric)(const nxs_bidiagonal *job, int64_t k, nxs_range columns,
                                  int64_t piece) {
  enum { COLUMNS = NXS_BIDIAGONAL_COLUMNS };
  const int64_t end = job->rows, pitch = job->pitch, first = k / BLOCK * BLOCK;
  const T *u = (T *)job->u, *x = (T *)job->x, *v = (T *)job->next_u;
  T *sums = (T *)job->sums + piece * pitch;
  memset(sums + first, 0, (size_t)(pitch - first) * sizeof(T));
  for (int64_t j = columns.start; j < columns.end; j += COLUMNS) {
    T *a = (T *)job->a + j * pitch;
    int64_t block = j / BLOCK * BLOCK;
    V minus_x[COLUMNS], minus_u[COLUMNS], along[COLUMNS], weight[COLUMNS];
    NXS_UNROLL
    for (int c = 0; c < COLUMNS; c++) {
      minus_x[c] = NAMED(splat)(-x[j + c]);
      minus_u[c] = NAMED(splat)(-u[j + c]);
      weight[c] = NAMED(splat)(v[j + c]);
      along[c] = (V){0};
    }
    for (int64_t i = block; i < end; i += LANES) {
      V us = NAMED(load)(u + i), xs = NAMED(load)(x + i), vs = NAMED(load)(v + i);
      NXS_UNROLL
      for (int c = 0; c < COLUMNS; c++) {
        V fresh = NAMED(mul_add)(us, minus_x[c], NAMED(load)(a + c * pitch + i));
        fresh = NAMED(mul_add)(xs, minus_u[c], fresh);
        NAMED(store)(a + c * pitch + i, fresh);
        along[c] = NAMED(mul_add)(fresh, vs, along[c]);
      }
    }
    for (int64_t i = block + BLOCK; i < end; i += LANES) {
      V sum = NAMED(load)(sums + i);
      NXS_UNROLL
      for (int c = 0; c < COLUMNS; c++) {
        __builtin_prefetch(a + (COLUMNS + c) * pitch + i);
        sum = NAMED(mul_add)(NAMED(load)(a + c * pitch + i), weight[c], sum);
      }
      NAMED(store)(sums + i, sum);
    }
    NXS_UNROLL
    for (int c = 0; c < COLUMNS; c++)
      sums[j + c] += NAMED(sum_of_lanes)(along[c]);
  }
}

static void NAMED(end_symmetric)(const nxs_bidiagonal *job, int64_t k, int64_t pieces) {
  T *u = (T *)job->u, *x = (T *)job->x;
  const T *sums = (T *)job->sums, *v = (T *)job->next_u, scale = ((T *)job->right_scales)[k];
  NAMED(add_pieces)(job, k, pieces);
  const T shared = (T)(scale * NAMED(inner)(sums + k + 1, v + k + 1, job->rows - k - 1) / 2);
  u[k] = x[k] = 0;
  for (int64_t i = k + 1; i < job->rows; i++) {
    x[i] = scale * (sums[i] - shared * v[i]);
    u[i] = v[i];
  }
}

#undef BLOCK
#undef LANES
#undef V
#undef NEGLIGIBLE
#undef T
