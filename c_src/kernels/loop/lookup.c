#include "kernels/loop/lookup.h"

#include "kernels/elements.h"
#include "kernels/move/indexed.h"

/* A block has eight vectors. */
enum { MOST_LANES = 8 * 16 };

static void read_table(const nxs_table *table, void *out, const int64_t *offsets, int64_t count) {
  nxs_type type = table->operand->type;
  const nxs_move_kernels *moves = table->isa->moves;
  u16 narrow[MOST_LANES];
  char *to = nxs_is_narrow(type) ? (char *)narrow : out;
  moves->gather[__builtin_ctz((unsigned)nxs_width(type))](to, 1, table->operand->base, offsets,
                                                          count, true);
  if (to != out)
    moves->to_lanes[type](&(nxs_matrix_view){out, 0, 1}, &(nxs_matrix_view){to, 0, 1}, 1, count);
}

#define LOOK_UP(name, Index)                                                                       \
  NXS_ARRAY_FN(name) {                                                                             \
    const nxs_table *table = c;                                                                    \
    int64_t offsets[MOST_LANES], last = table->operand->places - 1;                                \
    for (size_t i = 0; i < count; i++)                                                             \
      offsets[i] =                                                                                 \
          table->offset + ((const s32 *)b)[i] +                                                    \
          nxs_max(0, nxs_min(((const Index *)a)[i], last)) * table->operand->place_stride;         \
    read_table(table, out, offsets, (int64_t)count);                                               \
  }

LOOK_UP(nxs_look_up_32, s32)
LOOK_UP(nxs_look_up_64, s64)

void nxs_gather_rows(const nxs_call *call, int table, const int64_t *index, char *to, int64_t rows,
                     int64_t columns) {
  const nxs_operand *given = &call->operand[table];
  nxs_operand operands[3] = {{to, .type = given->type, .writes = true, .stride = {columns, 1}}};
  for (int i = 0; i < 2; i++)
    operands[1 + i] =
        (nxs_operand){given[i].base, nxs_offset_at(call, &given[i], index), given[i].type,
                      .stride = {given[i].stride[call->rank - 2], given[i].stride[call->rank - 1],
                                 given[i].place_stride},
                      .form = given[i].form};
  nxs_run_gather(&(nxs_call){3,
                             {rows, columns, given->places},
                             {NXS_PARALLEL, NXS_PARALLEL, NXS_FIXED},
                             .fixed_length = {given->places},
                             .operand_count = 3,
                             .operand = operands,
                             .isa = call->isa,
                             .preemption = &(nxs_preemption){0}});
}
