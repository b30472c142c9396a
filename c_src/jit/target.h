/* What the register allocator asks of a machine. jit/x86 is the only one. */
#ifndef NXS_TARGET_H
#define NXS_TARGET_H

#include "base/heap.h"
#include "base/limits.h"
#include "jit/ir.h"
#include "kernels/loop/code.h"

/* Code being written. Once `failed` is set, for lack of memory, the bytes mean nothing. */
typedef struct {
  nxs_heap *heap;
  NXS_LIST(uint8_t) bytes;
  int vector_bytes;
  bool failed;
  /* Of the loop at hand: the lanes of a vector, and by operand the bytes of an element. */
  const nxs_code *code;
  int lanes, width[NXS_MAX_OPERANDS];
  /* While a body of jit/packed.h is being written, the bytes of its lanes. Otherwise 0. */
  int packed_width;
  /* The target's own: by operand, the register that points to its row, and the operand that the
   * spare register points into, for those that have none. */
  int row[NXS_MAX_OPERANDS];
  int64_t pointed;
  /* Also its own: where the shuffles of each picked or strided operand lie among the constants. */
  int shuffles[NXS_MAX_OPERANDS];
} nxs_assembly;

/* The lanes of a row's last vector, also as wide ones, the lanes of a reduction that have met a
 * NaN, and its accumulator. Down columns, each vector has an accumulator, counted back from that.
 */
enum { NXS_WIDE_MASK_REGISTER = 12, NXS_MASK_REGISTER, NXS_NAN_REGISTER, NXS_ACCUMULATOR_REGISTER };

static inline bool nxs_has_wide_lanes(const nxs_assembly *a) {
  return 8 * a->lanes == a->vector_bytes;
}

/* A vector of the row, counted from the place that the loop has come to. */
typedef struct {
  int64_t operand;
  int vector;
  /* Whether only the lanes of the mask exist, and whether a store goes past the cache. */
  bool masked, non_temporal;
  /* Which of the two that hold as many c128s. */
  int half;
  /* The lanes that it shares with the vector before it. */
  int overlap;
} nxs_vector_at;

/* A bit for each vector register. There are at least 16. */
uint32_t nxs_vector_registers(const nxs_assembly *a);

/* Comes before the operations of each round. */
void nxs_emit_round_start(nxs_assembly *a, bool masked);

/* `to` may be one of `from`. */
void nxs_emit_compute(nxs_assembly *a, nxs_vector_opcode opcode, bool wide, int to, const int *from,
                      int number);

void nxs_emit_constant(nxs_assembly *a, int to, const nxs_body *body, int value);
void nxs_emit_broadcast(nxs_assembly *a, int to, int64_t operand, int half);
void nxs_emit_load(nxs_assembly *a, int to, nxs_vector_at at);
void nxs_emit_strided_load(nxs_assembly *a, int to, nxs_vector_at at, int spare);
/* A load and an operation for which nxs_widens holds, in one. Only a picked operand may be at a
 * masked vector. */
void nxs_emit_widening_load(nxs_assembly *a, nxs_vector_opcode opcode, int to, nxs_vector_at at);
void nxs_emit_store(nxs_assembly *a, int from, nxs_vector_at at);
void nxs_emit_spill(nxs_assembly *a, int from, int slot);
void nxs_emit_reload(nxs_assembly *a, int to, int slot);

/* A call takes each argument's vectors from the frame, and leaves its result's there. It destroys
 * the vector registers, and must be followed by nxs_emit_round_start. */
void nxs_emit_argument(nxs_assembly *a, nxs_type type, int argument, int vector, int from);
void nxs_emit_call(nxs_assembly *a, const nxs_callee *callee, int vectors);
void nxs_emit_result(nxs_assembly *a, nxs_type type, int vector, int to);

/* Loads a round's vectors up to `last`. It takes their s32 offsets as a call takes its argument. */
void nxs_emit_lookup(nxs_assembly *a, nxs_vector_at last, const int *to, int spare);

#endif
