/* The kernels that multiply several narrow numbers in each 32-bit lane. Some CPUs have an
 * instruction for that beyond those of their instruction set. */
#ifndef NXS_DOT_PRODUCTS_H
#define NXS_DOT_PRODUCTS_H

#include "kernels/form.h"
#include "kernels/microkernels.h"

/* As many activations as a block of weights is deep, rounded to multiples of `scale`. */
typedef struct {
  int8_t code[NXS_BLOCK_SIDE];
  float scale;
  /* Takes out of a sum what the weights' codes add by starting at 0. */
  int32_t correction;
} nxs_rounded;

/* A few rows of activations times panels of quantized weights. */
typedef struct {
  int rows;
  /* Block by block, with an entry for each row. */
  const nxs_rounded *a;
  const char *b;
  int64_t blocks, panels, panel_bytes;
  /* If not 0, it fetches b so many bytes ahead. */
  int64_t lead;
  char *c[NXS_MICROKERNEL_ROWS];
  bool accumulates;
} nxs_quantized_args;

typedef struct {
  /* Weights are a square of f32s, row by row. None is rounded beyond the `largest` magnitude.
   * Returns whether they are all finite. */
  bool (*quantize)(char *block, const float *weights, int bits, float largest);
  /* Fills only the rows from `first` to before `end`. */
  void (*dequantize)(float *weights, const char *block, int first, int end, int bits);
  /* Gives one column, densely. */
  void (*dequantize_column)(float *weights, const char *block, int64_t column, int bits);
  /* Fills every `step`th entry. What is not finite gets a NaN scale. */
  void (*round)(nxs_rounded *to, int64_t step, const char *activations, int64_t blocks,
                bool limits_pairs);
} nxs_block_kernels;

typedef struct nxs_dot_kernels {
  const char *name;
  void (*quantized_4)(const nxs_quantized_args *args);
  void (*quantized_8)(const nxs_quantized_args *args);
  /* Whether those add two products in 16 bits. Two activations may then add up to 128. */
  bool limits_pairs;
  /* Microkernels whose lanes hold two elements of 16 bits. NULL where that gains nothing. */
  nxs_microkernel_fn *integer_pairs, *bf16_pairs;
  /* The same for four bytes, by whether those of b are signed. Those of a are the other kind. */
  nxs_microkernel_fn *signed_quads, *unsigned_quads;
  /* The same kernels without the last extension, or NULL. */
  const struct nxs_dot_kernels *plainer;
} nxs_dot_kernels;

#endif
