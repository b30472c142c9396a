/* The part of batched.h that reflects and rotates. */

/* Applies I - tau v v^T to some columns. `v` starts with an implied 1. */
NXS_INLINE void NAMED(reflect_some)(V *x, int64_t x_row, int64_t rows, const int columns,
                                    const V *v, int64_t v_row, V tau) {
  V along[4] = {{0}};
  for (int64_t i = 1; i < rows; i++)
    for (int j = 0; j < columns; j++)
      along[j] = NAMED(mul_add)(v[i * v_row], x[i * x_row + j], along[j]);
  for (int j = 0; j < columns; j++) {
    along[j] = -tau * (x[j] + along[j]);
    x[j] += along[j];
  }
  for (int64_t i = 1; i < rows; i++) {
    V weight = v[i * v_row];
    for (int j = 0; j < columns; j++)
      x[i * x_row + j] = NAMED(mul_add)(along[j], weight, x[i * x_row + j]);
  }
}

/* Four sums at once hide the time that each addition and each miss of the cache takes. */
static void NAMED(reflect)(V *x, int64_t x_row, int64_t rows, int64_t columns, const V *v,
                           int64_t v_row, V tau) {
  int64_t j = 0;
  for (; j + 4 <= columns; j += 4)
    NAMED(reflect_some)(x + j, x_row, rows, 4, v, v_row, tau);
  for (; j < columns; j++)
    NAMED(reflect_some)(x + j, x_row, rows, 1, v, v_row, tau);
}

/* A zero comes out positive. */
static void NAMED(flip_signs)(V *x, int64_t step, int64_t count, BITS sign) {
  for (int64_t i = 0; i < count; i++)
    x[i * step] = FLIP(x[i * step], sign) + 0;
}

/* The rows of a column would otherwise share a few sets of the cache. */
static int64_t NAMED(pitch_for)(int64_t columns) {
  return columns + (columns % 32 == 0);
}

/* Changes the distance between rows, in place. */
static void NAMED(respace)(V *a, int64_t rows, int64_t from, int64_t to) {
  for (int64_t done = 1; from != to && done < rows; done++) {
    int64_t i = to > from ? rows - done : done;
    memmove(a + i * to, a + i * from, (size_t)nxs_min(from, to) * sizeof(V));
  }
}

METHOD(qr) {
  enum { Q, R, A };
  int64_t m = p->core[A].rows, n = p->core[A].columns, inner = p->core[Q].columns;
  int64_t reflections = nxs_min(m - 1, n);
  int64_t a_row = NAMED(pitch_for)(n), q_row = NAMED(pitch_for)(inner);
  V *a = (V *)scratch, *q = a + m * a_row, tau[NXS_BATCHED_SIDE];
  MASK special = LOAD(A, a);
  NAMED(respace)(a, m, n, a_row);
  for (int64_t k = 0; k < reflections; k++) {
    V *corner = a + k * a_row + k;
    V below = NAMED(inner)(corner + a_row, a_row, corner + a_row, a_row, m - k - 1);
    V top = *corner, beta = -FLIP(NAMED(sqrt)(top * top + below), SIGN(top));
    special |= below < (T)TINY;
    tau[k] = (beta - top) / beta;
    *corner = beta;
    for (int64_t i = 1; i < m - k; i++)
      corner[i * a_row] /= top - beta;
    NAMED(reflect)(corner + 1, a_row, m - k, n - k - 1, corner, a_row, tau[k]);
  }

  NAMED(identity)(q, m, q_row);
  for (int64_t k = reflections - 1; k >= 0; k--)
    NAMED(reflect)(q + k * q_row + k, q_row, m - k, inner - k, a + k * a_row + k, a_row, tau[k]);

  BITS parity = {0};
  for (int64_t k = 0; k < nxs_min(m, n); k++) {
    BITS sign = k < reflections ? SIGN(a[k * a_row + k]) : parity;
    parity ^= sign;
    NAMED(flip_signs)(a + k * a_row + k, 1, n - k, sign);
    NAMED(flip_signs)(q + k, q_row, m, sign);
    for (int64_t i = k + 1; i < m; i++)
      a[i * a_row + k] = (V){0};
  }
  NAMED(respace)(a, inner, a_row, n);
  NAMED(respace)(q, m, q_row, inner);
  return NAMED(bits_of)(special | STORE(Q, q) | STORE(R, a));
}

/* Divides by the power of two that brings the largest element near 1, and returns that. */
static V NAMED(normalise)(V *a, int64_t count) {
  V most = {0};
  for (int64_t i = 0; i < count; i++)
    most = NAMED(larger)(most, ABS(a[i]));
  V scale = (V)((BITS)most & (BITS)SPLAT((T)INFINITY));
  for (int64_t i = 0; i < count; i++)
    a[i] /= scale;
  return scale;
}

/* The tangent of the smaller angle that makes a symmetric 2x2 matrix diagonal. It is 0 in the lanes
 * that are not `active`, so that a member which has converged stays as it is. */
NXS_INLINE V NAMED(tangent)(V first, V second, V across, MASK active) {
  V half = (second - first) * (T)0.5;
  V radius = FLIP(NAMED(sqrt)(half * half + across * across), SIGN(half));
  return (V)((MASK)(across / (half + radius)) & active);
}

NXS_INLINE void NAMED(rotate)(V *a, V *b, int64_t count, V tangent, V cosine) {
  V sine = tangent * cosine;
  for (int64_t j = 0; j < count; j++) {
    V held = a[j];
    a[j] = NAMED(mul_add)(-sine, b[j], cosine * held);
    b[j] = NAMED(mul_add)(sine, held, cosine * b[j]);
  }
}

/* As nxs_orient. */
static BITS NAMED(orient)(V *x, int64_t count) {
  V largest = {0};
  for (int64_t i = 0; i < count; i++)
    largest = SELECT(ABS(x[i]) > ABS(largest), x[i], largest);
  NAMED(flip_signs)(x, 1, count, SIGN(largest));
  return SIGN(largest);
}

/* Orders values by falling magnitude, with the rows of two matrices. Then it orients each row of
 * `vectors`, with the same sign for `others`, and transposes it. */
static void NAMED(arrange)(V *values, V *vectors, int64_t n, V *others, int64_t columns) {
  for (int64_t i = 0; i < n; i++) {
    for (int64_t j = i + 1; j < n; j++) {
      V a = values[i], b = values[j];
      MASK where = (ABS(b) > ABS(a)) | ((b == -a) & (b > a));
      NAMED(swap_where)(where, values + i, values + j, 1);
      NAMED(swap_where)(where, vectors + i * n, vectors + j * n, n);
      NAMED(swap_where)(where, others + i * columns, others + j * columns, columns);
    }
    NAMED(flip_signs)(others + i * columns, 1, columns, NAMED(orient)(vectors + i * n, n));
  }
  for (int64_t i = 0; i < n; i++)
    for (int64_t j = 0; j < i; j++)
      NAMED(swap_where)(~(MASK){0}, vectors + i * n + j, vectors + j * n + i, 1);
}

/* Jacobi's method. A sweep returns the lanes that it changed. */
static MASK NAMED(sweep_symmetric)(V *a, V *vectors, int64_t n) {
  MASK changed = {0};
  for (int64_t i = 0; i < n; i++)
    for (int64_t j = i + 1; j < n; j++) {
      V first = a[i * n + i], second = a[j * n + j], across = a[i * n + j];
      MASK active = ABS(across) > (T)(EPSILON / 8);
      if (!any_lane((vu64)active)) continue;
      changed |= active;
      V t = NAMED(tangent)(first, second, across, active), cosine = 1 / NAMED(sqrt)(1 + t * t);
      NAMED(rotate)(a + i * n, a + j * n, n, t, cosine);
      NAMED(rotate)(vectors + i * n, vectors + j * n, n, t, cosine);
      a[i * n + i] = first - t * across;
      a[j * n + j] = second + t * across;
      a[i * n + j] = a[j * n + i] = (V)((MASK)across & ~active);
      for (int64_t k = 0; k < n; k++) {
        a[k * n + i] = a[i * n + k];
        a[k * n + j] = a[j * n + k];
      }
    }
  return changed;
}

METHOD(eigh) {
  enum { VALUES, VECTORS, A };
  int64_t n = p->core[A].rows;
  V *a = (V *)scratch, *vectors = a + n * n, *values = vectors + n * n;
  MASK special = LOAD(A, a), changed = ~(MASK){0};
  for (int64_t i = 0; i < n; i++)
    for (int64_t j = 0; j < i; j++)
      a[j * n + i] = a[i * n + j];
  V scale = NAMED(normalise)(a, n * n);
  NAMED(identity)(vectors, n, n);
  for (int sweep = 0; sweep < MOST_SWEEPS && any_lane((vu64)changed); sweep++)
    changed = NAMED(sweep_symmetric)(a, vectors, n);
  for (int64_t i = 0; i < n; i++)
    values[i] = a[i * n + i] * scale + 0;
  NAMED(arrange)(values, vectors, n, a, 0);
  return NAMED(bits_of)(special | changed | STORE(VALUES, values) | STORE(VECTORS, vectors));
}

/* The one-sided method, which rotates rows until they are orthogonal. A row that vanishes has no
 * direction, and is left alone. */
static MASK NAMED(sweep_rows)(V *a, V *vectors, int64_t m, int64_t n) {
  MASK changed = {0};
  for (int64_t i = 0; i < m; i++)
    for (int64_t j = i + 1; j < m; j++) {
      V *x = a + i * n, *y = a + j * n, first = {0}, second = {0}, across = {0};
      for (int64_t k = 0; k < n; k++) {
        first = NAMED(mul_add)(x[k], x[k], first);
        second = NAMED(mul_add)(y[k], y[k], second);
        across = NAMED(mul_add)(x[k], y[k], across);
      }
      MASK active = (ABS(across) > NAMED(sqrt)(first * second) * (T)(2 * EPSILON)) &
                    (NAMED(smaller)(first, second) > (T)(EPSILON * EPSILON));
      if (!any_lane((vu64)active)) continue;
      changed |= active;
      V t = NAMED(tangent)(first, second, across, active), cosine = 1 / NAMED(sqrt)(1 + t * t);
      NAMED(rotate)(x, y, n, t, cosine);
      NAMED(rotate)(vectors + i * m, vectors + j * m, m, t, cosine);
    }
  return changed;
}

/* Extends orthonormal rows by the axis that they cover least, less its projections on them. Taking
 * those out twice removes the rounding errors of the first time. */
static void NAMED(add_row)(V *a, int64_t rows, int64_t n) {
  V *x = a + rows * n, least = SPLAT(2), axis = {0};
  for (int64_t j = 0; j < n; j++) {
    V covered = NAMED(inner)(a + j, n, a + j, n, rows);
    axis = SELECT(covered < least, SPLAT((T)j), axis);
    least = NAMED(smaller)(least, covered);
  }
  for (int64_t j = 0; j < n; j++)
    x[j] = SELECT(axis == (T)j, SPLAT(1), SPLAT(0));
  for (int pass = 0; pass < 2; pass++)
    for (const V *row = a; row < x; row += n) {
      V along = -NAMED(inner)(row, 1, x, 1, n);
      for (int64_t j = 0; j < n; j++)
        x[j] = NAMED(mul_add)(along, row[j], x[j]);
    }
  V norm = NAMED(sqrt)(NAMED(inner)(x, 1, x, 1, n));
  for (int64_t j = 0; j < n; j++)
    x[j] /= norm;
  NAMED(orient)(x, n);
}

METHOD(svd) {
  enum { U, S, VT, A };
  int64_t m = p->core[A].rows, n = p->core[A].columns;
  V *a = (V *)scratch, *u = a + m * n, *values = u + m * m;
  MASK special = LOAD(A, a), changed = ~(MASK){0};
  V scale = NAMED(normalise)(a, m * n);
  NAMED(identity)(u, m, m);
  for (int sweep = 0; sweep < MOST_SWEEPS && any_lane((vu64)changed); sweep++)
    changed = NAMED(sweep_rows)(a, u, m, n);
  for (int64_t i = 0; i < m; i++) {
    V norm = NAMED(sqrt)(NAMED(inner)(a + i * n, 1, a + i * n, 1, n));
    special |= norm < (T)(2 * EPSILON);
    values[i] = norm * scale;
    for (int64_t j = 0; j < n; j++)
      a[i * n + j] /= norm;
  }
  NAMED(arrange)(values, u, m, a, n);

  special |= changed | STORE(U, u) | STORE(S, values);
  for (int64_t i = m; i < p->core[VT].rows; i++)
    NAMED(add_row)(a, i, n);
  return NAMED(bits_of)(special | STORE(VT, a));
}
