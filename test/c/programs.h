/* Writes, compiles and runs programs. A helper that the tests cannot go on without exits. */
#ifndef NXS_TEST_PROGRAMS_H
#define NXS_TEST_PROGRAMS_H

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "kernels/blas/blas.h"
#include "runtime/devices.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof(array)[0]))
#define PRINTF(position) __attribute__((format(printf, position, (position) + 1)))

enum { MAX_BUFFERS = 64 };

/* TSan is slow, and learns nothing from more cases on one thread, so sweeps are thinned for it. */
#ifndef __has_feature
#define __has_feature(feature) 0 // NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#endif
#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
enum { THINNING = 5 };
#else
enum { THINNING = 1 };
#endif

static inline _Noreturn void give_up(const char *why, const char *detail) {
  printf("cannot go on: %s\n%s\n", why, detail);
  exit(1);
}

/* Zeroed, and of exactly this size, so that ASan sees an overrun. */
static inline void *allocate(int64_t count, int64_t size) {
  void *memory = calloc((size_t)nxs_max(1, count), (size_t)size);
  if (!memory) give_up("out of memory", "");
  return memory;
}

static uint64_t random_state;

/* SplitMix64. */
static inline uint64_t random_bits(void) {
  uint64_t bits = random_state += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

static inline int below(int64_t limit) {
  return (int)(random_bits() % (uint64_t)nxs_max(1, limit));
}

static inline bool one_in(int odds) {
  return below(odds) == 0;
}

/* The program being written. */
static char source[1 << 17];
static size_t source_length;

static inline void append_list(const char *format, va_list arguments) {
  source_length +=
      (size_t)vsnprintf(source + source_length, sizeof source - source_length, format, arguments);
  if (source_length >= sizeof source) give_up("the program is too long", source);
}

PRINTF(1) static inline void append(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append_list(format, arguments);
  va_end(arguments);
}

/* Starts `source` afresh, and returns it. */
PRINTF(1) static inline const char *program(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  source_length = 0;
  append_list(format, arguments);
  va_end(arguments);
  return source;
}

/* Every program has these constants: the s64 n is at 8n, and the s32 n at 64 + 4n. */
static const struct {
  int64_t wide[8];
  int32_t narrow[8];
} constants = {{0, 1, 2, 3, 4, 5, 6, 7}, {0, 1, 2, 3, 4, 5, 6, 7}};

/* The index of the instruction set that programs are compiled for. */
static int isa;

static inline int isa_count(void) {
  int count = 1;
  while (nxs_isa_at(count))
    count++;
  return count;
}

static inline void run_on_each_isa(void (*test)(void), const char *name) {
  for (isa = 0; nxs_isa_at(isa); isa += THINNING) {
    char label[128];
    snprintf(label, sizeof label, "%s on %s", name, nxs_isa_at(isa)->name);
    run_test(test, label);
  }
  isa = 0;
}

/* If not NULL, the dot products that take the place of the instruction set's best. */
static const nxs_dot_kernels *dots;

static inline void run_on_each_extension(void (*test)(void), const char *name) {
  for (isa = 0; nxs_isa_at(isa); isa += THINNING)
    for (dots = nxs_isa_at(isa)->dots; dots; dots = dots->plainer) {
      char label[128];
      snprintf(label, sizeof label, "%s on %s, %s", name, nxs_isa_at(isa)->name, dots->name);
      run_test(test, label);
    }
  isa = 0;
}

#define RUN_ON_EACH_EXTENSION(test) run_on_each_extension(test, #test)
#define RUN_ON_EACH_ISA(test) run_on_each_isa(test, #test)

/* Which loops get machine code, on an instruction set that has it. */
static enum { LONG_LOOPS, EVERY_LOOP, NO_LOOP } jit_mode;

static inline const nxs_isa *tested_isa(void) {
  static nxs_isa changed[4][3][3];
  const nxs_isa *best = nxs_isa_at(isa);
  if (!dots && (jit_mode == LONG_LOOPS || !best->jit_threshold)) return best;
  nxs_isa *set = &changed[isa][jit_mode][dots ? best->dots - dots : 0];
  if (!set->name) {
    *set = *best;
    if (jit_mode != LONG_LOOPS && best->jit_threshold) set->jit_threshold = jit_mode == EVERY_LOOP;
    if (dots) set->dots = dots;
  }
  return set;
}

static inline nxs_status try_compile(const char *text, nxs_executable **out, nxs_error *error) {
  return nxs_compile((nxs_bytes){text, strlen(text)},
                     (nxs_bytes){(const char *)&constants, sizeof constants}, tested_isa(), out,
                     error);
}

static inline nxs_executable *compile(const char *text) {
  nxs_executable *executable;
  nxs_error error = {""};
  if (try_compile(text, &executable, &error) != NXS_OK) give_up(error.text, text);
  return executable;
}

/* The schedule as text, which lasts until the next call. */
static inline const char *describe(const char *text) {
  static char description[1 << 16];
  nxs_executable *executable = compile(text);
  description[0] = 0;
  FILE *stream = fmemopen(description, sizeof description - 1, "w");
  if (!stream) give_up("out of memory", "");
  nxs_describe(executable, stream);
  fclose(stream);
  nxs_executable_free(executable);
  return description;
}

static inline int64_t buffer_bytes(const nxs_executable *executable, int index) {
  const nxs_schedule *schedule = &executable->schedule;
  return nxs_storage_bytes(&schedule->storages.at[schedule->buffers.at[index]]);
}

/* A run on copies of `inputs`, on consecutive devices. Its memory starts as rubbish, or else what
 * an earlier run left in the pool could pass for a result. */
static inline nxs_run *prepare(const nxs_executable *executable, const void *const *inputs,
                               int first_device) {
  const nxs_schedule *schedule = &executable->schedule;
  nxs_buffer *buffers[MAX_BUFFERS];
  int devices[NXS_MAX_DEVICES], input_count = inputs ? schedule->input_count : 0;
  for (int i = 0; i < input_count; i++) {
    size_t bytes = (size_t)buffer_bytes(executable, i);
    /* Only a buffer that the runtime owns can really be overwritten. */
    bool owned = nxs_is_donated(executable, i) && !one_in(3);
    /* A borrowed one may lie at any address. Its size decides, so that runs can be repeated. */
    size_t skew = (bytes * 2654435761U) >> 13 & 1;
    char *copy = owned ? NULL : allocate((int64_t)(bytes + skew), 1);
    buffers[i] =
        owned ? nxs_buffer_create(bytes) : nxs_buffer_borrow(copy + skew, bytes, free, copy);
    // NOLINTNEXTLINE(clang-analyzer-core.*): the caller has one for each input
    memcpy(buffers[i]->data, inputs[i], bytes);
  }
  for (int i = 0; i < schedule->mesh.devices; i++)
    devices[i] = first_device + i;

  nxs_run *run;
  nxs_error error = {""};
  if (nxs_run_create(executable, buffers, input_count, devices, schedule->mesh.devices, &run,
                     &error) != NXS_OK)
    give_up("no run", error.text);
  for (int i = 0; i < input_count; i++)
    nxs_buffer_release(buffers[i]);
  memset(run->arena, 0x5A, (size_t)nxs_arena_bytes(executable));
  for (int i = input_count; i < schedule->buffers.count; i++)
    if (atomic_load(&run->buffers[i]->references) == 1)
      memset(run->buffers[i]->data, 0x5A, run->buffers[i]->bytes);
  return run;
}

typedef struct {
  int calls;
  nxs_status status;
} outcome;

static pthread_mutex_t outcome_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t outcome_changed = PTHREAD_COND_INITIALIZER;

static inline void record_outcome(void *context, nxs_status status) {
  outcome *o = context;
  pthread_mutex_lock(&outcome_lock);
  *o = (outcome){o->calls + 1, status};
  pthread_cond_broadcast(&outcome_changed);
  pthread_mutex_unlock(&outcome_lock);
}

static inline void submit(nxs_run *run, outcome *o) {
  *o = (outcome){0};
  if (nxs_devices_submit(run, record_outcome, o) != NXS_OK) give_up("no threads", "");
}

/* The deadline only turns a deadlock into a failure. */
static inline nxs_status await(const outcome *o) {
  struct timespec deadline = {.tv_sec = time(NULL) + 300};
  pthread_mutex_lock(&outcome_lock);
  while (!o->calls)
    if (pthread_cond_timedwait(&outcome_changed, &outcome_lock, &deadline) != 0)
      give_up("a run never finished", source);
  nxs_status status = o->status;
  pthread_mutex_unlock(&outcome_lock);
  return status;
}

static inline void run_on_threads(nxs_run *run) {
  outcome o;
  submit(run, &o);
  if (await(&o) != NXS_OK) give_up("a run failed", source);
}

/* Takes each device as far as it can go before the next one starts, in either order. A missing
 * barrier then gives a wrong value every time, and not only with bad luck. */
static inline void run_in_turns(nxs_run *run, bool backward) {
  nxs_blas_prepare_thread();
  int count = run->executable->schedule.mesh.devices;
  for (int ended = 0; ended < count;) {
    ended = 0;
    for (int i = 0; i < count; i++) {
      nxs_progress progress;
      do {
        progress = nxs_fiber_advance(&run->fibers[backward ? count - 1 - i : i]);
      } while (progress == NXS_ADVANCED || progress == NXS_OPENED);
      ended += progress == NXS_ENDED;
    }
  }
}

/* Runs a program of one result, and copies that to `result`. */
static inline void evaluate(const char *text, const void *const *inputs, void *result) {
  nxs_executable *executable = compile(text);
  nxs_run *run = prepare(executable, inputs, 0);
  if (executable->brief) nxs_devices_run_here(run);
  if (!executable->brief) run_on_threads(run);
  memcpy(result, nxs_run_result(run, 0)->data, nxs_run_result(run, 0)->bytes);
  nxs_run_free(run);
  nxs_executable_free(executable);
}

#define INPUTS(...) ((const void *[]){__VA_ARGS__})

#endif
