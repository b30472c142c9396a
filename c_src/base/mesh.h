/* The shape of a mesh, and which part of a split dimension each of its positions takes.
 * Positions count from 0 in row-major order; the runtime maps them to device ids. */
#ifndef NXS_MESH_H
#define NXS_MESH_H

#include <stdbool.h>
#include <stdint.h>

#include "base/limits.h"

typedef struct {
  int rank;
  int size[NXS_MAX_MESH_RANK];
  int devices;
} nxs_mesh;

/* A list of distinct mesh axes. Each takes four bits that hold the axis plus one, and the minor
 * axis is in the lowest bits. Zero splits nothing. */
typedef uint32_t nxs_split;

/* A set of mesh axes, one bit each. */
typedef unsigned nxs_axes;

typedef struct {
  int64_t start, end;
} nxs_range;

static inline nxs_split nxs_split_append(nxs_split split, int axis) {
  return split << 4 | (nxs_split)(axis + 1);
}

nxs_axes nxs_split_axes(nxs_split split);

/* The split over every axis of `mesh` that is not in `taken`. */
nxs_split nxs_split_rest(const nxs_mesh *mesh, nxs_axes taken);

int nxs_split_parts(const nxs_mesh *mesh, nxs_split split);

int nxs_split_index(const nxs_mesh *mesh, nxs_split split, int position);

/* Pieces are `ceil(extent / parts)` long, so the last ones may be short or empty. */
nxs_range nxs_split_range(const nxs_mesh *mesh, nxs_split split, int64_t extent, int position);

#endif
