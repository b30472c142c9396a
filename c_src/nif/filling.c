/* Makes a buffer from pieces that arrive one by one. */
#include <string.h>

#include "nif/buffers.h"
#include "nif/growth.h"

NXS_NIF(nxs_nif_blank) {
  ErlNifUInt64 bytes;
  if (!enif_get_uint64(env, argv[0], &bytes)) return enif_make_badarg(env);
  nxs_check_growth(env);
  nxs_buffer *buffer = nxs_buffer_create(bytes);
  return buffer ? nxs_ok_buffer_term(env, buffer) : nxs_error_term(env, NXS_NO_MEMORY, NULL);
}

/* Returns false unless the spans lie within `to` and take all of `from`. */
static bool write_spans(ErlNifEnv *env, nxs_buffer *to, ErlNifBinary from, ERL_NIF_TERM spans) {
  size_t done = 0;
  for (ERL_NIF_TERM head; enif_get_list_cell(env, spans, &head, &spans);) {
    const ERL_NIF_TERM *span;
    int arity;
    ErlNifUInt64 at, length;
    if (!enif_get_tuple(env, head, &arity, &span) || arity != 2 ||
        !enif_get_uint64(env, span[0], &at) || !enif_get_uint64(env, span[1], &length) ||
        at > to->bytes || length > to->bytes - at || length > from.size - done)
      return false;
    memcpy(to->data + at, from.data + done, length);
    done += length;
  }
  return done == from.size;
}

NXS_NIF(nxs_nif_write) {
  ErlNifBinary from;
  if (!enif_inspect_binary(env, argv[1], &from)) return enif_make_badarg(env);
  nxs_buffer *to = nxs_retain_term(env, argv[0]);
  bool written = to && !to->return_to && !to->form.encoding && write_spans(env, to, from, argv[2]);
  nxs_buffer_release(to);
  /* A MiB takes about a time slice, with its page faults. */
  enif_consume_timeslice(env, 1 + (int)nxs_min((int64_t)(from.size / 10000), 99));
  return written ? nxs_atoms.ok : enif_make_badarg(env);
}
