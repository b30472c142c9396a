/* Which steps flush subnormals, and that no thread or other run inherits their mode. */
#include <float.h>

#include "base/subnormals.h"
#include "samples.h"

enum { ROWS = 64, COLUMNS = 512, ELEMENTS = ROWS * COLUMNS };

static const float tiny = 0x1p-140F;
static float x[ELEMENTS], y[ELEMENTS];

static const char *const doubling =
    "mesh 1\n%0 = input : f32[64 512]\n%1 = map add %0 %0 : f32[64 512]\nreturn %1";
static const char *const product = "mesh 1\n%0 = input : f32[64 512]\n%1 = input : f32[512 64]\n"
                                   "%2 = dot 0 2 2 1 %0 %1 : f32[64 64]\nreturn %2";

static void fill_with(float *data, float value) {
  for (int i = 0; i < ELEMENTS; i++)
    data[i] = value;
}

static uint32_t mode(void) {
  uint32_t found = nxs_swap_flushing(0);
  nxs_swap_flushing(found);
  return found;
}

/* In bits, since a comparison of floats depends on the mode. */
static bool first_result_is(const nxs_run *run, float expected) {
  return memcmp(nxs_run_result(run, 0)->data, &(u32){*(u32 *)&expected}, sizeof(u32)) == 0;
}

static void check_doubling(bool flushes) {
  nxs_executable *executable = compile(doubling);
  nxs_run *run = prepare(executable, INPUTS(x), 0);
  uint32_t before = mode();
  run->flushes = flushes;
  run_in_turns(run, false);
  CHECK(mode() == before);
  CHECK(first_result_is(run, flushes && NXS_FLUSHING != 0 ? 0 : 0x1p-139F));
  nxs_run_free(run);
  nxs_executable_free(executable);
}

static void a_run_has_its_own_mode_and_leaves_the_threads(void) {
  fill_with(x, tiny);
  for (int i = 0; i < 4; i++) {
    nxs_swap_flushing(i / 2 ? NXS_FLUSHING : 0);
    check_doubling(i % 2);
  }
  nxs_swap_flushing(0);
}

static bool run_another(void *checks) {
  ++*(int *)checks;
  CHECK(mode() == NXS_FLUSHING);
  check_doubling(false);
  return true;
}

static void a_matmul_flushes_but_not_what_preempts_it(void) {
  fill_with(x, tiny);
  fill_with(y, 1);
  nxs_executable *executable = compile(product);
  nxs_run *run = prepare(executable, INPUTS(x, y), 0);
  int checks = 0;
  run->fibers[0].preemption = (nxs_preemption){.check = run_another, .context = &checks};
  run_in_turns(run, false);
  CHECK(checks > 0 && mode() == 0);
  CHECK(first_result_is(run, NXS_FLUSHING != 0 ? 0 : 0x1p-131F));
  nxs_run_free(run);
  nxs_executable_free(executable);
}

static void a_depthwise_convolution_flushes(void) {
  const char *text = "mesh 1\n%0 = input : f32[64 512]\n%1 = input : f32[3 512]\n"
                     "%2 = view 0 0 0 1 0 1 1 1 %0 : f32[62 3 512]\n"
                     "%3 = dot 0 2 1 2 1 %2 %1 : f32[62 512]\n"
                     "%4 = map abs %3 : f32[62 512]\nreturn %4";
  fill_with(x, tiny);
  fill_with(y, 1);
  CHECK(!strstr(describe(text), "dot"));
  evaluate(text, INPUTS(x, y), y);
  CHECK(y[0] == (NXS_FLUSHING != 0 ? 0 : 3 * tiny));
}

static const char *softmax(const char *shift) {
  return program(
      "mesh 1\n%%0 = input : f32[64 512]\n%%1 = reduce %s 1 %%0 : f32[64]\n"
      "%%2 = view 0 0 1 -1 0 %%1 : f32[64 512]\n%%3 = map subtract %%0 %%2 : f32[64 512]\n"
      "%%4 = map exp %%3 : f32[64 512]\n%%5 = reduce add 1 %%4 : f32[64]\n"
      "%%6 = view 0 0 1 -1 0 %%5 : f32[64 512]\n%%7 = map divide %%4 %%6 : f32[64 512]\n"
      "return %%7",
      shift);
}

static void a_softmax_flushes_only_what_is_subnormal(void) {
  double sum = 0;
  for (int i = 0; i < ELEMENTS; i++) {
    x[i] = (float)(i % COLUMNS) / -4;
    sum += i < COLUMNS ? exp((double)x[i]) : 0;
  }
  evaluate(softmax("max"), INPUTS(x), y);
  for (int i = 0; i < ELEMENTS; i++) {
    double exact = exp((double)x[i]) / sum;
    CHECK(exact < FLT_MIN && NXS_FLUSHING != 0 ? y[i] == 0
                                               : fabs(y[i] - exact) <= 1e-6 * exact + FLT_TRUE_MIN);
  }

  /* Without the maximum, every exponential may be subnormal. */
  for (int i = 0; i < ELEMENTS; i++)
    x[i] = 95.0F / (COLUMNS - 1);
  evaluate(softmax("add"), INPUTS(x), y);
  CHECK(y[0] == 1.0F / COLUMNS);
}

int main(void) {
  RUN_ON_EACH_ISA(a_run_has_its_own_mode_and_leaves_the_threads);
  RUN_ON_EACH_ISA(a_matmul_flushes_but_not_what_preempts_it);
  RUN_ON_EACH_ISA(a_depthwise_convolution_flushes);
  RUN_ON_EACH_ISA(a_softmax_flushes_only_what_is_subnormal);
  nxs_devices_stop();
  return finish();
}
