/* Fused attention against its definition, in f64. */
#include <float.h>
#include <math.h>

#include "kernels/elements.h"
#include "programs.h"

typedef enum { HEADS_INSIDE, TRANSPOSED, STRIDED, SHARED_BY_HEADS, LAYOUTS } layout;
typedef enum { ABSENT, PER_KEY, DENSE, FORMS } form;

typedef struct {
  int devices, heads, queries, keys, depth, width;
  nxs_type type;
  layout layout;
  /* Query i sees `window` keys, up to key i + offset. 0 is all the keys. */
  int window, offset;
  form mask, bias;
  float fill;
  bool keeps_score, keeps_bias;
  /* The dimension of the result that the mesh splits, or -1. */
  int split;
} problem;

/* Numbers that every type holds exactly. */
typedef struct {
  float *number;
  char *bytes;
  int64_t head, row, column;
} tensor;

static uint16_t f16_bits(float x) {
  int exponent;
  int fraction = (int)(frexpf(fabsf(x), &exponent) * 2048) & 0x3FF;
  return x == 0 ? 0 : (uint16_t)((x < 0) << 15 | (exponent + 14) << 10 | fraction);
}

static void put(tensor *t, nxs_type type, int64_t i, float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  t->number[i] = x;
  if (type == NXS_F32) ((f32 *)t->bytes)[i] = x;
  if (type == NXS_BF16) ((u16 *)t->bytes)[i] = (uint16_t)(bits >> 16);
  if (type == NXS_F16) ((u16 *)t->bytes)[i] = f16_bits(x);
  if (type == NXS_S32) ((s32 *)t->bytes)[i] = (int32_t)x;
  if (type == NXS_U8) ((u8 *)t->bytes)[i] = (uint8_t)x;
}

static float at(const tensor *t, int head, int row, int column) {
  return t->number[head * t->head + row * t->row + column * t->column];
}

enum { Q, K, V, SCALE, START, END, FILL, MASK, BIAS, INPUT_COUNT };

static float element(const problem *p, int input, int64_t i) {
  switch (input) {
  case SCALE: return (float)(1 + i % 3) / 8;
  case START: return p->window ? (float)(i + p->offset + 1 - p->window) : 0;
  case END: return (float)(p->window ? i + p->offset + 1 : p->keys);
  case FILL: return p->fill;
  /* Runs of hidden keys, which may cover a tile. */
  case MASK: return (float)(!p->mask || (i % p->keys / 70 % 3 != 1 && !one_in(5)));
  case BIAS: return !p->bias ? 0 : i % p->keys % 90 > 60 ? -1e9F : (float)below(64) / 16;
  default: return (float)(below(129) - 64) / 64;
  }
}

/* Defines a flat input, and a view of it as {queries, heads, ...}. */
static tensor operand(const problem *p, int input) {
  static const nxs_type types[] = {[SCALE] = NXS_F32, NXS_S32, NXS_S32, NXS_F32, NXS_U8, NXS_F32};
  nxs_type type = input <= V ? p->type : types[input];
  form f = input == MASK ? p->mask : p->bias;
  int64_t rows = input == K || input == V ? p->keys : p->queries;
  int64_t columns = input == V ? p->width : input < V ? p->depth : input >= MASK ? p->keys : 1;
  tensor t = {.head = columns, .row = p->heads * columns, .column = 1};
  if (input <= V && p->layout == TRANSPOSED) t = (tensor){.head = rows * columns, 1, rows};
  if (input <= V && p->layout == STRIDED) t = (tensor){.head = 2 * columns, 2 * t.row, 2};
  if (input != Q && p->layout == SHARED_BY_HEADS) t = (tensor){.head = 0, columns, 1};
  if (input >= SCALE && input < MASK)
    t = (tensor){.head = input == SCALE, input == START || input == END, 0};
  if (input >= MASK && f != DENSE) t = (tensor){.head = 0, 0, f == PER_KEY};

  int64_t count = (p->heads - 1) * t.head + (rows - 1) * t.row + (columns - 1) * t.column + 1;
  t.number = allocate(count, sizeof(float));
  t.bytes = allocate(count, nxs_width(type));
  for (int64_t i = 0; i < count; i++)
    put(&t, type, i, element(p, input, i));

  bool has_keys = input == K || input == V, has_columns = input <= V || input >= MASK;
  const char *name = nxs_types[type].name;
  append("%%%d = input : %s[%" PRId64 "]\n%%%d = view 0 0 %" PRId64 " 0 %" PRId64, 2 * input, name,
         count, 2 * input + 1, has_keys ? 0 : t.row, t.head);
  if (has_keys) append(" 0 %" PRId64, t.row);
  if (has_columns) append(" 0 %" PRId64, t.column);
  append(" %%%d : %s[%d%s %d%s", 2 * input, name, has_keys ? 1 : p->queries,
         p->split == 0 && !has_keys ? "/0" : "", p->heads, p->split == 1 ? "/0" : "");
  if (has_keys) append(" %d", p->keys);
  if (has_columns) append(" %" PRId64, columns);
  append("]\n");
  return t;
}

static void write_program(const problem *p, tensor *in) {
  program("mesh %d\n", p->devices);
  for (int i = 0; i < INPUT_COUNT; i++)
    in[i] = operand(p, i);
  append("%%18 = attention %d %d %%1 %%3 %%5 %%7 %%9 %%11 %%13 %%15 %%17 : f32[%d%s %d%s %d]\n"
         "return %%18",
         p->keeps_score, p->keeps_bias, p->queries, p->split == 0 ? "/0" : "", p->heads,
         p->split == 1 ? "/0" : "", p->width);
}

/* Adding a huge number rounds the score away, as it does in f32. */
static double plus(double score, double term) {
  return fabs(score + term) > 1e8 ? (float)(score + term) : score + term;
}

static double score_of(const problem *p, const tensor *in, int head, int query, int key) {
  double score = 0, bias = at(&in[BIAS], head, query, key);
  for (int d = 0; d < p->depth; d++)
    score += (double)at(&in[Q], head, query, d) * at(&in[K], head, key, d);
  score *= at(&in[SCALE], head, query, 0);
  if (key >= (int)at(&in[START], head, query, 0) && key < (int)at(&in[END], head, query, 0) &&
      at(&in[MASK], head, query, key) != 0)
    return plus(score, bias);
  return plus(plus(p->keeps_score ? score : 0, p->fill), p->keeps_bias ? bias : 0);
}

static bool row_matches(const problem *p, const tensor *in, int head, int query, const float *row) {
  double *weight = allocate(p->keys, sizeof *weight), max = -INFINITY, total = 0;
  for (int key = 0; key < p->keys; key++)
    max = fmax(max, weight[key] = score_of(p, in, head, query, key));
  for (int key = 0; key < p->keys; key++)
    total += weight[key] = exp(weight[key] - max);

  bool matches = true;
  for (int i = 0; i < p->width; i++) {
    double sum = 0;
    for (int key = 0; key < p->keys; key++)
      sum += weight[key] / total * at(&in[V], head, key, i);
    matches &= isnan(sum) ? isnan(row[i]) : fabs(sum - row[i]) < 3e-6;
  }
  free(weight);
  return matches;
}

static float *result_of(const problem *p, const tensor *in) {
  const void *inputs[INPUT_COUNT];
  for (int i = 0; i < INPUT_COUNT; i++)
    inputs[i] = in[i].bytes;
  float *result = allocate((int64_t)p->queries * p->heads * p->width, sizeof *result);
  evaluate(source, inputs, result);
  return result;
}

static void release(tensor *in, float *result) {
  for (int i = 0; i < INPUT_COUNT; i++) {
    free(in[i].number);
    free(in[i].bytes);
  }
  free(result);
}

static void check_result(const problem *p, tensor *in, float *result) {
  bool matches = true;
  for (int64_t row = 0; row < (int64_t)p->queries * p->heads; row++)
    matches &=
        row_matches(p, in, (int)(row % p->heads), (int)(row / p->heads), result + row * p->width);
  if (!CHECK(matches)) puts(source);
  release(in, result);
}

static void check_problem(problem p) {
  tensor in[INPUT_COUNT];
  write_program(&p, in);
  check_result(&p, in, result_of(&p, in));
}

static problem with_random_options(problem p) {
  static const nxs_type types[] = {NXS_F32, NXS_F32, NXS_F16, NXS_BF16};
  static const float fills[] = {-FLT_MAX, -INFINITY, -1e9F, -3};
  p.type = types[below(COUNT(types))];
  p.layout = below(LAYOUTS);
  p.window = one_in(3) ? 0 : one_in(2) ? p.keys : 1 + below(p.keys);
  p.offset = below(p.keys) - below(3);
  p.mask = below(FORMS);
  p.bias = below(FORMS);
  p.fill = fills[below(COUNT(fills))];
  p.keeps_score = one_in(2);
  p.keeps_bias = one_in(2);
  p.split = below(3) - 1;
  return p;
}

static void every_size_type_layout_and_mask(void) {
  static const int queries[] = {1, 1, 2, 5, 6, 16, 23, 40, 64, 77}, keys[] = {1, 7, 64, 65, 230};
  static const int sizes[] = {1, 3, 16, 20, 32, 64, 72};
  for (int i = 0; i < 600; i += THINNING)
    check_problem(with_random_options(
        (problem){1 + below(3), one_in(20) ? 19 : 1 + below(3), queries[below(COUNT(queries))],
                  keys[below(COUNT(keys))], sizes[below(COUNT(sizes))], sizes[below(COUNT(sizes))],
                  .split = -1}));
}

static void queries_span_several_batches_and_tasks(void) {
  for (int i = 0; i < 5; i += THINNING)
    check_problem(with_random_options((problem){1 + i % 2, 2, 600, 600, 32, 24, .split = -1}));
}

static void few_queries_divide_their_keys(void) {
  for (int i = 0; i < 100; i += THINNING) {
    check_problem(
        with_random_options((problem){5, 1 + below(3), 1 + i % 2, 700, 32, 20, .split = -1}));
    CHECK(strstr(describe(source), "merge"));
  }
}

static void rows_without_keys_are_uniform_or_nan(void) {
  for (int i = 0; i < 8; i++) {
    problem p = {3, 2, i % 2 ? 1 : 20, 200, 16, 16, .window = 200, .offset = -5, .split = -1};
    p.fill = i / 2 % 2 ? -INFINITY : -FLT_MAX;
    p.keeps_score = i / 4;
    tensor in[INPUT_COUNT];
    write_program(&p, in);
    float *result = result_of(&p, in), mean = 0;
    for (int key = 0; key < p.keys; key++)
      mean += at(&in[V], 0, key, 0) / (float)p.keys;
    CHECK(isinf(p.fill) ? isnan(result[0]) : fabsf(result[0] - mean) < 1e-6F);
    check_result(&p, in, result);
  }
}

static void a_nan_in_a_query_stays(void) {
  for (int i = 0; i < 4; i++) {
    problem p = {1 + i % 2, 3, i / 2 ? 1 : 20, 200, 16, 16, .fill = -FLT_MAX, .split = -1};
    tensor in[INPUT_COUNT];
    write_program(&p, in);
    put(&in[Q], NXS_F32, 0, NAN);
    check_result(&p, in, result_of(&p, in));
  }
}

/* A NaN would spread if it were read. */
static void unused_keys_are_skipped(void) {
  for (int i = 0; i < 12; i++) {
    problem p = {1 + i % 2, 3, i / 2 % 2 ? 1 : 30, 300, 16, 16, .fill = -FLT_MAX, .split = -1};
    p.keeps_score = true;
    if (i / 4 == 0) p.window = 300, p.offset = 70;
    p.mask = i / 4 == 1 ? PER_KEY : ABSENT;
    p.bias = i / 4 == 2 ? DENSE : ABSENT;
    tensor in[INPUT_COUNT];
    write_program(&p, in);
    for (int key = 100; key < p.keys; key++) {
      if (p.mask) put(&in[MASK], NXS_U8, key, 0);
      for (int64_t row = 0; row < (int64_t)p.queries * p.heads && p.bias; row++)
        put(&in[BIAS], NXS_F32, row * p.keys + key, -FLT_MAX);
      for (int64_t j = 0; j < in[K].row; j++)
        ((f32 *)in[K].bytes)[key * in[K].row + j] = ((f32 *)in[V].bytes)[key * in[V].row + j] = NAN;
    }
    check_result(&p, in, result_of(&p, in));
  }
}

static void bad_operands_are_refused(void) {
  static const char *const changes[][2] = {{"f32[4 2 6]\nreturn", "f64[4 2 6]\nreturn"},
                                           {"f32[4 2 6]\nreturn", "f32[4 2 5]\nreturn"},
                                           {"f32[4 2 6]\nreturn", "f32[3 2 6]\nreturn"},
                                           {"%1 %3 %5", "%1 %5 %3"},
                                           {"%15 %17", "%17 %15"},
                                           {"%15 %17", "%15    "},
                                           {"%7 %9", "%1 %9"}};
  for (int i = 0; i < COUNT(changes); i++) {
    tensor in[INPUT_COUNT];
    write_program(&(problem){1, 2, 4, 9, 8, 6, .split = -1}, in);
    memcpy(strstr(source, changes[i][0]), changes[i][1], strlen(changes[i][1]));
    nxs_executable *executable;
    nxs_error error = {""};
    CHECK(try_compile(source, &executable, &error) != NXS_OK && strstr(error.text, "attention"));
    release(in, NULL);
  }
}

int main(void) {
  RUN_ON_EACH_ISA(every_size_type_layout_and_mask);
  RUN_ON_EACH_ISA(queries_span_several_batches_and_tasks);
  RUN_ON_EACH_ISA(few_queries_divide_their_keys);
  RUN_ON_EACH_ISA(rows_without_keys_are_uniform_or_nan);
  RUN_ON_EACH_ISA(a_nan_in_a_query_stays);
  RUN_ON_EACH_ISA(unused_keys_are_skipped);
  RUN(bad_operands_are_refused);
  nxs_devices_stop();
  return finish();
}
