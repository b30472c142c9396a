/* What the NIF files share. NxShard.Runtime.NIF documents the functions from the Elixir side. */
#ifndef NXS_NIF_H
#define NXS_NIF_H

#include <erl_nif.h>

#include "runtime/run.h"

#define NXS_NIF(name)                                                                              \
  ERL_NIF_TERM name(ErlNifEnv *env NXS_UNUSED, int argc NXS_UNUSED,                                \
                    const ERL_NIF_TERM argv[] NXS_UNUSED)

typedef struct {
  ERL_NIF_TERM ok, error, started, call, timed, grown, late;
} nxs_atom_table;

extern nxs_atom_table nxs_atoms;

/* Returns `{:error, reason}`, with a message for NXS_INVALID and an atom otherwise. */
ERL_NIF_TERM nxs_error_term(ErlNifEnv *env, nxs_status status, const nxs_error *error);

ERL_NIF_TERM nxs_string_term(ErlNifEnv *env, const char *text, size_t length);

static inline ERL_NIF_TERM nxs_ok_term(ErlNifEnv *env, ERL_NIF_TERM value) {
  return enif_make_tuple2(env, nxs_atoms.ok, value);
}

/* Opens a resource type, or takes it over from the module's previous version. */
ErlNifResourceType *nxs_open_resource(ErlNifEnv *env, const char *name,
                                      ErlNifResourceTypeInit callbacks);

bool nxs_load_buffers(ErlNifEnv *env);
bool nxs_load_leases(ErlNifEnv *env);
bool nxs_load_programs(ErlNifEnv *env);
bool nxs_load_runs(ErlNifEnv *env);

typedef struct {
  nxs_executable *executable;
  /* Whether starting a run takes too long for a normal scheduler. */
  bool starts_slowly;
  /* Its share of the live bytes. */
  size_t counted_bytes;
  struct nxs_disposal *disposal;
} nxs_compiled;

/* Returns NULL if `term` is not a program. */
nxs_compiled *nxs_get_program(ErlNifEnv *env, ERL_NIF_TERM term);

/* Tells the watching process if the live bytes have grown by its margin. Call before adding some.
 */
void nxs_check_growth(ErlNifEnv *env);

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
NXS_NIF(nxs_nif_rearrange);
NXS_NIF(nxs_nif_share);
NXS_NIF(nxs_nif_deallocate);
NXS_NIF(nxs_nif_lease);
NXS_NIF(nxs_nif_lease_held);
NXS_NIF(nxs_nif_end_lease);
NXS_NIF(nxs_nif_compile);
NXS_NIF(nxs_nif_describe);
NXS_NIF(nxs_nif_run_bytes);
NXS_NIF(nxs_nif_run);
NXS_NIF(nxs_nif_answer);
NXS_NIF(nxs_nif_cancel);
NXS_NIF(nxs_nif_cancel_after);
NXS_NIF(nxs_nif_watch);
NXS_NIF(nxs_nif_memory);
NXS_NIF(nxs_nif_physical_memory);
NXS_NIF(nxs_nif_held_bytes);

#endif
