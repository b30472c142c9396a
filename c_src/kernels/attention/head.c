/* A batch of query blocks stays in cache while the keys go by once, a tile at a time. Each block
 * leaves out the keys at a tile's ends that none of its queries can see.
 *
 * With many queries, a batch is of one head. With few it has a block from each head, since the
 * heads of a key usually lie side by side. */
#include "kernels/attention/head.h"

#include <math.h>
#include <string.h>

#include "kernels/elements.h"

/* Adding a score to a number below this leaves it as it is. */
#define ABSORBING (-1e30F)

enum { BLOCKS_OF_A_HEAD = 8, SCORES = NXS_TILE_KEYS * NXS_BLOCK_QUERIES };

typedef struct {
  nxs_query_block state;
  const nxs_head *head;
  /* The first of its queries. */
  int64_t first;
  /* The keys that it goes through, and those within the range of every query. */
  nxs_range keys, common;
  bool skips;
} block;

typedef struct {
  const nxs_attention *problem;
  const nxs_attention_kernels *kernels;
  const nxs_query_kernels *method;
  nxs_preemption *preemption;
  bool few;
  /* Padded. */
  int64_t depth, width;
  float *keys, *values, *scores, *mask, *bias, *mean, *vectors;
  block *blocks;
  /* The head that comes after the batch, or NULL. */
  const nxs_head *next;
  /* The head whose values `mean` is of. */
  const nxs_head *averaged;
} job;

static int64_t padded(int64_t length) {
  return nxs_round_up(length, NXS_STAGED_GRAIN);
}

int64_t nxs_head_scratch(const nxs_attention *problem) {
  int64_t rows = NXS_TILE_KEYS + 1 + BLOCKS_OF_A_HEAD * NXS_BLOCK_QUERIES;
  int64_t floats = rows * (padded(problem->depth) + padded(problem->width)) + 3L * SCORES;
  return floats * (int64_t)sizeof(float) +
         nxs_round_up(NXS_MOST_HEADS * sizeof(block), NXS_ALIGNMENT);
}

static job job_of(const nxs_call *call, const nxs_head *head) {
  job j = {head->problem, call->isa->attention, .preemption = call->preemption,
           .depth = padded(head->problem->depth), .width = padded(head->problem->width)};
  j.few = 3 * head->queries <= j.kernels->lanes;
  j.method = j.few ? &j.kernels->few : &j.kernels->many;
  j.scores = (float *)call->scratch;
  j.mask = j.scores + SCORES;
  j.bias = j.mask + SCORES;
  j.keys = j.bias + SCORES;
  j.values = j.keys + NXS_TILE_KEYS * j.depth;
  j.mean = j.values + NXS_TILE_KEYS * j.width;
  j.vectors = j.mean + j.width;
  j.blocks = (block *)(j.vectors + (j.depth + j.width) * BLOCKS_OF_A_HEAD * NXS_BLOCK_QUERIES);
  return j;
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

static bool is_hidden(const block *b, int64_t key) {
  nxs_typed_matrix mask = b->head->in[NXS_MASK], bias = b->head->in[NXS_BIAS];
  int64_t rows = mask.row || bias.row ? b->state.count : 1;
  for (int64_t row = b->first + rows - 1; row >= b->first; row--)
    if (AT(u8, mask, row, key) && !(AT(f32, bias, row, key) <= NXS_HIDING)) return false;
  return true;
}

static nxs_range trimmed(const block *b, nxs_range keys) {
  while (b->skips && !is_empty(keys) && is_hidden(b, keys.start))
    keys.start++;
  while (b->skips && !is_empty(keys) && is_hidden(b, keys.end - 1))
    keys.end--;
  return keys;
}

/* The lanes after the last query repeat it. */
static void read_queries(const job *j, block *b, bool skips) {
  const nxs_typed_matrix *in = b->head->in;
  nxs_query_block *state = &b->state;
  nxs_range all = {0, j->problem->keys}, seen = {all.end, 0}, common = all;
  for (int64_t i = 0; i < (j->few ? state->count : padded(state->count)); i++) {
    int64_t row = b->first + nxs_min(i, state->count - 1);
    state->scale[i] = AT(f32, in[NXS_SCALE], row, 0);
    state->fill[i] = AT(f32, in[NXS_FILL], row, 0);
    nxs_range range = {state->start[i] = AT(s32, in[NXS_START], row, 0),
                       state->end[i] = AT(s32, in[NXS_END], row, 0)};
    seen = (nxs_range){nxs_min(seen.start, range.start), nxs_max(seen.end, range.end)};
    common = meet(common, range);
    skips &= state->fill[i] <= NXS_HIDING;
  }
  b->skips = skips;
  b->common = common;
  b->keys = skips ? meet(all, seen) : all;
}

static void begin(const job *j, block *b, bool skips) {
  const nxs_attention *problem = j->problem;
  int part = b->head->part;
  read_queries(j, b, skips);
  if (part >= 0) {
    nxs_range live = trimmed(b, b->keys);
    int64_t length = nxs_max(0, live.end - live.start);
    b->keys = (nxs_range){live.start + length * part / problem->parts,
                          live.start + length * (part + 1) / problem->parts};
  }

  nxs_typed_matrix queries = from(b->head->in[NXS_Q], b->first, 0), turned = transposed(queries);
  if (j->few) {
    j->kernels->stage(b->state.queries, j->depth, &queries, b->state.count, problem->depth);
  } else {
    j->kernels->stage(b->state.queries, NXS_BLOCK_QUERIES, &turned, problem->depth, b->state.count);
  }
  j->method->begin(&b->state, problem->depth, problem->width);
}

static bool adjusts(const block *b, nxs_range keys) {
  nxs_typed_matrix mask = b->head->in[NXS_MASK], bias = b->head->in[NXS_BIAS];
  if (keys.start < b->common.start || keys.end > b->common.end || mask.row || bias.row) return true;
  for (int64_t key = keys.start; key < (mask.column ? keys.end : keys.start + 1); key++)
    if (!AT(u8, mask, 0, key)) return true;
  for (int64_t key = keys.start; key < (bias.column ? keys.end : keys.start + 1); key++)
    if (AT(f32, bias, 0, key) != 0) return true;
  return false;
}

static nxs_score_operand stage_for_scores(const job *j, float *to, int input, const block *b,
                                          nxs_range keys) {
  nxs_typed_matrix part = from(b->head->in[input], b->first, keys.start), turned = transposed(part);
  int64_t count = keys.end - keys.start;
  if (part.row && !j->few) {
    j->kernels->stage(to, NXS_BLOCK_QUERIES, &turned, count, b->state.count);
  } else {
    j->kernels->stage(to, NXS_TILE_KEYS, &part, part.row ? b->state.count : 1, count);
  }
  return (nxs_score_operand){to, part.row != 0};
}

static bool is_readable(const job *j, nxs_typed_matrix rows, int64_t columns) {
  return rows.type == NXS_F32 && rows.column == 1 && (!j->few || columns % j->kernels->lanes == 0);
}

/* Rows that lie far apart would evict each other before a second block came to them. */
static nxs_typed_matrix stage_rows(const job *j, float *to, nxs_typed_matrix all, nxs_range keys,
                                   int64_t columns, int blocks) {
  nxs_typed_matrix rows = from(all, keys.start, 0);
  if (blocks == 1 && is_readable(j, rows, columns)) return rows;
  j->kernels->stage(to, padded(columns), &rows, keys.end - keys.start, columns);
  return (nxs_typed_matrix){(const char *)to, NXS_F32, padded(columns), 1};
}

/* The blocks are of one head. */
static void run_tile(const job *j, block *blocks, int count, nxs_range tile_keys,
                     nxs_lookahead *ahead) {
  const nxs_attention *problem = j->problem;
  const nxs_typed_matrix *in = blocks->head->in;
  nxs_range wanted[BLOCKS_OF_A_HEAD], staged = {0, 0};
  for (int i = 0; i < count; i++) {
    wanted[i] = trimmed(&blocks[i], meet(blocks[i].keys, tile_keys));
    staged = hull(staged, wanted[i]);
  }
  if (is_empty(staged)) return;
  nxs_typed_matrix keys = stage_rows(j, j->keys, in[NXS_K], staged, problem->depth, count);
  nxs_typed_matrix values = stage_rows(j, j->values, in[NXS_V], staged, problem->width, count);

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
                         .adjusts = adjusts(&blocks[i], wanted[i]),
                         .keeps_score = problem->keeps_score,
                         .keeps_bias = problem->keeps_bias,
                         .scores = j->scores,
                         .ahead = ahead};
    if (tile.adjusts) {
      tile.mask = stage_for_scores(j, j->mask, NXS_MASK, &blocks[i], wanted[i]);
      tile.bias = stage_for_scores(j, j->bias, NXS_BIAS, &blocks[i], wanted[i]);
    }
    j->method->attend(&blocks[i].state, &tile);
  }
}

static void expect(nxs_lookahead *ahead, nxs_typed_matrix matrix, nxs_range rows, int64_t columns) {
  if (is_empty(rows) || matrix.column != 1) return;
  int64_t width = nxs_width(matrix.type);
  ahead->part[ahead->count++] = (struct nxs_rows_ahead){
      from(matrix, rows.start, 0).data, rows.end - rows.start, matrix.row * width, columns * width};
  ahead->rate += rows.end - rows.start;
}

static void expect_tile(const job *j, nxs_lookahead *ahead, const nxs_head *head, nxs_range keys) {
  expect(ahead, head->in[NXS_V], keys, j->problem->width);
  expect(ahead, head->in[NXS_K], keys, j->problem->depth);
}

/* With each tile come the next one, and a share of the results and of the next head's queries. */
static void run_head(const job *j, block *blocks, int count, nxs_range keys) {
  const nxs_head *head = blocks->head;
  nxs_typed_matrix out = {head->out, NXS_F32, head->out_row, 1};
  int64_t queries = blocks[count - 1].first + blocks[count - 1].state.count - blocks->first;
  int64_t share =
      nxs_ceil_div(queries, nxs_max(1, nxs_ceil_div(keys.end - keys.start, NXS_TILE_KEYS)));
  nxs_range first = {keys.start, nxs_min(keys.end, keys.start + NXS_TILE_KEYS)};

  for (int64_t key = keys.start, query = 0;
       key < keys.end && nxs_may_continue(j->preemption, (queries + j->depth) * NXS_TILE_KEYS);
       key += NXS_TILE_KEYS, query += share) {
    nxs_range rows = {query, nxs_min(queries, query + share)};
    nxs_range later = {key + NXS_TILE_KEYS, nxs_min(keys.end, key + 2L * NXS_TILE_KEYS)};
    nxs_lookahead ahead = {0};
    expect(&ahead, from(out, blocks->first, 0), rows, j->problem->width);
    if (j->next) expect(&ahead, j->next->in[NXS_Q], rows, j->problem->depth);
    expect_tile(j, &ahead, head, later);
    if (j->next && is_empty(later)) expect_tile(j, &ahead, j->next, first);
    /* A block gives the kernel a chance for every four keys, and every four columns of values. */
    ahead.rate = 1 + 4 * ahead.rate / (count * (NXS_TILE_KEYS + j->width));
    run_tile(j, blocks, count, (nxs_range){key, key + NXS_TILE_KEYS}, &ahead);
  }
}

/* Reading in place overlaps with the arithmetic as it is, but staging would only wait. */
static void run_heads(const job *j, block *blocks, int count, nxs_range keys) {
  bool staged = !is_readable(j, blocks->head->in[NXS_K], j->problem->depth);
  for (int64_t key = keys.start;
       key < keys.end && nxs_may_continue(j->preemption, count * j->depth * NXS_TILE_KEYS);
       key += NXS_TILE_KEYS)
    for (block *b = blocks; b < blocks + count; b++) {
      nxs_range tile = {key, key + NXS_TILE_KEYS}, later = {tile.end, tile.end + NXS_TILE_KEYS};
      nxs_lookahead ahead = {0};
      if (staged && b + 1 < blocks + count)
        expect_tile(j, &ahead, b[1].head, meet(b[1].keys, tile));
      if (staged && b + 1 == blocks + count)
        expect_tile(j, &ahead, blocks->head, meet(blocks->keys, later));
      ahead.rate = 8;
      run_tile(j, b, 1, tile, &ahead);
    }
}

static void run_blocks(const job *j, block *blocks, int count, bool skips) {
  nxs_range keys = {0, 0};
  for (block *b = blocks; b < blocks + count; b++) {
    begin(j, b, skips);
    keys = hull(keys, b->keys);
  }
  (j->few ? run_heads : run_head)(j, blocks, count, keys);
}

/* Whether the query saw no key, and all its scores are the fill. So are those of left padding. */
static bool is_uniform(const job *j, const block *b, int64_t query) {
  nxs_typed_matrix bias = b->head->in[NXS_BIAS];
  float fill = b->state.fill[query];
  return b->skips && b->state.max[query] <= fill && !isnan(b->state.total[query]) && !bias.column &&
         AT(f32, bias, b->first + query, 0) == 0 && (!j->problem->keeps_score || fill < ABSORBING);
}

static bool needs_skipped_keys(const job *j, const block *b) {
  for (int64_t i = 0; i < b->state.count && b->skips && b->head->part < 0; i++)
    if (b->state.max[i] < NXS_FAR_ABOVE_HIDING && !is_uniform(j, b, i)) return true;
  return false;
}

static void average_values(const job *j, const nxs_head *head) {
  int64_t keys = j->problem->keys;
  memset(j->mean, 0, (size_t)j->width * sizeof *j->mean);
  for (int64_t key = 0; key < keys && nxs_may_continue(j->preemption, j->width * NXS_TILE_KEYS);
       key += NXS_TILE_KEYS) {
    nxs_typed_matrix tile = from(head->in[NXS_V], key, 0);
    int64_t rows = nxs_min(NXS_TILE_KEYS, keys - key);
    j->kernels->stage(j->values, j->width, &tile, rows, j->problem->width);
    j->kernels->add_rows(j->mean, j->values, j->width, rows, j->problem->width, 1 / (float)keys);
  }
}

static void finish(job *j, block *b) {
  int64_t width = j->problem->width, row = b->head->out_row;
  f32 *out = (f32 *)b->head->out + b->first * row;
  j->method->finish(&b->state, width, (char *)out, row);
  for (int64_t i = 0; i < b->state.count; i++, out += row) {
    if (b->head->part >= 0) {
      out[width] = b->state.max[i];
      out[width + 1] = b->state.total[i];
    } else if (b->state.max[i] < NXS_FAR_ABOVE_HIDING && is_uniform(j, b, i)) {
      if (j->averaged != b->head) average_values(j, j->averaged = b->head);
      memcpy(out, j->mean, (size_t)width * sizeof *out);
    }
  }
}

static void run_batch(job *j, int count) {
  run_blocks(j, j->blocks, count, true);
  for (block *b = j->blocks; b < j->blocks + count; b++) {
    if (needs_skipped_keys(j, b)) run_blocks(j, b, 1, false);
    finish(j, b);
  }
}

static void add_block(const job *j, int index, const nxs_head *head, int64_t first) {
  int64_t room = j->few ? NXS_STAGED_GRAIN : NXS_BLOCK_QUERIES;
  block *b = &j->blocks[index];
  b->head = head;
  b->first = first;
  b->state.count = nxs_min(j->kernels->block_queries, head->queries - first);
  b->state.queries = j->vectors + index * (j->depth + j->width) * room;
  b->state.sums = b->state.queries + j->depth * room;
}

void nxs_attend(const nxs_call *call, const nxs_head *heads, int count) {
  job j = job_of(call, heads);
  if (j.few) {
    for (int i = 0; i < count; i++)
      add_block(&j, i, &heads[i], 0);
    if (nxs_may_continue(j.preemption, count * j.width)) run_batch(&j, count);
    return;
  }

  for (const nxs_head *head = heads; head < heads + count; head++)
    for (int64_t query = 0;
         query < head->queries && nxs_may_continue(j.preemption, NXS_BLOCK_QUERIES * j.width);) {
      int blocks = 0;
      for (; blocks < BLOCKS_OF_A_HEAD && query < head->queries; query += j.kernels->block_queries)
        add_block(&j, blocks++, head, query);
      j.next = query >= head->queries && head + 1 < heads + count ? head + 1 : NULL;
      run_batch(&j, blocks);
    }
}
