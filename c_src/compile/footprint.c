#include "compile/passes.h"

/* Adds `times` the storage coordinates of the element at `offset` to the ends of `box`. */
static void extend(const nxs_storage *storage, int64_t offset, int64_t times, nxs_range *box) {
  for (int d = storage->rank - 1; d > 0 && offset; d--) {
    box[d].end += offset % storage->shape[d] * times;
    offset /= storage->shape[d];
  }
  box[0].end += offset * times;
}

static int64_t furthest_place(const nxs_access *access) {
  return (int64_t)access->place_stride * (access->places - 1);
}

/* A box around all the iterations that the device may run. Returns false if there are none. */
static bool find_iterations(const nxs_mesh *mesh, const nxs_step *step, int position,
                            nxs_range *box) {
  bool found = nxs_step_box(mesh, step, position, box);
  nxs_range owners = nxs_neighbours(mesh, position), cell[NXS_MAX_LOOPS];
  for (int64_t owner = owners.start; step->tasks && owner < owners.end; owner++) {
    if (!nxs_step_box(mesh, step, (int)owner, cell)) continue;
    for (int i = 0; i < step->rank; i++)
      box[i] = found ? nxs_hull(box[i], cell[i]) : cell[i];
    found = true;
  }
  return found;
}

bool nxs_footprint(const nxs_schedule *schedule, const nxs_step *step, const nxs_access *access,
                   int position, nxs_range *footprint) {
  const nxs_storage *storage = nxs_accessed(schedule, access);
  for (int d = 0; d < storage->rank; d++)
    footprint[d] = (nxs_range){0, 0};
  nxs_range box[NXS_MAX_LOOPS];
  if (!find_iterations(&schedule->mesh, step, position, box)) return true;

  if (step->kind == &nxs_call_step) {
    for (int d = 0; d < storage->rank; d++)
      footprint[d].end = storage->shape[d];
    return true;
  }

  /* When a reduction is empty, its result is still written. */
  bool is_reduced = access == step->access;
  int64_t lowest = access->offset + nxs_min(0, furthest_place(access));
  double touched = 1;
  for (int i = 0; i < step->rank; i++) {
    int64_t stride = access->stride[i], length = box[i].end - box[i].start;
    if (length == 0 && (!is_reduced || stride)) return true;
    lowest += stride * (stride < 0 ? box[i].end - 1 : box[i].start);
    if (stride) touched *= (double)length;
  }

  extend(storage, lowest, 1, footprint);
  for (int d = 0; d < storage->rank; d++)
    footprint[d].start = footprint[d].end;
  for (int i = 0; i < step->rank; i++)
    extend(storage, nxs_abs(access->stride[i]), box[i].end - box[i].start - 1, footprint);
  extend(storage, nxs_abs(access->place_stride), access->places - 1, footprint);

  /* A dimension that overflows wraps round, so all of it counts, and it carries into the next. */
  double volume = 1;
  for (int d = storage->rank - 1; d >= 0; d--) {
    int64_t size = storage->shape[d], carry = footprint[d].end / size;
    if (carry && d > 0) {
      footprint[d - 1].end += carry;
      footprint[d].start = 0;
    }
    footprint[d].end = carry ? size : footprint[d].end + 1;
    volume *= (double)(footprint[d].end - footprint[d].start);
  }
  return !step->tasks && !step->kind->skips_elements && touched == volume;
}

bool nxs_devices_meet(const nxs_range *a, const nxs_range *b, int devices, int rank) {
  for (int64_t i = 0; i < devices; i++)
    for (int64_t j = 0; j < devices; j++)
      if (i != j && nxs_boxes_meet(a + i * rank, b + j * rank, rank)) return true;
  return false;
}

bool nxs_stays_in_row(const nxs_schedule *schedule, const nxs_step *step, const nxs_access *access,
                      int rank) {
  int64_t slab = nxs_accessed(schedule, access)->elements;
  for (int i = 0; i < rank; i++) {
    if (slab % step->loop[i].extent != 0) return false;
    slab /= step->loop[i].extent;
    if (access->stride[i] != slab) return false;
  }
  int64_t lowest = access->offset, highest = access->offset;
  *(access->place_stride < 0 ? &lowest : &highest) += furthest_place(access);
  for (int i = rank; i < step->rank; i++)
    *(access->stride[i] < 0 ? &lowest : &highest) += access->stride[i] * (step->loop[i].extent - 1);
  return lowest >= 0 && highest < slab;
}
