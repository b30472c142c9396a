/* Matmuls and gathers whose weights are packed or quantized. */
#include <math.h>

#include "kernels/weights/encode.h"
#include "programs.h"
#include "runtime/memory/convert.h"
#include "runtime/memory/tensor.h"

static float uniform(void) {
  return (float)below(1 << 20) / (1 << 19) - 1;
}

/* Of f32 or bf16. */
static nxs_buffer *random_matrix(nxs_type type, int64_t elements) {
  nxs_buffer *buffer = nxs_buffer_create((size_t)(elements * nxs_width(type)));
  for (int64_t i = 0; i < elements; i++) {
    float x = uniform();
    memcpy(buffer->data + i * nxs_width(type), (char *)&x + 4 - nxs_width(type),
           (size_t)nxs_width(type));
  }
  return buffer;
}

static nxs_buffer *encoded(const nxs_buffer *plain, nxs_form form) {
  nxs_buffer *buffer = nxs_buffer_create((size_t)nxs_form_bytes(&form));
  buffer->form = form;
  CHECK(nxs_encode(tested_isa(), &form, buffer->data, plain->data));
  return buffer;
}

static nxs_buffer *decoded(const nxs_buffer *buffer) {
  nxs_buffer *plain;
  if (nxs_buffer_decode(buffer, SIZE_MAX, &plain) != NXS_OK) give_up("out of memory", "");
  return plain;
}

static nxs_form quantized(int64_t depth, int64_t width, bool transposed, int bits) {
  return (nxs_form){NXS_QUANTIZED, NXS_F32, depth, width, transposed, NXS_BLOCK_SIDE, bits};
}

static nxs_buffer *result_of(const nxs_executable *executable, nxs_buffer *a, nxs_buffer *b) {
  nxs_run *run;
  nxs_error error = {""};
  if (nxs_run_create(executable, (nxs_buffer *[]){a, b}, 2, (int[]){0, 1, 2},
                     executable->schedule.mesh.devices, &run, &error) != NXS_OK)
    give_up(error.text, source);
  memset(run->arena, 0x5A, (size_t)nxs_arena_bytes(executable));
  run_in_turns(run, false);
  nxs_buffer *result = nxs_buffer_retain(nxs_run_result(run, 0));
  nxs_run_free(run);
  return result;
}

static bool same_bytes(const nxs_buffer *a, const nxs_buffer *b) {
  return a->bytes == b->bytes && memcmp(a->data, b->data, a->bytes) == 0;
}

#define RELEASE(...)                                                                               \
  for (nxs_buffer **buffer = (nxs_buffer *[]){__VA_ARGS__, NULL}; *buffer; buffer++)               \
  nxs_buffer_release(*buffer)

typedef enum { WHOLE, BY_COLUMNS, BY_DEPTH, CUTS } cut;

static nxs_executable *layer(nxs_type type, const int *mnk, bool transposed, cut how) {
  char k[16], n[16];
  snprintf(k, sizeof k, "%d%s", mnk[2], how == BY_DEPTH ? "/0" : "");
  snprintf(n, sizeof n, "%d%s", mnk[1], how == BY_COLUMNS ? "/0" : "");
  const char *name = nxs_types[type].name, *rows = transposed ? n : k,
             *columns = transposed ? k : n;
  program("mesh %d\n%%0 = input : %s[%d %s]\n", how == WHOLE ? 1 : 3, name, mnk[0], k);
  append("%%1 = input : %s[%s %s]\n%%2 = map convert %%0 : f32[%d %s]\n", name, rows, columns,
         mnk[0], k);
  append("%%3 = map convert %%1 : f32[%s %s]\n", rows, columns);
  append("%%4 = dot 0 2 %s %s : f32[%d %s]", transposed ? "1 2" : "2 1",
         type == NXS_F32 ? "%0 %1" : "%2 %3", mnk[0], n);
  if (how == BY_DEPTH) append(" partial/0\n%%5 = all_reduce add %%4 : f32[%d %s]", mnk[0], n);
  append("\nreturn %%%d", how == BY_DEPTH ? 5 : 4);
  return compile(source);
}

static void packing_changes_no_bit(void) {
  static const int sizes[][3] = {{1, 633, 70},  {3, 256, 401},  {5, 190, 97},   {8, 128, 130},
                                 {12, 380, 51}, {13, 250, 803}, {100, 445, 77}, {270, 128, 129}};
  for (int s = 0; s < COUNT(sizes); s += THINNING)
    for (int variant = 0; variant < 4 * CUTS; variant++) {
      const int *mnk = sizes[s];
      nxs_type type = variant & 1 ? NXS_BF16 : NXS_F32;
      bool transposed = variant & 2;
      nxs_executable *executable = layer(type, mnk, transposed, variant / 4);
      nxs_form form = executable->schedule.input_forms[1].packed;
      bool ours = tested_isa()->gemm->match_blas || !nxs_blas()->found;
      CHECK((form.encoding == NXS_PACKED) == (ours && (!transposed || mnk[0] > 4)));
      if (form.encoding) {
        nxs_buffer *a = random_matrix(type, (int64_t)mnk[0] * mnk[2]);
        nxs_buffer *b = random_matrix(type, (int64_t)mnk[1] * mnk[2]), *packed = encoded(b, form);
        nxs_buffer *before = result_of(executable, a, b), *after = result_of(executable, a, packed);
        nxs_buffer *unpacked = decoded(packed);
        CHECK(same_bytes(before, after) && same_bytes(b, unpacked));
        RELEASE(a, b, packed, before, after, unpacked);
      }
      nxs_executable_free(executable);
    }
}

/* Where devices divide the columns, their shares start inside a panel, or even inside a vector. */
static void packing_changes_no_bit_of_a_convolution(void) {
  static const int sizes[][2] = {{1, 128}, {3, 240}, {3, 244}};
  for (int s = 0; s < COUNT(sizes); s++) {
    int out = sizes[s][1];
    program("mesh %d\n%%0 = input : f32[9 9 80]\n%%1 = input : f32[3 3 80 %d/0]\n", sizes[s][0],
            out);
    append("%%2 = view 0 0 0 0 1 1 1 0 1 1 1 2 1 %%0 : f32[7 7 3 3 80]\n");
    append("%%3 = dot 0 1 3 4 5 3 4 5 2 %%2 %%1 : f32[7 7 %d/0]\nreturn %%3", out);
    nxs_executable *executable = compile(source);
    nxs_form form = executable->schedule.input_forms[1].packed;
    CHECK((form.encoding == NXS_PACKED) == (tested_isa()->gemm->match_blas || !nxs_blas()->found));
    if (form.encoding) {
      nxs_buffer *a = random_matrix(NXS_F32, (int64_t)9 * 9 * 80);
      nxs_buffer *b = random_matrix(NXS_F32, (int64_t)9 * 80 * out), *packed = encoded(b, form);
      nxs_buffer *before = result_of(executable, a, b), *after = result_of(executable, a, packed);
      CHECK(same_bytes(before, after));
      RELEASE(a, b, packed, before, after);
    }
    nxs_executable_free(executable);
  }
}

/* In a block, the largest magnitude of one or of a pair is 127 times a power of two, so rounding
 * these changes nothing. */
static nxs_buffer *round_activations(int m, int k) {
  nxs_buffer *a = nxs_buffer_create(sizeof(float) * (size_t)m * (size_t)k);
  for (int i = 0, sign = 1; i < m * k; i++) {
    sign = i % k % 2 ? -sign : 2 * below(2) - 1;
    int whole = sign * (i % k % 2 == 0 || i % k == k - 1 ? 127 : below(128));
    ((float *)a->data)[i] = ldexpf((float)whole, i / k % 3 - i % k / NXS_BLOCK_SIDE % 4);
  }
  return a;
}

static bool is_product(const nxs_buffer *c, const nxs_buffer *a, const nxs_buffer *b,
                       const int *mnk, bool transposed, double tolerance) {
  const float *x = (float *)a->data, *w = (float *)b->data;
  for (int i = 0, n = mnk[1], depth = mnk[2]; i < mnk[0] * n; i++) {
    double sum = 0, size = 0;
    for (int k = 0; k < depth; k++) {
      double term =
          (double)x[i / n * depth + k] * w[transposed ? i % n * depth + k : k * n + i % n];
      sum += term;
      size += fabs(term);
    }
    if (!(fabs(((float *)c->data)[i] - sum) <= tolerance * size)) return false;
  }
  return true;
}

static void quantized_matmuls_use_the_rounded_weights(void) {
  static const int sizes[][3] = {{1, 1100, 64}, {2, 70, 70},   {3, 33, 4200}, {4, 64, 96},
                                 {5, 100, 50},  {13, 97, 300}, {200, 40, 36}};
  for (int s = 0; s < COUNT(sizes); s += THINNING)
    for (int variant = 0; variant < 8 * CUTS; variant++) {
      const int *mnk = sizes[s];
      bool transposed = variant & 2, across = variant & 4;
      nxs_executable *executable = layer(NXS_F32, mnk, transposed, variant / 8);
      nxs_buffer *a = round_activations(mnk[0], mnk[2]);
      nxs_buffer *b = random_matrix(NXS_F32, (int64_t)mnk[1] * mnk[2]);
      nxs_buffer *blocks = encoded(b, quantized(mnk[2 - across], mnk[1 + across],
                                                transposed != across, variant & 1 ? 4 : 8));
      nxs_buffer *rounded = decoded(blocks), *c = result_of(executable, a, blocks);
      CHECK(is_product(c, a, rounded, mnk, transposed, 1e-6));
      RELEASE(a, b, blocks, rounded, c);
      nxs_executable_free(executable);
    }
}

static void activations_are_rounded_to_the_nearest_and_keep_their_nans(void) {
  static const int mnk[] = {5, 64, 96};
  nxs_executable *executable = layer(NXS_F32, mnk, false, WHOLE);
  nxs_buffer *a = random_matrix(NXS_F32, 480), *b = random_matrix(NXS_F32, 6144);
  nxs_buffer *blocks = encoded(b, quantized(96, 64, false, 8)), *rounded = decoded(blocks);
  float *x = (float *)a->data;
  for (int k = 0; k < 96; k++) {
    x[96 + k] = 0;
    x[192 + k] *= 1e30F;
  }
  nxs_buffer *c = result_of(executable, a, blocks);
  CHECK(is_product(c, a, rounded, mnk, false, 0.003));
  x[40] = NAN;
  x[96] = INFINITY;
  nxs_buffer *spoilt = result_of(executable, a, blocks);
  for (int i = 0; i < 5 * 64; i++)
    CHECK(isnan(((float *)spoilt->data)[i]) == (i < 2 * 64));
  RELEASE(a, b, blocks, rounded, c, spoilt);
  nxs_executable_free(executable);
}

static void activations_whose_sum_would_overflow_stay_finite(void) {
  static const int mnk[] = {2, 64, 96};
  nxs_executable *executable = layer(NXS_F32, mnk, false, WHOLE);
  nxs_buffer *a = random_matrix(NXS_F32, 192), *b = random_matrix(NXS_F32, 6144);
  for (int i = 0; i < 6144; i++) {
    ((float *)a->data)[i % 192] = i % 192 < 96 ? 3e38F : -3.4e38F;
    ((float *)b->data)[i] *= 1e-4F;
  }
  nxs_buffer *blocks = encoded(b, quantized(96, 64, false, 8)), *rounded = decoded(blocks);
  nxs_buffer *c = result_of(executable, a, blocks);
  CHECK(is_product(c, a, rounded, mnk, false, 0.5 / 63));
  RELEASE(a, b, blocks, rounded, c);
  nxs_executable_free(executable);
}

static void the_largest_codes_do_not_saturate(void) {
  static const int mnk[] = {2, 64, 96};
  nxs_executable *executable = layer(NXS_F32, mnk, false, WHOLE);
  nxs_buffer *a = random_matrix(NXS_F32, 192), *b = random_matrix(NXS_F32, 6144);
  for (int i = 0; i < 6144; i++) {
    ((float *)a->data)[i % 192] = i % 192 < 96 ? 1 : -1;
    ((float *)b->data)[i] = i / 64 % NXS_BLOCK_SIDE ? 1 : -1.001F;
  }
  for (int bits = 4; bits <= 8; bits += 4) {
    nxs_buffer *blocks = encoded(b, quantized(96, 64, false, bits)), *rounded = decoded(blocks);
    nxs_buffer *c = result_of(executable, a, blocks);
    CHECK(is_product(c, a, rounded, mnk, false, 0.5 / 63));
    RELEASE(blocks, rounded, c);
  }
  RELEASE(a, b);
  nxs_executable_free(executable);
}

/* Even levels would give uniform weights a mean squared error of a twelfth of a step's square.
 * Those of 4 bits are made for normal ones, which the Elixir tests have. */
static void weights_are_rounded_closely_at_any_size(void) {
  static const float sizes[] = {1, 1e-30F, 3.4e38F, 0};
  for (int variant = 0; variant < 2 * COUNT(sizes); variant++) {
    int bits = variant % 2 ? 4 : 8;
    double size = sizes[variant / 2], step = 2 * size / (1 << bits), squares = 0;
    nxs_buffer *b = random_matrix(NXS_F32, 7000);
    for (int i = 0; i < 7000; i++)
      ((float *)b->data)[i] *= (float)size;
    nxs_buffer *blocks = encoded(b, quantized(70, 100, false, bits)), *rounded = decoded(blocks);
    for (int i = 0; i < 7000; i++) {
      double miss = (double)((float *)rounded->data)[i] - ((float *)b->data)[i];
      squares += miss * miss;
      CHECK(fabs(miss) <= 2.5 * step);
    }
    CHECK(squares / 7000 <= step * step / (bits == 8 ? 12 : 10));

    ((float *)b->data)[6999] = variant % 2 ? NAN : -INFINITY;
    CHECK(!nxs_encode(tested_isa(), &blocks->form, blocks->data, b->data));
    RELEASE(b, blocks, rounded);
  }
}

static void gathers_read_rows_of_any_form(void) {
  static const char *const programs[] = {
      "mesh 1\n%0 = input : s64[9 1]\n%1 = input : f32[70 100]\n"
      "%2 = gather 0 %1 %0 : f32[9 1 100]\nreturn %2",
      "mesh 3\n%0 = input : s64[9 1]\n%1 = input : f32[70 100/0]\n"
      "%2 = gather 0 %1 %0 : f32[9 1 100/0]\nreturn %2",
      "mesh 3\n%0 = input : s64[9 1]\n%1 = input : f32[70/0 100]\n"
      "%2 = gather 0 %1 %0 : f32[9 1 100] partial/0\n%3 = all_reduce add %2 : f32[9 1 100]\n"
      "return %3",
      "mesh 3\n%0 = input : s64[9 1]\n%1 = input : f32[70 100/0]\n"
      "%2 = gather 0 %1 %0 : f32[9 1 100/0]\n%3 = map negate %2 : f32[9 1 100/0]\nreturn %3",
      "mesh 1\n%0 = input : s64[9 1]\n%1 = input : f32[70 100]\n%2 = gather 0 %1 %0 : f32[9 1 "
      "100]\n"
      "%3 = map multiply %2 %2 : f32[9 1 100]\n%4 = reduce add 0 1 %3 : f32[100]\nreturn %4",
      "mesh 1\n%0 = input : s64[9 1]\n%1 = input : f32[70 100]\n%2 = gather 0 %1 %0 : f32[9 1 "
      "100]\n"
      "%3 = reduce add 1 2 %2 : f32[9]\nreturn %3"};
  jit_mode = EVERY_LOOP;
  static const int64_t rows[] = {0, 69, 31, 32, 500, -1, 5, 5, 64};
  nxs_buffer *indices = nxs_buffer_create(sizeof rows);
  memcpy(indices->data, rows, sizeof rows);
  for (int variant = 0; variant < 4 * COUNT(programs); variant++) {
    nxs_executable *executable = compile(programs[variant / 4]);
    bool transposed = variant & 2;
    nxs_buffer *table = random_matrix(NXS_F32, 7000);
    nxs_buffer *blocks = encoded(table, quantized(transposed ? 100 : 70, transposed ? 70 : 100,
                                                  transposed, variant & 1 ? 4 : 8));
    nxs_buffer *rounded = decoded(blocks), *expected = result_of(executable, indices, rounded);
    nxs_buffer *found = result_of(executable, indices, blocks);
    CHECK(same_bytes(expected, found));
    RELEASE(table, blocks, rounded, expected, found);
    nxs_executable_free(executable);
  }
  nxs_buffer_release(indices);
  jit_mode = LONG_LOOPS;
}

static nxs_input_forms forms_with(const char *rest) {
  nxs_executable *executable =
      compile(program("mesh 1\n%%0 = input : f32[20 128]\n%%1 = input : f32[128 128]\n"
                      "%%2 = dot 0 2 2 1 %%0 %%1 : f32[20 128]\n%s",
                      rest));
  nxs_input_forms forms = executable->schedule.input_forms[1];
  nxs_executable_free(executable);
  return forms;
}

static void any_other_use_needs_the_plain_form(void) {
  CHECK(forms_with("return %2").quantized_columns == 128);
  CHECK(!forms_with("return %2 %1").quantized_columns);
  CHECK(!forms_with("%3 = map negate %1 : f32[128 128]\nreturn %2 %3").quantized_columns);
  nxs_input_forms both_ways = forms_with("%3 = dot 0 2 1 2 %2 %1 : f32[20 128]\nreturn %3");
  CHECK(both_ways.quantized_columns == 128 && !both_ways.packed.encoding);
}

static nxs_encoding after_a_run(nxs_tensor *tensor, const nxs_input_forms *forms) {
  nxs_buffer *buffer;
  if (nxs_tensor_take(tensor, forms, true, &buffer) != NXS_OK) give_up("out of memory", "");
  if (forms) nxs_tensor_count_run(tensor);
  nxs_encoding encoding = buffer->form.encoding;
  nxs_buffer_release(buffer);
  return encoding;
}

static void a_tensor_is_packed_when_it_is_used_again_and_does_not_flap(void) {
  nxs_input_forms forms = {.packed = {NXS_PACKED, NXS_F32, 128, 128, false, 16, 0}};
  nxs_buffer *plain = random_matrix(NXS_F32, 16384), *postponed;
  nxs_tensor tensor;
  nxs_tensor_init(&tensor, plain);
  CHECK(after_a_run(&tensor, &forms) == NXS_PLAIN);
  CHECK(nxs_tensor_take(&tensor, &forms, false, &postponed) == NXS_OK && !postponed);
  CHECK(after_a_run(&tensor, &forms) == NXS_PACKED && atomic_load(&plain->references) == 1);
  CHECK(after_a_run(&tensor, NULL) == NXS_PLAIN && same_bytes(tensor.buffer, plain));

  int packings = 0;
  for (int i = 0; i < 100; i++) {
    packings += after_a_run(&tensor, &forms) == NXS_PACKED;
    after_a_run(&tensor, NULL);
  }
  CHECK(packings == 2);
  nxs_tensor_pin(&tensor);
  for (int i = 0; i < 1000; i++)
    CHECK(after_a_run(&tensor, &forms) == NXS_PLAIN);
  nxs_tensor_drop(&tensor);
  nxs_tensor_destroy(&tensor);
  nxs_buffer_release(plain);
}

static bool is_searched(int rows, int looked_up) {
  nxs_executable *executable = compile(program(
      "mesh 1\n%%0 = input : f32[%d 100]\n%%1 = input : s32[%d 1]\n"
      "%%2 = gather 0 %%0 %%1 : f32[%d 1 100]\n%%3 = map negate %%2 : f32[%d 1 100]\nreturn %%3",
      rows, looked_up, looked_up, looked_up));
  bool found = executable->schedule.input_forms->is_searched;
  nxs_executable_free(executable);
  return found;
}

static void a_borrowed_table_moves_when_it_is_searched_again(void) {
  CHECK(is_searched(20000, 5000) && !is_searched(20000, 4000) && !is_searched(9000, 9000));
  for (int pinned = 0; pinned < 2; pinned++) {
    char *bytes = memset(allocate(1000, 1), 7, 1000);
    nxs_buffer *borrowed = nxs_buffer_borrow(bytes, 1000, free, bytes);
    nxs_tensor tensor;
    nxs_tensor_init(&tensor, borrowed);
    if (pinned) nxs_tensor_pin(&tensor);
    for (int run = 0; run < 3; run++) {
      after_a_run(&tensor, &(nxs_input_forms){.is_searched = true});
      CHECK((tensor.buffer == borrowed) == (pinned || run == 0) &&
            same_bytes(tensor.buffer, borrowed));
    }
    nxs_tensor_drop(&tensor);
    nxs_tensor_destroy(&tensor);
    nxs_buffer_release(borrowed);
  }
}

int main(void) {
  RUN_ON_EACH_EXTENSION(packing_changes_no_bit);
  RUN_ON_EACH_ISA(packing_changes_no_bit_of_a_convolution);
  RUN_ON_EACH_EXTENSION(quantized_matmuls_use_the_rounded_weights);
  RUN_ON_EACH_EXTENSION(the_largest_codes_do_not_saturate);
  RUN_ON_EACH_EXTENSION(activations_whose_sum_would_overflow_stay_finite);
  RUN_ON_EACH_EXTENSION(activations_are_rounded_to_the_nearest_and_keep_their_nans);
  RUN_ON_EACH_ISA(weights_are_rounded_closely_at_any_size);
  RUN_ON_EACH_ISA(gathers_read_rows_of_any_form);
  RUN(any_other_use_needs_the_plain_form);
  RUN(a_tensor_is_packed_when_it_is_used_again_and_does_not_flap);
  RUN(a_borrowed_table_moves_when_it_is_searched_again);
  nxs_devices_stop();
  return finish();
}
