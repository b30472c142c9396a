/* JIT code on complex numbers against the interpreter ops, bit for bit. */
#include "both_ways.h"

static const int rarities[] = {0, 2000, 20};

/* Special values come `one_in` so many parts, or never if that is 0. A doubt leaves a whole chunk
 * to the interpreter, so only rare ones show what the code makes of their neighbours. */
static void fill_parts(char *data, nxs_type type, int count, int rarity) {
  static const double special[] = {0.0, -0.0, NAN, INFINITY, -INFINITY, 1e-40, 3e38, 1e200, 1e-200};
  for (int i = 0; i < 2 * count; i++) {
    double x = ldexp((double)(s64)random_bits(), below(8) - 66);
    if (rarity && one_in(rarity)) x = special[below(COUNT(special))];
    if (type == NXS_C64) ((f32 *)data)[i] = (f32)x;
    if (type == NXS_C128) ((f64 *)data)[i] = x;
  }
}

static bool is_inline(nxs_function f) {
  return f == NXS_ADD || f == NXS_SUBTRACT || f == NXS_MULTIPLY || f == NXS_DIVIDE ||
         f == NXS_NEGATE || f == NXS_CONJUGATE || f == NXS_ABS || f == NXS_IMAG || f == NXS_SELECT;
}

static void every_function_agrees(void) {
  for (nxs_type type = NXS_C64; type <= NXS_C128; type++)
    for (nxs_function f = 0; f < NXS_FUNCTION_COUNT; f++)
      for (int r = 0; r < COUNT(rarities) && nxs_functions[f].signature != NXS_COMPARISON; r++) {
        for (int i = 0; i < OPERANDS; i++)
          fill_parts(in[i], type, 1021, rarities[r]);
        for (int i = 0; i < 1021 && f == NXS_SELECT; i++)
          in[0][i] = (char)below(3);
        int loops = coded_loops(mapping(f, type, type, "1021"));
        if (is_inline(f) || (f == NXS_EXP && type == NXS_C64)) CHECK(loops == 1);
      }
}

/* Each is alone in its call, where no other's doubt can hide a missing one. */
static void special_values_agree(void) {
  static const double special[] = {0.0, -0.0, 1.5, NAN, -INFINITY, 1e-40, 3e38, -1e200, 1e-200};
  static const nxs_function functions[] = {NXS_MULTIPLY, NXS_DIVIDE, NXS_ABS};
  for (int trial = 0; trial < 6000 / THINNING && !checks_failed; trial++) {
    nxs_type type = trial % 2 ? NXS_C64 : NXS_C128;
    for (int i = 0, at = 2 * below(43); i < 2; i++) {
      fill_parts(in[i], type, 43, 0);
      for (int part = at; part < at + 2; part++) {
        if (type == NXS_C64) ((f32 *)in[i])[part] = (f32)special[below(COUNT(special))];
        if (type == NXS_C128) ((f64 *)in[i])[part] = special[below(COUNT(special))];
      }
    }
    CHECK(coded_loops(mapping(functions[trial % COUNT(functions)], type, type, "43")) == 1);
  }
}

static void conversions_agree(void) {
  for (nxs_type type = NXS_C64; type <= NXS_C128; type++)
    for (nxs_type other = 0; other < NXS_TYPE_COUNT; other++) {
      if (other == NXS_F8 || other == NXS_F8_E4M3FN) continue;
      fill_parts(in[0], type, 1021, 5);
      CHECK(coded_loops(mapping(NXS_CONVERT, type, other, "1021")) == 1);
      if (nxs_types[other].family == NXS_COMPLEX) continue;
      fill(in[0], other, 1021);
      CHECK(coded_loops(mapping(NXS_CONVERT, other, type, "1021")) == 1);
    }
}

/* On operands that are dense, transposed and repeated. The state of a loop is updated in place. */
static void chains_agree_in_place(void) {
  static const char *const functions[] = {"add",    "subtract",  "multiply", "divide",
                                          "negate", "conjugate", "abs",      "imag"};
  for (int seed = 0; seed < 600 / THINNING && !checks_failed; seed++) {
    nxs_type type = one_in(2) ? NXS_C64 : NXS_C128;
    const char *t = nxs_types[type].name, *part = one_in(2) ? "f32" : "f64";
    int rows = 2 + below(8), columns = 8 + below(one_in(4) ? 3000 : 90);
    int usable[16] = {0, 3, 4, 5, 11}, count = 5, next = 12;
    char s[32];
    (void)snprintf(s, sizeof s, "[%d %d]", rows, columns);
    program("mesh 1\n%%0 = input : %s%s\n%%1 = input : %s[%d %d]\n%%2 = input : %s[%d]\n", t, s, t,
            columns, rows, t, rows + columns);
    append("%%3 = view 0 0 1 1 0 1 %%1 : %s%s\n%%4 = view 0 0 1 -1 0 %%2 : %s%s\n", t, s, t, s);
    append("%%5 = view 1 -1 0 0 1 %%2 : %s%s\n%%6 = variable %%0 : %s%s\n", t, s, t, s);
    append("%%7 = constant 64 : s32[]\n%%8 = variable %%7 : s32[]\n%%9 = constant 68 : s32[]\n"
           "loop\n%%10 = map less %%8 %%9 : u8[]\nbreak_unless %%10\nassign %%8 %%9\n");
    append("%%11 = map multiply %%6 %%6 : %s%s\n", t, s);
    for (int ops = 1 + below(8); ops > 0; ops--) {
      int x = usable[count - 1], y = usable[below(count)], f = below(COUNT(functions));
      if (one_in(4)) {
        append("%%%d = map convert %%%d : %s%s\n%%%d = map convert %%%d : %s%s\n", next, x, part, s,
               next + 1, y, part, s);
        append("%%%d = map less %%%d %%%d : u8%s\n", next + 2, next, next + 1, s);
        append("%%%d = map select %%%d %%%d %%%d", next + 3, next + 2, x, usable[below(count)]);
        next += 3;
      } else {
        append("%%%d = map %s %%%d", next, functions[f], x);
        if (f < 4) append(" %%%d", y);
      }
      append(" : %s%s\n", t, s);
      usable[count++] = next++;
    }
    append("assign %%6 %%%d\nend\nreturn %%6", next - 1);
    for (int i = 0; i < OPERANDS; i++)
      fill_parts(in[i], type, rows * columns + 2, rarities[seed % COUNT(rarities)]);
    if (!CHECK(coded_loops(source) > 0)) printf("%s\n", source);
  }
}

/* Of few digits, so that the order does not matter. A NaN starts the reduction again. */
static void sums_agree(void) {
  for (int seed = 0; seed < 200 / THINNING && !checks_failed; seed++) {
    nxs_type type = one_in(2) ? NXS_C64 : NXS_C128, part = type == NXS_C64 ? NXS_F32 : NXS_F64;
    const char *t = nxs_types[type].name, *summed = one_in(3) ? "f64" : t;
    int rows = 2 + below(8), columns = 8 + below(one_in(4) ? 3000 : 90), axis = below(2);
    program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = input : %s[%d %d]\n", t, rows, columns, t, rows,
            columns);
    append("%%2 = map multiply %%0 %%1 : %s[%d %d]\n", t, rows, columns);
    append("%%3 = map convert %%2 : %s[%d %d]\n", summed, rows, columns);
    append("%%4 = reduce add %d %%3 : %s[%d]\nreturn %%4", axis, summed, axis ? rows : columns);
    for (int i = 0; i < 2; i++)
      fill_small(in[i], part, 2 * rows * columns);
    int64_t spoiled = below((int64_t)rows * columns);
    if (one_in(4)) memset(in[0] + spoiled * nxs_width(type), 0xFF, 8);
    if (!CHECK(coded_loops(source) == 1)) printf("%s\n", source);
  }
}

int main(void) {
  for (isa = 0; nxs_isa_at(isa); isa++) {
    if (!nxs_isa_at(isa)->jit_threshold) continue;
    RUN(every_function_agrees);
    RUN(special_values_agree);
    RUN(conversions_agree);
    RUN(chains_agree_in_place);
    RUN(sums_agree);
  }
  nxs_devices_stop();
  return finish();
}
