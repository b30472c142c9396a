/* Loading, and the table of NIFs. */
#include "nif/buffers.h"
#include "nif/bytes.h"
#include "nif/files.h"
#include "nif/filling.h"
#include "nif/growth.h"
#include "nif/leases.h"
#include "nif/programs.h"
#include "nif/reports.h"
#include "nif/runs.h"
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

static NXS_NIF(stop) {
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

static ErlNifFunc functions[] = {
    {"instruction_sets", 0, nxs_nif_instruction_sets, 0},
    {"blas", 0, nxs_nif_blas, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"devices", 0, nxs_nif_devices, 0},
    {"stop", 0, stop, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"pin_devices", 1, nxs_nif_pin_devices, 0},
    {"memory", 0, nxs_nif_memory, 0},
    {"physical_memory", 0, nxs_nif_physical_memory, 0},
    {"held_bytes", 1, nxs_nif_held_bytes, 0},
    {"watch", 1, nxs_nif_watch, 0},
    {"blank", 1, nxs_nif_blank, 0},
    {"write", 3, nxs_nif_write, 0},
    {"from_binary", 2, nxs_nif_from_binary, 0},
    {"to_binary", 1, nxs_nif_to_binary, 0},
    {"to_binary", 2, nxs_nif_to_binary, 0},
    {"quantize", 6, nxs_nif_quantize, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"blocks", 1, nxs_nif_blocks, 0},
    {"checksum", 1, nxs_nif_checksum, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"read_files", 3, nxs_nif_read_files, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"pin", 1, nxs_nif_pin, 0},
    {"rearrange", 3, nxs_nif_rearrange, 0},
    {"rearrange_dirty", 3, nxs_nif_rearrange, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"starts_on_byte?", 1, nxs_nif_starts_on_byte, 0},
    {"address", 1, nxs_nif_address, 0},
    {"from_address", 2, nxs_nif_from_address, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"share", 1, nxs_nif_share, 0},
    {"deallocate", 1, nxs_nif_deallocate, 0},
    {"lease", 2, nxs_nif_lease, 0},
    {"lease_held?", 1, nxs_nif_lease_held, 0},
    {"end_lease", 1, nxs_nif_end_lease, 0},
    {"compile", 3, nxs_nif_compile, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"describe", 1, nxs_nif_describe, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"steps", 1, nxs_nif_steps, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"run_bytes", 2, nxs_nif_run_bytes, 0},
    {"run", 4, nxs_nif_run, 0},
    {"run", 5, nxs_nif_run, 0},
    {"answer", 2, nxs_nif_answer, 0},
    {"cancel", 1, nxs_nif_cancel, 0},
    {"cancel_after", 2, nxs_nif_cancel_after, 0},
};

ERL_NIF_INIT(Elixir.NxShard.Runtime.NIF, functions, load, NULL, upgrade, unload)
