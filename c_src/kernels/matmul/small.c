#include "kernels/matmul/small.h"

#include "kernels/batched.h"
#include "kernels/floats.h"

enum {
  MANY_MEMBERS = 16,
  SMALL_MEMBER = 24 * 24 * 24,
  /* Up to so many real numbers, moving a member into a lane costs less than a call for it. */
  TINY_MEMBER = 96,
  /* With more, the lanes would not stay in cache, or their sums would be long. */
  LARGEST_IN_LANES = 2048,
  DEEPEST_IN_LANES = 256,
  /* From this depth on, inner products of dense vectors fill their lanes. */
  DEEP = 32,
  /* The rows that repay cutting them up, and those of one member. */
  MANY_ROWS = 256,
  MEMBER_ROWS = 8,
  /* The terms of one member of a long sum. */
  MEMBER_DEPTH = 32,
  AT_ONCE = 256,
};

static const nxs_group row_group[3] = {NXS_M, NXS_M, NXS_K};
static const nxs_group column_group[3] = {NXS_N, NXS_K, NXS_N};

static int64_t members_of(const nxs_contraction *p) {
  int64_t members = 1;
  for (int i = 0; i < p->batch.count; i++)
    members *= p->call->extent[p->batch.loop[i]];
  return members;
}

static bool is_linear(const nxs_contraction *p, nxs_group group) {
  for (int operand = 0; operand < 3; operand++)
    if (!nxs_is_linear(p, operand, group)) return false;
  return true;
}

static nxs_matmul first_member(const nxs_contraction *p) {
  nxs_matrix_view views[3];
  for (int i = 0; i < 3; i++)
    views[i] = (nxs_matrix_view){nxs_address(&p->call->operand[i], p->call->operand[i].offset),
                                 nxs_inner_stride(p, i, row_group[i]),
                                 nxs_inner_stride(p, i, column_group[i])};
  return (nxs_matmul){views[NXS_A],   views[NXS_B],   views[NXS_C], p->size[NXS_M],
                      p->size[NXS_N], p->size[NXS_K], false};
}

static void find_member(const nxs_contraction *p, const int64_t *index, nxs_matmul *member) {
  member->a.data = nxs_address_at(p->call, &p->call->operand[NXS_A], index);
  member->b.data = nxs_address_at(p->call, &p->call->operand[NXS_B], index);
  member->c.data = nxs_address_at(p->call, &p->call->operand[NXS_C], index);
}

static int64_t reals_in(const nxs_contraction *p, int64_t m, int64_t n, int64_t k) {
  return (m * k + k * n + m * n) * (nxs_is_complex(p->type) ? 2 : 1);
}

static bool fits_lanes(int64_t reals, int64_t scratch_bytes) {
  return reals <= LARGEST_IN_LANES && reals * NXS_ALIGNMENT <= scratch_bytes;
}

static bool has_wide_results(const nxs_contraction *p) {
  return p->type <= NXS_U64 && p->size[NXS_N] * nxs_width(p->type) >= 16 &&
         nxs_is_dense(p, NXS_C, NXS_N);
}

/* Returns whether to go on. */
static bool in_lanes(const nxs_contraction *p, nxs_batched_matmul job) {
  const nxs_batched_kernels *kernels = p->call->isa->batched;
  int64_t width = nxs_width(p->type), left = job.count;
  job.type = p->type;
  job.scratch = p->call->scratch;
  while (left > 0 && job.first.m > 0) {
    left -= job.count = nxs_min(left, AT_ONCE);
    (nxs_width(nxs_real_type(p->type)) == 8 ? kernels->of_64 : kernels->of_32).multiply(&job);
    if (!nxs_may_continue(p->call->preemption, job.count * job.first.m * job.first.k)) return false;
    job.first.c.data += job.count * job.step[NXS_C] * width;
    job.first.a.data += job.count * job.step[NXS_A] * width;
    job.first.b.data += job.count * job.step[NXS_B] * width;
  }
  return true;
}

static void batch_in_lanes(nxs_contraction *p) {
  int loop = nxs_iterator_take_longest(&p->batch, p->call->extent);
  nxs_batched_matmul job = {first_member(p), .count = p->call->extent[loop]};
  for (int operand = 0; operand < 3; operand++)
    job.step[operand] = p->call->operand[operand].stride[loop];
  int64_t index[NXS_MAX_LOOPS] = {0};
  do {
    find_member(p, index, &job.first);
  } while (in_lanes(p, job) && nxs_iterator_next(&p->batch, p->call->extent, index));
}

/* The rows that are left over make one more member. */
static void rows_in_lanes(const nxs_contraction *p) {
  nxs_matmul all = first_member(p);
  int64_t index[NXS_MAX_LOOPS] = {0}, cut = all.m / MEMBER_ROWS * MEMBER_ROWS;
  do {
    find_member(p, index, &all);
    nxs_batched_matmul most = {all, .count = all.m / MEMBER_ROWS,
                               .step = {MEMBER_ROWS * all.c.row, MEMBER_ROWS * all.a.row, 0}};
    nxs_batched_matmul rest = {all, .count = 1};
    most.first.m = MEMBER_ROWS;
    rest.first.m -= cut;
    rest.first.a.data += cut * all.a.row * nxs_width(p->type);
    rest.first.c.data += cut * all.c.row * nxs_width(p->type);
    if (!in_lanes(p, most) || !in_lanes(p, rest)) return;
  } while (nxs_iterator_next(&p->batch, p->call->extent, index));
}

/* The kernel needs dense rows of b, so one that lacks them is copied whenever it changes. */
static void member_by_member(const nxs_contraction *p) {
  const nxs_call *call = p->call;
  nxs_matmul all = first_member(p);
  nxs_matrix_view dense = {call->scratch, all.n, 1};
  const char *copied = NULL;
  int64_t index[NXS_MAX_LOOPS] = {0}, width = nxs_width(p->type);
  do {
    find_member(p, index, &all);
    nxs_matmul some = all;
    if (all.b.column != 1) {
      if (copied != all.b.data) call->isa->moves->copy[p->type](&dense, &all.b, all.k, all.n);
      copied = all.b.data;
      some.b = dense;
    }
    for (int64_t row = 0; row < all.m; row += AT_ONCE) {
      some.m = nxs_min(AT_ONCE, all.m - row);
      some.a.data = all.a.data + row * all.a.row * width;
      some.c.data = all.c.data + row * all.c.row * width;
      call->isa->gemm->by[p->type].small(&some);
      if (!nxs_may_continue(call->preemption, some.m * some.n * some.k)) return;
    }
  } while (nxs_iterator_next(&p->batch, call->extent, index));
}

static bool many_members(nxs_contraction *p, int64_t scratch_bytes) {
  int64_t m = p->size[NXS_M], n = p->size[NXS_N], k = p->size[NXS_K];
  if (members_of(p) < MANY_MEMBERS || (double)m * (double)n * (double)k > SMALL_MEMBER ||
      !is_linear(p, NXS_M) || !is_linear(p, NXS_N) || !is_linear(p, NXS_K))
    return false;
  int64_t reals = reals_in(p, m, n, k);
  bool by_rows =
      has_wide_results(p) && (nxs_is_dense(p, NXS_B, NXS_N) ||
                              (m >= MEMBER_ROWS && k * n * nxs_width(p->type) <= scratch_bytes));
  bool by_inner_products =
      p->type <= NXS_U64 && k >= DEEP && m * n * k > 2 * (int64_t)DEEPEST_IN_LANES &&
      nxs_is_dense(p, NXS_A, NXS_K) && nxs_is_dense(p, NXS_B, NXS_K) && nxs_min(m, n) == 1;
  if (k <= DEEPEST_IN_LANES && fits_lanes(reals, scratch_bytes) &&
      (reals <= TINY_MEMBER || !(by_rows || by_inner_products))) {
    batch_in_lanes(p);
    return true;
  }
  if (by_rows) member_by_member(p);
  return by_rows;
}

/* Many short rows times a small matrix, such as points that are rotated. If instead the long side
 * is dense, a matrix-vector product does well. */
static bool many_rows(nxs_contraction *p, int64_t scratch_bytes) {
  int64_t n = p->size[NXS_N], k = p->size[NXS_K];
  if (p->type > NXS_U64 || p->size[NXS_M] < MANY_ROWS || n >= nxs_microkernels_of(p)->columns ||
      k >= DEEP || !is_linear(p, NXS_N) || !is_linear(p, NXS_K) ||
      !fits_lanes(reals_in(p, MEMBER_ROWS, n, k), scratch_bytes) ||
      (nxs_inner_stride(p, NXS_C, NXS_M) == 1 && nxs_inner_stride(p, NXS_A, NXS_M) == 1))
    return false;
  while (!is_linear(p, NXS_M))
    nxs_contraction_batch_outer(p, NXS_M);
  if (p->size[NXS_M] < MANY_ROWS && many_members(p, scratch_bytes)) return true;
  (has_wide_results(p) ? member_by_member : rows_in_lanes)(p);
  return true;
}

/* Adds `count` dense results to f64 totals. */
static void add_results(double *totals, int64_t size, nxs_type type, const char *results,
                        int64_t count) {
  for (int64_t i = 0; i < size; i++)
    for (int64_t member = 0; member < count; member++)
      totals[i] += (double)nxs_get(type, results, member * size + i);
}

/* A few long columns times a few others, such as the covariance of points. */
static bool long_sums(const nxs_contraction *p, int64_t scratch_bytes) {
  enum { MOST_RESULTS = 100, MEMBERS = 16 };
  nxs_matmul all = first_member(p);
  int64_t size = all.m * all.n, width = nxs_width(p->type), index[NXS_MAX_LOOPS] = {0};
  if (p->type > NXS_F64 || all.k < (int64_t)MEMBERS * MEMBER_DEPTH || size > MOST_RESULTS ||
      size == 1 || nxs_max(all.m, all.n) > 12 || !is_linear(p, NXS_M) || !is_linear(p, NXS_N) ||
      !is_linear(p, NXS_K) || (all.a.column == 1 && all.b.row == 1) ||
      !fits_lanes(reals_in(p, all.m, all.n, MEMBER_DEPTH), scratch_bytes))
    return false;
  do {
    double totals[MOST_RESULTS] = {0}, results[MEMBERS * MOST_RESULTS] = {0};
    find_member(p, index, &all);
    nxs_batched_matmul job = {
        all, .step = {size, MEMBER_DEPTH * all.a.column, MEMBER_DEPTH * all.b.row}};
    job.first.c = (nxs_matrix_view){(char *)results, all.n, 1};
    for (int64_t k = 0; k < all.k; k += job.count * job.first.k) {
      job.first.k = nxs_min(MEMBER_DEPTH, all.k - k);
      job.count = nxs_min(MEMBERS, (all.k - k) / job.first.k);
      job.first.a.data = all.a.data + k * all.a.column * width;
      job.first.b.data = all.b.data + k * all.b.row * width;
      if (!in_lanes(p, job)) return true;
      add_results(totals, size, p->type, (const char *)results, job.count);
    }
    for (int64_t i = 0; i < size; i++)
      nxs_set(p->type, all.c.data, i / all.n * all.c.row + i % all.n * all.c.column, totals[i]);
  } while (nxs_iterator_next(&p->batch, p->call->extent, index));
  return true;
}

bool nxs_small_matmuls(nxs_contraction *p, int64_t scratch_bytes) {
  if (many_members(p, scratch_bytes) || long_sums(p, scratch_bytes)) return true;
  bool flips = p->size[NXS_M] < p->size[NXS_N] && p->size[NXS_N] >= MANY_ROWS;
  if (flips) nxs_contraction_flip(p);
  if (many_rows(p, scratch_bytes)) return true;
  if (flips) nxs_contraction_flip(p);
  return false;
}
