/* A loop's code finds its frame in RDI, its constants in RSI, and its column in RAX. RDX
 * is the spare register. */
#ifndef NXS_FRAME_H
#define NXS_FRAME_H

#include <stddef.h>

#include "jit/x86/encoder.h"
#include "kernels/loop/code.h"

#define NXS_IN_FRAME(field) ((nxs_memory_at){RDI, (int32_t)offsetof(nxs_frame, field), 0})

static inline nxs_memory_at nxs_field_at(nxs_memory_at array, int index, size_t size) {
  return (nxs_memory_at){array.base, array.offset + index * (int32_t)size, 0};
}

static inline nxs_memory_at nxs_operand_cursor(int64_t operand) {
  return nxs_field_at(NXS_IN_FRAME(operand), (int)operand, sizeof(nxs_cursor));
}

#endif
