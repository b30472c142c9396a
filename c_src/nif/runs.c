/* Compiling and running. A run that goes to the devices answers by message, and stops if its caller
 * dies. */
#include <stdlib.h>

#include "nif/nif.h"
#include "runtime/devices.h"

typedef struct {
  nxs_executable *executable;
} program;

typedef struct {
  nxs_run *run;
  program *program;
  ErlNifPid caller;
  /* Holds the tag, and then the reply. */
  ErlNifEnv *mail;
  ERL_NIF_TERM tag;
} submission;

static ErlNifResourceType *program_type, *submission_type;

static void destroy_program(ErlNifEnv *env NXS_UNUSED, void *object) {
  nxs_executable_free(((program *)object)->executable);
}

static void destroy_submission(ErlNifEnv *env NXS_UNUSED, void *object) {
  submission *s = object;
  nxs_run_free(s->run);
  enif_release_resource(s->program);
  enif_free_env(s->mail);
}

static void caller_died(ErlNifEnv *env NXS_UNUSED, void *object, ErlNifPid *pid NXS_UNUSED,
                        ErlNifMonitor *monitor NXS_UNUSED) {
  nxs_devices_cancel(((submission *)object)->run);
}

bool nxs_load_runs(ErlNifEnv *env) {
  program_type =
      nxs_open_resource(env, "program", (ErlNifResourceTypeInit){.dtor = destroy_program});
  submission_type = nxs_open_resource(
      env, "submission", (ErlNifResourceTypeInit){.dtor = destroy_submission, .down = caller_died});
  return program_type && submission_type;
}

static program *get_program(ErlNifEnv *env, ERL_NIF_TERM term) {
  void *object;
  return enif_get_resource(env, term, program_type, &object) ? object : NULL;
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

  program *p = enif_alloc_resource(program_type, sizeof *p);
  p->executable = executable;
  ERL_NIF_TERM term = enif_make_resource(env, p);
  enif_release_resource(p);
  return nxs_ok_term(env, term);
}

NXS_NIF(nxs_nif_describe) {
  const program *p = get_program(env, argv[0]);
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

static ERL_NIF_TERM results_term(ErlNifEnv *env, const nxs_run *run) {
  ERL_NIF_TERM list = enif_make_list(env, 0);
  for (int i = run->executable->schedule.results.count - 1; i >= 0; i--)
    list = enif_make_list_cell(env, nxs_buffer_term(env, nxs_run_result(run, i)), list);
  if (!run->times) return nxs_ok_term(env, list);

  const nxs_schedule *schedule = &run->executable->schedule;
  size_t bytes =
      (size_t)schedule->mesh.devices * (size_t)schedule->steps.count * sizeof *run->times;
  return nxs_ok_term(env,
                     enif_make_tuple2(env, list, nxs_string_term(env, (char *)run->times, bytes)));
}

/* Memory goes back before the caller hears, so that its next run can reuse it. */
static void reply(void *context, nxs_status status) {
  submission *s = context;
  ERL_NIF_TERM answer =
      status == NXS_OK ? results_term(s->mail, s->run) : nxs_error_term(s->mail, status, NULL);
  nxs_run_release_memory(s->run);
  enif_send(NULL, &s->caller, s->mail, enif_make_tuple2(s->mail, s->tag, answer));
  enif_clear_env(s->mail);
  enif_release_resource(s);
}

static void call_host(void *context, int64_t callee, nxs_buffer *const *arguments, int count) {
  submission *s = context;
  ErlNifEnv *env = enif_alloc_env();
  ERL_NIF_TERM list = enif_make_list(env, 0);
  while (count--)
    list = enif_make_list_cell(env, nxs_buffer_term(env, arguments[count]), list);
  ERL_NIF_TERM call = enif_make_tuple4(env, nxs_atoms.call, enif_make_resource(env, s),
                                       enif_make_int64(env, callee), list);
  enif_send(NULL, &s->caller, env, enif_make_tuple2(env, enif_make_copy(env, s->tag), call));
  enif_free_env(env);
}

/* Consumes `run`. */
static nxs_status submit(ErlNifEnv *env, program *p, nxs_run *run, ERL_NIF_TERM tag) {
  submission *s = enif_alloc_resource(submission_type, sizeof *s);
  *s = (submission){.run = run, .program = p, .mail = enif_alloc_env()};
  s->tag = enif_make_copy(s->mail, tag);
  run->on_call = call_host;
  enif_keep_resource(p);
  enif_self(env, &s->caller);

  nxs_status status = enif_monitor_process(env, s, &s->caller, NULL) == 0
                          ? nxs_devices_submit(run, reply, s)
                          : NXS_CANCELLED;
  if (status != NXS_OK) enif_release_resource(s);
  return status;
}

static bool get_devices(ErlNifEnv *env, ERL_NIF_TERM list, int *devices, int *count) {
  ERL_NIF_TERM head;
  for (*count = 0; enif_get_list_cell(env, list, &head, &list); ++*count)
    if (*count == NXS_MAX_DEVICES || !enif_get_int(env, head, &devices[*count])) return false;
  return enif_is_empty_list(env, list);
}

typedef struct {
  nxs_buffer **at;
  int count;
} buffer_list;

/* Fills `buffers` with new references. Release them whether or not it succeeds. */
static nxs_status retain_all(ErlNifEnv *env, ERL_NIF_TERM list, buffer_list *buffers,
                             nxs_error *error) {
  unsigned length;
  *buffers = (buffer_list){0};
  if (!enif_get_list_length(env, list, &length))
    return NXS_FAIL(error, "expected a list of buffers");
  buffers->at = calloc((size_t)length + 1, sizeof(void *));
  if (!buffers->at) return NXS_NO_MEMORY;
  for (ERL_NIF_TERM head; enif_get_list_cell(env, list, &head, &list); buffers->count++)
    if (!(buffers->at[buffers->count] = nxs_retain_term(env, head)))
      return NXS_FAIL(error, "the tensor has been deallocated, donated or sent from another node");
  return NXS_OK;
}

static void release_all(buffer_list *buffers) {
  while (buffers->count--)
    nxs_buffer_release(buffers->at[buffers->count]);
  free(buffers->at);
}

/* Empties the handles of the donated inputs, or with `buffers`, fills them again. */
static void replace_donated(ErlNifEnv *env, const program *p, ERL_NIF_TERM list,
                            nxs_buffer *const *buffers) {
  ERL_NIF_TERM head;
  for (int i = 0; enif_get_list_cell(env, list, &head, &list); i++)
    if (nxs_is_donated(p->executable, i)) nxs_replace_term(env, head, buffers ? buffers[i] : NULL);
}

static ERL_NIF_TERM run_here(ErlNifEnv *env, nxs_run *run) {
  ErlNifTime start = enif_monotonic_time(ERL_NIF_USEC);
  nxs_devices_run_here(run);
  ERL_NIF_TERM results = results_term(env, run);
  nxs_run_free(run);
  /* A timeslice is about a millisecond. */
  ErlNifTime percent = 1 + (enif_monotonic_time(ERL_NIF_USEC) - start) / 10;
  enif_consume_timeslice(env, (int)nxs_min(100, percent));
  return results;
}

NXS_NIF(nxs_nif_run) {
  program *p = get_program(env, argv[0]);
  int devices[NXS_MAX_DEVICES], device_count;
  if (!p || !get_devices(env, argv[2], devices, &device_count)) return enif_make_badarg(env);

  buffer_list inputs;
  nxs_run *run = NULL;
  nxs_error error;
  nxs_status status = retain_all(env, argv[1], &inputs, &error);
  if (status == NXS_OK) {
    replace_donated(env, p, argv[1], NULL);
    status =
        nxs_run_create(p->executable, inputs.at, inputs.count, devices, device_count, &run, &error);
    if (status == NXS_OK && argc > 4 && nxs_run_profile(run) != NXS_OK) {
      nxs_run_free(run);
      status = NXS_NO_MEMORY;
    }
    if (status == NXS_OK && !p->executable->brief) status = submit(env, p, run, argv[3]);
    if (status != NXS_OK) replace_donated(env, p, argv[1], inputs.at);
  }
  release_all(&inputs);

  if (status != NXS_OK) return nxs_error_term(env, status, &error);
  return p->executable->brief ? run_here(env, run) : nxs_atoms.started;
}

static nxs_run *get_run(ErlNifEnv *env, ERL_NIF_TERM term) {
  void *object;
  return enif_get_resource(env, term, submission_type, &object) ? ((submission *)object)->run
                                                                : NULL;
}

NXS_NIF(nxs_nif_answer) {
  nxs_run *run = get_run(env, argv[0]);
  if (!run) return enif_make_badarg(env);
  buffer_list results;
  nxs_error error;
  nxs_status status = retain_all(env, argv[1], &results, &error);
  if (status == NXS_OK) status = nxs_devices_answer(run, results.at, results.count, &error);
  release_all(&results);
  return status == NXS_OK ? nxs_ok_term(env, nxs_atoms.started)
                          : nxs_error_term(env, status, &error);
}

NXS_NIF(nxs_nif_cancel) {
  nxs_run *run = get_run(env, argv[0]);
  if (!run) return enif_make_badarg(env);
  nxs_devices_cancel(run);
  return nxs_atoms.ok;
}
