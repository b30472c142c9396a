/* The runtime's fixed limits, and the integer helpers that everything shares. */
#ifndef NXS_LIMITS_H
#define NXS_LIMITS_H

#include <stdint.h>

enum {
  NXS_MAX_DEVICES = 256,
  NXS_MAX_MESH_RANK = 8,
  NXS_MAX_RANK = 32,
  NXS_MAX_NESTING = 2048,
  /* Loops of one step, not counting those that run once. */
  NXS_MAX_LOOPS = 31,
  NXS_MAX_FUSED_OPS = 48,
  /* A fused op adds at most three inputs and one output. */
  NXS_MAX_OPERANDS = 4 * NXS_MAX_FUSED_OPS,
  /* Of buffers and arenas: a cache line, and the widest vector. */
  NXS_ALIGNMENT = 64,
};

/* Small enough that no product of a size, a width and a device count overflows. */
#define NXS_MAX_ELEMENTS (INT64_C(1) << 44)

static inline int64_t nxs_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static inline int64_t nxs_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

static inline int64_t nxs_abs(int64_t a) {
  return a < 0 ? -a : a;
}

static inline int64_t nxs_ceil_div(int64_t a, int64_t b) {
  return (a + b - 1) / b;
}

static inline int64_t nxs_round_up(int64_t a, int64_t multiple) {
  return nxs_ceil_div(a, multiple) * multiple;
}

#endif
