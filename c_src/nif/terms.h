/* What every NIF needs. */
#ifndef NXS_NIF_TERMS_H
#define NXS_NIF_TERMS_H

#include <erl_nif.h>

#include "base/status.h"
#include "kernels/isa.h"

#define NXS_NIF(name)                                                                              \
  ERL_NIF_TERM name(ErlNifEnv *env NXS_UNUSED, int argc NXS_UNUSED,                                \
                    const ERL_NIF_TERM argv[] NXS_UNUSED)

typedef struct {
  ERL_NIF_TERM ok, error, started, call, timed, grown, late, flush_subnormals;
} nxs_atom_table;

extern nxs_atom_table nxs_atoms;

void nxs_load_atoms(ErlNifEnv *env);

/* Returns `{:error, reason}`, with a message for NXS_INVALID and an atom otherwise. */
ERL_NIF_TERM nxs_error_term(ErlNifEnv *env, nxs_status status, const nxs_error *error);

ERL_NIF_TERM nxs_string_term(ErlNifEnv *env, const char *text, size_t length);
ERL_NIF_TERM nxs_c_string_term(ErlNifEnv *env, const char *text);

static inline ERL_NIF_TERM nxs_ok_term(ErlNifEnv *env, ERL_NIF_TERM value) {
  return enif_make_tuple2(env, nxs_atoms.ok, value);
}

static inline bool nxs_may_take_long(void) {
  return enif_thread_type() != ERL_NIF_THR_NORMAL_SCHEDULER;
}

/* Calls the NIF again with the same arguments, on a dirty scheduler for CPU or IO. */
#define NXS_START_OVER(kind, name)                                                                 \
  enif_schedule_nif(env, #name, ERL_NIF_DIRTY_JOB_##kind##_BOUND, nxs_nif_##name, argc, argv)

/* Returns NULL if `term` is not a resource of that type. */
static inline void *nxs_get_resource(ErlNifEnv *env, ERL_NIF_TERM term, ErlNifResourceType *type) {
  void *object;
  return enif_get_resource(env, term, type, &object) ? object : NULL;
}

/* Opens a resource type, or takes it over from the module's previous version. */
ErlNifResourceType *nxs_open_resource(ErlNifEnv *env, const char *name,
                                      ErlNifResourceTypeInit callbacks);

#endif
