/* What the lowering of every op builds on: values as strided views, and steps made loop by loop. */
#ifndef NXS_LOWERING_H
#define NXS_LOWERING_H

#include "program/program.h"
#include "schedule/step_kinds.h"

typedef struct {
  int storage;
  int64_t offset;
  int64_t stride[NXS_MAX_RANK];
  /* From one part of a partial value to the next. */
  int64_t part_stride;
} nxs_view;

/* A failure sets `status` and lets the op's lowering go on harmlessly, so that it need not check.
 */
typedef struct nxs_lowering {
  nxs_schedule *schedule;
  nxs_heap *heap;
  nxs_error *error;
  nxs_status status;
  const nxs_op *op;
  /* By value: its view, whether anything but a reduction over devices uses it, and whether a map
   * has read it. */
  nxs_view *views;
  bool *used_apart, *mapped;
  /* The reductions so far, and by the value of a map how many came before it was last computed. */
  int reductions, *computed_after;
  /* The line of the last op that may have assigned to a variable, or have started a loop. */
  int last_effect;
  /* Whether devices may go their own ways somewhere, and so cannot share their work. */
  bool may_diverge;
  /* The step being made, or NULL after a failure. */
  nxs_step *step;
} nxs_lowering;

/* A view's strides past its rank are 0, which is how a scalar operand is repeated. */
static inline nxs_view nxs_operand_view(const nxs_lowering *l, int operand) {
  return l->views[l->op->operands.at[operand]->id];
}

static inline nxs_view nxs_set_result(const nxs_lowering *l, nxs_view view) {
  return l->views[l->op->result->id] = view;
}

/* What a `view` op makes of `source`, which has its operand's shape. */
nxs_view nxs_viewed(const nxs_op *op, nxs_view source);

/* Gives the op's result a storage of its own. */
nxs_view nxs_new_result(nxs_lowering *l);

/* Makes a storage one of the run's buffers. */
void nxs_add_buffer(nxs_lowering *l, int storage, nxs_memory_space space);

/* Returns the position of `wanted` among `count` attributes from `first` on, or -1. */
int nxs_find_attribute(const nxs_op *op, int first, int count, int64_t wanted);

/* Makes a storage for `value`, and returns the view of all of it, or of its first part. */
nxs_view nxs_new_storage(nxs_lowering *l, const nxs_value *value, nxs_memory_space space);

/* Starts a step with an access for each view. The first is written. */
void nxs_begin_step(nxs_lowering *l, const nxs_step_kind *kind, nxs_function function, int count,
                    const nxs_view *views);

/* Adds an inner loop with a stride for each access, unless it would have no effect. */
void nxs_add_loop(nxs_lowering *l, int64_t extent, nxs_split split, nxs_role role,
                  const int64_t *strides);

/* Adds a last loop that picks each device's own part of the partial operands and result. */
void nxs_add_part_loop(nxs_lowering *l, nxs_split partial, const nxs_view *views);

/* The same for a reduction. The axes that split the reduced loops split this one too. */
void nxs_add_result_part_loop(nxs_lowering *l, const nxs_view *views);

/* Makes a step over the dimensions of `domain`, which all the views share. */
void nxs_elementwise_step(nxs_lowering *l, const nxs_step_kind *kind, nxs_function function,
                          const nxs_value *domain, int count, const nxs_view *views);

void nxs_copy_into(nxs_lowering *l, nxs_view target, const nxs_value *domain, nxs_view source);

/* Copies `value` into a new storage, in a step that may be fused or elided. */
nxs_view nxs_dense_copy(nxs_lowering *l, const nxs_value *value);

/* The view of `value`, for kernels that cannot read a counter. */
nxs_view nxs_in_memory(nxs_lowering *l, const nxs_value *value);

/* Like nxs_in_memory, and dense in the dimensions from `first` on. */
nxs_view nxs_dense_from(nxs_lowering *l, const nxs_value *value, int first);

/* The view of a storage that holds just `value`, in order, and is not a constant. */
nxs_view nxs_whole_storage(nxs_lowering *l, const nxs_value *value);

#endif
