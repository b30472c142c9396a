/* Works on a block of channels in and out, and a patch of tiles at a time. In scratch the channels
 * lie side by side, whatever the operands' layouts, and each of a tile's 16 points is a matmul. */
#include "kernels/matmul/winograd.h"

#include <string.h>

#include "base/mesh.h"

enum {
  CHANNELS = NXS_WINOGRAD_CHANNELS,
  /* Channels come in whole vectors of any instruction set. */
  CHANNEL_GRAIN = 16,
  TILES = 5 * NXS_MICROKERNEL_ROWS,
  /* Fewer would not repay the transforms: of the weights, and of the tiles. */
  FEWEST_TILES = 24,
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

/* Returns whether the method pays. */
static bool plan_patches(convolution *c) {
  const nxs_call *call = c->call;
  int64_t tiles = 1;
  c->patches.count = 0;
  for (int loop = 0; loop < call->rank; loop++) {
    if (call->role[loop] == NXS_REDUCED || loop == c->out) continue;
    bool is_pixel = loop == c->pixel[0] || loop == c->pixel[1];
    tiles *= is_pixel ? call->extent[loop] / 2 : call->extent[loop];
    if (!is_pixel) nxs_iterator_add(&c->patches, loop, 1);
  }
  for (int64_t i = 1, room = TILES; i >= 0; room /= c->patch_size[i--] / 2) {
    int64_t all = nxs_ceil_div(call->extent[c->pixel[i]], 2);
    c->patch_size[i] = 2 * nxs_ceil_div(all, nxs_ceil_div(all, room));
  }
  for (int i = 0; i < 2; i++)
    nxs_iterator_add(&c->patches, c->pixel[i], c->patch_size[i]);
  return tiles >= FEWEST_TILES && call->extent[c->in] >= FEWEST_CHANNELS_IN;
}

static int64_t left(const convolution *c, int loop, int64_t block) {
  return nxs_min(block, c->call->extent[loop] - c->index[loop]);
}

static void transform_weights(const convolution *c) {
  const int64_t *stride = c->weights->stride, in = left(c, c->in, CHANNELS);
  int64_t row[9 * CHANNELS];
  for (int64_t i = 0; i < 9 * in; i++)
    row[i] = i / 9 * stride[c->in] + i / 3 % 3 * stride[c->tap[0]] + i % 3 * stride[c->tap[1]];
  nxs_columns out;
  out.count = left(c, c->out, CHANNELS);
  for (int64_t j = 0; j < out.count; j++) {
    out.at[j] = j * stride[c->out];
    out.run[j] = (int16_t)(stride[c->out] == 1 ? out.count - j : 1);
  }

  const nxs_microkernels *tiling = &c->call->isa->gemm->by[NXS_F32];
  c->call->isa->readers->floats[NXS_F32].pack(
      &(nxs_packing){(char *)c->space->taps, CHANNELS, tiling->columns,
                     nxs_address_at(c->call, c->weights, c->index), row, 9 * in, &out});
  for (int64_t i = 0; i < in; i++)
    c->call->isa->winograd->weights(c->space->weights + i * CHANNELS, WEIGHT_POINT,
                                    c->space->taps + i * 9 * CHANNELS, out.count);
}

static int64_t patch_row(const convolution *c) {
  return (c->patch_size[1] + 2) * CHANNELS;
}

/* Copies between the patch and the current pixels of an operand, with a margin for the window. */
static void move_patch(const convolution *c, const nxs_operand *operand, bool outward) {
  int margin = operand == c->image ? 2 : 0, channel = margin ? c->in : c->out;
  int64_t rows = left(c, c->pixel[0], c->patch_size[0]) + margin;
  int64_t pixels = left(c, c->pixel[1], c->patch_size[1]) + margin;
  int64_t channels = left(c, channel, CHANNELS);
  int64_t across = operand->stride[c->pixel[1]], deep = operand->stride[channel];
  nxs_move_fn *copy = c->call->isa->moves->copy[NXS_F32];
  if (!outward && (rows % 2 || pixels % 2))
    memset(c->space->patch, 0, (size_t)(nxs_round_up(rows, 2) * patch_row(c)) * sizeof(float));

  for (int64_t r = 0; r < rows; r++) {
    char *patch = (char *)(c->space->patch + r * patch_row(c));
    char *data = nxs_address(operand, nxs_offset_at(c->call, operand, c->index) +
                                          r * operand->stride[c->pixel[0]]);
    if (!outward) {
      copy(&(nxs_matrix_view){patch, CHANNELS, 1}, &(nxs_matrix_view){data, across, deep}, pixels,
           channels);
    } else if (across == 1) {
      copy(&(nxs_matrix_view){data, deep, 1}, &(nxs_matrix_view){patch, 1, CHANNELS}, channels,
           pixels);
    } else {
      copy(&(nxs_matrix_view){data, across, deep}, &(nxs_matrix_view){patch, CHANNELS, 1}, pixels,
           channels);
    }
  }
}

static void multiply_point(const convolution *c, int64_t point, int64_t tiles) {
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
  for (int64_t first = 0; first < tiles; first += NXS_MICROKERNEL_ROWS) {
    s.rows = (int)nxs_min(NXS_MICROKERNEL_ROWS, tiles - first);
    for (int i = 0; i < NXS_MICROKERNEL_ROWS; i++) {
      int64_t at = point * TILE_POINT + first * CHANNELS;
      rows[i] = (const char *)(c->space->inputs + at + nxs_min(i, s.rows - 1) * CHANNELS);
      s.c[i] = (char *)(c->space->sums + at + (int64_t)i * CHANNELS);
    }
    tiling->microkernel(&s);
  }
}

static bool convolve_patch(const convolution *c) {
  const nxs_winograd_kernels *kernels = c->call->isa->winograd;
  int64_t down = nxs_ceil_div(left(c, c->pixel[0], c->patch_size[0]), 2);
  int64_t across = nxs_ceil_div(left(c, c->pixel[1], c->patch_size[1]), 2);
  nxs_tile_row row = {.pixel_row = patch_row(c), .point = TILE_POINT, .tiles = across};

  move_patch(c, c->image, false);
  row.channels = left(c, c->in, CHANNELS);
  for (int64_t r = 0; r < down; r++)
    kernels->inputs(&row, c->space->inputs + r * across * CHANNELS,
                    c->space->patch + 2 * r * row.pixel_row);
  for (int64_t point = 0; point < POINTS; point++)
    multiply_point(c, point, down * across);

  bool accumulates = c->index[c->in] > 0, finite = true;
  if (accumulates) move_patch(c, c->call->operand, false);
  row.channels = left(c, c->out, CHANNELS);
  for (int64_t r = 0; r < down; r++)
    finite &= kernels->results(&row, c->space->patch + 2 * r * row.pixel_row,
                               c->space->sums + r * across * CHANNELS, accumulates);
  move_patch(c, c->call->operand, true);
  return finite;
}

static bool recognise(convolution *c, int image) {
  c->image = &c->call->operand[image];
  c->weights = &c->call->operand[3 - image];
  return find_loops(c) && plan_patches(c);
}

bool nxs_winograd(const nxs_call *call) {
  if (call->rank < NXS_WINOGRAD_LOOPS || call->operand[1].type != NXS_F32 ||
      call->operand[2].type != NXS_F32)
    return false;
  convolution c = {.call = call, .space = (workspace *)call->scratch};
  if (!recognise(&c, 1) && !recognise(&c, 2)) return false;

  nxs_index_iterator blocks = {0};
  nxs_iterator_add(&blocks, c.out, CHANNELS);
  nxs_iterator_add(&blocks, c.in, CHANNELS);
  do {
    transform_weights(&c);
    do {
      if (!convolve_patch(&c)) return false;
      if (!nxs_may_continue(call->preemption, (int64_t)TILES * CHANNELS * CHANNELS)) return true;
    } while (nxs_iterator_next(&c.patches, call->extent, c.index));
  } while (nxs_iterator_next(&blocks, call->extent, c.index));
  return true;
}
