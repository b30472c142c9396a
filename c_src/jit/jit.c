#include "jit/jit.h"

#include <string.h>
#include <sys/mman.h>

#include "jit/expand.h"
#include "jit/packed.h"
#include "jit/pixels.h"
#include "jit/strides.h"
#include "jit/x86/loop.h"
#include "jit/x86/scalar_code.h"

/* A step in a loop is taken to run this many times. */
enum { MAX_CODE_BYTES = 64 << 20, ROUNDS = 32, REMEMBERED = 256 };

/* A loop's constants and functions in the code. */
typedef struct {
  int start, length;
} stretch;

/* Where a loop's functions start in the code, or 0. Light steps have no `code`. */
typedef struct {
  nxs_step *step;
  nxs_code *code;
  int entry[2];
  bool for_forms;
} written;

static bool reduces_rows(const nxs_step *step) {
  return step->loop[nxs_column_loop(step)].role == NXS_REDUCED;
}

/* Products of floats are left to a kernel that has f64s, since a part of one may overflow or
 * vanish. That makes no difference to two factors. */
static nxs_code_reduction reduction_of(const nxs_schedule *schedule, const nxs_step *step) {
  double terms = 1;
  for (int loop = 0; loop < step->rank; loop++)
    if (step->loop[loop].role == NXS_REDUCED) terms *= (double)step->loop[loop].extent;
  nxs_type type = nxs_accessed(schedule, step->access)->type;
  if (terms == 1 || nxs_types[type].family == NXS_COMPLEX) return NXS_NO_REDUCTION;
  if (nxs_is_integer(type)) return NXS_EXACT_REDUCTION;
  if (step->function == NXS_MULTIPLY)
    return terms == 2 && !reduces_rows(step) ? NXS_EXACT_REDUCTION : NXS_NO_REDUCTION;
  return step->function == NXS_ADD ? NXS_FLOAT_SUM : NXS_FLOAT_EXTREME;
}

/* Without its reduction, a loop's code leaves the terms in a staging area. */
static bool can_leave_terms(const nxs_step *step) {
  return step->kernel.ops != NULL;
}

/* Takes the steps in order. `*loop_end` is the step after the outermost loop so far. */
static bool is_worth_code(const nxs_schedule *schedule, int i, int *loop_end) {
  const nxs_step *step = schedule->steps.at[i];
  if (step->kind == &nxs_loop_step) *loop_end = (int)nxs_max(*loop_end, step->target);
  return step->kind->is_fused && !step->scalar_op && step->rank > step->partial &&
         nxs_step_volume(step, 0) * (i < *loop_end ? ROUNDS : 1) >=
             (double)schedule->isa->jit_threshold &&
         (reduction_of(schedule, step) || can_leave_terms(step));
}

/* A model's layers repeat, and code that they share stays in the cache. Drops what was written from
 * `start` on if it is known, and returns how much earlier it then lies. */
static int share_code(nxs_assembly *a, int start, stretch *known) {
  if (a->failed) return 0;
  int length = a->bytes.count - start;
  uint32_t hash = 0;
  for (int i = 0; i < length; i++)
    hash = hash * 31 + a->bytes.at[start + i];
  stretch *same = &known[hash % REMEMBERED];
  if (same->length != length ||
      memcmp(a->bytes.at + same->start, a->bytes.at + start, (size_t)length) != 0) {
    *same = (stretch){start, length};
    return 0;
  }
  a->bytes.count = start;
  return start - same->start;
}

static int lanes_of(const nxs_step *step, int vector_bytes) {
  for (int t = 0; t < step->instruction_count; t++)
    if (nxs_width(step->instruction[t].type) >= 8) return vector_bytes / 8;
  return vector_bytes / 4;
}

/* Whether an operand stays the same along a row, which for a map may be several short ones. */
static bool repeats_along_row(const nxs_step *step, const nxs_access *access) {
  int64_t length = 1;
  for (int loop = nxs_column_loop(step); loop >= 0 && length < NXS_SHORTEST_ROW; loop--) {
    if (access->stride[loop] != 0) return false;
    length *= step->kind == &nxs_map_step ? step->loop[loop].extent : NXS_SHORTEST_ROW;
  }
  return true;
}

static void plan_lookups(const nxs_schedule *schedule, const nxs_step *step, bool for_forms,
                         nxs_code *code) {
  enum { CACHED_BYTES = 1 << 18 };
  for (int a = 0; a < step->access_count; a++) {
    const nxs_access *table = &step->access[a], *indices = table + 1;
    if (!table->places || (table->picks_rows && for_forms)) continue;
    code->lookups[a] = (nxs_lookup){table->stride[nxs_column_loop(step)], table->picks_rows, 0};
    if (table->picks_rows && nxs_reach(step, indices, 0) > 1 &&
        nxs_storage_bytes(nxs_accessed(schedule, table)) > CACHED_BYTES) {
      code->lookups[a].end = nxs_accessed(schedule, indices)->held;
      code->fetches_rows = true;
    }
  }
}

static bool may_get_forms(const nxs_schedule *schedule, const nxs_step *step) {
  for (int a = 0; a < step->access_count; a++) {
    const nxs_storage *storage = nxs_accessed(schedule, &step->access[a]);
    if (storage->space == NXS_INPUT && schedule->input_forms[storage->place].quantized_columns)
      return true;
  }
  return false;
}

static nxs_status write_loop(nxs_jit_state *g, nxs_heap *heap, int fetches, stretch *known,
                             written *w) {
  const nxs_step *step = g->step = w->step;
  bool *repeats = NXS_NEW(heap, bool, step->access_count), non_temporal = false;
  bool *overwrites = NXS_NEW(heap, bool, step->access_count);
  nxs_pick *picks = NXS_NEW(heap, nxs_pick, step->access_count);
  nxs_lookup *lookups = NXS_NEW(heap, nxs_lookup, step->access_count);
  int *strides = NXS_NEW(heap, int, step->access_count);
  w->code = g->code = NXS_NEW(heap, nxs_code, 1);
  if (!repeats || !overwrites || !picks || !lookups || !strides || !g->code) return NXS_NO_MEMORY;
  *g->code = (nxs_code){.reduction = reduction_of(g->schedule, step),
                        .fetches = fetches,
                        .repeats = repeats,
                        .overwrites = overwrites,
                        .lookups = lookups,
                        .strides = strides,
                        .picks = picks,
                        .lanes = lanes_of(step, g->a.vector_bytes)};
  g->code->goes_down = g->code->reduction && !reduces_rows(step);
  g->a.code = g->code;
  g->a.lanes = g->code->lanes;
  for (int i = 0; i < step->access_count; i++) {
    const nxs_access *access = &step->access[i];
    const nxs_storage *storage = nxs_accessed(g->schedule, access);
    repeats[i] = !access->writes && repeats_along_row(step, access);
    for (const nxs_access *read = step->access; read < step->access + step->access_count; read++)
      overwrites[i] |= access->writes && !read->writes && read->storage == access->storage;
    g->a.width[i] = nxs_width(storage->type);
    non_temporal |= access->non_temporal;
  }
  plan_lookups(g->schedule, step, w->for_forms, g->code);

  nxs_expand(g->schedule, g->constants, step, g->code, &g->body);
  if (g->code->reduction &&
      (g->body.unsupported || (g->code->goes_down && !nxs_can_go_down(step)))) {
    if (!can_leave_terms(step)) return NXS_OK;
    g->code->reduction = NXS_NO_REDUCTION;
    g->code->goes_down = false;
    nxs_expand(g->schedule, g->constants, step, g->code, &g->body);
  }
  if (g->body.unsupported) return NXS_OK;
  g->code->calls = g->body.call_count > 0;
  g->code->doubts = g->body.doubts;
  g->code->packed_width = nxs_expand_packed(g->schedule, g->constants, step, g->code, &g->packed);
  nxs_choose_picks(g->schedule, step, &g->body, &g->packed, g->code);
  nxs_choose_strides(g->schedule, step, g->code);
  if (g->code->goes_down || g->code->channels > 1) g->code->fetches = 0;
  int constants = nxs_write_constants(g);
  for (int variant = 0; variant <= non_temporal; variant++)
    w->entry[variant] = nxs_write_loop(g, constants, variant);
  int earlier = share_code(&g->a, constants, known);
  for (int variant = 0; variant < 2 && w->entry[variant]; variant++)
    w->entry[variant] -= earlier;
  return NXS_OK;
}

/* `loops` has an entry for each step, and then one for each step's code for forms. */
static nxs_status write_loops(nxs_jit_state *g, nxs_heap *heap, written *loops) {
  nxs_step **steps = g->schedule->steps.at;
  stretch known[REMEMBERED] = {{0}};
  int *entries = NXS_NEW(g->a.heap, int, g->schedule->steps.count);
  if (!entries) return NXS_NO_MEMORY;
  for (int i = 0, start = 0, loop_end = 0, light_end = 0; i < g->schedule->steps.count; i++) {
    if (i >= start + steps[start]->group.length) start = i;
    const nxs_tiled_group *group = &steps[start]->group;
    if (g->a.bytes.count > MAX_CODE_BYTES) break;
    loops[i].step = steps[i];
    if (i < loop_end && i >= light_end)
      light_end = nxs_write_scalar_code(&g->a, g->schedule, i, loop_end, entries);
    loops[i].entry[0] = entries[i];
    if (!is_worth_code(g->schedule, i, &loop_end)) continue;
    int fetches = i == start + group->busiest ? group->prefetch_count : 0;
    NXS_TRY(write_loop(g, heap, fetches, known, &loops[i]));
    if (!loops[i].entry[0] || !may_get_forms(g->schedule, steps[i])) continue;
    written *second = &loops[g->schedule->steps.count + i];
    *second = (written){steps[i], .for_forms = true};
    NXS_TRY(write_loop(g, heap, fetches, known, second));
  }
  return g->a.failed ? NXS_NO_MEMORY : NXS_OK;
}

/* A system may forbid new code, which is no error. */
static nxs_status install(const nxs_jit_state *g, const written *loops, nxs_code_pages *pages) {
  size_t bytes = (size_t)g->a.bytes.count;
  char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (start == MAP_FAILED) return NXS_NO_MEMORY;
  *pages = (nxs_code_pages){memcpy(start, g->a.bytes.at, bytes), bytes};
  if (mprotect(start, bytes, PROT_READ | PROT_EXEC) != 0) return NXS_OK;

  for (const written *w = loops; w < loops + 2 * (size_t)g->schedule->steps.count; w++)
    for (int variant = 0; variant < 2 && w->entry[variant]; variant++) {
      char *entry = start + w->entry[variant];
      memcpy(w->code ? (void *)&w->code->run[variant] : (void *)&w->step->scalar_code, &entry,
             sizeof entry);
      *(w->for_forms ? &w->step->kernel.code_for_forms : &w->step->kernel.code) = w->code;
    }
  return NXS_OK;
}

nxs_status nxs_jit(nxs_schedule *schedule, const char *constants, nxs_heap *heap,
                   nxs_code_pages *pages) {
  bool any = false;
  for (int i = 0, loop_end = 0; i < schedule->steps.count && schedule->isa->jit_threshold; i++)
    any |= is_worth_code(schedule, i, &loop_end) || loop_end;
  if (!any) return NXS_OK;

  nxs_heap scratch = {0};
  nxs_jit_state *g = NXS_NEW(&scratch, nxs_jit_state, 1);
  written *loops = NXS_NEW(&scratch, written, 2 * (size_t)schedule->steps.count);
  nxs_status status = NXS_NO_MEMORY;
  if (g && loops) {
    g->schedule = schedule;
    g->constants = constants;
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
