/* The discrete Fourier transform of a vector, which is cut or padded with zeros to the result's
 * length, in double precision. Its options say whether to invert, and give the high and the low 32
 * bits of an f64: a real or imaginary part that is no larger becomes 0.
 *
 * A length with only small prime factors takes Stockham's passes. Any other becomes a convolution
 * of such a length, by Bluestein's identity 2jk = j^2 + k^2 - (k - j)^2. */
#include <complex.h>
#include <math.h>
#include <string.h>

#include "kernels/routine.h"
#include "kernels/routines/floats.h"

enum { OUTPUT, INPUT };
enum { INVERSE, EPS_HIGH, EPS_LOW };
/* A pass costs its radix per element, so beyond this the convolution is cheaper. */
enum { MAX_RADIX = 61 };

#define INLINE static inline __attribute__((always_inline))

/* The arrays in scratch. `chirp` and `filter` exist only where `size` exceeds `length`. */
typedef struct {
  int64_t length, size;
  c128 *roots, *data, *spare, *filter, *chirp;
  nxs_pace *pace;
} plan;

/* C's own product checks for infinities at every use. */
INLINE c128 times(c128 a, c128 b) {
  return nxs_complex(creal(a) * creal(b) - cimag(a) * cimag(b),
                     creal(a) * cimag(b) + cimag(a) * creal(b));
}

INLINE c128 times_minus_i(c128 a) {
  return nxs_complex(cimag(a), -creal(a));
}

/* exp(-2 pi i k / n). Whole quarter turns are taken out first, so they are exact. */
static c128 root(int64_t k, int64_t n) {
  int64_t quarters = (4 * k + n / 2) / n;
  double angle = M_PI_2 * (double)(4 * k - quarters * n) / (double)n;
  c128 result = nxs_complex(cos(angle), -sin(angle));
  for (; quarters > 0; quarters--)
    result = times_minus_i(result);
  return result;
}

/* Returns 0 if `n` has no small factor. */
static int radix_of(int64_t n) {
  if (n % 4 == 0) return 4;
  for (int radix = 2; radix <= MAX_RADIX; radix++)
    if (n % radix == 0) return radix;
  return 0;
}

static int64_t size_for(int64_t length) {
  int64_t rest = length;
  for (int radix; (radix = radix_of(rest));)
    rest /= radix;
  if (rest == 1) return length;

  int64_t least = 2 * length - 1, eighth = 1;
  while (8 * eighth < least)
    eighth *= 2;
  return eighth * (5 * eighth >= least ? 5 : 6 * eighth >= least ? 6 : 8);
}

static plan plan_of(const nxs_problem *p, char *scratch) {
  int64_t length = p->core[OUTPUT].columns, size = size_for(length);
  c128 *at = (c128 *)scratch;
  plan f = {length, size, at, at + size, at + 2 * size, NULL, NULL, p->pace};
  if (size > length) {
    f.filter = at + 3 * size;
    f.chirp = at + 4 * size;
  }
  return f;
}

/* Transforms `radix` elements that are `step` apart. `roots[step]` is the radix's first root. */
INLINE void butterfly(c128 *out, const c128 *in, int radix, int64_t step, const c128 *roots) {
  if (radix == 2) {
    out[0] = in[0] + in[step];
    out[1] = in[0] - in[step];
  } else if (radix == 4) {
    c128 a = in[0] + in[2 * step], b = in[0] - in[2 * step];
    c128 c = in[step] + in[3 * step], d = times_minus_i(in[step] - in[3 * step]);
    out[0] = a + c;
    out[1] = b + d;
    out[2] = a - c;
    out[3] = b - d;
  } else {
    /* Results k and radix - k share their products. */
    out[0] = in[0];
#pragma GCC unroll 4
    for (int k = 1; 2 * k < radix; k++) {
      c128 even = in[0], odd = 0;
#pragma GCC unroll 4
      for (int j = 1, turn = k; 2 * j < radix; j++) {
        even += creal(roots[turn * step]) * (in[j * step] + in[(radix - j) * step]);
        odd -= cimag(roots[turn * step]) * (in[j * step] - in[(radix - j) * step]);
        turn += turn + k < radix ? k : k - radix;
      }
      out[0] += in[k * step] + in[(radix - k) * step];
      out[k] = even + times_minus_i(odd);
      out[radix - k] = even - times_minus_i(odd);
    }
  }
}

/* Turns `ways` interleaved transforms into `radix` times as many shorter ones. */
INLINE void pass(const plan *f, int radix, int64_t ways) {
  int64_t step = f->size / radix;
  for (int64_t start = 0; start < step && !f->pace->stopped; start += ways) {
    NXS_PACED_FOR(f->pace, way, 0, ways) {
      c128 parts[MAX_RADIX], *to = f->spare + radix * start + way;
      butterfly(parts, f->data + start + way, radix, step, f->roots);
      to[0] = parts[0];
#pragma GCC unroll 4
      for (int k = 1; k < radix; k++)
        to[k * ways] = start ? times(parts[k], f->roots[k * start]) : parts[k];
    }
  }
}

/* Transforms `data`, which may trade places with `spare`. */
static void transform(plan *f) {
  for (int64_t ways = 1; ways < f->size;) {
    int radix = radix_of(f->size / ways);
    /* A constant radix unrolls. */
    switch (radix) {
    case 0: return;
    case 2: pass(f, 2, ways); break;
    case 3: pass(f, 3, ways); break;
    case 4: pass(f, 4, ways); break;
    case 5: pass(f, 5, ways); break;
    default: pass(f, radix, ways); break;
    }
    c128 *done = f->spare;
    f->spare = f->data;
    f->data = done;
    ways *= radix;
  }
}

/* The second transform is an inverse, by conjugating before and after it. */
static void convolve(plan *f) {
  NXS_PACED_FOR(f->pace, i, 0, f->length)
    f->data[i] = times(f->data[i], f->chirp[i]);
  transform(f);
  NXS_PACED_FOR(f->pace, i, 0, f->size)
    f->data[i] = conj(times(f->data[i], f->filter[i]));
  transform(f);
  NXS_PACED_FOR(f->pace, i, 0, f->length)
    f->data[i] = times(conj(f->data[i]), f->chirp[i]);
}

static bool accepts(const nxs_problem *p) {
  return nxs_is_complex(p->core[OUTPUT].type) && nxs_is_inexact(p->core[INPUT].type) &&
         p->core[OUTPUT].columns > 0;
}

static int64_t scratch_bytes(const nxs_problem *p) {
  int64_t length = p->core[OUTPUT].columns, size = size_for(length);
  return (size > length ? 4 * size + length : 3 * size) * (int64_t)sizeof(c128);
}

static double work(const nxs_problem *p) {
  int64_t length = p->core[OUTPUT].columns;
  double size = (double)size_for(length);
  return (size > (double)length ? 2 : 1) * size * (15 * log2(size) + 100);
}

static void prepare(const nxs_problem *p, char *scratch) {
  plan f = plan_of(p, scratch);
  int64_t quarter = f.size % 4 ? f.size : f.size / 4;
  NXS_PACED_FOR(f.pace, k, 0, f.size)
    f.roots[k] = 2 * k > f.size ? conj(f.roots[f.size - k])
                 : k >= quarter ? times_minus_i(f.roots[k - quarter])
                                : root(k, f.size);
  if (!f.chirp) return;

  NXS_PACED_FOR(f.pace, k, 0, f.size)
    f.data[k] = 0;
  /* Squares are kept modulo the period, so that angles lose no digits and nothing overflows. */
  int64_t square = 0;
  NXS_PACED_FOR(f.pace, k, 0, f.length) {
    f.chirp[k] = root(square, 2 * f.length);
    f.data[k] = f.data[k ? f.size - k : 0] = conj(f.chirp[k]) / (double)f.size;
    square = (square + 2 * k + 1) % (2 * f.length);
  }
  transform(&f);
  NXS_PACED_FOR(f.pace, k, 0, f.size)
    f.filter[k] = f.data[k];
}

static double cleaned(double part, double eps) {
  return fabs(part) <= eps ? 0 : part;
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  plan f = plan_of(p, scratch);
  int64_t given = nxs_min(p->core[INPUT].columns, f.length);
  NXS_PACED_FOR(f.pace, i, 0, given)
    f.data[i] = nxs_get(p->core[INPUT].type, cores[INPUT], i);
  NXS_PACED_FOR(f.pace, i, given, f.size)
    f.data[i] = 0;

  if (f.chirp) {
    convolve(&f);
  } else {
    transform(&f);
  }

  u64 bits = (u64)p->option[EPS_HIGH] << 32 | (u32)p->option[EPS_LOW];
  double eps;
  memcpy(&eps, &bits, sizeof eps);
  NXS_PACED_FOR(f.pace, i, 0, f.length) {
    /* The inverse is the same transform, read backwards and scaled. */
    c128 x = p->option[INVERSE] ? f.data[i ? f.length - i : 0] / (double)f.length : f.data[i];
    nxs_set(p->core[OUTPUT].type, cores[OUTPUT], i,
            nxs_complex(cleaned(creal(x), eps), cleaned(cimag(x), eps)));
  }
}

const nxs_routine nxs_fft_routine = {
    .name = "fft",
    .result_count = 1,
    .input_count = 1,
    .option_count = 3,
    .core_rank = {1, 1},
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .prepare = prepare,
    .solve = solve,
};
