/* A handle is a tensor's reference to a buffer. Deallocating empties the handle and nothing else,
 * so runs, binaries and other handles keep what they have. */
#include <pthread.h>
#include <string.h>

#include "nif/nif.h"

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

/* Returns a reference to the handle's buffer, which is the handle's own if `take`. */
static nxs_buffer *open_handle(ErlNifEnv *env, ERL_NIF_TERM term, bool take) {
  void *object;
  if (!enif_get_resource(env, term, handle_type, &object)) return NULL;
  handle *h = object;
  pthread_mutex_lock(&h->lock);
  nxs_buffer *buffer = h->buffer;
  if (take) h->buffer = NULL;
  if (buffer && !take) nxs_buffer_retain(buffer);
  pthread_mutex_unlock(&h->lock);
  return buffer;
}

nxs_buffer *nxs_retain_term(ErlNifEnv *env, ERL_NIF_TERM term) {
  return open_handle(env, term, false);
}

static ERL_NIF_TERM failure(ErlNifEnv *env, const char *reason) {
  return enif_make_tuple2(env, nxs_atoms.error, enif_make_atom(env, reason));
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

  bool copies = binary.size <= COPIED_BYTES;
  nxs_buffer *buffer = copies ? nxs_buffer_create(binary.size) : borrow_binary(argv[0]);
  if (!buffer) return nxs_error_term(env, NXS_NO_MEMORY, NULL);
  if (copies) memcpy(buffer->data, binary.data, binary.size);
  if ((uintptr_t)buffer->data % alignment == 0) return nxs_ok_term(env, handle_term(env, buffer));
  nxs_buffer_release(buffer);
  return failure(env, "misaligned");
}

NXS_NIF(nxs_nif_to_binary) {
  nxs_buffer *buffer = nxs_retain_term(env, argv[0]);
  if (!buffer) return failure(env, "deallocated");
  handle *owner = new_handle(buffer);
  ERL_NIF_TERM binary = enif_make_resource_binary(env, owner, buffer->data, buffer->bytes);
  enif_release_resource(owner);
  return nxs_ok_term(env, binary);
}

NXS_NIF(nxs_nif_share) {
  nxs_buffer *buffer = nxs_retain_term(env, argv[0]);
  return buffer ? nxs_ok_term(env, handle_term(env, buffer)) : failure(env, "deallocated");
}

NXS_NIF(nxs_nif_deallocate) {
  nxs_buffer *buffer = open_handle(env, argv[0], true);
  ERL_NIF_TERM answer = buffer ? nxs_atoms.ok : enif_make_atom(env, "already_deallocated");
  nxs_buffer_release(buffer);
  return answer;
}
