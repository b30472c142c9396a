/* Damaged programs must be refused with a message, or else run without a sanitizer's complaint.
 * `mutation_test FIRST COUNT` tries other seeds. */
#include "generator.h"

enum { MUTANTS_PER_PROGRAM = 40, MOST_BYTES = 1 << 22, MOST_STEPS = 2000 };

static uint64_t first_seed, seeds = 500 / THINNING / THINNING;

static bool is_in_word(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || c == '_';
}

static void append_replacement(char first) {
  static const char *const numbers[] = {"-1", "32", "65536", "2147483648", "17592186044416"};
  if (first > '9') {
    append("%s", one_in(3)   ? nxs_types[below(NXS_TYPE_COUNT)].name
                 : one_in(2) ? nxs_functions[below(NXS_FUNCTION_COUNT)].name
                             : "end");
  } else if (one_in(4)) {
    append("%s", numbers[below(COUNT(numbers))]);
  } else {
    append("%d", below(one_in(2) ? 3 : 20));
  }
}

/* Changing every occurrence of a word keeps more mutants valid than changing one. */
static void mutate(const char *text, int length) {
  int start = below(length), size = 0;
  if (!is_in_word(text[start])) {
    program("%.*s%.*s%s", start, text, below(2), &" \n/%-[]:\xFF"[below(9)],
            one_in(8) ? "" : text + start + below(2));
    return;
  }
  while (start > 0 && is_in_word(text[start - 1]))
    start--;
  while (is_in_word(text[start + size]))
    size++;

  bool everywhere = one_in(2);
  uint64_t choice = random_bits();
  program("%s", "");
  for (int at = 0; at < length; at++) {
    bool same = everywhere && at > 0 && !is_in_word(text[at - 1]) && text[at - 1] != '%' &&
                strncmp(text + at, text + start, (size_t)size) == 0 && !is_in_word(text[at + size]);
    if (at == start || same) {
      random_state = choice;
      append_replacement(text[start]);
      at += size - 1;
    } else {
      source[source_length++] = text[at];
    }
  }
  source[source_length] = 0;
}

static bool is_small(const nxs_executable *executable) {
  const nxs_schedule *schedule = &executable->schedule;
  bool small = nxs_arena_bytes(executable) <= MOST_BYTES;
  for (int i = 0; i < schedule->buffers.count; i++)
    small &= buffer_bytes(executable, i) <= MOST_BYTES;
  for (int i = 0; i < schedule->steps.count; i++)
    small &= schedule->steps.at[i]->work <= MOST_BYTES;
  return small;
}

/* A mutant may loop for ever, so it gets a budget of steps. */
static void run_for_a_while(const nxs_executable *executable) {
  static uint64_t noise[MOST_BYTES / sizeof(uint64_t)];
  for (int i = 0; i < 512; i++)
    noise[i] = random_bits();
  const void *inputs[MAX_BUFFERS];
  for (int i = 0; i < MAX_BUFFERS; i++)
    inputs[i] = noise;
  nxs_run *run = prepare(executable, inputs, 0);
  for (int i = 0; i < MOST_STEPS; i++)
    nxs_task_advance(&run->tasks[i % executable->schedule.mesh.devices]);
  nxs_run_free(run);
}

/* The text has no terminator, so that ASan sees a read past its end. */
static bool try_mutant(void) {
  char *text = memcpy(allocate((int64_t)source_length, 1), source, source_length);
  nxs_executable *executable;
  nxs_error error = {""};
  nxs_status status = nxs_compile((nxs_bytes){text, source_length},
                                  (nxs_bytes){(const char *)&constants, sizeof constants},
                                  nxs_isa_at(0), &executable, &error);
  free(text);
  CHECK(status == NXS_OK || (status == NXS_INVALID && !executable && error.text[0]));
  bool runs = status == NXS_OK && is_small(executable);
  if (runs) run_for_a_while(executable);
  nxs_executable_free(executable);
  return runs;
}

static void mutants_are_refused_or_run_cleanly(void) {
  static char original[sizeof source];
  uint64_t ran = 0;
  for (uint64_t seed = first_seed; seed < first_seed + seeds; seed++) {
    int length = snprintf(original, sizeof original, "%s", random_program(seed, false));
    for (int i = 0; i < MUTANTS_PER_PROGRAM; i++) {
      mutate(original, length);
      ran += strcmp(source, original) != 0 && try_mutant();
    }
  }
  /* Otherwise this would only test the parser. */
  CHECK(ran > seeds);
}

int main(int argc, char **argv) {
  if (argc == 3) {
    first_seed = strtoull(argv[1], NULL, 10);
    seeds = strtoull(argv[2], NULL, 10);
  }
  nxs_blas_prepare_thread();
  RUN(mutants_are_refused_or_run_cleanly);
  return finish();
}
