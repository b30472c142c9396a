/* Reads parts of a checkpoint's files into buffers, and sums their bytes. */
#include <erl_driver.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nif/buffers.h"
#include "nif/growth.h"

/* A chunk is summed while it is in cache. A gap within a page is cheaper to read than to skip. */
enum { CHUNK_BYTES = 256 * 1024, LONGEST_GAP = 4096, ENDS_EARLY = -1 };

/* `count` runs of `bytes`, from a tensor in a file to a buffer. */
typedef struct {
  uint64_t from, to, bytes, count, from_stride, to_stride;
} runs;

/* A list holds runs, the number of loops that repeat them, those from the outermost, and so on. */
typedef struct {
  uint64_t count, from_stride, to_stride;
} loop;

enum { MOST_LOOPS = 64 };

typedef struct {
  ErlNifBinary path, runs;
  ErlNifUInt64 start;
} source;

typedef struct {
  int file;
  uint64_t start, sum;
  char *scratch;
} reader;

static inline uint64_t weight(uint32_t word) {
  uint32_t mixed = word * 0x9E3779B1U;
  return (mixed ^ mixed >> 15) | 1;
}

static uint64_t byte_term(char byte, uint64_t at) {
  return ((uint64_t)(uint8_t)byte << at % 4 * 8) * weight((uint32_t)(at / 4));
}

/* The sum of a tensor's 32-bit words, each times a weight for its position. Unlike a CRC, the sums
 * of any parts add up to that of the whole, so nodes check a file without reading each other's
 * parts. Saved checkpoints depend on it. */
static uint64_t checksum(const char *data, size_t bytes, uint64_t at) {
  uint64_t sum = 0;
  for (; bytes && at % 4; bytes--)
    sum += byte_term(*data++, at++);
  uint32_t position = (uint32_t)(at / 4);
  for (size_t i = 0; i < bytes / 4; i++, position++) {
    uint32_t word;
    memcpy(&word, data + 4 * i, 4);
    sum += word * weight(position);
  }
  for (size_t i = bytes / 4 * 4; i < bytes; i++)
    sum += byte_term(data[i], at + i);
  return sum;
}

NXS_NIF(nxs_nif_checksum) {
  ErlNifBinary binary;
  if (!enif_inspect_binary(env, argv[0], &binary)) return enif_make_badarg(env);
  return enif_make_uint64(env, checksum((const char *)binary.data, binary.size, 0));
}

/* These return 0, an errno or ENDS_EARLY. */
static int read_fully(const reader *r, char *to, size_t bytes, uint64_t from) {
  for (size_t done = 0; done < bytes;) {
    ssize_t got = pread(r->file, to + done, bytes - done, (off_t)(r->start + from + done));
    if (got == 0) return ENDS_EARLY;
    if (got < 0 && errno != EINTR) return errno;
    if (got > 0) done += (size_t)got;
  }
  return 0;
}

static int read_apart(reader *r, const runs *c, char *data) {
  for (uint64_t i = 0; i < c->count; i++)
    for (uint64_t done = 0; done < c->bytes; done += CHUNK_BYTES) {
      uint64_t from = c->from + i * c->from_stride + done;
      size_t bytes = c->bytes - done < CHUNK_BYTES ? c->bytes - done : CHUNK_BYTES;
      char *to = data + c->to + i * c->to_stride + done;
      int fault = read_fully(r, to, bytes, from);
      if (fault) return fault;
      r->sum += checksum(to, bytes, from);
    }
  return 0;
}

static int read_together(reader *r, const runs *c, char *data) {
  uint64_t most = CHUNK_BYTES / c->from_stride;
  for (uint64_t first = 0; first < c->count; first += most) {
    uint64_t count = c->count - first < most ? c->count - first : most;
    uint64_t from = c->from + first * c->from_stride;
    int fault = read_fully(r, r->scratch, (count - 1) * c->from_stride + c->bytes, from);
    if (fault) return fault;
    for (uint64_t i = 0; i < count; i++) {
      const char *run = r->scratch + i * c->from_stride;
      memcpy(data + c->to + (first + i) * c->to_stride, run, c->bytes);
      r->sum += checksum(run, c->bytes, from + i * c->from_stride);
    }
  }
  return 0;
}

static bool fits(const runs *c, size_t bytes) {
  uint64_t end;
  return c->count && c->bytes && c->from_stride >= c->bytes &&
         !__builtin_mul_overflow(c->count - 1, c->to_stride, &end) &&
         !__builtin_add_overflow(end, c->to, &end) &&
         !__builtin_add_overflow(end, c->bytes, &end) && end <= bytes;
}

static int read_nest(reader *r, runs c, const loop *loops, uint64_t depth, nxs_buffer *buffer) {
  if (depth == 0) {
    if (!fits(&c, buffer->bytes)) return EINVAL;
    bool near =
        c.count > 1 && c.from_stride <= CHUNK_BYTES && c.from_stride - c.bytes < LONGEST_GAP;
    return near ? read_together(r, &c, buffer->data) : read_apart(r, &c, buffer->data);
  }
  int fault = 0;
  for (uint64_t i = 0; !fault && i < loops->count; i++) {
    fault = read_nest(r, c, loops + 1, depth - 1, buffer);
    c.from += loops->from_stride;
    c.to += loops->to_stride;
  }
  return fault;
}

static bool take(ErlNifBinary *list, void *to, size_t bytes) {
  if (list->size < bytes) return false;
  memcpy(to, list->data, bytes);
  list->data += bytes;
  list->size -= bytes;
  return true;
}

static bool get_source(ErlNifEnv *env, ERL_NIF_TERM term, source *s) {
  const ERL_NIF_TERM *field;
  int arity;
  return enif_get_tuple(env, term, &arity, &field) && arity == 3 &&
         enif_inspect_binary(env, field[0], &s->path) &&
         enif_get_uint64(env, field[1], &s->start) && enif_inspect_binary(env, field[2], &s->runs);
}

static int read_source(const source *s, nxs_buffer *buffer, reader *r) {
  char path[PATH_MAX] = {0};
  if (s->path.size >= sizeof path) return ENAMETOOLONG;
  memcpy(path, s->path.data, s->path.size);
  *r = (reader){.file = open(path, O_RDONLY | O_CLOEXEC), .start = s->start, .scratch = r->scratch};
  if (r->file < 0) return errno;

  int fault = 0;
  for (ErlNifBinary list = s->runs; !fault && list.size;) {
    runs c;
    uint64_t depth;
    loop loops[MOST_LOOPS];
    bool whole = take(&list, &c, sizeof c) && take(&list, &depth, sizeof depth) &&
                 depth <= MOST_LOOPS && take(&list, loops, depth * sizeof *loops);
    fault = whole ? read_nest(r, c, loops, depth, buffer) : EINVAL;
  }
  close(r->file);
  return fault;
}

static ERL_NIF_TERM read_sources(ErlNifEnv *env, ERL_NIF_TERM sources, nxs_buffer *buffer,
                                 reader *r) {
  ERL_NIF_TERM term, sums = enif_make_list(env, 0);
  while (!enif_is_empty_list(env, sources)) {
    source s;
    if (!enif_get_list_cell(env, sources, &term, &sources) || !get_source(env, term, &s))
      return enif_make_badarg(env);
    int fault = read_source(&s, buffer, r);
    if (fault) {
      ERL_NIF_TERM reason = enif_make_atom(env, fault == ENDS_EARLY ? "eof" : erl_errno_id(fault));
      return enif_make_tuple3(env, nxs_atoms.error, term, reason);
    }
    sums = enif_make_list_cell(env, enif_make_uint64(env, r->sum), sums);
  }
  enif_make_reverse_list(env, sums, &sums);
  return nxs_ok_term(env, enif_make_tuple2(env, nxs_buffer_term(env, buffer), sums));
}

NXS_NIF(nxs_nif_read_files) {
  ErlNifUInt64 bytes;
  if (!enif_get_uint64(env, argv[1], &bytes)) return enif_make_badarg(env);
  nxs_form form = {.encoding = NXS_PLAIN};
  const ERL_NIF_TERM *field;
  int arity;
  if (!enif_is_identical(argv[2], enif_make_atom(env, "nil")) &&
      (!enif_get_tuple(env, argv[2], &arity, &field) || arity != 5 ||
       !nxs_get_quantized_form(env, field, &form) || bytes != (uint64_t)nxs_panels_bytes(&form)))
    return enif_make_badarg(env);

  nxs_check_growth(env);
  nxs_buffer *buffer = nxs_buffer_create(form.encoding ? (size_t)nxs_form_bytes(&form) : bytes);
  reader r = {.scratch = malloc(CHUNK_BYTES)};
  ERL_NIF_TERM answer = nxs_error_term(env, NXS_NO_MEMORY, NULL);
  if (buffer && r.scratch) {
    buffer->form = form;
    memset(buffer->data + bytes, 0, buffer->bytes - bytes);
    answer = read_sources(env, argv[0], buffer, &r);
  }
  free(r.scratch);
  nxs_buffer_release(buffer);
  return answer;
}
