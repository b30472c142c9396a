#include "jit/x86/scalar_registers.h"

enum {
  INTEGER_CACHE = 1 << RBP | 1 << RSI | 1 << RDI | 1 << R8 | 1 << R9 | 1 << R10 | 1 << R11,
  FIRST_VECTOR_CACHE = XMM + 3,
  /* An op has three operands and a result. Small matrices also need some of their elements again.
   */
  FEWEST_UNPINNED = 4,
  FEWEST_UNPINNED_VECTORS = 7,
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
    NXS_X86_BYTES(a, operand.scale ? __builtin_ctz((unsigned)operand.scale) << 6 |
                                         (operand.index & 7) << 3 | base
                                   : RSP << 3 | base);
  nxs_x86_bytes(a, &operand.offset, near ? 1 : 4);
}

/* A prefix is always written, as it picks the low byte of RSI, RDI and RBP. */
void nxs_x86_scalar(nxs_assembly *a, int opcode, int bytes, int reg, nxs_x86_operand operand) {
  if (bytes == 2) NXS_X86_BYTES(a, 0x66);
  NXS_X86_BYTES(a, 0x40 | (bytes == 8) << 3 | (reg & 8) >> 1 | (operand.index & 8) >> 2 |
                       (operand.reg & 8) >> 3);
  if (opcode > 0xFF) NXS_X86_BYTES(a, 0x0F);
  NXS_X86_BYTES(a, opcode & 0xFF);
  write_operand(a, reg, operand);
}

void nxs_x86_short_vector(nxs_assembly *a, int instruction, bool wide, int first, int second,
                          nxs_x86_operand third) {
  NXS_X86_BYTES(a, 0xC4,
                (~first & 8) << 4 | (~third.index & 8) << 3 | (~third.reg & 8) << 2 |
                    (instruction >> 8 & 0xFF),
                wide << 7 | (~second & 15) << 3 | instruction >> 16, instruction & 0xFF);
  write_operand(a, first, third);
}

void nxs_x86_load(nxs_assembly *a, int bytes, int reg, nxs_x86_operand from) {
  bool from_vector = !from.memory && from.reg >= XMM;
  if (reg >= XMM) {
    nxs_x86_short_vector(a,
                         from_vector                 ? VMOVAPS
                         : bytes == NXS_SHORT_VECTOR ? VLOAD
                                                     : VMOVD_TO,
                         bytes == 8 && !from_vector, reg, 0, from);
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
  if (reg >= XMM)
    nxs_x86_short_vector(a, bytes == NXS_SHORT_VECTOR ? VSTORE : VMOVD_FROM, bytes == 8, reg, 0,
                         to);
  if (reg < XMM) nxs_x86_scalar(a, bytes == 1 ? MOV_BYTE_TO : MOV_TO, bytes, reg, to);
}

int nxs_base_register(int base) {
  return R13 + base;
}

nxs_x86_operand nxs_memory_of(nxs_scalar_writer *w, nxs_place place) {
  bool near = place.offset >= INT32_MIN && place.offset <= INT32_MAX;
  if (near && place.base < NXS_IN_BUFFER)
    return (nxs_x86_operand){nxs_base_register(place.base), true, (int32_t)place.offset, 0, 0};
  nxs_x86_operand base = {BASES, true, place.base * (int)sizeof(char *), 0, 0};
  if (!w->in_rdx || w->in_rdx != place.base) nxs_x86_load(w->a, 8, RDX, base);
  w->in_rdx = near ? place.base : 0;
  if (near) return (nxs_x86_operand){RDX, true, (int32_t)place.offset, 0, 0};

  /* An addition would change the flags. */
  enum { LEA = 0x8D };
  nxs_x86_push(w->a, RCX);
  nxs_x86_set(w->a, RCX, (uint64_t)place.offset);
  nxs_x86_scalar(w->a, LEA, 8, RDX, (nxs_x86_operand){RDX, true, 0, 1, RCX});
  nxs_x86_pop(w->a, RCX);
  return (nxs_x86_operand){RDX, true, 0, 0, 0};
}

static bool caches(int reg, bool vector) {
  return vector ? reg >= FIRST_VECTOR_CACHE : reg < XMM && INTEGER_CACHE >> reg & 1;
}

static bool same_place(nxs_place a, nxs_place b) {
  return a.base == b.base && a.storage == b.storage && a.offset == b.offset;
}

static bool is_for(const nxs_cached *c, nxs_place place) {
  return (c->valid || c->pinned) && same_place(c->place, place);
}

static bool overlaps(const nxs_cached *c, nxs_place place, int bytes) {
  if (place.storage == NXS_TEMPORARY) return is_for(c, place);
  return (c->valid || c->pinned) && c->place.base == place.base &&
         c->place.storage == place.storage && c->place.offset < place.offset + bytes &&
         place.offset < c->place.offset + c->bytes;
}

static void store_if_due(nxs_scalar_writer *w, int reg) {
  nxs_cached *c = &w->cached[reg];
  if (c->valid && c->unstored) nxs_x86_store(w->a, c->bytes, reg, nxs_memory_of(w, c->place));
  c->unstored = false;
}

/* The scalar's own register, or else a free one, or else the one that was used longest ago. */
static int take_register(nxs_scalar_writer *w, nxs_place place, int bytes, bool vector,
                         int preferred) {
  int best = -1, best_use = INT32_MAX;
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++) {
    const nxs_cached *c = &w->cached[reg];
    bool own = is_for(c, place) && c->bytes == bytes;
    int use = own ? -3 : c->valid ? c->last_use : reg == preferred ? -2 : -1;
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
    if (overlaps(&w->cached[reg], place, bytes)) return;
    if (!caches(reg, vector) || w->cached[reg].pinned) continue;
    unpinned++;
    chosen = reg;
  }
  if (unpinned > (vector ? FEWEST_UNPINNED_VECTORS : FEWEST_UNPINNED))
    w->cached[chosen] = (nxs_cached){place, bytes, .pinned = true};
}

bool nxs_only_in_memory(const nxs_scalar_writer *w, nxs_place place, int bytes) {
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++)
    if (overlaps(&w->cached[reg], place, bytes)) return false;
  return place.base != NXS_LITERAL;
}

bool nxs_in_vector(const nxs_scalar_writer *w, nxs_place place) {
  for (int reg = XMM; reg < NXS_SCALAR_REGISTERS; reg++)
    if (is_for(&w->cached[reg], place)) return true;
  return false;
}

static void load_literal(nxs_scalar_writer *w, int reg, int bytes, int64_t value) {
  if (reg >= XMM && value == 0) {
    nxs_x86_short_vector(w->a, VXORPS, false, reg, reg, nxs_x86_register(reg));
    return;
  }
  nxs_x86_set(w->a, reg >= XMM ? RDX : reg, bytes == 8 ? (uint64_t)value : (uint32_t)value);
  if (reg < XMM) return;
  nxs_x86_load(w->a, bytes, reg, nxs_x86_register(RDX));
  w->in_rdx = 0;
}

int nxs_fetch_scalar(nxs_scalar_writer *w, nxs_place place, int bytes, bool vector) {
  int copy = -1;
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++) {
    nxs_cached *c = &w->cached[reg];
    if (!c->valid || !is_for(c, place) || c->bytes != bytes) continue;
    c->last_use = ++w->clock;
    if (caches(reg, vector)) return reg;
    copy = reg;
  }
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS && copy < 0; reg++)
    if (overlaps(&w->cached[reg], place, bytes)) store_if_due(w, reg);

  int reg = take_register(w, place, bytes, vector, -1);
  if (place.base == NXS_LITERAL) {
    load_literal(w, reg, bytes, place.offset);
  } else {
    nxs_x86_load(w->a, bytes, reg, copy >= 0 ? nxs_x86_register(copy) : nxs_memory_of(w, place));
  }
  return reg;
}

/* Whether no op after the one at hand reads this temporary's value. */
static bool dies(const nxs_scalar_writer *w, nxs_place place) {
  enum { FURTHEST = 64 };
  for (const nxs_scalar_op *op = w->op + 1; op < w->end; op++) {
    for (int i = 1; i < 4; i++)
      if (same_place(op->operand[i], place) || op - w->op > FURTHEST) return false;
    if (same_place(op->operand[0], place)) break;
  }
  return true;
}

int nxs_start_result(nxs_scalar_writer *w, int bytes, bool vector, int preferred) {
  const nxs_place *operand = w->op->operand;
  for (int i = 1; i < 4; i++)
    if (operand[i].storage == NXS_TEMPORARY && dies(w, operand[i]))
      for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++)
        w->cached[reg].valid &= !is_for(&w->cached[reg], operand[i]);
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++) {
    nxs_cached *c = &w->cached[reg];
    if (!overlaps(c, *operand, bytes)) continue;
    bool is_replaced =
        c->place.offset >= operand->offset && c->place.offset + c->bytes <= operand->offset + bytes;
    if (!is_replaced && c->place.storage != NXS_TEMPORARY) store_if_due(w, reg);
    c->valid = false;
  }
  int reg = take_register(w, *operand, bytes, vector, preferred);
  w->cached[reg].unstored = true;
  return reg;
}

void nxs_set_result_from(nxs_scalar_writer *w, int bytes, int from) {
  int reg = nxs_start_result(w, bytes, from >= XMM && bytes >= 4, from);
  if (reg != from || bytes < 4) nxs_x86_load(w->a, bytes, reg, nxs_x86_register(from));
}

void nxs_settle_storage(nxs_scalar_writer *w, int storage, bool changes) {
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++) {
    if (w->cached[reg].place.storage != storage) continue;
    store_if_due(w, reg);
    w->cached[reg].valid &= !changes;
  }
}

void nxs_forget_dead(nxs_scalar_writer *w, int step) {
  for (nxs_cached *c = w->cached; c < w->cached + NXS_SCALAR_REGISTERS; c++) {
    c->valid &= c->place.storage != NXS_TEMPORARY;
    if (!c->valid) continue;
    const nxs_storage *storage = &w->schedule->storages.at[c->place.storage];
    if ((storage->space != NXS_SHARED && storage->space != NXS_PRIVATE) || storage->last >= step)
      continue;
    c->valid = c->pinned;
    c->unstored = false;
  }
}

void nxs_store_results(nxs_scalar_writer *w) {
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++)
    store_if_due(w, reg);
}

void nxs_before_call(nxs_scalar_writer *w) {
  nxs_store_results(w);
  for (int reg = 0; reg < NXS_SCALAR_REGISTERS; reg++)
    w->cached[reg].valid = false;
  w->in_rdx = 0;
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
  w->in_rdx = 0;
}
