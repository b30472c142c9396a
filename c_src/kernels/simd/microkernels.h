/* The microkernels of real matmuls. microkernels.c includes this once per type, with T and NAMED
 * defined. */

#define V NXS_JOIN(v, T)
#define LANES ((int64_t)(sizeof(V) / sizeof(T)))
#define WIDTH (MICROKERNEL_VECTORS * LANES)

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

#undef SMALL
#undef V
#undef LANES
#undef WIDTH
