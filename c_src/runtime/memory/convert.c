#include "runtime/memory/convert.h"

#include <string.h>

#include "kernels/weights/encode.h"
#include "runtime/pinning.h"

nxs_status nxs_buffer_encode(const nxs_buffer *plain, const nxs_form *form, nxs_buffer **out) {
  nxs_buffer *buffer = nxs_buffer_create((size_t)nxs_form_bytes(form));
  *out = NULL;
  if (!buffer) return NXS_NO_MEMORY;
  buffer->form = *form;
  nxs_touch_from_devices(buffer->data, buffer->bytes);
  if (nxs_encode(nxs_isa_at(0), form, buffer->data, plain->data)) {
    *out = buffer;
    return NXS_OK;
  }
  nxs_buffer_release(buffer);
  return NXS_INVALID;
}

nxs_status nxs_buffer_decode(const nxs_buffer *encoded, size_t bytes, nxs_buffer **out) {
  const nxs_form *form = &encoded->form;
  int64_t columns = nxs_plain_columns(form), row_bytes = columns * nxs_width(form->type);
  int64_t all = nxs_plain_bytes(form);
  int64_t rows = nxs_ceil_div(bytes < (size_t)all ? (int64_t)bytes : all, row_bytes);
  *out = nxs_buffer_create((size_t)(rows * row_bytes));
  if (!*out) return NXS_NO_MEMORY;
  nxs_cell end = form->transposed ? (nxs_cell){columns, rows} : (nxs_cell){rows, columns};
  nxs_matrix_view to = {(*out)->data, form->transposed ? 1 : columns,
                        form->transposed ? columns : 1};
  nxs_decode(nxs_isa_at(0), form, encoded->data, (nxs_cell){0}, end, to, form->type);
  return NXS_OK;
}

nxs_status nxs_buffer_copy(const nxs_buffer *plain, nxs_buffer **out) {
  *out = nxs_buffer_create(plain->bytes);
  if (!*out) return NXS_NO_MEMORY;
  nxs_touch_from_devices((*out)->data, plain->bytes);
  memcpy((*out)->data, plain->data, plain->bytes);
  return NXS_OK;
}
