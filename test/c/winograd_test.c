/* The convolutions that go by Winograd's method. It is exact on the reference's small integers. */
#include <math.h>

#include "kernels/elements.h"
#include "kernels/matmul/winograd.h"
#include "reference.h"

typedef struct {
  int images, rows, columns, in, out;
} sizes;

static const char *channels_first(int devices, sizes s, int dilation) {
  program("mesh %d\n%%0 = input : f32[%d %d %d %d]\n%%1 = input : f32[%d %d 3 3]\n", devices,
          s.images, s.in, s.rows + 2 * dilation, s.columns + 2, s.out, s.in);
  append("%%2 = view 0 0 0 0 0 1 1 1 2 1 3 1 2 %d 3 1 %%0 : f32[%d %d %d %d 3 3]\n", dilation,
         s.images, s.in, s.rows, s.columns);
  append("%%3 = dot 0 4 2 3 5 6 1 4 5 6 %%2 %%1 : f32[%d %d %d %d]\nreturn %%3", s.images, s.out,
         s.rows, s.columns);
  return source;
}

/* As in a gradient, the weights are reversed, and come first. */
static const char *channels_last(int devices, sizes s) {
  program("mesh %d\n%%0 = input : f32[%d %d %d %d]\n%%1 = input : f32[3 3 %d %d]\n", devices,
          s.images, s.rows + 2, s.columns + 2, s.in, s.in, s.out);
  append("%%2 = view 0 0 0 0 0 1 1 1 2 1 1 1 2 1 3 1 %%0 : f32[%d %d %d 3 3 %d]\n", s.images,
         s.rows, s.columns, s.in);
  append("%%3 = view 2 2 0 0 0 -1 1 -1 2 1 3 1 %%1 : f32[3 3 %d %d]\n", s.in, s.out);
  append("%%4 = dot 4 5 6 3 0 1 2 4 5 6 %%3 %%2 : f32[%d %d %d %d]\nreturn %%4", s.images, s.rows,
         s.columns, s.out);
  return source;
}

static void patches_and_blocks_cover_every_edge(void) {
  static const sizes cases[] = {{1, 10, 10, 32, 16}, {2, 7, 9, 32, 48},  {1, 3, 63, 80, 32},
                                {1, 65, 2, 32, 80},  {25, 2, 3, 48, 64}, {1, 9, 14, 144, 16},
                                {1, 7, 7, 80, 80}};
  for (int i = 0; i < COUNT(cases); i += THINNING) {
    CHECK(matches_reference(channels_first(1 + i % 2, cases[i], 1)));
    CHECK(matches_reference(channels_last(1, cases[i])));
  }
}

static void what_only_looks_alike_is_still_right(void) {
  CHECK(matches_reference(channels_first(1, (sizes){1, 10, 10, 32, 16}, 2)));
  CHECK(matches_reference(channels_first(1, (sizes){1, 10, 10, 40, 16}, 1)));
  CHECK(matches_reference(channels_first(3, (sizes){3, 3, 30, 32, 24}, 1)));
}

enum { SIDE = 12, PADDED = SIDE + 2, IN = 32, OUT = 16 };
static f32 image[IN][PADDED][PADDED], weights[OUT][IN][3][3], result[OUT][SIDE][SIDE];

static void fill_evenly(f32 *data, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof *data; i++)
    data[i] = (f32)(below(2000001) - 1000000) * 1e-6F;
}

static void convolve(void) {
  evaluate(channels_first(1, (sizes){1, SIDE, SIDE, IN, OUT}, 1), INPUTS(image, weights), result);
}

/* Whether each result is within four roundings of the size of its window, or alike not finite. */
static bool is_accurate(void) {
  bool accurate = true;
  for (int i = 0; i < OUT * SIDE * SIDE; i++) {
    int o = i / SIDE / SIDE, y = i / SIDE % SIDE, x = i % SIDE;
    double sum = 0, size = 0, ours = result[o][y][x];
    for (int j = 0; j < IN * 9; j++) {
      double pixel = image[j / 9][y + j / 3 % 3][x + j % 3];
      sum += pixel * weights[o][j / 9][j / 3 % 3][j % 3];
      size += fabs(pixel);
    }
    accurate &= isfinite(sum) ? fabs(ours - sum) <= 0x1p-22 * size
                              : ours == sum || (isnan(ours) && isnan(sum));
  }
  return accurate;
}

static void the_method_is_taken_and_accurate(void) {
  fill_evenly(&image[0][0][0], sizeof image);
  fill_evenly(&weights[0][0][0][0], sizeof weights);
  convolve();
  CHECK(is_accurate());

  static _Alignas(NXS_ALIGNMENT) char scratch[NXS_WINOGRAD_SCRATCH];
  static f32 direct[OUT][SIDE][SIDE];
  nxs_operand operands[] = {
      {.base = (char *)direct, .stride = {(int64_t)SIDE * SIDE, SIDE, 1}},
      {.base = (char *)image, .stride = {0, PADDED, 1, (int64_t)PADDED * PADDED, PADDED, 1}},
      {.base = (char *)weights, .stride = {(int64_t)IN * 9, 0, 0, 9, 3, 1}}};
  CHECK(nxs_winograd(&(nxs_call){.rank = 6,
                                 .extent = {OUT, SIDE, SIDE, IN, 3, 3},
                                 .role = {[3] = NXS_REDUCED, NXS_REDUCED, NXS_REDUCED},
                                 .operand = operands,
                                 .isa = nxs_isa_at(isa),
                                 .scratch = scratch,
                                 .preemption = &(nxs_preemption){0}}));
  CHECK(memcmp((char *)direct, (char *)result, sizeof result) == 0);
}

static void a_wild_pixel_stays_in_its_windows(void) {
  static const f32 wild[] = {1e30F, 3e38F, INFINITY, NAN};
  for (int i = 0; i < COUNT(wild); i++) {
    fill_evenly(&image[0][0][0], sizeof image);
    fill_evenly(&weights[0][0][0][0], sizeof weights);
    image[below(IN)][below(PADDED)][below(PADDED)] = wild[i];
    convolve();
    CHECK(is_accurate());
  }
}

int main(void) {
  RUN_ON_EACH_ISA(patches_and_blocks_cover_every_edge);
  RUN(what_only_looks_alike_is_still_right);
  RUN_ON_EACH_ISA(the_method_is_taken_and_accurate);
  RUN_ON_EACH_ISA(a_wild_pixel_stays_in_its_windows);
  nxs_devices_stop();
  return finish();
}
