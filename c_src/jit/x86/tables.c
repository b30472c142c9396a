#include "jit/x86/tables.h"

#include "jit/x86/frame.h"

/* Into RDX, which may also be where `at` starts. */
static void load_index(nxs_assembly *a, int operand, nxs_memory_at at) {
  int width = a->width[operand];
  nxs_x86_integer(a, width == 8 ? MOV_FROM : width == 4 ? WIDEN_S32 : WIDEN_U8, RDX, at);
}

static nxs_memory_at current_index(nxs_assembly *a, int operand) {
  if (a->row[operand] == RDX) nxs_x86_integer(a, MOV_FROM, RDX, nxs_operand_cursor(operand));
  return (nxs_memory_at){.base = a->row[operand]};
}

static void clamp(nxs_assembly *a, int32_t places) {
  nxs_x86_immediate(a, CMP_IMMEDIATE, RDX, places);
  int within = nxs_x86_jump(a, IF_BELOW, 0);
  NXS_X86_BYTES(a, 0x48, 0xC1, 0xFA, 63, 0x48, 0xF7, 0xD2); /* sar rdx, 63; not rdx */
  nxs_x86_immediate(a, AND_IMMEDIATE, RDX, places - 1);
  nxs_x86_land(a, within);
}

static void point_to_row(nxs_assembly *a, nxs_register to, const nxs_step *step, int table) {
  nxs_x86_multiply(a, to, RDX, step->access[table].place_stride * a->width[table]);
  nxs_x86_integer(a, ADD_FROM, to, nxs_operand_cursor(table));
}

void nxs_find_rows(nxs_assembly *a, const nxs_step *step) {
  for (int i = 0; i < step->access_count; i++) {
    if (!a->code->lookups[i].finds_rows) continue;
    load_index(a, i + 1, current_index(a, i + 1));
    clamp(a, step->access[i].places);
    point_to_row(a, a->row[i], step, i);
    if (a->row[i] == RDX) nxs_x86_integer(a, MOV_TO, RDX, NXS_FOUND(i, row));
  }
}

/* No address can make a prefetch fail, so these indices are not clamped. */
void nxs_fetch_rows(nxs_assembly *a, const nxs_step *step, int vectors) {
  for (int i = 0; i < step->access_count; i++) {
    if (!a->code->lookups[i].end) continue;
    int index = i + 1, width = a->width[i], bytes = vectors * a->lanes * width;
    nxs_x86_integer(a, ADDRESS_OF, RDX, current_index(a, index));
    nxs_x86_integer(a, ADD_FROM, RDX, NXS_FOUND(i, lead));
    load_index(a, index, (nxs_memory_at){.base = RDX});
    point_to_row(a, RDX, step, i);
    for (int line = 0; line < bytes; line += NXS_ALIGNMENT)
      nxs_x86_prefetch(a, (nxs_memory_at){RDX, line, width});
    /* A table need not start on a cache line. */
    nxs_x86_prefetch(a, (nxs_memory_at){RDX, bytes - 1, width});
  }
}
