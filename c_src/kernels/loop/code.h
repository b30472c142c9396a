/* A fused loop as machine code, written when the program was compiled. It works on rows of elements
 * as they lie in memory, and gives the bits that the interpreter ops give, except those of a NaN or
 * a sum of floats. */
#ifndef NXS_CODE_H
#define NXS_CODE_H

#include <stdalign.h>

#include "kernels/call.h"

enum {
  NXS_WIDEST_VECTOR = 64,
  /* The vectors that it works on side by side, so that each hides the others' latency. */
  NXS_CODE_UNROLL = 4,
  NXS_ROUND_BYTES = NXS_CODE_UNROLL * NXS_WIDEST_VECTOR,
  /* Beyond these slots are those of the accumulators, during a call, and one for doubts. */
  NXS_CODE_SPILLS = 64,
  NXS_DOUBTS_SLOT = NXS_CODE_SPILLS + NXS_CODE_UNROLL,
  /* A map's shorter rows are joined into one. */
  NXS_SHORTEST_ROW = 8,
  /* The most elements that it is given at a time, and in one row if it adds them up. */
  NXS_CODE_CHUNK = 16384,
  NXS_SUMMED_ROW = 4096,
  /* The most rows that it goes down at a time. */
  NXS_DEEPEST_CALL = 128,
};

/* Where a row starts, and the bytes to the next. */
typedef struct {
  const char *data;
  int64_t step;
} nxs_cursor;

typedef struct {
  /* The columns of a row that make unrolled rounds, packed vectors and whole vectors, and all of
   * them. */
  int64_t unrolled, packed, whole, columns;
  /* The lanes of the last vector that exist, and the same for the parts of c128s. */
  int32_t parts_mask[NXS_WIDEST_VECTOR / 4], mask[NXS_WIDEST_VECTOR / 4];
} nxs_row_shape;

/* The code's only argument. It may count `rows` down, and move the cursors along. */
typedef struct {
  int64_t rows;
  nxs_row_shape row;
  /* A sum down columns sets bits in the lanes whose results are not finite. */
  uint64_t not_finite[NXS_WIDEST_VECTOR / 8];
  nxs_cursor ahead[NXS_MAX_PREFETCHES], operand[NXS_MAX_OPERANDS];
  /* By operand, for a table of rows: the one that the current index has picked, and the bytes to
   * the index whose row is fetched. */
  struct {
    const char *row;
    int64_t lead;
  } found[NXS_MAX_OPERANDS];
  alignas(NXS_WIDEST_VECTOR) char spilled[NXS_DOUBTS_SLOT + 1][NXS_WIDEST_VECTOR];
  /* The result and the arguments of a call. */
  char passed[3][NXS_ROUND_BYTES];
} nxs_frame;

typedef void nxs_code_fn(nxs_frame *frame);

/* Code that reduces leaves an element for each row in operand 0, or one for each column. */
typedef enum {
  NXS_NO_REDUCTION,
  NXS_EXACT_REDUCTION,
  NXS_FLOAT_SUM,
  NXS_FLOAT_EXTREME
} nxs_code_reduction;

/* Bytes that the code picks out of pixels. Its loads reach up to a vector past them. */
typedef struct {
  /* The strides. `pixel` is 0 for an operand that is not read so. */
  int pixel, channel;
  /* The offset at which the operand's memory ends. */
  int64_t end;
} nxs_pick;

/* How the code reads a table. All zeros for any other operand. */
typedef struct {
  /* From column to column. */
  int64_t stride;
  /* Whether it finds each row by the next operand's index. */
  bool finds_rows;
  /* If not 0, the code fetches later rows, and this is the offset at which the indices end. */
  int64_t end;
} nxs_lookup;

typedef struct {
  /* The second, if there is one, writes past the cache. Its rows must be whole cache lines. */
  nxs_code_fn *run[2];
  nxs_code_reduction reduction;
  /* Whether it reduces down the columns. */
  bool goes_down;
  /* Whether it calls precompiled functions. */
  bool calls;
  /* Whether it may meet complex numbers whose results it leaves to the interpreter ops. */
  bool doubts;
  /* The stretches of a prefetch that it fetches. */
  int fetches;
  /* By operand, whether a row of it is one element, which every lane gets, and whether it is
   * written where another is read. */
  bool *repeats, *overwrites;
  /* By operand, the stride at which it loads a row that is not dense, or 0. */
  int *strides;
  /* By operand, and whether any of them fetches. */
  nxs_lookup *lookups;
  bool fetches_rows;
  /* By operand. If it picks any, a column is a pixel of so many `channels`, and otherwise that is
   * 0. With more than one, they are the call's last loop, and a row must have a vector's lanes of
   * pixels. */
  nxs_pick *picks;
  int channels;
  /* The elements that it takes a vector to hold. */
  int lanes;
  /* If not 0, it does most of a row in lanes of so many bytes. */
  int packed_width;
} nxs_code;

/* Whether the code takes the call's last two loops as one row. Down columns, it masks a short one.
 */
static inline bool nxs_code_joins_rows(const nxs_code *code, const nxs_call *call) {
  return call->extent[call->rank - 1] < NXS_SHORTEST_ROW && !code->goes_down;
}

/* Whether the code reads the operand where it lies, though its rows are not dense. */
static inline bool nxs_code_gathers(const nxs_code *code, int operand) {
  return code->repeats[operand] || code->picks[operand].pixel || code->strides[operand] ||
         code->lookups[operand].stride;
}

/* Whether the call's last loop is as the code expects. */
bool nxs_code_suits(const nxs_code *code, const nxs_call *call);

/* Whether the code would read past an operand's end, in a box of the call that starts at `index`.
 */
bool nxs_code_overruns(const nxs_code *code, const nxs_call *call, const int64_t *index,
                       const int64_t *extent);

/* Chooses the last loop but one: the longest reduced one for code that goes down columns, and for a
 * map one that is not short. */
void nxs_code_arrange(const nxs_code *code, nxs_call *call);

/* The rows that such code takes at a time. */
int64_t nxs_code_depth(const nxs_call *call);

/* Whether one pass of such code gives whole results, which it can write in their place. */
bool nxs_code_finishes(const nxs_call *call);

/* Whether the code can take each plane of the call whole, with nothing to stage or to add up. */
bool nxs_code_takes_planes(const nxs_code *code, const nxs_call *call);

/* Runs such a call, and returns as nxs_run_code does. */
bool nxs_run_planes(const nxs_code *code, const nxs_call *call);

/* A call that is one such plane, worked out but for where its operands start. */
typedef struct {
  int64_t rows;
  nxs_row_shape row;
  nxs_type type;
  /* By operand, the bytes to its next row. */
  int64_t *step;
} nxs_plane;

/* Returns false if the call is no such plane. Only the types, strides and presence of its operands
 * count. */
bool nxs_plan_plane(const nxs_code *code, nxs_call *call, nxs_plane *plane);

/* Returns as nxs_run_code does. */
bool nxs_run_plane(const nxs_code *code, const nxs_plane *plane, char *const *starts, int count);

void nxs_code_set_columns(nxs_row_shape *row, const nxs_code *code, int64_t columns);

/* The frame's operands must be set, and `stages_results` if some go through a staging area. Returns
 * false if the code had doubts, if a float sum is not finite, which a wider accumulator might have
 * been, or if an extreme is NaN, whose bits are lost.
 */
bool nxs_run_code(const nxs_code *code, nxs_frame *frame, const nxs_call *call, int64_t rows,
                  bool stages_results);

#endif
