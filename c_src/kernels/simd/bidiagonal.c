#include "kernels/bidiagonal.h"

#include <complex.h>
#include <math.h>

#include "kernels/simd/vector.h"

typedef struct {
  double beta;
  c128 scale, factor;
} reflector;

#define NAMED(name) NXS_PASTE(name, E)
#define REAL(name) NXS_PASTE(name, T)

/* Beside an element near 1, anything this small is negligible, and its square is still normal. */
#define T f32
#define NEGLIGIBLE 0x1p-50F

#define E f32
#define WIDE f64
#define CONJ(a) (a)
#include "kernels/simd/bidiagonal.h"

#define E c64
#define WIDE c128
#define CONJ conjf
#include "kernels/simd/bidiagonal.h"

#undef NEGLIGIBLE
#undef T
#define T f64
#define NEGLIGIBLE 0x1p-480

#define E f64
#define WIDE f64
#define CONJ(a) (a)
#include "kernels/simd/bidiagonal.h"

#define E c128
#define WIDE c128
#define CONJ conj
#include "kernels/simd/bidiagonal.h"

#define STEPS(form, type)                                                                          \
  { begin_##form##_##type, pass_##form##_##type, end_##form##_##type }
#define KERNELS(type)                                                                              \
  {                                                                                                \
    load_matrix_##type, {                                                                          \
      [NXS_BIDIAGONAL] = STEPS(bidiagonal, type), [NXS_TRIDIAGONAL] = STEPS(tridiagonal, type),    \
      [NXS_HESSENBERG] = STEPS(hessenberg, type)                                                   \
    }                                                                                              \
  }

const nxs_bidiagonal_kernels NXS_FOR_ISA(nxs_bidiagonal) = {{[NXS_F32] = KERNELS(f32),
                                                             [NXS_F64] = KERNELS(f64),
                                                             [NXS_C64] = KERNELS(c64),
                                                             [NXS_C128] = KERNELS(c128)}};
