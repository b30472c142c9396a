/* Elements that lie a few apart or backward, in JIT code against the interpreter ops. */
#include "both_ways.h"
#include "jit/strides.h"

/* Works out what the instructions would do, so that it also covers vectors that this CPU lacks. */
static void a_blend_takes_each_element_and_reads_no_others(void) {
  for (int vector_bytes = 32; vector_bytes <= 64; vector_bytes *= 2)
    for (int form = 0; form < 3; form++)
      for (int stride = -8; stride <= 8; stride++) {
        int words = form == 2 ? 2 : 1, lanes = vector_bytes / (form ? 8 : 4), blended[16];
        nxs_blend b;
        bool planned = nxs_plan_blend(stride, 4 * words, lanes, vector_bytes, &b);
        CHECK(planned || (stride != -1 && stride != 2 && stride != 4));
        if (!planned) continue;
        int low = stride < 0 ? stride * (lanes - 1) * words : 0;
        int end = low + (abs(stride) * (lanes - 1) + 1) * words;
        for (int load = 0; load < abs(stride); load++)
          for (int word = 0; word < lanes * words; word++) {
            int at = b.start[load] * words + word;
            bool taken = load == 0 || b.words[load] >> word & 1;
            if (taken) blended[word] = at;
            CHECK((at >= low && at < end) || (!taken && vector_bytes == 64));
          }
        for (int word = 0; word < lanes * words; word++)
          CHECK(blended[b.order[word]] == word / words * stride * words + word % words);
      }
}

static bool loads_in_place(void) {
  jit_mode = EVERY_LOOP;
  nxs_executable *executable = compile(source);
  bool found = false;
  for (int i = 0; i < executable->schedule.steps.count; i++) {
    const nxs_step *step = executable->schedule.steps.at[i];
    for (int a = 0; a < step->access_count && step->kernel.code; a++)
      found |= step->kernel.code->strides[a];
  }
  nxs_executable_free(executable);
  return found;
}

/* The rows reach both ends of their input. A sum along them masks its last vector. */
static void check_rows(nxs_type type, nxs_type wide, int stride, int length, int use) {
  const char *t = nxs_types[type].name, *w = nxs_types[wide].name;
  int span = abs(stride) * (length - 1) + 1, rows = length > 500 ? 2 : 17;
  fill_small(in[0], type, rows * span);
  program("mesh 1\n%%0 = input : %s[%d %d]\n%%1 = view 0 %d 0 1 1 %d %%0 : %s[%d %d]\n", t, rows,
          span, stride < 0 ? span - 1 : 0, stride, t, rows, length);
  append("%%2 = map convert %%1 : %s[%d %d]\n%%3 = map add %%2 %%2 : %s[%d %d]\n", w, rows, length,
         w, rows, length);
  if (use) append("%%4 = reduce add %d %%3 : %s[%d]\n", use - 1, w, use == 1 ? length : rows);
  append("return %%%d", use ? 4 : 3);
  CHECK(coded_loops(source) == 1);
  if (stride == 2 || stride == -1) CHECK(loads_in_place());
}

static void rows_of_every_stride_and_length(void) {
  static const nxs_type types[][2] = {
      {NXS_F32, NXS_F32}, {NXS_F32, NXS_F64}, {NXS_S32, NXS_S64}, {NXS_F64, NXS_F64}};
  for (int stride = -7; stride <= 7; stride++)
    for (int length = 8; length < 4000 && stride;
         length += length < 140 ? 1 + 2 * below(THINNING) : 2500)
      for (int t = 0; t < COUNT(types); t++)
        check_rows(types[t][0], types[t][1], stride, length, below(3));
}

/* The points' coordinates lie between each other, and the operands outnumber the registers. */
static void many_columns_of_points(void) {
  for (int columns = 2; columns <= 6; columns++) {
    fill_small(in[0], NXS_F32, 1014 * columns);
    program("mesh 2\n%%0 = input : f32[1014 %d]\n%%1 = view 0 0 1 1 0 1 %%0 : f32[%d 1001]\n",
            columns, columns);
    for (int term = 1, last = 1; term < 14; term++, last += 2)
      append(
          "%%%d = view %d 0 1 1 0 1 %%0 : f32[%d 1001]\n%%%d = map max %%%d %%%d : f32[%d 1001]\n",
          last + 1, term, columns, last + 2, last, last + 1, columns);
    append("%%28 = map log %%27 : f32[%d 1001]\nreturn %%28", columns);
    CHECK(coded_loops(source) == 1);
  }
}

int main(void) {
  RUN(a_blend_takes_each_element_and_reads_no_others);
  for (isa = 0; nxs_isa_at(isa); isa++) {
    if (!nxs_isa_at(isa)->jit_threshold) continue;
    RUN(rows_of_every_stride_and_length);
    RUN(many_columns_of_points);
  }
  nxs_devices_stop();
  return finish();
}
