/* Runs a program with JIT code and without, and compares the bits. Inputs have exactly their size,
 * and results start as rubbish. */
#ifndef NXS_BOTH_WAYS_H
#define NXS_BOTH_WAYS_H

#include "samples.h"

enum { MOST = 1 << 16, OPERANDS = 3 };

static _Alignas(8) char in[OPERANDS][8 * MOST];

static int loops_with_code(const nxs_executable *executable) {
  int count = 0;
  for (int i = 0; i < executable->schedule.steps.count; i++)
    count += executable->schedule.steps.at[i]->kernel.code != NULL;
  return count;
}

static bool same_results(const nxs_run *a, const nxs_run *b) {
  const nxs_schedule *schedule = &a->executable->schedule;
  for (int r = 0; r < schedule->results.count; r++) {
    nxs_type type = schedule->storages.at[schedule->buffers.at[schedule->results.at[r]]].type;
    const nxs_buffer *ours = nxs_run_result(a, r), *theirs = nxs_run_result(b, r);
    for (size_t at = 0; at < ours->bytes; at += (size_t)nxs_width(type))
      if (!same_element(ours->data + at, theirs->data + at, type)) return false;
  }
  return true;
}

/* Returns how many loops got code, or -1 if the runtime has no such program. */
static int check_against_interpreter(const char *text, const void *const *inputs) {
  nxs_executable *with, *without;
  jit_mode = EVERY_LOOP;
  if (try_compile(text, &with, &(nxs_error){""}) != NXS_OK) return -1;
  jit_mode = NO_LOOP;
  without = compile(text);
  CHECK(loops_with_code(without) == 0);

  nxs_run *ours = prepare(with, inputs, 0), *theirs = prepare(without, inputs, 0);
  run_in_turns(ours, false);
  run_in_turns(theirs, false);
  if (!CHECK(same_results(ours, theirs))) printf("%s\n", text);
  int count = loops_with_code(with);
  nxs_run_free(ours);
  nxs_run_free(theirs);
  nxs_executable_free(with);
  nxs_executable_free(without);
  return count;
}

static int coded_loops(const char *text) {
  return check_against_interpreter(text, INPUTS(in[0], in[1], in[2]));
}

/* Few digits, so that the order of a sum does not matter. */
static void fill_small(char *data, nxs_type type, int count) {
  for (int i = 0; i < count; i++)
    if (type == NXS_F32) {
      ((f32 *)data)[i] = (f32)(below(200) - 100) + 0.5F;
    } else if (type == NXS_F64) {
      ((f64 *)data)[i] = below(200) - 99.5;
    } else {
      memcpy(data + (int64_t)i * nxs_width(type), &(u64){random_bits() | 1},
             (size_t)nxs_width(type));
    }
}

#endif
