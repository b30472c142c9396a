/* What the routines of linear algebra share. Cores are row-major, so LAPACK sees one transposed. */
#ifndef NXS_MATRIX_H
#define NXS_MATRIX_H

#include "kernels/blas/lapack.h"
#include "kernels/floats.h"
#include "kernels/routine.h"

/* A triangle includes the diagonal. */
typedef enum { NXS_WHOLE, NXS_LOWER, NXS_UPPER } nxs_part;

/* Whether LAPACK takes the core's type and shape. */
bool nxs_lapack_accepts(nxs_core core);

static inline bool nxs_core_is(nxs_core core, nxs_type type, int64_t rows, int64_t columns) {
  return core.type == type && core.rows == rows && core.columns == columns;
}

static inline int64_t nxs_core_bytes(nxs_core core) {
  return core.rows * core.columns * nxs_width(core.type);
}

/* The room that `count` elements take in scratch, so that what follows them is aligned. */
static inline int64_t nxs_room(nxs_type type, int64_t count) {
  return nxs_round_up(count * nxs_width(type), NXS_ALIGNMENT);
}

/* An odd number of cache lines keeps neighbouring columns out of each other's sets. */
static inline int64_t nxs_pitch_for(nxs_type type, int64_t rows) {
  return (nxs_room(type, rows) | NXS_ALIGNMENT) / nxs_width(type);
}

/* A routine's work, given its multiply-adds in LAPACK. */
double nxs_lapack_work(nxs_type type, double multiply_adds);

bool nxs_is_finite(nxs_core core, const char *data, nxs_part part);

/* The same for a whole core, with the team's help. */
bool nxs_is_all_finite(const nxs_problem *problem, char *const *cores, int core);

/* Zeroes the rest. */
void nxs_keep_part(nxs_core core, char *data, nxs_part part);

/* `core` describes `from`, which must not overlap `to`. */
void nxs_transpose(const nxs_problem *problem, nxs_core core, char *to, const char *from);

/* Multiplies `count` elements that are `step` apart. A zero comes out positive. */
void nxs_scale(nxs_type type, char *data, int64_t count, int64_t step, c128 factor);

/* Does nothing to real elements. */
void nxs_conjugate(nxs_type type, char *data, int64_t count);

/* Fixes the free sign or phase of a unit vector by making its largest element positive, and returns
 * the factor that did so. */
c128 nxs_orient(nxs_type type, char *data, int64_t count, int64_t step);

/* Fills every result that is not an integer with NaN. */
void nxs_fail(const nxs_problem *problem, char *const *cores);

#endif
