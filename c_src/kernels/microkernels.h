/* The leaf kernels of matmuls. Strides count elements. */
#ifndef NXS_MICROKERNELS_H
#define NXS_MICROKERNELS_H

#include <stdint.h>

#include "base/types.h"

/* A matrix in memory. */
typedef struct {
  char *data;
  int64_t row, column;
} nxs_matrix_view;

/* c = a * b, or c += a * b, where a is m by k and b is k by n. */
typedef struct {
  nxs_matrix_view a, b, c;
  int64_t m, n, k;
  bool accumulate;
} nxs_matmul;

typedef struct {
  void (*multiply[NXS_COMPUTE_TYPES])(const nxs_matmul *matmul);
} nxs_plain_matmul_kernels;

enum {
  NXS_MICROKERNEL_ROWS = 6,
  NXS_INNER_ROWS = 2,
  NXS_INNER_COLUMNS = 4,
  NXS_MAX_PACKED = 1024,
  NXS_MAX_PACKED_ROWS = 384
};

/* A few dense rows of a times panels of b, each of which is as wide as the microkernel. */
typedef struct {
  int rows;
  const char *const *a;
  /* For the indirect microkernel, the offsets of a row's elements. */
  const int64_t *along;
  /* If not NULL, NXS_MICROKERNEL_ROWS rows that are needed next. The microkernel fetches them, and
   * its c. */
  const char *const *next;
  const char *b;
  int64_t b_row, b_panel;
  char *c[NXS_MICROKERNEL_ROWS];
  int64_t panels, depth;
  /* If not 0, only so many columns of the one panel matter, but all of `a` and `c` must be set. */
  int64_t columns;
  bool accumulates;
  /* Weights that are needed later. With each panel it fetches `step` bytes for each row of b. */
  struct {
    const char *start;
    int64_t step, panel_bytes;
  } ahead;
} nxs_microkernel_args;

typedef void nxs_microkernel_fn(const nxs_microkernel_args *args);

enum { NXS_GEMV_ROWS = 2 * NXS_MICROKERNEL_ROWS };

/* Up to NXS_GEMV_ROWS rows of a times some rows of b, which come from memory as it goes. It adds
 * in the same order as a microkernel. */
typedef struct {
  /* Even, or 1. */
  int64_t rows;
  int64_t depth;
  /* Whole vectors, counted from the start of a panel. c has only those. */
  int64_t first, end;
  const char *a[NXS_GEMV_ROWS], *b;
  char *c;
  int64_t a_step, b_row, b_panel, c_row;
  /* How far ahead of itself it fetches b. */
  int64_t lead;
  /* Whether the sums go on from those in c. */
  bool continues;
} nxs_gemv_args;

/* The offsets of some columns, and how many lie side by side from each one on. */
typedef struct {
  int64_t count, at[NXS_MAX_PACKED];
  int16_t run[NXS_MAX_PACKED];
} nxs_columns;

/* Copies the elements at `row[i] + columns->at[j]` into panels. Zeros fill up the last vector. */
typedef struct {
  char *to;
  int64_t to_row, to_panel;
  const char *from;
  const int64_t *row;
  int64_t rows;
  const nxs_columns *columns;
} nxs_packing;

typedef struct {
  /* Of a panel, and of a vector. */
  int64_t columns, lanes;
  nxs_microkernel_fn *microkernel;
  /* The same for rows of a that are not dense. All of `a` and `c` must be set. */
  nxs_microkernel_fn *indirect;
  /* Takes dense sums to a range of the columns of a row of c. */
  void (*store_result)(char *row, const nxs_columns *columns, int64_t first, int64_t count,
                       const char *sums, bool accumulates);
  /* Packs nothing, and does not accumulate. Rows of b and c are dense, and at least 16 bytes. */
  void (*small)(const nxs_matmul *matmul);
} nxs_microkernels;

/* How `count` elements of 32 bits share one lane. Each of two keeps its 16 bits from `shift` on,
 * and each of four its low byte, to which those of a add `offset`. */
typedef struct {
  int count, shift, offset;
} nxs_joining;

typedef struct {
  nxs_microkernels by[NXS_U64 + 1];
  /* Joins neighbours in a run of a. `to` may be `from`. */
  void (*join_run)(char *to, const char *from, int64_t count, nxs_joining how);
  /* Joins the rows of a panel of b. Fours are followed by a row that the sums start from, which
   * makes up for the offset. */
  void (*join_rows)(char *panel, int64_t rows, nxs_joining how);
  /* Whether they were measured to be as fast as OpenBLAS on large matrices. */
  bool match_blas;
} nxs_gemm_kernels;

/* The sum of an inner product so far. */
typedef union {
  double real;
  uint64_t whole;
} nxs_inner_sum;

/* They read b, or what is to be packed, in its own type. A narrow one is widened to 32 bits. */
typedef struct {
  void (*gemv)(const nxs_gemv_args *args);
  /* Adds the inner products of 1 or NXS_INNER_ROWS dense vectors with NXS_INNER_COLUMNS others. */
  void (*inner)(const char *const *a, int rows, const char *const *b, int64_t depth,
                nxs_inner_sum *sums);
  void (*pack)(const nxs_packing *packing);
} nxs_reader;

/* For matmuls of floats and of integers. All NULL for a type that must be converted first. */
typedef struct {
  nxs_reader floats[NXS_TYPE_COUNT], integers[NXS_TYPE_COUNT];
} nxs_reader_kernels;

static inline const nxs_reader *nxs_reader_for(const nxs_reader_kernels *readers, nxs_type stored,
                                               nxs_type computed) {
  return &(nxs_is_integer(computed) ? readers->integers : readers->floats)[stored];
}

#endif
