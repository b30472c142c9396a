/* Machine code for the fused loops of a schedule, and the light steps in its `while` loops,
 * on x86-64 with AVX2 or AVX-512.
 * Wherever a loop or the system does not allow it, the loop keeps to its interpreter ops. */
#ifndef NXS_JIT_H
#define NXS_JIT_H

#include "base/status.h"
#include "schedule/step_kinds.h"

/* Memory that can be executed and not written. A zeroed one is empty. */
typedef struct {
  void *start;
  size_t bytes;
} nxs_code_pages;

/* Sets `kernel.code` or `scalar_code` of the steps that get some, in `heap` and `pages`. The caller
 * frees `pages`, also after a failure. */
nxs_status nxs_jit(nxs_schedule *schedule, const char *constants, nxs_heap *heap,
                   nxs_code_pages *pages);

void nxs_code_pages_free(nxs_code_pages *pages);

#endif
