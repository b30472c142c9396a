#include "kernels/simd/panels.h"
#include "kernels/simd/squares.h"
#include "kernels/simd/widen.h"

NXS_INLINE vu32 read_whole_s8(const s8 *from) {
  return (vu32)extend_s8(from);
}

NXS_INLINE vu32 read_whole_u8(const u8 *from) {
  return (vu32)extend_u8(from);
}

#define SUM whole
#define WIDENS 0
#define T u64
#define BITS 64
#define FORMAT u64
#define S u64
#include "kernels/simd/readers.h"

#undef T
#undef BITS
#define T u32
#define BITS 32
#define FORMAT u32
#define S u32
#include "kernels/simd/readers.h"

#undef WIDENS
#define WIDENS 1
#define FORMAT whole_s8
#define S s8
#include "kernels/simd/readers.h"

#define FORMAT whole_u8
#define S u8
#include "kernels/simd/readers.h"

#undef SUM
#undef WIDENS
#undef T
#undef BITS
#define SUM real
#define WIDENS 0
#define T f64
#define BITS 64
#define FORMAT f64
#define S f64
#include "kernels/simd/readers.h"

#undef T
#undef BITS
#define T f32
#define BITS 32
#define FORMAT f32
#define S f32
#include "kernels/simd/readers.h"

#undef WIDENS
#define WIDENS 1
#define FORMAT bf16
#define S u16
#include "kernels/simd/readers.h"

#define FORMAT f16
#define S u16
#include "kernels/simd/readers.h"

#define FORMAT f8
#define S u8
#include "kernels/simd/readers.h"

#define FORMAT f8_e4m3fn
#define S u8
#include "kernels/simd/readers.h"

#define FORMAT s8
#define S s8
#include "kernels/simd/readers.h"

#define FORMAT u8
#define S u8
#include "kernels/simd/readers.h"

#define READER(format)                                                                             \
  { gemv_##format, inner_##format, pack_##format }

/* Types of under eight bits take a byte. */
#define BYTES(s8, u8)                                                                              \
  [NXS_S8] = READER(s8), [NXS_S4] = READER(s8), [NXS_S2] = READER(s8), [NXS_U8] = READER(u8),      \
  [NXS_U4] = READER(u8), [NXS_U2] = READER(u8)

const nxs_reader_kernels NXS_FOR_ISA(nxs_readers) = {
    .floats = {[NXS_F32] = READER(f32),
               [NXS_F64] = READER(f64),
               [NXS_BF16] = READER(bf16),
               [NXS_F16] = READER(f16),
               [NXS_F8] = READER(f8),
               [NXS_F8_E4M3FN] = READER(f8_e4m3fn),
               BYTES(s8, u8)},
    .integers = {[NXS_S32] = READER(u32),
                 [NXS_U32] = READER(u32),
                 [NXS_S64] = READER(u64),
                 [NXS_U64] = READER(u64),
                 BYTES(whole_s8, whole_u8)},
};
