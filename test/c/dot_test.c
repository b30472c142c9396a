/* Matmuls, through the plain kernel, our microkernels, and BLAS. */
#include "reference.h"

typedef enum { DENSE, TRANSPOSED, INSET, STRIDED, REVERSED, REPEATED, LAYOUTS } layout;

/* Defines %`id` and a view of it, %`id + 1`. BLAS can read the first three layouts in place. */
static void append_matrix(int id, const char *type, layout l, int rows, int columns) {
  int height = l == TRANSPOSED ? columns : rows + (l == INSET);
  int width = l == TRANSPOSED ? rows : l == STRIDED ? 2 * columns : columns + 3 * (l == INSET);
  append("%%%d = input : %s[%d %d]\n%%%d = view ", id, type, height, width, id + 1);
  switch (l) {
  case TRANSPOSED: append("0 0 1 1 0 1"); break;
  case INSET: append("1 2 0 1 1 1"); break;
  case STRIDED: append("0 1 0 1 1 2"); break;
  case REVERSED: append("%d 0 0 -1 1 1", rows - 1); break;
  case REPEATED: append("0 0 -1 0 1 1"); break;
  default: append("0 0 0 1 1 1"); break;
  }
  append(" %%%d : %s[%d %d]\n", id, type, rows, columns);
}

static void check_matmul(const char *type, const int *mnk, layout a, layout b, bool transposed) {
  program("mesh 1\n");
  append_matrix(0, type, a, mnk[0], mnk[2]);
  append_matrix(2, type, b, mnk[2], mnk[1]);
  append("%%4 = dot %d 2 2 %d %%1 %%3 : %s[%d %d]\nreturn %%4", transposed, !transposed, type,
         mnk[transposed], mnk[!transposed]);
  CHECK(matches_reference(source));
}

static void every_type_and_layout(void) {
  static const int sizes[][3] = {{1, 1, 1},   {3, 5, 7},   {8, 16, 8},  {1, 1, 1100}, {5, 67, 4},
                                 {1, 40, 30}, {40, 1, 30}, {40, 30, 1}, {13, 11, 17}};
  for (nxs_type type = 0; (int)type < NXS_COMPUTE_TYPES; type++)
    for (int s = 0; s < COUNT(sizes); s++)
      for (int pair = 0; pair < LAYOUTS * LAYOUTS; pair += THINNING)
        check_matmul(nxs_types[type].name, sizes[s], pair / LAYOUTS, pair % LAYOUTS, one_in(2));
}

static void packed_operands_span_several_blocks(void) {
  static const int sizes[][3] = {{770, 3, 5}, {3, 770, 5}, {3, 5, 770}, {385, 2, 385}};
  static const char *const types[] = {"f32", "c128", "s64"};
  for (int t = 0; t < COUNT(types); t++)
    for (int s = 0; s < COUNT(sizes); s++) {
      check_matmul(types[t], sizes[s], STRIDED, TRANSPOSED, false);
      check_matmul(types[t], sizes[s], DENSE, REVERSED, true);
    }
}

/* Each size crosses the edge of some block, panel or microkernel, for each of the three methods. */
static void microkernels_cover_every_edge(void) {
  static const int sizes[][3] = {{53, 70, 390}, {13, 1030, 9}, {101, 35, 37}, {7, 4200, 19},
                                 {1, 70, 4110}, {12, 131, 45}, {3, 263, 67},  {270, 2, 33},
                                 {1, 1, 9001},  {4, 3, 4099},  {2, 300, 51},  {5, 129, 60},
                                 {9, 200, 53}};
  for (nxs_type type = NXS_F32; type <= NXS_F64; type++)
    for (int s = 0; s < COUNT(sizes); s++) {
      for (int pair = 0; pair < 4; pair += THINNING)
        check_matmul(nxs_types[type].name, sizes[s], pair / 2, pair % 2, one_in(3));
      check_matmul(nxs_types[type].name, sizes[s], below(LAYOUTS), below(LAYOUTS), one_in(2));
    }
}

/* A vector times short rows is a fused loop, and a few long columns are summed in lanes. */
static void narrow_matrices_of_any_depth(void) {
  static const int sizes[][3] = {{1, 8, 8},    {1, 24, 24},  {1, 18, 5003}, {63, 1, 200},
                                 {1, 37, 129}, {7, 7, 3001}, {10, 10, 600}, {300, 12, 12}};
  for (nxs_type type = NXS_F32; type <= NXS_U64; type++)
    for (int s = 0; s < COUNT(sizes); s++)
      for (int pair = 0; pair < 9; pair += THINNING)
        check_matmul(nxs_types[type].name, sizes[s], pair / 3, pair % 3, one_in(2));
}

/* Panels of whole vectors, rows of a that are not dense, and a small b with few rows of a. */
static void narrow_and_short_matmuls_pack_nothing(void) {
  static const int sizes[][3] = {
      {97, 16, 9}, {50, 32, 400}, {20, 48, 70}, {16, 272, 32}, {32, 150, 390}};
  static const layout layouts[] = {DENSE, TRANSPOSED, INSET, STRIDED, REVERSED};
  for (nxs_type type = NXS_F32; type <= NXS_U64; type++)
    for (int s = 0; s < COUNT(sizes); s++)
      for (int l = (int)type % THINNING; l < COUNT(layouts); l += THINNING)
        check_matmul(nxs_types[type].name, sizes[s], layouts[l],
                     layouts[(l + s + type) % COUNT(layouts)], one_in(4));
  /* The gradient of a convolution's weights. */
  CHECK(matches_reference("mesh 1\n%0 = input : f32[3 154 10]\n%1 = input : f32[3 150 32]\n"
                          "%2 = view 0 0 0 0 1 1 1 2 1 1 1 %0 : f32[3 150 10 5]\n"
                          "%3 = dot 3 4 1 2 3 4 0 %2 %1 : f32[32 10 5]\nreturn %3"));
}

static void windows_and_broken_rows_are_packed(void) {
  /* Convolutions with the channels first and last, and a row against some of a matrix's columns. */
  CHECK(matches_reference("mesh 2\n%0 = input : f32[3 5 9 21]\n%1 = input : f32[14 5 3 3]\n"
                          "%2 = view 0 0 0 0 0 1 1 1 2 1 3 1 2 1 3 1 %0 : f32[3 5 7 19 3 3]\n"
                          "%3 = dot 0 4 2 3 5 6 1 4 5 6 %2 %1 : f32[3 14 7 19]\nreturn %3"));
  CHECK(matches_reference("mesh 1\n%0 = input : f64[3 9 8 11]\n%1 = input : f64[3 3 11 18]\n"
                          "%2 = view 0 0 0 0 0 1 1 1 2 1 1 1 2 1 3 1 %0 : f64[3 7 6 3 3 11]\n"
                          "%3 = dot 0 1 2 4 5 6 4 5 6 3 %2 %1 : f64[3 7 6 18]\nreturn %3"));
  CHECK(matches_reference("mesh 2\n%0 = input : f32[2 21]\n%1 = input : f32[21 3 150/0]\n"
                          "%2 = dot 0 3 3 1 2 %0 %1 : f32[2 3 150/0]\nreturn %2"));
}

/* Depthwise convolutions with the channels first and last, and a vector times a wide matrix. */
static void short_sums_without_reuse_become_loops(void) {
  static const char *const programs[] = {
      "mesh 2\n%0 = input : f32[3 5/0 19 23]\n%1 = input : f32[5/0 3 3]\n"
      "%2 = view 0 0 0 0 0 1 1 1 2 1 3 1 2 1 3 1 %0 : f32[3 5/0 17 21 3 3]\n"
      "%3 = dot 0 1 2 3 4 5 1 4 5 %2 %1 : f32[3 5/0 17 21]\nreturn %3",
      "mesh 3\n%0 = input : f32[2 3 60 61]\n%1 = input : f32[3 7 7]\n"
      "%2 = view 0 0 0 0 0 1 1 1 2 2 3 2 2 1 3 1 %0 : f32[2 3 27 28 7 7]\n"
      "%3 = dot 0 1 2 3 4 5 1 4 5 %2 %1 : f32[2 3 27 28]\nreturn %3",
      "mesh 1\n%0 = input : f64[16 17 21]\n%1 = input : f64[21 2 3]\n"
      "%2 = view 0 0 0 0 1 1 1 2 1 0 1 1 1 %0 : f64[15 15 21 2 3]\n"
      "%3 = dot 0 1 2 3 4 2 3 4 %2 %1 : f64[15 15 21]\nreturn %3",
      "mesh 2\n%0 = input : s32[3 4101/0]\n%1 = input : s32[3]\n"
      "%2 = dot 1 0 1 %0 %1 : s32[4101/0]\nreturn %2",
      "mesh 1\n%0 = input : u64[70 80]\n%1 = input : u64[2 3]\n"
      "%2 = view 0 0 0 1 1 1 0 1 1 1 %0 : u64[69 78 2 3]\n"
      "%3 = dot 0 1 2 3 2 3 %2 %1 : u64[69 78]\nreturn %3",
      "mesh 2\n%0 = input : f32[5]\n"
      "%1 = input : f32[5 4101/0]\n"
      "%2 = dot 1 1 0 %0 %1 : f32[4101/0]\nreturn %2"};
  for (int i = 0; i < COUNT(programs); i++)
    CHECK(!strstr(describe(programs[i]), "dot") && matches_reference(programs[i]));
}

static void long_sums_are_blocked(void) {
  enum { DEPTH = 200000, WIDTH = 64 };
  float *tenths = allocate(DEPTH, sizeof *tenths), ones[WIDTH], sums[WIDTH];
  for (int i = 0; i < DEPTH; i++)
    tenths[i] = 0.1F;
  for (int i = 0; i < WIDTH; i++)
    ones[i] = 1;
  evaluate(program("mesh 1\n%%0 = input : f32[%d]\n%%1 = input : f32[%d]\n%%2 = view 0 -1 0 0 1 "
                   "%%1 : f32[%d %d]\n"
                   "%%3 = dot 1 1 0 %%0 %%2 : f32[%d]\nreturn %%3",
                   DEPTH, WIDTH, DEPTH, WIDTH, WIDTH),
           INPUTS(tenths, ones), sums);
  CHECK(sums[0] > 19999.8F && sums[0] < 20000.2F);
  free(tenths);
}

static void devices_cut_the_weights_and_not_the_batch(void) {
  const char *forward =
      "mesh 4\n%0 = input : f32[8/0 400]\n%1 = input : f32[400 500]\n"
      "%2 = dot 0 2 2 1 %0 %1 : f32[8/0 500]\n%3 = map add %2 %2 : f32[8/0 500]\nreturn %3";
  CHECK(strstr(describe(forward), "dot 8x500/4x400") && matches_reference(forward));
  const char *gradient =
      "mesh 4\n%0 = input : f32[7/0 300]\n%1 = input : f32[7/0 200]\n"
      "%2 = dot 2 0 2 1 %0 %1 : f32[300 200] partial/0\n"
      "%3 = reduce_scatter add %2 : f32[300 200/0]\n%4 = map negate %3 : f32[300 200/0]\nreturn %4";
  CHECK(strstr(describe(gradient), "dot 300/4x200x7") && matches_reference(gradient));
}

static void attention_is_one_group(void) {
  const char *text =
      "mesh 2\n%0 = input : f32[300 4/0 5]\n%1 = input : f32[290 4/0 5]\n"
      "%2 = dot 1 0 3 2 0 3 %0 %1 : f32[4/0 300 290]\n"
      "%3 = reduce max 2 %2 : f32[4/0 300]\n%4 = view 0 0 0 1 1 1 -1 0 %3 : f32[4/0 300 290]\n"
      "%5 = map subtract %2 %4 : f32[4/0 300 290]\n"
      "%6 = dot 1 0 3 3 1 2 %5 %1 : f32[300 4/0 5]\nreturn %6";
  CHECK(strstr(describe(text), "tiled group of 4") && !strstr(describe(text), "private"));
  CHECK(matches_reference(text));
}

static void batches_and_interleaved_dimensions(void) {
  static const char *const products[][4] = {
      {"3 20 9", "3 9 11", "0 1 3 0 3 2", "3 20 11"},
      {"20 3 9", "11 9 3", "0 2 3 1 3 2", "20 11 3"},
      {"2 3", "3 2", "0 1 1 0", ""},
      {"6 7 8", "8 9 6", "2 0 3 3 1 2", "7 9"},
      /* The result is no matrix, so it is packed, and accumulates over two blocks. */
      {"3 4 400", "400 5", "0 2 3 3 1", "3 5 4"},
      {"30 14", "5", "0 2 1", "30 5 14"},
      {"", "7", "0", "7"},
      /* Many small members, in wide vectors and narrow ones. */
      {"40 7 5", "40 5 19", "0 1 3 0 3 2", "40 7 19"},
      {"40 3 2", "40 3 5", "0 3 1 0 3 2", "40 2 5"},
  };
  for (nxs_type type = 0; (int)type < NXS_COMPUTE_TYPES; type++)
    for (int i = 0; i < COUNT(products); i++) {
      const char *name = nxs_types[type].name, *const *p = products[i];
      CHECK(matches_reference(program("mesh 2\n%%0 = input : %s[%s]\n%%1 = input : %s[%s]\n"
                                      "%%2 = dot %s %%0 %%1 : %s[%s]\nreturn %%2",
                                      name, p[0], name, p[1], p[2], name, p[3])));
    }
}

/* The reference has no imaginary parts. */
static void complex_products_do_not_conjugate(void) {
  enum { MOST = 20 };
  static double complex a[MOST * MOST], b[MOST * MOST], c[MOST * MOST];
  for (int i = 0; i < MOST * MOST; i++) {
    a[i] = below(9) + I * below(9);
    b[i] = below(9) - I * below(9);
  }
  for (int way = 0; way < 4; way++) {
    int n = way % 2 ? MOST : 4;
    const char *type = way < 2 ? "c64" : "c128";
    evaluate(program("mesh 1\n%%0 = input : c128[%d %d]\n%%1 = input : c128[%d %d]\n"
                     "%%2 = map convert %%0 : %s[%d %d]\n%%3 = map convert %%1 : %s[%d %d]\n"
                     "%%4 = dot 0 2 1 2 %%2 %%3 : %s[%d %d]\n"
                     "%%5 = map convert %%4 : c128[%d %d]\nreturn %%5",
                     n, n, n, n, type, n, n, type, n, n, type, n, n, n, n),
             INPUTS(a, b), c);
    for (int i = 0; i < n * n; i++) {
      double complex expected = 0;
      for (int k = 0; k < n; k++)
        expected += a[i / n * n + k] * b[i % n * n + k];
      CHECK(c[i] == expected);
    }
  }
}

static void devices_multiply_their_tiles_at_once(void) {
  CHECK(matches_reference("mesh 2 3\n%0 = input : f32[101/0 60]\n%1 = input : f32[60 100/1]\n"
                          "%2 = dot 0 2 2 1 %0 %1 : f32[101/0 100/1]\nreturn %2"));
  const char *replicated = "mesh 3\n%0 = input : f64[50 90]\n%1 = input : f64[90 131]\n"
                           "%2 = dot 0 2 2 1 %0 %1 : f64[50 131]\nreturn %2";
  CHECK(strstr(describe(replicated), "dot 50x131/3x90") && matches_reference(replicated));
}

/* With one filter or two, and with the channels last. */
static void large_windows_of_few_filters_match(void) {
  static const char *const programs[] = {
      "mesh 2\n%0 = input : f32[80 71]\n%1 = input : f32[8 9]\n"
      "%2 = view 0 0 0 1 0 1 1 1 1 1 %0 : f32[73/0 8 63 9]\n"
      "%3 = dot 0 2 1 3 2 3 %2 %1 : f32[73/0 63]\nreturn %3",
      "mesh 1\n%0 = input : f64[50 60]\n%1 = input : f64[2 3 3]\n"
      "%2 = view 0 0 0 1 0 1 1 1 1 1 %0 : f64[48 3 58 3]\n"
      "%3 = dot 1 3 2 4 0 3 4 %2 %1 : f64[2 48 58]\nreturn %3",
      "mesh 3\n%0 = input : f32[25 24 19]\n%1 = input : f32[8 8 19]\n"
      "%2 = view 0 0 0 0 1 0 1 1 1 1 1 2 1 %0 : f32[18 8 17 8 19]\n"
      "%3 = dot 0 3 1 4 2 3 4 2 %2 %1 : f32[18 17 19]\nreturn %3"};
  for (int i = 0; i < COUNT(programs); i++) {
    CHECK(matches_reference(programs[i]));
    CHECK(!tested_isa()->jit_threshold || !strstr(describe(programs[i]), "dot"));
  }
}

int main(void) {
  RUN_ON_EACH_ISA(every_type_and_layout);
  RUN_ON_EACH_ISA(packed_operands_span_several_blocks);
  RUN_ON_EACH_ISA(batches_and_interleaved_dimensions);
  RUN_ON_EACH_ISA(complex_products_do_not_conjugate);
  RUN_ON_EACH_ISA(microkernels_cover_every_edge);
  RUN_ON_EACH_ISA(windows_and_broken_rows_are_packed);
  RUN_ON_EACH_ISA(narrow_and_short_matmuls_pack_nothing);
  RUN_ON_EACH_ISA(narrow_matrices_of_any_depth);
  RUN_ON_EACH_ISA(short_sums_without_reuse_become_loops);
  RUN_ON_EACH_ISA(long_sums_are_blocked);
  RUN(devices_cut_the_weights_and_not_the_batch);
  RUN(attention_is_one_group);
  RUN(devices_multiply_their_tiles_at_once);
  RUN_ON_EACH_ISA(large_windows_of_few_filters_match);
  nxs_devices_stop();
  return finish();
}
