/* JIT code against the interpreter ops, bit for bit. */
#include <sys/mman.h>
#include <unistd.h>

#include "both_ways.h"

static void every_function_and_conversion_agrees(void) {
  int with_code = 0;
  for (nxs_function f = 0; f < NXS_FUNCTION_COUNT; f++)
    for (nxs_type from = 0; from < NXS_TYPE_COUNT; from++) {
      if (nxs_types[from].family == NXS_COMPLEX) continue;
      for (int i = 0; i < OPERANDS; i++)
        fill(in[i], f == NXS_SELECT && !i ? NXS_U8 : from, 1021);
      for (nxs_type to = 0; to < NXS_TYPE_COUNT; to++)
        with_code += coded_loops(mapping(f, from, to, "1021")) > 0;
    }
  CHECK(with_code > 400);
}

static void elementary_functions_agree_on_all_sizes_of_argument(void) {
  static const nxs_function functions[] = {NXS_EXP,   NXS_TANH,  NXS_ERF,  NXS_SIGMOID,
                                           NXS_RSQRT, NXS_FLOOR, NXS_CEIL, NXS_LOG};
  for (int round = 0; round < 20 / THINNING; round++) {
    for (u32 i = 0; i < MOST; i++)
      ((u32 *)in[0])[i] = i << 16 | (u32)below(1 << 16);
    for (int f = 0; f < COUNT(functions); f++)
      CHECK(coded_loops(mapping(functions[f], NXS_F32, NXS_F32, "65536")) == 1);
  }
}

/* Floats of every exponent, and integers of every length with long runs of equal bits. */
static void conversions_agree_on_all_sizes_of_number(void) {
  for (nxs_type from = NXS_F32; from <= NXS_U64; from++) {
    for (int i = 0; i < MOST; i++) {
      u64 bits = random_bits() << below(64);
      if (from == NXS_F64) bits = bits >> 12 | (u64)(870 + below(290)) << 52 | random_bits() << 63;
      if (from == NXS_F64) bits += (u64)below(3) - 1;
      if (nxs_is_integer(from)) bits = (u64)((s64)bits >> below(64)) + (u64)below(3) - 1;
      if (from == NXS_F32) bits >>= 32;
      memcpy(in[0] + (int64_t)i * nxs_width(from), &bits, (size_t)nxs_width(from));
    }
    for (nxs_type to = NXS_F32; to < NXS_TYPE_COUNT; to++)
      if (nxs_types[to].family != NXS_COMPLEX && to != NXS_F8 && to != NXS_F8_E4M3FN)
        CHECK(coded_loops(mapping(NXS_CONVERT, from, to, "65536")) == 1);
    if (!nxs_is_integer(from)) CHECK(coded_loops(mapping(NXS_ROUND, from, from, "65536")) == 1);
  }
}

/* Every pattern of 16 bits, and f32s on and next to the ties of each type. */
static void halves_convert_alike(void) {
  static const u32 low[] = {0, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xF000};
  static const nxs_type halves[] = {NXS_BF16, NXS_F16};
  for (int h = 0; h < COUNT(halves); h++) {
    for (u32 i = 0; i < MOST; i++)
      ((uint16_t *)in[0])[i] = (uint16_t)i;
    CHECK(coded_loops(mapping(NXS_CONVERT, halves[h], NXS_F32, "65536")) == 1);
    CHECK(coded_loops(mapping(NXS_CONVERT, halves[h], halves[1 - h], "65536")) == 1);
    for (int l = 0; l < COUNT(low); l++) {
      for (u32 i = 0; i < MOST; i++)
        ((u32 *)in[0])[i] = i << 16 | low[l];
      CHECK(coded_loops(
                program("mesh 1\n%%0 = input : f32[65536]\n%%1 = map convert %%0 : %s[65536]\n"
                        "%%2 = map convert %%1 : f32[65536]\nreturn %%1 %%2",
                        nxs_types[halves[h]].name)) == 1);
    }
  }
}

static void short_loops_get_code_if_they_repeat_and_equal_ones_share_it(void) {
  jit_mode = LONG_LOOPS;
  nxs_executable *executable =
      compile("mesh 1\n%0 = input : f32[100]\n%1 = input : f32[200]\n%2 = input : u8[]\n"
              "%3 = variable %0 : f32[100]\n%4 = variable %1 : f32[200]\nloop\nbreak_unless %2\n"
              "%5 = map exp %3 : f32[100]\n%6 = map exp %4 : f32[200]\nassign %3 %5\nassign %4 %6\n"
              "end\n%7 = map tanh %3 : f32[100]\nreturn %7 %4");
  nxs_code_fn *code[2] = {NULL};
  if (CHECK(loops_with_code(executable) == 2))
    for (int i = 0, found = 0; found < 2; i++)
      if (executable->schedule.steps.at[i]->kernel.code)
        code[found++] = executable->schedule.steps.at[i]->kernel.code->run[0];
  CHECK(code[0] == code[1]);
  nxs_executable_free(executable);
}

/* Operands that are dense, repeated along either loop, transposed or counted. */
static int append_sources(const char *t, int rows, int columns) {
  program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = input : %s[%d %d]\n%%2 = input : %s[%d]\n", t,
          rows, columns, t, columns, rows, t, rows + columns);
  append("%%3 = iota %d : s32[%d %d]\n", below(2), rows, columns);
  append("%%4 = map convert %%3 : %s[%d %d]\n", t, rows, columns);
  append("%%5 = view 0 0 1 1 0 1 %%1 : %s[%d %d]\n", t, rows, columns);
  append("%%6 = view 0 0 1 -1 0 %%2 : %s[%d %d]\n", t, rows, columns);
  append("%%7 = view 1 -1 0 0 1 %%2 : %s[%d %d]\n", t, rows, columns);
  append("%%8 = view 2 -1 0 -1 0 %%2 : %s[%d %d]\n", t, rows, columns);
  append("%%9 = map add %%0 %%0 : %s[%d %d]\n", t, rows, columns);
  return 10;
}

/* Each operand has a type of its own, and goes through a comparison in a second and a sum in a
 * third. */
static void lanes_of_mixed_widths_agree(void) {
  static const nxs_type types[] = {NXS_F32, NXS_F64, NXS_S32, NXS_S64, NXS_U32, NXS_U64,
                                   NXS_S8,  NXS_U8,  NXS_S16, NXS_U16, NXS_F16, NXS_BF16};
  for (int seed = 0; seed < 1500 / THINNING && !checks_failed; seed++) {
    nxs_type stored = types[below(COUNT(types))];
    const char *t = nxs_types[stored].name, *tested = nxs_types[below(6)].name,
               *summed = nxs_types[NXS_S32 + below(4)].name;
    int rows = 2 + below(20), columns = 8 + below(one_in(8) ? 3000 : 90);
    char shape[32];
    (void)snprintf(shape, sizeof shape, "[%d %d]", rows, columns);
    program("mesh 1\n%%0 = input : %s%s\n%%1 = input : %s[%d %d]\n%%2 = input : %s[%d]\n", t, shape,
            t, columns, rows, t, rows + columns);
    append("%%3 = view 0 0 1 1 0 1 %%1 : %s%s\n%%4 = view 0 0 1 -1 0 %%2 : %s%s\n", t, shape, t,
           shape);
    append("%%5 = map convert %%0 : %s%s\n%%6 = map convert %%%d : %s%s\n", tested, shape,
           3 + below(2), tested, shape);
    append("%%7 = map %s %%5 %%6 : u8%s\n", nxs_functions[NXS_EQUAL + below(6)].name, shape);
    append("%%8 = map select %%7 %%0 %%4 : %s%s\n", t, shape);
    append("%%9 = map convert %%%d : %s%s\n", 7 + below(2), summed, shape);
    int axis = below(2);
    append("%%10 = reduce add %d %%9 : %s[%d]\nreturn %%7 %%8 %%10", axis, summed,
           axis ? rows : columns);
    for (int i = 0; i < OPERANDS; i++)
      fill(in[i], stored, rows * columns + 2);
    if (!CHECK(coded_loops(source) > 0)) printf("%s\n", source);
  }
}

/* Compares both ways for `source`, which is one loop. Returns the bytes of its packed lanes, or -1
 * if it has no code. */
static int check_with_constants(const void *constants, size_t bytes) {
  nxs_isa isas[2] = {*nxs_isa_at(isa), *nxs_isa_at(isa)};
  nxs_executable *executable[2];
  nxs_run *run[2];
  for (int i = 0; i < 2; i++) {
    isas[i].jit_threshold = i;
    if (nxs_compile((nxs_bytes){source, strlen(source)}, (nxs_bytes){constants, bytes}, &isas[i],
                    &executable[i], &(nxs_error){""}) != NXS_OK)
      give_up("it does not compile", source);
    run_in_turns(run[i] = prepare(executable[i], INPUTS(in[0], in[1], in[2]), 0), false);
  }
  if (!CHECK(same_results(run[0], run[1]))) printf("%s\n", source);
  const nxs_code *code = executable[1]->schedule.steps.at[0]->kernel.code;
  int width = code ? code->packed_width : -1;
  for (int i = 0; i < 2; i++) {
    nxs_run_free(run[i]);
    nxs_executable_free(executable[i]);
  }
  return width;
}

/* A value in `wide` may be cut to a narrow type and widened again, as Nx's narrow ops do. */
static void packed_lanes_agree(void) {
  static const char *const functions[] = {"add",        "subtract",    "multiply", "bitwise_and",
                                          "bitwise_or", "bitwise_xor", "max",      "min",
                                          "left_shift", "right_shift", "abs",      "negate"};
  static const int32_t numbers[] = {0,     1,     3,     15,    16, 127,  128,  255,    256,
                                    32767, 32768, 65535, 65536, -1, -128, -129, -32768, -32769};
  static const nxs_type narrow[] = {NXS_S16, NXS_U16, NXS_S8, NXS_U8, NXS_U16, NXS_S16};
  int tried = 6000 / THINNING, packed = 0;
  for (int seed = 0; seed < tried && !checks_failed; seed++) {
    const nxs_type *types = narrow + seed % 5;
    const char *t = nxs_types[types[below(2)]].name, *wide = one_in(2) ? "s32" : "u32";
    int n = 8 + below(400), usable[32] = {3, 4, 5}, count = 3, next = 6;
    program("mesh 1\n%%0 = input : %s[%d]\n%%1 = input : %s[%d]\n%%2 = input : %s[]\n", t, n,
            nxs_types[types[below(2)]].name, n, wide);
    append("%%3 = map convert %%0 : %s[%d]\n%%4 = map convert %%1 : %s[%d]\n", wide, n, wide, n);
    append("%%5 = constant %d : %s[]\n", 4 * below(COUNT(numbers)), wide);
    for (int ops = 1 + below(4), last = 3; ops > 0; ops--, last = usable[count++] = next++) {
      int f = below(COUNT(functions) - (*wide == 'u' ? 2 : 0)),
          other = one_in(8) ? 2 : usable[below(count)];
      if (one_in(3)) {
        append("%%%d = map %s %%%d %%%d : u8[%d]\n", next, nxs_functions[NXS_EQUAL + below(6)].name,
               last, other, n);
        append("%%%d = map select %%%d %%%d %%4", next + 1, next, usable[below(count)]);
        next++;
      } else {
        append("%%%d = map %s %%%d", next, functions[f], last);
        if (f < 10) append(" %%%d", other);
      }
      append(" : %s[%d]\n", wide, n);
      if (one_in(3)) continue;
      append("%%%d = map convert %%%d : %s[%d]\n", next + 1, next, nxs_types[types[below(2)]].name,
             n);
      append("%%%d = map convert %%%d : %s[%d]\n", next + 2, next + 1, wide, n);
      next += 2;
    }
    append("%%%d = map convert %%%d : %s[%d]\nreturn %%%d", next, next - 1, t, n, next);
    for (int i = 0; i < OPERANDS; i++)
      fill(in[i], i < 2 ? *types : NXS_S32, 2 * n);

    packed += check_with_constants(numbers, sizeof numbers) > 0;
  }
  CHECK(packed > tried / 3);
}

/* A quotient by a constant is such a product. */
static void shifted_products_stay_packed(void) {
  for (u32 i = 0; i < MOST; i++)
    ((u16 *)in[0])[i] = (u16)i;
  for (u32 i = 0; i < 64; i++) {
    program("mesh 1\n%%0 = input : u16[65536]\n%%1 = constant 0 : u32[]\n%%2 = constant 4 : u32[]\n"
            "%%3 = map convert %%0 : u32[65536]\n%%4 = map multiply %%3 %%1 : u32[65536]\n"
            "%%5 = map right_shift %%4 %%2 : u32[65536]\n%%6 = map convert %%5 : %s[65536]\n"
            "return %%6",
            i % 2 ? "u16" : "s8");
    CHECK(check_with_constants((u32[]){65535 - (u32)below(40000), i / 2}, 2 * sizeof(u32)) == 2);
  }
}

static void narrow_integers_divide_alike_by_constants(void) {
  static const f32 special[] = {255, 127.5F, 32767, 0x1.fffffep0F, -3, 0, 1e-38F, 3e38F, INFINITY};
  for (u32 i = 0; i < MOST; i++)
    ((u16 *)in[0])[i] = (u16)i;
  for (int i = 0; i < COUNT(special) + 100 / THINNING; i++) {
    f32 divisor = i < COUNT(special) ? special[i] : ldexpf((f32)below(1 << 24), below(160) - 104);
    program("mesh 1\n%%0 = input : %s[65536]\n%%1 = constant 0 : f32[]\n"
            "%%2 = map convert %%0 : f32[65536]\n%%3 = map divide %%2 %%1 : f32[65536]\nreturn %%3",
            i % 2 ? "u16" : "s16");
    CHECK(check_with_constants(&divisor, sizeof divisor) == 0);
  }
}

/* Other values, the mask and the accumulators live through a call. */
static void calls_agree_amid_other_work(void) {
  static const char *const functions[] = {"log", "sin", "exp", "tanh", "log1p", "pow", "atan2"};
  for (int seed = 0; seed < 300 / THINNING && !checks_failed; seed++) {
    nxs_type type = one_in(2) ? NXS_F32 : NXS_F64;
    const char *t = nxs_types[type].name;
    int rows = 2 + below(9), columns = 256 + below(100), f = below(COUNT(functions)),
        axis = below(2);
    char shape[32];
    (void)snprintf(shape, sizeof shape, "[%d %d]", rows, columns);
    append_sources(t, rows, columns);
    append("%%10 = map %s %%%d%s : %s%s\n", functions[f], 4 + below(6), f < 5 ? "" : " %9", t,
           shape);
    append("%%11 = map add %%10 %%9 : %s%s\n%%12 = map convert %%9 : f32%s\n", t, shape, shape);
    append("%%13 = map cos %%12 : f32%s\n%%14 = map convert %%13 : %s%s\n", shape, t, shape);
    append("%%15 = map multiply %%14 %%%d : %s%s\n", one_in(2) ? 9 : 11, t, shape);
    append("%%16 = reduce max %d %%15 : %s[%d]\n", axis, t, axis ? rows : columns);
    append("return %%11 %%%d", 15 + below(2));
    for (int i = 0; i < OPERANDS; i++)
      fill_small(in[i], type, rows * columns + 2);
    if (!CHECK(coded_loops(source) > 0)) printf("%s\n", source);
  }
}

/* Values are used again much later, so that many do not fit the registers. */
static void long_chains_agree(void) {
  static const char *const on_floats[] = {"add", "subtract", "multiply", "divide",
                                          "max", "min",      "abs",      "tanh",
                                          "exp", "sigmoid",  "erf",      "negate"};
  static const char *const on_doubles[] = {"add",  "subtract", "multiply", "divide",
                                           "max",  "min",      "abs",      "round",
                                           "sqrt", "sign",     "floor",    "negate"};
  static const char *const on_integers[] = {"add",        "subtract",    "multiply", "bitwise_xor",
                                            "left_shift", "right_shift", "abs",      "negate",
                                            "abs",        "negate",      "abs",      "negate"};
  static const char *const comparisons[] = {"less", "equal", "greater_equal", "not_equal"};
  int tried = 2000 / THINNING, with_code = 0;
  for (int seed = 0; seed < tried && !checks_failed; seed++) {
    nxs_type type = seed % 4 ? (one_in(3) ? NXS_S32 : NXS_F32) : one_in(2) ? NXS_S64 : NXS_F64;
    const char *t = nxs_types[type].name;
    int rows = 2 + below(20), columns = 2 + below(one_in(8) ? 3000 : 90),
        usable[64] = {0, 4, 5, 6, 7, 8};
    int next = append_sources(t, rows, columns), count = 6;
    for (int ops = 1 + below(30); ops > 0; ops--) {
      int x = usable[count - 1], y = usable[below(count)], f = below(12);
      if (one_in(6)) {
        append("%%%d = map %s %%%d %%%d : u8[%d %d]\n", next, comparisons[below(4)], x, y, rows,
               columns);
        append("%%%d = map select %%%d %%%d %%%d", next + 1, next, y, usable[below(count)]);
        next++;
      } else {
        append("%%%d = map %s", next,
               (type == NXS_F32   ? on_floats
                : type == NXS_F64 ? on_doubles
                                  : on_integers)[f]);
        append(" %%%d", f < 6 && one_in(2) ? y : x);
        if (f < 6) append(" %%%d", usable[below(count)]);
      }
      append(" : %s[%d %d]\n", t, rows, columns);
      usable[count++] = next++;
    }
    for (int total = usable[count - 1]; count > 6; total = next++)
      append("%%%d = map subtract %%%d %%%d : %s[%d %d]\n", next, usable[--count], total, t, rows,
             columns);
    append("return %%%d %%%d", next - 1, usable[6]);
    for (int i = 0; i < OPERANDS; i++)
      fill(in[i], type, rows * columns + 2);
    int loops = coded_loops(source);
    if (!CHECK(loops >= 0)) printf("%s\n", source);
    with_code += loops > 0;
  }
  CHECK(with_code > tried * 9 / 10);
}

/* Each operand is dense, or repeats along some of three loops, whose last ones are short. */
static void short_rows_run_as_one(void) {
  for (int seed = 0; seed < 600 / THINNING && !checks_failed; seed++) {
    nxs_type type = one_in(2) ? NXS_U8 : one_in(2) ? NXS_F32 : NXS_F64;
    const char *t = nxs_types[type].name, *wide = type == NXS_U8 ? "u32" : t;
    int n[] = {20 + below(one_in(4) ? 900 : 30), 1 + below(one_in(2) ? 3 : 9), 2 + below(6)};
    char shape[32];
    (void)snprintf(shape, sizeof shape, "[%d %d %d]", n[0], n[1], n[2]);
    program("mesh 1\n%%0 = input : %s%s\n%%1 = input : %s%s\n", t, shape, t, shape);
    for (int i = 0; i < 2; i++) {
      append("%%%d = view 0 0 0", 2 + 2 * i);
      for (int d = 0; d < 3; d++)
        append(one_in(3) ? " -1 0" : " %d 1", d);
      append(" %%%d : %s%s\n%%%d = map convert %%%d : %s%s\n", i, t, shape, 3 + 2 * i, 2 + 2 * i,
             wide, shape);
      fill(in[i], type, n[0] * n[1] * n[2]);
    }
    append("%%6 = map %s %%3 %%5 : %s%s\n", one_in(4) ? "pow" : "multiply", wide, shape);
    append("%%7 = iota %d : s32%s\n%%8 = map convert %%7 : %s%s\n", below(3), shape, wide, shape);
    append("%%9 = map add %%6 %%%d : %s%s\n", one_in(3) ? 8 : 3, wide, shape);
    append("%%10 = map convert %%9 : %s%s\nreturn %%10", t, shape);
    if (!CHECK(coded_loops(source) > 0)) printf("%s\n", source);
  }
}

/* A sanitizer cannot see into JIT code, so the first input is moved to where memory ends. The
 * caller frees the run. */
static nxs_run *run_at_end_of_memory(nxs_executable *executable, size_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), room = (bytes / page + 1) * page;
  char *pages = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages + room, page, PROT_NONE)) give_up("no pages", "");
  nxs_buffer *input =
      nxs_buffer_borrow(memcpy(pages + room - bytes, in[0], bytes), bytes, NULL, NULL);
  nxs_run *run = prepare(executable, INPUTS(in[0], in[1]), 0);
  nxs_buffer *own = run->buffers[0];
  run->buffers[0] = input;
  run_in_turns(run, false);
  run->buffers[0] = own;
  free(input);
  munmap(pages, room + page);
  return run;
}

/* Some channels of a crop of an image, with those last or apart, in packed, plain and wide lanes.
 */
static void bytes_are_picked_out_of_pixels(void) {
  static const char *const types[][2] = {
      {"u32", "u8"}, {"u32", "u16"}, {"f32", "f32"}, {"f64", "f64"}};
  int tried = 1000 / THINNING, picked = 0;
  for (int seed = 0; seed < tried && !checks_failed; seed++) {
    const char *wide = types[seed % 4][0], *t = types[seed % 4][1];
    int taken = 2 + below(3), step = below(3) - 1, span = (taken - 1) * abs(step) + 1;
    int channels = span + below(5 - span),
        first = below(channels - span + 1) + (step < 0 ? span - 1 : 0);
    int rows = 2 + below(3), pixels = 64 + below(one_in(8) ? 9000 : 150),
        margin = one_in(2) ? 0 : below(30);
    bool apart = one_in(3);
    char shape[32];
    (void)snprintf(shape, sizeof shape, "[%d %d %d]", rows, apart ? taken : pixels,
                   apart ? pixels : taken);
    program("mesh 1\n%%0 = input : u8[%d %d %d]\n%%1 = input : u8%s\n", rows, pixels + margin,
            channels, shape);
    append(apart ? "%%2 = view 0 0 %d 0 1 2 %d 1 1" : "%%2 = view 0 0 %d 0 1 1 1 2 %d", first,
           step);
    append(" %%0 : u8%s\n%%3 = map convert %%2 : %s%s\n", shape, wide, shape);
    append("%%4 = map convert %%1 : %s%s\n%%5 = map multiply %%3 %%4 : %s%s\n", wide, shape, wide,
           shape);
    append("%%6 = map convert %%5 : %s%s\nreturn %%6", t, shape);
    int bytes = rows * (pixels + margin) * channels;
    fill(in[0], NXS_U8, bytes);
    fill(in[1], NXS_U8, rows * pixels * taken);

    nxs_executable *executable[2];
    nxs_run *run[2];
    for (int i = 0; i < 2; i++) {
      jit_mode = i ? NO_LOOP : EVERY_LOOP;
      run[i] = run_at_end_of_memory(executable[i] = compile(source), (size_t)bytes);
    }
    if (!CHECK(same_results(run[0], run[1]))) printf("%s\n", source);
    picked += executable[0]->schedule.steps.at[0]->kernel.code->channels > 0;
    for (int i = 0; i < 2; i++) {
      nxs_run_free(run[i]);
      nxs_executable_free(executable[i]);
    }
  }
  CHECK(picked > tried / 2);
}

static void nothing_past_an_operand_is_read(void) {
  jit_mode = EVERY_LOOP;
  static const nxs_type types[] = {NXS_F32, NXS_F64, NXS_U8, NXS_S16, NXS_C128};
  for (int trial = 0; trial < 152 * 2 * COUNT(types); trial++) {
    nxs_type from = types[trial % COUNT(types)], to = trial / COUNT(types) % 2 ? NXS_U64 : NXS_U32;
    int length = 8 + trial / (2 * COUNT(types));
    size_t bytes = (size_t)length * (size_t)nxs_width(from);
    char *x = in[0], shape[16];
    memset(x, 0, bytes);
    memcpy(x + bytes - nxs_width(from),
           from == NXS_F32        ? (void *)&(f32){7}
           : nxs_is_integer(from) ? (void *)&(s32){7}
                                  : (f64[]){7, 0},
           (size_t)nxs_width(from));
    (void)snprintf(shape, sizeof shape, "%d", length);
    nxs_executable *executable = compile(mapping(NXS_CONVERT, from, to, shape));
    nxs_run *run = run_at_end_of_memory(executable, bytes);
    CHECK(nxs_run_result(run, 0)->data[(int64_t)(length - 1) * nxs_width(to)] == 7);
    nxs_run_free(run);
    nxs_executable_free(executable);
  }
}

static void large_results_go_past_the_cache_whatever_their_rows(void) {
  enum { ROWS = 2100 };
  for (int columns = 1024; columns <= 1032; columns += 4 * THINNING) {
    f32 *x = allocate((int64_t)ROWS * columns, sizeof *x);
    fill_small((char *)x, NXS_F32, ROWS * columns);
    program("mesh 2\n%%0 = input : f32[%d/0 %d]\n%%1 = reduce max 1 %%0 : f32[%d/0]\n", ROWS,
            columns, ROWS);
    append("%%2 = view 0 0 1 -1 0 %%1 : f32[%d/0 %d]\n", ROWS, columns);
    append("%%3 = map subtract %%0 %%2 : f32[%d/0 %d]\nreturn %%3", ROWS, columns);
    CHECK(check_against_interpreter(source, INPUTS(x)) == 2);
    free(x);
  }
  /* Whole and half vectors, and pieces that are too short for such stores. */
  char *x = allocate(ROWS * INT64_C(4096), 1);
  fill(x, NXS_U8, ROWS * 4096);
  CHECK(check_against_interpreter(
            "mesh 1\n%0 = input : u8[8601600]\n%1 = map convert %0 : f64[8601600]\n"
            "%2 = map convert %1 : f32[8601600]\n%3 = map convert %2 : f16[8601600]\n"
            "%4 = map convert %3 : s8[8601600]\nreturn %1 %2 %3 %4",
            INPUTS(x)) == 1);
  /* Whole pixels, whose channels are reversed. */
  CHECK(check_against_interpreter(
            "mesh 1\n%0 = input : u8[700001 3]\n%1 = view 0 2 0 1 1 -1 %0 : u8[700001 3]\n"
            "%2 = map convert %1 : f32[700001 3]\nreturn %2",
            INPUTS(x)) == 1);
  free(x);
}

int main(void) {
  for (isa = 0; nxs_isa_at(isa); isa++) {
    if (!nxs_isa_at(isa)->jit_threshold) {
      printf("%s has no JIT\n", nxs_isa_at(isa)->name);
      continue;
    }
    RUN(every_function_and_conversion_agrees);
    RUN(elementary_functions_agree_on_all_sizes_of_argument);
    RUN(conversions_agree_on_all_sizes_of_number);
    RUN(halves_convert_alike);
    RUN(short_loops_get_code_if_they_repeat_and_equal_ones_share_it);
    RUN(lanes_of_mixed_widths_agree);
    RUN(packed_lanes_agree);
    RUN(shifted_products_stay_packed);
    RUN(narrow_integers_divide_alike_by_constants);
    RUN(calls_agree_amid_other_work);
    RUN(long_chains_agree);
    RUN(short_rows_run_as_one);
    RUN(bytes_are_picked_out_of_pixels);
    RUN(nothing_past_an_operand_is_read);
    RUN(large_results_go_past_the_cache_whatever_their_rows);
  }
  nxs_devices_stop();
  return finish();
}
