/* Long steps can be stopped, and give way to short ones. */
#include <unistd.h>

#include "programs.h"

/* Each has one large step, and an input %0 of the given type. */
static const struct {
  const char *type, *body;
} kernels[] = {
    {"f32[]", "%1 = view -1 0 %0 : f32[4000000]\n%2 = map exp %1 : f32[4000000]\nreturn %2"},
    {"f32[]", "%1 = view -1 0 %0 : f32[4000000]\n%2 = reduce add 0 %1 : f32[]\nreturn %2"},
    {"f32[]", "%1 = view -1 0 -1 0 %0 : f32[1000 1000]\n%2 = map exp %1 : f32[1000 1000]\n"
              "%3 = reduce add 1 %2 : f32[1000]\n%4 = view 0 0 1 -1 0 %3 : f32[1000 1000]\n"
              "%5 = map divide %2 %4 : f32[1000 1000]\nreturn %5"},
    {"f32[1536 1536]", "%1 = dot 0 2 2 1 %0 %0 : f32[1536 1536]\nreturn %1"},
    {"s32[400 400]", "%1 = dot 0 2 2 1 %0 %0 : s32[400 400]\nreturn %1"},
    {"f32[40000000]", "%1 = dot 0 0 %0 %0 : f32[]\nreturn %1"},
    {"f32[9000 2 2]", "%1 = dot 0 1 3 0 3 2 %0 %0 : f32[9000 2 2]\nreturn %1"},
    {"f32[2000 16]",
     "%1 = reshape %0 : f32[1 2000 16]\n%2 = view 0 0 -1 0 %0 : f32[1]\n"
     "%3 = constant 64 : s32[1]\n%4 = constant 8 : u8[1 1]\n%5 = reshape %2 : f32[1 1]\n"
     "%6 = attention 1 1 %0 %1 %1 %2 %3 %3 %2 %4 %5 : f32[2000 16]\nreturn %6"},
    {"u8[9000000]", "%1 = variable : u8[9000000]\nassign %1 %0\nreturn %1"},
    {"s64[100000 1]", "%1 = gather 0 %0 %0 : s64[100000 1 1]\nreturn %1"},
    {"f32[100000]", "%1 = variable : f32[100000]\n%2 = variable : s64[100000]\n"
                    "routine sort 0 %1 %2 %0\nreturn %1"},
    {"f32[100000]", "%1 = variable : f32[3]\n%2 = variable : s64[3]\n"
                    "routine sort 0 %1 %2 %0\nreturn %1"},
    {"f32[100000]", "%1 = variable : f32[100000]\nroutine scan 0 0 %1 %0\nreturn %1"},
    {"f32[32768]", "%1 = variable : c64[32768]\nroutine fft 0 32768 0 0 %1 %0\nreturn %1"},
    {"f32[10007]", "%1 = variable : c64[10007]\nroutine fft 0 10007 0 0 %1 %0\nreturn %1"},
    {"c64[20 3 3]",
     "%1 = variable : c64[20 3 3]\nroutine triangular_solve 1 1 0 %1 %0 %0\nreturn %1"},
    {"f32[2000 3 3]",
     "%1 = variable : f32[2000 3 3]\nroutine triangular_solve 1 1 0 %1 %0 %0\nreturn %1"},
    {"f32[4000 3 3]", "%1 = dot 0 1 3 0 3 2 %0 %0 : f32[4000 3 3]\nreturn %1"},
};

typedef struct {
  int checks, stop_at;
} counter;

static bool count_check(void *context) {
  counter *c = context;
  return ++c->checks != c->stop_at;
}

/* Returns the checks that the run made, and copies its result to `result`. */
static int checks_until(const nxs_executable *executable, const void *input, int stop_at,
                        char *result) {
  nxs_run *run = prepare(executable, INPUTS(input), 0);
  counter c = {0, stop_at};
  run->fibers[0].preemption = (nxs_preemption){.check = count_check, .context = &c};
  while (!run->fibers[0].preemption.stopped && nxs_fiber_advance(run->fibers) != NXS_ENDED) {
  }
  memcpy(result, nxs_run_result(run, 0)->data, nxs_run_result(run, 0)->bytes);
  nxs_run_free(run);
  return c.checks;
}

static void every_kernel_stops_when_it_is_told_to(void) {
  for (int k = 0; k < COUNT(kernels); k += THINNING) {
    nxs_executable *executable =
        compile(program("mesh 1\n%%0 = input : %s\n%s", kernels[k].type, kernels[k].body));
    size_t bytes = (size_t)buffer_bytes(executable, 1);
    char *input = allocate(buffer_bytes(executable, 0), 1);
    char *whole = allocate((int64_t)bytes, 1), *part = allocate((int64_t)bytes, 1);
    memset(input, 0x3F, (size_t)buffer_bytes(executable, 0));

    int checks = checks_until(executable, input, 0, whole);
    if (!CHECK(checks >= 4)) printf("%d checks in\n%s\n", checks, source);
    for (int stop_at = 1; stop_at < checks - 1; stop_at += 1 + checks / 8)
      if (!CHECK(checks_until(executable, input, stop_at, part) == stop_at &&
                 (stop_at > 1 || memcmp(whole, part, bytes) != 0)))
        printf("check %d of\n%s\n", stop_at, source);
    free(input);
    free(whole);
    free(part);
    nxs_executable_free(executable);
  }
}

/* Sums `count` ones, in one step. */
static nxs_executable *ones(int64_t count) {
  return compile(program("mesh 2\n%%0 = constant 8 : s64[]\n"
                         "%%1 = view -1 0 %%0 : s64[%" PRId64 "/0]\n"
                         "%%2 = reduce add 0 %%1 : s64[] partial/0\n"
                         "%%3 = all_reduce add %%2 : s64[]\nreturn %%3",
                         count));
}

/* The first two would take hours, and the second starts inside the first. */
static void smaller_steps_run_inside_larger_ones(void) {
  const int64_t counts[] = {NXS_MAX_ELEMENTS, NXS_MAX_ELEMENTS / 8, NXS_MAX_ELEMENTS, 1000000};
  nxs_executable *executables[4];
  nxs_run *runs[4];
  outcome outcomes[4];
  for (int i = 0; i < 4; i++) {
    executables[i] = ones(counts[i]);
    submit(runs[i] = prepare(executables[i], NULL, 0), &outcomes[i]);
    usleep(20000);
  }
  CHECK(await(&outcomes[3]) == NXS_OK && *(int64_t *)nxs_run_result(runs[3], 0)->data == counts[3]);
  for (int i = 2; i >= 0; i--) {
    nxs_devices_cancel(runs[i]);
    CHECK(await(&outcomes[i]) == NXS_CANCELLED);
  }
  for (int i = 0; i < 4; i++) {
    nxs_run_free(runs[i]);
    nxs_executable_free(executables[i]);
  }
}

static void stopping_the_devices_interrupts_a_step(void) {
  nxs_executable *executable = ones(NXS_MAX_ELEMENTS);
  nxs_run *run = prepare(executable, NULL, 0);
  outcome o;
  submit(run, &o);
  usleep(20000);
  nxs_devices_stop();
  CHECK(await(&o) == NXS_CANCELLED);
  nxs_run_free(run);
  nxs_executable_free(executable);
}

static void a_product_that_is_cut_into_blocks_is_right(void) {
  enum { ROWS = 2100, COLUMNS = 1300, DEPTH = 1030 };
  nxs_executable *executable =
      compile(program("mesh 1\n%%0 = input : f64[%d %d]\n%%1 = input : f64[%d %d]\n"
                      "%%2 = dot 0 2 2 1 %%0 %%1 : f64[%d %d]\nreturn %%2",
                      ROWS, DEPTH, DEPTH, COLUMNS, ROWS, COLUMNS));
  double *a = allocate((int64_t)ROWS * DEPTH, 8), *b = allocate((int64_t)DEPTH * COLUMNS, 8);
  for (int i = 0; i < ROWS * DEPTH; i++)
    a[i] = below(9);
  for (int i = 0; i < DEPTH * COLUMNS; i++)
    b[i] = below(9);
  nxs_run *run = prepare(executable, INPUTS(a, b), 0);
  run_in_turns(run, false);
  const double *c = (const double *)nxs_run_result(run, 0)->data;
  for (int at = ROWS * COLUMNS - 1; at >= 0; at -= 997) {
    double sum = 0;
    for (int k = 0; k < DEPTH; k++)
      sum += a[at / COLUMNS * DEPTH + k] * b[k * COLUMNS + at % COLUMNS];
    CHECK(c[at] == sum);
  }
  free(a);
  free(b);
  nxs_run_free(run);
  nxs_executable_free(executable);
}

static void a_copy_that_is_cut_into_pieces_is_right(void) {
  static const int shapes[][2] = {{1, 2500000}, {3, 1100000}, {2500, 1001}};
  for (int s = 0; s < COUNT(shapes); s++) {
    int rows = shapes[s][0], columns = shapes[s][1], wrong = 0;
    char *in = allocate(rows, columns + 1), *out = allocate(rows, columns);
    for (int i = 0; i < rows * (columns + 1); i++)
      in[i] = (char)(i % 127);
    evaluate(program("mesh 1\n%%0 = input : u8[%d %d]\n%%1 = view 0 1 0 1 1 1 %%0 : u8[%d %d]\n"
                     "%%2 = variable : u8[%d %d]\nassign %%2 %%1\nreturn %%2",
                     rows, columns + 1, rows, columns, rows, columns),
             INPUTS(in), out);
    for (int i = 0; i < rows * columns; i++)
      wrong += out[i] != in[i + i / columns + 1];
    CHECK(wrong == 0);
    free(in);
    free(out);
  }
}

int main(void) {
  nxs_blas_prepare_thread();
  RUN(every_kernel_stops_when_it_is_told_to);
  RUN(smaller_steps_run_inside_larger_ones);
  RUN(stopping_the_devices_interrupts_a_step);
  RUN(a_product_that_is_cut_into_blocks_is_right);
  RUN(a_copy_that_is_cut_into_pieces_is_right);
  nxs_devices_stop();
  return finish();
}
