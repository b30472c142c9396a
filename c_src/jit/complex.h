/* Complex numbers as pairs of real vectors. */
#ifndef NXS_JIT_COMPLEX_H
#define NXS_JIT_COMPLEX_H

#include "base/functions.h"
#include "jit/conversions.h"

/* A value in up to three forms, each NXS_NO_VALUE until something asks for it. */
typedef struct {
  nxs_type type;
  /* As it lies in memory: a c64 in each wide lane, or c128s in two vectors. */
  int stored[2];
  /* The real and imaginary parts, and the same as f64s. */
  int part[2], widened[2];
} nxs_pair;

/* `move` is the load, broadcast or store of a real element. */
nxs_pair nxs_read_pair(nxs_body *b, nxs_vector_op move, nxs_type type);
void nxs_write_pair(nxs_body *b, nxs_vector_op move, nxs_pair *z);

nxs_pair nxs_pair_from_real(nxs_body *b, nxs_lanes x, nxs_type from, nxs_type to);
nxs_lanes nxs_real_from_pair(nxs_body *b, nxs_pair *z, nxs_type to);
nxs_pair nxs_select_pair(nxs_body *b, nxs_lanes predicate, nxs_pair *yes, nxs_pair *no);

/* `y` is `x` for a function of one. Marks the body unsupported if it has no code for it. */
nxs_pair nxs_apply_to_pairs(nxs_body *b, const nxs_isa *isa, nxs_function function, nxs_pair *x,
                            nxs_pair *y, nxs_type to);

#endif
