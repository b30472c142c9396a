/* Attention of some queries to the keys that they share. */
#ifndef NXS_ATTENTION_HEAD_H
#define NXS_ATTENTION_HEAD_H

#include "base/mesh.h"
#include "kernels/call.h"

/* In the order of a call's operands, after its result. */
enum {
  NXS_Q,
  NXS_K,
  NXS_V,
  NXS_SCALE,
  NXS_START,
  NXS_END,
  NXS_FILL,
  NXS_MASK,
  NXS_BIAS,
  NXS_INPUTS
};

/* A key is skipped if its fill or bias is this low. That only holds for a query whose largest score
 * is then far higher. */
#define NXS_HIDING (-8192.0F)
#define NXS_FAR_ABOVE_HIDING (NXS_HIDING / 2)

typedef struct {
  int64_t keys, depth, width;
  /* What a masked key's score has beside the fill. */
  bool keeps_score, keeps_bias;
  /* If more than 1, the keys that are not skipped are divided into so many parts. */
  int parts;
} nxs_attention;

typedef struct {
  const nxs_attention *problem;
  int64_t queries;
  /* A row for each query, but for the keys and values, which have one for each key. */
  nxs_typed_matrix in[NXS_INPUTS];
  /* Dense rows. In one part of several, each is followed by its max and total. */
  char *out;
  int64_t out_row;
  /* -1 for all the keys. */
  int part;
} nxs_head;

int64_t nxs_head_scratch(const nxs_attention *problem);

enum { NXS_MOST_HEADS = 16 };

/* The heads differ only in where their data lie. Uses the call's instruction set, scratch and
 * preemption. */
void nxs_attend(const nxs_call *call, const nxs_head *heads, int count);

#endif
