/* Batches of small matrices, against LAPACK on each member and against the reference. */
#include "reference.h"

#include "algebra.h"

enum { MEMBERS = 37, SPECIAL = 4 };

static matrix member(matrix batch, int64_t index) {
  batch.rows /= MEMBERS;
  batch.data += (size_t)index * bytes_of(batch);
  return batch;
}

static matrix batch_of(nxs_type type, int64_t rows, int64_t columns) {
  return new_matrix(type, MEMBERS * rows, columns);
}

/* The singular values and eigenvalues lie well apart, so that the vectors are well defined. The
 * first members are zero, singular, not finite and tiny. */
static matrix operands(nxs_type type, int64_t rows, int64_t columns, bool pivots) {
  matrix batch = random_matrix(type, MEMBERS * rows, columns);
  for (int64_t m = 0, side = nxs_min(rows, columns); m < MEMBERS; m++) {
    matrix a = member(batch, m);
    for (int64_t i = 0; i < side; i++)
      put(a, i, pivots ? (i + m) % side : i, 8 * (double)(i + 1));
    for (int64_t i = 0; i < rows * columns && m < SPECIAL; i++)
      put(a, 0, i, m == 0 ? 0 : m == 1 ? 1 : m == 2 ? NAN : at(a, 0, i) * 1e-38);
  }
  return batch;
}

static bool agrees(matrix got, matrix expected, bool exactly) {
  if (!memcmp(got.data, expected.data, bytes_of(got))) return true;
  if (exactly || nxs_is_integer(got.type)) return false;
  double largest = 0, error = 0, eps = got.type == NXS_F32 ? FLT_EPSILON : DBL_EPSILON;
  for (int64_t i = 0; i < got.rows * got.columns; i++) {
    double gap = cabs(at(got, 0, i) - at(expected, 0, i));
    if (isnan(gap)) return false;
    largest = fmax(largest, cabs(at(expected, 0, i)));
    error = fmax(error, gap);
  }
  return error <= 8 * eps * (double)(got.rows + got.columns + 8) * largest;
}

/* The vectors of the singular and the tiny member are not unique, nor the last rows of a full V. */
static void check_routine(const char *name, const matrix *batches, const int64_t *options) {
  const nxs_routine *routine = find_routine(name);
  int results = routine->result_count, count = results + routine->input_count;
  routine_members = MEMBERS;
  CHECK(run_routine(name, batches, options));
  routine_members = 1;

  matrix alone[NXS_MAX_CORES] = {{0}};
  for (int i = 0; i < results; i++)
    alone[i] = new_matrix(batches[i].type, batches[i].rows / MEMBERS, batches[i].columns);
  for (int64_t m = 0; m < MEMBERS; m++) {
    for (int i = results; i < count; i++)
      alone[i] = member(batches[i], m);
    CHECK(run_routine(name, alone, options));
    bool decomposes = !strcmp(name, "eigh") || !strcmp(name, "svd") || !strcmp(name, "qr");
    for (int i = 0; i < results && !(decomposes && m % 2 && m < SPECIAL); i++) {
      matrix got = member(batches[i], m);
      if (!strcmp(name, "svd") && i == 2) got.rows = alone[0].rows;
      if (!CHECK(agrees(got, alone[i], m == 0 || m == 2)))
        printf("%s, result %d of member %d, %d rows\n", name, i, (int)m, (int)got.rows);
    }
  }
}

#define ROUTINE(name, options, ...)                                                                \
  check_routine(name, (matrix[NXS_MAX_CORES]){__VA_ARGS__}, options)

static void check_square(nxs_type type, int64_t n) {
  matrix x = batch_of(type, n, n), y = batch_of(type, n, n), a = operands(type, n, n, true);
  matrix definite = operands(type, n, n, false);
  ROUTINE("lu", NULL, batch_of(NXS_S32, 1, n), x, y, a);
  ROUTINE("determinant", NULL, batch_of(type, 1, 1), a);
  ROUTINE("eigh", NULL, batch_of(type, 1, n), x, definite);
  for (int semidefinite = 0; semidefinite < 2; semidefinite++)
    ROUTINE("cholesky", (int64_t[NXS_MAX_OPTIONS]){semidefinite}, x, definite);
  free_matrices();
}

static void check_systems(nxs_type type, int64_t m, int64_t n) {
  matrix b = random_matrix(type, MEMBERS * m, n), x = batch_of(type, m, n);
  ROUTINE("solve", NULL, x, operands(type, m, m, true), b);
  for (int form = 0; form < 8; form++) {
    int64_t side = form & 1 ? m : n,
            options[NXS_MAX_OPTIONS] = {form & 1, form >> 1 & 1, form >> 2};
    ROUTINE("triangular_solve", options, x, operands(type, side, side, false), b);
  }
  free_matrices();
}

static void check_orthogonal(nxs_type type, int64_t m, int64_t n) {
  matrix a = operands(type, m, n, true);
  for (int full = 0; full < 2; full++) {
    int64_t inner = full ? m : nxs_min(m, n);
    ROUTINE("qr", NULL, batch_of(type, m, inner), batch_of(type, inner, n), a);
    if (m > n) continue;
    matrix vt = batch_of(type, full ? n : m, n);
    ROUTINE("svd", NULL, batch_of(type, m, m), batch_of(type, 1, m), vt, a);
    for (int i = 1; i < MEMBERS; i += 3)
      CHECK(has_orthonormal_columns(flipped(member(vt, i), false)));
    free_matrices();
    a = operands(type, m, n, true);
  }
  free_matrices();
}

static void routines_agree_with_lapack(void) {
  static const int shapes[][2] = {{1, 1},   {2, 2},   {3, 3},   {5, 5}, {11, 11}, {32, 32},
                                  {1, 4},   {4, 1},   {3, 7},   {7, 3}, {2, 32},  {24, 24},
                                  {40, 40}, {64, 64}, {64, 32}, {5, 63}};
  routine_isa = isa;
  for (nxs_type type = NXS_F32; type <= NXS_F64; type++)
    for (int s = 0; s < COUNT(shapes); s++) {
      if (shapes[s][0] == shapes[s][1]) check_square(type, shapes[s][0]);
      check_systems(type, shapes[s][0], shapes[s][1]);
      check_orthogonal(type, shapes[s][0], shapes[s][1]);
    }
}

/* The batch is each of the three dimensions in turn, and the other two come in either order. */
static void append_tensor(const char *type, int layout, int rows, int columns) {
  int first = layout % 2 ? columns : rows, second = layout % 2 ? rows : columns;
  if (layout / 2 == 0) append(" : %s[43/0 %d %d]\n", type, first, second);
  if (layout / 2 == 1) append(" : %s[%d 43/0 %d]\n", type, first, second);
  if (layout / 2 == 2) append(" : %s[%d %d 43/0]\n", type, first, second);
}

static int position_of(int layout, int which) {
  int index = which ^ layout % 2;
  return which == 2 ? layout / 2 : index + (index >= layout / 2);
}

static void check_product(const char *type, const int *mnk, int a, int b, int c) {
  int labels[2][3];
  labels[0][position_of(a, 0)] = position_of(c, 0);
  labels[1][position_of(b, 1)] = position_of(c, 1);
  labels[0][position_of(a, 1)] = labels[1][position_of(b, 0)] = 3;
  labels[0][position_of(a, 2)] = labels[1][position_of(b, 2)] = position_of(c, 2);
  program("mesh 2\n%%0 = input");
  append_tensor(type, a, mnk[0], mnk[2]);
  append("%%1 = input");
  append_tensor(type, b, mnk[2], mnk[1]);
  append("%%2 = dot");
  for (int i = 0; i < 6; i++)
    append(" %d", labels[i / 3][i % 3]);
  append(" %%0 %%1");
  append_tensor(type, c, mnk[0], mnk[1]);
  append("return %%2");
  CHECK(matches_reference(source));
}

static void products_of_every_type_and_layout(void) {
  static const int sizes[][3] = {{1, 1, 3}, {2, 2, 2}, {3, 3, 3},  {3, 1, 3},
                                 {1, 5, 4}, {4, 4, 4}, {9, 2, 13}, {7, 6, 5}};
  for (nxs_type type = 0; (int)type < NXS_COMPUTE_TYPES; type++)
    for (int s = 0; s < COUNT(sizes); s++) {
      check_product(nxs_types[type].name, sizes[s], 0, 0, 0);
      for (int i = 0; i < 6; i += THINNING)
        check_product(nxs_types[type].name, sizes[s], i, below(6), below(6));
    }
}

/* Rows times a small matrix, in either order and with either transposed, and long sums. */
static void one_long_side_is_cut_up(void) {
  static const int sizes[][3] = {{1061, 3, 3}, {1061, 1, 3}, {300, 8, 8},  {261, 5, 31},
                                 {3, 1061, 2}, {3, 3, 1061}, {1, 5, 2100}, {12, 3, 1024}};
  for (nxs_type type = NXS_F32; type <= NXS_S64; type++)
    for (int s = 0; s < COUNT(sizes); s++)
      for (int form = 0; form < 8; form += THINNING) {
        const char *name = nxs_types[type].name;
        int m = sizes[s][0], n = sizes[s][1], k = sizes[s][2];
        int a = form & 1, b = form >> 1 & 1, c = form >> 2;
        CHECK(matches_reference(program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = input : %s[%d %d]\n"
                                        "%%2 = dot %d %d %d %d %%0 %%1 : %s[%d %d]\nreturn %%2",
                                        name, a ? k : m, a ? m : k, name, b ? n : k, b ? k : n,
                                        a ? 2 : c, a ? c : 2, b ? !c : 2, b ? 2 : !c, name,
                                        c ? n : m, c ? m : n)));
      }
  /* The blocks of an image, and the phases of a transposed convolution. */
  CHECK(matches_reference("mesh 2\n%0 = input : f32[6/0 8 21 8]\n%1 = input : f32[8 8]\n"
                          "%2 = dot 0 4 1 2 3 4 %0 %1 : f32[6/0 21 8 8]\nreturn %2"));
  CHECK(matches_reference("mesh 1\n%0 = input : f32[9 5 37]\n%1 = input : f32[7 5 2]\n"
                          "%2 = dot 0 4 2 1 4 3 %0 %1 : f32[9 7 37 2]\nreturn %2"));
}

int main(void) {
  nxs_blas_prepare_thread();
  RUN_ON_EACH_ISA(products_of_every_type_and_layout);
  RUN_ON_EACH_ISA(one_long_side_is_cut_up);
  if (nxs_blas()->found) RUN_ON_EACH_ISA(routines_agree_with_lapack);
  nxs_devices_stop();
  return finish();
}
