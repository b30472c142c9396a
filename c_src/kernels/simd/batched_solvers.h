/* The part of batched.h that eliminates and substitutes. */

/* Overwrites `a` with L and U, and swaps the rows of `b` as its own. `parity` gets the sign bit of
 * that permutation. Returns the lanes with a pivot that rounding alone could have left. */
static MASK NAMED(factor)(V *a, int64_t n, V *b, int64_t columns, BITS *parity) {
  MASK special = {0};
  V floors[NXS_BATCHED_SIDE];
  for (int64_t j = 0; j < n; j++) {
    V most = {0};
    for (int64_t i = 0; i < n; i++)
      most = NAMED(larger)(most, ABS(a[i * n + j]));
    floors[j] = most * (T)(16 * EPSILON) + (T)TINY;
  }

  *parity = (BITS){0};
  for (int64_t k = 0; k < n; k++) {
    V *top = a + k * n, most = ABS(top[k]), chosen = {0};
    for (int64_t i = k + 1; i < n; i++) {
      chosen = SELECT(ABS(a[i * n + k]) > most, SPLAT((T)i), chosen);
      most = NAMED(larger)(most, ABS(a[i * n + k]));
    }
    special |= ~(most > floors[k]);
    *parity ^= SIGN(chosen > 0);
    for (int64_t i = k + 1; i < n; i++) {
      MASK where = chosen == (T)i;
      if (n - k > LANES && !any_lane((vu64)where)) continue;
      NAMED(swap_where)(where, top, a + i * n, n);
      NAMED(swap_where)(where, b + k * columns, b + i * columns, columns);
    }
    for (V *row = top + n; row < a + n * n; row += n) {
      V multiple = row[k] /= top[k];
      for (int64_t j = k + 1; j < n; j++)
        row[j] = NAMED(mul_add)(-multiple, top[j], row[j]);
    }
  }
  return special;
}

NXS_INLINE void NAMED(substitute_some)(nxs_matrix_view a, nxs_matrix_view x, int64_t n,
                                       const int columns, bool lower, bool unit) {
  V *some = (V *)x.data, rest[4];
  for (int64_t done = 0; done < n; done++) {
    int64_t i = lower ? done : n - 1 - done, first = lower ? 0 : i + 1;
    const V *row = (const V *)a.data + i * a.row;
    for (int j = 0; j < columns; j++)
      rest[j] = some[i * x.row + j * x.column];
    for (int64_t k = first; k < first + done; k++)
      for (int j = 0; j < columns; j++)
        rest[j] = NAMED(mul_add)(-row[k * a.column], some[k * x.row + j * x.column], rest[j]);
    for (int j = 0; j < columns; j++)
      some[i * x.row + j * x.column] = unit ? rest[j] : rest[j] / row[i * a.column];
  }
}

/* Solves a triangular system in place, four columns at once. The views have strides in vectors. */
static void NAMED(substitute)(nxs_matrix_view a, nxs_matrix_view x, int64_t n, int64_t columns,
                              bool lower, bool unit) {
  const int64_t step = x.column * (int64_t)sizeof(V);
  for (; columns >= 4; columns -= 4, x.data += 4 * step)
    NAMED(substitute_some)(a, x, n, 4, lower, unit);
  for (; columns > 0; columns--, x.data += step)
    NAMED(substitute_some)(a, x, n, 1, lower, unit);
}

METHOD(solve) {
  enum { X, A, B };
  int64_t n = p->core[B].rows, columns = p->core[B].columns;
  V *a = (V *)scratch, *b = a + n * n;
  BITS parity;
  MASK special = LOAD(A, a) | LOAD(B, b);
  special |= NAMED(factor)(a, n, b, columns, &parity);
  nxs_matrix_view lu = {(char *)a, n, 1}, x = {(char *)b, columns, 1};
  NAMED(substitute)(lu, x, n, columns, true, true);
  NAMED(substitute)(lu, x, n, columns, false, false);
  return NAMED(bits_of)(special | STORE(X, b));
}

METHOD(triangular_solve) {
  enum { X, A, B };
  enum { LEFT, LOWER, TRANSPOSED };
  bool left = p->option[LEFT], flipped = left == (p->option[TRANSPOSED] != 0);
  int64_t n = p->core[A].rows, width = p->core[B].columns;
  V *a = (V *)scratch, *b = a + n * n;
  MASK special = LOAD(A, a) | LOAD(B, b);
  nxs_matrix_view triangle = {(char *)a, flipped ? 1 : n, flipped ? n : 1};
  nxs_matrix_view x = {(char *)b, left ? width : 1, left ? 1 : width};
  bool lower = (p->option[LOWER] != 0) != flipped;
  NAMED(substitute)(triangle, x, n, left ? width : p->core[B].rows, lower, false);
  return NAMED(bits_of)(special | STORE(X, b));
}

METHOD(determinant) {
  enum { RESULT, A };
  int64_t n = p->core[A].rows;
  V *a = (V *)scratch;
  BITS parity;
  MASK special = LOAD(A, a);
  special |= NAMED(factor)(a, n, a, 0, &parity);
  V product = FLIP(SPLAT(1), parity);
  for (int64_t k = 0; k < n; k++) {
    product *= a[k * n + k];
    special |= ABS(product) < (T)TINY;
  }
  return NAMED(bits_of)(special | STORE(RESULT, &product));
}

METHOD(lu) {
  enum { ORDER, L, U, A };
  int64_t n = p->core[A].rows;
  V *u = (V *)scratch, *l = u + n * n, *order = l + n * n;
  BITS parity;
  MASK special = LOAD(A, u);
  for (int64_t i = 0; i < n; i++)
    order[i] = SPLAT((T)i);
  special |= NAMED(factor)(u, n, order, 1, &parity);
  NAMED(identity)(l, n, n);
  for (int64_t i = 0; i < n; i++) {
    NAMED(swap_where)(~(MASK){0}, l + i * n, u + i * n, i);
    for (int64_t lane = 0; lane < members->count; lane++)
      ((s32 *)nxs_member(members, ORDER, lane))[i] = (s32)order[i][lane];
  }
  return NAMED(bits_of)(special | STORE(L, l) | STORE(U, u));
}

METHOD(cholesky) {
  enum { L, A };
  int64_t n = p->core[A].rows;
  V *a = (V *)scratch;
  MASK special = LOAD(A, a);
  for (int64_t j = 0; j < n; j++) {
    V *top = a + j * n, pivot = top[j] - NAMED(inner)(top, 1, top, 1, j);
    special |= ~(pivot > top[j] * (T)(8 * EPSILON) * (T)(j + 1) + (T)TINY);
    top[j] = NAMED(sqrt)(pivot);
    for (int64_t i = j + 1; i < n; i++) {
      a[i * n + j] = (a[i * n + j] - NAMED(inner)(a + i * n, 1, top, 1, j)) / top[j];
      top[i] = (V){0};
    }
  }
  return NAMED(bits_of)(special | STORE(L, a));
}
