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

static void pair_run(char *to, const char *from, int64_t count, int shift) {
  enum { LANES = NXS_VECTOR_BYTES / 4 };
  for (int64_t i = 0; i < count; i += LANES) {
    const u32 *source = (const u32 *)from + i;
    vu32 whole = i + LANES <= count ? load_u32(source) : load_first_u32(source, count - i);
    vu16_half halves = __builtin_convertvector(whole >> shift, vu16_half);
    memcpy((u16 *)to + i, &halves, sizeof halves);
  }
}

static void pair_rows(char *panel, int64_t rows, int shift) {
  enum { ROW = MICROKERNEL_VECTORS * NXS_VECTOR_BYTES };
  for (int64_t r = 0; r < rows; r += 2)
    for (int64_t at = 0; at < ROW; at += NXS_VECTOR_BYTES) {
      vu32 first = load_u32(panel + r * ROW + at) >> shift;
      vu32 second = r + 1 < rows ? load_u32(panel + (r + 1) * ROW + at) >> shift : (vu32){0};
      store_u32(panel + r / 2 * ROW + at, (first & 0xFFFF) | second << 16);
    }
}

#define KERNELS(T)                                                                                 \
  {                                                                                                \
    MICROKERNEL_VECTORS * sizeof(v##T) / sizeof(T), sizeof(v##T) / sizeof(T), microkernel_##T,     \
        store_result_##T, small_##T                                                                \
  }

const nxs_gemm_kernels NXS_FOR_ISA(nxs_gemm) = {{[NXS_F32] = KERNELS(f32),
                                                 [NXS_F64] = KERNELS(f64),
                                                 [NXS_S32] = KERNELS(u32),
                                                 [NXS_U32] = KERNELS(u32),
                                                 [NXS_S64] = KERNELS(u64),
                                                 [NXS_U64] = KERNELS(u64)},
                                                pair_run,
                                                pair_rows,
                                                NXS_VECTOR_BYTES >= 32};
