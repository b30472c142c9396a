/* Strided copies. The common strides get loops of their own, which the compiler vectorises. */
#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/simd/vector.h"

typedef struct {
  u64 low, high;
} u128;

#define MOVE(name, To, From, assign)                                                               \
  static void name(const nxs_plane *to, const nxs_plane *from, int64_t rows, int64_t columns) {    \
    int64_t to_step = to->column, from_step = from->column;                                        \
    for (int64_t r = 0; r < rows; r++) {                                                           \
      To *restrict target = (To *)to->data + r * to->row;                                          \
      const From *restrict source = (const From *)from->data + r * from->row;                      \
      if (to_step == 1 && from_step == 1) {                                                        \
        for (int64_t c = 0; c < columns; c++)                                                      \
          assign(target[c], source[c], To);                                                        \
      } else if (to_step == 1 && from_step == 0) {                                                 \
        for (int64_t c = 0; c < columns; c++)                                                      \
          assign(target[c], source[0], To);                                                        \
      } else {                                                                                     \
        for (int64_t c = 0; c < columns; c++)                                                      \
          assign(target[c * to_step], source[c * from_step], To);                                  \
      }                                                                                            \
    }                                                                                              \
  }

#define COPY(target, source, To) (target) = (source)
#define CAST(target, source, To) (target) = (To)(source)
#define ADD(target, source, To) (target) += (source)

MOVE(copy_8, u8, u8, COPY)
MOVE(copy_16, u16, u16, COPY)
MOVE(copy_32, u32, u32, COPY)
MOVE(copy_64, u64, u64, COPY)
MOVE(copy_128, u128, u128, COPY)
MOVE(widen_s8, s32, s8, CAST)
MOVE(widen_s16, s32, s16, CAST)
MOVE(widen_u8, u32, u8, CAST)
MOVE(widen_u16, u32, u16, CAST)
MOVE(narrow_8, u8, u32, CAST)
MOVE(narrow_16, u16, u32, CAST)
MOVE(add_f32, f32, f32, ADD)
MOVE(add_f64, f64, f64, ADD)
MOVE(add_u32, u32, u32, ADD)
MOVE(add_u64, u64, u64, ADD)
MOVE(add_c64, c64, c64, ADD)
MOVE(add_c128, c128, c128, ADD)

#define BY_TYPE(signed_8, other_8, signed_16, other_16)                                            \
  {                                                                                                \
    [NXS_F32] = copy_32, [NXS_S32] = copy_32, [NXS_U32] = copy_32, [NXS_F64] = copy_64,            \
    [NXS_S64] = copy_64, [NXS_U64] = copy_64, [NXS_C64] = copy_64, [NXS_C128] = copy_128,          \
    [NXS_S2] = (signed_8), [NXS_S4] = (signed_8), [NXS_S8] = (signed_8), [NXS_U2] = (other_8),     \
    [NXS_U4] = (other_8), [NXS_U8] = (other_8), [NXS_F8] = (other_8), [NXS_F8_E4M3FN] = (other_8), \
    [NXS_S16] = (signed_16), [NXS_U16] = (other_16), [NXS_F16] = (other_16),                       \
    [NXS_BF16] = (other_16),                                                                       \
  }

const nxs_move_kernels NXS_FOR_ISA(nxs_moves) = {
    .copy = BY_TYPE(copy_8, copy_8, copy_16, copy_16),
    .to_lanes = BY_TYPE(widen_s8, widen_u8, widen_s16, widen_u16),
    .from_lanes = BY_TYPE(narrow_8, narrow_8, narrow_16, narrow_16),
    .add = {[NXS_F32] = add_f32,
            [NXS_F64] = add_f64,
            [NXS_S32] = add_u32,
            [NXS_S64] = add_u64,
            [NXS_U32] = add_u32,
            [NXS_U64] = add_u64,
            [NXS_C64] = add_c64,
            [NXS_C128] = add_c128},
};
