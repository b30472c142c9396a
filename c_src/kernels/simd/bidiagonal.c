#include "kernels/bidiagonal.h"

#include <math.h>

#include "kernels/simd/vector.h"

typedef struct {
  double beta, scale, divisor;
} reflector;

#define NAMED(name) NXS_PASTE(name, T)

/* Beside an element near 1, anything this small is negligible, and its square is still normal. */
#define T f32
#define NEGLIGIBLE 0x1p-50F
#include "kernels/simd/bidiagonal.h"

#define T f64
#define NEGLIGIBLE 0x1p-480
#include "kernels/simd/bidiagonal.h"

#define STEPS(form, type)                                                                          \
  { begin_##form##type, pass_##form##type, end_##form##type }

const nxs_bidiagonal_kernels NXS_FOR_ISA(nxs_bidiagonal) = {
    {load_matrix_f32, STEPS(, f32), STEPS(symmetric_, f32)},
    {load_matrix_f64, STEPS(, f64), STEPS(symmetric_, f64)}};
