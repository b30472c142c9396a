/* Makes a buffer with the elements of another, in a different form or place. Each takes time in
 * proportion to its size, and leaves `*out` NULL if it fails. */
#ifndef NXS_CONVERT_H
#define NXS_CONVERT_H

#include "base/status.h"
#include "runtime/memory/buffer.h"

/* `plain` must have the form's size. It is NXS_INVALID to quantize a weight that is not finite. */
nxs_status nxs_buffer_encode(const nxs_buffer *plain, const nxs_form *form, nxs_buffer **out);

/* Gives the plain rows that hold the first `bytes`. */
nxs_status nxs_buffer_decode(const nxs_buffer *encoded, size_t bytes, nxs_buffer **out);

/* Of a plain one. */
nxs_status nxs_buffer_copy(const nxs_buffer *plain, nxs_buffer **out);

#endif
