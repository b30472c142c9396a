#include "kernels/weights/encode.h"

#include <float.h>
#include <string.h>

#include "kernels/elements.h"

enum { SIDE = NXS_BLOCK_SIDE, SQUARE = SIDE * SIDE };

static nxs_matrix_view moved(nxs_matrix_view view, int64_t rows, int64_t columns, nxs_type type) {
  view.data += (rows * view.row + columns * view.column) * nxs_width(type);
  return view;
}

static bool quantize_block(const nxs_isa *isa, const nxs_form *form, char *to,
                           const nxs_matrix_view *from, int64_t rows, int64_t columns) {
  _Alignas(NXS_ALIGNMENT) float stored[SQUARE] = {0}, widened[SQUARE];
  isa->moves->to_lanes[form->type](&(nxs_matrix_view){(char *)stored, SIDE, 1}, from, rows,
                                   columns);
  if (form->type != NXS_F32)
    isa->converts->from_half(widened, stored, NULL, NULL, SQUARE, form->type);
  float largest = form->type == NXS_F16 ? 65504 : form->type == NXS_BF16 ? 0x1.FEp127F : FLT_MAX;
  return isa->blocks->quantize(to, form->type == NXS_F32 ? stored : widened, form->bits, largest);
}

/* Strips of the matrix go in the order in which they lie. */
bool nxs_encode(const nxs_isa *isa, const nxs_form *form, char *to, const char *plain) {
  nxs_matrix_view whole = {(char *)plain, form->transposed ? 1 : form->width,
                           form->transposed ? form->depth : 1};
  int64_t panels = nxs_ceil_div(form->width, form->panel), strips = nxs_ceil_div(form->depth, SIDE);
  int64_t filled = form->width / form->panel * nxs_panel_bytes(form);
  memset(to + filled, 0, (size_t)(nxs_form_bytes(form) - filled));

  for (int64_t i = 0; i < panels * strips; i++) {
    nxs_cell at = {SIDE * (form->transposed ? i % strips : i / panels),
                   form->panel * (form->transposed ? i / strips : i % panels)};
    int64_t rows = nxs_min(SIDE, form->depth - at.k);
    int64_t columns = nxs_min(form->panel, form->width - at.n);
    nxs_matrix_view from = moved(whole, at.k, at.n, form->type);
    nxs_matrix_view part = {to + nxs_form_offset(form, at), form->panel, 1};
    if (form->encoding == NXS_PACKED) {
      isa->moves->copy[form->type](&part, &from, rows, columns);
    } else if (!quantize_block(isa, form, part.data, &from, rows, columns)) {
      return false;
    }
  }
  return true;
}

/* Gives a view of some of a block's weights, in lanes that hold `type`. */
static nxs_matrix_view dequantize(const nxs_isa *isa, const nxs_form *form, const char *block,
                                  nxs_cell first, nxs_cell size, nxs_type type, float *space) {
  int top = (int)(first.k % SIDE);
  int64_t row = size.n == 1 ? 1 : SIDE;
  float *weights = space + top * row, *narrowed = space + SQUARE;
  if (size.n == 1) {
    isa->blocks->dequantize_column(space, block, first.n % SIDE, form->bits);
  } else {
    isa->blocks->dequantize(space, block, top, top + (int)size.k, form->bits);
  }
  if (type != NXS_F32)
    isa->converts->to_half(narrowed, weights, NULL, NULL, (size_t)(size.k * row), type);
  return (nxs_matrix_view){(char *)((type == NXS_F32 ? weights : narrowed) + first.n % row), row,
                           1};
}

void nxs_decode(const nxs_isa *isa, const nxs_form *form, const char *from, nxs_cell first,
                nxs_cell end, nxs_matrix_view to, nxs_type type) {
  _Alignas(NXS_ALIGNMENT) float space[2 * SQUARE];
  bool quantized = form->encoding == NXS_QUANTIZED;
  nxs_move_fn *move = (quantized ? isa->moves->from_lanes : isa->moves->copy)[type];
  for (nxs_cell at = first, size; at.n < end.n; at.n += size.n) {
    size.n = nxs_min(end.n - at.n, form->panel - at.n % form->panel);
    for (at.k = first.k; at.k < end.k; at.k += size.k) {
      size.k = nxs_min(end.k - at.k, SIDE - at.k % SIDE);
      nxs_matrix_view part = {(char *)from + nxs_form_offset(form, at), form->panel, 1};
      nxs_matrix_view target = moved(to, at.k - first.k, at.n - first.n, type);
      if (quantized) part = dequantize(isa, form, part.data, at, size, type, space);
      if (to.row == 1) {
        move(&(nxs_matrix_view){target.data, to.column, 1},
             &(nxs_matrix_view){part.data, 1, part.row}, size.n, size.k);
      } else {
        move(&target, &part, size.k, size.n);
      }
    }
  }
}
