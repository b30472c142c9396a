/* Both sorts against the definition of a stable order. */
#include "programs.h"
#include "routines.h"

static long double number_at(matrix m, int64_t i) {
  switch (m.type) {
  case NXS_F32: return ((f32 *)m.data)[i];
  case NXS_F64: return ((f64 *)m.data)[i];
  case NXS_S32: return ((s32 *)m.data)[i];
  case NXS_U32: return ((u32 *)m.data)[i];
  case NXS_S64: return (long double)((s64 *)m.data)[i];
  default: return (long double)((u64 *)m.data)[i];
  }
}

static int compare(matrix m, int64_t i, int64_t j) {
  long double a = number_at(m, i), b = number_at(m, j);
  if (isnan(a) || isnan(b)) return !!isnan(a) - !!isnan(b);
  return (a > b) - (a < b);
}

/* Any bits, with many ties. The low ones are clear, so that a double tells the integers apart. */
static matrix random_row(nxs_type type, int count, bool specials) {
  static const double special[] = {0.0, -0.0, NAN, -NAN, INFINITY, -INFINITY};
  matrix m = new_matrix(type, 1, count);
  size_t width = (size_t)nxs_width(type);
  for (int i = 0; i < count; i++) {
    u64 bits = random_bits() << (width == 8 ? 12 : 0);
    memcpy(m.data + i * width, i && one_in(4) ? m.data + below(i) * width : (char *)&bits, width);
    if (nxs_is_integer(type)) continue;
    if (isnan(number_at(m, i))) put(m, 0, i, -INFINITY);
    if (specials && one_in(5)) put(m, 0, i, special[below(COUNT(special))]);
  }
  return m;
}

static void check_sorts(nxs_type type, int rows, int count, int kept, int descends, bool specials) {
  matrix input = random_row(type, rows * count, specials),
         positions = new_matrix(NXS_S64, rows, kept);
  matrix values = new_matrix(type, rows, kept), alone = new_matrix(type, rows, kept);
  input.rows = routine_members = rows;
  input.columns = count;
  int64_t options[NXS_MAX_OPTIONS] = {descends}, width = nxs_width(type);
  CHECK(run_routine("sort", (matrix[NXS_MAX_CORES]){values, positions, input}, options));
  CHECK(run_routine("sort_values", (matrix[NXS_MAX_CORES]){alone, input}, options));
  CHECK(memcmp(values.data, alone.data, bytes_of(values)) == 0);

  bool right = true;
  for (int i = 0; i < rows * count; i++) {
    int rank = 0, row = i / count;
    for (int j = row * count; j < (row + 1) * count && rank < kept; j++) {
      int order = descends ? compare(input, i, j) : compare(input, j, i);
      rank += order < 0 || (order == 0 && j < i);
    }
    int at = row * kept + rank;
    if (rank < kept)
      right &= ((s64 *)positions.data)[at] == i % count &&
               !memcmp(values.data + at * width, input.data + i * width, (size_t)width);
  }
  routine_members = 1;
  CHECK(right);
  free_matrices();
}

static void every_type_direction_and_length(void) {
  static const int sizes[][2] = {{1, 1},     {9, 9},   {16, 16},   {41, 41},    {256, 256},
                                 {300, 300}, {300, 5}, {300, 70},  {1500, 1},   {1500, 40},
                                 {5000, 50}, {37, 2},  {1501, 41}, {1500, 480}, {1500, 520}};
  routine_isa = isa;
  for (nxs_type type = NXS_F32; type <= NXS_U64; type++)
    for (int s = 0; s < COUNT(sizes); s++)
      for (int way = 0; way < 4; way++)
        check_sorts(type, 1, sizes[s][0], sizes[s][1], way % 2, way / 2);
}

static void short_rows_share_vectors(void) {
  static const int sizes[][3] = {{4, 1, 1},    {131, 3, 3}, {85, 8, 2},
                                 {64, 17, 17}, {9, 32, 5},  {19, 48, 48}};
  routine_isa = isa;
  for (nxs_type type = NXS_F32; type <= NXS_U64; type++)
    for (int s = 0; s < COUNT(sizes); s++)
      for (int way = 0; way < 4; way++)
        check_sorts(type, sizes[s][0], sizes[s][1], sizes[s][2], way % 2, way / 2);
}

/* Rows that defeat a bound: equal, ordered either way, and with the best all in a few groups. */
static void regular_rows_keep_the_first_of_a_full_sort(void) {
  enum { LENGTH = 20000 };
  routine_isa = isa;
  for (int pattern = 0; pattern < 10; pattern++) {
    nxs_type type = pattern % 2 ? NXS_F32 : NXS_F64;
    matrix input = new_matrix(type, 1, LENGTH), all = new_matrix(NXS_S64, 1, LENGTH);
    for (int i = 0, which = pattern / 2; i < LENGTH; i++)
      put(input, 0, i, (int[]){0, i, -i, i % 64, i % 64 < 60 ? -i : i}[which]);
    CHECK(run_routine("sort", (matrix[NXS_MAX_CORES]){new_matrix(type, 1, LENGTH), all, input},
                      NULL));
    for (int kept = 1; kept < LENGTH; kept = 4 * kept + 1) {
      matrix first = new_matrix(NXS_S64, 1, kept);
      CHECK(run_routine("sort", (matrix[NXS_MAX_CORES]){new_matrix(type, 1, kept), first, input},
                        NULL));
      CHECK(!memcmp(first.data, all.data, bytes_of(first)));
    }
    free_matrices();
  }
}

static void long_rows_without_positions_take_the_radix_sort(void) {
  enum { LENGTH = 140000 };
  matrix input = random_row(NXS_F32, LENGTH, false), positions = new_matrix(NXS_S64, 1, LENGTH);
  matrix values = new_matrix(NXS_F32, 1, LENGTH), alone = new_matrix(NXS_F32, 1, LENGTH);
  CHECK(run_routine("sort", (matrix[NXS_MAX_CORES]){values, positions, input}, NULL));
  CHECK(run_routine("sort_values", (matrix[NXS_MAX_CORES]){alone, input}, NULL));
  bool ordered = memcmp(values.data, alone.data, bytes_of(values)) == 0;
  for (int i = 1; i < LENGTH; i++)
    ordered &= compare(alone, i - 1, i) <= 0;
  CHECK(ordered);
  free_matrices();
}

int main(void) {
  RUN(long_rows_without_positions_take_the_radix_sort);
  RUN_ON_EACH_ISA(every_type_direction_and_length);
  RUN_ON_EACH_ISA(short_rows_share_vectors);
  RUN_ON_EACH_ISA(regular_rows_keep_the_first_of_a_full_sort);
  return finish();
}
