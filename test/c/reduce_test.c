/* Reductions. */
#include <math.h>

#include "kernels/floats.h"
#include "reference.h"

/* Reduces %`operand` over every set of its axes. */
static const char *append_reductions(const char *function, const char *type, const int *shape,
                                     int operand) {
  for (int set = 0; set < 8; set++) {
    append("%%%d = reduce %s", operand + 1 + set, function);
    for (int d = 0; d < 3; d++)
      if (set >> d & 1) append(" %d", d);
    append(" %%%d : %s[", operand, type);
    for (int d = 0; d < 3; d++)
      if (!(set >> d & 1)) append(" %d", shape[d]);
    append("]\n");
  }
  append("return");
  for (int set = 0; set < 8; set++)
    append(" %%%d", operand + 1 + set);
  return source;
}

static void every_set_of_axes(void) {
  static const int shapes[][3] = {{1, 1, 1},    {2, 3, 5},   {3, 2, 1100},
                                  {1030, 2, 3}, {5, 33, 67}, {2, 301, 7}};
  for (nxs_type type = 0; (int)type < NXS_COMPUTE_TYPES; type++)
    for (nxs_function f = 0; (int)f < NXS_COMBINERS; f++)
      for (int s = 0; s < COUNT(shapes); s++) {
        if ((f == NXS_MULTIPLY || f > NXS_MIN) && !nxs_is_integer(type)) continue;
        if (f >= NXS_MAX && nxs_types[type].family == NXS_COMPLEX) continue;
        const char *name = nxs_types[type].name;
        const int *n = shapes[s];
        program("mesh 1\n%%0 = input : %s[%d %d %d]\n", name, n[0], n[1], n[2]);
        CHECK(matches_reference(append_reductions(nxs_functions[f].name, name, n, 0)));

        /* The same through a transposition, with the last axis reversed. */
        program("mesh 1\n%%0 = input : %s[%d %d %d]\n%%1 = view %d 0 0 2 1 1 1 0 -1 %%0 : %s[%d %d "
                "%d]\n",
                name, n[2], n[1], n[0], n[2] - 1, name, n[0], n[1], n[2]);
        CHECK(matches_reference(append_reductions(nxs_functions[f].name, name, n, 1)));
      }
}

/* Factors are 1, but for about one in 64, so that products stay exact and are never 0. */
static void products_of_floats(void) {
  enum { SIDE = 150 };
  static const nxs_type types[] = {NXS_F32, NXS_F64, NXS_C64, NXS_C128};
  static double complex x[SIDE * SIDE], z[SIDE];
  for (int t = 0; t < COUNT(types); t++)
    for (int axis = 0; axis < 2; axis++) {
      int64_t expected[SIDE];
      for (int i = 0; i < SIDE; i++)
        expected[i] = 1;
      for (int i = 0; i < SIDE * SIDE; i++) {
        int factor = !one_in(64) ? 1 : one_in(2) ? -3 : 2;
        put_whole(x, i, types[t], factor);
        expected[axis ? i / SIDE : i % SIDE] *= factor;
      }
      const char *name = nxs_types[types[t]].name;
      evaluate(program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = reduce multiply %d %%0 : %s[%d]\n"
                       "return %%1",
                       name, SIDE, SIDE, axis, name, SIDE),
               INPUTS(x), z);
      for (int i = 0; i < SIDE; i++)
        CHECK(holds_whole(z, i, types[t], expected[i]));
    }
}

/* The product of every eighth row overflows, and that of the rows after those vanishes. */
static void products_down_few_columns(void) {
  enum { ROWS = 1000, COLUMNS = 3 };
  static float x[ROWS * COLUMNS], z[COLUMNS];
  for (int i = 0; i < ROWS * COLUMNS; i++)
    x[i] = i / COLUMNS % 2 ? 0x1p-30F : 0x1p30F;
  evaluate(program("mesh 1\n%%0 = input : f32[%d %d]\n%%1 = reduce multiply 0 %%0 : f32[%d]\n"
                   "return %%1",
                   ROWS, COLUMNS, COLUMNS),
           INPUTS(x), z);
  for (int i = 0; i < COLUMNS; i++)
    CHECK(z[i] == 1);
}

/* In order, the first three stay in range. In lanes, the first overflows, the second vanishes, and
 * the third does both and comes back. Then come an infinity, and a product that does vanish. */
static void products_along_a_row_stay_in_range(void) {
  enum { LENGTH = 1440 };
  static const nxs_type types[] = {NXS_F32, NXS_F64, NXS_C64, NXS_C128};
  static double complex x[LENGTH], z[1];
  for (int t = 0; t < COUNT(types); t++)
    for (int which = 0; which < 5; which++) {
      double expected = 1;
      for (int i = 0; i < LENGTH; i++) {
        int swing = (i % 2 ? 1 : -1) * (i < LENGTH / 2 ? 1 : -1);
        double factors[] = {ldexp(1, i % 2 ? 30 : -30), i % 16 ? 0x1p2 : 0x1p-30,
                            ldexp(1 + below(64) / 4096.0, swing * 12), i == 700 ? INFINITY : 0.75,
                            i == 9 ? -0.5 : 0.5};
        nxs_set(types[t], x, i, factors[which]);
        expected *= factors[which];
      }
      if (which == 3 && nxs_is_complex(types[t])) continue;
      const char *name = nxs_types[types[t]].name;
      evaluate(
          program("mesh 1\n%%0 = input : %s[%d]\n%%1 = reduce multiply 0 %%0 : %s[]\nreturn %%1",
                  name, LENGTH, name),
          INPUTS(x), z);
      double found = creal(nxs_get(types[t], z, 0));
      double error = nxs_real_type(types[t]) == NXS_F32 ? 1e-7 : 1e-13;
      CHECK(found == expected || fabs(found / expected - 1) < error);
      CHECK(nxs_is_complex(types[t]) || signbit(found) == signbit(expected));
    }
}

/* Line i has `special` at position i, so that it visits every lane and the tail. */
static void check_special(const char *function, float rest, float special, float expected) {
  enum { SIDE = 101 };
  static float x[SIDE * SIDE], z[SIDE];
  for (int i = 0; i < SIDE * SIDE; i++)
    x[i] = i / SIDE == i % SIDE ? special : rest;
  for (int way = 0; way < 4; way++) {
    const char *type = way < 2 ? "f32" : "f64";
    evaluate(program("mesh 1\n%%0 = input : f32[%d %d]\n%%1 = map convert %%0 : %s[%d %d]\n"
                     "%%2 = reduce %s %d %%1 : %s[%d]\n%%3 = map convert %%2 : f32[%d]\nreturn %%3",
                     SIDE, SIDE, type, SIDE, SIDE, function, way % 2, type, SIDE, SIDE),
             INPUTS(x), z);
    for (int i = 0; i < SIDE; i++)
      CHECK(isnan(expected) ? isnan(z[i]) : z[i] == expected);
  }
}

static void nan_and_infinity(void) {
  for (int f = 0; f <= NXS_MIN; f++)
    check_special(nxs_functions[f].name, 1, NAN, NAN);
  check_special("min", NAN, NAN, NAN);
  check_special("max", -INFINITY, 1, 1);
  check_special("max", -INFINITY, -INFINITY, -INFINITY);
  check_special("min", INFINITY, INFINITY, INFINITY);
  check_special("add", INFINITY, -INFINITY, NAN);
  check_special("add", 1, INFINITY, INFINITY);
}

/* An f32 that counts by ones stops at 2^24. */
/* With the channels last and first, and with windows that overlap or not. */
static void small_pooling_windows_become_loops(void) {
  static const char *const programs[] = {
      "mesh 2\n%0 = input : f32[2/0 27 25 19]\n"
      "%1 = view 0 0 0 0 1 1 2 1 0 1 1 2 2 2 3 1 %0 : f32[3 3 2/0 13 12 19]\n"
      "%2 = reduce max 0 1 %1 : f32[2/0 13 12 19]\nreturn %2",
      "mesh 3\n%0 = input : s32[7/0 50 54]\n"
      "%1 = view 0 0 0 1 1 2 1 0 1 1 2 2 2 %0 : s32[2 2 7/0 25 27]\n"
      "%2 = reduce min 0 1 %1 : s32[7/0 25 27]\nreturn %2",
      "mesh 1\n%0 = input : f64[70 71]\n"
      "%1 = view 0 0 0 1 0 1 1 1 1 1 %0 : f64[66 5 5 67]\n"
      "%2 = reduce max 1 2 %1 : f64[66 67]\nreturn %2"};
  for (int i = 0; i < COUNT(programs); i++)
    CHECK(!strstr(describe(programs[i]), "reduce") && matches_reference(programs[i]));

  static float x[4098], z[4096];
  x[9] = NAN;
  evaluate("mesh 1\n%0 = input : f32[4098]\n%1 = view 0 0 1 0 1 %0 : f32[3 4096]\n"
           "%2 = reduce max 0 %1 : f32[4096]\nreturn %2",
           INPUTS(x), z);
  CHECK(z[6] == 0 && isnan(z[7]) && isnan(z[8]) && isnan(z[9]) && z[10] == 0);
}

static void twenty_million_ones_sum_to_twenty_million(void) {
  static const char *const sums[] = {
      "%1 = view -1 0 %0 : f32[20000000]\n%2 = reduce add 0 %1 : f32[]",
      "%1 = view -1 0 -1 0 %0 : f32[2 20000000]\n%2 = reduce add 1 %1 : f32[2]",
      "%1 = view -1 0 -1 0 %0 : f32[20000000 2]\n%2 = reduce add 0 %1 : f32[2]",
      "%1 = view -1 0 %0 : f32[20000000]\n%2 = dot 0 0 %1 %1 : f32[]"};
  for (int i = 0; i < COUNT(sums); i++) {
    float totals[2] = {0, 2e7F};
    evaluate(program("mesh 1\n%%0 = input : f32[]\n%s\nreturn %%2", sums[i]), INPUTS(&(float){1}),
             totals);
    CHECK(totals[0] == 2e7F && totals[1] == 2e7F);
  }
}

static void empty_shards_change_no_total(void) {
  for (nxs_type type = 0; type <= NXS_U64; type++)
    for (nxs_function f = 0; (int)f < NXS_COMBINERS; f++) {
      if (f > NXS_MIN && !nxs_is_integer(type)) continue;
      const char *name = nxs_types[type].name, *function = nxs_functions[f].name;
      CHECK(matches_reference(program("mesh 4\n%%0 = input : %s[2/0 99]\n"
                                      "%%1 = reduce %s 0 %%0 : %s[99] partial/0\n"
                                      "%%2 = all_reduce %s %%1 : %s[99]\nreturn %%2",
                                      name, function, name, function, name)));
    }
}

static void totals_do_not_overflow_on_the_way(void) {
  enum { SIDE = 32 };
  static const struct {
    const char *function;
    float even, odd, total;
  } cases[] = {
      {"multiply", 0x1p40F, 0x1p-40F, 1}, {"multiply", 0x1p40F, 0, 0}, {"add", 3e38F, -3e38F, 0}};
  for (int i = 0; i < 2 * COUNT(cases); i++) {
    float x[SIDE * SIDE], totals[SIDE];
    for (int at = 0; at < SIDE * SIDE; at++)
      x[at] = (at + at / SIDE) % 2 ? cases[i / 2].odd : cases[i / 2].even;
    evaluate(
        program("mesh 1\n%%0 = input : f32[32 32]\n%%1 = reduce %s %d %%0 : f32[32]\nreturn %%1",
                cases[i / 2].function, i % 2),
        INPUTS(x), totals);
    CHECK(totals[0] == cases[i / 2].total && totals[SIDE - 1] == cases[i / 2].total);
  }
}

int main(void) {
  RUN_ON_EACH_ISA(totals_do_not_overflow_on_the_way);
  RUN_ON_EACH_ISA(every_set_of_axes);
  RUN_ON_EACH_ISA(products_of_floats);
  RUN_ON_EACH_ISA(products_down_few_columns);
  RUN_ON_EACH_ISA(products_along_a_row_stay_in_range);
  RUN_ON_EACH_ISA(nan_and_infinity);
  RUN_ON_EACH_ISA(small_pooling_windows_become_loops);
  RUN_ON_EACH_ISA(twenty_million_ones_sum_to_twenty_million);
  RUN_ON_EACH_ISA(empty_shards_change_no_total);
  nxs_devices_stop();
  return finish();
}
