#include "ops/ops.h"

#define ENTRY(constant, name) &nxs_##name##_op,
const nxs_op_kind *const nxs_op_kinds[NXS_OPCODE_COUNT] = {NXS_OPCODES(ENTRY)};
