/* Works on a block of channels in and out, and a patch of tiles at a time. The transforms take
 * vectors of channels, so an operand whose channels lie apart goes through scratch. Each of a
 * tile's 16 points is a matmul. */
#include "kernels/matmul/winograd.h"

#include "base/mesh.h"

enum {
  CHANNELS = NXS_WINOGRAD_CHANNELS,
  /* Channels come in whole vectors of any instruction set. */
  CHANNEL_GRAIN = 16,
  TILES = 5 * NXS_MICROKERNEL_ROWS,
  /* Fewer would not repay the transforms: of the weights, which cost twice as much if they must be
   * packed first, and of the tiles. */
  FEWEST_PIXELS = 48,
  FEWEST_CHANNELS_IN = 32,
  POINTS = 16,
  /* A spare line keeps the points out of each other's cache sets. */
  WEIGHT_POINT = CHANNELS * CHANNELS + NXS_ALIGNMENT / 4,
  TILE_POINT = TILES * CHANNELS + NXS_ALIGNMENT / 4,
};

typedef struct {
  float weights[POINTS * WEIGHT_POINT];
  union {
    float taps[CHANNELS * 9 * CHANNELS];
    struct {
      float inputs[POINTS * TILE_POINT], sums[POINTS * TILE_POINT];
      /* Of the image, and then of the result. One row of tiles has the most pixels. */
      float patch[4 * (2 * TILES + 2) * CHANNELS];
    };
  };
} workspace;

_Static_assert(sizeof(workspace) <= NXS_WINOGRAD_SCRATCH, "the scratch is too small");

typedef struct {
  const nxs_call *call;
  const nxs_operand *image, *weights;
  /* Loops. The first of two is the one with the longer stride in the image. */
  int pixel[2], tap[2], in, out;
  /* The images, then the patches of one. */
  nxs_index_iterator patches;
  int64_t patch_size[2];
  /* Where the current block and patch start, by loop. */
  int64_t index[NXS_MAX_LOOPS];
  workspace *space;
  /* The next block of weights, its input channels, and how many pieces of it have been fetched. */
  nxs_pixels next_taps;
  int64_t next_channels, prefetched;
} convolution;

/* Returns a loop of the result that moves through the image as `tap` does, or -1. */
static int pixel_loop(const convolution *c, int tap, int taken) {
  const nxs_call *call = c->call;
  for (int loop = 0; loop < call->rank; loop++)
    if (call->role[loop] == NXS_PARALLEL && call->extent[loop] > 1 && loop != taken &&
        loop != c->out && c->image->stride[loop] == c->image->stride[tap])
      return loop;
  return -1;
}

static bool find_loops(convolution *c) {
  const nxs_call *call = c->call;
  int taps = 0;
  c->in = c->out = -1;
  for (int loop = 0; loop < call->rank; loop++) {
    bool reduced = call->role[loop] == NXS_REDUCED;
    if (call->extent[loop] == 1 || (!reduced && !c->weights->stride[loop])) continue;
    if (reduced && call->extent[loop] == 3 && taps < 2) {
      c->tap[taps++] = loop;
      continue;
    }
    int *channel = reduced ? &c->in : &c->out;
    if (*channel >= 0 || !call->extent[loop] || call->extent[loop] % CHANNEL_GRAIN) return false;
    *channel = loop;
  }
  if (taps < 2 || c->in < 0 || c->out < 0 || c->image->stride[c->out]) return false;

  int first = c->tap[0], second = c->tap[1];
  bool in_order = nxs_abs(c->image->stride[first]) >= nxs_abs(c->image->stride[second]);
  c->tap[!in_order] = first;
  c->tap[in_order] = second;
  c->pixel[0] = pixel_loop(c, c->tap[0], -1);
  c->pixel[1] = pixel_loop(c, c->tap[1], c->pixel[0]);
  return c->pixel[0] >= 0 && c->pixel[1] >= 0;
}

static bool reads_weights_in_place(const convolution *c) {
  return c->weights->stride[c->out] == 1;
}

/* Returns whether the method pays. */
static bool plan_patches(convolution *c) {
  const nxs_call *call = c->call;
  int64_t pixels = 1;
  c->patches.count = 0;
  for (int loop = 0; loop < call->rank; loop++) {
    if (call->role[loop] == NXS_REDUCED || loop == c->out) continue;
    bool is_pixel = loop == c->pixel[0] || loop == c->pixel[1];
    pixels *= call->extent[loop];
    if (!is_pixel) nxs_iterator_add(&c->patches, loop, 1);
  }
  for (int64_t i = 1, room = TILES; i >= 0; room /= c->patch_size[i--] / 2) {
    int64_t all = nxs_ceil_div(call->extent[c->pixel[i]], 2);
    c->patch_size[i] = 2 * nxs_ceil_div(all, nxs_ceil_div(all, room));
  }
  for (int i = 0; i < 2; i++)
    nxs_iterator_add(&c->patches, c->pixel[i], c->patch_size[i]);
  return pixels >= (reads_weights_in_place(c) ? FEWEST_PIXELS : 2 * FEWEST_PIXELS) &&
         call->extent[c->in] >= FEWEST_CHANNELS_IN;
}

static int64_t left(const convolution *c, int loop, int64_t block) {
  return nxs_min(block, c->call->extent[loop] - c->index[loop]);
}

/* The elements from one weight to the next along a summed loop. */
static int64_t weight_step(const convolution *c, int loop) {
  const nxs_form *form = c->weights->form;
  return form ? c->weights->stride[loop] / form->width * form->panel : c->weights->stride[loop];
}

/* A block of the weights, for its first input channel, from `column` to the end of its panel. */
static nxs_pixels taps_at(const convolution *c, const int64_t *index, int64_t column) {
  const nxs_form *form = c->weights->form;
  int64_t offset = nxs_offset_at(c->call, c->weights, index) + column;
  int64_t columns = nxs_min(CHANNELS, c->call->extent[c->out] - index[c->out]) - column;
  char *data = form ? c->weights->base + nxs_form_offset(form, nxs_cell_at(form, offset))
                    : nxs_address(c->weights, offset);
  if (form) columns = nxs_min(columns, form->panel - offset % form->width % form->panel);
  return (nxs_pixels){(float *)data, weight_step(c, c->tap[0]), weight_step(c, c->tap[1]), 3, 3,
                      columns};
}

static void pack_taps(const convolution *c, nxs_pixels *taps) {
  const int64_t *stride = c->weights->stride, count = 9 * left(c, c->in, CHANNELS);
  int64_t row[9 * CHANNELS];
  for (int64_t i = 0; i < count; i++)
    row[i] = i / 9 * stride[c->in] + i / 3 % 3 * taps->row_step + i % 3 * taps->column_step;
  nxs_columns out;
  out.count = taps->channels;
  for (int64_t j = 0; j < out.count; j++) {
    out.at[j] = j * stride[c->out];
    out.run[j] = 1;
  }
  c->call->isa->readers->floats[NXS_F32].pack(
      &(nxs_packing){(char *)c->space->taps, CHANNELS, c->call->isa->gemm->by[NXS_F32].columns,
                     (char *)taps->data, row, count, &out});
  *taps = (nxs_pixels){c->space->taps, (int64_t)3 * CHANNELS, CHANNELS, 3, 3, out.count};
}

/* A run that ends inside a vector spills over what is written after it. */
static void transform_weights(const convolution *c) {
  /* A panel has at least two vectors of four. */
  nxs_pixels runs[CHANNELS / 8 + 1] = {{0}};
  int count = 0;
  for (int64_t j = 0; j < left(c, c->out, CHANNELS); j += runs[count++].channels)
    runs[count] = taps_at(c, c->index, j);
  bool in_place = reads_weights_in_place(c);
  if (!in_place) pack_taps(c, runs);
  int64_t step = in_place ? weight_step(c, c->in) : (int64_t)9 * CHANNELS;

  for (int64_t i = 0; i < left(c, c->in, CHANNELS); i++) {
    float *points = c->space->weights + i * CHANNELS;
    for (nxs_pixels *run = runs; run < runs + count; points += run++->channels) {
      c->call->isa->winograd->weights(points, WEIGHT_POINT, run);
      run->data += step;
    }
  }
}

/* With few pixels, the weights take as long to come from memory as to be multiplied. Plain ones lie
 * in rows that are too short for the hardware to foresee. */
static void prefetch_plain(convolution *c, int64_t channels) {
  const nxs_pixels *taps = &c->next_taps;
  for (; channels > 0 && c->prefetched < c->next_channels; channels--, c->prefetched++)
    for (int i = 0; i < 9; i++) {
      const float *tap = taps->data + c->prefetched * c->weights->stride[c->in] +
                         i / 3 * taps->row_step + i % 3 * taps->column_step;
      for (int64_t j = 0; j < taps->channels; j += NXS_ALIGNMENT / sizeof *tap)
        __builtin_prefetch(tap + j, 0, 2);
    }
}

/* Packed ones are fetched by the microkernel as it goes, a quarter of a tap in each call. */
static void prefetch_packed(convolution *c, nxs_microkernel_args *s) {
  const nxs_form *form = c->weights->form;
  const nxs_pixels *taps = &c->next_taps;
  int64_t tap = c->prefetched / 4, first = c->prefetched++ % 4 * c->next_channels / 4;
  const float *start =
      taps->data + tap / 3 * taps->row_step + tap % 3 * taps->column_step + first * form->panel;
  s->ahead.start = tap < 9 && c->next_channels ? (const char *)start : NULL;
  s->ahead.step = s->ahead.start ? form->panel * (int64_t)sizeof *start / 4 : 0;
  s->ahead.panel_bytes = nxs_panel_bytes(form);
}

static int channel_of(const convolution *c, const nxs_operand *operand) {
  return operand == c->image ? c->in : c->out;
}

/* The current pixels of an operand, or their place in scratch if its channels lie apart. */
static nxs_pixels patch_of(const convolution *c, const nxs_operand *operand) {
  int margin = operand == c->image ? 2 : 0, channel = channel_of(c, operand);
  nxs_pixels p = {(float *)nxs_address_at(c->call, operand, c->index),
                  operand->stride[c->pixel[0]],
                  operand->stride[c->pixel[1]],
                  left(c, c->pixel[0], c->patch_size[0]) + margin,
                  left(c, c->pixel[1], c->patch_size[1]) + margin,
                  left(c, channel, CHANNELS)};
  if (operand->stride[channel] == 1) return p;
  return (nxs_pixels){c->space->patch, p.columns * CHANNELS, CHANNELS, p.rows, p.columns,
                      p.channels};
}

/* Copies between an operand and its patch, if that is in scratch. */
static void move_patch(const convolution *c, const nxs_operand *operand, const nxs_pixels *p,
                       bool outward) {
  if (p->data != c->space->patch) return;
  int64_t across = operand->stride[c->pixel[1]], deep = operand->stride[channel_of(c, operand)];
  nxs_move_fn *copy = c->call->isa->moves->copy[NXS_F32];
  for (int64_t r = 0; r < p->rows; r++) {
    char *patch = (char *)(p->data + r * p->row_step);
    char *data = nxs_address(operand, nxs_offset_at(c->call, operand, c->index) +
                                          r * operand->stride[c->pixel[0]]);
    if (outward) {
      copy(&(nxs_matrix_view){data, deep, across}, &(nxs_matrix_view){patch, 1, CHANNELS},
           p->channels, p->columns);
    } else {
      copy(&(nxs_matrix_view){patch, CHANNELS, 1}, &(nxs_matrix_view){data, across, deep},
           p->columns, p->channels);
    }
  }
}

static void multiply_point(convolution *c, int64_t point, int64_t tiles) {
  const nxs_microkernels *tiling = &c->call->isa->gemm->by[NXS_F32];
  int64_t out = left(c, c->out, CHANNELS);
  const char *rows[NXS_MICROKERNEL_ROWS];
  nxs_microkernel_args s = {.a = rows,
                            .b = (const char *)(c->space->weights + point * WEIGHT_POINT),
                            .b_row = CHANNELS,
                            .b_panel = tiling->columns,
                            .panels = nxs_ceil_div(out, tiling->columns),
                            .depth = left(c, c->in, CHANNELS),
                            .columns = out < tiling->columns ? out : 0};
  /* Microkernels of one or two rows cannot keep the multipliers busy, so all share alike. */
  int calls = (int)nxs_ceil_div(tiles, NXS_MICROKERNEL_ROWS);
  int share = (int)tiles / calls, longer = (int)tiles % calls;
  for (int call = 0, first = 0; call < calls; call++, first += s.rows) {
    s.rows = share + (call < longer);
    for (int i = 0; i < NXS_MICROKERNEL_ROWS; i++) {
      int64_t at = point * TILE_POINT + (int64_t)first * CHANNELS;
      rows[i] = (const char *)(c->space->inputs + at + nxs_min(i, s.rows - 1) * CHANNELS);
      s.c[i] = (char *)(c->space->sums + at + (int64_t)i * CHANNELS);
    }
    if (c->weights->form) {
      prefetch_packed(c, &s);
    } else {
      prefetch_plain(c, calls < CHANNELS / POINTS ? 2 : 1);
    }
    tiling->microkernel(&s);
  }
}

static bool convolve_patch(convolution *c) {
  const nxs_winograd_kernels *kernels = c->call->isa->winograd;
  nxs_pixels pixels = patch_of(c, c->image), results = patch_of(c, c->call->operand);
  move_patch(c, c->image, &pixels, false);
  kernels->inputs(c->space->inputs, TILE_POINT, &pixels);
  for (int64_t point = 0; point < POINTS; point++)
    multiply_point(c, point, nxs_ceil_div(results.rows, 2) * nxs_ceil_div(results.columns, 2));

  bool accumulates = c->index[c->in] > 0;
  if (accumulates) move_patch(c, c->call->operand, &results, false);
  bool finite = kernels->results(c->space->sums, TILE_POINT, &results, accumulates);
  move_patch(c, c->call->operand, &results, true);
  return finite;
}

static bool recognise(convolution *c, int image) {
  c->image = &c->call->operand[image];
  c->weights = &c->call->operand[3 - image];
  const nxs_form *form = c->weights->form;
  if (c->image->form || (form && (form->encoding != NXS_PACKED || form->transposed))) return false;
  return find_loops(c) && plan_patches(c);
}

bool nxs_winograd(const nxs_call *call) {
  if (call->rank < NXS_WINOGRAD_LOOPS || call->operand[1].type != NXS_F32 ||
      call->operand[2].type != NXS_F32)
    return false;
  convolution c = {.call = call, .space = (workspace *)call->scratch};
  if (!recognise(&c, 1) && !recognise(&c, 2)) return false;

  nxs_index_iterator blocks = {0};
  nxs_iterator_add(&blocks, c.in, CHANNELS);
  nxs_iterator_add(&blocks, c.out, CHANNELS);
  int64_t next[NXS_MAX_LOOPS] = {0};
  do {
    transform_weights(&c);
    bool prefetches = nxs_iterator_next(&blocks, call->extent, next) && reads_weights_in_place(&c);
    c.next_taps = taps_at(&c, next, 0);
    c.prefetched = 0;
    c.next_channels = prefetches ? nxs_min(CHANNELS, call->extent[c.in] - next[c.in]) : 0;
    do {
      if (!convolve_patch(&c)) return false;
      if (!nxs_may_continue(call->preemption, (int64_t)TILES * CHANNELS * CHANNELS)) return true;
    } while (nxs_iterator_next(&c.patches, call->extent, c.index));
  } while (nxs_iterator_next(&blocks, call->extent, c.index));
  return true;
}
