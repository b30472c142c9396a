/* Handles to the buffers that hold tensors. */
#ifndef NXS_NIF_BUFFERS_H
#define NXS_NIF_BUFFERS_H

#include "nif/table.h"
#include "runtime/memory/tensor.h"

/* Makes a handle that has a reference of its own. */
ERL_NIF_TERM nxs_buffer_term(ErlNifEnv *env, nxs_buffer *buffer);

/* `{:ok, handle}`. Consumes a reference to `buffer`. */
ERL_NIF_TERM nxs_ok_buffer_term(ErlNifEnv *env, nxs_buffer *buffer);

/* Borrows it for as long as the term lives. NULL if that is not a handle or has been deallocated.
 */
nxs_tensor *nxs_get_tensor(ErlNifEnv *env, ERL_NIF_TERM term);

/* Returns a new reference to its buffer, in any form, or NULL in the same cases. */
nxs_buffer *nxs_retain_term(ErlNifEnv *env, ERL_NIF_TERM term);

/* Returns whether the handle held its tensor. */
bool nxs_empty_term(ErlNifEnv *env, ERL_NIF_TERM term);

/* Undoes that. `buffer` has the tensor's elements. */
void nxs_refill_term(ErlNifEnv *env, ERL_NIF_TERM term, nxs_buffer *buffer);

/* From five terms: the type, rows, columns, summed dimension and bits. */
bool nxs_get_quantized_form(ErlNifEnv *env, const ERL_NIF_TERM *argv, nxs_form *form);

/* The blocks of a quantized form without its spare row, as checkpoints hold them. */
static inline int64_t nxs_panels_bytes(const nxs_form *form) {
  return nxs_ceil_div(form->width, form->panel) * nxs_panel_bytes(form);
}

#endif
