#include <inttypes.h>

#include "compile/executable.h"

static const char *const space_names[] = {"shared", "private",  "tile",   "input",
                                          "output", "constant", "counter"};

static void describe_accesses(const nxs_schedule *schedule, const nxs_step *step, bool writes,
                              FILE *to) {
  for (const nxs_access *access = step->access; access < step->access + step->access_count;
       access++)
    if (access->writes == writes)
      (void)fprintf(to, " %s%d", space_names[nxs_accessed(schedule, access)->space],
                    access->storage);
}

static void describe_step(const nxs_schedule *schedule, const nxs_step *step, FILE *to) {
  (void)fputs(step->name ? step->name : step->kind->name, to);

  for (int i = 0; i < step->rank; i++) {
    (void)fprintf(to, "%s%" PRId64, i ? "x" : " ", step->loop[i].extent);
    int parts = nxs_split_parts(&schedule->mesh, step->loop[i].split) * step->loop[i].cuts;
    if (parts > 1) (void)fprintf(to, "/%d", parts);
  }
  for (int t = 0; t < step->instruction_count; t++) {
    if (step->access[step->instruction[t].access].places) (void)fputs(" gather", to);
    if (step->instruction[t].kind == NXS_APPLY)
      (void)fprintf(to, " %s", nxs_functions[step->instruction[t].function].name);
  }
  if (step->access_count) {
    (void)fputs(":", to);
    describe_accesses(schedule, step, false, to);
    (void)fputs(" ->", to);
    describe_accesses(schedule, step, true, to);
  }
}

void nxs_describe(const nxs_executable *executable, FILE *to) {
  for (int i = 0; i < executable->schedule.steps.count; i++) {
    const nxs_step *step = executable->schedule.steps.at[i];
    if (step->barrier) (void)fputs(step->peers ? "wait for peers\n" : "barrier\n", to);
    if (step->group.length) (void)fprintf(to, "tiled group of %d\n", step->group.length);
    describe_step(&executable->schedule, step, to);
    (void)fputs("\n", to);
  }
}
