/* Loading, and the NIFs that only report. */
#include "nif/nif.h"

#include <string.h>

#include "kernels/blas.h"
#include "runtime/devices.h"
#include "runtime/janitor.h"
#include "runtime/pool.h"

nxs_atom_table nxs_atoms;

/* Reloading the module finds this library already mapped, so its versions share the devices. */
static atomic_int loaded_versions;

ERL_NIF_TERM nxs_string_term(ErlNifEnv *env, const char *text, size_t length) {
  ERL_NIF_TERM term;
  memcpy(enif_make_new_binary(env, length, &term), text, length);
  return term;
}

static ERL_NIF_TERM c_string_term(ErlNifEnv *env, const char *text) {
  return nxs_string_term(env, text, strlen(text));
}

ERL_NIF_TERM nxs_error_term(ErlNifEnv *env, nxs_status status, const nxs_error *error) {
  const char *name = status == NXS_NO_MEMORY   ? "out_of_memory"
                     : status == NXS_NO_THREAD ? "no_thread"
                     : status == NXS_GONE      ? "deallocated"
                                               : "cancelled";
  return enif_make_tuple2(env, nxs_atoms.error,
                          status == NXS_INVALID && error ? c_string_term(env, error->text)
                                                         : enif_make_atom(env, name));
}

ErlNifResourceType *nxs_open_resource(ErlNifEnv *env, const char *name,
                                      ErlNifResourceTypeInit callbacks) {
  return enif_open_resource_type_x(env, name, &callbacks, ERL_NIF_RT_CREATE | ERL_NIF_RT_TAKEOVER,
                                   NULL);
}

static NXS_NIF(instruction_sets) {
  int count = 0;
  while (nxs_isa_at(count))
    count++;
  ERL_NIF_TERM list = enif_make_list(env, 0);
  while (count--)
    list = enif_make_list_cell(env, c_string_term(env, nxs_isa_at(count)->name), list);
  return list;
}

static NXS_NIF(blas) {
  const nxs_openblas *library = nxs_blas();
  if (!library->found)
    return enif_make_tuple2(env, nxs_atoms.error, c_string_term(env, library->refusal));
  return enif_make_tuple3(env, nxs_atoms.ok, c_string_term(env, library->build),
                          c_string_term(env, library->kernel));
}

static NXS_NIF(devices) {
  ERL_NIF_TERM list = enif_make_list(env, 0);
  for (int id = NXS_MAX_DEVICES - 1; id >= 0; id--) {
    nxs_device_usage usage = nxs_devices_usage(id);
    ERL_NIF_TERM entry =
        enif_make_tuple3(env, enif_make_int(env, id), enif_make_uint64(env, usage.runs),
                         enif_make_uint64(env, usage.busy_ns / 1000));
    list = enif_make_list_cell(env, entry, list);
  }
  return list;
}

static void stop_threads(void) {
  nxs_devices_stop();
  nxs_janitor_stop();
  nxs_pool_trim(0);
}

static NXS_NIF(stop) {
  stop_threads();
  return nxs_atoms.ok;
}

static int load(ErlNifEnv *env, void **state NXS_UNUSED, ERL_NIF_TERM info NXS_UNUSED) {
  nxs_atoms = (nxs_atom_table){enif_make_atom(env, "ok"),      enif_make_atom(env, "error"),
                               enif_make_atom(env, "started"), enif_make_atom(env, "call"),
                               enif_make_atom(env, "timed"),   enif_make_atom(env, "grown"),
                               enif_make_atom(env, "late")};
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

static ErlNifFunc functions[] = {
    {"instruction_sets", 0, instruction_sets, 0},
    {"blas", 0, blas, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"devices", 0, devices, 0},
    {"stop", 0, stop, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"memory", 0, nxs_nif_memory, 0},
    {"physical_memory", 0, nxs_nif_physical_memory, 0},
    {"held_bytes", 1, nxs_nif_held_bytes, 0},
    {"watch", 1, nxs_nif_watch, 0},
    {"from_binary", 2, nxs_nif_from_binary, 0},
    {"to_binary", 1, nxs_nif_to_binary, 0},
    {"rearrange", 3, nxs_nif_rearrange, 0},
    {"address", 1, nxs_nif_address, 0},
    {"from_address", 2, nxs_nif_from_address, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"share", 1, nxs_nif_share, 0},
    {"deallocate", 1, nxs_nif_deallocate, 0},
    {"lease", 2, nxs_nif_lease, 0},
    {"lease_held?", 1, nxs_nif_lease_held, 0},
    {"end_lease", 1, nxs_nif_end_lease, 0},
    {"compile", 3, nxs_nif_compile, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"describe", 1, nxs_nif_describe, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"run_bytes", 1, nxs_nif_run_bytes, 0},
    {"run", 4, nxs_nif_run, 0},
    {"run", 5, nxs_nif_run, 0},
    {"answer", 2, nxs_nif_answer, 0},
    {"cancel", 1, nxs_nif_cancel, 0},
    {"cancel_after", 2, nxs_nif_cancel_after, 0},
};

ERL_NIF_INIT(Elixir.NxShard.Runtime.NIF, functions, load, NULL, upgrade, unload)
