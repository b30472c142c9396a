/* The loops around a body: over rows, and along each in unrolled rounds, then in single vectors,
 * then in one that is masked. */
#include "jit/x86/loop.h"

#include "jit/registers.h"
#include "jit/x86/frame.h"

/* For operands' rows. The function must keep the caller's values of those from FIRST_SAVED on. */
static const nxs_register pointers[] = {RCX, R8, R9, R10, R11, RBX, R12, R13, R14, R15};
enum { POINTERS = sizeof pointers / sizeof *pointers, FIRST_SAVED = 5 };

static nxs_memory_at ahead_cursor(int stretch) {
  return nxs_field_at(NXS_IN_FRAME(ahead), stretch, sizeof(nxs_cursor));
}

static void fetch_round(nxs_jit_state *g, nxs_register row, int width, int distance) {
  for (int line = 0; line < NXS_CODE_UNROLL * g->a.lanes * width; line += NXS_ALIGNMENT)
    nxs_x86_prefetch(&g->a, (nxs_memory_at){row, distance + line, width});
}

/* The tiled group's next rows, and what lies a little further on in operands too large for the
 * cache. */
static void fetch_ahead(nxs_jit_state *g) {
  enum { LARGE_BYTES = 8 << 20, DISTANCE = 2048 };
  for (int i = 0; i < g->code->fetches; i++) {
    nxs_x86_integer(&g->a, MOV_FROM, RDX, ahead_cursor(i));
    fetch_round(g, RDX, g->a.vector_bytes / g->a.lanes, 0);
  }
  for (int i = 0; i < g->step->access_count; i++) {
    const nxs_access *access = &g->step->access[i];
    if (!access->writes && access->stride[nxs_column_loop(g->step)] == 1 && g->a.row[i] != RDX &&
        nxs_storage_bytes(nxs_accessed(g->schedule, access)) >= LARGE_BYTES)
      fetch_round(g, g->a.row[i], g->a.width[i], DISTANCE);
  }
}

static bool write_rounds(nxs_jit_state *g, nxs_round round, nxs_memory_at end) {
  nxs_assembly *a = &g->a;
  nxs_x86_integer(a, CMP_WITH, RAX, end);
  int skip = nxs_x86_jump(a, IF_NOT_BELOW, 0), top = a->bytes.count;
  if (round.vectors > 1) fetch_ahead(g);
  bool fits = nxs_write_round(a, a->packed_width ? &g->packed : &g->body, round);
  if (!round.masked) {
    nxs_x86_add(a, RAX, round.vectors * a->lanes);
    nxs_x86_integer(a, CMP_WITH, RAX, end);
    nxs_x86_jump(a, IF_BELOW, top);
  }
  nxs_x86_land(a, skip);
  return fits;
}

static bool write_unrolled_rounds(nxs_jit_state *g, const nxs_access *non_temporal) {
  nxs_assembly *a = &g->a;
  nxs_round unrolled = {NXS_CODE_UNROLL, false, non_temporal};
  if (!g->code->packed_width) return write_rounds(g, unrolled, NXS_IN_FRAME(unrolled));

  int vector_bytes = a->vector_bytes;
  a->vector_bytes = NXS_PACKED_BYTES;
  a->packed_width = g->code->packed_width;
  a->lanes = NXS_PACKED_BYTES / a->packed_width;
  bool fits = write_rounds(g, unrolled, NXS_IN_FRAME(unrolled)) &&
              write_rounds(g, (nxs_round){1, false, non_temporal}, NXS_IN_FRAME(packed));
  a->vector_bytes = vector_bytes;
  a->packed_width = 0;
  a->lanes = g->code->lanes;
  return fits;
}

static void across_lanes(nxs_assembly *a, nxs_vector_opcode combine, int reg) {
  for (int bytes = a->lanes / 2 * a->width[0]; bytes >= a->width[0]; bytes /= 2) {
    nxs_x86_exchange(a, 0, reg, bytes);
    nxs_emit_compute(a, combine, a->width[0] == 8, reg, (int[3]){reg, 0}, 0);
  }
}

static void start_accumulator(nxs_jit_state *g) {
  nxs_emit_constant(&g->a, NXS_ACCUMULATOR_REGISTER, &g->body, g->body.identity);
  if (g->body.seeks_nan)
    nxs_x86_vectors(&g->a, VXORPS, NXS_NAN_REGISTER, NXS_NAN_REGISTER, NXS_NAN_REGISTER);
}

/* A lane of all ones is a NaN. */
static void store_accumulator(nxs_jit_state *g) {
  nxs_assembly *a = &g->a;
  across_lanes(a, g->body.combine, NXS_ACCUMULATOR_REGISTER);
  if (g->body.seeks_nan) {
    across_lanes(a, NXS_V_OR, NXS_NAN_REGISTER);
    nxs_x86_vectors(a, VORPS, NXS_ACCUMULATOR_REGISTER, NXS_ACCUMULATOR_REGISTER, NXS_NAN_REGISTER);
  }
  if (g->a.row[0] == RDX) nxs_x86_integer(a, MOV_FROM, RDX, nxs_operand_cursor(0));
  nxs_x86_move(a, VSTORE, NXS_ACCUMULATOR_REGISTER, (nxs_memory_at){.base = g->a.row[0]},
               a->width[0]);
}

static void move_on(nxs_assembly *a, nxs_memory_at cursor, nxs_register row) {
  nxs_memory_at step = nxs_field_at(cursor, 1, offsetof(nxs_cursor, step));
  nxs_x86_integer(a, row == RDX ? MOV_FROM : ADD_FROM, row, step);
  if (row == RDX) nxs_x86_integer(a, ADD_TO, RDX, cursor);
}

static void next_row(nxs_jit_state *g) {
  for (int i = 0; i < g->code->fetches; i++)
    move_on(&g->a, ahead_cursor(i), RDX);
  for (int i = 0; i < g->step->access_count; i++) {
    bool moves = g->step->access[i].writes;
    for (int loop = 0; loop < g->step->rank; loop++)
      moves |= g->step->access[i].stride[loop] != 0;
    if (moves) move_on(&g->a, nxs_operand_cursor(i), g->a.row[i]);
  }
}

/* Dense operands go first. Returns how many registers are taken. */
static int load_pointers(nxs_jit_state *g) {
  int taken = 0;
  for (int repeats = 0; repeats < 2; repeats++)
    for (int i = 0; i < g->step->access_count; i++) {
      if (g->code->repeats[i] != repeats) continue;
      g->a.row[i] = taken < POINTERS ? pointers[taken++] : RDX;
      if (g->a.row[i] == RDX) continue;
      if (taken > FIRST_SAVED) nxs_x86_push(&g->a, g->a.row[i]);
      nxs_x86_integer(&g->a, MOV_FROM, g->a.row[i], nxs_operand_cursor(i));
    }
  return taken;
}

static void write_constants(nxs_assembly *a, const nxs_body *body) {
  for (const nxs_vector_op *op = body->op; op < body->op + body->count; op++)
    if (op->opcode == NXS_V_CONSTANT) nxs_x86_bytes(a, &op->number, 8);
}

int nxs_write_constants(nxs_jit_state *g) {
  nxs_x86_align(&g->a);
  int start = g->a.bytes.count;
  write_constants(&g->a, &g->body);
  g->packed.first_constant = nxs_constant_index(&g->body, g->body.count);
  if (g->code->packed_width) write_constants(&g->a, &g->packed);
  return start;
}

int nxs_write_loop(nxs_jit_state *g, int constants, bool non_temporal) {
  nxs_assembly *a = &g->a;
  int entry = nxs_x86_begin_function(a);
  nxs_x86_address(a, RSI, constants);

  int taken = load_pointers(g), row = a->bytes.count;
  const nxs_access *accesses = non_temporal ? g->step->access : NULL;
  if (g->code->reduction) start_accumulator(g);
  NXS_X86_BYTES(a, 0x31, 0xC0); /* xor eax, eax */
  bool fits = write_unrolled_rounds(g, accesses) &&
              write_rounds(g, (nxs_round){1, false, accesses}, NXS_IN_FRAME(whole)) &&
              write_rounds(g, (nxs_round){1, true, NULL}, NXS_IN_FRAME(columns));
  if (g->code->reduction) store_accumulator(g);
  next_row(g);
  nxs_x86_decrement(a, NXS_IN_FRAME(rows));
  nxs_x86_jump(a, IF_NOT_ZERO, row);
  while (taken > FIRST_SAVED)
    nxs_x86_pop(a, pointers[--taken]);
  NXS_X86_BYTES(a, 0xC5, 0xF8, 0x77, 0xC3); /* vzeroupper, ret */
  return fits ? entry : 0;
}
