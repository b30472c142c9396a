/* Writes a body's instructions for a few vectors side by side. They find the frame in RDI, the
 * constants in RSI, and their place in the row in RAX. RDX is theirs. */
#ifndef NXS_REGISTERS_H
#define NXS_REGISTERS_H

#include <stddef.h>

#include "jit/ir.h"

/* A row's reduction so far, and the lanes that have met a NaN. */
enum { NXS_TOTAL_REGISTER = 15, NXS_NAN_REGISTER = 14 };

typedef struct {
  int vectors;
  /* Whether only the lanes of the frame's mask exist. */
  bool masked;
  /* NULL, or the step's accesses, some of which write past the cache. */
  const nxs_access *streaming;
  /* By operand, the register that points to its row. With RDX, that is in the frame. */
  const nxs_register *row;
} nxs_round;

#define NXS_IN_FRAME(field) ((nxs_memory_at){RDI, (int32_t)offsetof(nxs_frame, field), false})

static inline nxs_memory_at nxs_field_at(nxs_memory_at array, int index, size_t size) {
  return (nxs_memory_at){array.base, array.offset + index * (int32_t)size, false};
}

static inline nxs_memory_at nxs_operand_cursor(int64_t operand) {
  return nxs_field_at(NXS_IN_FRAME(operand), (int)operand, sizeof(nxs_cursor));
}

/* Constants are stored in the order of the body. */
nxs_memory_at nxs_constant_at(const nxs_body *body, int value);

/* Returns false if the body needs more room than the registers and the frame have. */
bool nxs_write_round(nxs_assembly *a, const nxs_body *body, nxs_round round);

#endif
