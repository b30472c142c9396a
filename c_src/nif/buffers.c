/* A handle is a term's reference to a tensor. Deallocating empties the handle and nothing else,
 * so runs, binaries and other handles keep what they have. */
#include "nif/buffers.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "nif/growth.h"
#include "runtime/memory/convert.h"

/* Binaries up to this long may live on a process's heap and move, so they are copied. */
enum { COPIED_BYTES = 256 };

/* A tensor lies in the first of its handles, which the others keep alive. */
typedef struct handle {
  atomic_bool holds;
  struct handle *first;
  nxs_tensor tensor;
} handle;

/* The second keeps the buffer of a binary alive. */
static ErlNifResourceType *handle_type, *bytes_type;

static bool empty(handle *h) {
  bool held = atomic_exchange(&h->holds, false);
  if (held) nxs_tensor_drop(&h->first->tensor);
  return held;
}

static void destroy_handle(ErlNifEnv *env NXS_UNUSED, void *object) {
  handle *h = object;
  empty(h);
  if (h->first == h) nxs_tensor_destroy(&h->tensor);
  if (h->first != h) enif_release_resource(h->first);
}

static void destroy_bytes(ErlNifEnv *env NXS_UNUSED, void *object) {
  nxs_buffer_release(*(nxs_buffer **)object);
}

bool nxs_load_buffers(ErlNifEnv *env) {
  handle_type = nxs_open_resource(env, "buffer", (ErlNifResourceTypeInit){.dtor = destroy_handle});
  bytes_type = nxs_open_resource(env, "bytes", (ErlNifResourceTypeInit){.dtor = destroy_bytes});
  return handle_type && bytes_type;
}

/* For a new tensor of `buffer`, or else another holder of the one in `first`. */
static ERL_NIF_TERM handle_term(ErlNifEnv *env, nxs_buffer *buffer, handle *first) {
  handle *h = enif_alloc_resource(handle_type, sizeof *h);
  atomic_init(&h->holds, true);
  h->first = first ? first : h;
  if (first) enif_keep_resource(first);
  if (!first) nxs_tensor_init(&h->tensor, buffer);
  ERL_NIF_TERM term = enif_make_resource(env, h);
  enif_release_resource(h);
  return term;
}

ERL_NIF_TERM nxs_buffer_term(ErlNifEnv *env, nxs_buffer *buffer) {
  return handle_term(env, buffer, NULL);
}

ERL_NIF_TERM nxs_ok_buffer_term(ErlNifEnv *env, nxs_buffer *buffer) {
  ERL_NIF_TERM term = nxs_buffer_term(env, buffer);
  nxs_buffer_release(buffer);
  return nxs_ok_term(env, term);
}

nxs_tensor *nxs_get_tensor(ErlNifEnv *env, ERL_NIF_TERM term) {
  handle *h = nxs_get_resource(env, term, handle_type);
  return h && atomic_load(&h->holds) ? &h->first->tensor : NULL;
}

nxs_buffer *nxs_retain_term(ErlNifEnv *env, ERL_NIF_TERM term) {
  nxs_tensor *tensor = nxs_get_tensor(env, term);
  return tensor ? nxs_tensor_buffer(tensor) : NULL;
}

bool nxs_empty_term(ErlNifEnv *env, ERL_NIF_TERM term) {
  handle *h = nxs_get_resource(env, term, handle_type);
  return h && empty(h);
}

void nxs_refill_term(ErlNifEnv *env, ERL_NIF_TERM term, nxs_buffer *buffer) {
  handle *h = nxs_get_resource(env, term, handle_type);
  if (!h) return;
  nxs_tensor_hold(&h->first->tensor, buffer);
  if (atomic_exchange(&h->holds, true)) nxs_tensor_drop(&h->first->tensor);
}

static void free_environment(void *owner) {
  enif_free_env(owner);
}

/* An environment of the buffer's own keeps the binary alive and in place. */
static nxs_buffer *borrow_binary(ERL_NIF_TERM term) {
  ErlNifEnv *owner = enif_alloc_env();
  ErlNifBinary binary;
  nxs_buffer *buffer = enif_inspect_binary(owner, enif_make_copy(owner, term), &binary)
                           ? nxs_buffer_borrow(binary.data, binary.size, free_environment, owner)
                           : NULL;
  if (!buffer) enif_free_env(owner);
  return buffer;
}

NXS_NIF(nxs_nif_from_binary) {
  ErlNifBinary binary;
  unsigned alignment;
  if (!enif_inspect_binary(env, argv[0], &binary) || !enif_get_uint(env, argv[1], &alignment) ||
      alignment == 0)
    return enif_make_badarg(env);

  nxs_check_growth(env);
  bool copies = binary.size <= COPIED_BYTES;
  nxs_buffer *buffer = copies ? nxs_buffer_create(binary.size) : borrow_binary(argv[0]);
  if (!buffer) return nxs_error_term(env, NXS_NO_MEMORY, NULL);
  if (copies) memcpy(buffer->data, binary.data, binary.size);
  if ((uintptr_t)buffer->data % alignment == 0) return nxs_ok_buffer_term(env, buffer);
  nxs_buffer_release(buffer);
  return enif_make_tuple2(env, nxs_atoms.error, enif_make_atom(env, "misaligned"));
}

/* Makes `*buffer` a plain one with at least its first `bytes`, or else NULL. */
static nxs_status make_plain(nxs_buffer **buffer, size_t bytes) {
  nxs_buffer *given = *buffer;
  if (!given) return NXS_GONE;
  if (!given->form.encoding) return NXS_OK;
  nxs_status status = nxs_buffer_decode(given, bytes, buffer);
  nxs_buffer_release(given);
  return status;
}

/* Consumes a reference to `buffer`. */
static ERL_NIF_TERM binary_term(ErlNifEnv *env, nxs_buffer *buffer, size_t bytes) {
  nxs_buffer **owner = enif_alloc_resource(bytes_type, sizeof(nxs_buffer *));
  *owner = buffer;
  ERL_NIF_TERM binary = enif_make_resource_binary(env, owner, buffer->data, bytes);
  enif_release_resource(owner);
  return binary;
}

NXS_NIF(nxs_nif_to_binary) {
  ErlNifUInt64 bytes = SIZE_MAX;
  if (argc > 1 && !enif_get_uint64(env, argv[1], &bytes)) return enif_make_badarg(env);
  nxs_buffer *buffer = nxs_retain_term(env, argv[0]);
  if (buffer && buffer->form.encoding && !nxs_may_take_long()) {
    nxs_buffer_release(buffer);
    return NXS_START_OVER(CPU, to_binary);
  }
  nxs_status status = make_plain(&buffer, bytes);
  if (status != NXS_OK) return nxs_error_term(env, status, NULL);
  return nxs_ok_term(env, binary_term(env, buffer, buffer->bytes));
}

NXS_NIF(nxs_nif_blocks) {
  nxs_buffer *buffer = nxs_retain_term(env, argv[0]);
  if (!buffer) return nxs_error_term(env, NXS_GONE, NULL);
  nxs_form form = buffer->form;
  if (form.encoding != NXS_QUANTIZED) {
    nxs_buffer_release(buffer);
    return nxs_ok_term(env, enif_make_atom(env, "nil"));
  }
  ERL_NIF_TERM blocks = binary_term(env, buffer, (size_t)nxs_panels_bytes(&form));
  return nxs_ok_term(env, enif_make_tuple3(env, enif_make_int(env, form.bits),
                                           enif_make_int(env, form.transposed), blocks));
}

NXS_NIF(nxs_nif_share) {
  if (!nxs_get_tensor(env, argv[0])) return nxs_error_term(env, NXS_GONE, NULL);
  handle *first = ((handle *)nxs_get_resource(env, argv[0], handle_type))->first;
  if (!nxs_tensor_hold(&first->tensor, NULL)) return nxs_error_term(env, NXS_GONE, NULL);
  return nxs_ok_term(env, handle_term(env, NULL, first));
}

NXS_NIF(nxs_nif_deallocate) {
  if (!enif_is_ref(env, argv[0])) return enif_make_badarg(env);
  return nxs_empty_term(env, argv[0]) ? nxs_atoms.ok : enif_make_atom(env, "already_deallocated");
}

NXS_NIF(nxs_nif_pin) {
  nxs_tensor *tensor = nxs_get_tensor(env, argv[0]);
  if (!tensor) return nxs_error_term(env, NXS_GONE, NULL);
  nxs_tensor_pin(tensor);
  return nxs_atoms.ok;
}

NXS_NIF(nxs_nif_address) {
  nxs_tensor *tensor = nxs_get_tensor(env, argv[0]);
  if (tensor) nxs_tensor_pin(tensor);
  nxs_buffer *buffer = tensor ? nxs_tensor_buffer(tensor) : NULL;
  if (!buffer) return nxs_error_term(env, NXS_GONE, NULL);
  nxs_encoding encoding = buffer->form.encoding;
  ERL_NIF_TERM address = enif_make_uint64(env, (uintptr_t)buffer->data);
  nxs_buffer_release(buffer);
  if (encoding == NXS_PLAIN) return nxs_ok_term(env, address);
  if (encoding == NXS_QUANTIZED)
    return nxs_error_term(env, NXS_INVALID,
                          &(nxs_error){"a quantized tensor has no pointer to its elements"});

  if (nxs_may_take_long()) {
    nxs_status status = nxs_tensor_take(tensor, NULL, true, &buffer);
    if (status != NXS_OK) return nxs_error_term(env, status, NULL);
    nxs_buffer_release(buffer);
  }
  return NXS_START_OVER(CPU, address);
}

bool nxs_get_quantized_form(ErlNifEnv *env, const ERL_NIF_TERM *argv, nxs_form *form) {
  *form = (nxs_form){.encoding = NXS_QUANTIZED, .panel = NXS_BLOCK_SIDE};
  char type[8];
  unsigned rows, columns, dimension;
  if (!enif_get_atom(env, argv[0], type, sizeof type, ERL_NIF_LATIN1) ||
      !enif_get_uint(env, argv[1], &rows) || !enif_get_uint(env, argv[2], &columns) ||
      !enif_get_uint(env, argv[3], &dimension) || !enif_get_int(env, argv[4], &form->bits))
    return false;
  form->type = 0;
  while (form->type < NXS_TYPE_COUNT && strcmp(type, nxs_types[form->type].name) != 0)
    form->type++;
  if (dimension > 1 || (form->type != NXS_F32 && form->type != NXS_BF16 && form->type != NXS_F16))
    return false;
  form->transposed = dimension == 1;
  form->depth = form->transposed ? columns : rows;
  form->width = form->transposed ? rows : columns;
  return (form->bits == 4 || form->bits == 8) && (uint64_t)rows * columns - 1 < UINT64_C(1) << 44;
}

NXS_NIF(nxs_nif_quantize) {
  nxs_form form;
  if (!nxs_get_quantized_form(env, argv + 1, &form)) return enif_make_badarg(env);
  nxs_check_growth(env);
  nxs_buffer *plain = nxs_retain_term(env, argv[0]), *quantized;
  nxs_status status = make_plain(&plain, SIZE_MAX);
  if (status != NXS_OK) return nxs_error_term(env, status, NULL);
  bool fits = plain->bytes == (size_t)nxs_plain_bytes(&form);
  if (fits) status = nxs_buffer_encode(plain, &form, &quantized);
  nxs_buffer_release(plain);
  if (!fits) return enif_make_badarg(env);
  return status == NXS_OK
             ? nxs_ok_buffer_term(env, quantized)
             : nxs_error_term(env, status, &(nxs_error){"it has a NaN or an infinity"});
}

/* Copies through a pipe, so that the kernel reports a bad address and nothing crashes. */
static bool copy_foreign(char *to, const char *from, size_t bytes) {
  int ends[2];
  if (pipe(ends) != 0) return false;
  size_t done = 0;
  while (done < bytes) {
    ssize_t sent = write(ends[1], from + done, bytes - done < PIPE_BUF ? bytes - done : PIPE_BUF);
    if (sent <= 0 || read(ends[0], to + done, (size_t)sent) != sent) break;
    done += (size_t)sent;
  }
  close(ends[0]);
  close(ends[1]);
  return done == bytes;
}

NXS_NIF(nxs_nif_from_address) {
  ErlNifUInt64 address, bytes;
  if (!enif_get_uint64(env, argv[0], &address) || !enif_get_uint64(env, argv[1], &bytes))
    return enif_make_badarg(env);
  nxs_check_growth(env);
  nxs_buffer *buffer = nxs_buffer_create(bytes);
  if (!buffer) return nxs_error_term(env, NXS_NO_MEMORY, NULL);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address is what the caller gives
  if (copy_foreign(buffer->data, (const char *)(uintptr_t)address, bytes))
    return nxs_ok_buffer_term(env, buffer);
  nxs_buffer_release(buffer);
  return nxs_error_term(env, NXS_INVALID, &(nxs_error){"the pointer's memory cannot be read"});
}
