/* The elements of a tensor, in whichever form has served its programs best. A buffer never changes,
 * so packing replaces it, and whoever still reads the old one keeps that alive. Thread-safe. */
#ifndef NXS_TENSOR_H
#define NXS_TENSOR_H

#include <pthread.h>

#include "base/status.h"
#include "runtime/memory/buffer.h"
#include "schedule/schedule.h"

/* All under `lock`. */
typedef struct {
  pthread_mutex_t lock;
  int64_t holders;
  /* NULL once it has no holder. */
  nxs_buffer *buffer;
  /* The runs that would have gained by packing, and how many that takes. */
  int64_t runs, patience;
} nxs_tensor;

/* Retains `buffer`, and starts with one holder. */
void nxs_tensor_init(nxs_tensor *tensor, nxs_buffer *buffer);

/* It must have no holder. */
void nxs_tensor_destroy(nxs_tensor *tensor);

/* Adds a holder. If it had none it retains `buffer`, or returns false if that is NULL. */
bool nxs_tensor_hold(nxs_tensor *tensor, nxs_buffer *buffer);
void nxs_tensor_drop(nxs_tensor *tensor);

/* Returns a new reference to its buffer as that is now, or NULL. */
nxs_buffer *nxs_tensor_buffer(nxs_tensor *tensor);

/* Keeps it from being packed, where that would free nothing, or its address must hold. */
void nxs_tensor_pin(nxs_tensor *tensor);

/* Gives a new reference to a buffer in one of `forms`, or a plain one if that is NULL. Unless it
 * `may_convert`, which takes time, the buffer may be NULL instead. */
nxs_status nxs_tensor_take(nxs_tensor *tensor, const nxs_input_forms *forms, bool may_convert,
                           nxs_buffer **out);

/* Counts a run that could have read it packed, or searched it. It is packed or moved for the second
 * of those. */
void nxs_tensor_count_run(nxs_tensor *tensor);

#endif
