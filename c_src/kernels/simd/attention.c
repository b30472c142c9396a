/* Attention's leaf kernels: a tile's scores, their running softmax, and the sum of its values. */
#include <float.h>
#include <math.h>

#include "kernels/simd/math_f32.h"
#include "kernels/simd/staging.h"

enum { VECTORS = NXS_VECTOR_REGISTERS == 32 ? 4 : 3, ROW = NXS_BLOCK_QUERIES, MOST_ROWS = 8 };
enum { QUERIES = VECTORS * LANES };

/* For x <= 0. A result that would be subnormal is 0, since the sum that it joins is 1 or more. */
NXS_INLINE vf32 weight_of(vf32 x) {
  vf32 field, fraction = exp_fraction_f32(larger_f32(splat_f32(-88), x), 127, &field);
  return fraction * from_exponent_f32(field);
}

NXS_INLINE vf32 adjusted(const nxs_key_tile *tile, vf32 score, vf32 bias, vs32 seen, vf32 fill) {
  if (tile->keeps_score) fill += score;
  if (tile->keeps_bias) fill += bias;
  return select_f32(seen, score + bias, fill);
}

NXS_INLINE void look_ahead(nxs_lookahead *ahead) {
  if (!ahead->count) return;
  struct nxs_rows_ahead *part = &ahead->part[ahead->count - 1];
  const char *next = part->next;
  int64_t rows = nxs_min(ahead->rate, part->rows);
  for (int64_t r = 0; r < rows; r++, next += part->step)
    for (int64_t byte = 0; byte < part->bytes; byte += NXS_ALIGNMENT)
      nxs_fetch(next + byte);
  part->next = next;
  ahead->count -= (part->rows -= rows) == 0;
}

NXS_INLINE void store_some(f32 *to, vf32 value, int64_t count) {
  if (count >= LANES) {
    store_f32(to, value);
  } else {
    store_first_f32(to, value, count);
  }
}

static void add_rows(float *to, const float *from, int64_t from_row, int64_t rows, int64_t columns,
                     float weight) {
  for (int64_t column = 0; column < columns; column += LANES) {
    vf32 sum = splat_f32(0);
    for (int64_t r = 0; r < rows; r++)
      sum = mul_add_f32(load_f32(from + r * from_row + column), splat_f32(weight), sum);
    store_f32(to + column, load_f32(to + column) + sum);
  }
}

/* Many queries */

/* c = a * b, or with `rescale` c = c * rescale + a * b. The rows of b and c are a block's. */
typedef struct {
  const f32 *a;
  int64_t a_row, a_column, rows, depth;
  const float *b, *rescale;
  float *c;
} product;

NXS_INLINE void multiply(const product *p, nxs_lookahead *ahead, int vectors) {
  const int height = vectors * MOST_ROWS <= NXS_VECTOR_REGISTERS / 2 ? MOST_ROWS : MOST_ROWS / 2;
  for (int64_t first = 0; first < p->rows; first += height) {
    look_ahead(ahead);
    const f32 *a[MOST_ROWS];
    vf32 sum[MOST_ROWS][VECTORS];
    NXS_UNROLL
    for (int r = 0; r < height; r++) {
      a[r] = p->a + nxs_min(first + r, p->rows - 1) * p->a_row;
      NXS_UNROLL
      for (int v = 0; v < vectors; v++)
        sum[r][v] = splat_f32(0);
    }

    const float *b = p->b, *end = b + p->depth * ROW;
    int64_t at = 0;
    do {
      NXS_UNROLL
      for (int r = 0; r < height; r++) {
        vf32 factor = splat_f32(a[r][at]);
        NXS_UNROLL
        for (int64_t v = 0; v < vectors; v++)
          sum[r][v] = mul_add_f32(factor, load_f32(b + v * LANES), sum[r][v]);
      }
      at += p->a_column;
    } while ((b += ROW) < end);

    NXS_UNROLL
    for (int r = 0; r < height; r++) {
      NXS_UNROLL
      for (int64_t v = 0; v < vectors; v++) {
        float *c = p->c + (first + r) * ROW + v * LANES;
        if (p->rescale)
          sum[r][v] = mul_add_f32(load_f32(c), load_f32(p->rescale + v * LANES), sum[r][v]);
        store_f32(c, sum[r][v]);
      }
    }
  }
}

NXS_INLINE vf32 for_key(nxs_score_operand operand, int64_t key, int64_t query) {
  return operand.per_query ? load_f32(operand.data + key * ROW + query)
                           : splat_f32(operand.data[key]);
}

static void adjust_columns(const nxs_query_block *block, const nxs_key_tile *shared) {
  const nxs_key_tile tile = *shared;
  for (int64_t query = 0; query < block->count; query += LANES) {
    vs32 start = load_s32(block->start + query), end = load_s32(block->end + query);
    vs32 position = splat_s32((int32_t)tile.start);
    vf32 fill = load_f32(block->fill + query);
    for (int64_t key = 0; key < tile.count; key++, position += 1) {
      float *score = tile.scores + key * ROW + query;
      vs32 seen = (position >= start) & (position < end) & (for_key(tile.mask, key, query) != 0);
      store_f32(score,
                adjusted(&tile, load_f32(score), for_key(tile.bias, key, query), seen, fill));
    }
  }
}

/* Turns scores into weights, and says by how much the earlier ones shrink. */
NXS_INLINE void weigh_columns(nxs_query_block *block, float *scores, int64_t keys, float *rescale,
                              int vectors) {
  vf32 max[VECTORS], total[VECTORS];
  NXS_UNROLL
  for (int64_t v = 0; v < vectors; v++) {
    max[v] = load_f32(block->max + v * LANES);
    total[v] = splat_f32(0);
  }
  for (const float *row = scores; row < scores + keys * ROW; row += ROW) {
    NXS_UNROLL
    for (int64_t v = 0; v < vectors; v++)
      max[v] = larger_f32(load_f32(row + v * LANES), max[v]);
  }
  for (float *row = scores; row < scores + keys * ROW; row += ROW) {
    NXS_UNROLL
    for (int64_t v = 0; v < vectors; v++) {
      vf32 weight = weight_of(load_f32(row + v * LANES) - max[v]);
      store_f32(row + v * LANES, weight);
      total[v] += weight;
    }
  }
  NXS_UNROLL
  for (int64_t v = 0; v < vectors; v++) {
    vf32 shrink = weight_of(load_f32(block->max + v * LANES) - max[v]);
    store_f32(rescale + v * LANES, shrink);
    store_f32(block->max + v * LANES, max[v]);
    store_f32(block->total + v * LANES,
              mul_add_f32(load_f32(block->total + v * LANES), shrink, total[v]));
  }
}

NXS_INLINE void attend_columns(nxs_query_block *block, const nxs_key_tile *tile, int vectors) {
  float rescale[ROW];
  multiply(&(product){(const f32 *)tile->keys, tile->key_row, 1, tile->count, tile->depth,
                      block->queries, NULL, tile->scores},
           tile->ahead, vectors);
  if (tile->adjusts) adjust_columns(block, tile);
  weigh_columns(block, tile->scores, tile->count, rescale, vectors);
  multiply(&(product){(const f32 *)tile->values, 1, tile->value_row, tile->width, tile->count,
                      tile->scores, rescale, block->sums},
           tile->ahead, vectors);
}

static void attend_many(nxs_query_block *block, const nxs_key_tile *tile) {
  switch (nxs_ceil_div(block->count, LANES)) {
  case 1: attend_columns(block, tile, 1); break;
  case 2: attend_columns(block, tile, 2); break;
#if NXS_VECTOR_REGISTERS == 32
  case 3: attend_columns(block, tile, 3); break;
#endif
  default: attend_columns(block, tile, VECTORS); break;
  }
}

/* A finite maximum keeps a tile of nothing but -inf from giving NaN. */
NXS_INLINE void reset(nxs_query_block *block, int64_t query) {
  store_f32(block->max + query, splat_f32(-FLT_MAX));
  store_f32(block->total + query, splat_f32(0));
}

NXS_INLINE void scale_lines(float *first, int64_t count, int64_t step, vf32 factor) {
  for (float *line = first; line < first + count * step; line += step)
    store_f32(line, load_f32(line) * factor);
}

NXS_INLINE void clear_lines(float *first, int64_t count, int64_t step) {
  for (float *line = first; line < first + count * step; line += step)
    store_f32(line, splat_f32(0));
}

static void begin_many(nxs_query_block *block, int64_t depth, int64_t width) {
  for (int64_t query = 0; query < block->count; query += LANES) {
    reset(block, query);
    scale_lines(block->queries + query, depth, ROW, load_f32(block->scale + query));
    clear_lines(block->sums + query, nxs_round_up(width, MOST_ROWS), ROW);
  }
}

static void finish_many(nxs_query_block *block, int64_t width, char *to, int64_t to_row) {
  for (int64_t query = 0; query < block->count; query += LANES) {
    int64_t rows = nxs_min(LANES, block->count - query);
    scale_lines(block->sums + query, width, ROW, 1 / load_f32(block->total + query));
    for (int64_t column = 0; column < width; column += LANES) {
      const float *sums = block->sums + column * ROW + query;
      f32 *corner = (f32 *)to + query * to_row + column;
      float square[LANES * LANES];
      transpose_square(square, LANES, sums, ROW);
      for (int64_t r = 0; r < rows; r++)
        store_some(corner + r * to_row, load_f32(square + r * LANES), width - column);
    }
  }
}

/* Few queries */

NXS_ACROSS_LANES(largest_lane, f32, float, larger_f32(a, b))

NXS_INLINE int64_t padded(int64_t length) {
  return nxs_round_up(length, NXS_STAGED_GRAIN);
}

/* Of the query with a vector's worth of keys, from `first` on. */
NXS_INLINE vf32 scores_of(const float *query, const nxs_key_tile *tile, int64_t first) {
  float parts[LANES * LANES], turned[LANES * LANES];
  for (int64_t group = 0; group < LANES; group += 4) {
    look_ahead(tile->ahead);
    const f32 *key[4];
    vf32 sum[4];
    NXS_UNROLL
    for (int i = 0; i < 4; i++) {
      key[i] =
          (const f32 *)tile->keys + nxs_min(first + group + i, tile->count - 1) * tile->key_row;
      sum[i] = splat_f32(0);
    }
    for (int64_t d = 0; d < tile->depth; d += LANES) {
      NXS_UNROLL
      for (int i = 0; i < 4; i++)
        sum[i] = mul_add_f32(load_f32(query + d), load_f32(key[i] + d), sum[i]);
    }
    NXS_UNROLL
    for (int i = 0; i < 4; i++)
      store_f32(parts + (group + i) * LANES, sum[i]);
  }

  transpose_square(turned, LANES, parts, LANES);
  vf32 scores = load_f32(turned);
  NXS_UNROLL
  for (int64_t i = 1; i < LANES; i++)
    scores += load_f32(turned + i * LANES);
  return scores;
}

NXS_INLINE vf32 for_query(nxs_score_operand operand, int64_t query, int64_t key) {
  return load_f32(operand.data + (operand.per_query ? query * NXS_TILE_KEYS : 0) + key);
}

/* Leaves the query's weights in the tile, and returns by how much its earlier ones shrink. */
static vf32 weigh_row(nxs_query_block *block, int64_t query, const nxs_key_tile *tile) {
  vs32 lane;
  for (int i = 0; i < LANES; i++)
    lane[i] = i;
  vf32 max = splat_f32(block->max[query]), total = splat_f32(0);
  for (int64_t key = 0; key < tile->count; key += LANES) {
    vf32 score = scores_of(block->queries + query * padded(tile->depth), tile, key);
    if (tile->adjusts) {
      vs32 position = lane + (int32_t)(tile->start + key);
      vs32 seen = (position >= block->start[query]) & (position < block->end[query]) &
                  (for_query(tile->mask, query, key) != 0);
      score = adjusted(tile, score, for_query(tile->bias, query, key), seen,
                       splat_f32(block->fill[query]));
    }
    score = select_f32(lane < (int32_t)(tile->count - key), score, splat_f32(-INFINITY));
    store_f32(tile->scores + key, score);
    max = larger_f32(score, max);
  }

  max = splat_f32(largest_lane(max));
  for (float *score = tile->scores; score < tile->scores + tile->count; score += LANES) {
    vf32 weight = weight_of(load_f32(score) - max);
    store_f32(score, weight);
    total += weight;
  }
  vf32 shrink = weight_of(block->max[query] - max);
  block->max[query] = max[0];
  block->total[query] = block->total[query] * shrink[0] + sum_of_lanes_f32(total);
  return shrink;
}

NXS_INLINE void add_values(float *sums, const nxs_key_tile *tile, int64_t column, vf32 shrink,
                           int vectors) {
  vf32 sum[4] = {0};
  for (int64_t key = 0; key < tile->count; key++) {
    const f32 *value = (const f32 *)tile->values + key * tile->value_row + column;
    NXS_UNROLL
    for (int64_t v = 0; v < vectors; v++)
      sum[v] = mul_add_f32(splat_f32(tile->scores[key]), load_f32(value + v * LANES), sum[v]);
  }
  NXS_UNROLL
  for (int64_t v = 0; v < vectors; v++) {
    float *at = sums + column + v * LANES;
    store_f32(at, mul_add_f32(load_f32(at), shrink, sum[v]));
  }
}

static void attend_few(nxs_query_block *block, const nxs_key_tile *tile) {
  for (int64_t query = 0; query < block->count; query++) {
    vf32 shrink = weigh_row(block, query, tile);
    float *sums = block->sums + query * padded(tile->width);
    int64_t column = 0;
    for (; column + 3L * LANES < tile->width; column += 4L * LANES)
      add_values(sums, tile, column, shrink, 4);
    for (; column < tile->width; column += LANES)
      add_values(sums, tile, column, shrink, 1);
  }
}

static void begin_few(nxs_query_block *block, int64_t depth, int64_t width) {
  reset(block, 0);
  for (int64_t query = 0; query < block->count; query++)
    scale_lines(block->queries + query * padded(depth), nxs_ceil_div(depth, LANES), LANES,
                splat_f32(block->scale[query]));
  clear_lines(block->sums, block->count * padded(width) / LANES, LANES);
}

static void finish_few(nxs_query_block *block, int64_t width, char *to, int64_t to_row) {
  for (int64_t query = 0; query < block->count; query++)
    for (int64_t column = 0; column < width; column += LANES)
      store_some((f32 *)to + query * to_row + column,
                 load_f32(block->sums + query * padded(width) + column) / block->total[query],
                 width - column);
}

const nxs_attention_kernels NXS_FOR_ISA(nxs_attention) = {LANES,
                                                          QUERIES,
                                                          stage,
                                                          add_rows,
                                                          {begin_many, attend_many, finish_many},
                                                          {begin_few, attend_few, finish_few}};
