#include "runtime/memory/tensor.h"

#include "runtime/memory/convert.h"

/* Each time that it must be unpacked, it waits so many times as long to be packed again. */
enum { BACKOFF = 8 };

#define PINNED INT64_MAX

void nxs_tensor_init(nxs_tensor *tensor, nxs_buffer *buffer) {
  *tensor = (nxs_tensor){.holders = 1, .buffer = nxs_buffer_retain(buffer), .patience = 1};
  pthread_mutex_init(&tensor->lock, NULL);
}

void nxs_tensor_destroy(nxs_tensor *tensor) {
  pthread_mutex_destroy(&tensor->lock);
}

bool nxs_tensor_hold(nxs_tensor *tensor, nxs_buffer *buffer) {
  pthread_mutex_lock(&tensor->lock);
  if (!tensor->buffer && buffer) tensor->buffer = nxs_buffer_retain(buffer);
  bool held = tensor->buffer != NULL;
  tensor->holders += held;
  pthread_mutex_unlock(&tensor->lock);
  return held;
}

void nxs_tensor_drop(nxs_tensor *tensor) {
  pthread_mutex_lock(&tensor->lock);
  nxs_buffer *last = --tensor->holders ? NULL : tensor->buffer;
  if (last) tensor->buffer = NULL;
  pthread_mutex_unlock(&tensor->lock);
  nxs_buffer_release(last);
}

nxs_buffer *nxs_tensor_buffer(nxs_tensor *tensor) {
  pthread_mutex_lock(&tensor->lock);
  nxs_buffer *buffer = tensor->buffer ? nxs_buffer_retain(tensor->buffer) : NULL;
  pthread_mutex_unlock(&tensor->lock);
  return buffer;
}

void nxs_tensor_pin(nxs_tensor *tensor) {
  pthread_mutex_lock(&tensor->lock);
  tensor->patience = PINNED;
  pthread_mutex_unlock(&tensor->lock);
}

void nxs_tensor_count_run(nxs_tensor *tensor) {
  pthread_mutex_lock(&tensor->lock);
  tensor->runs++;
  pthread_mutex_unlock(&tensor->lock);
}

/* Does nothing if another thread has replaced `old` first, or has pinned it. */
static void replace(nxs_tensor *tensor, nxs_buffer *old, nxs_buffer *new) {
  pthread_mutex_lock(&tensor->lock);
  bool unpacks = old->form.encoding;
  bool replaces = tensor->buffer == old && (unpacks || tensor->patience != PINNED);
  if (replaces) tensor->buffer = nxs_buffer_retain(new);
  if (replaces && unpacks && tensor->patience < PINNED / BACKOFF) tensor->patience *= BACKOFF;
  if (replaces) tensor->runs = 0;
  pthread_mutex_unlock(&tensor->lock);
  if (replaces) nxs_buffer_release(old);
}

nxs_status nxs_tensor_take(nxs_tensor *tensor, const nxs_input_forms *forms, bool may_convert,
                           nxs_buffer **out) {
  pthread_mutex_lock(&tensor->lock);
  nxs_buffer *held = *out = tensor->buffer ? nxs_buffer_retain(tensor->buffer) : NULL;
  bool is_due =
      forms && tensor->runs + (forms->packed.encoding && forms->packs_at_once) >= tensor->patience;
  pthread_mutex_unlock(&tensor->lock);
  if (!held) return NXS_GONE;
  is_due &= !held->form.encoding;
  bool packs =
      is_due && forms->packed.encoding && held->bytes == (size_t)nxs_plain_bytes(&forms->packed);
  bool moves = is_due && forms->is_searched && held->return_to;
  if (!packs && !moves && nxs_takes_form(forms, &held->form)) return NXS_OK;

  *out = NULL;
  nxs_status status = NXS_OK;
  if (may_convert)
    status = packs   ? nxs_buffer_encode(held, &forms->packed, out)
             : moves ? nxs_buffer_copy(held, out)
                     : nxs_buffer_decode(held, SIZE_MAX, out);
  if (*out && held->form.encoding != NXS_QUANTIZED) replace(tensor, held, *out);
  /* Without the memory for that, it serves as it is. */
  if (status != NXS_OK && (packs || moves)) {
    *out = held;
    return NXS_OK;
  }
  nxs_buffer_release(held);
  return status;
}
