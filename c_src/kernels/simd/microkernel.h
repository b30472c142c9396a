/* A microkernel. It is included with NAMED defined, with the lane types FACTOR and T of its
 * operands and its sums, which are equally wide, and with the MUL_ADD that joins them. If it
 * defines START, the sums start from that row of each panel. */

#define SUMS ((int64_t)(NXS_VECTOR_BYTES / sizeof(T)))
#define WIDTH (MICROKERNEL_VECTORS * SUMS)

NXS_INLINE void NAMED(multiply_panel)(const nxs_microkernel_args *s, int rows, int vectors,
                                      bool listed, const FACTOR *b, int64_t panel) {
  const FACTOR *a[NXS_MICROKERNEL_ROWS];
  NXS_JOIN(v, T) sum[NXS_MICROKERNEL_ROWS][MICROKERNEL_VECTORS];
  NXS_UNROLL
  for (int i = 0; i < rows; i++) {
    a[i] = (const FACTOR *)s->a[i];
    NXS_UNROLL
    for (int j = 0; j < vectors; j++)
#ifdef START
      sum[i][j] = NXS_PASTE(load, T)(b + START * s->b_row + j * SUMS);
#else
      sum[i][j] = (NXS_JOIN(v, T)){0};
#endif
  }

  const int64_t b_row = s->b_row, depth = s->depth, *along = s->along;
  const char *ahead = s->ahead.start ? s->ahead.start + panel * s->ahead.panel_bytes : (char *)b;
  const int64_t step = s->ahead.step / (MICROKERNEL_VECTORS / 2);
  NXS_UNROLL_BY_4
  for (int64_t k = 0; k < depth; k++, b += b_row) {
    NXS_UNROLL
    for (int j = 0; j < MICROKERNEL_VECTORS / 2 && !listed; j++, ahead += step)
      nxs_fetch(ahead);
    NXS_JOIN(v, FACTOR) right[MICROKERNEL_VECTORS];
    NXS_UNROLL
    for (int j = 0; j < vectors; j++)
      right[j] = NXS_PASTE(load, FACTOR)(b + j * SUMS);
    NXS_UNROLL
    for (int i = 0; i < rows; i++) {
      NXS_JOIN(v, FACTOR) left = NXS_PASTE(splat, FACTOR)(a[i][listed ? along[k] : k]);
      NXS_UNROLL
      for (int j = 0; j < vectors; j++)
        sum[i][j] = MUL_ADD(left, right[j], sum[i][j]);
    }
  }

  const bool accumulates = s->accumulates;
  NXS_UNROLL
  for (int i = 0; i < rows; i++)
    NXS_PASTE(store_sums, T)((T *)s->c[i] + panel * WIDTH, sum[i], vectors, accumulates);
}

NXS_INLINE void NAMED(multiply_panels)(const nxs_microkernel_args *s, int rows, int vectors,
                                       bool listed) {
  const int64_t line = NXS_ALIGNMENT / sizeof(T);
  int64_t share = listed ? 0 : nxs_ceil_div(s->depth, line * s->panels) * line, fetched = 0;
  for (int64_t panel = 0; panel < s->panels; panel++) {
    if (s->next) {
      for (int i = 0; i < rows; i++)
        for (int64_t j = 0; j < vectors * SUMS; j += line)
          __builtin_prefetch((T *)s->c[i] + panel * WIDTH + j + line - 1, 1);
      for (int64_t end = nxs_min(s->depth, fetched + share); fetched < end; fetched += line)
        for (int i = 0; i < NXS_MICROKERNEL_ROWS; i++)
          nxs_fetch((const T *)s->next[i] + fetched);
    }
    NAMED(multiply_panel)
    (s, rows, vectors, listed, (const FACTOR *)s->b + panel * s->b_panel, panel);
  }
}

/* Returns false if the panel is as wide as the microkernel. */
NXS_INLINE bool NAMED(multiply_narrow)(const nxs_microkernel_args *s, bool listed) {
  switch (nxs_ceil_div(s->columns, SUMS) % MICROKERNEL_VECTORS) {
  case 1: NAMED(multiply_panels)(s, NXS_MICROKERNEL_ROWS, 1, listed); return true;
#if NXS_VECTOR_REGISTERS == 32
  case 2: NAMED(multiply_panels)(s, NXS_MICROKERNEL_ROWS, 2, listed); return true;
  case 3: NAMED(multiply_panels)(s, NXS_MICROKERNEL_ROWS, 3, listed); return true;
#endif
  default: return false;
  }
}

static void NAMED(microkernel)(const nxs_microkernel_args *s) {
  if (NAMED(multiply_narrow)(s, false)) return;
  switch (s->rows) {
  case 1: NAMED(multiply_panels)(s, 1, MICROKERNEL_VECTORS, false); break;
  case 2: NAMED(multiply_panels)(s, 2, MICROKERNEL_VECTORS, false); break;
  case 3: NAMED(multiply_panels)(s, 3, MICROKERNEL_VECTORS, false); break;
  case 4: NAMED(multiply_panels)(s, 4, MICROKERNEL_VECTORS, false); break;
  case 5: NAMED(multiply_panels)(s, 5, MICROKERNEL_VECTORS, false); break;
  default: NAMED(multiply_panels)(s, 6, MICROKERNEL_VECTORS, false); break;
  }
}

#undef SUMS
#undef WIDTH
#undef FACTOR
#undef MUL_ADD
