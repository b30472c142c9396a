/* Hands out pieces of a kernel's scratch. Without a `base`, it only counts their bytes. */
#ifndef NXS_PIECES_H
#define NXS_PIECES_H

#include <stddef.h>

#include "base/limits.h"

typedef struct {
  char *base;
  int64_t used;
} nxs_pieces;

static inline char *nxs_piece(nxs_pieces *pieces, int64_t bytes) {
  char *piece = pieces->base ? pieces->base + pieces->used : NULL;
  pieces->used += nxs_round_up(bytes, NXS_ALIGNMENT);
  return piece;
}

#endif
