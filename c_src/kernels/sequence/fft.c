/* The discrete Fourier transform of a vector, which is cut or padded with zeros to the result's
 * length, in double precision. Its options say whether to invert, and give the high and the low 32
 * bits of an f64: a real or imaginary part that is no larger becomes 0.
 *
 * A length with only small prime factors takes Stockham's passes. Any other becomes a convolution
 * of such a length, by Bluestein's identity 2jk = j^2 + k^2 - (k - j)^2. */
#include <complex.h>
#include <math.h>
#include <string.h>

#include "kernels/floats.h"
#include "kernels/routine.h"

enum { OUTPUT, INPUT };
enum { INVERSE, EPS_HIGH, EPS_LOW };
/* Arrays are staggered by this many elements, so that they fall in different sets of a cache. */
enum { STAGGER = 24 };

/* It heads the scratch, before its arrays. `chirp` and `filter` exist only where `size` exceeds
 * `length`. */
typedef struct {
  int64_t length, size;
  nxs_parts roots, data, spare, filter, chirp;
  /* Of each pass, and then 0. */
  uint8_t radix[64];
  const nxs_fourier_kernels *kernels;
  nxs_preemption *preemption;
} plan;

static c128 get(nxs_parts parts, int64_t i) {
  return nxs_complex(parts.re[i], parts.im[i]);
}

static void put(nxs_parts parts, int64_t i, c128 x) {
  parts.re[i] = creal(x);
  parts.im[i] = cimag(x);
}

/* With the parts swapped before and after it, a transform is its inverse, but for the scale. */
static nxs_parts swapped(nxs_parts parts) {
  return (nxs_parts){parts.im, parts.re};
}

static c128 times_minus_i(c128 a) {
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
  for (int radix = 2; radix <= nxs_min(n, NXS_MAX_RADIX); radix++)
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

static int64_t plan_bytes(void) {
  return nxs_round_up(sizeof(plan), NXS_ALIGNMENT);
}

static int64_t pitch_of(int64_t size) {
  return nxs_round_up(size, NXS_ALIGNMENT / sizeof(f64)) + STAGGER;
}

static plan plan_of(const nxs_problem *p, char *scratch) {
  int64_t length = p->core[OUTPUT].columns, size = size_for(length), pitch = pitch_of(size);
  plan f = {
      .length = length, .size = size, .kernels = p->isa->fourier, .preemption = p->preemption};
  nxs_parts *arrays[] = {&f.roots, &f.data, &f.spare, &f.filter, &f.chirp};
  f64 *next = (f64 *)(scratch + plan_bytes());
  for (int i = 0; i < (size > length ? 5 : 3); i++, next += 2 * pitch)
    *arrays[i] = (nxs_parts){next, next + pitch};
  for (int64_t i = 0, rest = size; rest > 1; rest /= f.radix[i++])
    f.radix[i] = (uint8_t)radix_of(rest);
  return f;
}

static void run_pass(const plan *f, const nxs_fourier_pass *pass) {
  int64_t groups = pass->step / pass->ways,
          at_once = nxs_max(1, NXS_PREEMPTION_INTERVAL / pass->ways);
  for (int64_t first = 0; first < groups && !f->preemption->stopped; first += at_once) {
    nxs_range some = {first, nxs_min(groups, first + at_once)};
    NXS_PREEMPTIBLE_RANGES(f->preemption, ways, pass->ways)
      f->kernels->pass(pass, some, ways);
    nxs_may_continue(f->preemption, (some.end - first - 1) * pass->ways);
  }
}

/* Transforms `data`, which may trade places with `spare`. */
static void transform(plan *f) {
  int64_t ways = 1;
  for (const uint8_t *radix = f->radix; *radix; ways *= *radix++) {
    nxs_fourier_pass pass = {f->spare, f->data, f->roots, *radix, ways, f->size / *radix};
    run_pass(f, &pass);
    f->spare = pass.from;
    f->data = pass.to;
  }
}

static void multiply(const plan *f, nxs_parts factors, int64_t count) {
  NXS_PREEMPTIBLE_RANGES(f->preemption, range, count)
    f->kernels->multiply(f->data, factors, range);
}

static void convolve(plan *f) {
  multiply(f, f->chirp, f->length);
  transform(f);
  multiply(f, f->filter, f->size);
  f->data = swapped(f->data);
  transform(f);
  f->data = swapped(f->data);
  multiply(f, f->chirp, f->length);
}

static bool accepts(const nxs_problem *p) {
  return nxs_is_complex(p->core[OUTPUT].type) && nxs_is_inexact(p->core[INPUT].type) &&
         p->core[OUTPUT].columns > 0;
}

static int64_t scratch_bytes(const nxs_problem *p) {
  int64_t length = p->core[OUTPUT].columns, size = size_for(length);
  return plan_bytes() + (size > length ? 5 : 3) * pitch_of(size) * (int64_t)sizeof(c128);
}

static double work(const nxs_problem *p) {
  int64_t length = p->core[OUTPUT].columns;
  double size = (double)size_for(length);
  return (size > (double)length ? 2 : 1) * size * (4 * log2(size) + 20);
}

/* Most roots mirror an earlier one. */
static c128 next_root(const plan *f, int64_t k) {
  if (2 * k > f->size) return conj(get(f->roots, f->size - k));
  if (f->size % 4 || 8 * k <= f->size) return root(k, f->size);
  int64_t past = k - f->size / 4;
  return times_minus_i(past < 0 ? conj(get(f->roots, -past)) : get(f->roots, past));
}

static void prepare(const nxs_problem *p, char *scratch) {
  plan f = *(plan *)scratch = plan_of(p, scratch);
  NXS_PREEMPTIBLE_FOR(f.preemption, k, 0, f.size)
    put(f.roots, k, next_root(&f, k));
  if (!f.chirp.re) return;

  NXS_PREEMPTIBLE_FOR(f.preemption, k, 0, f.size)
    put(f.data, k, 0);
  /* Squares are kept modulo the period, so that angles lose no digits and nothing overflows. */
  int64_t square = 0;
  NXS_PREEMPTIBLE_FOR(f.preemption, k, 0, f.length) {
    c128 chirp = root(square, 2 * f.length), tap = conj(chirp) / (double)f.size;
    put(f.chirp, k, chirp);
    put(f.data, k, tap);
    put(f.data, k ? f.size - k : 0, tap);
    square = (square + 2 * k + 1) % (2 * f.length);
  }
  transform(&f);
  NXS_PREEMPTIBLE_FOR(f.preemption, k, 0, f.size)
    put(f.filter, k, get(f.data, k));
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  plan f = *(const plan *)scratch;
  bool inverts = p->option[INVERSE];
  int64_t given = nxs_min(p->core[INPUT].columns, f.length);
  NXS_PREEMPTIBLE_RANGES(f.preemption, range, given)
    f.kernels->load(inverts ? swapped(f.data) : f.data, cores[INPUT], p->core[INPUT].type, range);
  NXS_PREEMPTIBLE_FOR(f.preemption, i, given, f.size)
    put(f.data, i, 0);

  (f.chirp.re ? convolve : transform)(&f);

  u64 bits = (u64)p->option[EPS_HIGH] << 32 | (u32)p->option[EPS_LOW];
  double eps;
  memcpy(&eps, &bits, sizeof eps);
  NXS_PREEMPTIBLE_RANGES(f.preemption, range, f.length)
    f.kernels->store(cores[OUTPUT], p->core[OUTPUT].type, inverts ? swapped(f.data) : f.data, range,
                     inverts ? (double)f.length : 1, eps);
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
