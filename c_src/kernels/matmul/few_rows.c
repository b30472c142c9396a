#include "kernels/matmul/few_rows.h"

#include "base/mesh.h"
#include "kernels/elements.h"

enum {
  /* The rows of a plain b that are read side by side, and how much of each at a time. */
  GEMV_DEPTH = 8,
  GEMV_ROW_BYTES = 16 << 10,
  /* A panel is one run through memory, so few are read at a time. */
  PACKED_COLUMNS = 128,
  /* A core with wider vectors reads faster, and so must fetch from further ahead. */
  PACKED_LEAD_VECTORS = 32,
  /* A pass over the sums may be this much wider than its columns. */
  SPARE_BYTES = 9 * NXS_ALIGNMENT,
  /* Inner products are summed in f64 from pieces of this length. */
  INNER_DEPTH = 4096,
};

typedef struct {
  const nxs_contraction *p;
  char *const *data;
  int64_t a_row[NXS_GEMV_ROWS], c_row[NXS_GEMV_ROWS];
  /* Where b starts in its form, if it has one. */
  nxs_cell origin;
  /* The rows of b in one call of the kernel. */
  int64_t rows_at_once;
  nxs_gemv_args args;
} gemv;

static void sum_piece(const gemv *g, nxs_range depth) {
  const nxs_contraction *p = g->p;
  const nxs_operand *b = &p->call->operand[NXS_B];
  nxs_gemv_args s = g->args;
  for (int64_t k = depth.start; k < depth.end; k += s.depth, s.continues = true) {
    for (int64_t i = 0; i < s.rows; i++)
      s.a[i] = g->data[NXS_A] + (g->a_row[i] + k * s.a_step) * nxs_width(p->type);
    s.b = (b->form ? b->base : g->data[NXS_B]) + (g->origin.k + k) * s.b_row * nxs_width(b->type);
    s.depth = nxs_min(g->rows_at_once, depth.end - k);
    nxs_reader_of(p, NXS_B)->gemv(&s);
  }
}

/* A pass may have begun before the first column, and gone on after the last. */
static void store_sums(const gemv *g, int64_t columns, bool accumulates) {
  const nxs_contraction *p = g->p;
  int64_t first = g->args.first - g->origin.n, end = nxs_min(columns, g->args.end - g->origin.n);
  for (int64_t n = nxs_max(0, first); n < end; n += NXS_MAX_PACKED) {
    nxs_columns listed;
    nxs_list_columns(p, NXS_C, NXS_N, n, nxs_min(NXS_MAX_PACKED, end - n), &listed);
    for (int64_t i = 0, width = nxs_width(p->type); i < p->size[NXS_M]; i++)
      nxs_microkernels_of(p)->store_result(
          g->data[NXS_C] + g->c_row[i] * width, &listed, 0, listed.count,
          g->args.c + (i * g->args.c_row + n - first) * width, accumulates);
  }
}

int64_t nxs_gemv(const nxs_contraction *p, char *const data[3]) {
  const nxs_operand *b = &p->call->operand[NXS_B];
  const int64_t lanes = nxs_microkernels_of(p)->lanes, wide = nxs_microkernels_of(p)->columns;
  const int64_t rows = p->size[NXS_M], depth = nxs_piece_depth(p), width = nxs_width(p->type);
  const int64_t columns = b->form ? p->size[NXS_N] : p->size[NXS_N] / lanes * lanes;
  const int64_t pass =
      b->form ? PACKED_COLUMNS : nxs_even_piece(columns, GEMV_ROW_BYTES / width, 8 * lanes);
  gemv g = {.p = p, .data = data, .rows_at_once = b->form ? depth : GEMV_DEPTH};
  g.args = (nxs_gemv_args){.rows = rows > 1 ? nxs_round_up(rows, 2) : 1,
                           .c = p->call->scratch,
                           .a_step = nxs_inner_stride(p, NXS_A, NXS_K),
                           .c_row = pass + SPARE_BYTES / width};
  if (b->form) {
    g.origin = nxs_cell_at(b->form, b->offset);
    g.args.b_row = wide;
    g.args.b_panel = b->form->depth * wide;
    g.args.lead = PACKED_LEAD_VECTORS * lanes * width / nxs_width(b->type);
  } else {
    g.args.b_row = nxs_inner_stride(p, NXS_B, NXS_K);
    g.args.b_panel = wide;
    g.args.lead = GEMV_DEPTH * g.args.b_row * nxs_ceil_div(1024, columns * nxs_width(b->type));
  }
  nxs_list_offsets(p, NXS_A, NXS_M, 0, rows, g.a_row);
  nxs_list_offsets(p, NXS_C, NXS_M, 0, rows, g.c_row);
  g.a_row[g.args.rows - 1] = g.a_row[rows - 1];

  const int64_t end = nxs_round_up(g.origin.n + columns, lanes);
  for (g.args.first = g.origin.n / lanes * lanes; g.args.first < end; g.args.first = g.args.end) {
    g.args.end = nxs_min(end, g.args.first + pass);
    for (int64_t k = 0; k < p->size[NXS_K]; k += depth) {
      sum_piece(&g, (nxs_range){k, nxs_min(p->size[NXS_K], k + depth)});
      store_sums(&g, columns, k > 0);
      if (!nxs_may_continue(p->call->preemption, pass * depth)) return p->size[NXS_N];
    }
  }
  return columns;
}

static bool sum_inner(const nxs_contraction *p, char *const *data, const int64_t *a_row, int rows,
                      const int64_t *b_column, nxs_inner_sum *sums) {
  for (int64_t k = 0, depth; (depth = nxs_min(INNER_DEPTH, p->size[NXS_K] - k)) > 0; k += depth) {
    const char *a[NXS_INNER_ROWS], *b[NXS_INNER_COLUMNS];
    for (int i = 0; i < rows; i++)
      a[i] = data[NXS_A] + (a_row[i] + k) * nxs_width(p->type);
    for (int j = 0; j < NXS_INNER_COLUMNS; j++)
      b[j] = data[NXS_B] + (b_column[j] + k) * nxs_width(p->call->operand[NXS_B].type);
    nxs_reader_of(p, NXS_B)->inner(a, rows, b, depth, sums);
    if (!nxs_may_continue(p->call->preemption, depth)) return false;
  }
  return true;
}

static void store_sum(char *c, int64_t at, nxs_type type, nxs_inner_sum sum) {
  switch (type) {
  case NXS_F32: ((f32 *)c)[at] = (f32)sum.real; break;
  case NXS_F64: ((f64 *)c)[at] = sum.real; break;
  case NXS_S32:
  case NXS_U32: ((u32 *)c)[at] = (u32)sum.whole; break;
  default: ((u64 *)c)[at] = sum.whole; break;
  }
}

/* The columns that are read together lie far apart, so that each is one long run through memory.
 * Those past the end repeat an earlier one. */
void nxs_inner_products(const nxs_contraction *p, char *const data[3]) {
  enum { LISTED = 64 };
  int64_t apart = nxs_ceil_div(p->size[NXS_N], NXS_INNER_COLUMNS);
  int64_t a_row[NXS_FEW_INNER_ROWS], c_row[NXS_FEW_INNER_ROWS];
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
      nxs_inner_sum sums[NXS_INNER_ROWS * NXS_INNER_COLUMNS] = {{0}};
      if (!sum_inner(p, data, a_row + first, rows, b_column, sums)) return;
      for (int i = 0; i < rows * NXS_INNER_COLUMNS; i++) {
        int64_t at =
            c_row[first + i / NXS_INNER_COLUMNS] + c_lists[i % NXS_INNER_COLUMNS][n % LISTED];
        store_sum(data[NXS_C], at, p->type, sums[i]);
      }
    }
  }
}
