#include "runtime/memory/buffer.h"

#include <stdlib.h>

#include "runtime/memory/pool.h"

/* Up to this many bytes share the allocation of their buffer. */
enum { MOST_INSIDE = 512 };

static nxs_buffer *allocate(size_t bytes, size_t inside) {
  nxs_buffer *buffer = malloc(sizeof *buffer + inside);
  if (buffer) *buffer = (nxs_buffer){.references = 1, .data = buffer->inside, .bytes = bytes};
  return buffer;
}

nxs_buffer *nxs_buffer_borrow(const void *data, size_t bytes, void (*return_to)(void *),
                              void *owner) {
  nxs_buffer *buffer = allocate(bytes, 0);
  if (!buffer) return NULL;
  buffer->data = (char *)data;
  buffer->return_to = return_to;
  buffer->owner = owner;
  if (return_to) nxs_pool_count(bytes);
  return buffer;
}

nxs_buffer *nxs_buffer_create(size_t bytes) {
  if (bytes <= MOST_INSIDE) {
    nxs_buffer *buffer = allocate(bytes, bytes);
    if (buffer) nxs_pool_count(bytes);
    return buffer;
  }
  void *data = nxs_pool_take(bytes);
  nxs_buffer *buffer = data ? nxs_buffer_borrow(data, bytes, NULL, NULL) : NULL;
  if (!buffer) nxs_pool_give(data, bytes);
  return buffer;
}

nxs_buffer *nxs_buffer_retain(nxs_buffer *buffer) {
  atomic_fetch_add(&buffer->references, 1);
  return buffer;
}

void nxs_buffer_release(nxs_buffer *buffer) {
  if (!buffer || atomic_fetch_sub(&buffer->references, 1) > 1) return;
  if (buffer->return_to || buffer->data == buffer->inside) {
    nxs_pool_uncount(buffer->bytes);
    if (buffer->return_to) buffer->return_to(buffer->owner);
  } else {
    nxs_pool_give(buffer->data, buffer->bytes);
  }
  free(buffer);
}
