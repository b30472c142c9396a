/* Picks the kernel for a matmul. BLAS and the plain kernel take an operand in place if it is a
 * matrix to them, and otherwise a packed block of it at a time. */
#include "kernels/matmul/dot.h"

#include <string.h>

#include "kernels/blas/blas.h"
#include "kernels/elements.h"
#include "kernels/matmul/gemm.h"
#include "kernels/matmul/small.h"
#include "kernels/matmul/winograd.h"

enum {
  BLOCK = 384,
  /* The most that one block may cost, in f32 multiply-adds of BLAS: about 25 ms. */
  MAX_COST = 1 << 30,
  /* BLAS itself goes along k in pieces no longer than this, so cutting k that far is free. */
  DEEP = 512,
  LARGE_SIDE = 32,
};

/* Operand 0 is c, 1 is a and 2 is b. */
static const int row_group[3] = {NXS_M, NXS_M, NXS_K};
static const int column_group[3] = {NXS_N, NXS_K, NXS_N};

typedef struct {
  nxs_contraction p;
  bool uses_blas;
  /* NULL for an operand that is used in place. */
  char *packed[3];
  /* The size of a whole block, and the block being multiplied. */
  int64_t block[NXS_GROUPS];
  int64_t start[NXS_GROUPS], length[NXS_GROUPS];
} dot;

/* Real numbers come here only as small matmuls, or as a lone inner product. */
static int64_t packed_bytes(double volume, nxs_type type) {
  int64_t most = type <= NXS_U64 ? NXS_SMALL_MATMUL : BLOCK * BLOCK;
  int64_t elements = volume < (double)most ? (int64_t)volume : most;
  return nxs_round_up(elements * nxs_width(type), NXS_ALIGNMENT);
}

int64_t nxs_dot_scratch(const nxs_matmul_plan *plan, double volume, int rank, nxs_type type) {
  bool uses_gemm = type <= NXS_U64 && volume > NXS_SMALL_MATMUL;
  if (uses_gemm && type == NXS_F32 && rank >= NXS_WINOGRAD_LOOPS)
    return nxs_max(NXS_WINOGRAD_SCRATCH, nxs_gemm_scratch(plan));
  return nxs_max(3 * packed_bytes(volume, type), uses_gemm ? nxs_gemm_scratch(plan) : 0);
}

static nxs_matrix_view plane_of(const dot *d, int operand, char *data) {
  return (nxs_matrix_view){data, nxs_inner_stride(&d->p, operand, row_group[operand]),
                           nxs_inner_stride(&d->p, operand, column_group[operand])};
}

static bool usable_in_place(const dot *d, int operand) {
  int rows = row_group[operand], columns = column_group[operand];
  return nxs_is_linear(&d->p, operand, rows) && nxs_is_linear(&d->p, operand, columns) &&
         (!d->uses_blas ||
          (nxs_blas_can_read(d->p.call->operand[operand].base, d->p.type) &&
           nxs_blas_accepts(plane_of(d, operand, NULL), d->p.size[rows], d->p.size[columns])));
}

/* A packed block is dense along the group that the operand is denser in. */
static bool packs_by_column(const dot *d, int operand) {
  nxs_matrix_view plane = plane_of(d, operand, NULL);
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
  nxs_list_offsets(&d->p, operand, outer, d->start[outer], d->length[outer], outer_offsets);
  nxs_list_offsets(&d->p, operand, inner, d->start[inner], d->length[inner], inner_offsets);

  int64_t width = nxs_width(d->p.type), count = d->length[inner];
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

static nxs_matrix_view block_of(const dot *d, int operand, char *data) {
  int rows = row_group[operand], columns = column_group[operand];
  if (!d->packed[operand]) {
    nxs_matrix_view plane = plane_of(d, operand, data);
    plane.data +=
        (d->start[rows] * plane.row + d->start[columns] * plane.column) * nxs_width(d->p.type);
    return plane;
  }
  if (operand != 0) move_block(d, operand, data);
  return packs_by_column(d, operand) ? (nxs_matrix_view){d->packed[operand], 1, d->length[rows]}
                                     : (nxs_matrix_view){d->packed[operand], d->length[columns], 1};
}

static double block_cost(const dot *d) {
  enum { PER_ELEMENT_MOVED = 64, WITHOUT_BLAS = 128 };
  double m = (double)d->block[NXS_M], n = (double)d->block[NXS_N], k = (double)d->block[NXS_K];
  if (!d->uses_blas) return WITHOUT_BLAS * m * n * k;
  double weight = nxs_width(d->p.type) / (nxs_types[d->p.type].family == NXS_COMPLEX ? 2.0 : 4.0);
  return weight * (m * n * k + PER_ELEMENT_MOVED * (m * k + k * n + m * n));
}

/* A packed operand must fit its scratch, and a block must be brief, since it cannot be stopped. */
static void choose_blocks(dot *d) {
  memcpy(d->block, d->p.size, sizeof d->block);
  for (int operand = 0; operand < 3; operand++) {
    if (!d->packed[operand]) continue;
    d->block[row_group[operand]] = nxs_min(d->p.size[row_group[operand]], BLOCK);
    d->block[column_group[operand]] = nxs_min(d->p.size[column_group[operand]], BLOCK);
  }
  while (block_cost(d) > MAX_COST) {
    int group = d->block[NXS_K] > DEEP ? NXS_K : d->block[NXS_M] > d->block[NXS_N] ? NXS_M : NXS_N;
    d->block[group] = nxs_round_up(nxs_ceil_div(d->block[group], 2), 16);
  }
}

static bool next_block(dot *d, int group, bool first) {
  d->start[group] = first ? 0 : d->start[group] + d->length[group];
  d->length[group] = nxs_min(d->p.size[group] - d->start[group], d->block[group]);
  return d->length[group] > 0 && !d->p.call->preemption->stopped;
}

/* A block of a wide result spans many pages, and the system may take longer to supply new ones than
 * BLAS to fill them. Writing to each line first spends that time where the run can stop. */
static bool touch_result(const dot *d, const nxs_matmul *matmul) {
  nxs_matrix_view c = matmul->c;
  int64_t lines = c.row > c.column ? matmul->m : matmul->n, stride = nxs_max(c.row, c.column);
  for (int64_t i = 0; i < lines; i++) {
    ((char *)c.data)[i * stride * nxs_width(d->p.type)] = 0;
    if (!nxs_may_continue(d->p.call->preemption, stride)) return false;
  }
  return true;
}

static void multiply_block(dot *d, char *const data[3]) {
  for (bool first = true; next_block(d, NXS_K, first); first = false) {
    nxs_matmul matmul = {block_of(d, 1, data[1]),
                         block_of(d, 2, data[2]),
                         block_of(d, 0, data[0]),
                         d->length[NXS_M],
                         d->length[NXS_N],
                         d->length[NXS_K],
                         !first};
    if (d->uses_blas) {
      if (first && !touch_result(d, &matmul)) return;
      nxs_blas_multiply(&matmul, d->p.type);
    } else {
      d->p.call->isa->plain_matmul->multiply[d->p.type](&matmul);
    }
    if (!nxs_may_continue(d->p.call->preemption, matmul.m * matmul.n * matmul.k)) return;
  }
  if (d->packed[0]) move_block(d, 0, data[0]);
}

/* A device whose share of the reduced loops is empty still owes its partial sums. */
static void clear_result(nxs_call *call) {
  nxs_index_iterator kept = {0};
  for (int loop = 0; loop < call->rank; loop++)
    if (call->role[loop] != NXS_REDUCED) nxs_iterator_add(&kept, loop, 1);
  int64_t index[NXS_MAX_LOOPS] = {0};
  do {
    memset(nxs_address_at(call, call->operand, index), 0, (size_t)nxs_width(call->operand->type));
  } while (nxs_may_continue(call->preemption, 1) && nxs_iterator_next(&kept, call->extent, index));
}

static void multiply_blocks(dot *d, char *const data[3]) {
  for (bool first_m = true; next_block(d, NXS_M, first_m); first_m = false)
    for (bool first_n = true; next_block(d, NXS_N, first_n); first_n = false)
      multiply_block(d, data);
}

/* BLAS is tuned for each CPU, so it gets the large plain matmuls unless our microkernels are known
 * to match it. It also gets those that would leave most of a panel empty. */
static bool suits_blas(const dot *d, nxs_gemm_method method) {
  if (method != NXS_BLOCKED_GEMM || d->packed[NXS_C] || d->packed[NXS_A] || d->packed[NXS_B])
    return false;
  const nxs_gemm_kernels *gemm = d->p.call->isa->gemm;
  int64_t columns = d->p.size[NXS_N], other = nxs_min(d->p.size[NXS_M], d->p.size[NXS_K]);
  if (columns < gemm->by[d->p.type].columns && other < LARGE_SIDE) return true;
  return !gemm->match_blas && nxs_min(columns, other) >= LARGE_SIDE;
}

void nxs_run_dot(nxs_call *call, const nxs_matmul_plan *plan) {
  if (nxs_winograd(call)) return;
  dot d;
  nxs_contraction_of(call, plan, &d.p);
  if (d.p.size[NXS_K] == 0) {
    clear_result(call);
    return;
  }

  double volume = (double)d.p.size[NXS_M] * (double)d.p.size[NXS_N] * (double)d.p.size[NXS_K];
  bool needs_gemm = plan->ordered || call->operand[NXS_B].form ||
                    call->operand[NXS_A].type != d.p.type || call->operand[NXS_B].type != d.p.type;
  double all = volume;
  for (int i = 0; i < d.p.batch.count; i++)
    all *= (double)call->extent[d.p.batch.loop[i]];
  if (!needs_gemm && nxs_small_matmuls(&d.p, nxs_dot_scratch(plan, all, 0, d.p.type))) return;

  bool large = volume > NXS_SMALL_MATMUL;
  d.uses_blas = !needs_gemm && large && plan->may_use_blas && nxs_blas()->found;
  bool uses_gemm = needs_gemm || (large && d.p.type <= NXS_U64);
  nxs_gemm_method method = uses_gemm ? nxs_gemm_choose(&d.p) : NXS_BLOCKED_GEMM;
  /* The plain kernel sums a lone inner product in double precision. */
  if (d.p.size[NXS_M] * d.p.size[NXS_N] == 1) {
    d.uses_blas = false;
    uses_gemm &= needs_gemm || method == NXS_INNER_PRODUCTS;
  }
  for (int operand = 0; operand < 3; operand++)
    d.packed[operand] = usable_in_place(&d, operand)
                            ? NULL
                            : call->scratch + operand * packed_bytes(volume, d.p.type);
  uses_gemm = uses_gemm && !(d.uses_blas && suits_blas(&d, method));
  if (!uses_gemm) choose_blocks(&d);

  int64_t index[NXS_MAX_LOOPS] = {0};
  do {
    char *data[3];
    for (int operand = 0; operand < 3; operand++)
      data[operand] =
          call->operand[operand].form ? NULL : nxs_address_at(call, &call->operand[operand], index);
    if (uses_gemm) {
      nxs_gemm(&d.p, method, data);
    } else {
      multiply_blocks(&d, data);
    }
  } while (!call->preemption->stopped && nxs_iterator_next(&d.p.batch, call->extent, index));
}
