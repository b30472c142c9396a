#include "kernels/loop/lookup.h"

#include "kernels/elements.h"
#include "kernels/weights/encode.h"

/* A block has eight vectors. */
enum { MOST_LANES = 8 * 16 };

/* Neighbours that lie together in a row are decoded at once. */
static void decode(const nxs_table *table, char *to, const int64_t *offsets, int64_t count) {
  const nxs_form *form = table->operand->form;
  for (int64_t start = 0, end; start < count; start = end) {
    int64_t most = nxs_plain_columns(form) - offsets[start] % nxs_plain_columns(form);
    end = start + 1;
    while (end < nxs_min(count, start + most) && offsets[end] == offsets[end - 1] + 1)
      end++;
    nxs_decode_run(table->isa, form, table->operand->base, offsets[start], end - start,
                   to + start * nxs_width(form->type), 1);
  }
}

static void read_table(const nxs_table *table, void *out, const int64_t *offsets, int64_t count) {
  nxs_type type = table->operand->type;
  const nxs_move_kernels *moves = table->isa->moves;
  u16 narrow[MOST_LANES];
  char *to = nxs_is_narrow(type) ? (char *)narrow : out;
  if (table->operand->form) {
    decode(table, to, offsets, count);
  } else {
    moves->gather[__builtin_ctz((unsigned)nxs_width(type))](to, 1, table->operand->base, offsets,
                                                            count, true);
  }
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
