/* Random sharded programs against the reference. `random_test FIRST COUNT` tries other seeds. */
#include "generator.h"
#include "reference.h"

static uint64_t first_seed, seeds = 3000 / THINNING;

static void try_seeds(uint64_t count, bool large) {
  for (uint64_t seed = first_seed; seed < first_seed + count && !checks_failed; seed++) {
    isa = (int)(seed % (uint64_t)isa_count());
    jit_mode = seed / (uint64_t)isa_count() % 3;
    if (!CHECK(matches_reference(random_program(seed, large)))) printf("seed %" PRIu64 "\n", seed);
  }
}

static void small_programs_match_the_reference(void) {
  try_seeds(seeds, false);
}

static void large_programs_match_the_reference(void) {
  try_seeds(seeds / 40, true);
}

static void large_programs_reach_every_kind_of_schedule(void) {
  static const char *const features[] = {"tiled group of", "tile",   "barrier", "private", "shared",
                                         "counter",        "gather", "scatter", "dot",     "else",
                                         "wait for peers"};
  for (int f = 0; f < COUNT(features); f++) {
    uint64_t seed = 0;
    while (seed < 75 && !strstr(describe(random_program(seed, true)), features[f]))
      seed++;
    if (!CHECK(seed < 75)) printf("no %s\n", features[f]);
  }
}

static void large_programs_keep_intermediates_in_their_results(void) {
  int reusing = 0;
  for (uint64_t seed = 0; seed < 1000 / THINNING; seed++) {
    nxs_executable *executable = compile(random_program(seed, true));
    bool reuses = false;
    for (int s = 0; s < executable->schedule.storages.count; s++)
      reuses |= executable->schedule.storages.at[s].in_result != 0;
    nxs_executable_free(executable);
    if (reuses) reusing += CHECK(matches_reference(source));
  }
  CHECK(reusing > 0);
}

int main(int argc, char **argv) {
  if (argc == 3) {
    first_seed = strtoull(argv[1], NULL, 10);
    seeds = strtoull(argv[2], NULL, 10);
  }
  RUN(small_programs_match_the_reference);
  RUN(large_programs_match_the_reference);
  RUN(large_programs_reach_every_kind_of_schedule);
  RUN(large_programs_keep_intermediates_in_their_results);
  nxs_devices_stop();
  return finish();
}
