/* The leaf kernels, one set per instruction set. They allocate nothing, cannot fail, and may run on
 * any number of threads. Strides count elements. */
#ifndef NXS_ISA_H
#define NXS_ISA_H

#include <stddef.h>
#include <stdint.h>

#include "base/functions.h"
#include "base/limits.h"
#include "base/types.h"

/* Maps `count` lanes of up to three arrays to `out`, which overlaps none of them. `type` is the
 * result's, for the functions that serve several. */
typedef void nxs_array_fn(void *out, const void *a, const void *b, const void *c, size_t count,
                          nxs_type type);

#define NXS_UNUSED __attribute__((unused))
#define NXS_ARRAY_FN(name)                                                                         \
  void name(void *restrict out, const void *restrict a, const void *restrict b NXS_UNUSED,         \
            const void *restrict c NXS_UNUSED, size_t count, nxs_type type NXS_UNUSED)

/* Defines the array function `name`, which maps `x` of type `from` to `expression`. */
#define NXS_MAP_ARRAY(name, from, to, expression)                                                  \
  static NXS_ARRAY_FN(name) {                                                                      \
    for (size_t i = 0; i < count; i++) {                                                           \
      from x = ((const from *)a)[i];                                                               \
      ((to *)out)[i] = (to)(expression);                                                           \
    }                                                                                              \
  }

/* Where a stage finds an operand: lane `i` is at `data + i * step`. A step of 0 repeats a block. */
typedef struct {
  char *data;
  size_t step;
} nxs_port;

/* The real signature has vector arguments, so it differs between instruction sets. */
typedef void nxs_stage_fn(void);

/* One instruction of a fused loop. It updates an accumulator of eight vectors, called a block, and
 * passes that to the next stage in registers. */
typedef struct {
  nxs_stage_fn *run;
  nxs_array_fn *array;
  uint16_t port[4];
  nxs_type type;
} nxs_stage;

/* Memory that will be needed next. A loop asks the cache for a block of each stretch per block that
 * it computes, so that the waiting hides behind its arithmetic. */
enum { NXS_MAX_LOOKAHEAD = 4 };
typedef struct {
  int count;
  const char *next[NXS_MAX_LOOKAHEAD], *end[NXS_MAX_LOOKAHEAD];
} nxs_lookahead;

/* A stage that does the work of two, with port 0 of each as its ports 0 and 1. */
typedef struct {
  nxs_stage_fn *first, *second, *both;
} nxs_stage_pair;

typedef struct {
  int block_bytes;
  /* Runs a chain that ends in `stop` over `count` lanes, `lanes` at a time. Every stage but `array`
   * touches a whole block of its ports, even where fewer lanes remain. */
  void (*run)(const nxs_stage *chain, const nxs_port *ports, size_t count, size_t lanes,
              nxs_lookahead *ahead);
  nxs_stage_fn *load, *store, *stop;
  /* Calls the stage's array function from ports 1 to 3 into port 0, and loads that. */
  nxs_stage_fn *array;
  /* The accumulator is the first operand, or in `flipped` the second. Others are ports. A
   * comparison gives 0 or 1 in lanes of its operands' width. NULL where there is no such stage. */
  nxs_stage_fn *apply[NXS_FUNCTION_COUNT][NXS_COMPUTE_TYPES];
  nxs_stage_fn *flipped[NXS_FUNCTION_COUNT][NXS_COMPUTE_TYPES];
  /* Ends in an entry of NULLs. */
  const nxs_stage_pair *pairs;
} nxs_stage_kernels;

typedef struct {
  /* By source and target, for real types. A float becomes an integer of the range of `type`. */
  nxs_array_fn *convert[NXS_COMPUTE_TYPES][NXS_COMPUTE_TYPES];
  /* Cuts 32-bit lanes to the bits of the narrow `type`. */
  nxs_array_fn *wrap;
} nxs_convert_kernels;

/* A matrix in memory. */
typedef struct {
  char *data;
  int64_t row, column;
} nxs_plane;

/* Planes go by pointer, as copying a struct that was just written waits for every earlier store. */
typedef void nxs_move_fn(const nxs_plane *to, const nxs_plane *from, int64_t rows, int64_t columns);

typedef struct {
  nxs_move_fn *copy[NXS_TYPE_COUNT];
  /* Between memory and lanes, which differ for narrow types. */
  nxs_move_fn *to_lanes[NXS_TYPE_COUNT];
  nxs_move_fn *from_lanes[NXS_TYPE_COUNT];
  nxs_move_fn *add[NXS_COMPUTE_TYPES];
} nxs_move_kernels;

/* Reduces dense matrices into totals of at most NXS_TOTAL_BYTES each, which may be more precise
 * than the elements. */
enum { NXS_TOTAL_BYTES = 16 };
typedef struct {
  void (*start)(void *totals, int64_t count);
  /* A total for each row. */
  void (*rows)(void *totals, const void *values, int64_t rows, int64_t columns);
  /* A total for each column. */
  void (*columns)(void *totals, const void *values, int64_t rows, int64_t columns);
  void (*finish)(const nxs_plane *to, const void *totals, int64_t rows, int64_t columns);
} nxs_fold;

typedef struct {
  nxs_fold by[NXS_COMBINERS][NXS_COMPUTE_TYPES];
} nxs_fold_kernels;

/* c = a * b, or c += a * b, where a is m by k and b is k by n. */
typedef struct {
  nxs_plane a, b, c;
  int64_t m, n, k;
  bool accumulate;
} nxs_product;

typedef struct {
  void (*multiply[NXS_COMPUTE_TYPES])(const nxs_product *product);
} nxs_product_kernels;

typedef struct {
  const char *name;
  const nxs_stage_kernels *stages;
  const nxs_convert_kernels *converts;
  const nxs_move_kernels *moves;
  const nxs_fold_kernels *folds;
  const nxs_product_kernels *products;
} nxs_isa;

/* The instruction sets that this CPU can run, best first. Returns NULL past the last. */
const nxs_isa *nxs_isa_at(int index);

#endif
