/* Lists and declares the NIFs. NxShard.Runtime.NIF documents them from the Elixir side. */
#ifndef NXS_NIF_TABLE_H
#define NXS_NIF_TABLE_H

#include "nif/terms.h"

/* The name, the arity, the function and the kind of scheduler. */
#define NXS_NIFS(X)                                                                                \
  X("instruction_sets", 0, nxs_nif_instruction_sets, 0)                                            \
  X("blas", 0, nxs_nif_blas, ERL_NIF_DIRTY_JOB_IO_BOUND)                                           \
  X("devices", 0, nxs_nif_devices, 0)                                                              \
  X("stop", 0, nxs_nif_stop, ERL_NIF_DIRTY_JOB_IO_BOUND)                                           \
  X("pin_devices", 1, nxs_nif_pin_devices, 0)                                                      \
  X("memory", 0, nxs_nif_memory, 0)                                                                \
  X("physical_memory", 0, nxs_nif_physical_memory, 0)                                              \
  X("held_bytes", 1, nxs_nif_held_bytes, 0)                                                        \
  X("watch", 1, nxs_nif_watch, 0)                                                                  \
  X("blank", 1, nxs_nif_blank, 0)                                                                  \
  X("write", 3, nxs_nif_write, 0)                                                                  \
  X("from_binary", 2, nxs_nif_from_binary, 0)                                                      \
  X("to_binary", 1, nxs_nif_to_binary, 0)                                                          \
  X("to_binary", 2, nxs_nif_to_binary, 0)                                                          \
  X("quantize", 6, nxs_nif_quantize, ERL_NIF_DIRTY_JOB_CPU_BOUND)                                  \
  X("blocks", 1, nxs_nif_blocks, 0)                                                                \
  X("checksum", 1, nxs_nif_checksum, ERL_NIF_DIRTY_JOB_CPU_BOUND)                                  \
  X("read_files", 3, nxs_nif_read_files, ERL_NIF_DIRTY_JOB_IO_BOUND)                               \
  X("pin", 1, nxs_nif_pin, 0)                                                                      \
  X("rearrange", 3, nxs_nif_rearrange, 0)                                                          \
  X("rearrange_dirty", 3, nxs_nif_rearrange, ERL_NIF_DIRTY_JOB_CPU_BOUND)                          \
  X("starts_on_byte?", 1, nxs_nif_starts_on_byte, 0)                                               \
  X("address", 1, nxs_nif_address, 0)                                                              \
  X("from_address", 2, nxs_nif_from_address, ERL_NIF_DIRTY_JOB_CPU_BOUND)                          \
  X("share", 1, nxs_nif_share, 0)                                                                  \
  X("deallocate", 1, nxs_nif_deallocate, 0)                                                        \
  X("lease", 2, nxs_nif_lease, 0)                                                                  \
  X("lease_held?", 1, nxs_nif_lease_held, 0)                                                       \
  X("end_lease", 1, nxs_nif_end_lease, 0)                                                          \
  X("compile", 3, nxs_nif_compile, ERL_NIF_DIRTY_JOB_CPU_BOUND)                                    \
  X("describe", 1, nxs_nif_describe, ERL_NIF_DIRTY_JOB_CPU_BOUND)                                  \
  X("steps", 1, nxs_nif_steps, ERL_NIF_DIRTY_JOB_CPU_BOUND)                                        \
  X("run_bytes", 2, nxs_nif_run_bytes, 0)                                                          \
  X("run", 4, nxs_nif_run, 0)                                                                      \
  X("run", 5, nxs_nif_run, 0)                                                                      \
  X("answer", 2, nxs_nif_answer, 0)                                                                \
  X("cancel", 1, nxs_nif_cancel, 0)                                                                \
  X("cancel_after", 2, nxs_nif_cancel_after, 0)

/* Each opens the resource types of its file. */
bool nxs_load_buffers(ErlNifEnv *env);
bool nxs_load_leases(ErlNifEnv *env);
bool nxs_load_programs(ErlNifEnv *env);
bool nxs_load_runs(ErlNifEnv *env);

#define NXS_DECLARE_NIF(name, arity, function, flags) NXS_NIF(function);
NXS_NIFS(NXS_DECLARE_NIF)

#endif
