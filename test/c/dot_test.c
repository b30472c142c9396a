/* Products, through the small kernel, BLAS in place, and packed blocks. */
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

static void check_product(const char *type, const int *mnk, layout a, layout b, bool transposed) {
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
        check_product(nxs_types[type].name, sizes[s], pair / LAYOUTS, pair % LAYOUTS, one_in(2));
}

static void packed_operands_span_several_blocks(void) {
  static const int sizes[][3] = {{770, 3, 5}, {3, 770, 5}, {3, 5, 770}, {385, 2, 385}};
  static const char *const types[] = {"f32", "c128", "s64"};
  for (int t = 0; t < COUNT(types); t++)
    for (int s = 0; s < COUNT(sizes); s++) {
      check_product(types[t], sizes[s], STRIDED, TRANSPOSED, false);
      check_product(types[t], sizes[s], DENSE, REVERSED, true);
    }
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

int main(void) {
  RUN_ON_EACH_ISA(every_type_and_layout);
  RUN_ON_EACH_ISA(packed_operands_span_several_blocks);
  RUN_ON_EACH_ISA(batches_and_interleaved_dimensions);
  RUN_ON_EACH_ISA(complex_products_do_not_conjugate);
  RUN(devices_multiply_their_tiles_at_once);
  nxs_devices_stop();
  return finish();
}
