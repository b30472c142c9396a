/* Sorts the loops into batch, m, n and k by who moves with them. An operand that is a matrix to
 * BLAS is used in place; any other is packed a block at a time. */
#include "kernels/dot.h"

#include <string.h>

#include "kernels/blas.h"
#include "kernels/elements.h"

enum { M, N, K, GROUPS };
enum {
  BLOCK = 384,
  /* The most that one block may cost, in f32 multiply-adds of BLAS: about 25 ms. */
  MAX_COST = 1 << 30,
  /* BLAS itself goes along k in pieces no longer than this, so cutting k that far is free. */
  DEEP = 512,
};

/* Operand 0 is c, 1 is a and 2 is b. */
static const int row_group[3] = {M, M, K};
static const int column_group[3] = {N, K, N};

typedef struct {
  const nxs_call *call;
  nxs_type type;
  nxs_odometer group[GROUPS];
  int64_t size[GROUPS];
  bool uses_blas;
  /* NULL for an operand that is used in place. */
  char *packed[3];
  /* The size of a whole block, and the block being multiplied. */
  int64_t block[GROUPS];
  int64_t start[GROUPS], length[GROUPS];
} dot;

static int64_t packed_bytes(double volume, nxs_type type) {
  int64_t elements = volume < BLOCK * BLOCK ? (int64_t)volume : (int64_t)BLOCK * BLOCK;
  return nxs_round_up(elements * nxs_width(type), NXS_ALIGNMENT);
}

int64_t nxs_dot_scratch(double volume, nxs_type type) {
  return 3 * packed_bytes(volume, type);
}

/* The stride of the group's innermost loop. */
static int64_t inner_stride(const dot *d, int operand, int group) {
  const nxs_odometer *loops = &d->group[group];
  return loops->count ? d->call->operand[operand].stride[loops->loop[loops->count - 1]] : 0;
}

/* Whether the operand walks the group's loops with one stride. */
static bool is_linear(const dot *d, int operand, int group) {
  const nxs_odometer *loops = &d->group[group];
  const int64_t *stride = d->call->operand[operand].stride;
  for (int i = 1; i < loops->count; i++)
    if (stride[loops->loop[i - 1]] != stride[loops->loop[i]] * d->call->extent[loops->loop[i]])
      return false;
  return true;
}

static nxs_plane plane_of(const dot *d, int operand, char *data) {
  return (nxs_plane){data, inner_stride(d, operand, row_group[operand]),
                     inner_stride(d, operand, column_group[operand])};
}

static bool usable_in_place(const dot *d, int operand) {
  int rows = row_group[operand], columns = column_group[operand];
  return is_linear(d, operand, rows) && is_linear(d, operand, columns) &&
         (!d->uses_blas ||
          nxs_blas_accepts(plane_of(d, operand, NULL), d->size[rows], d->size[columns]));
}

/* Lists the operand's offset for each of the group's indices in the current block. */
static void list_offsets(const dot *d, int operand, int group, int64_t *offsets) {
  const nxs_odometer *loops = &d->group[group];
  const int64_t *stride = d->call->operand[operand].stride, *extent = d->call->extent;
  int64_t index[NXS_MAX_LOOPS], rest = d->start[group];
  for (int i = loops->count - 1; i >= 0; i--) {
    index[loops->loop[i]] = rest % extent[loops->loop[i]];
    rest /= extent[loops->loop[i]];
  }
  for (int64_t at = 0; at < d->length[group]; at++) {
    offsets[at] = 0;
    for (int i = 0; i < loops->count; i++)
      offsets[at] += index[loops->loop[i]] * stride[loops->loop[i]];
    nxs_odometer_next(loops, extent, index);
  }
}

/* A packed block is dense along the group that the operand is denser in. */
static bool packs_by_column(const dot *d, int operand) {
  nxs_plane plane = plane_of(d, operand, NULL);
  return plane.row != 0 && (plane.column == 0 || nxs_abs(plane.row) < nxs_abs(plane.column));
}

static inline void move_line(char *dense, char *line, const int64_t *offsets, int64_t count,
                             int64_t width, bool outward) {
  for (int64_t i = 0; i < count; i++) {
    char *packed = dense + i * width, *element = line + offsets[i] * width;
    memcpy(outward ? element : packed, outward ? packed : element, (size_t)width);
  }
}

/* Copies the current block of an input to its packed form, or that of the result from it. */
static void move_block(const dot *d, int operand, char *data) {
  bool by_column = packs_by_column(d, operand), outward = operand == 0;
  int outer = (by_column ? column_group : row_group)[operand];
  int inner = (by_column ? row_group : column_group)[operand];
  int64_t outer_offsets[BLOCK], inner_offsets[BLOCK];
  list_offsets(d, operand, outer, outer_offsets);
  list_offsets(d, operand, inner, inner_offsets);

  int64_t width = nxs_width(d->type), count = d->length[inner];
  for (int64_t i = 0; i < d->length[outer]; i++) {
    char *dense = d->packed[operand] + i * count * width, *line = data + outer_offsets[i] * width;
    /* A constant width turns each copy into one load and one store. */
    switch (width) {
    case 4: move_line(dense, line, inner_offsets, count, 4, outward); break;
    case 8: move_line(dense, line, inner_offsets, count, 8, outward); break;
    default: move_line(dense, line, inner_offsets, count, 16, outward); break;
    }
  }
}

static nxs_plane block_of(const dot *d, int operand, char *data) {
  int rows = row_group[operand], columns = column_group[operand];
  if (!d->packed[operand]) {
    nxs_plane plane = plane_of(d, operand, data);
    plane.data +=
        (d->start[rows] * plane.row + d->start[columns] * plane.column) * nxs_width(d->type);
    return plane;
  }
  if (operand != 0) move_block(d, operand, data);
  return packs_by_column(d, operand) ? (nxs_plane){d->packed[operand], 1, d->length[rows]}
                                     : (nxs_plane){d->packed[operand], d->length[columns], 1};
}

static double block_cost(const dot *d) {
  enum { PER_ELEMENT_MOVED = 64, WITHOUT_BLAS = 128 };
  double m = (double)d->block[M], n = (double)d->block[N], k = (double)d->block[K];
  if (!d->uses_blas) return WITHOUT_BLAS * m * n * k;
  double weight = nxs_width(d->type) / (nxs_types[d->type].family == NXS_COMPLEX ? 2.0 : 4.0);
  return weight * (m * n * k + PER_ELEMENT_MOVED * (m * k + k * n + m * n));
}

/* A packed operand must fit its scratch, and a block must be brief, since it cannot be stopped. */
static void choose_blocks(dot *d) {
  memcpy(d->block, d->size, sizeof d->block);
  for (int operand = 0; operand < 3; operand++) {
    if (!d->packed[operand]) continue;
    d->block[row_group[operand]] = nxs_min(d->size[row_group[operand]], BLOCK);
    d->block[column_group[operand]] = nxs_min(d->size[column_group[operand]], BLOCK);
  }
  while (block_cost(d) > MAX_COST) {
    int group = d->block[K] > DEEP ? K : d->block[M] > d->block[N] ? M : N;
    d->block[group] = nxs_round_up(nxs_ceil_div(d->block[group], 2), 16);
  }
}

static bool next_block(dot *d, int group, bool first) {
  d->start[group] = first ? 0 : d->start[group] + d->length[group];
  d->length[group] = nxs_min(d->size[group] - d->start[group], d->block[group]);
  return d->length[group] > 0 && !d->call->pace->stopped;
}

static void multiply_block(dot *d, char *const data[3]) {
  for (bool first = true; next_block(d, K, first); first = false) {
    nxs_product product = {block_of(d, 1, data[1]),
                           block_of(d, 2, data[2]),
                           block_of(d, 0, data[0]),
                           d->length[M],
                           d->length[N],
                           d->length[K],
                           !first};
    if (d->uses_blas) {
      nxs_blas_multiply(&product, d->type);
    } else {
      d->call->isa->products->multiply[d->type](&product);
    }
    if (!nxs_go_on(d->call->pace, product.m * product.n * product.k)) return;
  }
  if (d->packed[0]) move_block(d, 0, data[0]);
}

/* A device whose share of the reduced loops is empty still owes its partial sums. */
static void clear_result(nxs_call *call) {
  nxs_odometer kept = {0};
  for (int loop = 0; loop < call->rank; loop++)
    if (call->role[loop] != NXS_REDUCED) nxs_odometer_add(&kept, loop, 1);
  int64_t index[NXS_MAX_LOOPS] = {0};
  do {
    memset(nxs_address_at(call, call->operand, index), 0, (size_t)nxs_width(call->operand->type));
  } while (nxs_go_on(call->pace, 1) && nxs_odometer_next(&kept, call->extent, index));
}

void nxs_run_dot(nxs_call *call) {
  nxs_call_simplify(call);
  dot d = {.call = call, .type = call->operand[0].type, .size = {1, 1, 1}};
  nxs_odometer batch = {0};
  for (int loop = 0; loop < call->rank; loop++) {
    int group = call->role[loop] == NXS_REDUCED      ? K
                : call->operand[2].stride[loop] == 0 ? M
                : call->operand[1].stride[loop] == 0 ? N
                                                     : GROUPS;
    nxs_odometer_add(group == GROUPS ? &batch : &d.group[group], loop, 1);
    if (group != GROUPS) d.size[group] *= call->extent[loop];
  }
  if (d.size[K] == 0) {
    clear_result(call);
    return;
  }

  double volume = (double)d.size[M] * (double)d.size[N] * (double)d.size[K];
  d.uses_blas = !nxs_is_integer(d.type) && volume > NXS_SMALL_PRODUCT && d.size[M] * d.size[N] > 1;
  for (int operand = 0; operand < 3; operand++)
    if (!usable_in_place(&d, operand))
      d.packed[operand] = call->scratch + operand * packed_bytes(volume, d.type);
  choose_blocks(&d);

  int64_t index[NXS_MAX_LOOPS] = {0};
  do {
    char *data[3];
    for (int operand = 0; operand < 3; operand++)
      data[operand] = nxs_address_at(call, &call->operand[operand], index);
    for (bool first_m = true; next_block(&d, M, first_m); first_m = false)
      for (bool first_n = true; next_block(&d, N, first_n); first_n = false)
        multiply_block(&d, data);
  } while (!call->pace->stopped && nxs_odometer_next(&batch, call->extent, index));
}
