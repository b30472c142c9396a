/* A bitonic sorting network for 32-bit keys. Element i of the order is in lane i / rows of vector
 * i % rows, so nearly every comparison is between whole vectors, and few are between lanes. */
#include "kernels/sorting.h"
#include "kernels/simd/vector.h"

/* Scratch need only be aligned for the keys. */
typedef vs32 loose __attribute__((aligned(sizeof(s32))));

enum { LANES = NXS_VECTOR_BYTES / sizeof(s32) };

NXS_INLINE void order(loose *low, loose *high) {
  vs32 a = *low, b = *high;
  *low = smaller_s32(a, b);
  *high = larger_s32(a, b);
}

NXS_INLINE vs32 lane_numbers(void) {
  static const s32 numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_s32(numbers);
}

NXS_INLINE vs32 swap_lanes(vs32 a, int mask) {
  vs32 b = a, sources = lane_numbers() ^ mask;
  NXS_SHUFFLE(b, a, sources);
  return b;
}

/* The lanes with this bit take the larger key, and the others the smaller. */
NXS_INLINE vs32 pick(vs32 a, vs32 b, int bit) {
  return select_s32((lane_numbers() & bit) != 0, larger_s32(a, b), smaller_s32(a, b));
}

/* Sorts each bitonic run of `length` vectors. Two levels at a time halve the loads and stores. */
static void finish_runs(loose *v, int64_t rows, int64_t length) {
  for (; length >= 4; length /= 4)
    for (loose *run = v; run < v + rows; run += length)
      for (int64_t i = 0, quarter = length / 4; i < quarter; i++) {
        loose a = run[i], b = run[i + quarter], c = run[i + 2 * quarter], d = run[i + 3 * quarter];
        order(&a, &c);
        order(&b, &d);
        order(&a, &b);
        order(&c, &d);
        run[i] = a;
        run[i + quarter] = b;
        run[i + 2 * quarter] = c;
        run[i + 3 * quarter] = d;
      }
  for (int64_t i = 0; length == 2 && i < rows; i += 2)
    order(&v[i], &v[i + 1]);
}

/* Merges pairs of sorted runs of 2^`level` lanes. */
NXS_INLINE void merge_lanes(loose *v, int64_t rows, int level) {
  for (int64_t i = 0; i < rows / 2; i++) {
    vs32 pair[] = {v[i], v[rows - 1 - i]}, merged[2];
    NXS_UNROLL
    for (int side = 0; side < 2; side++) {
      merged[side] = pick(pair[side], swap_lanes(pair[!side], (2 << level) - 1), 1 << level);
      NXS_UNROLL
      for (int lower = level - 1; lower >= 0; lower--)
        merged[side] = pick(merged[side], swap_lanes(merged[side], 1 << lower), 1 << lower);
    }
    v[i] = merged[0];
    v[rows - 1 - i] = merged[1];
  }
  finish_runs(v, rows, rows);
}

static void sort_vectors(loose *v, int64_t rows) {
  for (int64_t length = 2; length <= rows; length *= 2) {
    for (loose *run = v; run < v + rows; run += length)
      for (int64_t i = 0; i < length / 2; i++)
        order(&run[i], &run[length - 1 - i]);
    finish_runs(v, rows, length / 2);
  }
  NXS_UNROLL
  for (int level = 0; level < __builtin_ctz(LANES); level++)
    merge_lanes(v, rows, level);
}

/* A negative float's other bits run backward. That step is its own inverse. */
static inline s32 unfolded(s32 bits, s32 float_mask) {
  return bits ^ (bits >> 31 & float_mask);
}

static bool network(void *out, const void *in, int64_t count, nxs_type type, bool descends,
                    void *scratch) {
  int64_t rows = 2;
  while (rows * LANES < count)
    rows *= 2;
  s32 *keys = scratch, float_mask = type == NXS_F32 ? INT32_MAX : 0, tied = 0;
  s32 flip = (type == NXS_U32 ? INT32_MIN : 0) ^ (descends ? -1 : 0);
  for (int64_t i = 0; i < count; i++) {
    s32 bits = ((const s32 *)in)[i];
    tied |= (bits == INT32_MIN) | ((bits & INT32_MAX) > 0x7F800000);
    keys[i] = unfolded(bits, float_mask) ^ flip;
  }
  if (tied && type == NXS_F32) return false;
  for (int64_t i = count; i < rows * LANES; i++)
    keys[i] = INT32_MAX;

  sort_vectors(scratch, rows);
  for (int64_t lane = 0; lane * rows < count; lane++)
    for (int64_t i = 0, length = nxs_min(rows, count - lane * rows); i < length; i++)
      ((s32 *)out)[lane * rows + i] = unfolded(keys[i * LANES + lane] ^ flip, float_mask);
  return true;
}

#define NAMED(name) NXS_PASTE(name, T)

#define T s32
#include "kernels/simd/selection.h"

#define T s64
#include "kernels/simd/selection.h"

/* Ranking so many takes as long as a radix sort of them. */
#define SELECTION(T)                                                                               \
  {                                                                                                \
    sizeof(v##T) / sizeof(T), rank_##T, 8 * sizeof(v##T), rank_rows_##T, least_keys_##T,           \
        collect_##T                                                                                \
  }

const nxs_sorting_kernels NXS_FOR_ISA(nxs_sorting) = {network, SELECTION(s32), SELECTION(s64)};
