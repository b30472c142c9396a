/* A handle is a tensor's reference to a buffer. Deallocating empties the handle and nothing else,
 * so runs, binaries and other handles keep what they have. */
#include "nif/buffers.h"

#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "nif/growth.h"

/* Binaries up to this long may live on a process's heap and move, so they are copied. */
enum { COPIED_BYTES = 256 };

typedef struct {
  pthread_mutex_t lock;
  nxs_buffer *buffer;
} handle;

static ErlNifResourceType *handle_type;

static void destroy_handle(ErlNifEnv *env NXS_UNUSED, void *object) {
  handle *h = object;
  nxs_buffer_release(h->buffer);
  pthread_mutex_destroy(&h->lock);
}

bool nxs_load_buffers(ErlNifEnv *env) {
  handle_type = nxs_open_resource(env, "buffer", (ErlNifResourceTypeInit){.dtor = destroy_handle});
  return handle_type != NULL;
}

/* Consumes a reference to `buffer`. */
static handle *new_handle(nxs_buffer *buffer) {
  handle *h = enif_alloc_resource(handle_type, sizeof *h);
  pthread_mutex_init(&h->lock, NULL);
  h->buffer = buffer;
  return h;
}

static ERL_NIF_TERM handle_term(ErlNifEnv *env, nxs_buffer *buffer) {
  handle *h = new_handle(buffer);
  ERL_NIF_TERM term = enif_make_resource(env, h);
  enif_release_resource(h);
  return term;
}

ERL_NIF_TERM nxs_buffer_term(ErlNifEnv *env, nxs_buffer *buffer) {
  return handle_term(env, nxs_buffer_retain(buffer));
}

static handle *lock_handle(ErlNifEnv *env, ERL_NIF_TERM term) {
  void *object;
  if (!enif_get_resource(env, term, handle_type, &object)) return NULL;
  pthread_mutex_lock(&((handle *)object)->lock);
  return object;
}

nxs_buffer *nxs_retain_term(ErlNifEnv *env, ERL_NIF_TERM term) {
  handle *h = lock_handle(env, term);
  if (!h) return NULL;
  nxs_buffer *buffer = h->buffer ? nxs_buffer_retain(h->buffer) : NULL;
  pthread_mutex_unlock(&h->lock);
  return buffer;
}

bool nxs_replace_term(ErlNifEnv *env, ERL_NIF_TERM term, nxs_buffer *buffer) {
  handle *h = lock_handle(env, term);
  if (!h) return false;
  nxs_buffer *old = h->buffer;
  h->buffer = buffer ? nxs_buffer_retain(buffer) : NULL;
  pthread_mutex_unlock(&h->lock);
  bool held = old != NULL;
  nxs_buffer_release(old);
  return held;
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
  if ((uintptr_t)buffer->data % alignment == 0) return nxs_ok_term(env, handle_term(env, buffer));
  nxs_buffer_release(buffer);
  return enif_make_tuple2(env, nxs_atoms.error, enif_make_atom(env, "misaligned"));
}

NXS_NIF(nxs_nif_to_binary) {
  nxs_buffer *buffer = nxs_retain_term(env, argv[0]);
  if (!buffer) return nxs_error_term(env, NXS_GONE, NULL);
  handle *owner = new_handle(buffer);
  ERL_NIF_TERM binary = enif_make_resource_binary(env, owner, buffer->data, buffer->bytes);
  enif_release_resource(owner);
  return nxs_ok_term(env, binary);
}

NXS_NIF(nxs_nif_share) {
  nxs_buffer *buffer = nxs_retain_term(env, argv[0]);
  return buffer ? nxs_ok_term(env, handle_term(env, buffer)) : nxs_error_term(env, NXS_GONE, NULL);
}

NXS_NIF(nxs_nif_deallocate) {
  if (!enif_is_ref(env, argv[0])) return enif_make_badarg(env);
  return nxs_replace_term(env, argv[0], NULL) ? nxs_atoms.ok
                                              : enif_make_atom(env, "already_deallocated");
}

NXS_NIF(nxs_nif_address) {
  nxs_buffer *buffer = nxs_retain_term(env, argv[0]);
  if (!buffer) return nxs_error_term(env, NXS_GONE, NULL);
  ERL_NIF_TERM address = enif_make_uint64(env, (uintptr_t)buffer->data);
  nxs_buffer_release(buffer);
  return nxs_ok_term(env, address);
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
    return nxs_ok_term(env, handle_term(env, buffer));
  nxs_buffer_release(buffer);
  return nxs_error_term(env, NXS_INVALID, &(nxs_error){"the pointer's memory cannot be read"});
}
