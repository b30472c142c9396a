/* What attention's leaf kernels work on: a block of queries, which keeps a running softmax while
 * tiles of keys go by. */
#ifndef NXS_ATTENTION_TILES_H
#define NXS_ATTENTION_TILES_H

#include <stdbool.h>
#include <stdint.h>

#include "base/types.h"

/* Staged rows and columns are padded to a multiple of NXS_STAGED_GRAIN, the widest vector. */
enum { NXS_BLOCK_QUERIES = 64, NXS_TILE_KEYS = 64, NXS_STAGED_GRAIN = 16 };

typedef struct {
  const char *data;
  nxs_type type;
  int64_t row, column;
} nxs_typed_matrix;

typedef struct {
  int64_t count;
  /* With many queries, each is a column of these, in rows of NXS_BLOCK_QUERIES, so that a softmax
   * never works across a vector's lanes. With few, each is a padded row. */
  float *queries, *sums;
  /* A query sees the keys from `start` to before `end`. */
  int32_t start[NXS_BLOCK_QUERIES], end[NXS_BLOCK_QUERIES];
  float scale[NXS_BLOCK_QUERIES], fill[NXS_BLOCK_QUERIES];
  /* The largest score so far, and the sum of exp(score - max). */
  float max[NXS_BLOCK_QUERIES], total[NXS_BLOCK_QUERIES];
} nxs_query_block;

/* A mask or a bias: a number for each key, or a matrix that lies as the scores do. */
typedef struct {
  const float *data;
  bool per_query;
} nxs_score_operand;

/* Rows that will be needed next. A kernel asks the cache for `rate` of them now and then, so that
 * the waiting hides behind its arithmetic. */
typedef struct {
  int count;
  int64_t rate;
  struct nxs_rows_ahead {
    const char *next;
    int64_t rows, step, bytes;
  } part[4];
} nxs_lookahead;

typedef struct {
  int64_t start, count, depth, width;
  /* A dense row of f32s for each key. For few queries, it must be whole vectors. */
  const char *keys, *values;
  int64_t key_row, value_row;
  /* Whether any score is masked or has a bias. If not, the next four mean nothing. */
  bool adjusts;
  nxs_score_operand mask, bias;
  bool keeps_score, keeps_bias;
  /* Room for NXS_TILE_KEYS by NXS_BLOCK_QUERIES, or the reverse. */
  float *scores;
  nxs_lookahead *ahead;
} nxs_key_tile;

typedef struct {
  /* Readies a block whose queries have been staged. */
  void (*begin)(nxs_query_block *block, int64_t depth, int64_t width);
  void (*attend)(nxs_query_block *block, const nxs_key_tile *tile);
  /* Writes the sums over the totals to rows of f32s. */
  void (*finish)(nxs_query_block *block, int64_t width, char *to, int64_t to_row);
} nxs_query_kernels;

typedef struct {
  int64_t lanes, block_queries;
  /* Copies f32, f16, bf16 or u8 to f32s. Zeros fill up each row's last vector. It may also write to
   * the rows that pad it. */
  void (*stage)(float *to, int64_t to_row, const nxs_typed_matrix *from, int64_t rows,
                int64_t columns);
  /* Adds the sum of some staged rows, times `weight`, to a row like them. */
  void (*add_rows)(float *to, const float *from, int64_t from_row, int64_t rows, int64_t columns,
                   float weight);
  nxs_query_kernels many, few;
} nxs_attention_kernels;

#endif
