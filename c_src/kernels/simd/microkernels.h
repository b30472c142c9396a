/* The microkernels of real matmuls. microkernels.c includes this once per type, with T, BITS and
 * NAMED defined. */

#define V NXS_JOIN(v, T)
#define LANES ((int64_t)(sizeof(V) / sizeof(T)))
#define WIDTH (MICROKERNEL_VECTORS * LANES)
#define SIDE (128 / BITS)

NXS_INLINE void NAMED(store_sums)(T *c, const V *sum, int vectors, bool accumulates) {
  NXS_UNROLL
  for (int j = 0; j < vectors; j++)
    NAMED(store)(c + j * LANES, accumulates ? sum[j] + NAMED(load)(c + j * LANES) : sum[j]);
}

NXS_INLINE void NAMED(multiply_panel)(const nxs_microkernel_args *s, int rows, int vectors,
                                      const T *b, int64_t column) {
  const T *a[NXS_MICROKERNEL_ROWS];
  V sum[NXS_MICROKERNEL_ROWS][MICROKERNEL_VECTORS];
  NXS_UNROLL
  for (int i = 0; i < rows; i++) {
    a[i] = (const T *)s->a[i];
    NXS_UNROLL
    for (int j = 0; j < vectors; j++)
      sum[i][j] = (V){0};
  }

  const int64_t b_row = s->b_row, depth = s->depth;
  NXS_UNROLL_BY_4
  for (int64_t k = 0; k < depth; k++, b += b_row) {
    V right[MICROKERNEL_VECTORS];
    NXS_UNROLL
    for (int j = 0; j < vectors; j++)
      right[j] = NAMED(load)(b + j * LANES);
    NXS_UNROLL
    for (int i = 0; i < rows; i++) {
      V left = NAMED(splat)(a[i][k]);
      NXS_UNROLL
      for (int j = 0; j < vectors; j++)
        sum[i][j] = NAMED(mul_add)(left, right[j], sum[i][j]);
    }
  }

  const bool accumulates = s->accumulates;
  NXS_UNROLL
  for (int i = 0; i < rows; i++)
    NAMED(store_sums)((T *)s->c[i] + column, sum[i], vectors, accumulates);
}

NXS_INLINE void NAMED(multiply_panels)(const nxs_microkernel_args *s, int rows, int vectors) {
  const int64_t line = NXS_ALIGNMENT / sizeof(T);
  int64_t share = nxs_ceil_div(s->depth, line * s->panels) * line, fetched = 0;
  for (int64_t panel = 0; panel < s->panels; panel++) {
    if (s->next) {
      for (int i = 0; i < rows; i++)
        for (int64_t j = 0; j < vectors * LANES; j += line)
          __builtin_prefetch((T *)s->c[i] + panel * WIDTH + j + line - 1, 1);
      for (int64_t end = nxs_min(s->depth, fetched + share); fetched < end; fetched += line)
        for (int i = 0; i < NXS_MICROKERNEL_ROWS; i++)
          nxs_fetch((const T *)s->next[i] + fetched);
    }
    NAMED(multiply_panel)(s, rows, vectors, (const T *)s->b + panel * s->b_panel, panel * WIDTH);
  }
}

static void NAMED(microkernel)(const nxs_microkernel_args *s) {
  switch (nxs_ceil_div(s->columns, LANES) % MICROKERNEL_VECTORS) {
  case 1: NAMED(multiply_panels)(s, NXS_MICROKERNEL_ROWS, 1); return;
#if NXS_VECTOR_REGISTERS == 32
  case 2: NAMED(multiply_panels)(s, NXS_MICROKERNEL_ROWS, 2); return;
  case 3: NAMED(multiply_panels)(s, NXS_MICROKERNEL_ROWS, 3); return;
#endif
  default: break;
  }
  switch (s->rows) {
  case 1: NAMED(multiply_panels)(s, 1, MICROKERNEL_VECTORS); break;
  case 2: NAMED(multiply_panels)(s, 2, MICROKERNEL_VECTORS); break;
  case 3: NAMED(multiply_panels)(s, 3, MICROKERNEL_VECTORS); break;
  case 4: NAMED(multiply_panels)(s, 4, MICROKERNEL_VECTORS); break;
  case 5: NAMED(multiply_panels)(s, 5, MICROKERNEL_VECTORS); break;
  default: NAMED(multiply_panels)(s, 6, MICROKERNEL_VECTORS); break;
  }
}

/* All the rows go in one pass, so that their arithmetic hides behind the wait for b. */
NXS_INLINE void NAMED(gemv_rows)(const nxs_gemv_args *gemv, int rows) {
  const nxs_gemv_args s = *gemv;
  const int vectors = rows > NXS_MICROKERNEL_ROWS ? MICROKERNEL_VECTORS / 2 : MICROKERNEL_VECTORS;
  for (int64_t column = 0; column < s.columns; column += vectors * LANES) {
    const T *a = (const T *)s.a, *b = (const T *)s.b + column;
    int64_t gap = column + NXS_LEAD_BYTES / (BITS / 8) < s.columns ? 0 : s.b_gap;
    V sum[NXS_GEMV_ROWS][MICROKERNEL_VECTORS] = {{{0}}};
    for (int64_t k = 0; k < s.depth; k++, a += NXS_GEMV_ROWS, b += s.b_row) {
      NXS_UNROLL
      for (int j = 0; j < vectors; j++) {
        V right = NAMED(load)(b + j * LANES);
        if (j * sizeof(V) % NXS_ALIGNMENT == 0) nxs_fetch_ahead(b + j * LANES + gap);
        NXS_UNROLL
        for (int i = 0; i < rows; i++)
          sum[i][j] = NAMED(mul_add)(NAMED(splat)(a[i]), right, sum[i][j]);
      }
    }
    NXS_UNROLL
    for (int i = 0; i < rows; i++)
      NAMED(store_sums)((T *)s.c + i * s.c_row + column, sum[i], vectors, s.accumulates);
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
                                  int64_t depth, double *accumulators) {
  V sum[NXS_INNER_ROWS][NXS_INNER_COLUMNS] = {{{0}}};
  int64_t k = 0;
  for (; k + LANES <= depth; k += LANES) {
    NXS_UNROLL
    for (int j = 0; j < NXS_INNER_COLUMNS; j++) {
      V right = NAMED(load)((const T *)b[j] + k);
      nxs_fetch_ahead((const T *)b[j] + k);
      NXS_UNROLL
      for (int i = 0; i < rows; i++)
        sum[i][j] = NAMED(mul_add)(NAMED(load)((const T *)a[i] + k), right, sum[i][j]);
    }
  }
  NXS_UNROLL
  for (int i = 0; i < rows; i++) {
    NXS_UNROLL
    for (int j = 0; j < NXS_INNER_COLUMNS; j++) {
      double accumulator = NAMED(sum_of_lanes)(sum[i][j]);
      for (int64_t rest = k; rest < depth; rest++)
        accumulator += (double)((const T *)a[i])[rest] * ((const T *)b[j])[rest];
      accumulators[i * NXS_INNER_COLUMNS + j] += accumulator;
    }
  }
}

static void NAMED(inner)(const char *const *a, int rows, const char *const *b, int64_t depth,
                         double *accumulators) {
  if (rows == 1) {
    NAMED(inner_rows)(a, 1, b, depth, accumulators);
  } else {
    NAMED(inner_rows)(a, NXS_INNER_ROWS, b, depth, accumulators);
  }
}

/* Four rows at a time, in vectors of the type `Vector`. The last rows and columns may be done
 * twice. */
#define SMALL(Vector)                                                                              \
  const int64_t lanes = sizeof(Vector) / sizeof(T);                                                \
  for (int64_t row = 0; row < p.m; row += 4)                                                       \
    for (int64_t column = 0; column < p.n; column += lanes) {                                      \
      int64_t j = nxs_min(column, p.n - lanes), at[4];                                             \
      Vector sum[4] = {{0}}, right;                                                                \
      for (int i = 0; i < 4; i++)                                                                  \
        at[i] = nxs_min(row + i, p.m - 1);                                                         \
      for (int64_t k = 0; k < p.k; k++) {                                                          \
        memcpy(&right, (const T *)p.b.data + k * p.b.row + j, sizeof right);                       \
        for (int i = 0; i < 4; i++)                                                                \
          sum[i] += ((const T *)p.a.data)[at[i] * p.a.row + k * p.a.column] * right;               \
      }                                                                                            \
      for (int i = 0; i < 4; i++)                                                                  \
        memcpy((T *)p.c.data + at[i] * p.c.row + j, &sum[i], sizeof right);                        \
    }

static void NAMED(small)(const nxs_matmul *matmul) {
  typedef T narrow __attribute__((vector_size(16)));
  const nxs_matmul p = *matmul;
  if (p.n >= LANES) {
    SMALL(V)
  } else {
    SMALL(narrow)
  }
}

NXS_INLINE T *NAMED(packed_at)(const nxs_packing *p, int64_t row, int64_t column) {
  return (T *)p->to + column / WIDTH * p->to_panel + row * p->to_row + column % WIDTH;
}

NXS_INLINE void NAMED(move_run)(T *to, const T *from, int64_t count, bool adds) {
  int64_t j = 0;
  for (; j + LANES <= count; j += LANES)
    NAMED(store)
  (to + j, adds ? NAMED(load)(from + j) + NAMED(load)(to + j) : NAMED(load)(from + j));
  if (j == count) return;
  V rest = NAMED(load_first)(from + j, count - j);
  NAMED(store_first)(to + j, adds ? rest + NAMED(load_first)(to + j, count - j) : rest, count - j);
}

static void NAMED(store_result)(char *row, const nxs_columns *columns, int64_t first, int64_t count,
                                const char *sums, bool accumulates) {
  for (int64_t j = 0, run; j < count; j += run) {
    T *to = (T *)row + columns->at[first + j];
    const T *from = (const T *)sums + j;
    run = nxs_min(columns->run[first + j], count - j);
    if (run > 1) NAMED(move_run)(to, from, run, accumulates);
    if (run == 1) *to = accumulates ? *from + *to : *from;
  }
}

/* Packs the columns up to `last`, which make whole vectors, if rows are adjacent. */
static void NAMED(pack_across)(const nxs_packing *p, int64_t last) {
  const T *from = (const T *)p->from + p->row[0];
  const int64_t rows = p->rows, to_row = p->to_row, line = NXS_ALIGNMENT / sizeof(T);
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
    for (int64_t next = 0; next < rows; next += SIDE) {
      int64_t r = nxs_min(next, rows - SIDE);
      NXS_PASTE(transpose_squares, BITS)
      ((char *)(to + r * to_row), to_row * (BITS / 8), (const char *)(from + r), column);
    }
  }
}

/* Packs a few rows at a time, so that the source is read in order and the panels in runs. */
static void NAMED(pack_along)(const nxs_packing *p, int64_t first) {
  enum { BUNDLE = 8 };
  const int64_t columns = p->columns->count, to_row = p->to_row;
  for (int64_t r = 0; r < p->rows; r += BUNDLE) {
    int64_t count = nxs_min(BUNDLE, p->rows - r);
    const T *from[BUNDLE], *next[BUNDLE];
    for (int64_t i = 0; i < count; i++) {
      from[i] = (const T *)p->from + p->row[r + i];
      next[i] = (const T *)p->from + p->row[nxs_min(r + i + BUNDLE, p->rows - 1)];
    }
    for (int64_t c = first, run; c < columns; c += run) {
      T *to = NAMED(packed_at)(p, r, c);
      const int64_t start = p->columns->at[c];
      run = nxs_min(p->columns->run[c], LANES - c % LANES);
      if (run == LANES) {
        for (int64_t i = 0; i < count; i++) {
          nxs_fetch(next[i] + start);
          NAMED(store)(to + i * to_row, NAMED(load)(from[i] + start));
        }
      } else if (run == 1) {
        for (int64_t i = 0; i < count; i++)
          to[i * to_row] = from[i][start];
      } else {
        for (int64_t i = 0; i < count; i++)
          NAMED(store_first)(to + i * to_row, NAMED(load_first)(from[i] + start, run), run);
      }
    }
  }
}

static void NAMED(pack)(const nxs_packing *p) {
  /* Rubbish in the spare lanes would not reach the result, but subnormals there are slow. */
  int64_t whole = p->columns->count / LANES * LANES;
  for (int64_t r = 0; r < p->rows && whole < p->columns->count; r++)
    NAMED(store)(NAMED(packed_at)(p, r, whole), (V){0});

  bool across = p->rows >= SIDE && p->columns->run[0] == 1;
  for (int64_t r = 1; r < p->rows && across; r++)
    across = p->row[r] == p->row[0] + r;
  if (across) NAMED(pack_across)(p, whole);
  if (!across || whole < p->columns->count) NAMED(pack_along)(p, across ? whole : 0);
}

#undef SMALL
#undef V
#undef LANES
#undef WIDTH
#undef SIDE
