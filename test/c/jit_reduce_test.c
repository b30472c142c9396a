/* Reductions in JIT code against the interpreter ops. */
#include "both_ways.h"

static const char *reduction(const char *combiner, nxs_type type, int rows, int columns,
                             const char *axes, const char *shape) {
  const char *t = nxs_types[type].name;
  return program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = view 0 1 0 1 1 1 %%0 : %s[%d %d]\n"
                 "%%2 = map negate %%1 : %s[%d %d]\n%%3 = reduce %s %s %%2 : %s[%s]\n"
                 "%%4 = reduce %s %s %%1 : %s[%s]\nreturn %%3 %%4",
                 t, rows, columns + 1, t, rows, columns, t, rows, columns, combiner, axes, t, shape,
                 combiner, axes, t, shape);
}

static void rows_of_every_length_reduce_alike(void) {
  static const nxs_type types[] = {NXS_F32, NXS_S32, NXS_U32, NXS_F64, NXS_S64};
  for (int length = 2; length < 5000; length += length < 170 ? THINNING : 1237)
    for (int t = 0; t < COUNT(types); t++)
      for (int c = 0; c < (nxs_is_integer(types[t]) ? NXS_COMBINERS : NXS_MIN + 1); c++) {
        fill_small(in[0], types[t], 5 * (length + 1));
        bool lacks = types[t] == NXS_S64 ? c >= NXS_MULTIPLY && c <= NXS_MIN
                                         : c == NXS_MULTIPLY && !nxs_is_integer(types[t]);
        int expected = lacks ? 1 : 2;
        const char *name = nxs_functions[c].name;
        CHECK(coded_loops(reduction(name, types[t], 5, length, "1", "5")) == expected);
        CHECK(coded_loops(reduction(name, types[t], 5, length, "0 1", "")) == expected);
      }
}

/* Few rows go straight to the result, and many in blocks. */
static void columns_of_every_height_reduce_alike(void) {
  static const nxs_type types[] = {NXS_F32, NXS_S32, NXS_U32, NXS_F64, NXS_S64};
  static const int heights[] = {2, 3, 17, 129, 300};
  for (int length = 2; length < 4096; length += length < 90 ? THINNING : 1333)
    for (int t = 0; t < COUNT(types); t++)
      for (int c = 0; c < (nxs_is_integer(types[t]) ? NXS_COMBINERS : NXS_MIN + 1); c++) {
        int rows = (int)nxs_min(heights[below(COUNT(heights))], MOST / (length + 1));
        /* A longer product would be rounded, in an order that differs. */
        if (c == NXS_MULTIPLY && !nxs_is_integer(types[t])) rows = (int)nxs_min(rows, 3);
        char shape[16];
        (void)snprintf(shape, sizeof shape, "%d", length);
        fill_small(in[0], types[t], rows * (length + 1));
        bool lacks = types[t] == NXS_S64
                         ? c >= NXS_MULTIPLY && c <= NXS_MIN
                         : c == NXS_MULTIPLY && !nxs_is_integer(types[t]) && rows > 2;
        CHECK(coded_loops(reduction(nxs_functions[c].name, types[t], rows, length, "0", shape)) ==
              2 - lacks);
      }
}

/* The last vector overlaps the one before, unless that has overwritten its operand. */
static void a_map_in_place_computes_each_element_once(void) {
  for (int length = 8; length < 80; length++) {
    fill_small(in[0], NXS_F32, 3 * length);
    program("mesh 1\n%%0 = input : f32[3 %d]\n%%1 = reduce add 0 %%0 : f32[%d]\n", length, length);
    append("%%2 = map add %%1 %%1 : f32[%d]\n%%3 = view 0 -1 0 0 1 %%2 : f32[3 %d]\n", length,
           length);
    append("%%4 = map add %%0 %%3 : f32[3 %d]\nreturn %%4", length);
    /* The first map is unrolled while it is tiny. */
    CHECK(coded_loops(source) == 2 + (length > 16));
  }
}

/* Many rows of up to eight vectors have code for their own length. Two devices that cut the rows
 * take the general code. The second map works in place. */
static void short_rows_of_every_length_agree(void) {
  static const char *const types[][2] = {
      {"f32", "f32"}, {"f64", "f64"}, {"s32", "s64"}, {"u8", "u32"}, {"s16", "s32"}};
  static const nxs_type stored[] = {NXS_F32, NXS_F64, NXS_S32, NXS_U8, NXS_S16};
  for (int n = 8; n <= 130; n += THINNING)
    for (int t = 0; t < COUNT(types); t++) {
      const char *narrow = types[t][0], *wide = types[t][1], *split = one_in(4) ? "/0" : "";
      char shape[32];
      (void)snprintf(shape, sizeof shape, "[19 %d%s]", n, split);
      for (int i = 0; i < 2; i++)
        fill_small(in[i], stored[t], 19 * n);
      program("mesh %d\n%%0 = input : %s%s\n%%1 = input : %s[19]\n", *split ? 2 : 1, narrow, shape,
              narrow);
      append("%%2 = view 0 0 1 -1 0 %%1 : %s%s\n", narrow, shape);
      append("%%3 = map convert %%0 : %s%s\n%%4 = map convert %%2 : %s%s\n", wide, shape, wide,
             shape);
      append("%%5 = map add %%3 %%4 : %s%s\n", wide, shape);
      int result = below(*split ? 2 : 4);
      if (result == 0) append("%%6 = map convert %%5 : %s%s\n", narrow, shape);
      if (result == 1) append("%%6 = reduce add 0 %%5 : %s[%d%s]\n", wide, n, split);
      if (result >= 2) append("%%6 = reduce add 1 %%5 : %s[19]\n", wide);
      if (result == 3)
        append("%%7 = view 0 0 1 -1 0 %%6 : %s%s\n%%8 = map add %%5 %%7 : %s%s\n"
               "%%9 = view 18 0 0 -1 1 1 %%8 : %s%s\n",
               wide, shape, wide, shape, wide, shape);
      append("return %%%d", result == 3 ? 9 : 6);
      if (!CHECK(coded_loops(source) > 0)) printf("%s\n", source);
    }
}

/* The counter of the rows is one element for each, in a map and in both reductions. */
static void a_counter_repeats_along_rows(void) {
  static const int shapes[][2] = {{3, 9}, {21, 3000}, {700, 10}, {5000, 8}, {150, 300}};
  for (int i = 0; i < 2 * COUNT(shapes); i++) {
    int rows = shapes[i / 2][0], columns = shapes[i / 2][1];
    const char *t = i % 2 ? "s64" : "s32";
    fill_small(in[0], i % 2 ? NXS_S64 : NXS_S32, rows * columns);
    for (int axis = -1; axis < 2; axis++) {
      program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = iota 0 : %s[%d %d]\n", t, rows, columns, t,
              rows, columns);
      append("%%2 = map add %%0 %%1 : %s[%d %d]\n", t, rows, columns);
      if (axis >= 0) append("%%3 = reduce add %d %%2 : %s[%d]\n", axis, t, axis ? rows : columns);
      append("return %%%d", axis < 0 ? 2 : 3);
      CHECK(coded_loops(source) == 1);
    }
  }
}

static void a_nan_anywhere_in_a_row_survives_an_extreme(void) {
  enum { LENGTH = 163 };
  for (nxs_type type = NXS_F32; type <= NXS_F64; type++)
    for (int at = 1; at <= LENGTH; at++) {
      fill_small(in[0], type, 2 * (LENGTH + 1));
      memset(in[0] + (int64_t)at * nxs_width(type), 0xFF, (size_t)nxs_width(type));
      CHECK(coded_loops(reduction("max", type, 2, LENGTH, "1", "2")) == 2);
      CHECK(coded_loops(reduction("min", type, 2, LENGTH, "1", "2")) == 2);
      memset(in[0] + (int64_t)(LENGTH + 1 + at * 7 % LENGTH) * nxs_width(type), 0xFF,
             (size_t)nxs_width(type));
      CHECK(coded_loops(reduction(at % 2 ? "max" : "min", type, 2, LENGTH, "0", "163")) == 2);
    }
}

static void a_sum_that_overflows_on_its_way_comes_back(void) {
  f32 x[64], sum;
  for (int i = 0; i < 64; i++)
    x[i] = i % 2 ? 0x1p127F : -0x1p127F;
  jit_mode = EVERY_LOOP;
  evaluate("mesh 1\n%0 = input : f32[64]\n%1 = reduce add 0 %0 : f32[]\nreturn %1", INPUTS(x),
           &sum);
  CHECK(sum == 0);

  enum { COLUMNS = 45 };
  for (int at = 0; at < COLUMNS; at++) {
    f32 rows[4][COLUMNS] = {{0}}, sums[COLUMNS];
    for (int r = 0; r < 4; r++)
      rows[r][at] = r < 2 ? 0x1p127F : -0x1p127F;
    evaluate("mesh 1\n%0 = input : f32[4 45]\n%1 = reduce add 0 %0 : f32[45]\nreturn %1",
             INPUTS(rows), sums);
    CHECK(sums[at] == 0);
  }
}

int main(void) {
  for (isa = 0; nxs_isa_at(isa); isa++) {
    if (!nxs_isa_at(isa)->jit_threshold) continue;
    RUN(rows_of_every_length_reduce_alike);
    RUN(columns_of_every_height_reduce_alike);
    RUN(a_map_in_place_computes_each_element_once);
    RUN(short_rows_of_every_length_agree);
    RUN(a_counter_repeats_along_rows);
    RUN(a_nan_anywhere_in_a_row_survives_an_extreme);
    RUN(a_sum_that_overflows_on_its_way_comes_back);
  }
  nxs_devices_stop();
  return finish();
}
