/* Damaged programs must be refused with a message, or else run without a sanitizer's complaint.
 * `mutation_test FIRST COUNT` tries other seeds. */
#include <glob.h>

#include "exercise.h"
#include "generator.h"
#include "kernels/routine.h"
#include "mutator.h"

enum { MUTANTS_PER_PROGRAM = 40 };

static uint64_t first_seed, seeds = 500 / THINNING / THINNING;

/* The text has no terminator, so that ASan sees a read past its end. */
static bool try_mutant(void) {
  char *text = memcpy(allocate((int64_t)source_length, 1), source, source_length);
  verdict v = exercise(text, source_length);
  free(text);
  if (!CHECK(!v.fault)) printf("%s:\n%s\n", v.fault, source);
  return v.ran;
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

static bool needs_lapack(const char *program) {
  for (int i = 0; nxs_routine_at(i); i++) {
    const nxs_routine *routine = nxs_routine_at(i);
    char call[40];
    snprintf(call, sizeof call, "routine %s ", routine->name);
    if (routine->uses_blas && !routine->has_fallback && strstr(program, call)) return true;
  }
  return false;
}

/* The fuzzer starts from these files, among which are all that it has found faults with. */
static void the_kept_programs_are_refused_or_run_cleanly(void) {
  glob_t files;
  if (!CHECK(glob("test/c/fuzz/programs/*", 0, NULL, &files) == 0)) return;
  for (size_t i = 0; i < files.gl_pathc; i++) {
    FILE *file = fopen(files.gl_pathv[i], "rb");
    if (!CHECK(file)) continue;
    source[source_length = fread(source, 1, sizeof source - 1, file)] = 0;
    fclose(file);
    bool runs = !strstr(files.gl_pathv[i], "refused") && !strstr(files.gl_pathv[i], "huge");
    runs &= nxs_blas()->found || !needs_lapack(source);
    if (!CHECK(try_mutant() == runs)) printf("%s\n", files.gl_pathv[i]);
  }
  globfree(&files);
}

int main(int argc, char **argv) {
  if (argc == 3) {
    first_seed = strtoull(argv[1], NULL, 10);
    seeds = strtoull(argv[2], NULL, 10);
  }
  nxs_blas_prepare_thread();
  RUN(mutants_are_refused_or_run_cleanly);
  RUN(the_kept_programs_are_refused_or_run_cleanly);
  return finish();
}
