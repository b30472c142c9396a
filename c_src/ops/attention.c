/* Fused attention. All but the last of the result's dimensions pick a query. */
#include "kernels/attention/attention.h"

#include "ops/ops.h"

enum { LONGEST_VECTOR = 1024, MOST_KEYS = 1 << 30, ACCESSES = 2 + NXS_INPUTS };

/* Each task reads all its keys and values, so it should have many queries for them. */
enum { FEWEST_QUERIES = 128 };

/* The keys are divided if the devices would have uneven shares of fewer queries than this. Fewer
 * keys are not worth a barrier. */
enum { QUERIES_PER_DEVICE = 4, KEYS_PER_DEVICE = 64 };

static const nxs_attention *problem_in(const nxs_step *step) {
  return step->parameters;
}

static bool shares_keys(const nxs_step *step, int loop) {
  return step->loop[loop].role == NXS_PARALLEL && !step->access[1 + NXS_K].stride[loop] &&
         !step->access[1 + NXS_V].stride[loop];
}

static int64_t queries_per_head(const nxs_step *step) {
  int64_t queries = 1;
  for (int i = 0; i < step->rank; i++)
    if (shares_keys(step, i)) queries = nxs_max(queries, step->loop[i].extent);
  return queries;
}

/* Two products, and a head's reading of its keys and values. */
static double work(const nxs_schedule *schedule NXS_UNUSED, const nxs_step *step) {
  const nxs_attention *problem = problem_in(step);
  return (double)problem->keys * (double)(problem->depth + problem->width) *
         (0.25 + 1 / (double)queries_per_head(step));
}

static void run(nxs_call *call, const nxs_step *step) {
  nxs_run_attention(call, problem_in(step));
}

static int64_t scratch_bytes(const nxs_schedule *schedule NXS_UNUSED, const nxs_step *step) {
  return nxs_head_scratch(problem_in(step));
}

static int64_t most_tasks(const nxs_mesh *mesh NXS_UNUSED, const nxs_step *step, int loop,
                          int64_t length) {
  if (problem_in(step)->parts > 1) return 0;
  return shares_keys(step, loop) ? length / FEWEST_QUERIES : length;
}

static const nxs_step_kind attention_step = {"attention",
                                             work,
                                             run,
                                             .scratch_bytes = scratch_bytes,
                                             .most_tasks = most_tasks,
                                             .parameter_bytes = sizeof(nxs_attention),
                                             .reuses_operands = true};

static double merge_work(const nxs_schedule *schedule NXS_UNUSED, const nxs_step *step) {
  return 4.0 * problem_in(step)->parts * (double)problem_in(step)->width;
}

static void run_merge(nxs_call *call, const nxs_step *step) {
  nxs_merge_attention(call, problem_in(step));
}

/* It may have to go through all the keys after all, which its work does not count. */
static bool may_block(const nxs_step *step NXS_UNUSED) {
  return true;
}

static const nxs_step_kind merge_step = {"merge",
                                         merge_work,
                                         run_merge,
                                         .scratch_bytes = scratch_bytes,
                                         .may_block = may_block,
                                         .parameter_bytes = sizeof(nxs_attention)};

static bool has_type(int input, nxs_type type) {
  if (input <= NXS_V) return type == NXS_F32 || type == NXS_F16 || type == NXS_BF16;
  if (input == NXS_START || input == NXS_END) return type == NXS_S32;
  return type == (input == NXS_MASK ? NXS_U8 : NXS_F32);
}

/* The dimensions that an operand has after those that pick a query. */
static int own_rank(int input) {
  if (input == NXS_K || input == NXS_V) return 2;
  return input == NXS_Q || input >= NXS_MASK;
}

static nxs_attention problem_of(const nxs_op *op) {
  int rows = op->result->rank - 1;
  const int64_t *keys = op->operands.at[NXS_K]->shape + rows;
  return (nxs_attention){
      keys[0], keys[1], op->result->shape[rows], op->attributes.at[0], op->attributes.at[1], 1};
}

static const char *check_attention(const nxs_op *op) {
  NXS_REQUIRE(nxs_has(op, NXS_INPUTS, 2), NXS_BAD_ARITY);
  const nxs_value *const *in = op->operands.at, *out = op->result;
  int rows = out->rank - 1;
  NXS_REQUIRE(out->type == NXS_F32, NXS_BAD_TYPES);
  NXS_REQUIRE(rows >= 0 && !out->split[rows], NXS_BAD_SHAPES);
  for (int i = 0; i < NXS_INPUTS; i++) {
    NXS_REQUIRE(has_type(i, in[i]->type), NXS_BAD_TYPES);
    NXS_REQUIRE(in[i]->rank == rows + own_rank(i), NXS_BAD_SHAPES);
    for (int d = 0; d < in[i]->rank; d++)
      NXS_REQUIRE((d < rows && nxs_same_dimension(in[i], d, out, d)) ||
                      (!in[i]->split[d] && (d >= rows || in[i]->shape[d] == 1)),
                  NXS_BAD_SHAPES);
  }

  nxs_attention problem = problem_of(op);
  NXS_REQUIRE(in[NXS_Q]->shape[rows] == problem.depth && in[NXS_V]->shape[rows] == problem.keys &&
                  in[NXS_V]->shape[rows + 1] == problem.width,
              NXS_BAD_SHAPES);
  for (int i = NXS_MASK; i <= NXS_BIAS; i++)
    NXS_REQUIRE(in[i]->shape[rows] == problem.keys || in[i]->shape[rows] == 1, NXS_BAD_SHAPES);
  NXS_REQUIRE(nxs_max(problem.depth, problem.width) <= LONGEST_VECTOR && problem.keys <= MOST_KEYS,
              "it takes vectors of up to 1024 elements, and up to 2^30 keys");
  return NULL;
}

/* The result, the inputs, and for a merge the parts. */
typedef struct {
  int count;
  nxs_view view[ACCESSES];
} accesses;

/* Adds the loops that pick a query, and the three that every call has. */
static void begin(nxs_lowering *l, const nxs_step_kind *kind, const nxs_attention *problem,
                  const accesses *a, bool keeps_splits) {
  const nxs_value *out = l->op->result;
  int rows = out->rank - 1;
  nxs_begin_step(l, kind, NXS_COPY, a->count, a->view);
  if (!l->step) return;
  *(nxs_attention *)l->step->parameters = *problem;
  l->step->flushes = true;
  for (int d = 0; d < rows; d++) {
    int64_t strides[ACCESSES];
    for (int i = 0; i < a->count; i++)
      strides[i] = a->view[i].stride[d];
    nxs_add_loop(l, out->shape[d], keeps_splits ? out->split[d] : 0, NXS_PARALLEL, strides);
  }

  const nxs_view *in = a->view + 1;
  int64_t keys[ACCESSES] = {0}, depth[ACCESSES] = {0}, width[ACCESSES] = {1};
  for (int i = NXS_K; i < NXS_INPUTS; i++)
    if (own_rank(i)) keys[1 + i] = in[i].stride[rows];
  depth[1 + NXS_Q] = in[NXS_Q].stride[rows];
  depth[1 + NXS_K] = in[NXS_K].stride[rows + 1];
  width[1 + NXS_V] = in[NXS_V].stride[rows + 1];
  if (kind == &attention_step && problem->parts > 1) width[0] = 0;
  nxs_add_loop(l, problem->keys, 0, NXS_FIXED, keys);
  nxs_add_loop(l, problem->depth, 0, NXS_FIXED, depth);
  nxs_add_loop(l, problem->width, 0, NXS_FIXED, width);
}

static void add_part_loops(nxs_lowering *l, const nxs_attention *problem, const nxs_view *parts,
                           int access, nxs_split split) {
  int64_t strides[ACCESSES] = {0};
  strides[access] = parts->part_stride;
  nxs_add_loop(l, problem->parts, split, NXS_FIXED, strides);
  strides[access] = 1;
  nxs_add_loop(l, problem->width + 2, 0, NXS_FIXED, strides);
}

/* Each device takes some keys of every query, whatever the sharding, since memory is shared. */
static void divide_keys(nxs_lowering *l, nxs_attention problem, accesses a) {
  nxs_value part = *l->op->result;
  int64_t shape[NXS_MAX_RANK];
  for (int d = 0; d < part.rank; d++)
    shape[d] = part.shape[d] + (d == part.rank - 1 ? 2 : 0);
  part.shape = shape;
  part.elements = part.elements / problem.width * (problem.width + 2);
  part.partial = nxs_split_rest(&l->schedule->mesh, 0);
  problem.parts = l->schedule->mesh.devices;

  nxs_view result = a.view[0], parts = a.view[0] = nxs_new_storage(l, &part, NXS_SHARED);
  begin(l, &attention_step, &problem, &a, false);
  add_part_loops(l, &problem, &parts, 0, part.partial);

  a.view[0] = result;
  a.view[a.count++] = parts;
  begin(l, &merge_step, &problem, &a, true);
  add_part_loops(l, &problem, &parts, a.count - 1, 0);
}

static bool has_few_queries(const nxs_lowering *l, const nxs_attention *problem) {
  int64_t devices = l->schedule->mesh.devices, queries = l->op->result->elements / problem->width;
  return !l->may_diverge && queries < QUERIES_PER_DEVICE * devices && queries % devices != 0 &&
         problem->keys >= KEYS_PER_DEVICE * devices;
}

static void lower_attention(nxs_lowering *l) {
  accesses a = {1 + NXS_INPUTS, {nxs_new_result(l)}};
  for (int i = 0; i < NXS_INPUTS; i++) {
    const nxs_value *in = l->op->operands.at[i];
    a.view[1 + i] = nxs_in_memory(l, in);
    for (int d = 0; d < in->rank; d++)
      if (in->shape[d] == 1) a.view[1 + i].stride[d] = 0;
  }

  nxs_attention problem = problem_of(l->op);
  if (has_few_queries(l, &problem)) {
    divide_keys(l, problem, a);
  } else {
    begin(l, &attention_step, &problem, &a, true);
  }
}

const nxs_op_kind nxs_attention_op = {"attention", check_attention, lower_attention,
                                      .has_result = true};
