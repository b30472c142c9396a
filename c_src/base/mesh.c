#include "base/mesh.h"

static int minor_axis(nxs_split split) {
  return (int)(split & 15) - 1;
}

static int coordinate(const nxs_mesh *mesh, int axis, int position) {
  for (int later = mesh->rank - 1; later > axis; later--)
    position /= mesh->size[later];
  return position % mesh->size[axis];
}

nxs_axes nxs_split_axes(nxs_split split) {
  nxs_axes axes = 0;
  for (; split; split >>= 4)
    axes |= (1U << (split & 15)) >> 1;
  return axes;
}

nxs_split nxs_split_rest(const nxs_mesh *mesh, nxs_axes taken) {
  nxs_split rest = 0;
  for (int axis = 0; axis < mesh->rank; axis++)
    if (!(taken >> axis & 1) && mesh->size[axis] > 1) rest = nxs_split_append(rest, axis);
  return rest;
}

int nxs_split_parts(const nxs_mesh *mesh, nxs_split split) {
  int parts = 1;
  for (; split; split >>= 4)
    parts *= mesh->size[minor_axis(split)];
  return parts;
}

int nxs_split_index(const nxs_mesh *mesh, nxs_split split, int position) {
  int index = 0;
  for (int weight = 1; split; split >>= 4) {
    index += weight * coordinate(mesh, minor_axis(split), position);
    weight *= mesh->size[minor_axis(split)];
  }
  return index;
}

nxs_range nxs_split_range(const nxs_mesh *mesh, nxs_split split, int64_t extent, int position) {
  if (!split) return (nxs_range){0, extent};
  int64_t piece = nxs_ceil_div(extent, nxs_split_parts(mesh, split));
  int64_t start = nxs_min(extent, piece * nxs_split_index(mesh, split, position));
  return (nxs_range){start, nxs_min(extent, start + piece)};
}
