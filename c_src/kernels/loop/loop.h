/* The kernel for fused elementwise ops, which may end in a reduction. */
#ifndef NXS_LOOP_H
#define NXS_LOOP_H

#include "kernels/call.h"
#include "kernels/loop/code.h"

typedef struct {
  /* Their operands are the call's, then `slot_count` blocks of scratch. NULL when the reduction
   * reads operand 1 as it is. */
  const nxs_interpreter_op *ops;
  int slot_count;
  /* Of the widest lane in the chain. */
  int lane_bytes;
  /* If not NULL, what the interpreter ops store to operand 0 is reduced into operand 0. */
  const nxs_reduction_kernel *reduction;
  /* The most lanes that are worked on at a time. */
  int64_t chunk;
  /* If not NULL, it takes the interpreter ops' place in the calls that it suits. */
  const nxs_code *code;
  /* The same for a call with a quantized table. It takes all looked-up rows from staging areas. */
  const nxs_code *code_for_forms;
} nxs_loop_kernel;

/* A fused op needs a slot for its result, and a conversion two for each of its three hops. */
enum { NXS_MAX_SLOTS = 8 * NXS_MAX_FUSED_OPS };

/* Returns the chunk for a step of `volume` iterations. */
int64_t nxs_loop_chunk(double volume, bool has_ops);

int64_t nxs_loop_scratch(const nxs_loop_kernel *kernel, const nxs_isa *isa, int operand_count);

void nxs_run_loop(nxs_call *call, const nxs_loop_kernel *kernel);

#endif
