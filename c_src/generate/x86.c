#include "generate/x86.h"

/* The prefixes that carry the registers' fourth bits. */
enum { EXTENDED = 0x40, WIDE = 0x48 };

void nxs_x86_bytes(nxs_assembly *a, const void *bytes, int count) {
  for (int i = 0; i < count && !a->failed; i++) {
    uint8_t *next = NXS_APPEND(a->heap, a->bytes);
    if (next) *next = ((const uint8_t *)bytes)[i];
    a->failed = !next;
  }
}

static void word(nxs_assembly *a, int32_t value) {
  uint32_t bits = (uint32_t)value;
  NXS_X86_BYTES(a, bits & 255, bits >> 8 & 255, bits >> 16 & 255, bits >> 24);
}

static void memory_operand(nxs_assembly *a, int r, nxs_memory_at at) {
  bool near = at.offset >= INT8_MIN && at.offset <= INT8_MAX;
  bool indexed = at.plus_rax || (at.base & 7) == RSP;
  NXS_X86_BYTES(a, (near ? 0x40 : 0x80) | (r & 7) << 3 | (indexed ? RSP : at.base & 7));
  if (indexed) NXS_X86_BYTES(a, (at.plus_rax ? RAX : RSP) << 3 | (at.base & 7));
  if (near) NXS_X86_BYTES(a, (uint8_t)at.offset);
  if (!near) word(a, at.offset);
}

static void vex(nxs_assembly *a, int instruction, int first, int second, int third) {
  int map = instruction >> 8 & 255, low_first = first < 8;
  int tail = (15 - second) << 3 | (instruction == VMOVSS_STORE ? 0 : 4) | instruction >> 16;
  if (map == 1 && third < 8) {
    NXS_X86_BYTES(a, 0xC5, low_first << 7 | tail, instruction & 255);
  } else {
    NXS_X86_BYTES(a, 0xC4, low_first << 7 | 0x40 | (third < 8) << 5 | map, tail, instruction & 255);
  }
}

void nxs_x86_vectors(nxs_assembly *a, int instruction, int first, int second, int third) {
  vex(a, instruction, first, second, third);
  NXS_X86_BYTES(a, 0xC0 | (first & 7) << 3 | (third & 7));
}

void nxs_x86_vector_memory(nxs_assembly *a, nxs_vex instruction, int first, int second,
                           nxs_memory_at at) {
  vex(a, instruction, first, second, at.base);
  memory_operand(a, first, at);
}

void nxs_x86_integer(nxs_assembly *a, nxs_integer_op op, nxs_register r, nxs_memory_at at) {
  NXS_X86_BYTES(a, WIDE | r / 8 << 2 | at.base / 8, op);
  memory_operand(a, r, at);
}

void nxs_x86_add(nxs_assembly *a, nxs_register r, int32_t amount) {
  NXS_X86_BYTES(a, WIDE | r / 8, 0x81, 0xC0 | (r & 7));
  word(a, amount);
}

void nxs_x86_push(nxs_assembly *a, nxs_register r) {
  NXS_X86_BYTES(a, EXTENDED | r / 8, 0x50 | (r & 7));
}

void nxs_x86_pop(nxs_assembly *a, nxs_register r) {
  NXS_X86_BYTES(a, EXTENDED | r / 8, 0x58 | (r & 7));
}

void nxs_x86_decrement(nxs_assembly *a, nxs_memory_at at) {
  NXS_X86_BYTES(a, WIDE | at.base / 8, 0xFF);
  memory_operand(a, 1, at);
}

void nxs_x86_prefetch(nxs_assembly *a, nxs_memory_at at) {
  NXS_X86_BYTES(a, EXTENDED | at.base / 8, 0x0F, 0x18);
  memory_operand(a, 2, at);
}

void nxs_x86_address(nxs_assembly *a, nxs_register r, int target) {
  NXS_X86_BYTES(a, WIDE | r / 8 << 2, 0x8D, (r & 7) << 3 | RBP);
  word(a, target - (a->bytes.count + 4));
}

int nxs_x86_jump(nxs_assembly *a, nxs_condition condition, int target) {
  NXS_X86_BYTES(a, 0x0F, condition);
  word(a, target - (a->bytes.count + 4));
  return a->bytes.count;
}

void nxs_x86_land(nxs_assembly *a, int label) {
  int end = a->bytes.count;
  if (a->failed) return;
  a->bytes.count = label - 4;
  word(a, end - label);
  a->bytes.count = end;
}
