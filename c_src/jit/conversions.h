/* The forms that a value takes in vector operations, and the ways between types. */
#ifndef NXS_CONVERSIONS_H
#define NXS_CONVERSIONS_H

#include "base/types.h"
#include "jit/ir.h"

/* An instruction's lanes, and the other forms that it is known in, or NXS_NO_VALUE. Of these forms,
 * only those that are used become code. */
typedef struct {
  int lanes;
  /* For a truth value: all ones where it holds, or if `inverted` where it does not. */
  int mask;
  bool inverted, has_wide_mask;
  /* A bf16 as an f32, and a narrow type as it lies in memory. */
  int widened, packed;
} nxs_lanes;

static inline nxs_lanes nxs_plain(int lanes) {
  return (nxs_lanes){lanes, NXS_NO_VALUE, false, false, NXS_NO_VALUE, NXS_NO_VALUE};
}

/* Makes the next operations work on lanes that suit `type`. */
static inline void nxs_work_on(nxs_body *b, nxs_type type) {
  b->wide = nxs_width(type) == 8;
}

/* The mask has the lanes that are being worked on. */
nxs_lanes nxs_truth(nxs_body *b, int mask, bool inverted);

int nxs_select(nxs_body *b, nxs_lanes predicate, int yes, int no, nxs_type type);

/* From elements as they lie in memory, and back. */
nxs_lanes nxs_unpack(nxs_body *b, int packed, nxs_type type);
int nxs_pack(nxs_body *b, nxs_lanes x, nxs_type type);

/* Cuts lanes to the bits of `type`. */
int nxs_wrap(nxs_body *b, int x, nxs_type type);

/* Between any real types but those of f8. */
nxs_lanes nxs_convert(nxs_body *b, nxs_lanes x, nxs_type from, nxs_type to);

#endif
