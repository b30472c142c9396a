/* Loops whose state lives inside the array that they pad it to, or join it into. */
#include "reference.h"

static const char *const stencil =
    "mesh 2\n%0 = input : s32[9 11]\n%1 = variable %0 : s32[9 11]\n%2 = constant 68 : s32[]\n"
    "%3 = constant 84 : s32[]\n%4 = variable %3 : s32[]\n"
    "loop\n%5 = map less %2 %4 : u8[]\nbreak_unless %5\n"
    "%6 = pad 1 1 0 1 1 0 %1 %3 : s32[11 13]\n"
    "%7 = view 0 1 0 1 1 1 %6 : s32[9 11]\n%8 = view 2 2 0 1 1 1 %6 : s32[9 11]\n"
    "%9 = map subtract %7 %8 : s32[9 11]\nassign %1 %9\n"
    "%10 = map subtract %4 %2 : s32[]\nassign %4 %10\nend\nreturn %1";

static void a_stencil_copies_nothing_in_its_loop(void) {
  CHECK(matches_reference(stencil));
  const char *loop = strstr(describe(stencil), "loop\n");
  CHECK(strstr(loop, "swap\n"));
  CHECK(strstr(loop, "copy") > strstr(loop, "end\n"));
}

/* Values 0 to 5 are the same in every random program. */
enum { INPUT, OTHER, STATE, ZERO, ONE, FILL };

static int values, rows, columns;
/* An outer dimension, which may be split. */
static const char *batch;

PRINTF(1) static int define(const char *format, ...) {
  append("%%%d = ", values);
  va_list arguments;
  va_start(arguments, format);
  append_list(format, arguments);
  va_end(arguments);
  append("\n");
  return values++;
}

static int combined(const char *function, int x, int y) {
  return define("map %s %%%d %%%d : s32[%s %d %d]", function, x, y, batch, rows, columns);
}

/* Returns the counter, which goes down. */
static int open_loop(int rounds) {
  int counter = define("variable %%%d : s32[]", define("constant %d : s32[]", 64 + 4 * rounds));
  append("loop\n");
  append("break_unless %%%d\n", define("map less %%%d %%%d : u8[]", ZERO, counter));
  return counter;
}

static void close_loop(int counter) {
  append("assign %%%d %%%d\nend\n", counter,
         define("map subtract %%%d %%%d : s32[]", counter, ONE));
}

typedef struct {
  int value, spare_rows, spare_columns;
} larger;

static larger enlarge(int counter) {
  if (one_in(3)) {
    int parts[] = {STATE, OTHER, combined("add", OTHER, counter)}, axis = 1 + below(2);
    int other = parts[below(3)], leads = one_in(2);
    larger l = {0, axis == 1 ? rows : 0, axis == 2 ? columns : 0};
    l.value = define("concatenate %d %%%d %%%d : s32[%s %d %d]", axis, leads ? STATE : other,
                     leads ? other : STATE, batch, rows + l.spare_rows, columns + l.spare_columns);
    return l;
  }
  int top = below(3), bottom = below(3), left = below(3), right = 1 + below(2), gaps = one_in(6);
  larger l = {0, top + bottom, left + right + gaps * (columns - 1)};
  l.value = define("pad 0 0 0 %d %d 0 %d %d %d %%%d %%%d : s32[%s %d %d]", top, bottom, left, right,
                   gaps, STATE, one_in(3) ? counter : FILL, batch, rows + l.spare_rows,
                   columns + l.spare_columns);
  return l;
}

static int window_of(larger l) {
  int down = below(l.spare_rows + 1), across = below(l.spare_columns + 1), backward = one_in(5);
  return define("view 0 %d %d 0 1 1 1 2 %d %%%d : s32[%s %d %d]", down,
                across + backward * (columns - 1), backward ? -1 : 1, l.value, batch, rows,
                columns);
}

static void update(int value) {
  append("assign %%%d %%%d\n", STATE, value);
}

static int row_sums(int x) {
  int sums = define("reduce add 2 %%%d : s32[%s %d]", x, batch, rows);
  return define("view 0 0 0 1 1 1 -1 0 %%%d : s32[%s %d %d]", sums, batch, rows, columns);
}

/* Reads the larger array and changes the state, in any order, and inside loops and branches. */
static void use_freely(larger l, int counter, int depth) {
  for (int uses = 1 + below(3); uses > 0; uses--) {
    int way = below(depth < 2 ? 6 : 3);
    if (way == 0) update(window_of(l));
    if (way == 1) update(combined("add", row_sums(window_of(l)), STATE));
    if (way == 2) update(combined("bitwise_xor", STATE, counter));
    if (way == 3) {
      int inner = open_loop(below(4));
      use_freely(l, inner, depth + 1);
      close_loop(inner);
    } else if (way == 4) {
      append("if %%%d\n", define("map less %%%d %%%d : u8[]", ONE, counter));
      use_freely(l, counter, depth + 1);
      append("end\n");
    } else if (way == 5) {
      larger twice = {0, l.spare_rows + 1, l.spare_columns};
      twice.value = define("pad 0 0 0 1 0 0 0 0 0 %%%d %%%d : s32[%s %d %d]", l.value, FILL, batch,
                           rows + twice.spare_rows, columns + twice.spare_columns);
      use_freely(twice, counter, depth + 1);
    }
  }
}

static void write_round(int counter) {
  if (one_in(5)) update(combined("add", STATE, counter));
  larger l = enlarge(counter);
  if (one_in(8)) update(combined("multiply", STATE, OTHER));
  int next = combined("subtract", window_of(l), one_in(3) ? STATE : window_of(l));
  if (one_in(3)) next = combined("add", row_sums(next), STATE);
  bool sometimes = one_in(6);
  if (sometimes) append("if %%%d\n", define("map less %%%d %%%d : u8[]", ONE, counter));
  update(next);
  if (sometimes) append("end\n");
  if (one_in(6)) append("break_unless %%%d\n", define("map less %%%d %%%d : u8[]", ONE, counter));
  if (one_in(5)) update(combined("bitwise_xor", STATE, one_in(2) ? OTHER : window_of(l)));
}

static void write_loop(int depth) {
  int counter = open_loop(below(5));
  for (int parts = 1 + one_in(4); parts > 0; parts--)
    if (depth < 2 && one_in(4)) {
      write_loop(depth + 1);
    } else if (one_in(2)) {
      use_freely(enlarge(counter), counter, 0);
    } else {
      write_round(counter);
    }
  close_loop(counter);
}

static const char *random_program(void) {
  bool large = one_in(10);
  values = 0;
  rows = 1 + below(large ? 70 : 5);
  columns = 1 + below(large ? 150 : 12);
  batch = one_in(2) ? "1" : one_in(2) ? "3/0" : "2";
  program("mesh %d\n", 1 + below(3));
  define("input %d : s32[%s %d %d]", one_in(3), batch, rows, columns);
  define("input : s32[%s %d %d]", batch, rows, columns);
  define("variable %%%d : s32[%s %d %d]", INPUT, batch, rows, columns);
  define("constant 64 : s32[]");
  define("constant 68 : s32[]");
  define("constant 92 : s32[]");
  for (int loops = 1 + one_in(4); loops > 0; loops--)
    write_loop(0);
  int result = one_in(2) ? STATE : combined("add", STATE, OTHER);
  append("return %%%d", result);
  return source;
}

static void random_loops_match_the_reference(void) {
  int swapping = 0, cases = 3000 / THINNING;
  for (int i = 0; i < cases; i++) {
    CHECK(matches_reference(random_program()));
    swapping += strstr(describe(source), "swap") != NULL;
  }
  CHECK(swapping > cases / 10);
}

static void more_loops_than_double_buffers(void) {
  values = 0;
  rows = 3, columns = 4, batch = "1";
  program("mesh 1\n");
  define("input : s32[1 3 4]");
  define("input : s32[1 3 4]");
  define("variable %%0 : s32[1 3 4]");
  define("constant 64 : s32[]");
  define("constant 68 : s32[]");
  for (int i = 0; i < NXS_MAX_DOUBLE_BUFFERS + 3; i++) {
    int counter = open_loop(3);
    larger l = {define("pad 0 0 0 1 1 0 1 1 0 %%2 %%4 : s32[1 5 6]"), 2, 2};
    update(combined("add", window_of(l), STATE));
    close_loop(counter);
  }
  append("return %%2");
  CHECK(matches_reference(source));
}

int main(void) {
  RUN(a_stencil_copies_nothing_in_its_loop);
  RUN(random_loops_match_the_reference);
  RUN(more_loops_than_double_buffers);
  nxs_devices_stop();
  return finish();
}
