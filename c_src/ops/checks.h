/* What the ops' typing rules build on. Shardings are checked with the shapes: only a collective may
 * need what another device holds. The parser has bounded every number, so sums of a few cannot
 * overflow. */
#ifndef NXS_CHECKS_H
#define NXS_CHECKS_H

#include "program/program.h"

#define NXS_REQUIRE(condition, fault)                                                              \
  do {                                                                                             \
    if (!(condition)) return (fault);                                                              \
  } while (0)

#define NXS_BAD_ARITY "wrong number of operands or attributes"
#define NXS_BAD_TYPES "the types do not fit"
#define NXS_BAD_SHAPES "the shapes or shardings do not fit"
#define NXS_BAD_AXES "an axis is out of range or repeated"
#define NXS_BAD_PARTIAL "the result must be partial over the axes that split its sums"

static inline bool nxs_has(const nxs_op *op, int operands, int attributes) {
  return op->operands.count == operands && op->attributes.count == attributes;
}

static inline bool nxs_same_dimension(const nxs_value *a, int i, const nxs_value *b, int j) {
  return a->shape[i] == b->shape[j] && a->split[i] == b->split[j];
}

bool nxs_same_dimensions(const nxs_value *a, const nxs_value *b);

nxs_axes nxs_axes_of(const nxs_value *value);

/* Reads the attributes as distinct dimensions below `rank`. */
bool nxs_dimension_set(const nxs_op *op, int rank, uint64_t *set);

/* An op with several results writes them to its first operands: variables that start out empty. */
const char *nxs_check_destinations(const nxs_op *op, int64_t count);

#endif
