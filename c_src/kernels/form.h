/* The ways in which a matrix of weights may be stored, other than row by row. Programs see the same
 * elements in each. A form has the orientation of a matmul's b: `depth` is the summed dimension. */
#ifndef NXS_FORM_H
#define NXS_FORM_H

#include <stdint.h>

#include "base/limits.h"
#include "base/types.h"

typedef enum {
  NXS_PLAIN,
  /* Panels of `panel` columns, one after another, each of them row by row. */
  NXS_PACKED,
  /* Panels of blocks, one after another, each of them from the top. */
  NXS_QUANTIZED,
} nxs_encoding;

/* A block is a square of weights. It starts with a bf16 scale for each column. Rows of 32-bit words
 * follow, a word for each column. With 8 bits, byte j of row i is weight 4i + j. With 4 bits that
 * is its low half, and the high half is weight 16 + 4i + j, and each picks one of 16 codes. A
 * weight is its scale times its code's distance from NXS_ZERO_CODE. */
enum { NXS_ZERO_CODE = 128 };
enum { NXS_BLOCK_SIDE = 32, NXS_BLOCK_SCALE_BYTES = 2 * NXS_BLOCK_SIDE };

typedef struct {
  nxs_encoding encoding;
  nxs_type type;
  int64_t depth, width;
  /* Whether the plain matrix is `width` by `depth`. */
  bool transposed;
  int64_t panel;
  /* Of a quantized weight. */
  int bits;
} nxs_form;

static inline int64_t nxs_block_bytes(int bits) {
  return NXS_BLOCK_SCALE_BYTES + NXS_BLOCK_SIDE * NXS_BLOCK_SIDE / 8 * (int64_t)bits;
}

static inline int64_t nxs_panel_bytes(const nxs_form *form) {
  return form->encoding == NXS_PACKED
             ? form->depth * form->panel * nxs_width(form->type)
             : nxs_ceil_div(form->depth, NXS_BLOCK_SIDE) * nxs_block_bytes(form->bits);
}

/* The spare row lets a kernel that starts inside a panel read whole vectors. */
static inline int64_t nxs_form_bytes(const nxs_form *form) {
  return nxs_ceil_div(form->width, form->panel) * nxs_panel_bytes(form) +
         form->panel * nxs_width(form->type);
}

static inline int64_t nxs_plain_columns(const nxs_form *form) {
  return form->transposed ? form->depth : form->width;
}

static inline int64_t nxs_plain_bytes(const nxs_form *form) {
  return form->depth * form->width * nxs_width(form->type);
}

typedef struct {
  int64_t k, n;
} nxs_cell;

/* Where the element lies that the plain matrix has at `offset`. */
static inline nxs_cell nxs_cell_at(const nxs_form *form, int64_t offset) {
  int64_t row = offset / nxs_plain_columns(form), column = offset % nxs_plain_columns(form);
  return form->transposed ? (nxs_cell){column, row} : (nxs_cell){row, column};
}

/* The offset in bytes of a packed element, or of the block that a quantized one is in. */
static inline int64_t nxs_form_offset(const nxs_form *form, nxs_cell cell) {
  int64_t within = form->encoding == NXS_PACKED
                       ? (cell.k * form->panel + cell.n % form->panel) * nxs_width(form->type)
                       : cell.k / NXS_BLOCK_SIDE * nxs_block_bytes(form->bits);
  return cell.n / form->panel * nxs_panel_bytes(form) + within;
}

#endif
