#include "jit/x86/scalar_registers.h"

enum {
  INTEGER_CACHE = 1 << RBP | 1 << RSI | 1 << RDI | 1 << R8 | 1 << R9 | 1 << R10 | 1 << R11,
  FIRST_VECTOR_CACHE = XMM + 3,
  /* An op has three operands and a result. */
  FEWEST_UNPINNED = 4,
  VMOVD_TO = NXS_VEX(1, 1, 0x6E),
  VMOVD_FROM = NXS_VEX(1, 1, 0x7E),
  VMOVAPS = NXS_VEX(0, 1, 0x28),
};

static void write_operand(nxs_assembly *a, int reg, nxs_x86_operand operand) {
  int field = (reg & 7) << 3, base = operand.reg & 7;
  if (!operand.memory) {
    NXS_X86_BYTES(a, 0xC0 | field | base);
    return;
  }
  bool near = operand.offset >= INT8_MIN && operand.offset <= INT8_MAX;
  bool indexed = operand.scale || base == RSP;
  NXS_X86_BYTES(a, (near ? 0x40 : 0x80) | field | (indexed ? RSP : base));
  if (indexed)
    NXS_X86_BYTES(a, operand.scale ? __builtin_ctz((unsigned)operand.scale) << 6 | RCX << 3 | base
                                   : RSP << 3 | base);
  nxs_x86_bytes(a, &operand.offset, near ? 1 : 4);
}

/* A prefix is always written, as it picks the low byte of RSI, RDI and RBP. */
void nxs_x86_scalar(nxs_assembly *a, int opcode, int bytes, int reg, nxs_x86_operand operand) {
  if (bytes == 2) NXS_X86_BYTES(a, 0x66);
  NXS_X86_BYTES(a, 0x40 | (bytes == 8) << 3 | (reg & 8) >> 1 | (operand.reg & 8) >> 3);
  if (opcode > 0xFF) NXS_X86_BYTES(a, 0x0F);
  NXS_X86_BYTES(a, opcode & 0xFF);
  write_operand(a, reg, operand);
}

void nxs_x86_short_vector(nxs_assembly *a, int instruction, bool wide, int first, int second,
                          nxs_x86_operand third) {
  NXS_X86_BYTES(a, 0xC4,
                (~first & 8) << 4 | 0x40 | (~third.reg & 8) << 2 | (instruction >> 8 & 0xFF),
                wide << 7 | (~second & 15) << 3 | instruction >> 16, instruction & 0xFF);
  write_operand(a, first, third);
}

void nxs_x86_load(nxs_assembly *a, int bytes, int reg, nxs_x86_operand from) {
  bool from_vector = !from.memory && from.reg >= XMM;
  if (reg >= XMM) {
    nxs_x86_short_vector(a, from_vector ? VMOVAPS : VMOVD_TO, bytes == 8 && !from_vector, reg, 0,
                         from);
  } else if (from_vector) {
    nxs_x86_short_vector(a, VMOVD_FROM, bytes == 8, from.reg, 0, nxs_x86_register(reg));
  } else {
    enum { MOVZX_BYTE = 0x0FB6, MOVZX_WORD = 0x0FB7 };
    nxs_x86_scalar(a,
                   bytes == 1   ? MOVZX_BYTE
                   : bytes == 2 ? MOVZX_WORD
                                : MOV_FROM,
                   (int)nxs_max(4, bytes), reg, from);
  }
}

void nxs_x86_store(nxs_assembly *a, int bytes, int reg, nxs_x86_operand to) {
  enum { MOV_BYTE_TO = 0x88, MOV_TO = 0x89 };
  if (reg >= XMM) nxs_x86_short_vector(a, VMOVD_FROM, bytes == 8, reg, 0, to);
  if (reg < XMM) nxs_x86_scalar(a, bytes == 1 ? MOV_BYTE_TO : MOV_TO, bytes, reg, to);
}

int nxs_base_register(int base) {
  return R13 + base;
}

nxs_x86_operand nxs_memory_of(nxs_scalar_writer *w, nxs_place place) {
  bool near = place.offset >= INT32_MIN && place.offset <= INT32_MAX;
  if (near && place.base < NXS_IN_BUFFER)
    return (nxs_x86_operand){nxs_base_register(place.base), true, (int32_t)place.offset, 0};
  nxs_x86_operand base = {BASES, true, place.base * (int)sizeof(char *), 0};
  nxs_x86_load(w->a, 8, RDX, base);
  if (near) return (nxs_x86_operand){RDX, true, (int32_t)place.offset, 0};

  /* An addition would change the flags. */
  enum { LEA = 0x8D };
  nxs_x86_push(w->a, RCX);
  nxs_x86_set(w->a, RCX, (uint64_t)place.offset);
  nxs_x86_scalar(w->a, LEA, 8, RDX, (nxs_x86_operand){RDX, true, 0, 1});
  nxs_x86_pop(w->a, RCX);
  return (nxs_x86_operand){RDX, true, 0, 0};
}

static bool caches(int reg, bool vector) {
  return vector ? reg >= FIRST_VECTOR_CACHE : reg < XMM && INTEGER_CACHE >> reg & 1;
}

static bool is_for(const nxs_cached *c, nxs_place place) {
  return (c->valid || c->pinned) && c->place.base == place.base &&
         c->place.storage == place.storage && c->place.offset == place.offset;
}

static void store_if_due(nxs_scalar_writer *w, int reg) {
  nxs_cached *c = &w->cached[reg];
  if (c->valid && c->unstored) nxs_x86_store(w->a, c->bytes, reg, nxs_memory_of(w, c->place));
  c->unstored = false;
}

/* The scalar's own register, or else a free one, or else the one that was used longest ago. */
static int take_register(nxs_scalar_writer *w, nxs_place place, int bytes, bool vector) {
  int best = -1, best_use = INT32_MAX;
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++) {
    const nxs_cached *c = &w->cached[reg];
    bool own = is_for(c, place) && c->bytes == bytes;
    int use = own ? -2 : c->valid ? c->last_use : -1;
    if (!caches(reg, vector) || (c->pinned && !own) || use >= best_use) continue;
    best = reg;
    best_use = use;
  }
  store_if_due(w, best);
  w->cached[best] = (nxs_cached){place, bytes, true, false, w->cached[best].pinned, ++w->clock};
  return best;
}

void nxs_pin(nxs_scalar_writer *w, nxs_place place, int bytes, bool vector) {
  int unpinned = 0, chosen = 0;
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++) {
    if (is_for(&w->cached[reg], place)) return;
    if (!caches(reg, vector) || w->cached[reg].pinned) continue;
    unpinned++;
    chosen = reg;
  }
  if (unpinned > FEWEST_UNPINNED) w->cached[chosen] = (nxs_cached){place, bytes, .pinned = true};
}

bool nxs_in_vector(const nxs_scalar_writer *w, nxs_place place) {
  for (int reg = XMM; reg < NXS_SCALAR_REGISTERS; reg++)
    if (is_for(&w->cached[reg], place)) return true;
  return false;
}

int nxs_fetch_scalar(nxs_scalar_writer *w, nxs_place place, int bytes, bool vector) {
  int copy = -1;
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++) {
    nxs_cached *c = &w->cached[reg];
    if (!c->valid || !is_for(c, place)) continue;
    c->last_use = ++w->clock;
    if (c->bytes == bytes && caches(reg, vector)) return reg;
    if (c->bytes == bytes) copy = reg;
    if (c->bytes != bytes) store_if_due(w, reg);
  }

  int reg = take_register(w, place, bytes, vector);
  if (place.base == NXS_LITERAL) {
    nxs_x86_set(w->a, vector ? RDX : reg,
                bytes == 8 ? (uint64_t)place.offset : (uint32_t)place.offset);
    if (vector) nxs_x86_load(w->a, bytes, reg, nxs_x86_register(RDX));
  } else {
    nxs_x86_load(w->a, bytes, reg, copy >= 0 ? nxs_x86_register(copy) : nxs_memory_of(w, place));
  }
  return reg;
}

int nxs_start_scalar(nxs_scalar_writer *w, nxs_place place, int bytes, bool vector) {
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++)
    w->cached[reg].valid &= !is_for(&w->cached[reg], place);
  return take_register(w, place, bytes, vector);
}

void nxs_finish_scalar(nxs_scalar_writer *w, int reg) {
  w->cached[reg].unstored = true;
  if (w->cached[reg].place.storage != NXS_TEMPORARY) store_if_due(w, reg);
}

void nxs_set_scalar(nxs_scalar_writer *w, nxs_place place, int bytes, int from) {
  int reg = nxs_start_scalar(w, place, bytes, from >= XMM && bytes >= 4);
  if (reg != from) nxs_x86_load(w->a, bytes, reg, nxs_x86_register(from));
  nxs_finish_scalar(w, reg);
}

void nxs_forget_storage(nxs_scalar_writer *w, int storage) {
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++)
    w->cached[reg].valid &= w->cached[reg].place.storage != storage;
}

void nxs_before_call(nxs_scalar_writer *w) {
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++) {
    store_if_due(w, reg);
    w->cached[reg].valid = false;
  }
}

void nxs_restore_pinned(nxs_scalar_writer *w) {
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++) {
    nxs_cached *c = &w->cached[reg];
    if (c->pinned && !c->valid) nxs_x86_load(w->a, c->bytes, reg, nxs_memory_of(w, c->place));
    c->valid |= c->pinned;
  }
}

void nxs_forget_unpinned(nxs_scalar_writer *w) {
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++)
    w->cached[reg].valid = w->cached[reg].pinned;
}
