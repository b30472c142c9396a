#include "nif/terms.h"

#include <string.h>

nxs_atom_table nxs_atoms;

void nxs_load_atoms(ErlNifEnv *env) {
  nxs_atoms =
      (nxs_atom_table){enif_make_atom(env, "ok"),      enif_make_atom(env, "error"),
                       enif_make_atom(env, "started"), enif_make_atom(env, "call"),
                       enif_make_atom(env, "timed"),   enif_make_atom(env, "grown"),
                       enif_make_atom(env, "late"),    enif_make_atom(env, "flush_subnormals")};
}

ERL_NIF_TERM nxs_string_term(ErlNifEnv *env, const char *text, size_t length) {
  ERL_NIF_TERM term;
  memcpy(enif_make_new_binary(env, length, &term), text, length);
  return term;
}

ERL_NIF_TERM nxs_c_string_term(ErlNifEnv *env, const char *text) {
  return nxs_string_term(env, text, strlen(text));
}

ERL_NIF_TERM nxs_error_term(ErlNifEnv *env, nxs_status status, const nxs_error *error) {
  const char *name = status == NXS_NO_MEMORY   ? "out_of_memory"
                     : status == NXS_NO_THREAD ? "no_thread"
                     : status == NXS_GONE      ? "deallocated"
                                               : "cancelled";
  return enif_make_tuple2(env, nxs_atoms.error,
                          status == NXS_INVALID && error ? nxs_c_string_term(env, error->text)
                                                         : enif_make_atom(env, name));
}

ErlNifResourceType *nxs_open_resource(ErlNifEnv *env, const char *name,
                                      ErlNifResourceTypeInit callbacks) {
  return enif_open_resource_type_x(env, name, &callbacks, ERL_NIF_RT_CREATE | ERL_NIF_RT_TAKEOVER,
                                   NULL);
}
