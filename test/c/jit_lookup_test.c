/* Gathers that fuse into loops, against the same as steps of their own. */
#include "both_ways.h"
#include "kernels/floats.h"

static const nxs_type index_types[] = {NXS_S32, NXS_S64, NXS_U8};

/* Some are out of range, on either side and by any distance. */
static void fill_indices(char *data, nxs_type type, int count, int places) {
  for (int i = 0; i < count; i++) {
    s64 index = one_in(16) ? (s64)random_bits() : below(places + 4) - 2;
    memcpy(data + (int64_t)i * nxs_width(type), &index, (size_t)nxs_width(type));
  }
}

static int count_of(const char *text, const char *word) {
  int count = 0;
  for (; (text = strstr(text, word)); text++)
    count++;
  return count;
}

static void check_fused(int lookups) {
  jit_mode = EVERY_LOOP;
  if (!CHECK(count_of(describe(source), " gather") == lookups)) printf("%s\n", source);
  CHECK(coded_loops(source) >= 0);
}

/* The table is every second element, backward, if `strided`. */
static void elements_of(nxs_type type, nxs_type index_type, int count, bool strided) {
  const char *t = nxs_types[type].name;
  fill(in[0], type, 100);
  fill_indices(in[1], index_type, count, 50);
  program("mesh %d\n%%0 = input : %s[100]\n%%1 = input : %s[%d 1]\n", 1 + below(2), t,
          nxs_types[index_type].name, count);
  append("%%2 = view %s %%0 : %s[50]\n", strided ? "99 0 -2" : "50 0 1", t);
  append("%%3 = gather 0 %%2 %%1 : %s[%d 1]\n", t, count);
  append("%%4 = map convert %%3 : %s[%d 1]\nreturn %%4%s", one_in(2) ? "f32" : "s64", count,
         one_in(3) ? " %3" : "");
  check_fused(!nxs_is_f8(type));
}

static void elements_of_every_type_and_count(void) {
  for (nxs_type type = 0; type < NXS_TYPE_COUNT; type++)
    for (int count = 2; count < 5000 && nxs_types[type].family != NXS_COMPLEX;
         count += count < 90 ? THINNING : 2100)
      elements_of(type, index_types[below(3)], count, one_in(3));
}

/* Each finds the index of the next, as in a decision tree. The tables outnumber the registers. */
static void a_chain_of_lookups_is_one_loop(void) {
  fill_indices(in[0], NXS_S32, 300, 200);
  fill_indices(in[1], NXS_S32, 1003, 200);
  program("mesh 1\n%%0 = input : s32[300]\n%%1 = input : s32[1003 1]\n");
  for (int link = 0, last = 1; link < 14; link++, last += 3)
    append("%%%d = view %d 0 1 %%0 : s32[200]\n%%%d = gather 0 %%%d %%%d : s32[1003 1]\n"
           "%%%d = map bitwise_xor %%%d %%1 : s32[1003 1]\n",
           last + 1, link, last + 2, last + 1, last, last + 3, last + 2);
  append("return %%43");
  check_fused(14);
  CHECK(coded_loops(source) == 1);
}

/* As take_along_axis. A NaN sends the maximum to the interpreter ops. */
static void each_row_has_a_table_of_its_own(void) {
  for (int length = 8; length < 3000; length += length < 70 ? THINNING : 1111) {
    nxs_type index_type = index_types[below(3)];
    (one_in(2) ? fill : fill_small)(in[0], NXS_F32, 19 * 30);
    fill_indices(in[1], index_type, 19 * length, 30);
    program("mesh 2\n%%0 = input : f32[19 30]\n%%1 = input : %s[19 %d 1]\n",
            nxs_types[index_type].name, length);
    append("%%2 = gather 1 %%0 %%1 : f32[19 %d 1]\n", length);
    int axis = below(2);
    append("%%3 = map abs %%2 : f32[19 %d 1]\n%%4 = reduce max %d 2 %%3 : f32[%d]\nreturn %%4",
           length, axis, axis ? 19 : length);
    check_fused(1);
  }
}

/* The last column's table ends the input, so a masked lane must not be read. */
static void each_column_has_a_table_of_its_own(void) {
  static const nxs_type types[] = {NXS_S32, NXS_S64, NXS_U8, NXS_S16};
  for (int length = 8; length < 140; length += THINNING) {
    nxs_type type = types[below(COUNT(types))], index_type = index_types[below(3)];
    const char *t = nxs_types[type].name, *i = nxs_types[index_type].name;
    int use = below(3);
    fill_small(in[0], type, length * 30);
    fill_indices(in[1], index_type, 19 * length, 30);
    bool across = one_in(2);
    program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = input : %s[19 %d]\n", t, across ? length : 30,
            across ? 30 : length, i, length);
    append(
        "%%2 = view 0 0 %d 1 %d 1 %%0 : %s[%d 30]\n%%3 = view 0 0 1 1 0 1 -1 0 %%1 : %s[%d 19 1]\n",
        !across, across, t, length, i, length);
    append("%%4 = gather 1 %%2 %%3 : %s[%d 19 1]\n%%5 = view 0 0 0 1 1 0 1 %%4 : %s[19 %d]\n", t,
           length, t, length);
    append("%%6 = map convert %%5 : %s[19 %d]\n", type == NXS_S64 ? "u64" : "u32", length);
    if (use)
      append("%%7 = reduce add %d %%6 : %s[%d]\n", use - 1, type == NXS_S64 ? "u64" : "u32",
             use == 1 ? length : 19);
    append("return %%%d", use ? 7 : 6);
    check_fused(1);
  }
}

/* Tables of 300 rows of 219 f32s or more are fetched ahead, up to the last index. */
static void rows_of(nxs_type type, nxs_type wide, int length, int use) {
  nxs_type index_type = index_types[below(3)];
  int places = (int)nxs_min(300, MOST / length),
      bag = 2 + below(one_in(4) && length >= 8 ? 200 : 20);
  const char *t = nxs_types[type].name, *w = nxs_types[wide].name;
  char shape[40];
  (void)snprintf(shape, sizeof shape, "[7 %d 1 %d]", bag, length);
  fill_small(in[0], type, places * length);
  fill_indices(in[1], index_type, 7 * bag, places);
  program("mesh %d\n%%0 = input : %s[%d %d]\n%%1 = input : %s[7 %d 1]\n", 1 + below(3), t, places,
          length, nxs_types[index_type].name, bag);
  append("%%2 = gather 0 %%0 %%1 : %s%s\n%%3 = map convert %%2 : %s%s\n", t, shape, w, shape);
  append("%%4 = map add %%3 %%3 : %s%s\n", w, shape);
  if (use == 0) append("%%5 = map convert %%4 : %s%s\n", t, shape);
  if (use == 1) append("%%5 = reduce add 1 2 %%4 : %s[7 %d]\n", w, length);
  if (use == 2) append("%%5 = reduce add 2 3 %%4 : %s[7 %d]\n", w, bag);
  if (use == 3) append("%%5 = reduce add 0 1 2 3 %%4 : %s[]\n", w);
  append("return %%5");
  check_fused(1);
}

static void rows_of_every_length(void) {
  static const nxs_type types[][2] = {{NXS_F32, NXS_F32}, {NXS_F32, NXS_F64}, {NXS_F64, NXS_F64},
                                      {NXS_U8, NXS_U32},  {NXS_S16, NXS_S32}, {NXS_S64, NXS_S64}};
  for (int length = 8; length < 6000; length += length < 140 ? THINNING : length)
    for (int t = 0; t < COUNT(types); t++)
      rows_of(types[t][0], types[t][1], length, below(4));
  for (int length = 2; length < 8; length++)
    for (int t = 0; t < 3; t++)
      rows_of(types[t][0], types[t][1], length, 1);
}

static void more_rows_than_registers(void) {
  fill_small(in[0], NXS_F64, 1300 * 45);
  fill_indices(in[1], NXS_S32, 100, 1300);
  for (int axis = 0; axis < 3; axis += 2) {
    program("mesh 1\n%%0 = input : f64[1300 45]\n%%1 = input : s32[100 1]\n"
            "%%2 = input : f64[80 1 45]\n");
    fill_small(in[2], NXS_F64, 80 * 45);
    for (int term = 0, last = 2; term < 12; term++, last += 3)
      append("%%%d = view %d 0 0 1 1 1 %%1 : s32[80 1]\n%%%d = gather 0 %%0 %%%d : f64[80 1 45]\n"
             "%%%d = map add %%%d %%%d : f64[80 1 45]\n",
             last + 1, term, last + 2, last + 1, last + 3, last + 2, last);
    append("%%39 = reduce add %d %%38 : f64[%s]\nreturn %%39", axis, axis ? "80 1" : "1 45");
    check_fused(12);
  }
}

/* A window of several rows moves through the table as well as with its index. */
static void windows_of_several_rows(void) {
  for (int axis = 0; axis < 3; axis++) {
    fill_small(in[0], NXS_F32, 60 * 37);
    fill_indices(in[1], NXS_S32, 5, 41);
    program(
        "mesh 2\n%%0 = input : f32[60 37]\n%%1 = input : s32[5 1]\n"
        "%%2 = gather 0 %%0 %%1 : f32[5 20 37]\n%%3 = reduce add %d %%2 : f32[%d %d]\nreturn %%3",
        axis, axis ? 5 : 20, axis == 2 ? 20 : 37);
    check_fused(1);
  }
}

/* The table dies in the loop and has its shape, and other devices wrote most of it. */
static void a_loop_does_not_overwrite_its_table(void) {
  fill_small(in[0], NXS_S32, 9000);
  fill_indices(in[1], NXS_S32, 9000, 9000);
  program("mesh 3\n%%0 = input : s32[9000/0]\n%%1 = input : s32[9000/0 1]\n"
          "%%2 = map negate %%0 : s32[9000/0]\n%%3 = all_gather %%2 : s32[9000]\n"
          "%%4 = gather 0 %%3 %%1 : s32[9000/0 1]\n%%5 = map add %%4 %%1 : s32[9000/0 1]\n"
          "%%6 = all_gather %%5 : s32[9000 1]\n%%7 = view 8999 0 0 -1 1 1 %%6 : s32[9000 1]\n"
          "%%8 = map add %%7 %%6 : s32[9000 1]\nreturn %%8");
  check_fused(1);
}

/* The table is an input, and the steps are planes. Rows of 40 might be quantized. */
static void lookups_in_a_loop(void) {
  for (int columns = 1; columns <= 40; columns += 13) {
    fill_indices(in[0], NXS_S32, 100 * columns, 100);
    fill_indices(in[1], NXS_S32, 50 * columns, 100);
    program("mesh 2\n%%0 = input : s32[100 %d]\n%%1 = input : s32[50 1 %d]\n", columns, columns);
    append("%%2 = constant 64 : s32[]\n%%3 = constant 68 : s32[]\n%%4 = constant 76 : s32[]\n"
           "%%5 = variable %%2 : s32[]\n%%6 = variable %%1 : s32[50 1 %d]\n",
           columns);
    append("loop\n%%7 = map less %%5 %%4 : u8[]\nbreak_unless %%7\n%%8 = view 0 0 0 0 1 1 1 %%6 : "
           "s32[50 1]\n"
           "%%9 = gather 0 %%0 %%8 : s32[50 1 %d]\n%%10 = map add %%9 %%5 : s32[50 1 %d]\n",
           columns, columns);
    append("%%11 = map add %%5 %%3 : s32[]\nassign %%6 %%10\nassign %%5 %%11\nend\nreturn %%6");
    check_fused(1);
  }
}

/* Code with calls takes only long rows. */
static void the_interpreter_takes_rows_too(void) {
  static const nxs_type types[] = {NXS_F32, NXS_F64, NXS_S8, NXS_BF16, NXS_U16};
  for (int length = 8; length < 3000; length += length < 70 ? 3 * THINNING : 1400) {
    nxs_type type = types[below(COUNT(types))], index_type = index_types[below(3)];
    const char *t = nxs_types[type].name;
    fill(in[0], type, 20 * length);
    fill_indices(in[1], index_type, 90, 20);
    program("mesh 1\n%%0 = input : %s[20 %d]\n%%1 = input : %s[90 1]\n%%2 = gather 0 %%0 %%1 : "
            "%s[90 1 %d]\n",
            t, length, nxs_types[index_type].name, t, length);
    append("%%3 = map convert %%2 : f32[90 1 %d]\n%%4 = map sin %%3 : f32[90 1 %d]\nreturn %%4",
           length, length);
    check_fused(1);
  }
}

int main(void) {
  for (isa = 0; nxs_isa_at(isa); isa++) {
    if (!nxs_isa_at(isa)->jit_threshold) continue;
    RUN(elements_of_every_type_and_count);
    RUN(a_chain_of_lookups_is_one_loop);
    RUN(each_row_has_a_table_of_its_own);
    RUN(each_column_has_a_table_of_its_own);
    RUN(rows_of_every_length);
    RUN(lookups_in_a_loop);
    RUN(the_interpreter_takes_rows_too);
    RUN(more_rows_than_registers);
    RUN(windows_of_several_rows);
    RUN(a_loop_does_not_overwrite_its_table);
  }
  nxs_devices_stop();
  return finish();
}
