#include "compile/schedule.h"

#include <string.h>

/* Long pieces of a divided loop start on a cache line. */
enum { PIECE_GRAIN = 16, LONG_PIECE = 16 * PIECE_GRAIN, LONG_SLICE = 3 * PIECE_GRAIN };

double nxs_step_volume(const nxs_step *step, int first) {
  double volume = 1;
  for (int i = first; i < step->rank - step->partial; i++)
    if (step->loop[i].role != NXS_FIXED) volume *= (double)step->loop[i].extent;
  return volume;
}

bool nxs_same_walk(const nxs_access *a, const nxs_access *b, int rank) {
  return a->offset == b->offset &&
         memcmp(a->stride, b->stride, (size_t)rank * sizeof *a->stride) == 0;
}

static nxs_range divide(nxs_range whole, int parts, int index) {
  int64_t piece = nxs_ceil_div(whole.end - whole.start, parts);
  if (piece >= LONG_PIECE) piece = nxs_round_up(piece, PIECE_GRAIN);
  int64_t start = nxs_min(whole.end, whole.start + piece * index);
  return (nxs_range){start, nxs_min(whole.end, start + piece)};
}

bool nxs_step_box(const nxs_mesh *mesh, const nxs_step *step, int position, nxs_range *box) {
  int replica = step->repeated ? 0 : nxs_split_index(mesh, step->replicas, position);
  if (replica != 0 && step->divided < 0) return false;

  for (int i = 0; i < step->rank; i++) {
    const nxs_loop *loop = &step->loop[i];
    box[i] = nxs_split_range(mesh, loop->split, loop->extent, position);
    if (i == step->divided) box[i] = divide(box[i], nxs_split_parts(mesh, step->replicas), replica);
    if (box[i].start == box[i].end && loop->role == NXS_PARALLEL) return false;
  }
  return true;
}

bool nxs_slice_box(const nxs_step *step, int slice, nxs_range *box) {
  nxs_range *range = &box[step->sliced];
  int64_t piece = nxs_ceil_div(range->end - range->start, step->slices);
  if (piece >= LONG_SLICE) piece = nxs_round_up(piece, PIECE_GRAIN);
  int64_t start = nxs_min(range->end, range->start + piece * slice);
  *range = (nxs_range){start, nxs_min(range->end, start + piece)};
  return range->start < range->end;
}
