/* Each collective between a step that writes its operand and one that reads its result. */
#include "reference.h"

static const char *const meshes[] = {"1 1 1", "2 1 1", "1 3 1", "2 2 1", "1 1 5",
                                     "3 1 2", "7 1 1", "2 2 2", "4 2 1", "1 8 1"};
/* Even, uneven and empty shards, and a size at which replicas divide their work. */
static const int shapes[][2] = {{8, 16}, {5, 10}, {3, 1}, {1, 4}, {1, 1}, {131, 129}};

#define FOR_EACH_CASE(mesh, shape)                                                                 \
  for (const char *const *mesh = meshes; mesh < meshes + COUNT(meshes); mesh++)                    \
    for (const int(*shape)[2] = shapes; shape < shapes + COUNT(shapes); shape++)

typedef struct {
  const char *rows, *columns;
} splits;

typedef struct {
  char text[64];
} type_text;

static type_text matrix(const int *shape, splits s) {
  type_text type;
  snprintf(type.text, sizeof type.text, "s32[%d%s %d%s]", shape[0], s.rows, shape[1], s.columns);
  return type;
}

static void check_move(const char *mesh, const int *shape, const char *op, splits from, splits to) {
  type_text in = matrix(shape, from), out = matrix(shape, to);
  CHECK(matches_reference(program("mesh %s\n"
                                  "%%0 = input : %s\n"
                                  "%%1 = map negate %%0 : %s\n"
                                  "%%2 = %s %%1 : %s\n"
                                  "%%3 = map multiply %%2 %%2 : %s\n"
                                  "return %%3",
                                  mesh, in.text, in.text, op, out.text, out.text)));
}

static void all_gather(void) {
  FOR_EACH_CASE(mesh, shape) {
    check_move(*mesh, *shape, "all_gather", (splits){"/0/1/2", ""}, (splits){"", ""});
    check_move(*mesh, *shape, "all_gather", (splits){"/2/0", "/1"}, (splits){"", "/1"});
    check_move(*mesh, *shape, "local_slice", (splits){"", "/1"}, (splits){"/2/0", "/1"});
  }
}

static void all_to_all(void) {
  FOR_EACH_CASE(mesh, shape) {
    check_move(*mesh, *shape, "all_to_all", (splits){"/0/1/2", ""}, (splits){"", "/0/1/2"});
    check_move(*mesh, *shape, "all_to_all", (splits){"/1", "/0"}, (splits){"/0", "/1"});
  }
}

static void collective_permute(void) {
  FOR_EACH_CASE(mesh, shape) {
    check_move(*mesh, *shape, "collective_permute", (splits){"/0/1/2", ""}, (splits){"/2/1/0", ""});
    check_move(*mesh, *shape, "collective_permute", (splits){"/2", "/0/1"}, (splits){"/2", "/1/0"});
  }
}

/* Reduces the rows, which the axes `summed` split. */
static void check_combination(const char *op, const char *summed, const char *kept,
                              const char *result) {
  FOR_EACH_CASE(mesh, shape) {
    for (int f = 0; f < NXS_COMBINERS; f += THINNING) {
      const char *name = nxs_functions[f].name;
      int columns = (*shape)[1];
      /* On axes of size 1 nothing is partial, and the verifier refuses a needless collective. */
      bool partial = false;
      for (const char *axis = summed; *axis; axis += 2)
        partial |= (*mesh)[(axis[1] - '0') * INT64_C(2)] != '1';
      CHECK(matches_reference(program(
          "mesh %s\n%%0 = input : %s\n%%1 = reduce %s 0 %%0 : s32[%d%s] partial%s\n"
          "%%2 = %s %s %%1 : s32[%d%s]\n%%3 = map negate %%2 : s32[%d%s]\nreturn %%3",
          *mesh, matrix(*shape, (splits){summed, kept}).text, name, columns, kept, summed,
          partial ? op : "local_slice", partial ? name : "", columns, result, columns, result)));
    }
  }
}

static void all_reduce(void) {
  check_combination("all_reduce", "/0/1/2", "", "");
  check_combination("all_reduce", "/2/0", "/1", "/1");
}

static void reduce_scatter(void) {
  check_combination("reduce_scatter", "/0/1/2", "", "/2/0/1");
  check_combination("reduce_scatter", "/0", "", "/1/0");
}

static void empty_shards_add_nothing_to_a_product(void) {
  for (int k = 1; k <= 9; k++)
    CHECK(matches_reference(program("mesh 4 2\n"
                                    "%%0 = input : f32[45/1 %d/0]\n"
                                    "%%1 = input : f32[%d/0 50]\n"
                                    "%%2 = dot 0 2 2 1 %%0 %%1 : f32[45/1 50] partial/0\n"
                                    "%%3 = all_reduce add %%2 : f32[45/1 50]\n"
                                    "return %%3",
                                    k, k)));
}

/* Each round writes its parts where the last round's were, so a device that ran ahead would spoil
 * its neighbour's sum. */
static void reduce_scatter_of_4_mib_pieces_30_times_over(void) {
  enum { LENGTH = 2 * (4 << 20) / 8, ROUNDS = 30 };
  double *x = allocate(LENGTH, 2 * sizeof *x), *total = allocate(LENGTH, sizeof *total);
  for (int i = 0; i < 2 * LENGTH; i++)
    x[i] = i;
  evaluate("mesh 2\n"
           "%0 = input : f64[2/0 1048576]\n"
           "%1 = input : f64[]\n"
           "%2 = input : f64[]\n"
           "%3 = variable %1 : f64[]\n"
           "%4 = view -1 0 %1 : f64[1048576/0]\n"
           "%5 = variable %4 : f64[1048576/0]\n"
           "loop\n"
           "%6 = map less_equal %3 %2 : u8[]\n"
           "break_unless %6\n"
           "%7 = map multiply %0 %3 : f64[2/0 1048576]\n"
           "%8 = reduce add 0 %7 : f64[1048576] partial/0\n"
           "%9 = reduce_scatter add %8 : f64[1048576/0]\n"
           "%10 = map add %5 %9 : f64[1048576/0]\n"
           "%11 = map add %3 %1 : f64[]\n"
           "assign %5 %10\n"
           "assign %3 %11\n"
           "end\n"
           "return %5",
           INPUTS(x, &(double){1}, &(double){ROUNDS}), total);
  for (int i = 0; i < LENGTH; i++)
    CHECK(total[i] == 1 + (x[i] + x[LENGTH + i]) * ROUNDS * (ROUNDS + 1) / 2);
  free(x);
  free(total);
}

static void parts_pass_through_linear_ops(void) {
  FOR_EACH_CASE(mesh, shape) {
    int rows = (*shape)[0], columns = (*shape)[1];
    program("mesh %s\n%%0 = input : s32[%d/0/1/2 %d]\n", *mesh, rows, columns);
    append("%%1 = reduce add 0 %%0 : s32[%d] partial/0/1/2\n", columns);
    append("%%2 = view %d 0 -1 %%1 : s32[%d] partial/0/1/2\n", columns - 1, columns);
    append("%%3 = input : s32[%d]\n", columns);
    append("%%4 = map multiply %%2 %%3 : s32[%d] partial/0/1/2\n", columns);
    append("%%5 = map subtract %%4 %%1 : s32[%d] partial/0/1/2\n", columns);
    append("%%6 = reduce add 0 %%5 : s32[] partial/0/1/2\n");
    append(strcmp(*mesh, "1 1 1") ? "%%7 = all_reduce add %%6 : s32[]\nreturn %%7" : "return %%6");
    CHECK(matches_reference(source));
  }
}

static void a_split_table_is_looked_up_and_updated_in_parts(void) {
  FOR_EACH_CASE(mesh, shape) {
    int rows = (*shape)[0], columns = (*shape)[1];
    program("mesh %s\n%%0 = input : f32[%d/0/1/2 %d]\n%%1 = input : s64[9 1]\n", *mesh, rows,
            columns);
    append("%%2 = map negate %%0 : f32[%d/0/1/2 %d]\n", rows, columns);
    append("%%3 = gather 0 %%2 %%1 : f32[9 1 %d] partial/0/1/2\n", columns);
    append("%%4 = %s %%3 : f32[9 1 %d]\n", strcmp(*mesh, "1 1 1") ? "all_reduce add" : "map copy",
           columns);
    append("%%5 = scatter add 0 %%2 %%1 %%4 : f32[%d/0/1/2 %d]\nreturn %%4 %%5", rows, columns);
    CHECK(matches_reference(source));
  }
}

/* Each device doubles its element for as long as that is below the second input. */
static const char *doubling(const char *extra) {
  return program("mesh 2 2\n"
                 "%%0 = input : s32[4/0/1]\n"
                 "%%1 = input : s32[]\n"
                 "%%2 = variable %%0 : s32[4/0/1]\n"
                 "loop\n"
                 "%%3 = map less %%2 %%1 : u8[4/0/1]\n"
                 "break_unless %%3\n"
                 "%%4 = map add %%2 %%2 : s32[4/0/1]\n"
                 "%s"
                 "end\n"
                 "return %%2",
                 extra);
}

static void devices_may_part_ways_but_not_at_a_collective(void) {
  int32_t result[4];
  evaluate(doubling("assign %2 %4\n"), INPUTS((int32_t[]){1, 3, 100, 7}, &(int32_t){50}), result);
  CHECK(result[0] == 64 && result[1] == 96 && result[2] == 100 && result[3] == 56);

  nxs_executable *executable;
  nxs_error error;
  const char *reversal =
      "%5 = all_gather %4 : s32[4]\n%6 = view 3 0 -1 %5 : s32[4/0/1]\nassign %2 %6\n";
  CHECK(try_compile(doubling(reversal), &executable, &error) == NXS_INVALID &&
        strstr(error.text, "only some may get here"));
}

int main(void) {
  RUN(all_gather);
  RUN(all_to_all);
  RUN(collective_permute);
  RUN(all_reduce);
  RUN(reduce_scatter);
  RUN(empty_shards_add_nothing_to_a_product);
  RUN(reduce_scatter_of_4_mib_pieces_30_times_over);
  RUN(parts_pass_through_linear_ops);
  RUN(a_split_table_is_looked_up_and_updated_in_parts);
  RUN(devices_may_part_ways_but_not_at_a_collective);
  nxs_devices_stop();
  return finish();
}
