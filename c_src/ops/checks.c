#include "ops/checks.h"

bool nxs_same_dimensions(const nxs_value *a, const nxs_value *b) {
  if (a->rank != b->rank) return false;
  for (int d = 0; d < a->rank; d++)
    if (!nxs_same_dimension(a, d, b, d)) return false;
  return true;
}

nxs_axes nxs_axes_of(const nxs_value *value) {
  nxs_axes axes = 0;
  for (int d = 0; d < value->rank; d++)
    axes |= nxs_split_axes(value->split[d]);
  return axes;
}

bool nxs_dimension_set(const nxs_op *op, int rank, uint64_t *set) {
  *set = 0;
  for (int i = 0; i < op->attributes.count; i++) {
    int64_t d = op->attributes.at[i];
    if (d < 0 || d >= rank || (*set >> d & 1)) return false;
    *set |= UINT64_C(1) << d;
  }
  return true;
}

const char *nxs_check_destinations(const nxs_op *op, int64_t count) {
  for (int i = 0; i < count; i++) {
    const nxs_op *definition = op->operands.at[i]->definition;
    NXS_REQUIRE(definition->opcode == NXS_OP_VARIABLE && definition->operands.count == 0,
                "a result must go to a variable without an initial value");
    for (int other = i + 1; other < op->operands.count; other++)
      NXS_REQUIRE(op->operands.at[other] != op->operands.at[i],
                  "a result's variable is used twice");
  }
  return NULL;
}
