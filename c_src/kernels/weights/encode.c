#include "kernels/weights/encode.h"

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
  return isa->blocks->quantize(to, form->type == NXS_F32 ? stored : widened, form->bits);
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

void nxs_decode(const nxs_isa *isa, const nxs_form *form, const char *from, nxs_cell first,
                nxs_cell end, nxs_matrix_view to, nxs_type type) {
  _Alignas(NXS_ALIGNMENT) float weights[SQUARE], narrowed[SQUARE];
  for (int64_t n = first.n, columns; n < end.n; n += columns) {
    columns = nxs_min(end.n - n, form->panel - n % form->panel);
    for (int64_t k = first.k, rows; k < end.k; k += rows) {
      rows = nxs_min(end.k - k, SIDE - k % SIDE);
      nxs_matrix_view part = {(char *)from + nxs_form_offset(form, (nxs_cell){k, n}), form->panel,
                              1};
      nxs_move_fn *move = isa->moves->copy[type];
      if (form->encoding == NXS_QUANTIZED) {
        isa->blocks->dequantize(weights, part.data, form->bits);
        if (type != NXS_F32) isa->converts->to_half(narrowed, weights, NULL, NULL, SQUARE, type);
        part.data = (char *)((type == NXS_F32 ? weights : narrowed) + k % SIDE * SIDE + n % SIDE);
        move = isa->moves->from_lanes[type];
      }
      nxs_matrix_view target = moved(to, k - first.k, n - first.n, type);
      if (to.row == 1) {
        target = (nxs_matrix_view){target.data, target.column, 1};
        move(&target, &(nxs_matrix_view){part.data, 1, part.row}, columns, rows);
      } else {
        move(&target, &part, rows, columns);
      }
    }
  }
}
