/* A lease stands for data on other nodes. It tells its owner, once, when it is ended or collected.
 */
#include <stdatomic.h>

#include "nif/table.h"

typedef struct {
  ErlNifPid owner;
  ErlNifUInt64 number;
  atomic_bool held;
} lease;

static ErlNifResourceType *lease_type;

static bool end(ErlNifEnv *env, lease *l) {
  if (!atomic_exchange(&l->held, false)) return false;
  ErlNifEnv *own = enif_alloc_env();
  ERL_NIF_TERM message =
      enif_make_tuple2(own, enif_make_atom(own, "lease_ended"), enif_make_uint64(own, l->number));
  enif_send(env, &l->owner, own, message);
  enif_free_env(own);
  return true;
}

static void destroy(ErlNifEnv *env, void *object) {
  end(env, object);
}

bool nxs_load_leases(ErlNifEnv *env) {
  lease_type = nxs_open_resource(env, "lease", (ErlNifResourceTypeInit){.dtor = destroy});
  return lease_type != NULL;
}

NXS_NIF(nxs_nif_lease) {
  ErlNifPid owner;
  ErlNifUInt64 number;
  if (!enif_get_local_pid(env, argv[0], &owner) || !enif_get_uint64(env, argv[1], &number))
    return enif_make_badarg(env);
  lease *l = enif_alloc_resource(lease_type, sizeof *l);
  l->owner = owner;
  l->number = number;
  atomic_init(&l->held, true);
  ERL_NIF_TERM term = enif_make_resource(env, l);
  enif_release_resource(l);
  return term;
}

NXS_NIF(nxs_nif_lease_held) {
  if (!enif_is_ref(env, argv[0])) return enif_make_badarg(env);
  lease *l = nxs_get_resource(env, argv[0], lease_type);
  return enif_make_atom(env, l && atomic_load(&l->held) ? "true" : "false");
}

NXS_NIF(nxs_nif_end_lease) {
  if (!enif_is_ref(env, argv[0])) return enif_make_badarg(env);
  lease *l = nxs_get_resource(env, argv[0], lease_type);
  return l && end(env, l) ? nxs_atoms.ok : enif_make_atom(env, "already_deallocated");
}
