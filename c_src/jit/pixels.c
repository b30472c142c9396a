#include "jit/pixels.h"

#include <string.h>

enum { BLOCK = 16, WORD = 4, ZERO = 0x80 };

static int place_of(const nxs_code *code, int64_t operand, int element) {
  const nxs_pick *pick = &code->picks[operand];
  return element / code->channels * pick->pixel + element % code->channels * pick->channel;
}

static int lowest_place(const nxs_code *code, int64_t operand, int first, int count) {
  int lowest = place_of(code, operand, first);
  for (int i = 1; i < count; i++)
    lowest = (int)nxs_min(lowest, place_of(code, operand, first + i));
  return lowest;
}

int nxs_picked_from(const nxs_code *code, int64_t operand, int lanes, int vector) {
  return lowest_place(code, operand, vector * lanes, lanes);
}

bool nxs_plan_shuffles(const nxs_code *code, int64_t operand, int vector_bytes, int packed_width,
                       int vector, nxs_shuffles *out) {
  int lanes = packed_width ? vector_bytes / packed_width : code->lanes;
  int width = packed_width ? packed_width : WORD, in_block = BLOCK / width;
  int start = nxs_picked_from(code, operand, lanes, vector);
  memset(out, ZERO, sizeof *out);
  for (int lane = 0, at = 0; lane < lanes; lane++, at += width) {
    int element = vector * lanes + lane, place = place_of(code, operand, element) - start;
    int word = (lowest_place(code, operand, element - lane % in_block, in_block) - start) / WORD;
    if (place >= vector_bytes || place - WORD * word >= BLOCK) return false;
    out->words[at / WORD] = (uint32_t)(word + at % BLOCK / WORD);
    out->bytes[at] = (uint8_t)(place - WORD * word);
  }
  return true;
}

static bool is_only_widened(const nxs_body *b, int operand) {
  for (const nxs_vector_op *op = b->op; op < b->op + b->count; op++)
    for (int i = 0; i < 3 && op->argument[i] != NXS_NO_VALUE; i++) {
      const nxs_vector_op *source = &b->op[op->argument[i]];
      if (source->opcode == NXS_V_LOAD && source->number == operand && op->opcode != NXS_V_FROM_U8)
        return false;
    }
  return true;
}

static bool can_pick(const nxs_code *code, const nxs_body *b, int operand, int vector_bytes,
                     int packed_width) {
  nxs_shuffles shuffles;
  for (int vector = 0; vector < code->channels; vector++)
    if (!nxs_plan_shuffles(code, operand, vector_bytes, packed_width, vector, &shuffles))
      return false;
  return is_only_widened(b, operand);
}

/* A row of pixels ends with a round that overlaps the one before. */
static bool suits_pixels(const nxs_schedule *schedule, const nxs_step *step, const nxs_code *code) {
  for (int i = 0; i < step->access_count; i++)
    if (code->overwrites[i] || nxs_accessed(schedule, &step->access[i])->type == NXS_C128)
      return false;
  return step->rank > 1 && step->loop[step->rank - 2].extent >= NXS_WIDEST_VECTOR &&
         step->loop[step->rank - 1].extent <= NXS_CODE_UNROLL;
}

void nxs_choose_picks(const nxs_schedule *schedule, const nxs_step *step, const nxs_body *body,
                      const nxs_body *packed, nxs_code *code) {
  int last = step->rank - 1, vector_bytes = schedule->isa->code_vector_bytes;
  bool joins = step->loop[last].extent < NXS_SHORTEST_ROW;
  code->channels = 0;
  if (step->kind != &nxs_map_step || (joins && !suits_pixels(schedule, step, code))) return;

  bool any = false;
  code->channels = joins ? (int)step->loop[last].extent : 1;
  for (int i = 0; i < step->access_count; i++) {
    const nxs_access *access = &step->access[i];
    const nxs_storage *storage = nxs_accessed(schedule, access);
    int64_t pixel = access->stride[last - joins], channel = joins ? access->stride[last] : 1;
    if (access->writes || access->places || storage->type != NXS_U8 || pixel <= 0 ||
        pixel > BLOCK || nxs_abs(channel) > BLOCK || (channel == 1 && pixel == code->channels))
      continue;
    /* Scratch memory follows a device's own storages. */
    bool is_own = storage->space == NXS_PRIVATE || storage->space == NXS_TILE;
    code->picks[i] = (nxs_pick){(int)pixel, (int)channel, is_own ? INT64_MAX : storage->elements};
    bool fits =
        (!code->packed_width || can_pick(code, packed, i, vector_bytes, code->packed_width)) &&
        can_pick(code, body, i, vector_bytes, 0);
    if (!fits) code->picks[i].pixel = 0;
    any |= fits;
  }
  if (!any) code->channels = 0;
}
