/* The QR iteration's work near the diagonal of a Hessenberg matrix, compiled for each instruction
 * set. Each pair of shifts makes a bulge at the top, which reflectors of three rows chase down. */
#ifndef NXS_BULGES_H
#define NXS_BULGES_H

#include "base/mesh.h"
#include "base/types.h"
#include "kernels/elements.h"

/* The steps by which a bulge follows the one before. */
enum { NXS_BULGE_SPACING = 3 };

/* Matrices are column-major. */
typedef struct {
  char *h;
  int64_t pitch;
  /* The rows and columns of an unreduced block. */
  nxs_range active;
  /* Two for each bulge. In a real matrix they are real or conjugate. */
  const c128 *shifts;
  int64_t bulges;
  /* The first bulge starts in step 0. */
  nxs_range steps;
} nxs_chain;

/* The rows and columns that the steps mix. */
static inline nxs_range nxs_chain_window(const nxs_chain *c) {
  int64_t last_bulge = c->steps.start - NXS_BULGE_SPACING * (c->bulges - 1);
  return (nxs_range){c->active.start + nxs_max(0, last_bulge),
                     nxs_min(c->active.end, c->active.start + c->steps.end + 2)};
}

/* Takes the steps within that window only, and multiplies the dense identity U by their
 * reflectors. */
typedef void nxs_chase_fn(const nxs_chain *chain, char *u);

typedef struct nxs_bulge_kernels {
  nxs_chase_fn *chase[NXS_COMPUTE_TYPES];
} nxs_bulge_kernels;

#endif
