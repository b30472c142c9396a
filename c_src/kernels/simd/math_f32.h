/* The functions of kernels/vector_math.h on this instruction set's vectors, and those that the JIT
 * has no operations for. */
#ifndef NXS_SIMD_MATH_F32_H
#define NXS_SIMD_MATH_F32_H

#include "kernels/simd/math_f64.h"
#include "kernels/simd/vector.h"

#define lanes vf32
#define v_number splat_f32
#define v_fadd(a, b) ((a) + (b))
#define v_fsub(a, b) ((a) - (b))
#define v_fmul(a, b) ((a) * (b))
#define v_fdiv(a, b) ((a) / (b))
#define v_fmin smaller_f32
#define v_fmax larger_f32
#define v_fma mul_add_f32
#define v_fms(a, b, c) mul_add_f32(a, b, -(c))
#define v_fnma(a, b, c) mul_add_f32(-(a), b, c)
#define v_fle(a, b) ((vf32)((a) <= (b)))
#define v_select(mask, yes, no) select_f32((vs32)(mask), yes, no)
#define v_and(a, b) ((vf32)((vu32)(a) & (vu32)(b)))
#define v_or(a, b) ((vf32)((vu32)(a) | (vu32)(b)))
#define v_xor(a, b) ((vf32)((vu32)(a) ^ (vu32)(b)))
#define v_sub(a, b) ((vf32)((vu32)(a) - (vu32)(b)))
#define v_shl_by(a, count) ((vf32)((vu32)(a) << (count)))
#define v_lshr_by(a, count) ((vf32)((vu32)(a) >> (count)))

#include "kernels/vector_math.h"
#undef lanes

NXS_FINISH_LOG(f32)

/* By way of f64, so that it rounds as Nx's does: random numbers that take logarithms must match. */
NXS_INLINE void logs_f32(vf32 *x, int count) {
  vf64 y[NXS_LOGS_AT_ONCE];
  NXS_EACH(i, 2 * count) y[i] = load_widened((const vf32_half *)x + i);
  logs_of_normal(y, splat_f64(0), 2 * count);
  NXS_EACH(i, count) x[i] = finish_log_f32(x[i], narrowed(y[2 * (size_t)i], y[2 * i + 1]));
}

NXS_INLINE vf32 log_f32(vf32 x) {
  logs_f32(&x, 1);
  return x;
}

#endif
