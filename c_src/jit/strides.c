#include "jit/strides.h"

static bool plan_with(int stride, int lanes, int words, int apart, nxs_blend *out) {
  int loads = (int)nxs_abs(stride), lowest = stride < 0 ? stride * (lanes - 1) : 0;
  unsigned taken = 0;
  *out = (nxs_blend){0};
  for (int i = 0; i < lanes; i++) {
    int place = i * stride - lowest, load = (int)nxs_min(place / apart, loads - 1);
    out->start[load] = (int16_t)(lowest + load * apart);
    for (int word = 0; word < words; word++) {
      int from = (place - load * apart) * words + word;
      if (taken >> from & 1) return false;
      taken |= 1U << from;
      out->words[load] |= (uint16_t)(1U << from);
      out->order[i * words + word] = (uint32_t)from;
    }
  }
  return true;
}

/* Loads that overlap by a lane end with the last element. Whole vectors reach past it, which only
 * the masked loads of the widest ones may. */
bool nxs_plan_blend(int64_t stride, int width, int lanes, int vector_bytes, nxs_blend *out) {
  int words = width / 4;
  if ((width != 4 && width != 8) || stride == 0 || stride == 1 ||
      nxs_abs(stride) > nxs_min(NXS_LONGEST_STRIDE, lanes))
    return false;
  return plan_with((int)stride, lanes, words, lanes - 1, out) ||
         (vector_bytes == NXS_WIDEST_VECTOR && plan_with((int)stride, lanes, words, lanes, out));
}

void nxs_choose_strides(const nxs_schedule *schedule, const nxs_step *step, nxs_code *code) {
  int column = nxs_column_loop(step), vector_bytes = schedule->isa->code_vector_bytes;
  if (step->loop[column].extent < NXS_SHORTEST_ROW) return;
  for (int i = 0; i < step->access_count; i++) {
    const nxs_access *access = &step->access[i];
    const nxs_storage *storage = nxs_accessed(schedule, access);
    if (!access->writes && !access->places && storage->space != NXS_COUNTER &&
        nxs_plan_blend(access->stride[column], nxs_width(storage->type), code->lanes, vector_bytes,
                       &(nxs_blend){0}))
      code->strides[i] = (int)access->stride[column];
  }
}
