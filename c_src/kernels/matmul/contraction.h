/* A sum of products as a matmul. Each loop of the call belongs to a group, by who moves with it,
 * and a group's loops count as one index. */
#ifndef NXS_CONTRACTION_H
#define NXS_CONTRACTION_H

#include "kernels/call.h"

/* The operands are c, which is m by n, then a, which is m by k, and then b. */
enum { NXS_C, NXS_A, NXS_B };
typedef enum { NXS_M, NXS_N, NXS_K, NXS_GROUPS } nxs_group;

typedef struct {
  nxs_call *call;
  nxs_type type;
  nxs_index_iterator group[NXS_GROUPS];
  int64_t size[NXS_GROUPS];
  /* The loops that all three operands move with. */
  nxs_index_iterator batch;
} nxs_contraction;

void nxs_contraction_of(nxs_call *call, nxs_contraction *out);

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

#endif
