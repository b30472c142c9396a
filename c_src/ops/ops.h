/* Each op's file holds all that is particular to it: its typing rule, its lowering and, if it has a
 * kernel of its own, its kind of step. */
#ifndef NXS_OPS_H
#define NXS_OPS_H

#include "ops/checks.h"
#include "ops/lowering.h"

#define NXS_DECLARE_OP(constant, name) extern const nxs_op_kind nxs_##name##_op;
NXS_OPCODES(NXS_DECLARE_OP)

extern const nxs_op_kind *const nxs_op_kinds[NXS_OPCODE_COUNT];

#endif
