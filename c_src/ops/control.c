/* Loops, branches, calls to the host, and the return. */
#include "ops/ops.h"

static const char *check_bare(const nxs_op *op) {
  return nxs_has(op, 0, 0) ? NULL : NXS_BAD_ARITY;
}

/* With an element for each device, the devices may go different ways. */
static const char *check_predicate(const nxs_op *op) {
  NXS_REQUIRE(nxs_has(op, 1, 0), NXS_BAD_ARITY);
  const nxs_mesh *mesh = &op->program->mesh;
  const nxs_value *predicate = op->operands.at[0];
  const char *fault = "the predicate must be a u8 scalar, or have an element on each device";
  NXS_REQUIRE(predicate->type == NXS_U8, fault);
  NXS_REQUIRE(predicate->rank == 0 || predicate->elements == mesh->devices, fault);
  for (int d = 0; d < predicate->rank; d++)
    NXS_REQUIRE(predicate->shape[d] == nxs_split_parts(mesh, predicate->split[d]), fault);
  return NULL;
}

static void control_step(nxs_lowering *l, const nxs_step_kind *kind) {
  if (l->op->operands.count) {
    nxs_view predicate = nxs_in_memory(l, l->op->operands.at[0]);
    nxs_elementwise_step(l, &nxs_test_step, NXS_COPY, l->op->operands.at[0], 1, &predicate);
  }
  nxs_begin_step(l, kind, NXS_COPY, 0, NULL);
}

#define CONTROL(name, check, step)                                                                 \
  static void lower_##name(nxs_lowering *l) {                                                      \
    control_step(l, &(step));                                                                      \
  }                                                                                                \
  const nxs_op_kind nxs_##name##_op = {#name, check, lower_##name, .has_result = false}

CONTROL(loop, check_bare, nxs_loop_step);
CONTROL(break_unless, check_predicate, nxs_break_step);
CONTROL(if, check_predicate, nxs_if_step);
CONTROL(else, check_bare, nxs_else_step);
CONTROL(end, check_bare, nxs_end_step);

static const char *check_call(const nxs_op *op) {
  NXS_REQUIRE(op->attributes.count == 2, NXS_BAD_ARITY);
  int64_t results = op->attributes.at[1];
  NXS_REQUIRE(results >= 0 && results <= op->operands.count, NXS_BAD_ARITY);
  return nxs_check_destinations(op, results);
}

static int64_t results_of_call(const nxs_op *op) {
  return op->attributes.at[1];
}

static void lower_call(nxs_lowering *l) {
  int count = l->op->operands.count;
  nxs_view *views = NXS_NEW(l->heap, nxs_view, count);
  if (!views) {
    l->status = NXS_NO_MEMORY;
    return;
  }
  for (int i = 0; i < count; i++)
    views[i] = nxs_whole_storage(l, l->op->operands.at[i]);

  nxs_begin_step(l, &nxs_call_step, NXS_COPY, count, views);
  if (!l->step) return;
  l->schedule->call_width = (int)nxs_max(l->schedule->call_width, count);
  l->step->callee = l->op->attributes.at[0];
  for (int i = 0; i < count; i++)
    l->step->access[i].writes = i < l->op->attributes.at[1];
}

const nxs_op_kind nxs_call_op = {"call", check_call, lower_call,
                                 .written_operands = results_of_call};

static const char *check_return(const nxs_op *op) {
  return op->attributes.count == 0 ? NULL : NXS_BAD_ARITY;
}

/* A copy of whole rows may go in the order of its source, and so fuse with the loop that makes
 * that. */
static void follow_source(nxs_step *copy) {
  const int64_t *source = copy->access[1].stride;
  if (copy->rank < 3 || source[copy->rank - 1] != 1) return;
  for (int i = 1; i < copy->rank - 1; i++)
    for (int j = i; j > 0 && source[j - 1] > 0 && source[j - 1] < source[j]; j--) {
      nxs_loop outer = copy->loop[j - 1];
      copy->loop[j - 1] = copy->loop[j];
      copy->loop[j] = outer;
      for (nxs_access *access = copy->access; access < copy->access + 2; access++) {
        int64_t stride = access->stride[j - 1];
        access->stride[j - 1] = access->stride[j];
        access->stride[j] = stride;
      }
    }
}

static void lower_result(nxs_lowering *l, const nxs_value *value) {
  l->step = NULL;
  int storage = nxs_whole_storage(l, value).storage;
  if (l->step) follow_source(l->step);
  if (l->schedule->storages.at[storage].space == NXS_SHARED) nxs_add_buffer(l, storage, NXS_OUTPUT);
  int *result = NXS_APPEND(l->heap, l->schedule->results);
  if (!result) l->status = NXS_NO_MEMORY;
  if (result) *result = (int)l->schedule->storages.at[storage].place;
}

static void lower_return(nxs_lowering *l) {
  for (int i = 0; i < l->op->operands.count; i++)
    lower_result(l, l->op->operands.at[i]);
}

const nxs_op_kind nxs_return_op = {"return", check_return, lower_return, .has_result = false};
