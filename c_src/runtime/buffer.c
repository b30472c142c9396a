#include "runtime/buffer.h"

#include <stdlib.h>

#include "runtime/pool.h"

nxs_buffer *nxs_buffer_borrow(const void *data, size_t bytes, void (*return_to)(void *),
                              void *owner) {
  nxs_buffer *buffer = malloc(sizeof *buffer);
  if (!buffer) return NULL;
  atomic_init(&buffer->references, 1);
  buffer->data = (char *)data;
  buffer->bytes = bytes;
  buffer->return_to = return_to;
  buffer->owner = owner;
  if (return_to) nxs_pool_count(bytes);
  return buffer;
}

nxs_buffer *nxs_buffer_create(size_t bytes) {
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
  if (buffer->return_to) {
    nxs_pool_uncount(buffer->bytes);
    buffer->return_to(buffer->owner);
  } else {
    nxs_pool_give(buffer->data, buffer->bytes);
  }
  free(buffer);
}
