/* The bytes of a tensor, counted by reference. All shards lie in the one allocation, so a buffer
 * can be split differently, or read whole, without a copy. Thread-safe. */
#ifndef NXS_BUFFER_H
#define NXS_BUFFER_H

#include <stdatomic.h>
#include <stddef.h>

#include "kernels/form.h"

typedef struct {
  atomic_int references;
  char *data;
  size_t bytes;
  nxs_form form;
  /* For memory that is not ours, which is never written. */
  void (*return_to)(void *owner);
  void *owner;
  _Alignas(max_align_t) char inside[];
} nxs_buffer;

/* Both return a buffer with one reference, or NULL. */
nxs_buffer *nxs_buffer_create(size_t bytes);

/* The bytes count as live. The last release calls `return_to(owner)`, on whichever thread that
 * happens. */
nxs_buffer *nxs_buffer_borrow(const void *data, size_t bytes, void (*return_to)(void *),
                              void *owner);

/* Returns `buffer`. */
nxs_buffer *nxs_buffer_retain(nxs_buffer *buffer);

/* Accepts NULL. */
void nxs_buffer_release(nxs_buffer *buffer);

#endif
