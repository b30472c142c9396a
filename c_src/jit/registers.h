/* Writes a body's instructions for a few vectors side by side, and picks their registers. */
#ifndef NXS_REGISTERS_H
#define NXS_REGISTERS_H

#include "jit/target.h"
#include "schedule/schedule.h"

typedef struct {
  int vectors;
  /* Whether only the lanes of the frame's mask exist. */
  bool masked;
  /* NULL, or the step's accesses, some of which write past the cache. */
  const nxs_access *non_temporal;
  /* Whether its reduction keeps the vectors apart. */
  bool goes_down;
  /* The lanes that its last vector shares with the one before. */
  int overlap;
} nxs_round;

static inline nxs_vector_at nxs_vector_of(nxs_round round, int64_t operand, int vector, int half) {
  return (nxs_vector_at){operand, vector, round.masked,
                         false,   half,   vector == round.vectors - 1 ? round.overlap : 0};
}

/* Returns false if the body needs more room than the registers and the frame have. */
bool nxs_write_round(nxs_assembly *a, const nxs_body *body, nxs_round round);

#endif
