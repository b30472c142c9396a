/* The loops around a body: over rows, and along each in unrolled rounds, then in single vectors,
 * then in one that is masked. */
#include "jit/jit.h"

#include <string.h>
#include <sys/mman.h>

#include "jit/registers.h"
#include "jit/x86/scalar_loop.h"

enum { ENTRY_ALIGNMENT = 32, MAX_CODE_BYTES = 64 << 20 };

/* For operands' rows. The function must keep the caller's values of those from FIRST_SAVED on. */
static const nxs_register pointers[] = {RCX, R8, R9, R10, R11, RBX, R12, R13, R14, R15};
enum { POINTERS = sizeof pointers / sizeof *pointers, FIRST_SAVED = 5 };

typedef struct {
  const nxs_schedule *schedule;
  nxs_assembly a;
  /* The loop at hand. */
  const nxs_step *step;
  nxs_code *code;
  nxs_body body;
  nxs_register row[NXS_MAX_OPERANDS];
} generator;

/* Where a loop's functions start in the code, or 0. A scalar loop has no `code`. */
typedef struct {
  nxs_step *step;
  nxs_code *code;
  int entry[2];
} written;

static int column_loop(const nxs_step *step) {
  return step->rank - 1 - step->partial;
}

static nxs_memory_at ahead_cursor(int stretch) {
  return nxs_field_at(NXS_IN_FRAME(ahead), stretch, sizeof(nxs_cursor));
}

static void fetch_round(generator *g, nxs_register row, int distance) {
  for (int line = 0; line < NXS_CODE_UNROLL * g->a.vector_bytes; line += NXS_ALIGNMENT)
    nxs_x86_prefetch(&g->a, (nxs_memory_at){row, distance + line, true});
}

/* The band's next rows, and what lies a little further on in operands too large for the cache. */
static void fetch_ahead(generator *g) {
  enum { LARGE_BYTES = 8 << 20, DISTANCE = 2048 };
  for (int i = 0; i < g->code->fetches; i++) {
    nxs_x86_integer(&g->a, MOV_FROM, RDX, ahead_cursor(i));
    fetch_round(g, RDX, 0);
  }
  for (int i = 0; i < g->step->access_count; i++) {
    const nxs_access *access = &g->step->access[i];
    if (!access->writes && access->stride[column_loop(g->step)] == 1 && g->row[i] != RDX &&
        nxs_storage_bytes(nxs_accessed(g->schedule, access)) >= LARGE_BYTES)
      fetch_round(g, g->row[i], DISTANCE);
  }
}

static bool write_rounds(generator *g, nxs_round round, nxs_memory_at end) {
  nxs_assembly *a = &g->a;
  nxs_x86_integer(a, CMP_WITH, RAX, end);
  int skip = nxs_x86_jump(a, IF_NOT_BELOW, 0), top = a->bytes.count;
  if (round.vectors > 1) fetch_ahead(g);
  bool fits = nxs_write_round(a, &g->body, round);
  if (!round.masked) {
    nxs_x86_add(a, RAX, round.vectors * a->vector_bytes);
    nxs_x86_integer(a, CMP_WITH, RAX, end);
    nxs_x86_jump(a, IF_BELOW, top);
  }
  nxs_x86_land(a, skip);
  return fits;
}

static void across_lanes(nxs_assembly *a, nxs_vex combine, int reg) {
  for (int bytes = a->vector_bytes / 2; bytes >= 4; bytes /= 2) {
    nxs_x86_exchange(a, 0, reg, bytes);
    nxs_x86_vectors(a, combine, reg, reg, 0);
  }
}

static void start_total(generator *g) {
  nxs_x86_move(&g->a, VBROADCASTSS, NXS_TOTAL_REGISTER,
               nxs_constant_at(&g->body, g->body.identity));
  if (g->body.seeks_nan)
    nxs_x86_vectors(&g->a, VXORPS, NXS_NAN_REGISTER, NXS_NAN_REGISTER, NXS_NAN_REGISTER);
}

/* A lane of all ones is a NaN. */
static void store_total(generator *g) {
  nxs_assembly *a = &g->a;
  across_lanes(a, g->body.combine, NXS_TOTAL_REGISTER);
  if (g->body.seeks_nan) {
    across_lanes(a, VORPS, NXS_NAN_REGISTER);
    nxs_x86_vectors(a, VORPS, NXS_TOTAL_REGISTER, NXS_TOTAL_REGISTER, NXS_NAN_REGISTER);
  }
  if (g->row[0] == RDX) nxs_x86_integer(a, MOV_FROM, RDX, nxs_operand_cursor(0));
  nxs_x86_move(a, VMOVSS_STORE, NXS_TOTAL_REGISTER, (nxs_memory_at){.base = g->row[0]});
}

static void move_on(nxs_assembly *a, nxs_memory_at cursor, nxs_register row) {
  nxs_memory_at step = nxs_field_at(cursor, 1, offsetof(nxs_cursor, step));
  nxs_x86_integer(a, row == RDX ? MOV_FROM : ADD_FROM, row, step);
  if (row == RDX) nxs_x86_integer(a, ADD_TO, RDX, cursor);
}

static void next_row(generator *g) {
  for (int i = 0; i < g->code->fetches; i++)
    move_on(&g->a, ahead_cursor(i), RDX);
  for (int i = 0; i < g->step->access_count; i++) {
    bool moves = g->step->access[i].writes;
    for (int loop = 0; loop < g->step->rank; loop++)
      moves |= g->step->access[i].stride[loop] != 0;
    if (moves) move_on(&g->a, nxs_operand_cursor(i), g->row[i]);
  }
}

/* Dense operands go first. Returns how many registers are taken. */
static int load_pointers(generator *g) {
  int taken = 0;
  for (int repeats = 0; repeats < 2; repeats++)
    for (int i = 0; i < g->step->access_count; i++) {
      if (g->code->repeats[i] != repeats) continue;
      g->row[i] = taken < POINTERS ? pointers[taken++] : RDX;
      if (g->row[i] == RDX) continue;
      if (taken > FIRST_SAVED) nxs_x86_push(&g->a, g->row[i]);
      nxs_x86_integer(&g->a, MOV_FROM, g->row[i], nxs_operand_cursor(i));
    }
  return taken;
}

/* Returns where it starts, which is never 0. */
static int begin_function(nxs_assembly *a) {
  do
    NXS_X86_BYTES(a, 0xCC); /* int3 */
  while (a->bytes.count % ENTRY_ALIGNMENT && !a->failed);
  int entry = a->bytes.count;
  NXS_X86_BYTES(a, 0xF3, 0x0F, 0x1E, 0xFA); /* endbr64 */
  return entry;
}

/* Returns where the function starts, or 0 if it has no room. */
static int write_function(generator *g, int constants, bool streams) {
  nxs_assembly *a = &g->a;
  int entry = begin_function(a);
  nxs_x86_address(a, RSI, constants);

  int taken = load_pointers(g), row = a->bytes.count;
  const nxs_access *streaming = streams ? g->step->access : NULL;
  if (g->code->fold) start_total(g);
  NXS_X86_BYTES(a, 0x31, 0xC0); /* xor eax, eax */
  bool fits =
      write_rounds(g, (nxs_round){NXS_CODE_UNROLL, false, streaming, g->row},
                   NXS_IN_FRAME(unrolled_bytes)) &&
      write_rounds(g, (nxs_round){1, false, streaming, g->row}, NXS_IN_FRAME(whole_bytes)) &&
      write_rounds(g, (nxs_round){1, true, NULL, g->row}, NXS_IN_FRAME(row_bytes));
  if (g->code->fold) store_total(g);
  next_row(g);
  nxs_x86_decrement(a, NXS_IN_FRAME(rows));
  nxs_x86_jump(a, IF_NOT_ZERO, row);
  while (taken > FIRST_SAVED)
    nxs_x86_pop(a, pointers[--taken]);
  NXS_X86_BYTES(a, 0xC5, 0xF8, 0x77, 0xC3); /* vzeroupper, ret */
  return fits ? entry : 0;
}

/* Products of floats go in order, since one lane's zero and another's infinity would make a NaN. */
static nxs_code_fold fold_of(const nxs_schedule *schedule, const nxs_step *step) {
  if (step->loop[column_loop(step)].role != NXS_REDUCED) return NXS_NO_FOLD;
  if (nxs_is_integer(nxs_accessed(schedule, step->access)->type)) return NXS_INTEGER_FOLD;
  if (step->function == NXS_MULTIPLY) return NXS_NO_FOLD;
  return step->function == NXS_ADD ? NXS_FLOAT_SUM : NXS_FLOAT_EXTREME;
}

static bool is_worth_code(const nxs_schedule *schedule, const nxs_step *step) {
  return step->kind->is_fused && step->rank > step->partial &&
         nxs_step_volume(step, 0) >= (double)schedule->isa->generates_from &&
         (fold_of(schedule, step) ||
          (step->kernel.stages && step->loop[column_loop(step)].role != NXS_REDUCED));
}

static nxs_status write_loop(generator *g, nxs_heap *heap, int fetches, written *w) {
  const nxs_step *step = g->step = w->step;
  bool *repeats = NXS_NEW(heap, bool, step->access_count), streams = false;
  w->code = g->code = NXS_NEW(heap, nxs_code, 1);
  if (!repeats || !g->code) return NXS_NO_MEMORY;
  *g->code = (nxs_code){{NULL}, fold_of(g->schedule, step), fetches, repeats};
  for (int i = 0; i < step->access_count; i++) {
    const nxs_access *access = &step->access[i];
    const nxs_storage *storage = nxs_accessed(g->schedule, access);
    repeats[i] = !access->writes && access->stride[column_loop(step)] == 0 &&
                 nxs_code_reaches(storage->type, storage->home == NXS_COUNTER);
    streams |= access->streams;
  }

  nxs_expand(step, g->code, &g->body);
  if (g->body.unsupported) return NXS_OK;
  int constants = g->a.bytes.count;
  for (const nxs_body_op *op = g->body.op; op < g->body.op + g->body.count; op++)
    if (op->kind == NXS_BODY_CONSTANT) nxs_x86_bytes(&g->a, &(uint32_t){(uint32_t)op->number}, 4);
  for (int variant = 0; variant <= streams; variant++)
    w->entry[variant] = write_function(g, constants, variant);
  return NXS_OK;
}

static nxs_status write_loops(generator *g, nxs_heap *heap, written *loops) {
  nxs_step **steps = g->schedule->steps.at;
  for (int i = 0, start = 0; i < g->schedule->steps.count; i++) {
    if (i >= start + steps[start]->band.length) start = i;
    const nxs_band *band = &steps[start]->band;
    if (g->a.bytes.count > MAX_CODE_BYTES) break;
    loops[i].step = steps[i];
    if (nxs_heads_scalar_loop(g->schedule, i)) {
      loops[i].entry[0] = begin_function(&g->a);
      nxs_write_scalar_loop(&g->a, g->schedule, i);
    } else if (is_worth_code(g->schedule, steps[i])) {
      NXS_TRY(write_loop(g, heap, i == start + band->busiest ? band->stream_count : 0, &loops[i]));
    }
  }
  return g->a.failed ? NXS_NO_MEMORY : NXS_OK;
}

/* A system may forbid new code, which is no error. */
static nxs_status install(const generator *g, const written *loops, nxs_code_pages *pages) {
  size_t bytes = (size_t)g->a.bytes.count;
  char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (start == MAP_FAILED) return NXS_NO_MEMORY;
  *pages = (nxs_code_pages){memcpy(start, g->a.bytes.at, bytes), bytes};
  if (mprotect(start, bytes, PROT_READ | PROT_EXEC) != 0) return NXS_OK;

  for (const written *w = loops; w < loops + g->schedule->steps.count; w++)
    for (int variant = 0; variant < 2 && w->entry[variant]; variant++) {
      char *entry = start + w->entry[variant];
      memcpy(w->code ? (void *)&w->code->run[variant] : (void *)&w->step->scalar_loop, &entry,
             sizeof entry);
      w->step->kernel.code = w->code;
    }
  return NXS_OK;
}

nxs_status nxs_generate(nxs_schedule *schedule, nxs_heap *heap, nxs_code_pages *pages) {
  bool any = false;
  for (int i = 0; i < schedule->steps.count && schedule->isa->generates_from; i++)
    any |= is_worth_code(schedule, schedule->steps.at[i]) || nxs_heads_scalar_loop(schedule, i);
  if (!any) return NXS_OK;

  nxs_heap scratch = {0};
  generator *g = NXS_NEW(&scratch, generator, 1);
  written *loops = NXS_NEW(&scratch, written, schedule->steps.count);
  nxs_status status = NXS_NO_MEMORY;
  if (g && loops) {
    g->schedule = schedule;
    g->a.heap = &scratch;
    g->a.vector_bytes = schedule->isa->code_vector_bytes;
    status = write_loops(g, heap, loops);
    if (status == NXS_OK && g->a.bytes.count) status = install(g, loops, pages);
  }
  nxs_heap_free(&scratch);
  return status;
}

void nxs_code_pages_free(nxs_code_pages *pages) {
  if (pages->start) munmap(pages->start, pages->bytes);
  *pages = (nxs_code_pages){0};
}
