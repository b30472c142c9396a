/* A stable sort of a vector. It gives the first k values, and their s64 positions. Its option says
 * whether to descend. NaN is the largest value, and the two zeros tie. */
#include <math.h>
#include <string.h>

#include "kernels/elements.h"
#include "kernels/routine.h"

enum { VALUES, POSITIONS, INPUT };
/* Keeping up to this many in order, by insertion, beats a radix sort. */
enum { FEW = 48 };

typedef struct {
  u64 key;
  s64 position;
} entry;

/* Maps an element to an unsigned number of its width that is in the same order. */
static u64 key_of(const char *element, nxs_type type) {
  bool wide = nxs_width(type) == 8;
  u64 bits = wide ? *(const u64 *)element : *(const u32 *)element;
  u64 sign = UINT64_C(1) << (wide ? 63 : 31), size = bits & (sign - 1);
  if (nxs_types[type].family == NXS_UNSIGNED) return bits;
  if (nxs_types[type].family == NXS_SIGNED) return bits ^ sign;
  if (wide ? isnan(*(const f64 *)element) : isnan(*(const f32 *)element)) return sign | (sign - 1);
  return bits & sign ? sign - size : sign + size;
}

/* Leaves the smallest `kept` entries in order at the front. */
static void insert_smallest(nxs_pace *pace, entry *entries, int64_t count, int64_t kept) {
  NXS_PACED_FOR(pace, i, 1, count) {
    entry next = entries[i];
    if (i >= kept && next.key >= entries[kept - 1].key) continue;
    int64_t at = nxs_min(i, kept - 1);
    for (; at > 0 && entries[at - 1].key > next.key; at--)
      entries[at] = entries[at - 1];
    entries[at] = next;
  }
}

/* Returns whichever of the two arrays ends up sorted. */
static entry *radix_sort(nxs_pace *pace, entry *from, entry *to, int64_t count, int key_bytes) {
  int64_t starts[8][256];
  memset(starts, 0, (size_t)key_bytes * sizeof starts[0]);
  NXS_PACED_FOR(pace, i, 0, count)
    for (int byte = 0; byte < key_bytes; byte++)
      starts[byte][from[i].key >> 8 * byte & 255]++;

  for (int byte = 0; byte < key_bytes && !pace->stopped; byte++) {
    int64_t *start = starts[byte];
    if (start[from[0].key >> 8 * byte & 255] == count) continue;
    for (int64_t digit = 0, total = 0; digit < 256; digit++) {
      total += start[digit];
      start[digit] = total - start[digit];
    }
    NXS_PACED_FOR(pace, i, 0, count)
      to[start[from[i].key >> 8 * byte & 255]++] = from[i];
    entry *sorted = to;
    to = from;
    from = sorted;
  }
  return from;
}

static bool accepts(const nxs_problem *p) {
  const nxs_core *core = p->core;
  nxs_type type = core[INPUT].type;
  return !nxs_is_narrow(type) && nxs_types[type].family != NXS_COMPLEX &&
         core[VALUES].type == type && core[POSITIONS].type == NXS_S64 &&
         core[VALUES].columns == core[POSITIONS].columns &&
         core[VALUES].columns <= core[INPUT].columns;
}

static int64_t scratch_bytes(const nxs_problem *p) {
  return 2 * p->core[INPUT].columns * (int64_t)sizeof(entry);
}

static double work(const nxs_problem *p) {
  return 150 * (double)p->core[INPUT].columns;
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  nxs_type type = p->core[INPUT].type;
  int64_t count = p->core[INPUT].columns, kept = p->core[VALUES].columns, width = nxs_width(type);
  u64 flip = p->option[0] ? UINT64_MAX : 0;
  nxs_pace *pace = p->pace;
  entry *entries = (entry *)scratch;
  NXS_PACED_FOR(pace, i, 0, count)
    entries[i] = (entry){key_of(cores[INPUT] + i * width, type) ^ flip, i};

  if (kept <= FEW) {
    insert_smallest(pace, entries, count, kept);
  } else {
    entries = radix_sort(pace, entries, entries + count, count, (int)width);
  }

  NXS_PACED_FOR(pace, i, 0, kept) {
    s64 position = ((s64 *)cores[POSITIONS])[i] = entries[i].position;
    if (width == 4) {
      ((u32 *)cores[VALUES])[i] = ((const u32 *)cores[INPUT])[position];
    } else {
      ((u64 *)cores[VALUES])[i] = ((const u64 *)cores[INPUT])[position];
    }
  }
}

const nxs_routine nxs_sort_routine = {
    .name = "sort",
    .result_count = 2,
    .input_count = 1,
    .option_count = 1,
    .core_rank = {1, 1, 1},
    .accepts = accepts,
    .scratch_bytes = scratch_bytes,
    .work = work,
    .solve = solve,
};
