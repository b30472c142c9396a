#include "kernels/matmul/gemm.h"

#include <string.h>

#include "kernels/matmul/few_rows.h"
#include "kernels/matmul/quantized.h"
#include "kernels/weights/encode.h"

enum {
  /* The rows of a that are listed, and perhaps packed, at a time. */
  ROWS = 8 * NXS_MICROKERNEL_ROWS,
  /* The bytes between them once they are packed. */
  ROW_BYTES = 4 * NXS_MAX_PACKED_ROWS + NXS_ALIGNMENT,
  /* The widest panel of any instruction set. */
  PANEL_BYTES = 256,
  /* Up to this many rows, weights take longer to fetch than to use, and blocks of them are narrow.
   */
  SHORT_ROWS = 96,
  SHORT_BLOCK_BYTES = 128 << 10,
  /* Packing a is not repaid by so few columns, nor packing a short block of b by so few rows. */
  FEW_COLUMNS = 128,
  FEW_ROWS = 48,
};

typedef struct {
  const nxs_contraction *p;
  const nxs_microkernels *kernels;
  char *const *data;
  /* The bytes of an element as it is computed on. */
  int64_t width;
  nxs_microkernel_fn *microkernel;
  nxs_joining joining;
  /* The form of b or NULL, and where b starts in it. */
  const nxs_form *form;
  nxs_cell origin;
  /* The columns of c that are being computed. */
  nxs_columns columns;
} gemm;

static nxs_type type_of(const nxs_contraction *p, int operand) {
  return p->call->operand[operand].type;
}

/* Only packing widens a. */
static bool has_few_rows(const nxs_contraction *p, int64_t most) {
  return p->size[NXS_M] <= most && type_of(p, NXS_A) == p->type && nxs_is_linear(p, NXS_A, NXS_K);
}

static bool suits_gemv(const nxs_contraction *p) {
  const nxs_index_iterator *n = &p->group[NXS_N];
  return has_few_rows(p, NXS_GEMV_ROWS) && nxs_inner_stride(p, NXS_B, NXS_N) == 1 &&
         p->call->extent[n->loop[n->count - 1]] * nxs_width(p->type) >= PANEL_BYTES &&
         nxs_is_linear(p, NXS_B, NXS_K);
}

static bool suits_inner_products(const nxs_contraction *p) {
  return !p->plan->ordered && has_few_rows(p, NXS_FEW_INNER_ROWS) && p->size[NXS_K] >= 32 &&
         nxs_is_dense(p, NXS_A, NXS_K) && nxs_is_dense(p, NXS_B, NXS_K);
}

static int64_t inner_extent(const nxs_contraction *p, nxs_group group) {
  const nxs_index_iterator *loops = &p->group[group];
  return loops->count ? p->call->extent[loops->loop[loops->count - 1]] : 1;
}

/* Whether the runs of c along m are too short for a vector, while b has long ones along n, as for
 * the phases of a transposed convolution. */
static bool is_scattered(const nxs_contraction *p) {
  int64_t lanes = nxs_microkernels_of(p)->lanes;
  return !nxs_is_linear(p, NXS_C, NXS_M) && inner_extent(p, NXS_M) < lanes &&
         nxs_inner_stride(p, NXS_B, NXS_N) == 1 && inner_extent(p, NXS_N) >= lanes;
}

/* Whether b would be packed element by element, while a has dense columns and few rows, as for the
 * gradient of a convolution's weights. */
static bool packs_better_flipped(const nxs_contraction *p) {
  int64_t lanes = nxs_microkernels_of(p)->lanes;
  return p->size[NXS_M] >= lanes && p->size[NXS_M] <= nxs_min(FEW_COLUMNS, p->size[NXS_K] / 2) &&
         nxs_is_dense(p, NXS_A, NXS_M) &&
         (nxs_inner_stride(p, NXS_B, NXS_N) != 1 || inner_extent(p, NXS_N) < lanes);
}

nxs_gemm_method nxs_gemm_choose(nxs_contraction *p) {
  const nxs_form *form = p->call->operand[NXS_B].form;
  if (form && form->encoding == NXS_QUANTIZED)
    return form->transposed == p->plan->transposed ? NXS_QUANTIZED_GEMM : NXS_BLOCKED_GEMM;
  if (form) return has_few_rows(p, NXS_GEMV_ROWS) ? NXS_GEMV : NXS_BLOCKED_GEMM;

  if (p->size[NXS_M] > p->size[NXS_N]) nxs_contraction_flip(p);
  if (suits_gemv(p)) {
    while (!nxs_is_linear(p, NXS_B, NXS_N))
      nxs_contraction_batch_outer(p, NXS_N);
    return NXS_GEMV;
  }
  if (suits_inner_products(p)) return NXS_INNER_PRODUCTS;
  if ((nxs_inner_stride(p, NXS_C, NXS_M) == 1 && p->size[NXS_M] > NXS_FEW_INNER_ROWS &&
       !is_scattered(p)) ||
      packs_better_flipped(p))
    nxs_contraction_flip(p);
  return NXS_BLOCKED_GEMM;
}

/* A panel that ends inside a vector, or is scattered in c, goes through a spare block. So do the
 * last rows, for a microkernel that computes all of its own. */
static void multiply_microkernel(const gemm *g, nxs_microkernel_args s, const int64_t *c_row) {
  _Alignas(NXS_ALIGNMENT) char spare[NXS_MICROKERNEL_ROWS][PANEL_BYTES];
  const char *packed = s.b, *ahead = s.ahead.start;
  bool accumulates = s.accumulates;
  int64_t wide = g->kernels->columns;
  for (int64_t panel = 0, at; (at = panel * wide) < g->columns.count; panel += s.panels) {
    int64_t run = g->columns.run[at], whole = run < wide ? 0 : run / wide;
    s.columns = whole ? 0 : nxs_min(wide, g->columns.count - at);
    bool direct = whole || (run == s.columns && (run & (g->kernels->lanes - 1)) == 0);
    direct &= s.rows == NXS_MICROKERNEL_ROWS || (whole && !s.along);
    if (!direct) s.columns = nxs_min(wide, g->columns.count - at);
    for (int i = 0; i < NXS_MICROKERNEL_ROWS; i++)
      s.c[i] = direct && i < s.rows ? g->data[NXS_C] + (c_row[i] + g->columns.at[at]) * g->width
                                    : spare[i];
    s.b = packed + panel * s.b_panel * g->width;
    s.panels = direct ? nxs_max(1, whole) : 1;
    s.accumulates = accumulates && direct;
    s.ahead.start = ahead ? ahead + panel * s.ahead.panel_bytes : NULL;
    g->microkernel(&s);
    for (int i = 0; i < s.rows && !direct; i++)
      g->kernels->store_result(g->data[NXS_C] + c_row[i] * g->width, &g->columns, at, s.columns,
                               spare[i], accumulates);
  }
}

/* Finds `count` rows of a, dense from `k` on unless they are read indirectly, and repeats the last
 * for a further microkernel. */
static void find_rows(const gemm *g, int64_t first, int64_t count, int64_t k, int64_t depth,
                      const char **rows) {
  const nxs_contraction *p = g->p;
  char *packed = p->call->scratch + nxs_gemm_scratch(p->plan) - (int64_t)ROWS * ROW_BYTES;
  bool indirect = g->microkernel == g->kernels->indirect;
  bool in_place = indirect || (nxs_is_dense(p, NXS_A, NXS_K) && type_of(p, NXS_A) == p->type);
  int64_t row[ROWS + NXS_MICROKERNEL_ROWS], listed = count;
  if (in_place && g->joining.count == 1)
    listed = nxs_min(count + NXS_MICROKERNEL_ROWS, p->size[NXS_M] - first);
  nxs_list_offsets(p, NXS_A, NXS_M, first, listed, row);
  if (!in_place) {
    nxs_columns along;
    nxs_list_columns(p, NXS_A, NXS_K, k, depth, &along);
    nxs_reader_of(p, NXS_A)->pack(&(nxs_packing){packed, ROW_BYTES / g->width, g->kernels->columns,
                                                 g->data[NXS_A], row, count, &along});
  }
  for (int64_t i = 0; i < listed; i++) {
    rows[i] = in_place ? g->data[NXS_A] + (row[i] + (indirect ? 0 : k)) * g->width
                       : packed + i * ROW_BYTES;
    if (g->joining.count == 1) continue;
    p->call->isa->gemm->join_run(packed + i * ROW_BYTES, rows[i], depth, g->joining);
    rows[i] = packed + i * ROW_BYTES;
  }
  for (int64_t i = listed; i < count + NXS_MICROKERNEL_ROWS; i++)
    rows[i] = rows[listed - 1];
}

/* Each microkernel fetches its share of the next block of weights. */
static bool multiply_block(const gemm *g, int64_t k, int64_t depth, nxs_microkernel_args s) {
  const nxs_contraction *p = g->p;
  int64_t along[NXS_MAX_PACKED_ROWS];
  if (g->microkernel == g->kernels->indirect) {
    nxs_list_offsets(p, NXS_A, NXS_K, k, depth, along);
    s.along = along;
  }
  for (int64_t first = 0; first < p->size[NXS_M]; first += ROWS) {
    int64_t count = nxs_min(ROWS, p->size[NXS_M] - first), c_row[ROWS];
    const char *rows[ROWS + NXS_MICROKERNEL_ROWS];
    find_rows(g, first, count, k, depth, rows);
    nxs_list_offsets(p, NXS_C, NXS_M, first, count, c_row);
    /* Microkernels of one or two rows cannot keep the multipliers busy, so the last ones share
     * alike. */
    for (int64_t i = 0; i < count; i += s.rows) {
      s.rows = count == ROWS ? NXS_MICROKERNEL_ROWS
                             : (int)nxs_even_piece(count - i, NXS_MICROKERNEL_ROWS, 1);
      s.a = rows + i;
      s.next = rows + i + s.rows;
      multiply_microkernel(g, s, c_row + i);
      if (s.ahead.start) s.ahead.start += s.ahead.step * s.depth;
    }
    if (!nxs_may_continue(p->call->preemption, count * g->columns.count * depth)) return false;
  }
  return true;
}

static bool is_packed(const gemm *g) {
  return g->form && g->form->encoding == NXS_PACKED;
}

static const char *packed_at(const gemm *g, int64_t k, int64_t n) {
  return g->p->call->operand[NXS_B].base +
         nxs_form_offset(g->form, (nxs_cell){g->origin.k + k, g->origin.n + n});
}

/* Quantized weights come here if their blocks lie across the sums. */
static void dequantize_block(const gemm *g, nxs_cell at, int64_t depth, int64_t b_panel) {
  const nxs_call *call = g->p->call;
  int64_t wide = g->kernels->columns;
  for (int64_t j = 0; j < g->columns.count; j += wide) {
    char *panel = call->scratch + j / wide * b_panel * g->width;
    int64_t columns = nxs_min(wide, g->columns.count - j);
    nxs_cell first = {g->origin.k + at.n + j, g->origin.n + at.k};
    if (columns < wide) memset(panel, 0, (size_t)(depth * wide * g->width));
    nxs_decode(call->isa, g->form, call->operand[NXS_B].base, first,
               (nxs_cell){first.k + columns, first.n + depth}, (nxs_matrix_view){panel, 1, wide},
               NXS_F32);
  }
}

static void pack_block(const gemm *g, nxs_cell at, int64_t depth, int64_t b_panel) {
  const nxs_contraction *p = g->p;
  int64_t wide = g->kernels->columns, row[NXS_MAX_PACKED_ROWS];
  nxs_columns columns;
  if (g->form) {
    for (int64_t i = 0; i < depth; i++)
      row[i] = i * wide;
    columns.count = g->columns.count;
    for (int64_t first = 0; first < columns.count; first += wide)
      for (int64_t j = 0; j < nxs_min(wide, columns.count - first); j++)
        columns.at[first + j] = first * g->form->depth + j;
    nxs_find_runs(&columns);
  } else {
    nxs_list_offsets(p, NXS_B, NXS_K, at.k, depth, row);
    nxs_list_columns(p, NXS_B, NXS_N, at.n, g->columns.count, &columns);
  }
  nxs_reader_of(p, NXS_B)->pack(&(nxs_packing){p->call->scratch, wide, b_panel,
                                               g->form ? packed_at(g, at.k, at.n) : g->data[NXS_B],
                                               row, depth, &columns});
}

static bool is_read_in_place(const gemm *g) {
  const nxs_contraction *p = g->p;
  return !g->form && g->joining.count == 1 && type_of(p, NXS_B) == p->type &&
         p->size[NXS_M] <= FEW_ROWS && g->columns.count % g->kernels->lanes == 0 &&
         nxs_is_dense(p, NXS_B, NXS_N) && nxs_is_linear(p, NXS_B, NXS_K) &&
         p->size[NXS_K] * nxs_abs(nxs_inner_stride(p, NXS_B, NXS_K)) * g->width <=
             SHORT_BLOCK_BYTES;
}

/* Sets where the microkernels find a block of b. */
static nxs_microkernel_args find_block(const gemm *g, nxs_cell at, int64_t depth) {
  const nxs_call *call = g->p->call;
  int64_t wide = g->kernels->columns;
  nxs_microkernel_args s = {.b_row = wide, .depth = depth, .accumulates = at.k > 0};
  if (is_packed(g) && g->form->type == g->p->type && g->joining.count == 1) {
    s.b = packed_at(g, at.k, at.n);
    s.b_panel = g->form->depth * wide;
    return s;
  }

  if (is_read_in_place(g)) {
    s.b_row = nxs_inner_stride(g->p, NXS_B, NXS_K);
    s.b = g->data[NXS_B] + (at.k * s.b_row + at.n) * g->width;
    s.b_panel = wide;
    return s;
  }

  s.b = call->scratch;
  /* The spare line keeps the panels' rows out of each other's cache sets. */
  s.b_panel = nxs_round_up(depth, g->joining.count) * wide + NXS_ALIGNMENT / g->width;
  (g->form && !is_packed(g) ? dequantize_block : pack_block)(g, at, depth, s.b_panel);
  for (int64_t j = 0; g->joining.count > 1 && j < g->columns.count; j += wide)
    call->isa->gemm->join_rows(call->scratch + j / wide * s.b_panel * g->width, depth, g->joining);
  s.depth = nxs_ceil_div(depth, g->joining.count);
  return s;
}

static void plan_fetching(const gemm *g, nxs_cell next, int64_t depth, nxs_microkernel_args *s) {
  if (!is_packed(g) || next.n == g->p->size[NXS_N]) return;
  int64_t bytes = depth * g->form->panel * nxs_width(g->form->type);
  int64_t microkernels = nxs_ceil_div(g->p->size[NXS_M], NXS_MICROKERNEL_ROWS);
  s->ahead.start = packed_at(g, next.k, next.n);
  s->ahead.step = nxs_round_up(nxs_ceil_div(bytes, microkernels * s->depth), 2);
  s->ahead.panel_bytes = nxs_panel_bytes(g->form);
}

/* Computes the columns from `first` on. A block that starts inside a packed panel ends with it. */
static void multiply_blocked(gemm *g, int64_t first) {
  const nxs_contraction *p = g->p;
  int64_t wide = g->kernels->columns, total = p->size[NXS_N], depth = nxs_piece_depth(p);
  int64_t bytes =
      is_packed(g) && p->size[NXS_M] <= SHORT_ROWS ? SHORT_BLOCK_BYTES : p->plan->block_bytes;
  int64_t most = nxs_min(NXS_MAX_PACKED, bytes / g->width / depth / wide * wide);
  int64_t columns = nxs_even_piece(total - first, most, wide);

  for (int64_t n = first; n < total; n += g->columns.count) {
    int64_t inside = is_packed(g) ? (g->origin.n + n) % wide : 0;
    nxs_list_columns(p, NXS_C, NXS_N, n, nxs_min(inside ? wide - inside : columns, total - n),
                     &g->columns);
    for (int64_t k = 0; k < p->size[NXS_K]; k += depth) {
      int64_t rows = nxs_min(depth, p->size[NXS_K] - k);
      nxs_microkernel_args s = find_block(g, (nxs_cell){k, n}, rows);
      bool last = k + rows == p->size[NXS_K];
      plan_fetching(g, last ? (nxs_cell){0, n + g->columns.count} : (nxs_cell){k + rows, n}, depth,
                    &s);
      if (!multiply_block(g, k, rows, s)) return;
    }
  }
}

static bool is_byte(nxs_type type) {
  return type == NXS_S8 || type == NXS_U8;
}

/* Sizes that might go to a gemv keep single elements, so that sums do not depend on the method. */
static void choose_microkernel(gemm *g) {
  const nxs_contraction *p = g->p;
  const nxs_dot_kernels *dots = p->call->isa->dots;
  nxs_type a = type_of(p, NXS_A), b = type_of(p, NXS_B);
  bool integer = nxs_is_integer(p->type);
  nxs_microkernel_fn *of_pairs = integer ? dots->integer_pairs : dots->bf16_pairs;
  bool indirect = a == p->type && p->size[NXS_N] <= FEW_COLUMNS && !nxs_is_dense(p, NXS_A, NXS_K);
  g->microkernel = indirect ? g->kernels->indirect : g->kernels->microkernel;
  g->joining = (nxs_joining){.count = 1};
  if (!p->plan->halves || nxs_min(p->size[NXS_M], p->size[NXS_N]) <= NXS_GEMV_ROWS ||
      (g->form && g->form->encoding == NXS_QUANTIZED))
    return;
  if (integer && is_byte(a) && is_byte(b) && dots->signed_quads) {
    g->microkernel = b == NXS_S8 ? dots->signed_quads : dots->unsigned_quads;
    g->joining = (nxs_joining){4, .offset = a != b ? 0 : b == NXS_S8 ? 128 : -128};
  } else if (of_pairs) {
    g->microkernel = of_pairs;
    g->joining = (nxs_joining){2, .shift = integer ? 0 : 16};
  }
}

static void multiply_from(const nxs_contraction *p, char *const data[3], int64_t first) {
  if (first == p->size[NXS_N]) return;
  const nxs_operand *b = &p->call->operand[NXS_B];
  gemm g;
  g.p = p;
  g.kernels = nxs_microkernels_of(p);
  g.data = data;
  g.width = nxs_width(p->type);
  g.form = b->form;
  g.origin = b->form ? nxs_cell_at(b->form, b->offset) : (nxs_cell){0};
  choose_microkernel(&g);
  multiply_blocked(&g, first);
}

void nxs_gemm(const nxs_contraction *p, nxs_gemm_method method, char *const data[3]) {
  switch (method) {
  case NXS_BLOCKED_GEMM: multiply_from(p, data, 0); break;
  case NXS_GEMV: multiply_from(p, data, nxs_gemv(p, data)); break;
  case NXS_INNER_PRODUCTS: nxs_inner_products(p, data); break;
  case NXS_QUANTIZED_GEMM: nxs_quantized_gemm(p, data); break;
  }
}
