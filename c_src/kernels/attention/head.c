/* A batch of query blocks stays in cache while the keys go by once, a tile at a time. Each block
 * leaves out the keys at a tile's ends that none of its queries can see. */
#include "kernels/attention/head.h"

#include <math.h>
#include <string.h>

#include "kernels/elements.h"

enum { BATCH = 8, SCORES = NXS_TILE_KEYS * NXS_BLOCK_QUERIES };

typedef struct {
  nxs_query_block state;
  /* The first of its queries. */
  int64_t first;
  /* The keys that it goes through, and those within the range of every query. */
  nxs_range keys, common;
  bool skips;
} block;

typedef struct {
  const nxs_head *head;
  const nxs_attention_kernels *kernels;
  const nxs_query_kernels *method;
  nxs_preemption *preemption;
  bool few;
  /* Padded. */
  int64_t depth, width;
  float *keys, *values, *scores, *mask, *bias, *blocks;
} job;

static int64_t padded(int64_t length) {
  return nxs_round_up(length, NXS_STAGED_GRAIN);
}

/* No instruction set has a block of fewer queries than a quarter of the grain. */
int64_t nxs_head_scratch(const nxs_attention *problem, int64_t queries) {
  int64_t blocks = nxs_min(BATCH, nxs_ceil_div(queries, NXS_STAGED_GRAIN / 4));
  int64_t rows = NXS_TILE_KEYS + blocks * NXS_BLOCK_QUERIES;
  return (rows * (padded(problem->depth) + padded(problem->width)) + 3L * SCORES) *
         (int64_t)sizeof(float);
}

static nxs_typed_matrix from(nxs_typed_matrix matrix, int64_t row, int64_t column) {
  matrix.data += (row * matrix.row + column * matrix.column) * nxs_width(matrix.type);
  return matrix;
}

static nxs_typed_matrix transposed(nxs_typed_matrix matrix) {
  return (nxs_typed_matrix){matrix.data, matrix.type, matrix.column, matrix.row};
}

#define AT(Type, matrix, r, c)                                                                     \
  (((const Type *)(matrix).data)[(r) * (matrix).row + (c) * (matrix).column])

static nxs_range meet(nxs_range a, nxs_range b) {
  return (nxs_range){nxs_max(a.start, b.start), nxs_min(a.end, b.end)};
}

static bool is_empty(nxs_range range) {
  return range.start >= range.end;
}

static nxs_range hull(nxs_range a, nxs_range b) {
  if (is_empty(a) || is_empty(b)) return is_empty(a) ? b : a;
  return (nxs_range){nxs_min(a.start, b.start), nxs_max(a.end, b.end)};
}

static bool is_hidden(const nxs_head *head, const block *b, int64_t key) {
  nxs_typed_matrix mask = head->in[NXS_MASK], bias = head->in[NXS_BIAS];
  int64_t rows = mask.row || bias.row ? b->state.count : 1;
  for (int64_t row = b->first + rows - 1; row >= b->first; row--)
    if (AT(u8, mask, row, key) && !(AT(f32, bias, row, key) <= NXS_HIDING)) return false;
  return true;
}

static nxs_range trimmed(const nxs_head *head, const block *b, nxs_range keys) {
  while (b->skips && !is_empty(keys) && is_hidden(head, b, keys.start))
    keys.start++;
  while (b->skips && !is_empty(keys) && is_hidden(head, b, keys.end - 1))
    keys.end--;
  return keys;
}

/* The lanes after the last query repeat it. */
static void read_queries(const job *j, block *b) {
  const nxs_typed_matrix *in = j->head->in;
  nxs_query_block *state = &b->state;
  nxs_range all = {0, j->head->problem->keys}, seen = {0, 0};
  b->common = all;
  for (int64_t i = 0; i < (j->few ? state->count : padded(state->count)); i++) {
    int64_t row = b->first + nxs_min(i, state->count - 1);
    state->scale[i] = AT(f32, in[NXS_SCALE], row, 0);
    state->fill[i] = AT(f32, in[NXS_FILL], row, 0);
    nxs_range range = {state->start[i] = AT(s32, in[NXS_START], row, 0),
                       state->end[i] = AT(s32, in[NXS_END], row, 0)};
    seen = hull(seen, range);
    b->common = meet(b->common, range);
    b->skips &= state->fill[i] <= NXS_HIDING;
  }
  b->keys = b->skips ? meet(all, seen) : all;
}

static void begin(const job *j, block *b, bool skips) {
  const nxs_head *head = j->head;
  const nxs_attention *problem = head->problem;
  b->skips = skips;
  read_queries(j, b);
  if (head->part >= 0) {
    nxs_range live = trimmed(head, b, b->keys);
    int64_t length = nxs_max(0, live.end - live.start);
    b->keys = (nxs_range){live.start + length * head->part / problem->parts,
                          live.start + length * (head->part + 1) / problem->parts};
  }

  nxs_typed_matrix queries = from(head->in[NXS_Q], b->first, 0), turned = transposed(queries);
  if (j->few) {
    j->kernels->stage(b->state.queries, j->depth, &queries, b->state.count, problem->depth);
  } else {
    j->kernels->stage(b->state.queries, NXS_BLOCK_QUERIES, &turned, problem->depth, b->state.count);
  }
  j->method->begin(&b->state, problem->depth, problem->width);
}

static bool adjusts(const nxs_head *head, const block *b, nxs_range keys) {
  nxs_typed_matrix mask = head->in[NXS_MASK], bias = head->in[NXS_BIAS];
  if (keys.start < b->common.start || keys.end > b->common.end || mask.row || bias.row) return true;
  int64_t end = mask.column || bias.column ? keys.end : keys.start + 1;
  for (int64_t key = keys.start; key < end; key++)
    if (!AT(u8, mask, 0, key) || AT(f32, bias, 0, key) != 0) return true;
  return false;
}

static nxs_score_operand stage_for_scores(const job *j, float *to, int input, const block *b,
                                          nxs_range keys) {
  nxs_typed_matrix part = from(j->head->in[input], b->first, keys.start), turned = transposed(part);
  int64_t count = keys.end - keys.start;
  if (part.row && !j->few) {
    j->kernels->stage(to, NXS_BLOCK_QUERIES, &turned, count, b->state.count);
  } else {
    j->kernels->stage(to, NXS_TILE_KEYS, &part, part.row ? b->state.count : 1, count);
  }
  return (nxs_score_operand){to, part.row != 0};
}

/* Rows that lie far apart would evict each other, so only those that are read once stay in place.
 */
static nxs_typed_matrix stage_rows(const job *j, float *to, int input, nxs_range keys,
                                   int64_t columns) {
  nxs_typed_matrix rows = from(j->head->in[input], keys.start, 0);
  if (j->head->queries == 1 && rows.type == NXS_F32 && rows.column == 1 &&
      columns % j->kernels->lanes == 0)
    return rows;
  j->kernels->stage(to, padded(columns), &rows, keys.end - keys.start, columns);
  return (nxs_typed_matrix){(const char *)to, NXS_F32, padded(columns), 1};
}

static void run_tile(const job *j, block *blocks, int count, nxs_range tile_keys) {
  const nxs_attention *problem = j->head->problem;
  nxs_range wanted[BATCH], staged = {0, 0};
  for (int i = 0; i < count; i++) {
    wanted[i] = trimmed(j->head, &blocks[i], meet(blocks[i].keys, tile_keys));
    staged = hull(staged, wanted[i]);
  }
  if (is_empty(staged)) return;
  nxs_typed_matrix keys = stage_rows(j, j->keys, NXS_K, staged, problem->depth);
  nxs_typed_matrix values = stage_rows(j, j->values, NXS_V, staged, problem->width);

  for (int i = 0; i < count; i++) {
    if (is_empty(wanted[i])) continue;
    nxs_key_tile tile = {.start = wanted[i].start,
                         .count = wanted[i].end - wanted[i].start,
                         .depth = problem->depth,
                         .width = problem->width,
                         .keys = from(keys, wanted[i].start - staged.start, 0).data,
                         .values = from(values, wanted[i].start - staged.start, 0).data,
                         .key_row = keys.row,
                         .value_row = values.row,
                         .adjusts = adjusts(j->head, &blocks[i], wanted[i]),
                         .keeps_score = problem->keeps_score,
                         .keeps_bias = problem->keeps_bias,
                         .scores = j->scores};
    if (tile.adjusts) {
      tile.mask = stage_for_scores(j, j->mask, NXS_MASK, &blocks[i], wanted[i]);
      tile.bias = stage_for_scores(j, j->bias, NXS_BIAS, &blocks[i], wanted[i]);
    }
    j->method->attend(&blocks[i].state, &tile);
  }
}

static void run_blocks(const job *j, block *blocks, int count, bool skips) {
  nxs_range keys = {0, 0};
  int64_t queries = 0;
  for (int i = 0; i < count; i++) {
    begin(j, &blocks[i], skips);
    keys = hull(keys, blocks[i].keys);
    queries += blocks[i].state.count;
  }
  for (int64_t key = keys.start;
       key < keys.end && nxs_may_continue(j->preemption, (queries + j->depth) * NXS_TILE_KEYS);
       key += NXS_TILE_KEYS)
    run_tile(j, blocks, count, (nxs_range){key, key + NXS_TILE_KEYS});
}

static bool needs_skipped_keys(const block *b) {
  bool needs = false;
  for (int64_t i = 0; i < b->state.count; i++)
    needs |= b->state.max[i] < NXS_FAR_ABOVE_HIDING;
  return needs && b->skips;
}

static void finish(const job *j, block *b) {
  const nxs_head *head = j->head;
  int64_t width = head->problem->width;
  j->method->finish(&b->state, width);
  const float *rows = b->state.sums;
  if (!j->few) {
    nxs_typed_matrix sums = {(const char *)rows, NXS_F32, 1, NXS_BLOCK_QUERIES};
    j->kernels->stage(j->values, j->width, &sums, b->state.count, width);
    rows = j->values;
  }

  f32 *out = (f32 *)head->out + b->first * head->out_row;
  j->kernels->unstage((char *)out, head->out_row, rows, j->width, b->state.count, width);
  for (int64_t i = 0; i < b->state.count && head->part >= 0; i++, out += head->out_row) {
    out[width] = b->state.max[i];
    out[width + 1] = b->state.total[i];
  }
}

static job job_of(const nxs_call *call, const nxs_head *head) {
  job j = {head, call->isa->attention, .preemption = call->preemption,
           .depth = padded(head->problem->depth), .width = padded(head->problem->width)};
  j.few = 3 * head->queries <= j.kernels->lanes;
  j.method = j.few ? &j.kernels->few : &j.kernels->many;
  j.scores = (float *)call->scratch;
  j.mask = j.scores + SCORES;
  j.bias = j.mask + SCORES;
  j.keys = j.bias + SCORES;
  j.values = j.keys + NXS_TILE_KEYS * j.depth;
  j.blocks = j.values + NXS_TILE_KEYS * j.width;
  return j;
}

void nxs_attend(const nxs_call *call, const nxs_head *head) {
  job j = job_of(call, head);
  for (int64_t query = 0; query < head->queries && nxs_may_continue(j.preemption, j.width);) {
    block blocks[BATCH];
    int count = 0;
    for (; count < BATCH && query < head->queries; query += blocks[count++].state.count) {
      nxs_query_block *state = &blocks[count].state;
      blocks[count].first = query;
      state->count = nxs_min(j.kernels->block_queries, head->queries - query);
      state->queries = j.blocks + count * (j.depth + j.width) * NXS_BLOCK_QUERIES;
      state->sums = state->queries + j.depth * NXS_BLOCK_QUERIES;
    }

    run_blocks(&j, blocks, count, true);
    for (block *b = blocks; b < blocks + count; b++) {
      if (head->part < 0 && needs_skipped_keys(b)) run_blocks(&j, b, 1, false);
      finish(&j, b);
    }
  }
}
