/* The leaf kernels, one set per instruction set. They allocate nothing, cannot fail, and may run on
 * any number of threads. Strides count elements. */
#ifndef NXS_ISA_H
#define NXS_ISA_H

#include <stddef.h>
#include <stdint.h>

#include "base/functions.h"
#include "base/limits.h"
#include "base/types.h"
#include "kernels/attention/tiles.h"
#include "kernels/dot_products.h"

/* Maps `count` lanes of up to three arrays to `out`, which overlaps none of them. `type` is the
 * result's, for the functions that serve several. */
typedef void nxs_array_fn(void *out, const void *a, const void *b, const void *c, size_t count,
                          nxs_type type);

#define NXS_UNUSED __attribute__((unused))
#define NXS_ARRAY_FN(name)                                                                         \
  void name(void *restrict out, const void *restrict a, const void *restrict b NXS_UNUSED,         \
            const void *restrict c NXS_UNUSED, size_t count NXS_UNUSED, nxs_type type NXS_UNUSED)

/* Defines the array function `name`, which maps `x` of type `from` to `expression`. */
#define NXS_MAP_ARRAY(name, from, to, expression)                                                  \
  static NXS_ARRAY_FN(name) {                                                                      \
    for (size_t i = 0; i < count; i++) {                                                           \
      from x = ((const from *)a)[i];                                                               \
      ((to *)out)[i] = (to)(expression);                                                           \
    }                                                                                              \
  }

/* Where an interpreter op finds an operand: lane `i` is at `data + i * step`. A step of 0 repeats a
 * block. */
typedef struct {
  char *data;
  size_t step;
  /* Whether stores go past the cache. The data must then be aligned. */
  bool non_temporal;
} nxs_interpreter_operand;

/* The real signature has vector arguments, so it differs between instruction sets. */
typedef void nxs_interpreter_fn(void);

/* One op of the loop interpreter. It updates an accumulator of eight vectors, called a block, and
 * passes that to the next interpreter op in registers. */
typedef struct {
  nxs_interpreter_fn *run;
  nxs_array_fn *array;
  uint16_t operand[4];
  nxs_type type;
} nxs_interpreter_op;

/* Memory that will be needed next. A loop asks the cache for a block of each stretch per block that
 * it computes, so that the waiting hides behind its arithmetic. */
enum { NXS_MAX_PREFETCHES = 4 };
typedef struct {
  int count;
  const char *next[NXS_MAX_PREFETCHES], *end[NXS_MAX_PREFETCHES];
} nxs_prefetch;

/* An interpreter op that does the work of two, with operand 0 of each as its operands 0 and 1. */
typedef struct {
  nxs_interpreter_fn *first, *second, *both;
} nxs_interpreter_pair;

typedef struct {
  int block_bytes;
  /* Runs a chain that ends in `stop` over `count` lanes, `lanes` at a time. Every interpreter op
   * but `array` touches a whole block of its operands, even where fewer lanes remain. */
  void (*run)(const nxs_interpreter_op *chain, const nxs_interpreter_operand *operands,
              size_t count, size_t lanes, nxs_prefetch *ahead);
  nxs_interpreter_fn *load, *store, *stop;
  /* Calls the interpreter op's array function from operands 1 to 3 into operand 0, and loads
   * that. */
  nxs_interpreter_fn *array;
  /* The accumulator is the first operand, or in `flipped` the second. The others come from memory.
   * A comparison gives 0 or 1 in lanes of its operands' width. NULL where there is no such
   * interpreter op. */
  nxs_interpreter_fn *apply[NXS_FUNCTION_COUNT][NXS_COMPUTE_TYPES];
  nxs_interpreter_fn *flipped[NXS_FUNCTION_COUNT][NXS_COMPUTE_TYPES];
  /* What `apply` does to a lane, and the logarithm, as functions for a count of 1, which may write
   * over an operand. Real types only. */
  nxs_array_fn *single[NXS_FUNCTION_COUNT][NXS_COMPUTE_TYPES];
  /* Ends in an entry of NULLs. */
  const nxs_interpreter_pair *pairs;
} nxs_interpreter_kernels;

typedef struct {
  /* By source and target. A float becomes an integer of the range of `type`. A complex type only
   * meets the other one, and the type of its parts. */
  nxs_array_fn *convert[NXS_COMPUTE_TYPES][NXS_COMPUTE_TYPES];
  /* Between f32 and the bits of the 16-bit float `type`. */
  nxs_array_fn *to_half, *from_half;
  /* Cuts 32-bit lanes to the bits of the narrow `type`. */
  nxs_array_fn *wrap;
} nxs_convert_kernels;

typedef struct {
  /* Vector forms of functions that have no interpreter op. NULL for the others. */
  nxs_array_fn *of[NXS_FUNCTION_COUNT][NXS_COMPUTE_TYPES];
} nxs_array_kernels;

/* Planes go by pointer, as copying a struct that was just written waits for every earlier store. */
typedef void nxs_move_fn(const nxs_matrix_view *to, const nxs_matrix_view *from, int64_t rows,
                         int64_t columns);

/* Moves single elements between a line, with a step, and a table, at offsets. Unless they are
 * `all_here`, it skips those that are NXS_ELSEWHERE. */
typedef void nxs_pick_fn(char *line, int64_t step, char *table, const int64_t *offsets,
                         int64_t count, bool all_here);

/* An element with this offset is skipped. */
#define NXS_ELSEWHERE INT64_MIN

struct nxs_runs;

typedef struct {
  nxs_move_fn *copy[NXS_TYPE_COUNT];
  /* Between memory and lanes, which differ for narrow types. */
  nxs_move_fn *to_lanes[NXS_TYPE_COUNT];
  nxs_move_fn *from_lanes[NXS_TYPE_COUNT];
  nxs_move_fn *add[NXS_COMPUTE_TYPES];
  /* By the log of the width, and then as `add`. */
  nxs_pick_fn *gather[5], *put[5], *put_adding[NXS_COMPUTE_TYPES];
  void (*runs)(const struct nxs_runs *runs);
  /* Adds `stride` times each index to its offset, unless one is outside 0 to `last`. Says which. */
  bool (*add_indices)(int64_t *offsets, const void *indices, int64_t step, int64_t count,
                      int32_t stride, int32_t last);
  /* Copies bytes past the cache. */
  void (*copy_non_temporal)(char *to, const char *from, int64_t bytes);
  /* Must come between non-temporal stores and whatever tells another thread of them. */
  void (*store_fence)(void);
} nxs_move_kernels;

/* Reduces matrices with dense rows into accumulators of at most NXS_ACCUMULATOR_BYTES each, which
 * may be more precise than the elements. */
enum { NXS_ACCUMULATOR_BYTES = 16 };
typedef struct {
  void (*start)(void *accumulators, int64_t count);
  /* An accumulator for each row. */
  void (*rows)(void *accumulators, const nxs_matrix_view *values, int64_t rows, int64_t columns);
  /* An accumulator for each column. */
  void (*columns)(void *accumulators, const nxs_matrix_view *values, int64_t rows, int64_t columns);
  void (*finish)(const nxs_matrix_view *to, const void *accumulators, int64_t rows,
                 int64_t columns);
} nxs_reduction_kernel;

typedef struct {
  nxs_reduction_kernel by[NXS_COMBINERS][NXS_COMPUTE_TYPES];
} nxs_reduction_kernels;

/* The elements from one tile of a point to the next, and from one input channel's weights. */
enum { NXS_WINOGRAD_CHANNELS = 64 };

/* Pixels with their channels side by side. The steps count elements. */
typedef struct {
  float *data;
  int64_t row_step, column_step, rows, columns, channels;
} nxs_pixels;

/* `point` counts the elements from one of the 16 points to the next. Tiles go row by row. */
typedef struct {
  /* For one input channel. */
  void (*weights)(float *points, int64_t point, const nxs_pixels *taps);
  /* The pixels include a margin of two for the window. */
  void (*inputs)(float *points, int64_t point, const nxs_pixels *pixels);
  /* Returns whether all are finite. */
  bool (*results)(const float *points, int64_t point, const nxs_pixels *pixels, bool accumulates);
} nxs_winograd_kernels;

typedef struct {
  const char *name;
  const nxs_interpreter_kernels *interpreter;
  const nxs_convert_kernels *converts;
  const nxs_move_kernels *moves;
  const nxs_reduction_kernels *reductions;
  const nxs_plain_matmul_kernels *plain_matmul;
  const nxs_gemm_kernels *gemm;
  const nxs_reader_kernels *readers;
  const nxs_block_kernels *blocks;
  const nxs_dot_kernels *dots;
  const nxs_winograd_kernels *winograd;
  const nxs_array_kernels *arrays;
  const struct nxs_sorting_kernels *sorting;
  const struct nxs_fourier_kernels *fourier;
  const struct nxs_batched_kernels *batched;
  const struct nxs_bidiagonal_kernels *bidiagonal;
  const struct nxs_secular_kernels *secular;
  const struct nxs_bulge_kernels *bulges;
  const nxs_attention_kernels *attention;
  /* If not 0, loops of this many iterations get machine code of their own. */
  int64_t jit_threshold;
  int code_vector_bytes;
} nxs_isa;

/* The instruction sets that this CPU can run, best first. Returns NULL past the last. */
const nxs_isa *nxs_isa_at(int index);

#endif
