/* Handles to the buffers that hold tensors. */
#ifndef NXS_NIF_BUFFERS_H
#define NXS_NIF_BUFFERS_H

#include "nif/terms.h"
#include "runtime/memory/buffer.h"

bool nxs_load_buffers(ErlNifEnv *env);

/* Makes a handle that has a reference of its own. */
ERL_NIF_TERM nxs_buffer_term(ErlNifEnv *env, nxs_buffer *buffer);

/* Returns a new reference, or NULL if `term` is not a handle or has been deallocated. */
nxs_buffer *nxs_retain_term(ErlNifEnv *env, ERL_NIF_TERM term);

/* Empties a handle, or with a buffer, makes it a reference to that. Returns whether it held one. */
bool nxs_replace_term(ErlNifEnv *env, ERL_NIF_TERM term, nxs_buffer *buffer);

NXS_NIF(nxs_nif_from_binary);
NXS_NIF(nxs_nif_address);
NXS_NIF(nxs_nif_from_address);
NXS_NIF(nxs_nif_to_binary);
NXS_NIF(nxs_nif_share);
NXS_NIF(nxs_nif_deallocate);

#endif
