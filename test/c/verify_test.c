/* What the parser and the verifier refuse, and in which words. */
#include "programs.h"

static bool refuses(const char *text, const char *message) {
  nxs_executable *executable;
  nxs_error error = {"nothing"};
  bool refused = try_compile(text, &executable, &error) == NXS_INVALID && !executable &&
                 strcmp(error.text, message) == 0;
  if (!refused) printf("%.2000s\ngave: %s\n not: %s\n", text, error.text, message);
  nxs_executable_free(executable);
  return refused;
}

static bool accepts(const char *text) {
  nxs_executable *executable;
  nxs_error error = {""};
  nxs_status status = try_compile(text, &executable, &error);
  if (status != NXS_OK) printf("%s\n", error.text);
  nxs_executable_free(executable);
  return status == NXS_OK;
}

static const char *repeat(const char *before, const char *piece, int times, const char *after) {
  program("%s", before);
  while (times--)
    append("%s", piece);
  append("%s", after);
  return source;
}

static void the_parser_says_what_it_expected(void) {
  static const char *const cases[][2] = {
      {"", "line 1: expected a mesh"},
      {"meshes 2", "line 1: expected a mesh"},
      {"mesh 0", "line 1: expected a mesh of 1 to 256 devices"},
      {"mesh -2", "line 1: expected a mesh of 1 to 256 devices"},
      {"mesh 16 17", "line 1: expected a mesh of 1 to 256 devices"},
      {"mesh 18446744073709551618", "line 1: expected a mesh of 1 to 256 devices"},
      {"mesh 1 1 1 1 1 1 1 1 1", "line 1: expected at most 8 mesh axes"},
      {"mesh 2\n", "the program is empty"},
      {"mesh 2\n\nreturn", "line 2: expected the name of an op"},
      {"mesh 2\n%1 = input : f32[]", "line 2: expected values to be numbered in order"},
      {"mesh 2\n%0 input : f32[]", "line 2: expected an equals sign"},
      {"mesh 2\n%0 = inputs : f32[]", "line 2: expected the name of an op"},
      {"mesh 2\n%0 = loop", "line 2: expected an op with a result"},
      {"mesh 2\ninput : f32[]", "line 2: expected a name for the result"},
      {"mesh 2\n%0 = map exp2 : f32[]", "line 2: expected the name of a function"},
      {"mesh 2\n%0 = map exp %0 : f32[]", "line 2: expected an earlier value"},
      {"mesh 2\n%0 = iota 17592186044417 : s32[]", "line 2: expected a number within 2^44"},
      {"mesh 2\n%0 = iota -99999999999999999999 : s32[]", "line 2: expected a number within 2^44"},
      {"mesh 2\n%0 = input", "line 2: expected a colon and a type"},
      {"mesh 2\n%0 = input : f128[]", "line 2: expected an element type"},
      {"mesh 2\n%0 = input : f32", "line 2: expected a shape"},
      {"mesh 2\n%0 = input : f32[4", "line 2: expected a tensor of 1 to 2^44 elements"},
      {"mesh 2\n%0 = input : f32[0]", "line 2: expected a tensor of 1 to 2^44 elements"},
      {"mesh 2\n%0 = input : u8[4194304 4194305]",
       "line 2: expected a tensor of 1 to 2^44 elements"},
      {"mesh 2\n%0 = input : f32[4/1]", "line 2: expected an axis of the mesh"},
      {"mesh 2\n%0 = input : f32[4/0 4/0]",
       "line 2: expected each mesh axis at most once in a value"},
      {"mesh 2\n%0 = input : f32[4/0] partial/0",
       "line 2: expected each mesh axis at most once in a value"},
      {"mesh 2\n%0 = input : f32[] 1", "line 2: expected the end of the line"},
  };
  for (int i = 0; i < COUNT(cases); i++)
    CHECK(refuses(cases[i][0], cases[i][1]));
}

static const char PRELUDE[] = "mesh 2 3\n"
                              "%0 = input : f32[4 6]\n"
                              "%1 = input : f32[4/0 6]\n"
                              "%2 = input : f32[]\n"
                              "%3 = input : s64[5 1]\n"
                              "%4 = input : u8[]\n"
                              "%5 = input : f16[4 6]\n"
                              "%6 = input : f32[5 1 6]\n"
                              "%7 = reduce add 0 %1 : f32[6] partial/0\n"
                              "%8 = variable %0 : f32[4 6]\n";

static const char ARITY[] = "wrong number of operands or attributes";
static const char TYPES[] = "the types do not fit";
static const char SHAPES[] = "the shapes or shardings do not fit";
static const char AXES[] = "an axis is out of range or repeated";
static const char PARTIAL[] = "the result must be partial over the axes that split its sums";
static const char OUTSIDE[] = "it reaches outside its operand";
static const char RESHARD[] = "it does not lead from the operand's sharding to the result's";

/* Each op starts with a sound use, which has no fault, and the rest differ from that a little. */
static const char *const ops[][2] = {
    {"input : f32[]", NULL},
    {"input 0 0 : f32[]", ARITY},
    {"input : f32[] partial/0", "only a reduction has a partial result"},
    {"constant 88 : s32[2]", NULL},
    {"constant : s32[2]", ARITY},
    {"constant 92 : s32[2]", "the data is too short"},
    {"constant 0 : c128[17592186044416]", "the data is too short"},
    {"constant 2 : s32[]", "the offset is negative or misaligned"},
    {"constant -4 : s32[]", "the offset is negative or misaligned"},
    {"iota 1 0 : s32[2 2]", NULL},
    {"iota 0 %2 : s32[2]", ARITY},
    {"iota 0 0 : s32[2 2]", AXES},
    {"iota 2 : s32[2 2]", AXES},
    {"iota 0 : f32[2]", TYPES},
    {"view 3 1 0 -1 1 2 %0 : f32[4 3]", NULL},
    {"view 3 1 0 -1 1 %0 : f32[4 3]", ARITY},
    {"view 3 1 0 -1 1 2 %0 : s32[4 3]", TYPES},
    {"view 3 1 2 -1 1 2 %0 : f32[4 3]", AXES},
    {"view 2 1 0 -1 1 2 %0 : f32[4 3]", OUTSIDE},
    {"view 3 2 0 -1 1 2 %0 : f32[4 3]", OUTSIDE},
    {"view 0 0 1 1 1 1 %0 : f32[4 4]", OUTSIDE},
    {"view 0 0 0 17592186044416 %0 : f32[1048577]", OUTSIDE},
    {"view 0 0 0 1 %1 : f32[3/0]", SHAPES},
    {"view 0 0 1 1 %1 : f32[6]", SHAPES},
    {"reshape %1 : f32[24/0]", NULL},
    {"reshape 0 %1 : f32[24/0]", ARITY},
    {"reshape %1 : s32[24/0]", TYPES},
    {"reshape %1 : f32[25/0]", SHAPES},
    {"reshape %1 : f32[24]", SHAPES},
    {"map add %0 %2 : f32[4 6]", NULL},
    {"map add %0 : f32[4 6]", ARITY},
    {"map add %0 %4 : f32[4 6]", TYPES},
    {"map add %5 %5 : f16[4 6]", TYPES},
    {"map less %0 %0 : f32[4 6]", TYPES},
    {"map select %2 %0 %0 : f32[4 6]", TYPES},
    {"map select %4 %5 %0 : f32[4 6]", TYPES},
    {"map bitcast %0 : f64[4 6]", TYPES},
    {"map copy %0 : s32[4 6]", TYPES},
    {"map add %0 %0 : f32[6 4]", SHAPES},
    {"map add %0 %1 : f32[4/0 6]", SHAPES},
    {"map exp %7 : f32[6]", "a partial operand must be reduced first"},
    {"reduce max 1 %1 : f32[4/0]", NULL},
    {"reduce max 1 %1 %1 : f32[4/0]", ARITY},
    {"reduce subtract 1 %1 : f32[4/0]", "the function cannot combine"},
    {"reduce max 1 %5 : f16[4]", TYPES},
    {"reduce max 1 1 %1 : f32[]", AXES},
    {"reduce max 1 %1 : f32[4]", SHAPES},
    {"reduce max 1 %1 : f32[]", SHAPES},
    {"reduce max 0 %1 : f32[6]", PARTIAL},
    {"reduce max 0 %0 : f32[6] partial/0", PARTIAL},
    {"dot 0 2 1 2 %1 %0 : f32[4/0 4]", NULL},
    {"dot 0 2 1 %1 %0 : f32[4/0 4]", ARITY},
    {"dot 0 2 1 2 %5 %5 : f16[4 4]", TYPES},
    {"dot 0 0 1 2 %1 %0 : f32[4/0 4]", AXES},
    {"dot 0 4 1 4 %1 %0 : f32[4/0 4]", AXES},
    {"dot 0 2 0 2 %0 %0 : f32[4 4]", AXES},
    {"dot 0 2 2 1 %0 %0 : f32[4 6]", SHAPES},
    {"dot 2 0 2 1 %1 %0 : f32[6 6] partial/0", SHAPES},
    {"dot 2 0 2 1 %1 %1 : f32[6 6]", PARTIAL},
    {"concatenate 1 %1 %1 : f32[4/0 12]", NULL},
    {"concatenate 1 : f32[4/0 12]", ARITY},
    {"concatenate 2 %1 %1 : f32[4/0 12]", AXES},
    {"concatenate 1 %0 %5 : f32[4 12]", TYPES},
    {"concatenate 1 %1 %1 : f32[4/0 13]", SHAPES},
    {"concatenate 1 %1 %1 : f32[4/0 11]", SHAPES},
    {"concatenate 0 %1 %1 : f32[8/0 6]", SHAPES},
    {"pad 0 0 0 1 2 1 %1 %2 : f32[4/0 14]", NULL},
    {"pad 1 2 1 %1 %2 : f32[4/0 14]", ARITY},
    {"pad 0 0 0 1 2 1 %1 %4 : f32[4/0 14]", TYPES},
    {"pad 0 0 0 1 2 1 %1 %0 : f32[4/0 14]", SHAPES},
    {"pad 0 0 0 1 2 1 %1 %2 : f32[4/0 15]", SHAPES},
    {"pad 2 0 0 0 0 0 %1 %2 : f32[6/0 6]", SHAPES},
    {"pad 0 0 0 -1 0 0 %1 %2 : f32[4/0 5]", "an amount is negative"},
    {"gather 0 %0 %3 : f32[5 2 6]", NULL},
    {"gather 0 %0 : f32[5 2 6]", ARITY},
    {"gather 0 %0 %0 : f32[5 2 6]", TYPES},
    {"gather 2 %0 %3 : f32[5 2 6]", AXES},
    {"gather 0 1 %0 %3 : f32[5 2 6]", SHAPES},
    {"gather 0 %0 %3 : f32[5 5 6]", SHAPES},
    {"gather 0 %0 %3 : f32[5 2 5]", SHAPES},
    {"gather 0 %1 %3 : f32[5 2 6]", SHAPES},
    {"scatter add 0 %0 %3 %6 : f32[4 6]", NULL},
    {"scatter add 0 %0 %3 : f32[4 6]", ARITY},
    {"scatter max 0 %0 %3 %6 : f32[4 6]", "it can only copy or add"},
    {"scatter copy 0 %5 %3 %6 : f16[4 6]", TYPES},
    {"scatter add 0 %0 %3 %6 : f32[4 7]", SHAPES},
    {"scatter add 0 %1 %3 %6 : f32[4/0 6]", NULL},
    {"scatter add 0 %1 %3 %6 : f32[4 6]", SHAPES},
    {"scatter add 0 %0 %3 %6 : f32[4 6] partial/0", PARTIAL},
    {"local_slice %1 : f32[4/0 6/1]", NULL},
    {"local_slice %1 : f32[4 6/1]", RESHARD},
    {"local_slice %1 : f32[4/1/0 6]", RESHARD},
    {"all_gather %1 : f32[4 6]", NULL},
    {"all_gather %1 %1 : f32[4 6]", ARITY},
    {"all_gather %1 : s32[4 6]", TYPES},
    {"all_gather %1 : f32[8 6]", SHAPES},
    {"all_gather %1 : f32[4 6/0]", RESHARD},
    {"all_gather %7 : f32[6]", "a partial operand must be reduced first"},
    {"all_to_all %1 : f32[4 6/0]", NULL},
    {"all_to_all %1 : f32[4 6/1]", NULL},
    {"all_to_all %1 : f32[4 6]", RESHARD},
    {"collective_permute %1 : f32[4/0 6]", NULL},
    {"collective_permute %1 : f32[4/1 6]", RESHARD},
    {"all_reduce add %7 : f32[6]", NULL},
    {"all_reduce max %7 : f32[6]", "the function is not the one that is pending"},
    {"all_reduce add %0 : f32[4 6]", "the operand is not partial"},
    {"all_reduce add %7 : f32[6/0]", RESHARD},
    {"reduce_scatter add %7 : f32[6/0]", NULL},
    {"reduce_scatter add %7 : f32[6/1]", RESHARD},
    {"variable : f32[4 6]\ncall 0 1 %9", NULL},
    {"variable %0 %0 : f32[4 6]", ARITY},
    {"variable %5 : f32[4 6]", TYPES},
    {"variable %1 : f32[4 6]", SHAPES},
};

static void each_op_checks_its_operands(void) {
  for (int i = 0; i < COUNT(ops); i++) {
    const char *op = ops[i][0], *fault = ops[i][1];
    char message[200];
    snprintf(message, sizeof message, "line 11: %.*s: %s", (int)strcspn(op, " "), op,
             fault ? fault : "");
    program("%s%%9 = %s\nreturn %%9", PRELUDE, op);
    CHECK(fault ? refuses(source, message) : accepts(source));
  }
}

static void statements_nest_and_keep_to_their_scopes(void) {
  static const char *const cases[][2] = {
      {"assign %0 %0\nreturn", "line 11: assign: the target is not a variable"},
      {"assign %8 %5\nreturn", "line 11: assign: the types do not fit"},
      {"assign %8 %1\nreturn", "line 11: assign: the shapes or shardings do not fit"},
      {"assign %8\nreturn", "line 11: assign: wrong number of operands or attributes"},
      {"%9 = variable : u8[]\nloop\nif %4\nassign %9 %4\nend\nend\nreturn",
       "line 14: assign: a variable from outside a loop needs an initial value"},
      {"%9 = variable : u8[]\nloop\ncall 0 1 %9\nend\nreturn",
       "line 13: call: a variable from outside a loop needs an initial value"},
      {"%9 = variable : u8[]\nreturn %9",
       "line 12: return: it reads a variable that has not been assigned"},
      {"%9 = variable : u8[]\nassign %9 %9\nreturn",
       "line 12: assign: it reads a variable that has not been assigned"},
      {"call 0 2 %8\nreturn", "line 11: call: wrong number of operands or attributes"},
      {"call 0 1 %8\nreturn",
       "line 11: call: a result must go to a variable without an initial value"},
      {"%9 = variable : u8[]\ncall 0 1 %9 %9\nreturn",
       "line 12: call: a result's variable is used twice"},
      {"return %7", "line 11: return: a partial operand must be reduced first"},
      {"return 1", "line 11: return: wrong number of operands or attributes"},
      {"return\nreturn", "line 11: return: a program ends in its only return"},
      {"loop\nend", "line 12: end: a program ends in its only return"},
      {"loop\nreturn", "line 12: return: must be outside every region"},
      {"loop\n%9 = input : u8[]\nend\nreturn", "line 12: input: must be outside every region"},
      {"end\nreturn", "line 11: end: has no region to close"},
      {"loop\nelse\nend\nreturn", "line 12: else: must follow an if"},
      {"if %4\nelse\nelse\nend\nreturn", "line 13: else: must follow an if"},
      {"if %2\nend\nreturn",
       "line 11: if: the predicate must be a u8 scalar, or have an element on each device"},
      {"break_unless %4\nreturn", "line 11: break_unless: must be directly in a loop"},
      {"loop\nif %4\nbreak_unless %4\nend\nend\nreturn",
       "line 13: break_unless: must be directly in a loop"},
      {"loop\n%9 = iota : s32[]\nend\nreturn %9",
       "line 14: return: an operand belongs to a closed region"},
      {"if %4\n%9 = map exp %0 : f32[4 6]\nelse\nassign %8 %9\nend\nreturn",
       "line 14: assign: an operand belongs to a closed region"},
  };
  for (int i = 0; i < COUNT(cases); i++)
    CHECK(refuses(program("%s%s", PRELUDE, cases[i][0]), cases[i][1]));
}

static void a_variable_that_its_branch_skipped_holds_zeros(void) {
  static const char *const branches[] = {
      "if %0\nassign %2 %1\nend", "if %0\nassign %2 %1\nelse\nend",
      "if %0\nassign %2 %1\nelse\nif %0\nassign %2 %1\nend\nend"};
  const char *text = "mesh 2\n%%0 = input : u8[]\n%%1 = input : f64[2/0]\n"
                     "%%2 = variable : f64[2/0]\n%s\nreturn %%2";
  for (int i = 0; i < COUNT(branches); i++)
    for (uint8_t taken = 0; taken < 2; taken++) {
      double result[2];
      evaluate(program(text, branches[i]), INPUTS(&taken, (double[]){3, 4}), result);
      CHECK(result[0] == 3 * taken && result[1] == 4 * taken);
    }
  CHECK(strstr(describe(program(text, branches[0])), "counter"));
  CHECK(
      !strstr(describe(program(text, "if %0\nassign %2 %1\nelse\nassign %2 %1\nend")), "counter"));
}

static void functions_need_a_kernel(void) {
  CHECK(refuses("mesh 1\n%0 = input : s32[2]\n%1 = map exp %0 : s32[2]\nreturn %1",
                "line 3: exp is not defined on s32"));
  CHECK(refuses("mesh 1\n%0 = input : c64[2]\n%1 = reduce max 0 %0 : c64[]\nreturn %1",
                "line 3: max is not defined on c64"));
}

static const char *nested(int depth) {
  repeat("mesh 2\n", "loop\n", depth, "");
  while (depth--)
    append("end\n");
  append("return");
  return source;
}

static const char *with_loops(int loops) {
  repeat("mesh 1\n%0 = input : f32[]\n%1 = map exp %0 : f32[", " 2", loops, "]\nreturn %1");
  return source;
}

static void limits_hold_exactly(void) {
  CHECK(accepts("mesh 2 2 2 2 2 2 2 2\n%0 = input : u8[4194304/0/1/2/3/4/5/6/7 4194304]\nreturn"));
  CHECK(accepts(repeat("mesh 1\n%0 = input : f32[", "1 ", 32, "]\nreturn %0")));
  CHECK(refuses(repeat("mesh 1\n%0 = input : f32[", "1 ", 33, "]\nreturn %0"),
                "line 2: expected at most 32 dimensions"));
  CHECK(accepts(nested(2048)));
  CHECK(refuses(nested(2049), "line 2050: loop: regions nest at most 2048 deep"));
  CHECK(accepts(with_loops(31)));
  CHECK(refuses(with_loops(32), "line 3: map: needs more than 31 loops"));

  program("mesh 1\n%%0 = input : c128[17592186044416]\n");
  for (int i = 1; i <= 17; i++)
    append("%%%d = variable %%0 : c128[17592186044416]\n", i);
  for (int i = 1; i <= 17; i++)
    append("assign %%%d %%0\n", i);
  append("return");
  CHECK(refuses(source, "the program needs more than 2^52 bytes of memory"));
}

int main(void) {
  RUN(the_parser_says_what_it_expected);
  RUN(each_op_checks_its_operands);
  RUN(statements_nest_and_keep_to_their_scopes);
  RUN(a_variable_that_its_branch_skipped_holds_zeros);
  RUN(functions_need_a_kernel);
  RUN(limits_hold_exactly);
  return finish();
}
