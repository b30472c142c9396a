#include "jit/x86/encoder.h"

/* The prefixes that carry the registers' fourth bits. */
enum { EXTENDED = 0x40, WIDE = 0x48 };

/* Instructions that the callers need not know of. Those from VSHUFF32X4 on are AVX-512's. */
enum {
  W = NXS_VEX_W(0, 0, 0),
  VMASKMOV_LOAD = NXS_VEX(1, 2, 0x2C),
  VMASKMOV_STORE = NXS_VEX(1, 2, 0x2E),
  VPERM2F128 = NXS_VEX(1, 3, 0x06),
  VPERMILPS = NXS_VEX(1, 3, 0x04),
  VPERMQ = NXS_VEX_W(1, 3, 0x00),
  VBLENDPS = NXS_VEX(1, 3, 0x0C),
  KMOVW = NXS_VEX(0, 1, 0x90),
  VPSHUFB = NXS_VEX(1, 2, 0x00),
  VPACKUSDW = NXS_VEX(1, 2, 0x2B),
  VPACKUSWB = NXS_VEX(1, 1, 0x67),
  VPINSRB = NXS_VEX(1, 3, 0x20),
  VPINSRW = NXS_VEX(1, 1, 0xC4),
  VPINSRD = NXS_VEX(1, 3, 0x22),
  VINSERTF128 = NXS_VEX(1, 3, 0x18),
  VPEXTRB = NXS_VEX(1, 3, 0x14),
  VPEXTRW = NXS_VEX(1, 3, 0x15),
  VPBROADCASTB = NXS_VEX(1, 2, 0x78),
  VPBROADCASTW = NXS_VEX(1, 2, 0x79),
  VBROADCASTSS = NXS_VEX(1, 2, 0x18),
  VBROADCASTSD = NXS_VEX(1, 2, 0x19),
  /* With these, VLOAD and VSTORE move one element. */
  OF_4_BYTES = NXS_VEX(2, 0, 0),
  OF_8_BYTES = NXS_VEX_W(3, 0, 0),
  VSHUFF32X4 = NXS_VEX(1, 3, 0x23),
  VBLENDMPS = NXS_VEX(1, 2, 0x65),
  VPMOVM2D = NXS_VEX(2, 2, 0x38),
  VPMOVD2M = NXS_VEX(2, 2, 0x39),
  VPMOVM2B = NXS_VEX(2, 2, 0x28),
  VPMOVB2M = NXS_VEX(2, 2, 0x29),
  VPBLENDMB = NXS_VEX(1, 2, 0x66),
  VPMOVWB = NXS_VEX(2, 2, 0x30),
  VPMOVDB = NXS_VEX(2, 2, 0x31),
  VPMOVDW = NXS_VEX(2, 2, 0x33),
  VPMOVQD = NXS_VEX(2, 2, 0x35),
  VMOVDQU8_LOAD = NXS_VEX(3, 1, 0x6F),
  VMOVDQU8_STORE = NXS_VEX(3, 1, 0x7F),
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
  enum { ENTRY_ALIGNMENT = NXS_WIDEST_VECTOR };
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
  bool indexed = at.scale || (at.base & 7) == RSP;
  NXS_X86_BYTES(a, (near ? 0x40 : 0x80) | (r & 7) << 3 | (indexed ? RSP : at.base & 7));
  if (indexed)
    NXS_X86_BYTES(a,
                  (at.scale ? __builtin_ctz(at.scale) << 6 | RAX << 3 : RSP << 3) | (at.base & 7));
  if (near) NXS_X86_BYTES(a, (uint8_t)units);
  if (!near) word(a, at.offset);
}

static void memory_operand(nxs_assembly *a, int r, nxs_memory_at at) {
  scaled_operand(a, r, at, 1);
}

static bool is_avx512(const nxs_assembly *a) {
  return a->vector_bytes == 64;
}

/* The W bit and the prefix field, as both encodings have them. */
static int w_and_prefix(int instruction) {
  return instruction >> 24 << 7 | (instruction >> 16 & 3);
}

/* `bytes` is the length of its vectors, which is 16 if it is less. */
static void vex(nxs_assembly *a, int instruction, int bytes, int first, int second, int third) {
  int map = instruction >> 8 & 255, low_first = first < 8;
  int tail = (15 - second) << 3 | bytes / 32 << 2 | w_and_prefix(instruction);
  if (map == 1 && third < 8 && !(instruction & W)) {
    NXS_X86_BYTES(a, 0xC5, low_first << 7 | tail, instruction & 255);
  } else {
    NXS_X86_BYTES(a, 0xC4, low_first << 7 | 0x40 | (third < 8) << 5 | map, tail, instruction & 255);
  }
}

/* `masking` is a mask register or 0, perhaps with ZEROING. */
static void evex(nxs_assembly *a, int instruction, int bytes, int first, int second, int third,
                 int masking) {
  int high_bits = (first & 8) << 4 | (third & 24) << 2 | (first & 16);
  NXS_X86_BYTES(a, 0x62, (high_bits ^ 0xF0) | (instruction >> 8 & 255),
                (~second & 15) << 3 | 4 | w_and_prefix(instruction),
                bytes / 32 << 5 | (second < 16) << 3 | masking, instruction & 255);
}

static void register_operand(nxs_assembly *a, int first, int third) {
  NXS_X86_BYTES(a, 0xC0 | (first & 7) << 3 | (third & 7));
}

void nxs_x86_vectors(nxs_assembly *a, int instruction, int first, int second, int third) {
  if (is_avx512(a)) evex(a, instruction, 64, first, second, third, 0);
  if (!is_avx512(a)) vex(a, instruction, 32, first, second, third);
  register_operand(a, first, third);
}

/* For a comparison, the instruction that makes a vector of its mask register. Otherwise 0. */
static int from_mask(int instruction) {
  switch (instruction) {
  case VPCMPEQB:
  case VPCMPGTB: return VPMOVM2B;
  case VPCMPEQW:
  case VPCMPGTW: return VPMOVM2B | W;
  case VCMPPS:
  case VPCMPEQD:
  case VPCMPGTD: return VPMOVM2D;
  case NXS_ON_F64(VCMPPS):
  case VPCMPEQQ:
  case VPCMPGTQ: return VPMOVM2D | W;
  default: return 0;
  }
}

void nxs_x86_compute(nxs_assembly *a, nxs_vex instruction, int first, int second, int third,
                     int immediate) {
  int through_mask = is_avx512(a) ? from_mask(instruction) : 0;
  nxs_x86_vectors(a, instruction, through_mask ? PASSING_MASK : first, second, third);
  if (immediate >= 0) NXS_X86_BYTES(a, (uint8_t)immediate);
  if (through_mask) nxs_x86_vectors(a, through_mask, first, 0, PASSING_MASK);
}

void nxs_x86_select(nxs_assembly *a, int to, int mask, int yes, int no) {
  if (!is_avx512(a)) {
    nxs_x86_compute(a, a->packed_width ? VPBLENDVB : VBLENDVPS, to, no, yes, mask << 4);
    return;
  }
  nxs_x86_vectors(a, a->packed_width ? VPMOVB2M : VPMOVD2M, PASSING_MASK, 0, mask);
  evex(a, a->packed_width ? VPBLENDMB : VBLENDMPS, 64, to, no, yes, PASSING_MASK);
  register_operand(a, to, yes);
}

void nxs_x86_exchange(nxs_assembly *a, int to, int from, int bytes) {
  enum { HALVES = 0x4E, NEIGHBOURS = 0xB1, AVX2_HALVES = 0x01 };
  int order = bytes == 32 || bytes == 8 ? HALVES : NEIGHBOURS;
  if (bytes < 16) {
    nxs_x86_vectors(a, VPERMILPS, to, 0, from);
  } else {
    nxs_x86_vectors(a, is_avx512(a) ? VSHUFF32X4 : VPERM2F128, to, from, from);
  }
  NXS_X86_BYTES(a, bytes == 16 && !is_avx512(a) ? AVX2_HALVES : order);
}

void nxs_x86_blocks(nxs_assembly *a, int to, int first, int second, bool odd) {
  static const uint8_t order[2][2] = {{0x20, 0x31}, {0x88, 0xDD}};
  nxs_x86_vectors(a, is_avx512(a) ? VSHUFF32X4 : VPERM2F128, to, first, second);
  NXS_X86_BYTES(a, order[is_avx512(a)][odd]);
}

/* AVX2 narrows each half of a vector apart. */
void nxs_x86_narrow(nxs_assembly *a, int to, int from, int width) {
  enum { EVEN_ONES = 0x08 };
  if (is_avx512(a)) {
    int to_bytes = a->packed_width ? VPMOVWB : VPMOVDB;
    nxs_x86_vectors(a, width == 4 ? VPMOVQD : width == 2 ? VPMOVDW : to_bytes, from, 0, to);
    return;
  }
  int pack = a->packed_width ? VPACKUSWB : VPACKUSDW;
  nxs_x86_vectors(a, width == 4 ? VPERMILPS : pack, to, width == 4 ? 0 : from, from);
  if (width == 4) NXS_X86_BYTES(a, EVEN_ONES);
  nxs_x86_vectors(a, VPERMQ, to, 0, to);
  NXS_X86_BYTES(a, EVEN_ONES);
  if (width == 1 && !a->packed_width) nxs_x86_vectors(a, VPACKUSWB, to, to, to);
}

/* `touched` is the bytes of memory that it would move without a mask. */
static void with_memory(nxs_assembly *a, int instruction, int bytes, int reg, nxs_memory_at at,
                        int touched, int masking) {
  if (is_avx512(a)) evex(a, instruction, bytes, reg, 0, at.base, masking);
  if (!is_avx512(a)) vex(a, instruction, bytes, reg, 0, at.base);
  scaled_operand(a, reg, at, is_avx512(a) ? touched : 1);
}

void nxs_x86_move(nxs_assembly *a, nxs_vex instruction, int reg, nxs_memory_at at, int bytes) {
  int form = bytes == 4 ? OF_4_BYTES : bytes == 8 ? OF_8_BYTES : 0;
  with_memory(a, (int)(form && instruction == VMOVNTPS ? VSTORE : instruction) | form, bytes, reg,
              at, bytes, 0);
}

void nxs_x86_widen(nxs_assembly *a, nxs_vex instruction, int to, nxs_memory_at at, int narrow,
                   int wide) {
  with_memory(a, instruction, a->lanes * wide, to, at, a->lanes * narrow, 0);
}

static void combine_with_memory(nxs_assembly *a, int instruction, int reg, nxs_memory_at at) {
  if (is_avx512(a)) evex(a, instruction, 64, reg, reg, at.base, 0);
  if (!is_avx512(a)) vex(a, instruction, 32, reg, reg, at.base);
  scaled_operand(a, reg, at, is_avx512(a) ? 64 : 1);
}

void nxs_x86_pick(nxs_assembly *a, int to, nxs_memory_at at, nxs_memory_at words,
                  nxs_memory_at bytes) {
  nxs_x86_move(a, VLOAD, to, words, a->vector_bytes);
  combine_with_memory(a, VPERMD, to, at);
  combine_with_memory(a, VPSHUFB, to, bytes);
}

void nxs_x86_broadcast(nxs_assembly *a, int to, nxs_memory_at at, int width) {
  static const int by_width[] = {
      [1] = VPBROADCASTB, [2] = VPBROADCASTW, [4] = VBROADCASTSS, [8] = VBROADCASTSD};
  with_memory(a, by_width[width] | (width == 8 && is_avx512(a) ? W : 0), a->vector_bytes, to, at,
              width, 0);
}

void nxs_x86_blend(nxs_assembly *a, int to, nxs_memory_at at, int bytes, uint16_t words,
                   nxs_memory_at stored) {
  if (!is_avx512(a)) {
    vex(a, VBLENDPS, bytes, to, to, at.base);
    memory_operand(a, to, at);
    NXS_X86_BYTES(a, (uint8_t)words);
    return;
  }
  vex(a, KMOVW, 16, PASSING_MASK, 0, stored.base);
  memory_operand(a, PASSING_MASK, stored);
  with_memory(a, VLOAD, bytes, to, at, bytes, PASSING_MASK);
}

void nxs_x86_insert(nxs_assembly *a, int to, nxs_memory_at at, int lane) {
  static const int by_width[] = {[1] = VPINSRB, [2] = VPINSRW, [4] = VPINSRD, [8] = VPINSRD | W};
  if (is_avx512(a)) evex(a, by_width[at.scale], 16, to, to, at.base, 0);
  if (!is_avx512(a)) vex(a, by_width[at.scale], 16, to, to, at.base);
  scaled_operand(a, to, at, is_avx512(a) ? at.scale : 1);
  NXS_X86_BYTES(a, (uint8_t)lane);
}

void nxs_x86_insert_block(nxs_assembly *a, int to, int from, int block) {
  nxs_x86_vectors(a, VINSERTF128, to, to, from);
  NXS_X86_BYTES(a, (uint8_t)block);
}

void nxs_x86_load_mask(nxs_assembly *a, nxs_memory_at mask) {
  nxs_x86_move(a, VLOAD, NXS_MASK_REGISTER, mask, a->vector_bytes);
  if (is_avx512(a)) nxs_x86_vectors(a, VPMOVD2M, LANE_MASK, 0, NXS_MASK_REGISTER);
  if (nxs_has_wide_lanes(a))
    nxs_x86_vectors(a, VPMOVSXDQ, NXS_WIDE_MASK_REGISTER, 0, NXS_MASK_REGISTER);
}

/* AVX2 has no masks for narrow elements, so they go one by one until the mask ends. */
static void move_each(nxs_assembly *a, bool loads, int reg, nxs_memory_at mask, nxs_memory_at at) {
  int instruction = at.scale == 1 ? (loads ? VPINSRB : VPEXTRB) : (loads ? VPINSRW : VPEXTRW);
  int exits[8] = {0};
  if (loads) nxs_x86_vectors(a, VXORPS, reg, reg, reg);
  for (int lane = 0; lane < a->lanes - 1; lane++, at.offset += at.scale, mask.offset += 4) {
    exits[lane] = nxs_x86_jump_if_zero(a, mask);
    vex(a, instruction, 16, reg, loads ? reg : 0, at.base);
    memory_operand(a, reg, at);
    NXS_X86_BYTES(a, (uint8_t)lane);
  }
  for (int lane = 0; lane < a->lanes - 1; lane++)
    nxs_x86_land(a, exits[lane]);
}

void nxs_x86_move_masked(nxs_assembly *a, nxs_vex instruction, int reg, nxs_memory_at mask,
                         nxs_memory_at at) {
  bool loads = instruction == VLOAD;
  if (is_avx512(a)) {
    int of_bytes = loads ? VMOVDQU8_LOAD : VMOVDQU8_STORE, of_floats = instruction;
    const int by_width[] = {
        [1] = of_bytes, [2] = of_bytes | W, [4] = of_floats, [8] = NXS_ON_F64(of_floats)};
    with_memory(a, by_width[at.scale], 64, reg, at, 64, LANE_MASK | (loads ? ZEROING : 0));
  } else if (at.scale < 4) {
    move_each(a, loads, reg, mask, at);
  } else {
    vex(a, loads ? VMASKMOV_LOAD : VMASKMOV_STORE, 32, reg,
        at.scale == 8 ? NXS_WIDE_MASK_REGISTER : NXS_MASK_REGISTER, at.base);
    memory_operand(a, reg, at);
  }
}

void nxs_x86_integer(nxs_assembly *a, nxs_integer_op op, nxs_register r, nxs_memory_at at) {
  NXS_X86_BYTES(a, WIDE | r / 8 << 2 | at.base / 8);
  if (op >> 8) NXS_X86_BYTES(a, op >> 8);
  NXS_X86_BYTES(a, op & 255);
  memory_operand(a, r, at);
}

void nxs_x86_immediate(nxs_assembly *a, nxs_immediate_op op, nxs_register r, int32_t value) {
  NXS_X86_BYTES(a, WIDE | r / 8, 0x81);
  register_operand(a, (int)op, (int)r);
  word(a, value);
}

void nxs_x86_add(nxs_assembly *a, nxs_register r, int32_t amount) {
  nxs_x86_immediate(a, ADD_IMMEDIATE, r, amount);
}

void nxs_x86_multiply(nxs_assembly *a, nxs_register to, nxs_register from, int32_t factor) {
  NXS_X86_BYTES(a, WIDE | to / 8 << 2 | from / 8, 0x69);
  register_operand(a, (int)to, (int)from);
  word(a, factor);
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

int nxs_x86_jump_if_zero(nxs_assembly *a, nxs_memory_at at) {
  NXS_X86_BYTES(a, EXTENDED | at.base / 8, 0x83);
  memory_operand(a, CMP_IMMEDIATE, at);
  NXS_X86_BYTES(a, 0);
  return nxs_x86_jump(a, IF_ZERO, 0);
}

void nxs_x86_land(nxs_assembly *a, int label) {
  int end = a->bytes.count;
  if (a->failed) return;
  a->bytes.count = label - 4;
  word(a, end - label);
  a->bytes.count = end;
}
