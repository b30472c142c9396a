#include "kernels/simd/panels.h"
#include "kernels/simd/widen.h"

#define NAMED(name) NXS_PASTE(name, T)

#define T f32
#include "kernels/simd/microkernels.h"
#undef T

#define T f64
#include "kernels/simd/microkernels.h"
#undef T

#define T u32
#include "kernels/simd/microkernels.h"
#undef T

#define T u64
#include "kernels/simd/microkernels.h"

enum { LANES = NXS_VECTOR_BYTES / 4, ROW = MICROKERNEL_VECTORS * NXS_VECTOR_BYTES };

static void join_run(char *to, const char *from, int64_t count, nxs_joining how) {
  typedef u8 vu8_quarter __attribute__((vector_size(LANES)));
  for (int64_t i = 0; i < count; i += LANES) {
    const u32 *source = (const u32 *)from + i;
    vu32 whole = i + LANES <= count ? load_u32(source) : load_first_u32(source, count - i);
    if (how.count == 2) {
      vu16_half halves = __builtin_convertvector(whole >> how.shift, vu16_half);
      memcpy((u16 *)to + i, &halves, sizeof halves);
    } else {
      vu8_quarter bytes = __builtin_convertvector(whole + (u32)how.offset, vu8_quarter);
      memcpy(to + i, &bytes, sizeof bytes);
    }
  }
}

NXS_INLINE void join_rows_by(char *panel, int64_t rows, nxs_joining how, int count) {
  const int bits = 32 / count;
  vu32 totals[MICROKERNEL_VECTORS] = {{0}};
  char *to = panel;
  for (int64_t r = 0; r < rows; r += count, to += ROW) {
    NXS_UNROLL
    for (int64_t j = 0; j < MICROKERNEL_VECTORS; j++) {
      vu32 joined = {0};
      NXS_UNROLL
      for (int i = 0; i < count; i++) {
        if (r + i == rows) break;
        vu32 elements = load_u32(panel + (r + i) * ROW + j * NXS_VECTOR_BYTES);
        joined |= (elements >> how.shift & ((1U << bits) - 1)) << bits * i;
        totals[j] += elements;
      }
      store_u32(to + j * NXS_VECTOR_BYTES, joined);
    }
  }
  for (int64_t j = 0; count == 4 && j < MICROKERNEL_VECTORS; j++)
    store_u32(to + j * NXS_VECTOR_BYTES, totals[j] * (u32)-how.offset);
}

static void join_rows(char *panel, int64_t rows, nxs_joining how) {
  if (how.count == 2) join_rows_by(panel, rows, how, 2);
  if (how.count == 4) join_rows_by(panel, rows, how, 4);
}

#define KERNELS(T)                                                                                 \
  {                                                                                                \
    MICROKERNEL_VECTORS * sizeof(v##T) / sizeof(T), sizeof(v##T) / sizeof(T), microkernel_##T,     \
        indirect_##T, store_result_##T, small_##T                                                  \
  }

const nxs_gemm_kernels NXS_FOR_ISA(nxs_gemm) = {{[NXS_F32] = KERNELS(f32),
                                                 [NXS_F64] = KERNELS(f64),
                                                 [NXS_S32] = KERNELS(u32),
                                                 [NXS_U32] = KERNELS(u32),
                                                 [NXS_S64] = KERNELS(u64),
                                                 [NXS_U64] = KERNELS(u64)},
                                                join_run,
                                                join_rows,
                                                NXS_VECTOR_BYTES >= 32};
