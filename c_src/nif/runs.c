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
  char *text = NULL;
  size_t length = 0;
  FILE *stream = open_memstream(&text, &length);
  if (stream) nxs_describe(p->executable, stream);

  ERL_NIF_TERM answer = stream && fclose(stream) == 0
                            ? nxs_ok_term(env, nxs_string_term(env, text, length))
                            : nxs_error_term(env, NXS_NO_MEMORY, NULL);
  free(text);
  return answer;
}

static ERL_NIF_TERM results_term(ErlNifEnv *env, const nxs_run *run) {
  ERL_NIF_TERM list = enif_make_list(env, 0);
  for (int i = run->executable->schedule.results.count - 1; i >= 0; i--)
    list = enif_make_list_cell(env, nxs_buffer_term(env, nxs_run_result(run, i)), list);
  return nxs_ok_term(env, list);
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

/* Consumes `run`. */
static ERL_NIF_TERM submit(ErlNifEnv *env, program *p, nxs_run *run, ERL_NIF_TERM tag) {
  submission *s = enif_alloc_resource(submission_type, sizeof *s);
  *s = (submission){.run = run, .program = p, .mail = enif_alloc_env()};
  s->tag = enif_make_copy(s->mail, tag);
  enif_keep_resource(p);
  enif_self(env, &s->caller);

  nxs_status status = enif_monitor_process(env, s, &s->caller, NULL) == 0
                          ? nxs_devices_submit(run, reply, s)
                          : NXS_CANCELLED;
  if (status == NXS_OK) return nxs_atoms.started;
  enif_release_resource(s);
  return nxs_error_term(env, status, NULL);
}

static bool get_devices(ErlNifEnv *env, ERL_NIF_TERM list, int *devices, int *count) {
  ERL_NIF_TERM head;
  for (*count = 0; enif_get_list_cell(env, list, &head, &list); ++*count)
    if (*count == NXS_MAX_DEVICES || !enif_get_int(env, head, &devices[*count])) return false;
  return enif_is_empty_list(env, list);
}

static nxs_status create_run(ErlNifEnv *env, const program *p, ERL_NIF_TERM list, unsigned length,
                             const int *devices, int device_count, nxs_run **run,
                             nxs_error *error) {
  nxs_buffer **inputs = calloc((size_t)length + 1, sizeof(void *));
  if (!inputs) return NXS_NO_MEMORY;
  int count = 0;
  ERL_NIF_TERM head;
  while (enif_get_list_cell(env, list, &head, &list) &&
         (inputs[count] = nxs_retain_term(env, head)))
    count++;

  nxs_status status =
      (unsigned)count < length
          ? NXS_FAIL(error,
                     "an input tensor has been deallocated, donated or sent from another node")
          : nxs_run_create(p->executable, inputs, count, devices, device_count, run, error);
  while (count--)
    nxs_buffer_release(inputs[count]);
  free(inputs);
  return status;
}

NXS_NIF(nxs_nif_run) {
  program *p = get_program(env, argv[0]);
  int devices[NXS_MAX_DEVICES], device_count;
  unsigned input_count;
  if (!p || !enif_get_list_length(env, argv[1], &input_count) ||
      !get_devices(env, argv[2], devices, &device_count))
    return enif_make_badarg(env);

  nxs_run *run;
  nxs_error error;
  nxs_status status = create_run(env, p, argv[1], input_count, devices, device_count, &run, &error);
  if (status != NXS_OK) return nxs_error_term(env, status, &error);
  if (!p->executable->brief) return submit(env, p, run, argv[3]);

  ErlNifTime start = enif_monotonic_time(ERL_NIF_USEC);
  nxs_devices_run_here(run);
  ERL_NIF_TERM results = results_term(env, run);
  nxs_run_free(run);
  /* A timeslice is about a millisecond. */
  enif_consume_timeslice(env,
                         (int)nxs_min(100, 1 + (enif_monotonic_time(ERL_NIF_USEC) - start) / 10));
  return results;
}
