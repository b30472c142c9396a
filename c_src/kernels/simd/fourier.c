/* Stockham's passes, as plain loops that the compiler vectorises. */
#include "kernels/fourier.h"
#include "kernels/elements.h"

#include <math.h>

#include "kernels/simd/vector.h"

/* The compiler cannot tell that the results of different butterflies never overlap. */
#ifdef __clang__
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

typedef struct {
  double re, im;
} number;

NXS_INLINE number get(nxs_parts parts, int64_t i) {
  return (number){parts.re[i], parts.im[i]};
}

NXS_INLINE void put(nxs_parts parts, int64_t i, number x) {
  parts.re[i] = x.re;
  parts.im[i] = x.im;
}

NXS_INLINE number plus(number a, number b) {
  return (number){a.re + b.re, a.im + b.im};
}

NXS_INLINE number minus(number a, number b) {
  return (number){a.re - b.re, a.im - b.im};
}

NXS_INLINE number times(number a, number b) {
  return (number){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

NXS_INLINE number scaled(number a, double factor) {
  return (number){a.re * factor, a.im * factor};
}

NXS_INLINE number times_minus_i(number a) {
  return (number){a.im, -a.re};
}

/* `turns` are the radix's own roots. */
NXS_INLINE void butterfly(number *out, const nxs_fourier_pass *p, int radix, int64_t at,
                          const number *turns) {
#define IN(j) get(p->from, at + (j)*p->step)
  if (radix == 2) {
    out[0] = plus(IN(0), IN(1));
    out[1] = minus(IN(0), IN(1));
  } else if (radix == 4) {
    number a = plus(IN(0), IN(2)), b = minus(IN(0), IN(2));
    number c = plus(IN(1), IN(3)), d = times_minus_i(minus(IN(1), IN(3)));
    out[0] = plus(a, c);
    out[1] = plus(b, d);
    out[2] = minus(a, c);
    out[3] = minus(b, d);
  } else {
    /* Results k and radix - k share their products. */
    out[0] = IN(0);
    NXS_UNROLL_BY_4
    for (int k = 1; 2 * k < radix; k++) {
      number even = IN(0), odd = {0, 0};
      NXS_UNROLL_BY_4
      for (int j = 1, turn = k; 2 * j < radix; j++) {
        even = plus(even, scaled(plus(IN(j), IN(radix - j)), turns[turn].re));
        odd = minus(odd, scaled(minus(IN(j), IN(radix - j)), turns[turn].im));
        turn += turn + k < radix ? k : k - radix;
      }
      out[0] = plus(out[0], plus(IN(k), IN(radix - k)));
      out[k] = plus(even, times_minus_i(odd));
      out[radix - k] = minus(even, times_minus_i(odd));
    }
  }
#undef IN
}

/* The first group has no twiddles, so that it keeps an infinity. */
NXS_INLINE void group(const nxs_fourier_pass *p, int radix, int64_t start, int64_t all,
                      nxs_range ways, bool twiddles, const number *turns) {
  INDEPENDENT
  for (int64_t way = ways.start; way < ways.end; way++) {
    number out[NXS_MAX_RADIX];
    butterfly(out, p, radix, start + way, turns);
    put(p->to, radix * start + way, out[0]);
    NXS_UNROLL_BY_4
    for (int k = 1; k < radix; k++)
      put(p->to, radix * start + way + k * all,
          twiddles ? times(out[k], get(p->roots, k * start)) : out[k]);
  }
}

NXS_INLINE void pass_of(const nxs_fourier_pass *pass, int radix, nxs_range groups, nxs_range ways) {
  const nxs_fourier_pass p = *pass;
  number turns[NXS_MAX_RADIX];
  for (int j = 0; j < radix; j++)
    turns[j] = get(p.roots, j * p.step);
  if (groups.start == 0) group(&p, radix, groups.start++, p.ways, ways, false, turns);

  /* The first two passes have too few ways to fill a vector. */
  if (radix == 4 && p.ways == 1) {
    INDEPENDENT
    for (int64_t g = groups.start; g < groups.end; g++)
      group(&p, radix, g, 1, (nxs_range){0, 1}, true, turns);
  } else if (radix <= 5 && p.ways == 4) {
    for (int64_t g = groups.start; g < groups.end; g++)
      group(&p, radix, 4 * g, 4, (nxs_range){0, 4}, true, turns);
  } else {
    for (int64_t g = groups.start; g < groups.end; g++)
      group(&p, radix, g * p.ways, p.ways, ways, true, turns);
  }
}

/* A constant radix unrolls. */
static void pass(const nxs_fourier_pass *p, nxs_range groups, nxs_range ways) {
  switch (p->radix) {
  case 2: pass_of(p, 2, groups, ways); break;
  case 3: pass_of(p, 3, groups, ways); break;
  case 4: pass_of(p, 4, groups, ways); break;
  case 5: pass_of(p, 5, groups, ways); break;
  default: pass_of(p, p->radix, groups, ways); break;
  }
}

#define FOR_RANGE(i, range) INDEPENDENT for (int64_t i = (range).start; i < (range).end; i++)

static void load(nxs_parts to, const char *from, nxs_type type, nxs_range range) {
  const f32 *narrow = (const f32 *)from;
  const f64 *wide = (const f64 *)from;
  switch (type) {
  case NXS_F32:
    FOR_RANGE(i, range)
      put(to, i, (number){narrow[i], 0});
    break;
  case NXS_F64:
    FOR_RANGE(i, range)
      put(to, i, (number){wide[i], 0});
    break;
  case NXS_C64:
    FOR_RANGE(i, range)
      put(to, i, (number){narrow[2 * i], narrow[2 * i + 1]});
    break;
  default:
    FOR_RANGE(i, range)
      put(to, i, (number){wide[2 * i], wide[2 * i + 1]});
    break;
  }
}

NXS_INLINE double cleaned(double part, double eps) {
  return fabs(part) <= eps ? 0 : part;
}

static void store(char *to, nxs_type type, nxs_parts from, nxs_range range, double divisor,
                  double eps) {
  if (divisor != 1)
    FOR_RANGE(i, range)
      put(from, i, (number){from.re[i] / divisor, from.im[i] / divisor});
  if (type == NXS_C64) {
    FOR_RANGE(i, range) {
      ((float *)to)[2 * i] = (float)cleaned(from.re[i], eps);
      ((float *)to)[2 * i + 1] = (float)cleaned(from.im[i], eps);
    }
  } else {
    FOR_RANGE(i, range) {
      ((double *)to)[2 * i] = cleaned(from.re[i], eps);
      ((double *)to)[2 * i + 1] = cleaned(from.im[i], eps);
    }
  }
}

static void multiply(nxs_parts parts, nxs_parts factors, nxs_range range) {
  FOR_RANGE(i, range)
    put(parts, i, times(get(parts, i), get(factors, i)));
}

const nxs_fourier_kernels NXS_FOR_ISA(nxs_fourier) = {pass, load, store, multiply};
