/* Compiling, and what can be asked of a compiled program. */
#include "nif/programs.h"

#include <stdlib.h>

#include "nif/buffers.h"
#include "runtime/background.h"
#include "runtime/memory/pool.h"
#include "runtime/run.h"

/* Constants up to this size are no more than a program's other overhead, and are not counted. */
enum { SMALL_CONSTANTS = 4096 };

/* Freeing a large executable is too slow for a scheduler, so this outlives the resource. */
typedef struct nxs_disposal {
  nxs_job job;
  nxs_executable *executable;
} disposal;

static ErlNifResourceType *program_type;

static void dispose(nxs_job *job) {
  nxs_executable_free(((disposal *)job)->executable);
  free(job);
}

static void destroy_program(ErlNifEnv *env NXS_UNUSED, void *object) {
  const nxs_compiled *p = object;
  nxs_pool_uncount(p->counted_bytes);
  if (!nxs_background_add(&p->disposal->job)) dispose(&p->disposal->job);
}

bool nxs_load_programs(ErlNifEnv *env) {
  program_type =
      nxs_open_resource(env, "program", (ErlNifResourceTypeInit){.dtor = destroy_program});
  return program_type != NULL;
}

nxs_compiled *nxs_get_program(ErlNifEnv *env, ERL_NIF_TERM term) {
  return nxs_get_resource(env, term, program_type);
}

/* From the nanoseconds that it takes to map a result, to make a handle and to queue on a device. */
static bool starts_slowly(const nxs_schedule *schedule) {
  enum {
    MAPPED_BYTES = 1 << 16,
    MAP_NS = 8000,
    HANDLE_NS = 300,
    QUEUE_NS = 2000,
    SLOW_NS = 500000
  };
  int64_t ns = (int64_t)HANDLE_NS * (schedule->buffers.count + schedule->results.count) +
               (int64_t)QUEUE_NS * schedule->mesh.devices;
  for (int i = schedule->input_count; i < schedule->buffers.count; i++)
    if (nxs_storage_bytes(&schedule->storages.at[schedule->buffers.at[i]]) >= MAPPED_BYTES)
      ns += MAP_NS;
  return ns > SLOW_NS;
}

NXS_NIF(nxs_nif_compile) {
  ErlNifBinary text, constants;
  int isa;
  if (!enif_inspect_iolist_as_binary(env, argv[0], &text) ||
      !enif_inspect_iolist_as_binary(env, argv[1], &constants) ||
      !enif_get_int(env, argv[2], &isa) || isa < 0 || !nxs_isa_at(isa))
    return enif_make_badarg(env);

  nxs_executable *executable;
  nxs_error error;
  nxs_status status = nxs_compile((nxs_bytes){(const char *)text.data, text.size},
                                  (nxs_bytes){(const char *)constants.data, constants.size},
                                  nxs_isa_at(isa), &executable, &error);
  if (status != NXS_OK) return nxs_error_term(env, status, &error);

  disposal *d = malloc(sizeof *d);
  if (!d) {
    nxs_executable_free(executable);
    return nxs_error_term(env, NXS_NO_MEMORY, NULL);
  }
  *d = (disposal){{.perform = dispose}, executable};

  nxs_compiled *p = enif_alloc_resource(program_type, sizeof *p);
  *p = (nxs_compiled){executable, starts_slowly(&executable->schedule),
                      constants.size > SMALL_CONSTANTS ? constants.size : 0, d};
  nxs_pool_count(p->counted_bytes);
  ERL_NIF_TERM term = enif_make_resource(env, p);
  enif_release_resource(p);
  return nxs_ok_term(env, term);
}

NXS_NIF(nxs_nif_describe) {
  const nxs_compiled *p = nxs_get_program(env, argv[0]);
  if (!p) return enif_make_badarg(env);
  ERL_NIF_TERM work = enif_make_list(env, 0);
  for (int position = p->executable->schedule.mesh.devices - 1; position >= 0; position--)
    work =
        enif_make_list_cell(env, enif_make_double(env, nxs_work_of(p->executable, position)), work);

  char *text = NULL;
  size_t length = 0;
  FILE *stream = open_memstream(&text, &length);
  if (stream) nxs_describe(p->executable, stream);

  ERL_NIF_TERM answer =
      stream && fclose(stream) == 0
          ? nxs_ok_term(env, enif_make_tuple3(env, nxs_string_term(env, text, length),
                                              enif_make_int64(env, nxs_arena_bytes(p->executable)),
                                              work))
          : nxs_error_term(env, NXS_NO_MEMORY, NULL);
  free(text);
  return answer;
}

/* `all`, or the most peers that any device waits for. */
static ERL_NIF_TERM waiting_term(ErlNifEnv *env, const nxs_schedule *schedule,
                                 const nxs_step *step) {
  if (step->barrier && !step->peers) return enif_make_atom(env, "all");
  int64_t most = 0;
  for (int position = 0; step->peers && position < schedule->mesh.devices; position++)
    most = nxs_max(most, nxs_device_count(&step->peers[position]));
  return enif_make_int64(env, most);
}

NXS_NIF(nxs_nif_steps) {
  const nxs_compiled *p = nxs_get_program(env, argv[0]);
  if (!p) return enif_make_badarg(env);
  ERL_NIF_TERM list = enif_make_list(env, 0);
  const nxs_schedule *schedule = &p->executable->schedule;
  for (int i = schedule->steps.count - 1; i >= 0; i--) {
    const nxs_step *step = schedule->steps.at[i];
    nxs_share shares[NXS_MAX_DEVICES];
    for (int position = 0; position < schedule->mesh.devices; position++)
      shares[position] = nxs_share_of(schedule, step, position);
    ERL_NIF_TERM entry = enif_make_tuple6(
        env, enif_make_int(env, step->line),
        nxs_c_string_term(env, step->name ? step->name : step->kind->name),
        waiting_term(env, schedule, step), enif_make_double(env, step->work),
        enif_make_double(env, nxs_bytes_of(schedule, step)),
        nxs_string_term(env, (char *)shares, (size_t)schedule->mesh.devices * sizeof *shares));
    list = enif_make_list_cell(env, entry, list);
  }
  return list;
}

NXS_NIF(nxs_nif_run_bytes) {
  const nxs_compiled *p = nxs_get_program(env, argv[0]);
  if (!p) return enif_make_badarg(env);
  uint64_t bytes = nxs_run_bytes(p->executable);
  ERL_NIF_TERM head, inputs = argv[1];
  for (int i = 0; enif_get_list_cell(env, inputs, &head, &inputs); i++) {
    nxs_buffer *buffer = nxs_retain_term(env, head);
    if (!buffer) return nxs_error_term(env, NXS_GONE, NULL);
    bytes -= nxs_saved_bytes(p->executable, i, buffer);
    nxs_buffer_release(buffer);
  }
  if (!enif_is_empty_list(env, inputs)) return enif_make_badarg(env);
  return nxs_ok_term(env, enif_make_uint64(env, bytes));
}
