#include "kernels/secular.h"

#include <float.h>
#include <math.h>

#include "kernels/simd/vector.h"

enum { LANES = sizeof(vf64) / sizeof(f64) };

/* The model's steps can go round in a cycle, so after these every other one bisects. */
enum { TRUSTED_STEPS = 6, MOST_STEPS = TRUSTED_STEPS + 2 * 66 };

/* A pole for the lanes past the last. */
#define FAR 1e30

/* GCC 12 crashes on some selections of 64-bit lanes, with SSE2 at -O1. */
NXS_INLINE vf64 choose(vs64 where, vf64 yes, vf64 no) {
  return (vf64)select_f32((vs32)where, (vf32)yes, (vf32)no);
}

NXS_INLINE vf64 magnitude(vf64 a) {
  return larger_f64(a, -a);
}

NXS_INLINE vf64 counting_from(int64_t first) {
  vf64 places = {0};
  for (int lane = 0; lane < LANES; lane++)
    places[lane] = lane;
  return places + (double)first;
}

NXS_INLINE vf64 load_or(const double *from, int64_t count, double filler) {
  if (count >= LANES) return load_f64(from);
  return choose(counting_from(0) < (double)count, load_first_f64(from, count), splat_f64(filler));
}

NXS_INLINE void store_as_f64(f64 *to, vf64 a, int64_t count) {
  if (count >= LANES) {
    store_f64(to, a);
  } else {
    store_first_f64(to, a, count);
  }
}

/* From the p of one pole to that of another, with a small relative error. */
NXS_INLINE vf64 distance(bool squared, vf64 from, vf64 to) {
  return squared ? (to - from) * (to + from) : to - from;
}

/* Some of the equation's terms: their sum, that of their magnitudes, and its first derivative and
 * half its second. */
typedef struct {
  vf64 value, size, slope, bend;
} terms;

NXS_INLINE void add_term(terms *sum, vf64 square, vf64 away) {
  vf64 inverse = 1 / away, term = square * inverse, slope = term * inverse;
  sum->value += term;
  sum->size += magnitude(term);
  sum->slope += slope;
  sum->bend = mul_add_f64(slope, inverse, sum->bend);
}

/* All but those of the poles on either side of each root. */
NXS_INLINE terms outer_terms(const nxs_secular *e, vf64 roots, vf64 origin, vf64 offset) {
  terms sum = {splat_f64(1), splat_f64(1), {0}, {0}};
  vf64 place = -0.5 - roots;
  for (int64_t i = 0; i < e->count; i++, place += 1) {
    vf64 square = splat_f64(e->weights[i] * e->weights[i]);
    add_term(&sum, (vf64)((vs64)square & (magnitude(place) > 1)),
             distance(e->squared, origin, splat_f64(e->poles[i])) - offset);
  }
  return sum;
}

/* The root of a model that has the origin's own term, and one more pole that matches the `rest` in
 * two derivatives. It converges cubically, however small the origin's weight is. */
NXS_INLINE vf64 next_offset(terms rest, vf64 square, vf64 offset) {
  vf64 nearness = rest.bend / (rest.slope + DBL_MIN), at_origin = 1 + nearness * offset;
  vf64 a = rest.slope - rest.value * nearness, c = square * at_origin;
  vf64 b = rest.value * at_origin - rest.slope * offset + square * nearness;
  vf64 radical = sqrt_f64(magnitude(b * b + 4 * a * c));
  radical = choose(offset > 0, radical, -radical);
  vs64 alike = (b > 0) == (offset > 0);
  return choose(alike, 2 * c, radical - b) / choose(alike, b + radical, 2 * a);
}

/* Halves the count of floats between two that are not of opposite signs. */
NXS_INLINE vf64 bisect(vf64 low, vf64 high) {
  vu64 sum = ((vu64)low & INT64_MAX) + ((vu64)high & INT64_MAX);
  return choose(low < 0, -(vf64)(sum >> 1), (vf64)(sum >> 1));
}

/* A root in each lane. It starts halfway between two poles, which tells the nearer one. */
static bool solve_lanes(const nxs_secular *e, int64_t first, int64_t count, double last_gap) {
  vf64 roots = smaller_f64(counting_from(first), splat_f64((double)(first + count - 1)));
  vf64 below = {0}, above = {0}, square_below = {0}, square_above = {0};
  for (int lane = 0; lane < LANES; lane++) {
    int64_t i = (int64_t)roots[lane], next = nxs_min(i + 1, e->count - 1);
    below[lane] = e->poles[i];
    above[lane] = e->poles[next];
    square_below[lane] = e->weights[i] * e->weights[i];
    square_above[lane] = next > i ? e->weights[next] * e->weights[next] : 0;
  }
  vf64 gap = choose(above > below, distance(e->squared, below, above), splat_f64(last_gap));
  vf64 offset = gap / 2;
  terms rest = outer_terms(e, roots, below, offset);
  vs64 upper = rest.value + (square_above - square_below) / offset < 0;
  vf64 origin = choose(upper, above, below), other = choose(upper, -gap, gap);
  vf64 square = choose(upper, square_above, square_below);
  offset = other / 2;

  /* The model's relative error is the cube of the relative step. */
  const double short_step = e->type == NXS_F32 ? 0x1p-10 : 0x1p-19;
  vf64 low = smaller_f64(other, (vf64){0}), high = larger_f64(other, (vf64){0});
  vs64 active = ~(vs64){0};
  for (int step = 0; step < MOST_STEPS; step++) {
    add_term(&rest, choose(upper, square_below, square_above), other - offset);
    vf64 own = square / offset, value = rest.value - own;
    active &= ~(magnitude(value) <= DBL_EPSILON * (rest.size + magnitude(own)));
    low = choose(value < 0, offset, low);
    high = choose(value < 0, high, offset);
    vf64 next = next_offset(rest, square, offset);
    vs64 settled = magnitude(next - offset) <= short_step * magnitude(offset);
    vs64 trusted = (next > low) & (next < high);
    if (step >= TRUSTED_STEPS && step % 2) trusted = (vs64){0};
    next = choose(settled | trusted, next, bisect(low, high));
    settled |= next == offset;
    offset = choose(active, next, offset);
    active &= ~settled;
    if (!any_lane((vu64)active)) break;
    rest = outer_terms(e, roots, origin, offset);
  }
  store_as_f64(e->origins + first, origin, count);
  store_as_f64(e->offsets + first, offset, count);
  return !any_lane((vu64)active);
}

static bool solve(const nxs_secular *e, nxs_range roots) {
  /* The last root is at most this far past its pole. */
  double reach = 0;
  for (int64_t i = 0; i < e->count; i++)
    reach += e->weights[i] * e->weights[i];
  bool converged = true;
  for (int64_t i = roots.start; i < roots.end; i += LANES)
    converged &= solve_lanes(e, i, nxs_min(LANES, roots.end - i), 4 * reach);
  return converged;
}

/* Loewner's formula. Poles and roots alternate, so the product stays in range. */
static void reweigh(const nxs_secular *e, nxs_range poles) {
  for (int64_t i = poles.start; i < poles.end; i += LANES) {
    vf64 own = load_or(e->poles + i, poles.end - i, FAR), square = splat_f64(1);
    for (int64_t j = 0; j < e->count; j++) {
      vf64 to_pole = distance(e->squared, own, splat_f64(e->poles[j]));
      square *= (distance(e->squared, own, splat_f64(e->origins[j])) + e->offsets[j]) /
                choose(to_pole == 0, splat_f64(1), to_pole);
    }
    vs64 sign = (vs64)load_or(e->weights + i, poles.end - i, 0) & INT64_MIN;
    store_as_f64(e->weights + i, (vf64)((vs64)sqrt_f64(magnitude(square)) | sign), poles.end - i);
  }
}

#define VECTOR(T)                                                                                  \
  static void vector_##T(const nxs_secular e, int64_t root, bool left, T to[]) {                   \
    const double origin = e.origins[root], offset = e.offsets[root];                               \
    /* This keeps the elements within the range of f32 until their norm is known. */               \
    const double unit = fabs(offset) / (left ? sqrt(origin * origin + offset) : 1);                \
    vf64 squares = {0};                                                                            \
    for (int64_t i = 0; i < e.count; i += LANES) {                                                 \
      vf64 pole = load_or(e.poles + i, e.count - i, FAR);                                          \
      vf64 x = unit * load_or(e.weights + i, e.count - i, 0) /                                     \
               (distance(e.squared, splat_f64(origin), pole) - offset);                            \
      if (left) x = choose(pole == 0, splat_f64(-unit), x * pole);                                 \
      squares = mul_add_f64(x, x, squares);                                                        \
      store_as_##T(to + i, x, e.count - i);                                                        \
    }                                                                                              \
    const double factor = 1 / sqrt(sum_of_lanes_f64(squares));                                     \
    for (int64_t i = 0; i < e.count; i++)                                                          \
      to[i] = (T)(to[i] * factor);                                                                 \
  }

NXS_INLINE void store_as_f32(f32 *to, vf64 a, int64_t count) {
  vf32_half narrow = __builtin_convertvector(a, vf32_half);
  if (count >= LANES) memcpy(to, &narrow, sizeof narrow);
  for (int64_t i = 0; count < LANES && i < count; i++)
    to[i] = narrow[i];
}

VECTOR(f32)
VECTOR(f64)

static void vector(const nxs_secular *e, int64_t root, bool left, char *to) {
  if (e->type == NXS_F32) {
    vector_f32(*e, root, left, (f32 *)to);
  } else {
    vector_f64(*e, root, left, (f64 *)to);
  }
}

const nxs_secular_kernels NXS_FOR_ISA(nxs_secular) = {solve, reweigh, vector};
