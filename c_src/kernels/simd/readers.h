/* The kernels that read a matmul's operand where it lies. readers.c includes this once for each
 * FORMAT, whose elements have the C type S and are computed on as T, of BITS bits. SUM is
 * their member of an nxs_inner_sum. */

#define V NXS_JOIN(v, T)
#define LANES ((int64_t)(sizeof(V) / sizeof(T)))
#define WIDTH (MICROKERNEL_VECTORS * LANES)
#define SIDE (128 / BITS)
#define NAMED(name) NXS_PASTE(name, FORMAT)
#define OF_T(name) NXS_PASTE(name, T)

#if WIDENS
NXS_INLINE V NAMED(read_first)(const S *from, int64_t count) {
  S padded[LANES] = {0};
  for (int64_t i = 0; i < LANES; i++)
    if (i < count) padded[i] = from[i];
  return NAMED(read)(padded);
}

NXS_INLINE T NAMED(read_one)(const S *from) {
  return NAMED(read_first)(from, 1)[0];
}

/* Writes whole vectors. */
NXS_INLINE void NAMED(widen_run)(T *to, const S *from, int64_t count) {
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES)
    OF_T(store)(to + i, NAMED(read)(from + i));
  if (i < count) OF_T(store)(to + i, NAMED(read_first)(from + i, count - i));
}
#else
NXS_INLINE V NAMED(read)(const S *from) {
  return OF_T(load)(from);
}

NXS_INLINE V NAMED(read_first)(const S *from, int64_t count) {
  return OF_T(load_first)(from, count);
}

NXS_INLINE T NAMED(read_one)(const S *from) {
  return *from;
}
#endif

/* All the rows go in one pass, so that their arithmetic hides behind the wait for b. A last pass
 * repeats its last vector. */
NXS_INLINE void NAMED(gemv_rows)(const nxs_gemv_args *gemv, int rows) {
  enum { MOST_VECTORS = 8 };
  const nxs_gemv_args s = *gemv;
  const int vectors = rows == 1                     ? MOST_VECTORS
                      : rows > NXS_MICROKERNEL_ROWS ? MICROKERNEL_VECTORS / 2
                                                    : MICROKERNEL_VECTORS;
  for (int64_t first = s.first; first < s.end; first += vectors * LANES) {
    V sum[NXS_GEMV_ROWS][MOST_VECTORS];
    uint64_t at[MOST_VECTORS];
    T *c = (T *)s.c + (first - s.first);
    NXS_UNROLL
    for (int j = 0; j < vectors; j++) {
      uint64_t column = (uint64_t)nxs_min(first + j * LANES, s.end - LANES);
      at[j] = column / WIDTH * (uint64_t)s.b_panel + column % WIDTH;
      NXS_UNROLL
      for (int i = 0; i < rows; i++)
        sum[i][j] = s.continues ? OF_T(load)(c + i * s.c_row + j * LANES) : (V){0};
    }

    const S *b = (const S *)s.b;
    for (int64_t k = 0; k < s.depth; k++, b += s.b_row) {
      NXS_UNROLL
      for (int j = 0; j < vectors; j++) {
        V right = NAMED(read)(b + at[j]);
        if (j % MICROKERNEL_VECTORS * LANES * sizeof(S) % NXS_ALIGNMENT == 0)
          nxs_fetch(b + s.lead + at[j]);
        NXS_UNROLL
        for (int i = 0; i < rows; i++)
          sum[i][j] =
              OF_T(mul_add)(OF_T(splat)(((const T *)s.a[i])[k * s.a_step]), right, sum[i][j]);
      }
    }
    NXS_UNROLL
    for (int i = 0; i < rows; i++)
      OF_T(store_sums)(c + i * s.c_row, sum[i], vectors, false);
  }
}

static void NAMED(gemv)(const nxs_gemv_args *s) {
  switch (s->rows) {
  case 1: NAMED(gemv_rows)(s, 1); break;
  case 2: NAMED(gemv_rows)(s, 2); break;
  case 4: NAMED(gemv_rows)(s, 4); break;
  case 6: NAMED(gemv_rows)(s, 6); break;
  case 8: NAMED(gemv_rows)(s, 8); break;
  case 10: NAMED(gemv_rows)(s, 10); break;
  default: NAMED(gemv_rows)(s, NXS_GEMV_ROWS); break;
  }
}

NXS_INLINE void NAMED(inner_rows)(const char *const *a, int rows, const char *const *b,
                                  int64_t depth, nxs_inner_sum *sums) {
  V sum[NXS_INNER_ROWS][NXS_INNER_COLUMNS] = {{{0}}};
  int64_t k = 0;
  for (; k + LANES <= depth; k += LANES) {
    NXS_UNROLL
    for (int j = 0; j < NXS_INNER_COLUMNS; j++) {
      V right = NAMED(read)((const S *)b[j] + k);
      nxs_fetch_ahead((const S *)b[j] + k);
      NXS_UNROLL
      for (int i = 0; i < rows; i++)
        sum[i][j] = OF_T(mul_add)(OF_T(load)((const T *)a[i] + k), right, sum[i][j]);
    }
  }
  NXS_UNROLL
  for (int i = 0; i < rows; i++) {
    NXS_UNROLL
    for (int j = 0; j < NXS_INNER_COLUMNS; j++) {
      nxs_inner_sum total = {.SUM = OF_T(sum_of_lanes)(sum[i][j])};
      for (int64_t rest = k; rest < depth; rest++)
        total.SUM += (__typeof__(total.SUM))((const T *)a[i])[rest] *
                     NAMED(read_one)((const S *)b[j] + rest);
      sums[i * NXS_INNER_COLUMNS + j].SUM += total.SUM;
    }
  }
}

static void NAMED(inner)(const char *const *a, int rows, const char *const *b, int64_t depth,
                         nxs_inner_sum *sums) {
  if (rows == 1) {
    NAMED(inner_rows)(a, 1, b, depth, sums);
  } else {
    NAMED(inner_rows)(a, NXS_INNER_ROWS, b, depth, sums);
  }
}

NXS_INLINE T *NAMED(packed_at)(const nxs_packing *p, int64_t row, int64_t column) {
  return (T *)p->to + column / WIDTH * p->to_panel + row * p->to_row + column % WIDTH;
}

/* Packs the columns up to `last`, which make whole vectors, if rows are adjacent. */
static void NAMED(pack_across)(const nxs_packing *p, int64_t last) {
  const S *from = (const S *)p->from + p->row[0];
  const int64_t rows = p->rows, to_row = p->to_row, line = NXS_ALIGNMENT / sizeof(S);
  /* The CPU cannot foresee runs as short as this, so they are fetched. */
  enum { SHORT = 64 };
  const int64_t lead = 2 * LANES;
  for (int64_t c = 0; c < last; c += LANES) {
    T *to = NAMED(packed_at)(p, 0, c);
    int64_t column[LANES];
    memcpy(column, p->columns->at + c, sizeof column);
    for (int64_t j = c + lead; j < nxs_min(last, c + lead + LANES) && rows <= SHORT; j++)
      for (int64_t r = 0; r < rows + line - 1; r += line)
        nxs_fetch(from + p->columns->at[j] + r);
#if WIDENS
    T widened[LANES][NXS_MAX_PACKED_ROWS];
    const char *source = (const char *)widened;
    for (int64_t j = 0; j < LANES; column[j] = j * NXS_MAX_PACKED_ROWS, j++)
      NAMED(widen_run)(widened[j], from + column[j], rows);
#else
    const char *source = (const char *)from;
#endif
    for (int64_t next = 0; next < rows; next += SIDE) {
      int64_t r = nxs_min(next, rows - SIDE);
      NXS_PASTE(transpose_squares, BITS)
      ((char *)(to + r * to_row), to_row * (BITS / 8), source + r * (BITS / 8), column);
    }
  }
}

/* Whether a vector's columns are every other element, as for a convolution with a stride of 2. */
NXS_INLINE bool NAMED(alternate)(const nxs_columns *columns, int64_t first) {
  if (first % LANES || first + LANES > columns->count) return false;
  int64_t differences = 0;
  for (int64_t i = 1; i < LANES; i++)
    differences |= columns->at[first + i] - columns->at[first] - 2 * i;
  return !differences;
}

/* The second vector overlaps the first, so that it ends with the last element. */
NXS_INLINE V NAMED(read_alternate)(const S *from) {
  typedef NXS_JOIN(vu, BITS) mask;
  const V low = NAMED(read)(from), high = NAMED(read)(from + LANES - 1);
  mask sources = {0}, upper = {0};
  NXS_UNROLL
  for (int64_t i = 0; i < LANES; i++) {
    upper[i] -= 2 * i >= LANES;
    sources[i] = (unsigned)(2 * i < LANES ? 2 * i : 2 * i - LANES + 1);
  }
  V first = low, second = high;
  NXS_SHUFFLE(first, low, sources);
  NXS_SHUFFLE(second, high, sources);
  return (V)(((mask)first & ~upper) | ((mask)second & upper));
}

/* Packs a few rows at a time, so that the source is read in order and the panels in runs. */
static void NAMED(pack_along)(const nxs_packing *p, int64_t first) {
  enum { BUNDLE = 8 };
  const int64_t columns = p->columns->count, to_row = p->to_row;
  for (int64_t r = 0; r < p->rows; r += BUNDLE) {
    int64_t count = nxs_min(BUNDLE, p->rows - r);
    const S *from[BUNDLE], *next[BUNDLE];
    for (int64_t i = 0; i < count; i++) {
      from[i] = (const S *)p->from + p->row[r + i];
      next[i] = (const S *)p->from + p->row[nxs_min(r + i + BUNDLE, p->rows - 1)];
    }
    for (int64_t c = first, run; c < columns; c += run) {
      T *to = NAMED(packed_at)(p, r, c);
      const int64_t start = p->columns->at[c];
      run = nxs_min(p->columns->run[c], LANES - c % LANES);
      if (run == LANES) {
        for (int64_t i = 0; i < count; i++) {
          nxs_fetch(next[i] + start);
          OF_T(store)(to + i * to_row, NAMED(read)(from[i] + start));
        }
      } else if (run == 1 && NAMED(alternate)(p->columns, c)) {
        run = LANES;
        for (int64_t i = 0; i < count; i++)
          OF_T(store)(to + i * to_row, NAMED(read_alternate)(from[i] + start));
      } else if (run == 1) {
        for (int64_t i = 0; i < count; i++)
          to[i * to_row] = NAMED(read_one)(from[i] + start);
      } else {
        for (int64_t i = 0; i < count; i++)
          OF_T(store_first)(to + i * to_row, NAMED(read_first)(from[i] + start, run), run);
      }
    }
  }
}

static void NAMED(pack)(const nxs_packing *p) {
  /* Rubbish in the spare lanes would not reach the result, but subnormals there are slow. */
  int64_t whole = p->columns->count / LANES * LANES;
  for (int64_t r = 0; r < p->rows && whole < p->columns->count; r++)
    OF_T(store)(NAMED(packed_at)(p, r, whole), (V){0});

  bool across = p->rows >= SIDE && p->columns->run[0] == 1;
  for (int64_t r = 1; r < p->rows && across; r++)
    across = p->row[r] == p->row[0] + r;
  if (across) NAMED(pack_across)(p, whole);
  if (!across || whole < p->columns->count) NAMED(pack_along)(p, across ? whole : 0);
}

#undef V
#undef LANES
#undef WIDTH
#undef SIDE
#undef NAMED
#undef OF_T
#undef FORMAT
#undef S
