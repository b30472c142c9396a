#include "kernels/fourier.h"

#include <math.h>

#include "kernels/simd/vector.h"

/* Butterflies on vectors. Each has its inputs and outputs a `step` apart, and the following one
 * starts at `next`. Both count bytes. */
typedef struct {
  char *to;
  const char *from;
  int64_t count, to_step, to_next, from_step, from_next;
  /* In the table of roots: from one butterfly's twiddles to the next, and the radix's own root. */
  int64_t twiddle, turn;
} butterflies;

static void fetch_some(nxs_prefetch *ahead, int64_t bytes) {
  for (int i = 0; ahead && i < ahead->count; i++) {
    int64_t count = nxs_min(bytes, ahead->end[i] - ahead->next[i]);
    for (int64_t at = 0; at < count; at += NXS_ALIGNMENT)
      nxs_fetch(ahead->next[i] + at);
    ahead->next[i] += count;
  }
}

#define NAMED(name) NXS_PASTE(name, T)

#define T f32
#define BITS u32
#include "kernels/simd/fourier.h"

#define T f64
#define BITS u64
#include "kernels/simd/fourier.h"

#define KERNELS(T)                                                                                 \
  {                                                                                                \
    sizeof(v##T) / sizeof(T) / 2, columns_##T, copy_##T, multiply_##T, untangle_##T,               \
        from_reals_##T, to_reals_##T                                                               \
  }

const nxs_fourier_kernels NXS_FOR_ISA(nxs_fourier) = {KERNELS(f32), KERNELS(f64)};
