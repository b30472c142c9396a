#include "schedule/schedule.h"

#include <string.h>

/* Pieces of a loop start on a cache line, or on the widest panel of a matmul, if they are so many
 * of those long. Tasks may be less even than the devices' shares. */
enum { PANEL = 64, EVEN_SHARE = 16, EVEN_TASK = 2 };

double nxs_step_volume(const nxs_step *step, int first) {
  double volume = 1;
  for (int i = first; i < step->rank - step->partial; i++)
    if (step->loop[i].role != NXS_FIXED) volume *= (double)step->loop[i].extent;
  return volume;
}

double nxs_reach(const nxs_step *step, const nxs_access *access, int first) {
  double volume = (double)nxs_max(1, access->places);
  for (int i = first; i < step->rank; i++)
    if (access->stride[i]) volume *= (double)step->loop[i].extent;
  return volume;
}

bool nxs_same_access_pattern(const nxs_access *a, const nxs_access *b, int rank) {
  return a->offset == b->offset && a->places == b->places && a->place_stride == b->place_stride &&
         memcmp(a->stride, b->stride, (size_t)rank * sizeof *a->stride) == 0;
}

static int64_t grain_of(int64_t length, int parts, int64_t fewest) {
  int64_t piece = length / parts;
  return piece >= fewest * PANEL ? PANEL : piece >= fewest * NXS_LINE ? NXS_LINE : 1;
}

/* Threads write no line together, if there are enough for each. */
int nxs_grain_for(const nxs_step *step, int loop, int64_t length, int cuts) {
  bool in_lines = step->access->stride[loop] == 1 && length / cuts >= NXS_LINE;
  return (int)nxs_max(in_lines ? NXS_LINE : 1, grain_of(length, cuts, EVEN_SHARE));
}

int nxs_cell_count(const nxs_step *step) {
  int cells = 1;
  for (int i = 0; i < step->rank; i++)
    cells *= step->loop[i].cuts;
  return cells;
}

bool nxs_is_undivided(const nxs_step *step) {
  for (int i = 0; i < step->rank; i++)
    if (step->loop[i].split) return false;
  return !step->partial && nxs_cell_count(step) == 1 && !step->tasks && !step->group.length;
}

static nxs_range divide(nxs_range whole, int parts, int index, int64_t grain) {
  int64_t length = whole.end - whole.start;
  int64_t each = nxs_ceil_div(length, grain) / parts, longer = nxs_ceil_div(length, grain) % parts;
  int64_t start = whole.start + (each * index + nxs_min(index, longer)) * grain;
  return (nxs_range){start, nxs_min(whole.end, start + (each + (index < longer)) * grain)};
}

bool nxs_step_box(const nxs_mesh *mesh, const nxs_step *step, int position, nxs_range *box) {
  int replica = step->repeated ? 0 : nxs_split_index(mesh, step->replicas, position);
  for (int i = step->rank - 1; i >= 0; i--) {
    const nxs_loop *loop = &step->loop[i];
    box[i] = nxs_split_range(mesh, loop->split, loop->extent, position);
    if (loop->cuts > 1) {
      box[i] = divide(box[i], loop->cuts, replica % loop->cuts, loop->grain);
      replica /= loop->cuts;
    }
    if (box[i].start >= box[i].end && loop->role == NXS_PARALLEL) return false;
  }
  return replica == 0;
}

bool nxs_task_box(const nxs_step *step, int task, nxs_range *box) {
  nxs_range *range = &box[step->task_loop];
  *range = divide(*range, step->tasks, task,
                  grain_of(range->end - range->start, step->tasks, EVEN_TASK));
  return range->start < range->end;
}

bool nxs_takes_form(const nxs_input_forms *forms, const nxs_form *form) {
  if (form->encoding == NXS_PLAIN) return true;
  if (!forms || forms->type != form->type) return false;
  if (form->encoding == NXS_QUANTIZED) return forms->quantized_columns == nxs_plain_columns(form);
  const nxs_form *packed = &forms->packed;
  return packed->encoding == NXS_PACKED && packed->transposed == form->transposed &&
         packed->depth == form->depth && packed->panel == form->panel;
}
