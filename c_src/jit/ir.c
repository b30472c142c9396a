#include "jit/ir.h"

#include <string.h>

int nxs_body_add(nxs_body *b, nxs_vector_op op) {
  b->unsupported |= b->count == NXS_MAX_BODY;
  if (b->count == NXS_MAX_BODY) return 0;
  b->op[b->count] = op;
  return b->count++;
}

int nxs_bits(nxs_body *b, uint64_t bits) {
  int64_t number = b->wide ? (int64_t)bits : (uint32_t)bits;
  for (int i = 0; i < b->count; i++)
    if (b->op[i].opcode == NXS_V_CONSTANT && b->op[i].number == number && b->op[i].wide == b->wide)
      return i;
  return nxs_body_add(b, (nxs_vector_op){.opcode = NXS_V_CONSTANT,
                                         .number = number,
                                         .argument = {NXS_NO_VALUE, NXS_NO_VALUE, NXS_NO_VALUE},
                                         .uniform = true,
                                         .wide = b->wide});
}

int nxs_float(nxs_body *b, double number) {
  uint64_t bits;
  uint32_t short_bits;
  memcpy(&bits, &number, sizeof bits);
  if (b->wide) return nxs_bits(b, bits);
  memcpy(&short_bits, &(float){(float)number}, sizeof short_bits);
  return nxs_bits(b, short_bits);
}

int nxs_ternary(nxs_body *b, nxs_vector_opcode opcode, int x, int y, int z) {
  nxs_vector_op op = {opcode, 0, {x, y, z}, true, b->wide, 0};
  for (int i = 0; i < 3; i++)
    op.uniform &= op.argument[i] == NXS_NO_VALUE || b->op[op.argument[i]].uniform;
  return nxs_body_add(b, op);
}

int nxs_shifted(nxs_body *b, nxs_vector_opcode shift, int x, int count) {
  int value = nxs_unary(b, shift, x);
  b->op[value].number = count;
  return value;
}

int nxs_called(nxs_body *b, nxs_callee callee, int x, int y) {
  if (!callee.run || b->call_count == NXS_MAX_CALLS) return NXS_NO_VALUE;
  int value = nxs_binary(b, NXS_V_CALL, x, y);
  b->op[value].number = b->call_count;
  b->callee[b->call_count++] = callee;
  return value;
}

void nxs_doubt(nxs_body *b, int mask) {
  nxs_unary(b, NXS_V_DOUBT, mask);
  b->doubts = true;
}

int nxs_held(nxs_body *b, int x) {
  return nxs_computes(b->op[x].opcode) ? x : nxs_unary(b, NXS_V_MOVE, x);
}

int nxs_constant_index(const nxs_body *b, int value) {
  int index = b->first_constant;
  for (int i = 0; i < value; i++)
    index += b->op[i].opcode == NXS_V_CONSTANT;
  return index;
}
