#include "jit/x86/encoder.h"

/* The prefixes that carry the registers' fourth bits. */
enum { EXTENDED = 0x40, WIDE = 0x48 };

/* Instructions that the callers need not know of. Those after the first four are AVX-512's. */
enum {
  VMASKMOV_LOAD = NXS_VEX(1, 2, 0x2C),
  VMASKMOV_STORE = NXS_VEX(1, 2, 0x2E),
  VPERM2F128 = NXS_VEX(1, 3, 0x06),
  VPERMILPS = NXS_VEX(1, 3, 0x04),
  VSHUFF32X4 = NXS_VEX(1, 3, 0x23),
  VBLENDMPS = NXS_VEX(1, 2, 0x65),
  VPMOVM2D = NXS_VEX(2, 2, 0x38),
  VPMOVD2M = NXS_VEX(2, 2, 0x39),
};

/* AVX-512's mask registers: one from an instruction to the next, and one for the end of a row. */
enum { PASSING_MASK = 1, LANE_MASK = 2, ZEROING = 0x80 };

void nxs_x86_bytes(nxs_assembly *a, const void *bytes, int count) {
  for (int i = 0; i < count && !a->failed; i++) {
    uint8_t *next = NXS_APPEND(a->heap, a->bytes);
    if (next) *next = ((const uint8_t *)bytes)[i];
    a->failed = !next;
  }
}

void nxs_x86_align(nxs_assembly *a) {
  enum { ENTRY_ALIGNMENT = 32 };
  do
    NXS_X86_BYTES(a, 0xCC); /* int3 */
  while (a->bytes.count % ENTRY_ALIGNMENT && !a->failed);
}

int nxs_x86_begin_function(nxs_assembly *a) {
  nxs_x86_align(a);
  int entry = a->bytes.count;
  NXS_X86_BYTES(a, 0xF3, 0x0F, 0x1E, 0xFA); /* endbr64 */
  return entry;
}

static void word(nxs_assembly *a, int32_t value) {
  uint32_t bits = (uint32_t)value;
  NXS_X86_BYTES(a, bits & 255, bits >> 8 & 255, bits >> 16 & 255, bits >> 24);
}

/* A one-byte offset counts in `unit` bytes. */
static void scaled_operand(nxs_assembly *a, int r, nxs_memory_at at, int unit) {
  int32_t units = at.offset / unit;
  bool near = at.offset % unit == 0 && units >= INT8_MIN && units <= INT8_MAX;
  bool indexed = at.plus_rax || (at.base & 7) == RSP;
  NXS_X86_BYTES(a, (near ? 0x40 : 0x80) | (r & 7) << 3 | (indexed ? RSP : at.base & 7));
  if (indexed) NXS_X86_BYTES(a, (at.plus_rax ? RAX : RSP) << 3 | (at.base & 7));
  if (near) NXS_X86_BYTES(a, (uint8_t)units);
  if (!near) word(a, at.offset);
}

static void memory_operand(nxs_assembly *a, int r, nxs_memory_at at) {
  scaled_operand(a, r, at, 1);
}

static bool is_wide(const nxs_assembly *a) {
  return a->vector_bytes == 64;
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

/* `masking` is a mask register or 0, perhaps with ZEROING. */
static void evex(nxs_assembly *a, int instruction, int first, int second, int third, int masking) {
  int high_bits = (first & 8) << 4 | (third & 24) << 2 | (first & 16);
  NXS_X86_BYTES(a, 0x62, (high_bits ^ 0xF0) | (instruction >> 8 & 255),
                (~second & 15) << 3 | 4 | instruction >> 16, 0x40 | (second < 16) << 3 | masking,
                instruction & 255);
}

static void register_operand(nxs_assembly *a, int first, int third) {
  NXS_X86_BYTES(a, 0xC0 | (first & 7) << 3 | (third & 7));
}

void nxs_x86_vectors(nxs_assembly *a, int instruction, int first, int second, int third) {
  if (is_wide(a)) evex(a, instruction, first, second, third, 0);
  if (!is_wide(a)) vex(a, instruction, first, second, third);
  register_operand(a, first, third);
}

void nxs_x86_compute(nxs_assembly *a, nxs_vex instruction, int first, int second, int third,
                     int immediate) {
  bool through_mask =
      is_wide(a) && (instruction == VCMPPS || instruction == VPCMPEQD || instruction == VPCMPGTD);
  nxs_x86_vectors(a, instruction, through_mask ? PASSING_MASK : first, second, third);
  if (immediate >= 0) NXS_X86_BYTES(a, (uint8_t)immediate);
  if (through_mask) nxs_x86_vectors(a, VPMOVM2D, first, 0, PASSING_MASK);
}

void nxs_x86_select(nxs_assembly *a, int to, int mask, int yes, int no) {
  if (!is_wide(a)) {
    nxs_x86_compute(a, VBLENDVPS, to, no, yes, mask << 4);
    return;
  }
  nxs_x86_vectors(a, VPMOVD2M, PASSING_MASK, 0, mask);
  evex(a, VBLENDMPS, to, no, yes, PASSING_MASK);
  register_operand(a, to, yes);
}

void nxs_x86_exchange(nxs_assembly *a, int to, int from, int bytes) {
  enum { HALVES = 0x4E, NEIGHBOURS = 0xB1, AVX2_HALVES = 0x01 };
  int order = bytes == 32 || bytes == 8 ? HALVES : NEIGHBOURS;
  if (bytes < 16) {
    nxs_x86_vectors(a, VPERMILPS, to, 0, from);
  } else {
    nxs_x86_vectors(a, is_wide(a) ? VSHUFF32X4 : VPERM2F128, to, from, from);
  }
  NXS_X86_BYTES(a, bytes == 16 && !is_wide(a) ? AVX2_HALVES : order);
}

void nxs_x86_move(nxs_assembly *a, nxs_vex instruction, int reg, nxs_memory_at at) {
  if (is_wide(a) && instruction != VMOVSS_STORE) {
    evex(a, instruction, reg, 0, at.base, 0);
    scaled_operand(a, reg, at, instruction == VBROADCASTSS ? 4 : a->vector_bytes);
  } else {
    vex(a, instruction, reg, 0, at.base);
    memory_operand(a, reg, at);
  }
}

void nxs_x86_load_mask(nxs_assembly *a, int mask, nxs_memory_at at) {
  nxs_x86_move(a, VLOAD, mask, at);
  if (is_wide(a)) nxs_x86_vectors(a, VPMOVD2M, LANE_MASK, 0, mask);
}

void nxs_x86_move_masked(nxs_assembly *a, nxs_vex instruction, int reg, int mask,
                         nxs_memory_at at) {
  if (is_wide(a)) {
    evex(a, instruction, reg, 0, at.base, LANE_MASK | (instruction == VLOAD ? ZEROING : 0));
  } else {
    vex(a, instruction == VLOAD ? VMASKMOV_LOAD : VMASKMOV_STORE, reg, mask, at.base);
  }
  scaled_operand(a, reg, at, is_wide(a) ? a->vector_bytes : 1);
}

void nxs_x86_integer(nxs_assembly *a, nxs_integer_op op, nxs_register r, nxs_memory_at at) {
  NXS_X86_BYTES(a, WIDE | r / 8 << 2 | at.base / 8, op);
  memory_operand(a, r, at);
}

void nxs_x86_add(nxs_assembly *a, nxs_register r, int32_t amount) {
  NXS_X86_BYTES(a, WIDE | r / 8, 0x81, 0xC0 | (r & 7));
  word(a, amount);
}

void nxs_x86_set(nxs_assembly *a, nxs_register r, uint64_t value) {
  NXS_X86_BYTES(a, (value > UINT32_MAX ? WIDE : EXTENDED) | r / 8, 0xB8 | (r & 7));
  word(a, (int32_t)(uint32_t)value);
  if (value > UINT32_MAX) word(a, (int32_t)(uint32_t)(value >> 32));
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
  memory_operand(a, 2, at); /* prefetcht1 */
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
