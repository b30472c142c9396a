/* Running. A run that goes to the devices answers by message, and stops if its caller dies. */
#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "nif/buffers.h"
#include "nif/growth.h"
#include "nif/programs.h"
#include "runtime/background.h"
#include "runtime/devices.h"
#include "runtime/pinning.h"

/* A longer list of buffers takes too long to read on a normal scheduler. */
enum { MOST_BUFFERS_AT_ONCE = 2000 };

typedef struct {
  /* While the background thread has this, it also has a reference to the submission. */
  nxs_job expiry;
  pthread_mutex_t lock;
  /* These two are under `lock`. `run` is NULL once it is over, and an abandoned one sends nothing.
   */
  nxs_run *run;
  bool abandoned;
  nxs_compiled *program;
  ErlNifPid caller;
  ErlNifMonitor monitor;
  /* Holds the tag, and then the reply. */
  ErlNifEnv *mail;
  ERL_NIF_TERM tag;
  /* If not 0, the inputs, for a run that may yet be refused for lack of memory. */
  ERL_NIF_TERM inputs;
} submission;

static ErlNifResourceType *submission_type;

static void destroy_submission(ErlNifEnv *env NXS_UNUSED, void *object) {
  pthread_mutex_destroy(&((submission *)object)->lock);
}

static void abandon(submission *s) {
  pthread_mutex_lock(&s->lock);
  s->abandoned = true;
  if (s->run) nxs_devices_cancel(s->run);
  pthread_mutex_unlock(&s->lock);
}

static void caller_died(ErlNifEnv *env NXS_UNUSED, void *object, ErlNifPid *pid NXS_UNUSED,
                        ErlNifMonitor *monitor NXS_UNUSED) {
  abandon(object);
}

bool nxs_load_runs(ErlNifEnv *env) {
  submission_type = nxs_open_resource(
      env, "submission", (ErlNifResourceTypeInit){.dtor = destroy_submission, .down = caller_died});
  return submission_type != NULL;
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

static void free_run(submission *s) {
  pthread_mutex_lock(&s->lock);
  nxs_run *run = s->run;
  s->run = NULL;
  pthread_mutex_unlock(&s->lock);
  if (s->expiry.perform && nxs_background_remove(&s->expiry)) enif_release_resource(s);
  nxs_run_free(run);
}

/* The caller's reference may last until its next collection, so it is left holding nothing. */
static void retire(submission *s) {
  enif_free_env(s->mail);
  enif_release_resource(s->program);
  enif_release_resource(s);
}

static void post(submission *s, ErlNifEnv *mail, ERL_NIF_TERM tag, ERL_NIF_TERM message) {
  pthread_mutex_lock(&s->lock);
  if (!s->abandoned) enif_send(NULL, &s->caller, mail, enif_make_tuple2(mail, tag, message));
  pthread_mutex_unlock(&s->lock);
}

/* Empties the handles of the donated inputs, or with `buffers`, fills them again. */
static void replace_donated(ErlNifEnv *env, const nxs_compiled *p, ERL_NIF_TERM list,
                            nxs_buffer *const *buffers) {
  ERL_NIF_TERM head;
  for (int i = 0; enif_get_list_cell(env, list, &head, &list); i++) {
    if (!nxs_is_donated(p->executable, i)) continue;
    if (buffers) nxs_refill_term(env, head, buffers[i]);
    if (!buffers) nxs_empty_term(env, head);
  }
}

/* Memory goes back before the caller hears, so that its next run can reuse it. */
static void reply(void *context, nxs_status status) {
  submission *s = context;
  ERL_NIF_TERM answer =
      status == NXS_OK ? results_term(s->mail, s->run) : nxs_error_term(s->mail, status, NULL);
  if (s->inputs && status == NXS_NO_MEMORY && !s->run->arena)
    replace_donated(s->mail, s->program, s->inputs, s->run->buffers);
  free_run(s);
  post(s, s->mail, s->tag, answer);
  enif_demonitor_process(NULL, s, &s->monitor);
  retire(s);
}

static void call_host(void *context, int64_t callee, nxs_buffer *const *arguments, int count) {
  submission *s = context;
  ErlNifEnv *env = enif_alloc_env();
  ERL_NIF_TERM list = enif_make_list(env, 0);
  while (count--)
    list = enif_make_list_cell(env, nxs_buffer_term(env, arguments[count]), list);
  post(s, env, enif_make_copy(env, s->tag),
       enif_make_tuple3(env, nxs_atoms.call, enif_make_int64(env, callee), list));
  enif_free_env(env);
}

/* Consumes `run`. */
static nxs_status submit(ErlNifEnv *env, nxs_compiled *p, nxs_run *run, ERL_NIF_TERM inputs,
                         ERL_NIF_TERM tag, ERL_NIF_TERM *started) {
  submission *s = enif_alloc_resource(submission_type, sizeof *s);
  *s = (submission){.run = run, .program = p, .mail = enif_alloc_env()};
  pthread_mutex_init(&s->lock, NULL);
  s->tag = enif_make_copy(s->mail, tag);
  if (!run->arena) s->inputs = enif_make_copy(s->mail, inputs);
  run->on_call = call_host;
  enif_keep_resource(p);
  enif_self(env, &s->caller);
  *started = enif_make_tuple2(env, nxs_atoms.started, enif_make_resource(env, s));

  nxs_status status = NXS_CANCELLED;
  if (enif_monitor_process(env, s, &s->caller, &s->monitor) == 0) {
    status = (nxs_may_take_long() ? nxs_devices_submit : nxs_devices_try_submit)(run, reply, s);
    if (status == NXS_OK) return NXS_OK;
    enif_demonitor_process(env, s, &s->monitor);
  }
  free_run(s);
  retire(s);
  return status;
}

static bool get_devices(ErlNifEnv *env, ERL_NIF_TERM list, int *devices, int *count) {
  ERL_NIF_TERM head;
  for (*count = 0; enif_get_list_cell(env, list, &head, &list); ++*count)
    if (*count == NXS_MAX_DEVICES || !enif_get_int(env, head, &devices[*count])) return false;
  return enif_is_empty_list(env, list);
}

/* A brief run takes no device's time. */
static bool choose_device(ErlNifEnv *env, const nxs_compiled *p, ERL_NIF_TERM term, int *devices,
                          int *count) {
  int among;
  if (!enif_get_int(env, term, &among) || among < 1 || among > NXS_MAX_DEVICES) return false;
  devices[0] = p->executable->brief ? 0 : nxs_devices_least_loaded(among);
  *count = 1;
  return true;
}

NXS_NIF(nxs_nif_pin_devices) {
  int cpus[NXS_MAX_DEVICES], count;
  if (!get_devices(env, argv[0], cpus, &count)) return enif_make_badarg(env);
  nxs_set_device_cpus(cpus, count);
  return nxs_atoms.ok;
}

static bool get_modes(ErlNifEnv *env, ERL_NIF_TERM list, bool *timed, bool *flushes) {
  for (ERL_NIF_TERM head; enif_get_list_cell(env, list, &head, &list);) {
    bool *mode = enif_is_identical(head, nxs_atoms.timed)              ? timed
                 : enif_is_identical(head, nxs_atoms.flush_subnormals) ? flushes
                                                                       : NULL;
    if (!mode || *mode) return false;
    *mode = true;
  }
  return enif_is_empty_list(env, list);
}

typedef struct {
  nxs_buffer **at;
  int count;
  /* Whether one must be converted first, for which this thread has no time. */
  bool postponed;
  /* What `at` points to, if that is enough. */
  nxs_buffer *few[8];
} buffer_list;

/* Fills `buffers` with new references, in the forms that a schedule takes as its inputs, or else
 * plain. Release them whether or not it succeeds. */
static nxs_status retain_all(ErlNifEnv *env, ERL_NIF_TERM list, const nxs_schedule *schedule,
                             buffer_list *buffers, nxs_error *error) {
  unsigned length;
  *buffers = (buffer_list){0};
  if (!enif_get_list_length(env, list, &length))
    return NXS_FAIL(error, "expected a list of buffers");
  bool are_few = length <= sizeof buffers->few / sizeof(void *);
  buffers->at = are_few ? buffers->few : calloc(length, sizeof(void *));
  if (!buffers->at) return NXS_NO_MEMORY;
  bool may_convert = nxs_may_take_long();
  for (ERL_NIF_TERM head; !buffers->postponed && enif_get_list_cell(env, list, &head, &list);) {
    int i = buffers->count++;
    nxs_tensor *tensor = nxs_get_tensor(env, head);
    if (!tensor) return NXS_GONE;
    if (may_convert && !enif_is_current_process_alive(env)) return NXS_CANCELLED;
    NXS_TRY(nxs_tensor_take(
        tensor, schedule && i < schedule->input_count ? &schedule->input_forms[i] : NULL,
        may_convert, &buffers->at[i]));
    buffers->postponed = !buffers->at[i];
  }
  return NXS_OK;
}

static void count_run(ErlNifEnv *env, ERL_NIF_TERM list, const nxs_schedule *schedule) {
  ERL_NIF_TERM head;
  for (int i = 0; enif_get_list_cell(env, list, &head, &list); i++) {
    const nxs_input_forms *forms = &schedule->input_forms[i];
    nxs_tensor *tensor =
        forms->packed.encoding || forms->is_searched ? nxs_get_tensor(env, head) : NULL;
    if (tensor) nxs_tensor_count_run(tensor);
  }
}

static void release_all(buffer_list *buffers) {
  while (buffers->count--)
    nxs_buffer_release(buffers->at[buffers->count]);
  if (buffers->at != buffers->few) free(buffers->at);
}

static ERL_NIF_TERM run_here(ErlNifEnv *env, nxs_run *run) {
  /* A timeslice is about a millisecond, and each result takes a little more. */
  int64_t percent =
      1 + (int64_t)nxs_devices_run_here(run) / 10000 + run->executable->schedule.results.count / 32;
  ERL_NIF_TERM results = results_term(env, run);
  nxs_run_free(run);
  if (!nxs_may_take_long()) enif_consume_timeslice(env, (int)nxs_min(100, percent));
  return results;
}

static bool is_long_list(ErlNifEnv *env, ERL_NIF_TERM list) {
  ERL_NIF_TERM head;
  for (int i = 0; i < MOST_BUFFERS_AT_ONCE; i++)
    if (!enif_get_list_cell(env, list, &head, &list)) return false;
  return true;
}

/* A run that may have to wait gets no memory yet. On failure the run is freed. */
static nxs_status equip(nxs_run *run, bool timed, bool flushes) {
  run->flushes = flushes;
  nxs_status status = timed ? nxs_run_profile(run) : NXS_OK;
  if (status == NXS_OK && (run->executable->brief || nxs_devices_are_idle(run)))
    status = nxs_run_allocate(run);
  if (status != NXS_OK) nxs_run_free(run);
  return status;
}

/* It starts over on an IO scheduler: the CPU ones may all be compiling, and this needs little of a
 * core. */
NXS_NIF(nxs_nif_run) {
  nxs_compiled *p = nxs_get_program(env, argv[0]);
  int devices[NXS_MAX_DEVICES], device_count;
  bool timed = false, flushes = false;
  if (!p ||
      !(choose_device(env, p, argv[2], devices, &device_count) ||
        get_devices(env, argv[2], devices, &device_count)) ||
      !enif_is_ref(env, argv[3]) || (argc > 4 && !get_modes(env, argv[4], &timed, &flushes)))
    return enif_make_badarg(env);
  if ((p->starts_slowly || timed || is_long_list(env, argv[1])) && !nxs_may_take_long())
    return NXS_START_OVER(IO, run);
  nxs_check_growth(env);

  buffer_list inputs;
  nxs_run_room room;
  nxs_run *run = NULL;
  nxs_error error;
  ERL_NIF_TERM started = nxs_atoms.started;
  nxs_status status = retain_all(env, argv[1], &p->executable->schedule, &inputs, &error);
  if (inputs.postponed) {
    release_all(&inputs);
    return NXS_START_OVER(IO, run);
  }
  if (status == NXS_OK) {
    replace_donated(env, p, argv[1], NULL);
    status = nxs_run_create_empty(p->executable, inputs.at, inputs.count, devices, device_count,
                                  p->executable->brief ? &room : NULL, &run, &error);
    if (status == NXS_OK) status = equip(run, timed, flushes);
    if (status == NXS_OK && !p->executable->brief)
      status = submit(env, p, run, argv[1], argv[3], &started);
    if (status != NXS_OK) replace_donated(env, p, argv[1], inputs.at);
    if (status == NXS_OK) count_run(env, argv[1], &p->executable->schedule);
  }
  release_all(&inputs);

  if (status == NXS_NO_THREAD && !nxs_may_take_long()) return NXS_START_OVER(IO, run);
  if (status != NXS_OK) return nxs_error_term(env, status, &error);
  return p->executable->brief ? run_here(env, run) : started;
}

NXS_NIF(nxs_nif_answer) {
  submission *s = nxs_get_resource(env, argv[0], submission_type);
  if (!s) return enif_make_badarg(env);
  if (is_long_list(env, argv[1]) && !nxs_may_take_long()) return NXS_START_OVER(IO, answer);

  buffer_list results;
  nxs_error error;
  nxs_status status = retain_all(env, argv[1], NULL, &results, &error);
  if (results.postponed) {
    release_all(&results);
    return NXS_START_OVER(IO, answer);
  }
  pthread_mutex_lock(&s->lock);
  if (status == NXS_OK)
    status = s->run ? nxs_devices_answer(s->run, results.at, results.count, &error) : NXS_CANCELLED;
  pthread_mutex_unlock(&s->lock);
  release_all(&results);
  return status == NXS_OK ? nxs_ok_term(env, nxs_atoms.started)
                          : nxs_error_term(env, status, &error);
}

static void expire(nxs_job *job) {
  submission *s = (submission *)job;
  pthread_mutex_lock(&s->lock);
  /* A background thread that is being stopped does its jobs early. */
  if (s->run && !s->abandoned && nxs_now_ns() >= job->due_ns) {
    s->abandoned = true;
    nxs_devices_cancel(s->run);
    ErlNifEnv *env = enif_alloc_env();
    enif_send(NULL, &s->caller, env,
              enif_make_tuple2(env, enif_make_copy(env, s->tag), nxs_atoms.late));
    enif_free_env(env);
  }
  pthread_mutex_unlock(&s->lock);
  enif_release_resource(s);
}

NXS_NIF(nxs_nif_cancel_after) {
  submission *s = nxs_get_resource(env, argv[0], submission_type);
  unsigned ms;
  if (!s || !enif_get_uint(env, argv[1], &ms)) return enif_make_badarg(env);
  pthread_mutex_lock(&s->lock);
  if (s->run && !s->expiry.perform) {
    s->expiry = (nxs_job){.perform = expire, .due_ns = nxs_now_ns() + ms * UINT64_C(1000000)};
    enif_keep_resource(s);
    if (!nxs_background_add(&s->expiry)) enif_release_resource(s);
  }
  pthread_mutex_unlock(&s->lock);
  return nxs_atoms.ok;
}

NXS_NIF(nxs_nif_cancel) {
  submission *s = nxs_get_resource(env, argv[0], submission_type);
  if (!s) return enif_make_badarg(env);
  abandon(s);
  return nxs_atoms.ok;
}
