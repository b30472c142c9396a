/* Loads and unloads the library. */
#include "nif/table.h"
#include "runtime/background.h"
#include "runtime/devices.h"
#include "runtime/memory/pool.h"

/* Reloading the module finds this library already mapped, so its versions share the devices. */
static atomic_int loaded_versions;

static void stop_threads(void) {
  nxs_devices_stop();
  nxs_background_stop();
  nxs_pool_trim(0);
}

NXS_NIF(nxs_nif_stop) {
  stop_threads();
  return nxs_atoms.ok;
}

static int load(ErlNifEnv *env, void **state NXS_UNUSED, ERL_NIF_TERM info NXS_UNUSED) {
  nxs_load_atoms(env);
  if (!nxs_load_buffers(env) || !nxs_load_leases(env) || !nxs_load_programs(env) ||
      !nxs_load_runs(env))
    return 1;
  atomic_fetch_add(&loaded_versions, 1);
  return 0;
}

static int upgrade(ErlNifEnv *env, void **state, void **old_state NXS_UNUSED, ERL_NIF_TERM info) {
  return load(env, state, info);
}

static void unload(ErlNifEnv *env NXS_UNUSED, void *state NXS_UNUSED) {
  if (atomic_fetch_sub(&loaded_versions, 1) == 1) stop_threads();
}

#define ENTRY(name, arity, function, flags) {name, arity, function, flags},
static ErlNifFunc functions[] = {NXS_NIFS(ENTRY)};

ERL_NIF_INIT(Elixir.NxShard.Runtime.NIF, functions, load, NULL, upgrade, unload)
