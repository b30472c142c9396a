/* Many rows of a are rounded at a time. Each panel of weights then stays in the first-level cache
 * while they go by. */
#include "kernels/matmul/quantized.h"

#include "base/mesh.h"

enum {
  SIDE = NXS_BLOCK_SIDE,
  GROUP = NXS_MICROKERNEL_ROWS,
  /* The blocks along the sums in one pass, and those that are gathered at a time. */
  MOST_BLOCKS = 128,
  STAGED_BLOCKS = 8,
  MOST_ROWS = 32 * GROUP,
  ROUNDED_BYTES = 256 << 10,
  LEAD_VECTORS = 64,
  /* One microkernel takes up to so many panels. */
  MOST_PANELS = NXS_MAX_PACKED / SIDE,
};

typedef struct {
  const nxs_contraction *p;
  char *const *data;
  const nxs_form *form;
  nxs_cell origin;
  /* The blocks of the form that this pass goes through, and its rows. */
  nxs_range blocks;
  int64_t rows, a_row[MOST_ROWS], c_row[MOST_ROWS];
} pass;

static void round_row(const pass *s, nxs_rounded *to, int rows, const char *row, int64_t blocks) {
  const nxs_isa *isa = s->p->call->isa;
  isa->blocks->round(to, rows, row, blocks, isa->dots->limits_pairs);
}

/* What lies outside the device's part of the sums counts as 0. */
static void round_gathered(const pass *s, nxs_rounded *to, const int64_t *a_row, int rows) {
  const nxs_contraction *p = s->p;
  enum { LENGTH = (STAGED_BLOCKS + 1) * SIDE };
  for (int64_t block = s->blocks.start; block < s->blocks.end; block += STAGED_BLOCKS) {
    float staged[GROUP][LENGTH] = {{0}};
    int64_t blocks = nxs_min(STAGED_BLOCKS, s->blocks.end - block), k = block * SIDE - s->origin.k;
    int64_t first = nxs_max(0, k), end = nxs_min(p->size[NXS_K], k + blocks * SIDE);
    nxs_columns along;
    nxs_list_columns(p, NXS_A, NXS_K, first, end - first, &along);
    nxs_reader_of(p, NXS_A)->pack(&(nxs_packing){(char *)&staged[0][first - k], LENGTH,
                                                 nxs_microkernels_of(p)->columns, s->data[NXS_A],
                                                 a_row, rows, &along});
    for (int i = 0; i < rows; i++)
      round_row(s, to + (block - s->blocks.start) * rows + i, rows, (char *)staged[i], blocks);
  }
}

static void round_rows(const pass *s, nxs_rounded *to, const int64_t *a_row, int rows) {
  const nxs_contraction *p = s->p;
  int64_t k = s->blocks.start * SIDE - s->origin.k, blocks = s->blocks.end - s->blocks.start;
  if (k < 0 || k + blocks * SIDE > p->size[NXS_K] || !nxs_is_dense(p, NXS_A, NXS_K) ||
      p->call->operand[NXS_A].type != NXS_F32) {
    round_gathered(s, to, a_row, rows);
    return;
  }
  for (int i = 0; i < rows; i++)
    round_row(s, to + i, rows, s->data[NXS_A] + (a_row[i] + k) * 4, blocks);
}

static int group_at(const pass *s, int64_t row) {
  return (int)nxs_even_piece(s->rows - row, GROUP, 1);
}

/* Multiplies `count` columns from `n` on, which are whole dense panels, or else part of one. */
static void multiply_columns(const pass *s, int64_t n, int64_t count, bool whole) {
  const nxs_contraction *p = s->p;
  const nxs_dot_kernels *dots = p->call->isa->dots;
  _Alignas(NXS_ALIGNMENT) float spare[GROUP][SIDE];
  nxs_columns columns;
  nxs_list_columns(p, NXS_C, NXS_N, n, whole ? 1 : count, &columns);
  nxs_cell corner = {s->blocks.start * SIDE, s->origin.n + n};
  bool accumulates = corner.k > s->origin.k;
  int64_t lead = nxs_microkernels_of(p)->lanes * 4 * LEAD_VECTORS;
  nxs_quantized_args args = {.a = (const nxs_rounded *)p->call->scratch,
                             .b = p->call->operand[NXS_B].base + nxs_form_offset(s->form, corner),
                             .blocks = s->blocks.end - s->blocks.start,
                             .panels = whole ? count / SIDE : 1,
                             .panel_bytes = nxs_panel_bytes(s->form),
                             .accumulates = whole && accumulates};

  for (int64_t row = 0; row < s->rows; row += args.rows, args.a += args.rows * args.blocks) {
    args.rows = group_at(s, row);
    /* With several groups, the last fetches the next panel. */
    args.lead = s->rows <= GROUP ? lead : row + args.rows == s->rows ? args.panel_bytes : 0;
    for (int i = 0; i < args.rows; i++)
      args.c[i] =
          whole ? s->data[NXS_C] + (s->c_row[row + i] + columns.at[0]) * 4 : (char *)spare[i];
    (s->form->bits == 4 ? dots->quantized_4 : dots->quantized_8)(&args);
    for (int i = 0; i < args.rows && !whole; i++)
      nxs_microkernels_of(p)->store_result(s->data[NXS_C] + s->c_row[row + i] * 4, &columns, 0,
                                           count, (char *)&spare[i][corner.n % SIDE], accumulates);
  }
}

static bool multiply_pass(const pass *s) {
  const nxs_contraction *p = s->p;
  int64_t blocks = s->blocks.end - s->blocks.start, total = p->size[NXS_N];
  for (int64_t row = 0; row < s->rows; row += group_at(s, row))
    round_rows(s, (nxs_rounded *)p->call->scratch + row * blocks, s->a_row + row, group_at(s, row));

  bool dense = nxs_is_dense(p, NXS_C, NXS_N);
  for (int64_t n = 0, count; n < total; n += count) {
    count = nxs_min(total - n, SIDE - (s->origin.n + n) % SIDE);
    bool whole = dense && count == SIDE;
    if (whole && s->rows <= GROUP) count *= nxs_min(MOST_PANELS, (total - n) / SIDE);
    multiply_columns(s, n, count, whole);
    if (!nxs_may_continue(p->call->preemption, s->rows * count * blocks * 8)) return false;
  }
  return true;
}

void nxs_quantized_gemm(const nxs_contraction *p, char *const data[3]) {
  const nxs_operand *b = &p->call->operand[NXS_B];
  pass s;
  s.p = p;
  s.data = data;
  s.form = b->form;
  s.origin = nxs_cell_at(b->form, b->offset);
  int64_t first = s.origin.k / SIDE, end = nxs_ceil_div(s.origin.k + p->size[NXS_K], SIDE);
  int64_t blocks = nxs_even_piece(end - first, MOST_BLOCKS, 1);
  int64_t fit = ROUNDED_BYTES / (blocks * (int64_t)sizeof(nxs_rounded)) / GROUP * GROUP;
  int64_t rows = nxs_even_piece(p->size[NXS_M], nxs_min(MOST_ROWS, fit), GROUP);

  for (int64_t row = 0; row < p->size[NXS_M]; row += rows) {
    s.rows = nxs_min(rows, p->size[NXS_M] - row);
    nxs_list_offsets(p, NXS_A, NXS_M, row, s.rows, s.a_row);
    nxs_list_offsets(p, NXS_C, NXS_M, row, s.rows, s.c_row);
    for (s.blocks.start = first; s.blocks.start < end; s.blocks.start = s.blocks.end) {
      s.blocks.end = nxs_min(end, s.blocks.start + blocks);
      if (!multiply_pass(&s)) return;
    }
  }
}
