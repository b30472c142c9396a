/* The NIFs that only report. */
#include <unistd.h>

#include "kernels/blas/blas.h"
#include "nif/buffers.h"
#include "nif/programs.h"
#include "runtime/devices.h"
#include "runtime/memory/pool.h"

NXS_NIF(nxs_nif_instruction_sets) {
  int count = 0;
  while (nxs_isa_at(count))
    count++;
  ERL_NIF_TERM list = enif_make_list(env, 0);
  while (count--)
    list = enif_make_list_cell(env, nxs_c_string_term(env, nxs_isa_at(count)->name), list);
  return list;
}

NXS_NIF(nxs_nif_blas) {
  const nxs_openblas *library = nxs_blas();
  if (!library->found)
    return enif_make_tuple2(env, nxs_atoms.error, nxs_c_string_term(env, library->refusal));
  return enif_make_tuple3(env, nxs_atoms.ok, nxs_c_string_term(env, library->build),
                          nxs_c_string_term(env, library->kernel));
}

NXS_NIF(nxs_nif_devices) {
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

NXS_NIF(nxs_nif_memory) {
  nxs_memory usage = nxs_pool_usage();
  return enif_make_tuple3(env, enif_make_uint64(env, usage.live),
                          enif_make_uint64(env, usage.pooled), enif_make_uint64(env, usage.peak));
}

NXS_NIF(nxs_nif_physical_memory) {
  long pages = sysconf(_SC_PHYS_PAGES), size = sysconf(_SC_PAGESIZE);
  return enif_make_uint64(env, pages > 0 && size > 0 ? (uint64_t)pages * (uint64_t)size : SIZE_MAX);
}

NXS_NIF(nxs_nif_held_bytes) {
  if (!enif_is_ref(env, argv[0])) return enif_make_badarg(env);
  const nxs_compiled *program = nxs_get_program(env, argv[0]);
  nxs_buffer *buffer = nxs_retain_term(env, argv[0]);
  size_t bytes = program ? nxs_executable_bytes(program->executable) : buffer ? buffer->bytes : 0;
  nxs_buffer_release(buffer);
  return enif_make_uint64(env, bytes);
}
