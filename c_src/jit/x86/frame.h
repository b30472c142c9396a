/* A loop's code finds its frame in RDI, its constants in RSI, and its column in RAX. RDX
 * is the spare register. */
#ifndef NXS_FRAME_H
#define NXS_FRAME_H

#include <stddef.h>

#include "jit/x86/encoder.h"
#include "kernels/loop/code.h"

#define NXS_IN_FRAME(field) ((nxs_memory_at){RDI, (int32_t)offsetof(nxs_frame, field), 0})
#define NXS_FOUND(operand, field)                                                                  \
  nxs_field_at(NXS_IN_FRAME(found[0].field), (int)(operand), sizeof((nxs_frame *)0)->found[0])

static inline nxs_memory_at nxs_field_at(nxs_memory_at array, int index, size_t size) {
  return (nxs_memory_at){array.base, array.offset + index * (int32_t)size, 0};
}

static inline nxs_memory_at nxs_operand_cursor(int64_t operand) {
  return nxs_field_at(NXS_IN_FRAME(operand), (int)operand, sizeof(nxs_cursor));
}

/* Where the frame points to an operand's current row. */
static inline nxs_memory_at nxs_row_in_frame(const nxs_code *code, int64_t operand) {
  return code->lookups[operand].finds_rows ? NXS_FOUND(operand, row) : nxs_operand_cursor(operand);
}

#endif
