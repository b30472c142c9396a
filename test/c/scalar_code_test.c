/* Loops of small steps, as JIT code and as calls, against the kernels and against plain C. */
#include "both_ways.h"

enum { SAMPLES = 6, WIDEST = 8 };

typedef struct {
  int heavy, coded, barriers, planes;
} census;

/* Of the steps in loops. */
static census count_steps(const char *text) {
  nxs_executable *executable = compile(text);
  census found = {0};
  for (int i = 0, loop_end = 0; i < executable->schedule.steps.count; i++) {
    const nxs_step *step = executable->schedule.steps.at[i];
    found.heavy += i < loop_end && !nxs_is_light(step);
    found.barriers += i < loop_end && step->barrier;
    found.planes += step->plane != NULL;
    found.coded += step->scalar_code != NULL;
    if (step->kind == &nxs_loop_step) loop_end = (int)nxs_max(loop_end, step->target);
  }
  nxs_executable_free(executable);
  return found;
}

static bool has_jit(void) {
  return tested_isa()->jit_threshold;
}

/* After the inputs come 0, 1, a counter, and a 0 of the type of the result. */
static void begin_once(const char *const inputs[3], const char *result) {
  program("mesh 1\n");
  for (int i = 0; i < 3; i++)
    append("%%%d = input : %s\n", i, inputs[i]);
  append("%%3 = constant 64 : s32[]\n%%4 = constant 68 : s32[]\n%%5 = variable %%3 : s32[]\n");
  append("%%6 = map convert %%3 : %.*s[]\n", (int)strcspn(result, "["), result);
}

static const char *typed(char *text, nxs_type type, const char *shape) {
  sprintf(text, "%s[%s]", nxs_types[type].name, shape);
  return text;
}

/* Runs `op`, on the inputs %0 to %2, in a loop of one round and with no loop. Returns whether the
 * runtime has it. The result has at most two dimensions. */
static bool check_in_loop(const char *const inputs[3], const char *op, const char *result,
                          nxs_type type, int elements, const void *const *data, int *unrolled) {
  _Alignas(WIDEST) char expected[256 * WIDEST], got[256 * WIDEST];
  nxs_executable *executable;
  begin_once(inputs, result);
  append("%%7 = %s : %s\nreturn %%7", op, result);
  if (try_compile(source, &executable, &(nxs_error){""}) != NXS_OK) return false;
  nxs_executable_free(executable);
  evaluate(source, data, expected);

  begin_once(inputs, result);
  append("%%7 = view%s%s %%6 : %s\n", strstr(result, "[]") ? "" : " -1 0",
         strchr(result, ' ') ? " -1 0" : "", result);
  append("%%8 = variable %%7 : %s\nloop\n%%9 = map less %%5 %%4 : u8[]\nbreak_unless %%9\n",
         result);
  append("%%10 = %s : %s\nassign %%8 %%10\nassign %%5 %%4\nend\nreturn %%8", op, result);
  census found = count_steps(source);
  *unrolled += !found.heavy && (found.coded || !has_jit());
  evaluate(source, data, got);
  for (int64_t at = 0; at < (int64_t)elements * nxs_width(type); at += nxs_width(type))
    if (!CHECK(same_element(got + at, expected + at, type))) printf("%s\n", source);
  return true;
}

static void every_function_gives_what_a_lane_would(void) {
  int checked = 0, unrolled = 0;
  for (nxs_function f = 0; f < NXS_FUNCTION_COUNT; f++)
    for (nxs_type from = 0; from < NXS_TYPE_COUNT; from++)
      for (nxs_type to = 0; to < NXS_TYPE_COUNT; to++) {
        if (nxs_types[from].family == NXS_COMPLEX || nxs_types[to].family == NXS_COMPLEX) continue;
        bool special = nxs_functions[f].signature == NXS_SPECIAL;
        if (special ? !one_in(THINNING) : to != from && to != NXS_U8) continue;
        _Alignas(WIDEST) char in[3][SAMPLES * WIDEST];
        char types[4][32], op[64];
        nxs_type first = f == NXS_SELECT ? NXS_U8 : from;
        const char *inputs[] = {typed(types[0], first, "6"), typed(types[1], from, "6"), types[1]};
        sprintf(op, "map %s %.*s", nxs_functions[f].name, 3 * nxs_functions[f].arity - 1,
                "%0 %1 %2");
        for (int round = 0; round < (special || THINNING > 1 ? 1 : 6); round++) {
          for (int i = 0; i < 3; i++)
            fill(in[i], i ? from : first, SAMPLES);
          in[0][0] = 0;
          checked += check_in_loop(inputs, op, typed(types[3], to, "6"), to, SAMPLES,
                                   INPUTS(in[0], in[1], in[2]), &unrolled);
        }
      }
  CHECK(checked > 200 && unrolled > (has_jit() ? 9 * checked / 10 : checked / 8));
}

/* Columns of four f64s are summed in short vectors. */
static void reductions_and_products_agree_with_the_kernels(void) {
  static const char *const ops[] = {"reduce add 1 %0", "reduce multiply 1 %0", "reduce max 1 %0",
                                    "reduce min 0 %0", "dot 0 1 1 %0 %1",      "dot 1 0 1 %0 %1",
                                    "reduce add 0 %0"};
  int unrolled = 0, checked = 0;
  for (nxs_type type = 0; type <= NXS_U64; type++)
    for (int i = 0; i < 8 * COUNT(ops); i++) {
      _Alignas(WIDEST) char in[2][16 * WIDEST];
      char matrix[32], vector[32];
      int side = i < 4 * COUNT(ops) ? 3 : 4;
      fill(in[0], type, 16);
      fill(in[1], type, 16);
      /* The kernels may round a product's sums in another order, so these are exact. */
      for (int at = 0; at < 32 && *ops[i % COUNT(ops)] == 'd'; at++) {
        if (type == NXS_F32) ((f32 *)in[at / 16])[at % 16] = (f32)below(200) - 99.5F;
        if (type == NXS_F64) ((f64 *)in[at / 16])[at % 16] = below(200) - 99.5;
      }
      const char *inputs[] = {typed(matrix, type, side == 3 ? "3 3" : "4 4"),
                              typed(vector, type, side == 3 ? "3" : "4"), vector};
      checked += CHECK(check_in_loop(inputs, ops[i % COUNT(ops)], vector, type, side,
                                     INPUTS(in[0], in[1], in[1]), &unrolled));
    }
  CHECK(unrolled == checked || !has_jit());
}

/* Some indices are out of range, where a gather clamps and a scatter skips. */
static void windows_move_as_in_the_kernels(void) {
  static const nxs_type types[] = {NXS_F32, NXS_F64, NXS_S32, NXS_U64, NXS_U8, NXS_S16, NXS_BF16};
  int unrolled = 0, checked = 0;
  for (int round = 0; round < 40 * COUNT(types) / THINNING; round++) {
    nxs_type type = types[round % COUNT(types)];
    _Alignas(WIDEST) char table[20 * WIDEST], window[4 * WIDEST];
    s64 starts[] = {below(7) - 2, one_in(8) ? INT64_MIN : one_in(8) ? INT64_MAX : below(6) - 1};
    char whole[32], part[32];
    fill(table, type, 20);
    fill(window, type, 4);
    const char *inputs[] = {typed(whole, type, "4 5"), "s64[2]", typed(part, type, "2 2")};
    const void *const *data = INPUTS(table, starts, window);
    checked += CHECK(check_in_loop(inputs, "gather 0 1 %0 %1", part, type, 4, data, &unrolled));
    checked +=
        CHECK(check_in_loop(inputs, "scatter copy 0 1 %0 %1 %2", whole, type, 20, data, &unrolled));
    checked += check_in_loop(inputs, "scatter add 0 1 %0 %1 %2", whole, type, 20, data, &unrolled);
  }
  CHECK(unrolled == checked || !has_jit());
}

/* The limit on a step's ops counts short vectors, and not their elements. */
static void rows_of_hundreds_of_floats_are_unrolled(void) {
  enum { LENGTH = 252 };
  const char *inputs[] = {"f32[252]", "f32[252]", "f32[]"};
  for (int i = 0; i < OPERANDS; i++)
    fill_small(in[i], NXS_F32, LENGTH);
  const void *const *data = INPUTS(in[0], in[1], in[2]);
  int unrolled = 0;
  CHECK(check_in_loop(inputs, "map subtract %0 %1", *inputs, NXS_F32, LENGTH, data, &unrolled));
  CHECK(check_in_loop(inputs, "map multiply %0 %2", *inputs, NXS_F32, LENGTH, data, &unrolled));
  CHECK(unrolled == 2 || !has_jit());
}

/* Keeps the running maximum of `x` in a second array, where a branch finds a new one. */
static void a_loop_reads_and_updates_large_arrays_on_one_device(void) {
  enum { LENGTH = 100000 };
  static f32 x[LENGTH], got[LENGTH];
  for (int i = 0; i < LENGTH; i++)
    x[i] = (f32)(i + below(50));
  program("mesh 3\n%%0 = input : f32[%d]\n%%1 = input : s64[1]\n%%2 = constant 8 : s64[]\n",
          LENGTH);
  append("%%3 = map negate %%0 : f32[%d]\n%%4 = variable %%3 : f32[%d]\n", LENGTH, LENGTH);
  append("%%5 = map subtract %%1 %%1 : s64[1]\n%%6 = variable %%5 : s64[1]\n"
         "%%7 = map convert %%5 : f32[1]\n%%8 = variable %%7 : f32[1]\n"
         "loop\n%%9 = map less %%6 %%1 : u8[1]\n%%10 = reshape %%9 : u8[]\nbreak_unless %%10\n"
         "%%11 = gather 0 %%0 %%6 : f32[1]\n%%12 = map greater %%11 %%8 : u8[1]\n"
         "%%13 = reshape %%12 : u8[]\nif %%13\nassign %%8 %%11\n");
  append("%%14 = scatter copy 0 %%4 %%6 %%11 : f32[%d]\nassign %%4 %%14\nend\n", LENGTH);
  append("%%15 = map add %%6 %%2 : s64[1]\nassign %%6 %%15\nend\nreturn %%4");
  census found = count_steps(source);
  CHECK(!found.heavy && !found.barriers && (found.coded > 0) == has_jit());

  evaluate(source, INPUTS(x, &(s64){LENGTH}), got);
  int wrong = 0;
  f32 largest = 0;
  for (int i = 0; i < LENGTH; i++) {
    wrong += got[i] != (x[i] > largest ? x[i] : -x[i]);
    largest = fmaxf(largest, x[i]);
  }
  CHECK(!wrong);
}

/* Counts the steps of Collatz's sequence, over and over, in more rounds than run at once. */
static void a_loop_branches_and_breaks(void) {
  static const char *const text =
      "mesh 1\n%0 = input : s32[]\n%1 = constant 64 : s32[]\n%2 = constant 68 : s32[]\n"
      "%3 = constant 76 : s32[]\n%4 = variable %0 : s32[]\n%5 = variable %1 : s32[]\n"
      "%6 = variable %0 : s32[]\n"
      "loop\n%7 = map less %2 %4 : u8[]\nbreak_unless %7\n"
      "%8 = map bitwise_and %6 %2 : s32[]\n%9 = map equal %8 %1 : u8[]\n"
      "if %9\n%10 = map right_shift %6 %2 : s32[]\nassign %6 %10\n"
      "else\n%11 = map multiply %6 %3 : s32[]\n%12 = map add %11 %2 : s32[]\n"
      "assign %6 %12\nend\n"
      "%13 = map add %5 %2 : s32[]\nassign %5 %13\n%14 = map equal %6 %2 : u8[]\n"
      "if %14\n%15 = map subtract %4 %2 : s32[]\nassign %4 %15\nassign %6 %15\nend\n"
      "end\nreturn %5";
  s32 start = 300, expected = 0, steps;
  for (s32 n = start; n > 1; n--)
    for (s32 x = n; x != 1; x = x % 2 ? 3 * x + 1 : x / 2)
      expected++;
  for (jit_mode = EVERY_LOOP; jit_mode <= NO_LOOP; jit_mode++) {
    CHECK((count_steps(text).coded > 0) == (jit_mode == EVERY_LOOP && has_jit()));
    evaluate(text, INPUTS(&start), &steps);
    CHECK(steps == expected);
  }
  jit_mode = LONG_LOOPS;
}

/* More floats than there are registers, each mixed with the next, with a call among them. */
static void state_outnumbers_the_registers(void) {
  enum { LENGTH = 24, ROUNDS = 7 };
  f64 x[LENGTH], got[LENGTH], next[LENGTH];
  for (int i = 0; i < LENGTH; i++)
    x[i] = below(100) / 8.0;
  program(
      "mesh 1\n%%0 = input : f64[24]\n%%1 = input : s32[]\n%%2 = constant 68 : s32[]\n"
      "%%3 = variable %%0 : f64[24]\n%%4 = variable %%1 : s32[]\n"
      "loop\n%%5 = map less_equal %%2 %%4 : u8[]\nbreak_unless %%5\n"
      "%%6 = view 23 0 -1 %%3 : f64[24]\n%%7 = view 3 %%3 : f64[]\n%%8 = map round %%7 : f64[]\n"
      "%%9 = map subtract %%6 %%8 : f64[24]\n%%10 = map max %%9 %%0 : f64[24]\n"
      "%%11 = map add %%10 %%3 : f64[24]\nassign %%3 %%11\n"
      "%%12 = map subtract %%4 %%2 : s32[]\nassign %%4 %%12\nend\nreturn %%3");
  CHECK(!count_steps(source).heavy || !has_jit());
  evaluate(source, INPUTS(x, &(s32){ROUNDS}), got);

  f64 state[LENGTH];
  memcpy(state, x, sizeof x);
  for (int step = 0; step < ROUNDS; step++) {
    for (int i = 0; i < LENGTH; i++)
      next[i] = fmax(state[LENGTH - 1 - i] - round(state[3]), x[i]) + state[i];
    memcpy(state, next, sizeof next);
  }
  for (int i = 0; i < LENGTH; i++)
    CHECK(got[i] == state[i]);
}

/* A window of the table %0, or a few elements of the state %2 or of the last value, all `n` long.
 */
static int append_random_value(const char *t, int n, int *next, int last, int rows) {
  int at = *next;
  switch (below(5)) {
  case 0: append("%%%d = view %d 0 1 %%9 : %s[%d]\n", at, below(13 - n), t, n); break;
  case 1: append("%%%d = view %d -1 0 %%%d : %s[%d]\n", at, below(n), last, t, n); break;
  case 2: append("%%%d = map %s %%%d : %s[%d]\n", at, one_in(2) ? "cos" : "abs", last, t, n); break;
  default:
    /* Clamps that are tight, or too wide on either side, or missing. */
    append("%%%d = constant %d : s64[]\n%%%d = constant %d : s64[]\n", at, 8 * below(2), at + 1,
           8 * (rows - 1 + below(2)));
    append("%%%d = map max %%12 %%%d : s64[]\n%%%d = map min %%%d %%%d : s64[]\n", at + 2, at,
           at + 3, at + 2, at + 1);
    append("%%%d = view -1 0 %%%d : s64[1]\n", at + 4, at + 2 + !one_in(4));
    append("%%%d = gather 0 %%8 %%%d : %s[1 %d]\n", at + 5, at + 4, t, n);
    append("%%%d = view 0 -1 0 0 1 %%%d : %s[1 %d]\n", at + 6, last, t, n);
    append("%%%d = scatter %s 0 %%8 %%%d %%%d : %s[%d %d]\nassign %%8 %%%d\n", at + 7,
           one_in(2) ? "add" : "copy", at + 4, at + 6, t, rows, n, at + 7);
    append("%%%d = view 0 0 1 1 %%%d : %s[%d]\n", at + 8, at + 5, t, n);
    at += 8;
  }
  *next = at + 1;
  return at;
}

static void write_random_loop(const char *t, int n, int rows) {
  static const char *const functions[] = {"add", "subtract", "multiply", "divide", "max"};
  program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = input : %s[%d]\n%%2 = input : %s[12]\n", t, rows,
          n, t, n, t);
  append("%%3 = constant 8 : s64[]\n%%4 = constant 56 : s64[]\n%%5 = map negate %%3 : s64[]\n"
         "%%6 = variable %%5 : s64[]\n");
  append("%%7 = variable %%1 : %s[%d]\n%%8 = variable %%0 : %s[%d %d]\n", t, n, t, rows, n);
  append("%%9 = variable %%2 : %s[12]\nloop\n%%10 = map less %%6 %%4 : u8[]\nbreak_unless %%10\n",
         t);
  append("%%11 = map add %%6 %%3 : s64[]\n%%12 = map subtract %%6 %%3 : s64[]\n");
  append("%%13 = map add %%9 %%2 : %s[12]\nassign %%9 %%13\n", t);
  int next = 14, last = 7;
  for (int parts = 1 + below(4); parts > 0; parts--) {
    bool branches = one_in(3);
    int before = last;
    if (branches) {
      append("%%%d = view %d %%7 : %s[]\n%%%d = view 0 %%1 : %s[]\n", next, below(n), t, next + 1,
             t);
      append("%%%d = map less %%%d %%%d : u8[]\nif %%%d\n", next + 2, next, next + 1, next + 2);
      next += 3;
    }
    for (int ops = 1 + below(3); ops > 0; ops--, last = next++) {
      int other = append_random_value(t, n, &next, last, rows);
      append("%%%d = map %s %%%d %%%d : %s[%d]\n", next, functions[below(COUNT(functions))], other,
             one_in(2) ? 7 : last, t, n);
    }
    if (branches || parts == 1) append("assign %%7 %%%d\n%s", last, branches ? "end\n" : "");
    if (branches) last = before;
  }
  append("assign %%6 %%11\nend\nreturn %%7 %%8");
}

/* As code, as the calls that stand in for it, and without short vectors. */
static void random_loops_agree(void) {
  int with_vectors = 0, tried = 1500 / THINNING;
  for (int seed = 0; seed < tried && has_jit() && !checks_failed; seed++) {
    nxs_type type = one_in(2) ? NXS_F32 : NXS_F64;
    write_random_loop(nxs_types[type].name, one_in(4) ? 2 + below(7) : 4 << below(2), 2 + below(4));
    for (int i = 0; i < OPERANDS; i++)
      fill_small(in[i], type, 64);
    if (!CHECK(coded_loops(source) >= 0)) printf("%s\n", source);

    jit_mode = LONG_LOOPS;
    nxs_executable *executable[] = {compile(source), compile(source)};
    bool any = false;
    for (int i = 0; i < executable[1]->schedule.steps.count; i++) {
      nxs_step *step = executable[1]->schedule.steps.at[i];
      step->scalar_code = NULL;
      any |= step->scalar_op && step->scalar_op[step->scalar_op_count - 1].lanes > 1 &&
             step->kind->iteration == NXS_ITERATION_GATHERS;
    }
    with_vectors += any;
    nxs_run *run[2];
    for (int i = 0; i < 2; i++)
      run_in_turns(run[i] = prepare(executable[i], INPUTS(in[0], in[1], in[2]), 0), false);
    if (!CHECK(same_results(run[0], run[1]))) printf("%s\n", source);
    for (int i = 0; i < 2; i++) {
      nxs_run_free(run[i]);
      nxs_executable_free(executable[i]);
    }
  }
  CHECK(with_vectors > tried / 20 || !has_jit());
}

/* Steps that are too large to unroll. A NaN makes the reductions' code give up. */
static void steps_of_one_plane_are_set_up_once(void) {
  for (int n = 24; n < 60 && has_jit(); n += 5) {
    fill_small(in[0], NXS_F32, n * n);
    fill_small(in[1], NXS_F32, n);
    if (n % 2) ((f32 *)in[0])[below((int64_t)n * n)] = NAN;
    program("mesh %d\n%%0 = input : f32[%d %d]\n%%1 = input : f32[%d]\n", 1 + below(3), n, n, n);
    append("%%2 = constant 64 : s32[]\n%%3 = constant 68 : s32[]\n%%4 = constant 76 : s32[]\n"
           "%%5 = variable %%2 : s32[]\n%%6 = variable %%1 : f32[%d]\n%%7 = variable %%0 : f32[%d "
           "%d]\n",
           n, n, n);
    append("loop\n%%8 = map less %%5 %%4 : u8[]\nbreak_unless %%8\n"
           "%%9 = view 0 0 1 -1 0 %%6 : f32[%d %d]\n%%10 = map add %%7 %%9 : f32[%d %d]\n",
           n, n, n, n);
    append("%%11 = reduce max %d %%10 : f32[%d]\n%%12 = map negate %%10 : f32[%d %d]\n", below(2),
           n, n, n);
    append(
        "%%13 = map add %%5 %%3 : s32[]\nassign %%5 %%13\nassign %%6 %%11\nassign %%7 %%12\nend\n"
        "return %%6 %%7");
    CHECK(coded_loops(source) > 0);
    jit_mode = LONG_LOOPS;
    CHECK(count_steps(source).planes == 2);
  }
}

int main(void) {
  RUN_ON_EACH_ISA(every_function_gives_what_a_lane_would);
  RUN_ON_EACH_ISA(reductions_and_products_agree_with_the_kernels);
  RUN_ON_EACH_ISA(windows_move_as_in_the_kernels);
  RUN_ON_EACH_ISA(rows_of_hundreds_of_floats_are_unrolled);
  RUN_ON_EACH_ISA(a_loop_reads_and_updates_large_arrays_on_one_device);
  RUN_ON_EACH_ISA(a_loop_branches_and_breaks);
  RUN_ON_EACH_ISA(state_outnumbers_the_registers);
  RUN_ON_EACH_ISA(random_loops_agree);
  RUN_ON_EACH_ISA(steps_of_one_plane_are_set_up_once);
  nxs_devices_stop();
  return finish();
}
