/* A sum of products as a matmul. Each loop of the call belongs to a group, by who moves with it,
 * and a group's loops count as one index. */
#ifndef NXS_CONTRACTION_H
#define NXS_CONTRACTION_H

#include "base/caches.h"
#include "kernels/call.h"

/* The operands are c, which is m by n, then a, which is m by k, and then b. */
enum { NXS_C, NXS_A, NXS_B };
typedef enum { NXS_M, NXS_N, NXS_K, NXS_GROUPS } nxs_group;

/* What the compiler has settled about a matmul. */
typedef struct {
  /* The operand that may come in another form, or 0. It is one matrix, which is `transposed` if its
   * rows go along the sums. */
  int weights;
  bool transposed;
  /* Whether it must add in the order of the microkernels, as it does with packed weights. */
  bool ordered;
  /* Whether both operands are exact as bf16, or as s16 if they are integers. */
  bool halves;
  /* Whether it may call BLAS, which only a device's thread can. */
  bool may_use_blas;
  /* The most that a packed block of b may take. */
  int block_bytes;
} nxs_matmul_plan;

/* Enough for the matmul on our own microkernels. */
static inline int64_t nxs_gemm_scratch(const nxs_matmul_plan *plan) {
  return nxs_max(NXS_USUAL_CACHE_BYTES / 2, plan->block_bytes) + (128 << 10);
}

typedef struct {
  nxs_call *call;
  const nxs_matmul_plan *plan;
  nxs_type type;
  nxs_index_iterator group[NXS_GROUPS];
  int64_t size[NXS_GROUPS];
  /* The loops that all three operands move with. */
  nxs_index_iterator batch;
} nxs_contraction;

/* Makes the weights, if there are any, b. */
void nxs_contraction_of(nxs_call *call, const nxs_matmul_plan *plan, nxs_contraction *out);

/* Makes it the matmul of the transposes, in the other order. */
void nxs_contraction_flip(nxs_contraction *p);

/* Moves the group's outermost loop to the batch. */
void nxs_contraction_batch_outer(nxs_contraction *p, nxs_group group);

/* The stride of the group's innermost loop. */
int64_t nxs_inner_stride(const nxs_contraction *p, int operand, nxs_group group);

/* Whether the operand steps through the group's loops with one stride. */
bool nxs_is_linear(const nxs_contraction *p, int operand, nxs_group group);

/* Whether that stride is 1, as far as it matters. */
bool nxs_is_dense(const nxs_contraction *p, int operand, nxs_group group);

/* Lists the operand's offset for `count` of the group's indices. */
void nxs_list_offsets(const nxs_contraction *p, int operand, nxs_group group, int64_t start,
                      int64_t count, int64_t *offsets);

/* The same, with their runs. */
void nxs_list_columns(const nxs_contraction *p, int operand, nxs_group group, int64_t start,
                      int64_t count, nxs_columns *columns);

/* Fills in the runs, given the count and the offsets. */
void nxs_find_runs(nxs_columns *columns);

/* The size of as few equal pieces as hold `total`, if none may be larger than `most`. */
static inline int64_t nxs_even_piece(int64_t total, int64_t most, int64_t grain) {
  return nxs_round_up(nxs_ceil_div(total, nxs_ceil_div(total, most)), grain);
}

static inline const nxs_reader *nxs_reader_of(const nxs_contraction *p, int operand) {
  return nxs_reader_for(p->call->isa->readers, p->call->operand[operand].type, p->type);
}

static inline const nxs_microkernels *nxs_microkernels_of(const nxs_contraction *p) {
  return &p->call->isa->gemm->by[p->type];
}

/* Sums are added up in pieces of this depth, at which a microkernel's rows of a stay in the
 * first-level cache. */
static inline int64_t nxs_piece_depth(const nxs_contraction *p) {
  return nxs_even_piece(p->size[NXS_K], 4 * NXS_MAX_PACKED_ROWS / nxs_width(p->type), 4);
}

#endif
