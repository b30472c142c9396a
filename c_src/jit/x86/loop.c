/* The loops around a body: over rows, and along each in unrolled rounds, then in single vectors,
 * then in one that overlaps the last or is masked. A reduction down columns has its loop over the
 * rows inside each round instead. A row of whole pixels has only rounds of a vector for each
 * channel. Short rows also get code for just their length, which has no branches. */
#include "jit/x86/loop.h"

#include "jit/pixels.h"
#include "jit/registers.h"
#include "jit/strides.h"
#include "jit/x86/frame.h"
#include "jit/x86/tables.h"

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
    if (!access->writes && !access->places && access->stride[nxs_column_loop(g->step)] == 1 &&
        g->a.row[i] != RDX && g->a.width[i] <= 8 &&
        nxs_storage_bytes(nxs_accessed(g->schedule, access)) >= LARGE_BYTES)
      fetch_round(g, g->a.row[i], g->a.width[i], DISTANCE);
  }
}

static bool moves(const nxs_step *step, int operand) {
  bool any = step->access[operand].writes || step->access[operand].picks_rows;
  for (int loop = 0; loop < step->rank; loop++)
    any |= step->access[operand].stride[loop] != 0;
  return any;
}

bool nxs_can_go_down(const nxs_step *step) {
  int count = 0, column = nxs_column_loop(step);
  for (int i = 0; i < step->access_count; i++) {
    const nxs_access *access = &step->access[i];
    for (int loop = 0; loop < column && access->picks_rows; loop++)
      if (step->loop[loop].role == NXS_REDUCED && access->stride[loop]) return false;
    count += moves(step, i);
  }
  return count <= POINTERS;
}

static void move_on(nxs_assembly *a, nxs_memory_at cursor, nxs_register row) {
  nxs_memory_at step = nxs_field_at(cursor, 1, offsetof(nxs_cursor, step));
  nxs_x86_integer(a, row == RDX ? MOV_FROM : ADD_FROM, row, step);
  if (row == RDX) nxs_x86_integer(a, ADD_TO, RDX, cursor);
}

/* Code that goes down columns comes back to its first row, so it cannot move a table's cursor. */
static void next_row(nxs_jit_state *g) {
  for (int i = 0; i < g->code->fetches; i++)
    move_on(&g->a, ahead_cursor(i), RDX);
  for (int i = g->code->goes_down; i < g->step->access_count; i++)
    if (moves(g->step, i) && !(g->code->lookups[i].finds_rows && g->code->goes_down))
      move_on(&g->a, nxs_operand_cursor(i), g->code->lookups[i].finds_rows ? RDX : g->a.row[i]);
}

/* A number less itself is 0 only if it is finite. */
static void store_columns(nxs_jit_state *g, nxs_round round) {
  nxs_assembly *a = &g->a;
  bool checks = g->code->reduction == NXS_FLOAT_SUM;
  if (checks) nxs_x86_move(a, VLOAD, 0, NXS_IN_FRAME(not_finite), a->vector_bytes);
  for (int vector = 0; vector < round.vectors; vector++) {
    int total = NXS_ACCUMULATOR_REGISTER - vector;
    nxs_emit_store(a, total, nxs_vector_of(round, 0, vector, 0));
    if (!checks) continue;
    nxs_emit_compute(a, NXS_V_FSUB, a->width[0] == 8, 1, (int[3]){total, total}, 0);
    nxs_x86_vectors(a, VORPS, 0, 0, 1);
  }
  if (checks) nxs_x86_move(a, VSTORE, 0, NXS_IN_FRAME(not_finite), a->vector_bytes);
}

static bool write_round(nxs_jit_state *g, nxs_round round) {
  if (round.vectors > 1 && g->code->channels <= 1) fetch_ahead(g);
  nxs_fetch_rows(&g->a, g->step, round.vectors);
  return nxs_write_round(&g->a, g->a.packed_width ? &g->packed : &g->body, round);
}

/* RBP counts the rows. */
static bool write_round_down(nxs_jit_state *g, nxs_round round) {
  nxs_assembly *a = &g->a;
  round.goes_down = true;
  for (int vector = 0; vector < round.vectors; vector++)
    nxs_emit_constant(a, NXS_ACCUMULATOR_REGISTER - vector, &g->body, g->body.identity);
  nxs_x86_integer(a, MOV_FROM, RBP, NXS_IN_FRAME(rows));
  int top = a->bytes.count;
  nxs_find_rows(&g->a, g->step);
  bool fits = write_round(g, round);
  next_row(g);
  nxs_x86_add(a, RBP, -1);
  nxs_x86_jump(a, IF_NOT_ZERO, top);
  store_columns(g, round);
  for (int i = 1; i < g->step->access_count; i++)
    if (moves(g->step, i)) nxs_x86_integer(a, MOV_FROM, g->a.row[i], nxs_operand_cursor(i));
  return fits;
}

/* Whether an element may be computed twice: nothing adds up a row, or overwrites what it reads. */
static bool may_overlap(const nxs_jit_state *g) {
  for (int i = 0; i < g->step->access_count; i++)
    if (g->code->overwrites[i]) return false;
  return !g->code->reduction || g->code->goes_down;
}

/* If some columns are left and a vector has been done, goes back to `top` for one that ends with
 * the row. A mask is much slower on some CPUs. */
static void overlap_last(nxs_assembly *a, int top) {
  nxs_x86_integer(a, CMP_WITH, RAX, NXS_IN_FRAME(row.columns));
  int done = nxs_x86_jump(a, IF_NOT_BELOW, 0);
  nxs_x86_integer(a, MOV_FROM, RDX, NXS_IN_FRAME(row.columns));
  nxs_x86_add(a, RDX, -a->lanes);
  int too_short = nxs_x86_jump(a, IF_NOT_BELOW, 0); /* no carry */
  NXS_X86_BYTES(a, 0x48, 0x89, 0xD0);               /* mov rax, rdx */
  nxs_x86_jump(a, IF_BELOW, top);
  nxs_x86_land(a, done);
  nxs_x86_land(a, too_short);
}

static bool write_rounds(nxs_jit_state *g, nxs_round round, nxs_memory_at end) {
  nxs_assembly *a = &g->a;
  int vectors_of_columns = g->code->channels > 1 ? 1 : round.vectors;
  nxs_x86_integer(a, CMP_WITH, RAX, end);
  int skip = nxs_x86_jump(a, IF_NOT_BELOW, 0), top = a->bytes.count;
  bool fits = (g->code->goes_down ? write_round_down : write_round)(g, round);
  if (!round.masked) {
    nxs_x86_add(a, RAX, vectors_of_columns * a->lanes);
    nxs_x86_integer(a, CMP_WITH, RAX, end);
    nxs_x86_jump(a, IF_BELOW, top);
  }
  nxs_x86_land(a, skip);
  if (vectors_of_columns == 1 && !round.masked && !round.non_temporal && may_overlap(g))
    overlap_last(a, top);
  return fits;
}

static void use_lanes(nxs_jit_state *g, int packed_width) {
  g->a.packed_width = packed_width;
  g->a.lanes = packed_width ? g->a.vector_bytes / packed_width : g->code->lanes;
}

static bool write_row(nxs_jit_state *g, const nxs_access *non_temporal) {
  bool is_packed = g->code->packed_width, fits = true;
  nxs_round single = {(int)nxs_max(1, g->code->channels), .non_temporal = non_temporal};
  use_lanes(g, g->code->packed_width);
  if (single.vectors == 1)
    fits &= write_rounds(g, (nxs_round){NXS_CODE_UNROLL, .non_temporal = non_temporal},
                         NXS_IN_FRAME(row.unrolled));
  if (is_packed) fits &= write_rounds(g, single, NXS_IN_FRAME(row.packed));
  use_lanes(g, 0);
  if (single.vectors == 1 || !is_packed) fits &= write_rounds(g, single, NXS_IN_FRAME(row.whole));
  if (single.vectors == 1)
    fits &= write_rounds(g, (nxs_round){1, .masked = true}, NXS_IN_FRAME(row.columns));
  return fits;
}

/* The length of the step's rows, once loops that all accesses step through as one are merged. */
static int64_t row_length(const nxs_step *step) {
  int column = nxs_column_loop(step);
  int64_t length = step->loop[column].extent;
  for (int loop = column - 1; loop >= 0; loop--) {
    bool merges = step->loop[loop].role == step->loop[column].role;
    for (const nxs_access *a = step->access; a < step->access + step->access_count; a++)
      merges &= a->stride[loop] == a->stride[column] * length;
    if (merges) length *= step->loop[loop].extent;
  }
  return length;
}

/* Returns the length of the rows if they are many and fill one or two rounds, and otherwise 0. */
static int short_row(const nxs_jit_state *g) {
  enum { FEWEST_ROWS = 16 };
  int64_t length = row_length(g->step);
  bool suits = !g->code->channels && !g->code->calls && !g->code->doubts &&
               length >= nxs_max(NXS_SHORTEST_ROW, g->code->lanes) &&
               length <= (int64_t)2 * NXS_CODE_UNROLL * g->code->lanes &&
               nxs_step_volume(g->step, 0) >= (double)(FEWEST_ROWS * length);
  for (int i = 0; i < g->step->access_count; i++)
    suits &= g->a.width[i] <= 8;
  return suits ? (int)length : 0;
}

/* A round reads all its vectors before it writes any, so they may overlap even in place. A sum
 * along the row must not count a term twice, and masks its last vector instead. */
static bool write_short_row(nxs_jit_state *g, int length) {
  nxs_assembly *a = &g->a;
  int packed_width = g->code->packed_width;
  use_lanes(g, length * packed_width >= a->vector_bytes ? packed_width : 0);
  bool masks = g->code->reduction && !g->code->goes_down && length % a->lanes, fits = true;
  int vectors = masks ? length / a->lanes : (int)nxs_ceil_div(length, a->lanes);
  for (int left = vectors, count; left; left -= count) {
    count = left > NXS_CODE_UNROLL ? left / 2 : left;
    nxs_round round = {count, .overlap = count == left && !masks ? vectors * a->lanes - length : 0};
    fits &= (g->code->goes_down ? write_round_down : write_round)(g, round);
    if (count < left || masks) nxs_x86_add(a, RAX, count * a->lanes);
  }
  use_lanes(g, 0);
  return fits && (!masks || write_round(g, (nxs_round){1, .masked = true}));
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

/* Dense operands go first, and those that never move last. Returns how many registers are taken. */
static int load_pointers(nxs_jit_state *g) {
  int taken = 0;
  for (int turn = 0; turn < 3; turn++)
    for (int i = 0; i < g->step->access_count; i++) {
      if ((moves(g->step, i) ? g->code->repeats[i] : 2) != turn) continue;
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

static void write_shuffles(nxs_jit_state *g, int operand, int packed_width) {
  for (int vector = 0; vector < g->code->channels; vector++) {
    nxs_shuffles shuffles;
    nxs_plan_shuffles(g->code, operand, g->a.vector_bytes, packed_width, vector, &shuffles);
    nxs_x86_bytes(&g->a, &shuffles, sizeof shuffles);
  }
}

int nxs_write_constants(nxs_jit_state *g) {
  nxs_x86_align(&g->a);
  int start = g->a.bytes.count;
  write_constants(&g->a, &g->body);
  g->packed.first_constant = nxs_constant_index(&g->body, g->body.count);
  if (g->code->packed_width) write_constants(&g->a, &g->packed);
  for (int i = 0; i < g->step->access_count; i++) {
    if (!g->code->picks[i].pixel && !g->code->strides[i]) continue;
    nxs_x86_align(&g->a);
    g->a.shuffles[i] = g->a.bytes.count - start;
    nxs_blend blend;
    if (nxs_plan_blend(g->code->strides[i], g->a.width[i], g->code->lanes, g->a.vector_bytes,
                       &blend)) {
      nxs_x86_bytes(&g->a, &blend, sizeof blend);
      continue;
    }
    write_shuffles(g, i, 0);
    if (g->code->packed_width) write_shuffles(g, i, g->code->packed_width);
  }
  return start;
}

/* Writes the rest of the function, for rows of `length`, or of any length if that is 0. */
static bool write_rows(nxs_jit_state *g, int length, bool non_temporal) {
  nxs_assembly *a = &g->a;
  int taken = load_pointers(g), row = a->bytes.count;
  bool goes_down = g->code->goes_down, reduces_rows = g->code->reduction && !goes_down;
  if (goes_down) nxs_x86_push(a, RBP);
  if (!goes_down) nxs_find_rows(&g->a, g->step);
  if (reduces_rows) start_accumulator(g);
  NXS_X86_BYTES(a, 0x31, 0xC0); /* xor eax, eax */
  bool fits =
      length ? write_short_row(g, length) : write_row(g, non_temporal ? g->step->access : NULL);
  if (reduces_rows) store_accumulator(g);
  if (goes_down) {
    nxs_x86_pop(a, RBP);
  } else {
    next_row(g);
    nxs_x86_decrement(a, NXS_IN_FRAME(rows));
    nxs_x86_jump(a, IF_NOT_ZERO, row);
  }
  while (taken > FIRST_SAVED)
    nxs_x86_pop(a, pointers[--taken]);
  NXS_X86_BYTES(a, 0xC5, 0xF8, 0x77, 0xC3); /* vzeroupper, ret */
  return fits;
}

int nxs_write_loop(nxs_jit_state *g, int constants, bool non_temporal) {
  nxs_assembly *a = &g->a;
  int entry = nxs_x86_begin_function(a), length = non_temporal ? 0 : short_row(g);
  nxs_x86_address(a, RSI, constants);
  bool fits = true;
  if (length) {
    /* Devices and tasks may have cut the rows. */
    nxs_x86_set(a, RAX, (uint64_t)length);
    nxs_x86_integer(a, CMP_WITH, RAX, NXS_IN_FRAME(row.columns));
    int other_length = nxs_x86_jump(a, IF_NOT_ZERO, 0);
    fits = write_rows(g, length, false);
    nxs_x86_land(a, other_length);
  }
  return fits && write_rows(g, 0, non_temporal) ? entry : 0;
}
