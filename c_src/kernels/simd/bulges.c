#include "kernels/bulges.h"

#include <complex.h>
#include <math.h>

#include "kernels/floats.h"
#include "kernels/simd/vector.h"

/* I - tau v v^H, where v starts with 1. */
typedef struct {
  c128 tau, v[2];
} reflector;

static double size_of(c128 x) {
  return fabs(creal(x)) + fabs(cimag(x));
}

/* Without C's care for infinities, which would keep a loop from being vectorised. */
NXS_INLINE c128 times_c128(c128 a, c128 b) {
  return nxs_complex(creal(a) * creal(b) - cimag(a) * cimag(b),
                     creal(a) * cimag(b) + cimag(a) * creal(b));
}

/* Its adjoint leaves only the first of three elements, which it sets. */
NXS_INLINE reflector reflect(c128 *x) {
  double rest = size_of(x[1]) + size_of(x[2]), scale = size_of(x[0]) + rest, squares = 0;
  if (rest < 0x1p-1000) return (reflector){0};
  c128 unit[3];
  for (int i = 0; i < 3; i++) {
    unit[i] = x[i] * (1 / scale);
    squares += creal(times_c128(unit[i], conj(unit[i])));
  }
  double beta = -copysign(sqrt(squares), creal(unit[0]));
  c128 head = unit[0] - beta, inverse = conj(head) / creal(times_c128(head, conj(head)));
  x[0] = beta * scale;
  return (reflector){head / -beta, {times_c128(unit[1], inverse), times_c128(unit[2], inverse)}};
}

/* A multiple of the first column of (H - s I)(H - t I). */
static void start_bulge(const nxs_chain *c, nxs_type type, const c128 *shifts, c128 *x) {
  int64_t corner = c->active.start * (c->pitch + 1);
  c128 first[2], second[3];
  for (int i = 0; i < 3; i++) {
    if (i < 2) first[i] = nxs_get(type, c->h, corner + i);
    second[i] = nxs_get(type, c->h, corner + c->pitch + i);
  }
  double scale = size_of(first[0] - shifts[1]) + size_of(first[1]);
  c128 below = scale == 0 ? 0 : first[1] / scale;
  x[0] = scale == 0 ? 0
                    : (first[0] - shifts[0]) * ((first[0] - shifts[1]) / scale) + second[0] * below;
  x[1] = below * (first[0] + second[1] - shifts[0] - shifts[1]);
  x[2] = below * second[2];
  for (int i = 0; i < 3 && !nxs_is_complex(type); i++)
    x[i] = creal(x[i]);
}

/* A reflector on the last two rows of a block gets a third of zeros. */
#define CHASE(E, type, TIMES)                                                                      \
  NXS_INLINE void mix_##E(E *restrict a, E *restrict b, E *restrict c, int64_t count,              \
                          int64_t apart, c128 tau, c128 first, c128 second) {                      \
    E v1 = (E)first, v2 = (E)second, t0 = (E)tau, t1 = (E)times_c128(tau, conj(first)),            \
      t2 = (E)times_c128(tau, conj(second));                                                       \
    for (int64_t i = 0; i < count * apart; i += apart) {                                           \
      E sum = a[i] + TIMES(v1, b[i]);                                                              \
      if (c) sum += TIMES(v2, c[i]);                                                               \
      a[i] -= TIMES(t0, sum);                                                                      \
      b[i] -= TIMES(t1, sum);                                                                      \
      if (c) c[i] -= TIMES(t2, sum);                                                               \
    }                                                                                              \
  }                                                                                                \
  NXS_INLINE void step_##E(const nxs_chain *c, E *u, int64_t bulge, int64_t row, int size) {       \
    nxs_range window = nxs_chain_window(c);                                                        \
    int64_t side = window.end - window.start, pitch = c->pitch;                                    \
    E *corner = (E *)c->h + row * (pitch + 1);                                                     \
    c128 x[3] = {0};                                                                               \
    bool starts = row == c->active.start;                                                          \
    if (starts) start_bulge(c, type, c->shifts + 2 * bulge, x);                                    \
    for (int i = 0; i < size && !starts; i++)                                                      \
      x[i] = corner[i - pitch];                                                                    \
    reflector r = reflect(x);                                                                      \
    for (int i = 0; i < size && !starts; i++)                                                      \
      corner[i - pitch] = i ? 0 : (E)x[0];                                                         \
    mix_##E(corner, corner + 1, size == 3 ? corner + 2 : NULL, window.end - row, pitch,            \
            conj(r.tau), conj(r.v[0]), conj(r.v[1]));                                              \
    E *top = corner - (row - window.start), *mixed = u + (row - window.start) * side;              \
    mix_##E(top, top + pitch, size == 3 ? top + 2 * pitch : NULL,                                  \
            nxs_min(row + 4, c->active.end) - window.start, 1, r.tau, r.v[0], r.v[1]);             \
    /* Each bulge fills two more diagonals of U. */                                                \
    mix_##E(mixed, mixed + side, size == 3 ? mixed + 2 * side : NULL,                              \
            nxs_min(side, nxs_round_up(row - window.start + 3 + 2 * bulge, 8)), 1, r.tau, r.v[0],  \
            r.v[1]);                                                                               \
  }                                                                                                \
  static void chase_##E(const nxs_chain *c, char *u) {                                             \
    for (int64_t step = c->steps.start; step < c->steps.end; step++)                               \
      for (int64_t bulge = 0; bulge < c->bulges; bulge++) {                                        \
        int64_t row = c->active.start + step - NXS_BULGE_SPACING * bulge;                          \
        if (row >= c->active.start && row + 3 <= c->active.end)                                    \
          step_##E(c, (E *)u, bulge, row, 3);                                                      \
        if (row + 2 == c->active.end) step_##E(c, (E *)u, bulge, row, 2);                          \
      }                                                                                            \
  }

NXS_INLINE c64 times_c64(c64 a, c64 b) {
  union {
    f32 parts[2];
    c64 whole;
  } product = {{crealf(a) * crealf(b) - cimagf(a) * cimagf(b),
                crealf(a) * cimagf(b) + cimagf(a) * crealf(b)}};
  return product.whole;
}

#define TIMES_REAL(a, b) ((a) * (b))
CHASE(f32, NXS_F32, TIMES_REAL)
CHASE(f64, NXS_F64, TIMES_REAL)
CHASE(c64, NXS_C64, times_c64)
CHASE(c128, NXS_C128, times_c128)

const nxs_bulge_kernels NXS_FOR_ISA(nxs_bulges) = {
    {[NXS_F32] = chase_f32, [NXS_F64] = chase_f64, [NXS_C64] = chase_c64, [NXS_C128] = chase_c128}};
