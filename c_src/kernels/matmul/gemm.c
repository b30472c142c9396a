#include "kernels/matmul/gemm.h"

#include "base/mesh.h"
#include "kernels/elements.h"

enum {
  /* A packed block of b takes half of a small second-level cache. */
  BLOCK_BYTES = 256 << 10,
  /* The rows of a in a microkernel stay in the first-level cache. */
  DEPTH_BYTES = 4 * NXS_MAX_PACKED_ROWS,
  /* The rows of a that are listed, and perhaps packed, at a time. */
  ROWS = 8 * NXS_MICROKERNEL_ROWS,
  /* The widest panel of any instruction set. */
  PANEL_BYTES = 256,
  /* Up to this many rows, packing b costs more than it saves. */
  FEW_ROWS = NXS_GEMV_ROWS,
  FEW_INNER_ROWS = 4,
  /* The rows of b that a matrix-vector product reads side by side, and how much of each at a
   * time. */
  GEMV_DEPTH = 8,
  GEMV_ROW_BYTES = 16 << 10,
  /* Its sums start afresh after this many additions, so that long ones are blocked. */
  GEMV_BLOCK = 512,
  /* Inner products are summed in f64 from pieces of this length. */
  INNER_DEPTH = 4096,
};

typedef struct {
  const nxs_contraction *p;
  const nxs_microkernels *kernels;
  char *const *data;
  /* The bytes of an element as it is computed on, and as b stores it. */
  int64_t width, b_width;
  /* The columns of c that are being computed. */
  nxs_columns columns;
} gemm;

static nxs_type type_of(const nxs_contraction *p, int operand) {
  return p->call->operand[operand].type;
}

static const nxs_reader *reader_of(const gemm *g, int operand) {
  return &g->p->call->isa->readers->by[type_of(g->p, operand)];
}

static bool suits_gemv(const nxs_contraction *p) {
  const nxs_index_iterator *n = &p->group[NXS_N];
  return p->size[NXS_M] <= FEW_ROWS && nxs_inner_stride(p, NXS_B, NXS_N) == 1 &&
         p->call->extent[n->loop[n->count - 1]] * nxs_width(p->type) >= PANEL_BYTES &&
         nxs_is_linear(p, NXS_B, NXS_K) && nxs_is_linear(p, NXS_A, NXS_K);
}

static bool suits_inner_products(const nxs_contraction *p) {
  return p->size[NXS_M] <= FEW_INNER_ROWS && p->size[NXS_K] >= 32 &&
         nxs_is_dense(p, NXS_A, NXS_K) && nxs_is_dense(p, NXS_B, NXS_K);
}

nxs_gemm_method nxs_gemm_choose(nxs_contraction *p) {
  if (p->size[NXS_M] > p->size[NXS_N]) nxs_contraction_flip(p);
  /* Only packing widens a. */
  bool reads_a = type_of(p, NXS_A) == p->type;
  if (reads_a && suits_gemv(p)) {
    while (!nxs_is_linear(p, NXS_B, NXS_N))
      nxs_contraction_batch_outer(p, NXS_N);
    return NXS_GEMV;
  }
  if (reads_a && suits_inner_products(p)) return NXS_INNER_PRODUCTS;
  if (nxs_inner_stride(p, NXS_C, NXS_M) == 1 && p->size[NXS_M] > FEW_INNER_ROWS)
    nxs_contraction_flip(p);
  return NXS_BLOCKED_GEMM;
}

/* The size of as few equal pieces as hold `total`, if none may be larger than `most`. */
static int64_t even_piece(int64_t total, int64_t most, int64_t grain) {
  return nxs_round_up(nxs_ceil_div(total, nxs_ceil_div(total, most)), grain);
}

static void list_columns(const nxs_contraction *p, int operand, nxs_group group, int64_t first,
                         int64_t count, nxs_columns *columns) {
  columns->count = count;
  nxs_list_offsets(p, operand, group, first, count, columns->at);
  for (int64_t j = count - 1, run = 0; j >= 0; j--) {
    run = run && columns->at[j + 1] == columns->at[j] + 1 ? run + 1 : 1;
    columns->run[j] = (int16_t)run;
  }
}

/* A panel that is short, or scattered in c, goes through a spare block. */
static void multiply_microkernel(const gemm *g, nxs_microkernel_args s, const int64_t *c_row) {
  _Alignas(NXS_ALIGNMENT) char spare[NXS_MICROKERNEL_ROWS][PANEL_BYTES];
  const char *packed = s.b;
  bool accumulates = s.accumulates;
  int64_t wide = g->kernels->columns;
  for (int64_t panel = 0, at; (at = panel * wide) < g->columns.count; panel += s.panels) {
    int64_t run = g->columns.run[at] / wide;
    for (int i = 0; i < NXS_MICROKERNEL_ROWS; i++)
      s.c[i] =
          run && i < s.rows ? g->data[NXS_C] + (c_row[i] + g->columns.at[at]) * g->width : spare[i];
    s.b = packed + panel * s.b_panel * g->width;
    s.panels = nxs_max(1, run);
    s.columns = run ? 0 : nxs_min(wide, g->columns.count - at);
    s.accumulates = accumulates && run;
    g->kernels->microkernel(&s);
    for (int i = 0; i < s.rows && !run; i++)
      g->kernels->store_result(g->data[NXS_C] + c_row[i] * g->width, &g->columns, at, s.columns,
                               spare[i], accumulates);
  }
}

/* Finds `count` rows of a, dense from `k` on, and repeats the last for a further microkernel. */
static void find_rows(const gemm *g, int64_t first, int64_t count, int64_t k, int64_t depth,
                      const char **rows) {
  const nxs_contraction *p = g->p;
  int64_t row[ROWS + NXS_MICROKERNEL_ROWS], listed = count;
  if (nxs_is_dense(p, NXS_A, NXS_K) && type_of(p, NXS_A) == p->type) {
    listed = nxs_min(count + NXS_MICROKERNEL_ROWS, p->size[NXS_M] - first);
    nxs_list_offsets(p, NXS_A, NXS_M, first, listed, row);
    for (int64_t i = 0; i < listed; i++)
      rows[i] = g->data[NXS_A] + (row[i] + k) * g->width;
  } else {
    nxs_columns along;
    int64_t distance = (DEPTH_BYTES + NXS_ALIGNMENT) / g->width;
    char *packed = p->call->scratch + NXS_GEMM_SCRATCH - ROWS * distance * g->width;
    nxs_list_offsets(p, NXS_A, NXS_M, first, count, row);
    list_columns(p, NXS_A, NXS_K, k, depth, &along);
    reader_of(g, NXS_A)->pack(
        &(nxs_packing){packed, distance, g->kernels->columns, g->data[NXS_A], row, count, &along});
    for (int64_t i = 0; i < count; i++)
      rows[i] = packed + i * distance * g->width;
  }
  for (int64_t i = listed; i < count + NXS_MICROKERNEL_ROWS; i++)
    rows[i] = rows[listed - 1];
}

static bool multiply_block(const gemm *g, int64_t k, nxs_microkernel_args s) {
  const nxs_contraction *p = g->p;
  for (int64_t first = 0; first < p->size[NXS_M]; first += ROWS) {
    int64_t count = nxs_min(ROWS, p->size[NXS_M] - first), c_row[ROWS];
    const char *rows[ROWS + NXS_MICROKERNEL_ROWS];
    find_rows(g, first, count, k, s.depth, rows);
    nxs_list_offsets(p, NXS_C, NXS_M, first, count, c_row);
    /* Microkernels of one or two rows cannot keep the multipliers busy, so the last ones share
     * alike. */
    for (int64_t i = 0; i < count; i += s.rows) {
      s.rows = (int)even_piece(count - i, NXS_MICROKERNEL_ROWS, 1);
      s.a = rows + i;
      s.next = rows + i + s.rows;
      multiply_microkernel(g, s, c_row + i);
    }
    if (!nxs_may_continue(p->call->preemption, count * g->columns.count * s.depth)) return false;
  }
  return true;
}

/* Computes the columns from `first` on. */
static void multiply_blocked(gemm *g, int64_t first) {
  const nxs_contraction *p = g->p;
  int64_t wide = g->kernels->columns, total = p->size[NXS_N];
  int64_t depth = even_piece(p->size[NXS_K], DEPTH_BYTES / g->width, 4);
  int64_t most = nxs_min(NXS_MAX_PACKED, BLOCK_BYTES / g->width / depth / wide * wide);
  int64_t columns = even_piece(total - first, most, wide);
  /* The spare line keeps the panels' rows out of each other's cache sets. */
  nxs_microkernel_args s = {
      .b = p->call->scratch, .b_row = wide, .b_panel = depth * wide + NXS_ALIGNMENT / g->width};

  for (int64_t n = first; n < total; n += columns) {
    int64_t b_row[NXS_MAX_PACKED_ROWS];
    nxs_columns b_columns;
    list_columns(p, NXS_C, NXS_N, n, nxs_min(columns, total - n), &g->columns);
    list_columns(p, NXS_B, NXS_N, n, g->columns.count, &b_columns);
    for (int64_t k = 0; k < p->size[NXS_K]; k += depth) {
      s.depth = nxs_min(depth, p->size[NXS_K] - k);
      s.accumulates = k > 0;
      nxs_list_offsets(p, NXS_B, NXS_K, k, s.depth, b_row);
      reader_of(g, NXS_B)->pack(&(nxs_packing){p->call->scratch, wide, s.b_panel, g->data[NXS_B],
                                               b_row, s.depth, &b_columns});
      if (!multiply_block(g, k, s)) return;
    }
  }
}

/* Adds `s.depth` rows of b, which are `apart` rows from each other, to the sums. */
static void gemv_rows(const gemm *g, nxs_gemv_args s, const int64_t *a_row, int64_t k,
                      int64_t apart) {
  const nxs_contraction *p = g->p;
  int64_t a_step = nxs_inner_stride(p, NXS_A, NXS_K), b_step = nxs_inner_stride(p, NXS_B, NXS_K);
  _Alignas(double) char factors[sizeof(f64) * GEMV_DEPTH * FEW_ROWS];
  for (int64_t i = 0; i < s.rows; i++) {
    int64_t start = a_row[nxs_min(i, p->size[NXS_M] - 1)] + k * a_step;
    p->call->isa->moves->copy[p->type](
        &(nxs_matrix_view){factors + i * g->width, 0, FEW_ROWS},
        &(nxs_matrix_view){g->data[NXS_A] + start * g->width, 0, apart * a_step}, 1, s.depth);
  }
  s.a = factors;
  s.b += k * b_step * g->b_width;
  s.b_row = apart * b_step;
  s.b_gap = b_step - s.columns;
  reader_of(g, NXS_B)->gemv(&s);
}

static void store_gemv_sums(gemm *g, nxs_range columns, int64_t sums_row, bool accumulates) {
  const nxs_contraction *p = g->p;
  int64_t c_row[FEW_ROWS];
  nxs_list_offsets(p, NXS_C, NXS_M, 0, p->size[NXS_M], c_row);
  for (int64_t n = columns.start; n < columns.end; n += NXS_MAX_PACKED) {
    list_columns(p, NXS_C, NXS_N, n, nxs_min(NXS_MAX_PACKED, columns.end - n), &g->columns);
    for (int64_t i = 0; i < p->size[NXS_M]; i++)
      g->kernels->store_result(
          g->data[NXS_C] + c_row[i] * g->width, &g->columns, 0, g->columns.count,
          p->call->scratch + i * sums_row + (n - columns.start) * g->width, accumulates);
  }
}

/* The rows that are read together lie far apart, so that each is one long run through memory. */
static void multiply_gemv(gemm *g) {
  const nxs_contraction *p = g->p;
  int64_t wide = g->kernels->columns, whole = p->size[NXS_N] / wide * wide, rows = p->size[NXS_M];
  int64_t columns = even_piece(whole, GEMV_ROW_BYTES / g->width, wide);
  int64_t apart = nxs_ceil_div(p->size[NXS_K], GEMV_DEPTH), a_row[FEW_ROWS];
  int64_t sums_row = columns * g->width + NXS_ALIGNMENT;
  nxs_list_offsets(p, NXS_A, NXS_M, 0, rows, a_row);

  for (int64_t n = 0; n < whole; n += columns) {
    int64_t count = nxs_min(columns, whole - n);
    nxs_gemv_args s = {.rows = rows > 1 ? nxs_round_up(rows, 2) : 1,
                       .columns = count,
                       .b = g->data[NXS_B] + n * g->b_width,
                       .c = p->call->scratch,
                       .c_row = sums_row / g->width};
    for (int64_t k = 0; k < apart; k++) {
      s.depth = nxs_ceil_div(p->size[NXS_K] - k, apart);
      s.accumulates = k % GEMV_BLOCK > 0;
      gemv_rows(g, s, a_row, k, apart);
      if (k + 1 == apart || (k + 1) % GEMV_BLOCK == 0)
        store_gemv_sums(g, (nxs_range){n, n + count}, sums_row, k >= GEMV_BLOCK);
      if (!nxs_may_continue(p->call->preemption, count * s.depth)) return;
    }
  }
  if (whole < p->size[NXS_N]) multiply_blocked(g, whole);
}

static bool sum_inner(const gemm *g, const int64_t *a_row, int rows, const int64_t *b_column,
                      double *accumulators) {
  for (int64_t k = 0, depth; (depth = nxs_min(INNER_DEPTH, g->p->size[NXS_K] - k)) > 0;
       k += depth) {
    const char *a[NXS_INNER_ROWS], *b[NXS_INNER_COLUMNS];
    for (int i = 0; i < rows; i++)
      a[i] = g->data[NXS_A] + (a_row[i] + k) * g->width;
    for (int j = 0; j < NXS_INNER_COLUMNS; j++)
      b[j] = g->data[NXS_B] + (b_column[j] + k) * g->b_width;
    reader_of(g, NXS_B)->inner(a, rows, b, depth, accumulators);
    if (!nxs_may_continue(g->p->call->preemption, depth)) return false;
  }
  return true;
}

/* Here it is the columns that lie far apart. Those past the end repeat an earlier one. */
static void multiply_inner(const gemm *g) {
  enum { LISTED = 64 };
  const nxs_contraction *p = g->p;
  int64_t apart = nxs_ceil_div(p->size[NXS_N], NXS_INNER_COLUMNS);
  int64_t a_row[FEW_INNER_ROWS], c_row[FEW_INNER_ROWS];
  int64_t b_lists[NXS_INNER_COLUMNS][LISTED], c_lists[NXS_INNER_COLUMNS][LISTED];
  nxs_list_offsets(p, NXS_A, NXS_M, 0, p->size[NXS_M], a_row);
  nxs_list_offsets(p, NXS_C, NXS_M, 0, p->size[NXS_M], c_row);

  for (int64_t n = 0; n < apart; n++) {
    int64_t b_column[NXS_INNER_COLUMNS];
    for (int j = 0; j < NXS_INNER_COLUMNS; j++) {
      if (n % LISTED == 0) {
        int64_t count = nxs_min(LISTED, apart - n);
        int64_t start = nxs_min(j * apart, p->size[NXS_N] - apart) + n;
        nxs_list_offsets(p, NXS_B, NXS_N, start, count, b_lists[j]);
        nxs_list_offsets(p, NXS_C, NXS_N, start, count, c_lists[j]);
      }
      b_column[j] = b_lists[j][n % LISTED];
    }
    for (int64_t first = 0; first < p->size[NXS_M]; first += NXS_INNER_ROWS) {
      int rows = (int)nxs_min(NXS_INNER_ROWS, p->size[NXS_M] - first);
      double accumulators[NXS_INNER_ROWS * NXS_INNER_COLUMNS] = {0};
      if (!sum_inner(g, a_row + first, rows, b_column, accumulators)) return;
      for (int i = 0; i < rows * NXS_INNER_COLUMNS; i++) {
        int64_t at =
            c_row[first + i / NXS_INNER_COLUMNS] + c_lists[i % NXS_INNER_COLUMNS][n % LISTED];
        if (g->width == 4) ((f32 *)g->data[NXS_C])[at] = (f32)accumulators[i];
        if (g->width == 8) ((f64 *)g->data[NXS_C])[at] = accumulators[i];
      }
    }
  }
}

void nxs_gemm(const nxs_contraction *p, nxs_gemm_method method, char *const data[3]) {
  gemm g;
  g.p = p;
  g.kernels = &p->call->isa->gemm->by[p->type];
  g.data = data;
  g.width = nxs_width(p->type);
  g.b_width = nxs_width(type_of(p, NXS_B));
  switch (method) {
  case NXS_BLOCKED_GEMM: multiply_blocked(&g, 0); break;
  case NXS_GEMV: multiply_gemv(&g); break;
  case NXS_INNER_PRODUCTS: multiply_inner(&g); break;
  }
}
