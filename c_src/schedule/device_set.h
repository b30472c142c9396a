/* A set of device ids, or of positions in a mesh. A zeroed one is empty. */
#ifndef NXS_DEVICE_SET_H
#define NXS_DEVICE_SET_H

#include <stdbool.h>
#include <stdint.h>

#include "base/limits.h"

enum { NXS_DEVICE_WORDS = NXS_MAX_DEVICES / 64 };

typedef struct {
  uint64_t word[NXS_DEVICE_WORDS];
} nxs_device_set;

static inline void nxs_add_device(nxs_device_set *set, int device) {
  set->word[device / 64] |= UINT64_C(1) << device % 64;
}

static inline bool nxs_has_device(const nxs_device_set *set, int device) {
  return set->word[device / 64] >> device % 64 & 1;
}

static inline int nxs_device_count(const nxs_device_set *set) {
  int count = 0;
  for (int i = 0; i < NXS_DEVICE_WORDS; i++)
    count += __builtin_popcountll(set->word[i]);
  return count;
}

static inline bool nxs_share_a_device(const nxs_device_set *a, const nxs_device_set *b) {
  uint64_t common = 0;
  for (int i = 0; i < NXS_DEVICE_WORDS; i++)
    common |= a->word[i] & b->word[i];
  return common;
}

#endif
