/* The ops that only move elements: gather, scatter, pad, concatenate and reshape. */
#include "reference.h"

/* Checks the program with each type that the reference has in place of every T. */
static void check_each_type(const char *text, bool adds) {
  for (nxs_type type = 0; type < (adds ? (nxs_type)NXS_COMPUTE_TYPES : NXS_F8); type++) {
    program("%s", "");
    for (const char *at = text; *at; at++)
      append("%.*s", *at == 'T' ? 8 : 1, *at == 'T' ? nxs_types[type].name : at);
    CHECK(matches_reference(source));
  }
}

static void gathers_clamp(void) {
  int32_t x[] = {10, 11, 12, 13}, z[10];
  int64_t starts[] = {1, 3, -1, INT64_MAX, INT64_MIN};
  evaluate("mesh 1\n%0 = input : s32[4]\n%1 = input : s64[5 1]\n"
           "%2 = gather 0 %0 %1 : s32[5 2]\nreturn %2",
           INPUTS(x, starts), z);
  CHECK(memcmp(z, (int32_t[]){11, 12, 12, 13, 10, 11, 12, 13, 10, 11}, sizeof z) == 0);
}

static void scatters_go_in_order_and_skip(void) {
  int32_t x[] = {10, 20, 30, 40}, windows[] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 9}, z[4];
  int64_t starts[] = {0, 1, 3, INT64_MIN, INT64_MAX};
  for (int adds = 0; adds < 2; adds++) {
    evaluate(program("mesh 1\n%%0 = input : s32[4]\n%%1 = input : s64[5 1]\n"
                     "%%2 = input : s32[5 2]\n%%3 = scatter %s 0 %%0 %%1 %%2 : s32[4]\nreturn %%3",
                     adds ? "add" : "copy"),
             INPUTS(x, starts, windows), z);
    CHECK(memcmp(z, adds ? (int32_t[]){11, 25, 34, 40} : (int32_t[]){1, 3, 4, 40}, sizeof z) == 0);
  }
}

static void gathers(void) {
  check_each_type("mesh 2 2\n"
                  "%0 = input : T[9 7/1 8]\n"
                  "%1 = input : s64[5/0 3 2]\n"
                  "%2 = gather 2 0 %0 %1 : T[5/0 3 2 7/1 3]\n"
                  "%3 = input : s64[1]\n"
                  "%4 = gather 0 %0 %3 : T[4 7/1 8]\n"
                  "%5 = iota 0 : s64[11 1]\n"
                  "%6 = gather 2 %0 %5 : T[11 9 7/1 1]\n"
                  "return %2 %4 %6",
                  false);
}

static void scatters(void) {
  check_each_type("mesh 3\n"
                  "%0 = input : T[9 7/0 8]\n"
                  "%1 = input : s64[6 4 2]\n"
                  "%2 = input : T[6 4 2 7/0 3]\n"
                  "%3 = scatter copy 2 0 %0 %1 %2 : T[9 7/0 8]\n"
                  "return %3",
                  false);
  /* Large enough for replicas to divide, which they must not do across overlapping windows. */
  check_each_type("mesh 3\n"
                  "%0 = input : T[40 50]\n"
                  "%1 = input : s64[12 1]\n"
                  "%2 = input : T[12 33 50]\n"
                  "%3 = scatter add 0 %0 %1 %2 : T[40 50]\n"
                  "return %3",
                  true);
}

/* Runs `text` with each type of index for every I, and each length of window for every W. */
static void check_each_index(const char *text, bool adds) {
  static const char *const types[] = {"s64", "s32", "u8"};
  static const char *const lengths[] = {"1", "2", "3", "5", "11", "33", "70", "600"};
  for (int i = 0; i < 3; i++)
    for (int w = 0; w < (i == 1 ? 8 : 2); w++) {
      char filled[1024], *to = filled;
      for (const char *at = text; *at; at++)
        to += snprintf(to, 4, "%.*s", *at == 'I' || *at == 'W' ? 3 : 1,
                       *at == 'I'   ? types[i]
                       : *at == 'W' ? lengths[w]
                                    : at);
      check_each_type(filled, adds);
    }
}

static void rows_of_every_length(void) {
  check_each_index("mesh 1\n"
                   "%0 = input : T[10 W]\n"
                   "%1 = input : s64[270 1]\n"
                   "%2 = map convert %1 : I[270 1]\n"
                   "%3 = gather 0 %0 %2 : T[270 1 W]\n"
                   "%4 = view 269 0 0 -1 -1 0 %2 : I[270 1]\n"
                   "%5 = scatter copy 0 %0 %4 %3 : T[10 W]\n"
                   "%6 = iota 0 : s32[10 1]\n"
                   "%7 = view 9 0 0 -1 -1 0 %6 : s32[10 1]\n"
                   "%8 = reshape %0 : T[10 1 W]\n"
                   "%9 = scatter copy 0 %5 %7 %8 : T[10 W]\n"
                   "return %3 %5 %9",
                   false);
  check_each_index("mesh 1\n"
                   "%0 = input : T[10 W]\n"
                   "%1 = input : s64[270 1]\n"
                   "%2 = map convert %1 : I[270 1]\n"
                   "%3 = input : T[270 1 W]\n"
                   "%4 = scatter add 0 %0 %2 %3 : T[10 W]\n"
                   "%5 = iota 0 : s32[270 1]\n"
                   "%6 = reshape %3 : T[270 W]\n"
                   "%7 = scatter add 0 %6 %5 %3 : T[270 W]\n"
                   "return %4 %7",
                   true);
}

static void rows_of_a_table_that_is_prefetched(void) {
  check_each_type("mesh 1\n"
                  "%0 = input : T[9000 9]\n"
                  "%1 = iota 0 : s32[9000 1]\n"
                  "%2 = view 8999 0 0 -31 -1 0 %1 : s32[270 1]\n"
                  "%3 = gather 0 %0 %2 : T[270 1 9]\n"
                  "%4 = view 5 0 0 29 -1 0 %1 : s32[270 1]\n"
                  "%5 = scatter add 0 %0 %4 %3 : T[9000 9]\n"
                  "return %3 %5",
                  true);
}

/* Each device starts from the table, so that is zeros. Some have no rows. */
static void scatters_of_split_rows(void) {
  static const int rows[] = {1, 2, 301}, lengths[] = {1, 5, 600};
  char text[1024];
  for (int i = 0; i < 9; i++) {
    int r = rows[i / 3], n = lengths[i % 3];
    snprintf(text, sizeof text,
             "mesh 3 2\n"
             "%%0 = input : T[9/1 %d]\n"
             "%%1 = map subtract %%0 %%0 : T[9/1 %d]\n"
             "%%2 = input : s64[%d/0 2 1]\n"
             "%%3 = input : T[%d/0 2 1 %d]\n"
             "%%4 = scatter add 0 %%1 %%2 %%3 : T[9/1 %d] partial/0\n"
             "%%5 = all_reduce add %%4 : T[9/1 %d]\n"
             "return %%5",
             n, n, r, r, n, n, n);
    check_each_type(text, true);
  }
}

static void pads(void) {
  check_each_type("mesh 2\n"
                  "%0 = input : T[3/0 4 5]\n"
                  "%1 = input : T[]\n"
                  "%2 = pad 0 0 0 1 2 0 3 0 0 %0 %1 : T[3/0 7 8]\n"
                  "%3 = pad 0 0 0 2 0 0 1 1 2 %0 %1 : T[3/0 6 15]\n"
                  "%4 = pad 0 0 0 0 1 1 0 70 0 %0 %1 : T[3/0 8 75]\n"
                  "%5 = pad 0 0 0 0 0 0 0 0 0 %0 %1 : T[3/0 4 5]\n"
                  "%6 = pad %1 %1 : T[]\n"
                  "return %2 %3 %4 %5 %6",
                  false);
}

static void concatenations(void) {
  check_each_type("mesh 4\n"
                  "%0 = input : T[5/0 3 70]\n"
                  "%1 = input : T[5/0 1 70]\n"
                  "%2 = concatenate 1 %0 %1 %0 : T[5/0 7 70]\n"
                  "%3 = concatenate 2 %1 %1 : T[5/0 1 140]\n"
                  "%4 = concatenate 1 %1 : T[5/0 1 70]\n"
                  "return %2 %3 %4",
                  false);
}

/* All channels or the last few, which end where the input does, by copies and in a loop. */
static void channels_separate_and_join(void) {
  static const int pixels[] = {5, 9, 33, 34, 127};
  char text[1024];
  for (int channels = 2; channels <= 4; channels++)
    for (int taken = 1; taken <= channels; taken++)
      for (int p = 0; p < COUNT(pixels); p++) {
        int n = pixels[p];
        (void)snprintf(text, sizeof text,
                       "mesh 1\n"
                       "%%0 = input : T[%d %d]\n"
                       "%%1 = view 0 %d 1 1 0 1 %%0 : T[%d %d]\n"
                       "%%2 = input : T[%d %d]\n"
                       "%%3 = view 0 0 1 1 0 1 %%2 : T[%d %d]\n"
                       "%%4 = input : u8[%d %d]\n"
                       "%%5 = map select %%4 %%1 %%2 : T[%d %d]\n"
                       "return %%1 %%3 %%5",
                       n, channels, channels - taken, taken, n, taken, n, n, taken, taken, n, taken,
                       n);
        check_each_type(text, false);
      }
}

static void reshapes(void) {
  check_each_type("mesh 4\n"
                  "%0 = input : T[12 8/0]\n"
                  "%1 = reshape %0 : T[16 6/0]\n"
                  "%2 = view 0 0 1 1 0 1 %0 : T[8/0 12]\n"
                  "%3 = reshape %2 : T[2/0 4 3 4]\n"
                  "%4 = reshape %2 : T[96/0]\n"
                  "return %1 %3 %4",
                  false);
}

/* Pixels whose channels are dropped, repeated or reversed, forward and backward, alone and in a
 * loop's code. */
static void pixels_are_regrouped(void) {
  static const nxs_type types[] = {NXS_U8, NXS_S16, NXS_F32, NXS_S64};
  for (int trial = 0; trial < 1200 / THINNING && !checks_failed; trial++) {
    const char *t = nxs_types[types[below(COUNT(types))]].name;
    int taken = 2 + below(one_in(4) ? 6 : 3), across = below(4) - 1,
        down = one_in(4)   ? -1
               : one_in(4) ? 2
                           : 1;
    int span = (taken - 1) * abs(across) + 1, channels = span + below(one_in(4) ? 6 : 2);
    int rows = 2 + below(one_in(8) ? 4000 : 200), all = (rows - 1) * abs(down) + 1;
    program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = input : %s[%d]\n", t, all, channels, t, taken);
    append("%%2 = view %d %d 0 %d 1 %d %%0 : %s[%d %d]\n", down < 0 ? all - 1 : 0,
           below(channels - span + 1) + (across < 0 ? span - 1 : 0), down, across, t, rows, taken);
    append("%%3 = view 0 -1 0 0 1 %%1 : %s[%d %d]\n", t, rows, taken);
    append("%%4 = map convert %%2 : s64[%d %d]\n%%5 = map convert %%3 : s64[%d %d]\n", rows, taken,
           rows, taken);
    append("%%6 = map add %%4 %%5 : s64[%d %d]\nreturn %%2 %%6", rows, taken);
    CHECK(matches_reference(source));
  }
}

static void check_views(int height, int width, int channels) {
  char text[1024];
  (void)snprintf(text, sizeof text,
                 "mesh 1\n%%0 = input : T[%d %d %d]\n"
                 "%%1 = view 0 0 0 1 1 0 1 2 1 %%0 : T[%d %d %d]\n"
                 "%%2 = view 0 %d 0 1 -1 0 1 2 1 %%0 : T[%d %d %d]\n"
                 "%%3 = view 0 %d %d 0 1 1 -1 2 -1 %%0 : T[%d %d %d]\n"
                 "%%4 = view 0 0 0 1 1 -1 0 2 1 %%0 : T[%d 3 %d]\nreturn %%1 %%2 %%3 %%4",
                 height, width, channels, width, height, channels, width - 1, width, height,
                 channels, width - 1, channels - 1, height, width, channels, width, channels);
  check_each_type(text, false);
}

static void images_are_transposed_turned_reversed_and_repeated(void) {
  static const int sizes[][3] = {{70, 83, 1}, {17, 130, 1}, {300, 270, 1}, {35, 67, 2},
                                 {33, 40, 3}, {5, 9, 7},    {34, 33, 17},  {2, 1500, 5},
                                 {3, 4, 33},  {2, 3, 140}};
  for (int s = 0; s < COUNT(sizes); s++)
    check_views(sizes[s][0], sizes[s][1], sizes[s][2]);
}

/* The rows of indices have gaps between them, so they are not taken as one. */
static void short_rows_of_indices(void) {
  check_each_type("mesh 1\n"
                  "%0 = input : T[9]\n"
                  "%1 = input : s64[300 38 1]\n"
                  "%2 = view 0 1 0 0 1 1 1 2 1 %1 : s64[300 37 1]\n"
                  "%3 = gather 0 %0 %2 : T[300 37 1]\n"
                  "%4 = input : T[300 37 1]\n"
                  "%5 = scatter copy 0 %0 %2 %4 : T[9]\n"
                  "%6 = input : T[9 2]\n"
                  "%7 = gather 0 %6 %2 : T[300 37 1 2]\n"
                  "return %3 %5 %7",
                  false);
}

int main(void) {
  RUN_ON_EACH_ISA(gathers_clamp);
  RUN_ON_EACH_ISA(scatters_go_in_order_and_skip);
  RUN_ON_EACH_ISA(gathers);
  RUN_ON_EACH_ISA(scatters);
  RUN_ON_EACH_ISA(rows_of_every_length);
  RUN_ON_EACH_ISA(rows_of_a_table_that_is_prefetched);
  RUN(scatters_of_split_rows);
  RUN_ON_EACH_ISA(pads);
  RUN_ON_EACH_ISA(concatenations);
  RUN_ON_EACH_ISA(channels_separate_and_join);
  RUN_ON_EACH_ISA(pixels_are_regrouped);
  RUN_ON_EACH_ISA(images_are_transposed_turned_reversed_and_repeated);
  RUN_ON_EACH_ISA(short_rows_of_indices);
  RUN_ON_EACH_ISA(reshapes);
  nxs_devices_stop();
  return finish();
}
