/* Rearranges the bytes of a binary into a new one. */
#include <string.h>

#include "base/inline.h"
#include "nif/table.h"

enum { MOST_DIMENSIONS = 64 };

/* Evaluates `call` with `width` as a constant, so that elements move in registers. */
#define BY_WIDTH(bytes, call)                                                                      \
  switch (bytes) {                                                                                 \
    WIDTH_CASE(1, call);                                                                           \
    WIDTH_CASE(2, call);                                                                           \
    WIDTH_CASE(4, call);                                                                           \
    WIDTH_CASE(8, call);                                                                           \
  default: WIDTH_CASE(16, call);                                                                   \
  }
#define WIDTH_CASE(bytes, call)                                                                    \
  case bytes: {                                                                                    \
    const size_t width = (bytes);                                                                  \
    call;                                                                                          \
    break;                                                                                         \
  }

NXS_INLINE void swap(char *to, const char *from, size_t bytes, size_t width) {
  for (size_t at = 0; at < bytes; at += width) {
    uint64_t word = 0;
    memcpy(&word, from + at, width < 8 ? width : 8);
    word = __builtin_bswap64(word);
    memcpy(to + at, (char *)&word + (width < 8 ? 8 - width : 0), width < 8 ? width : 8);
  }
}

/* The source is contiguous along the first dimension and the target along the last, so it goes by
 * tiles of those two. `rows` and `columns` are their sizes, and `between` the product of the rest.
 */
NXS_INLINE void transpose(char *to, const char *from, size_t rows, size_t between, size_t columns,
                          size_t width) {
  enum { TILE = 16 };
  for (size_t left = 0; left < columns; left += TILE)
    for (size_t row = 0; row < rows; row++)
      for (size_t column = left; column < left + TILE && column < columns; column++)
        memcpy(to + (row * between * columns + column) * width,
               from + (column * between * rows + row) * width, width);
}

static void reverse_axes(char *to, const char *from, const size_t *shape, unsigned rank,
                         size_t bytes) {
  size_t rows = shape[0], columns = shape[rank - 1], between = 1;
  for (unsigned d = 1; d + 1 < rank; d++)
    between *= shape[d];
  for (size_t source = 0; source < between; source++) {
    size_t target = 0, rest = source;
    for (unsigned d = 1; d + 1 < rank; rest /= shape[d++])
      target = target * shape[d] + rest % shape[d];
    BY_WIDTH(bytes, transpose(to + target * columns * width, from + source * rows * width, rows,
                              between, columns, width))
  }
}

/* In Nx's packing the first element has a byte's highest bits. `last` follows the bytes `from`. */
NXS_INLINE void unpack(uint8_t *to, const ErlNifBinary *from, unsigned last, size_t count,
                       unsigned bits, bool is_signed) {
  unsigned each = 8 / bits, sign = is_signed ? 1U << (bits - 1) : 0;
  for (size_t i = 0; i < count; i++) {
    unsigned byte = i / each < from->size ? from->data[i / each] : last;
    unsigned element = byte >> (8 - bits - i % each * bits) & ((1U << bits) - 1);
    to[i] = (uint8_t)((element ^ sign) - sign);
  }
}

NXS_INLINE void pack(uint8_t *to, const ErlNifBinary *from, unsigned bits) {
  for (size_t i = 0; i < from->size; to++) {
    unsigned byte = 0;
    for (unsigned used = 0; used < 8; used += bits, i++)
      byte = byte << bits | (i < from->size ? from->data[i] & ((1U << bits) - 1) : 0);
    *to = (uint8_t)byte;
  }
}

typedef enum { COPY, SWAP, REVERSE_AXES, PACK, UNPACK, UNPACK_SIGNED, METHODS } method;

typedef struct {
  method method;
  ErlNifBinary from;
  /* The bytes or bits of an element, and then what the method needs. */
  size_t number[1 + MOST_DIMENSIONS];
  unsigned count;
} request;

static bool read_request(ErlNifEnv *env, const ERL_NIF_TERM *argv, request *r) {
  static const char *const names[METHODS] = {"copy", "swap",   "reverse_axes",
                                             "pack", "unpack", "unpack_signed"};
  while (r->method < METHODS && !enif_is_identical(argv[1], enif_make_atom(env, names[r->method])))
    r->method++;
  ERL_NIF_TERM head, tail = argv[2];
  for (ErlNifUInt64 number; enif_get_list_cell(env, tail, &head, &tail);) {
    if (r->count > MOST_DIMENSIONS || !enif_get_uint64(env, head, &number)) return false;
    r->number[r->count++] = number;
  }
  return enif_is_empty_list(env, tail) && enif_inspect_binary(env, argv[0], &r->from);
}

/* Returns false if the numbers do not describe the binary. */
static bool measure(const request *r, size_t *bytes) {
  size_t unit = r->number[0], total = 1;
  bool is_width = unit && unit <= 16 && !(unit & (unit - 1)), is_bits = unit == 2 || unit == 4;
  *bytes = r->from.size;
  switch (r->method) {
  case COPY: return true;
  case SWAP: return is_width && unit <= 8 && r->from.size % unit == 0;
  case REVERSE_AXES:
    for (unsigned i = 0; i < r->count; i++)
      if (!r->number[i] || __builtin_mul_overflow(total, r->number[i], &total)) return false;
    return is_width && r->count >= 3 && total == r->from.size;
  case PACK: *bytes = (r->from.size * unit + 7) / 8; return is_bits;
  case UNPACK:
  case UNPACK_SIGNED:
    *bytes = r->number[1];
    return is_bits && r->count == 3 && *bytes / (8 / unit) == r->from.size;
  default: return false;
  }
}

static void perform(const request *r, char *to, size_t bytes) {
  const char *from = (const char *)r->from.data;
  size_t unit = r->number[0];
  unsigned last = (unsigned)r->number[2];
  bool is_signed = r->method == UNPACK_SIGNED;
  switch (r->method) {
  case COPY: memcpy(to, from, bytes); break;
  case SWAP: BY_WIDTH(unit, swap(to, from, bytes, width)) break;
  case REVERSE_AXES: reverse_axes(to, from, r->number + 1, r->count - 1, unit); break;
  case PACK: unit == 2 ? pack((uint8_t *)to, &r->from, 2) : pack((uint8_t *)to, &r->from, 4); break;
  default:
    unit == 2 ? unpack((uint8_t *)to, &r->from, last, bytes, 2, is_signed)
              : unpack((uint8_t *)to, &r->from, last, bytes, 4, is_signed);
  }
}

NXS_NIF(nxs_nif_rearrange) {
  request r = {0};
  size_t bytes;
  if (!read_request(env, argv, &r) || !measure(&r, &bytes)) return enif_make_badarg(env);

  ErlNifBinary to;
  if (!enif_alloc_binary(bytes, &to)) return nxs_error_term(env, NXS_NO_MEMORY, NULL);
  perform(&r, (char *)to.data, bytes);
  return nxs_ok_term(env, enif_make_binary(env, &to));
}

/* To show a binary that starts inside a byte, the VM makes a new copy each time. */
NXS_NIF(nxs_nif_starts_on_byte) {
  ErlNifBinary first, second;
  if (!enif_inspect_binary(env, argv[0], &first) || !enif_inspect_binary(env, argv[0], &second))
    return enif_make_badarg(env);
  return enif_make_atom(env, first.data == second.data ? "true" : "false");
}
