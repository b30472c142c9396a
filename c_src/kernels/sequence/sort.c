/* Stable sorts of a vector, whose option says whether to descend. NaN is the largest value, and the
 * two zeros tie. `sort` gives the first k values and their s64 positions, and `sort_values` just
 * the values. */
#include <string.h>

#include "kernels/elements.h"
#include "kernels/routine.h"

/* Keeping up to this many in order, by insertion, beats a radix sort. In a long vector so few get
 * in that more may be kept. */
enum { FEW = 40, FEW_OF_MANY = 128, DIGITS = 256, GROUP = 64 };
/* The lengths at which a network beats both. */
enum { SHORTEST_NETWORK = 16, LONGEST_NETWORK = 1 << 17 };

typedef struct {
  u64 key;
  s64 position;
} pair;

/* How an element's bits become an unsigned key that is in the same order. */
typedef struct {
  bool is_float;
  u64 sign, infinity, flip;
} ordering;

static ordering ordering_of(const nxs_problem *p) {
  nxs_type type = p->core[0].type;
  bool wide = nxs_width(type) == 8;
  u64 sign = UINT64_C(1) << (wide ? 63 : 31);
  return (ordering){
      nxs_types[type].family == NXS_FLOAT, sign, wide ? UINT64_C(0x7FF0000000000000) : 0x7F800000,
      (p->option[0] ? sign | (sign - 1) : 0) ^ (nxs_types[type].family == NXS_SIGNED ? sign : 0)};
}

static inline u64 key_of(ordering o, u64 bits) {
  if (!o.is_float) return bits ^ o.flip;
  u64 size = bits & (o.sign - 1), negative = 0 - (u64)((bits & o.sign) != 0);
  return (size > o.infinity ? o.sign | (o.sign - 1) : o.sign + ((size ^ negative) - negative)) ^
         o.flip;
}

/* The inverse, except for NaN and -0. */
static inline u64 bits_of(ordering o, u64 key) {
  key ^= o.flip;
  if (!o.is_float) return key;
  return key & o.sign ? key - o.sign : (o.sign - key) | o.sign;
}

/* Defines order_NAME, a radix sort that returns where the entries end up. There is room for as
 * many again after `count` of them. */
#define ORDER(name, Entry, KEY, key_bytes)                                                         \
  static const void *order_##name(nxs_preemption *preemption, Entry from[], int64_t count) {       \
    int64_t starts[key_bytes][DIGITS] = {{0}};                                                     \
    NXS_PREEMPTIBLE_FOR(preemption, i, 0, count) {                                                 \
      u64 key = KEY(from[i]);                                                                      \
      _Pragma("GCC unroll 8") for (int byte = 0; byte < (key_bytes); byte++)                       \
          starts[byte][key >> 8 * byte & 255]++;                                                   \
    }                                                                                              \
    __typeof__(from) to = from + count, sorted;                                                    \
    for (int byte = 0; byte < (key_bytes) && !preemption->stopped; byte++) {                       \
      int64_t *start = starts[byte];                                                               \
      if (start[KEY(from[0]) >> 8 * byte & 255] == count) continue;                                \
      for (int64_t digit = 0, total = 0; digit < DIGITS; digit++) {                                \
        total += start[digit];                                                                     \
        start[digit] = total - start[digit];                                                       \
      }                                                                                            \
      NXS_PREEMPTIBLE_FOR(preemption, i, 0, count) {                                               \
        Entry next = from[i];                                                                      \
        to[start[KEY(next) >> 8 * byte & 255]++] = next;                                           \
      }                                                                                            \
      sorted = to;                                                                                 \
      to = from;                                                                                   \
      from = sorted;                                                                               \
    }                                                                                              \
    return from;                                                                                   \
  }

#define ITSELF(entry) (entry)
#define HIGH_HALF(entry) ((entry) >> 32)
#define FIELD(entry) ((entry).key)

ORDER(u32, u32, ITSELF, 4)
ORDER(u64, u64, ITSELF, 8)
ORDER(packed, u64, HIGH_HALF, 4)
ORDER(pairs, pair, FIELD, 8)

typedef struct {
  nxs_preemption *preemption;
  ordering ordering;
  const char *input;
  char *values, *scratch;
  /* May be NULL. */
  s64 *positions;
  int64_t count, kept;
  bool wide;
} job;

static inline u64 element(const job *j, int64_t i) {
  return j->wide ? ((const u64 *)j->input)[i] : ((const u32 *)j->input)[i];
}

static inline void take(const job *j, int64_t i, s64 position) {
  if (j->positions) j->positions[i] = position;
  if (j->wide) ((u64 *)j->values)[i] = element(j, position);
  if (!j->wide) ((u32 *)j->values)[i] = (u32)element(j, position);
}

/* Whether any of a group of elements may come before `last`. A NaN on either side may. */
#define MAY_PRECEDE(T)                                                                             \
  static bool may_precede_##T(const char *group, const char *last, bool descends) {                \
    const T *x = (const T *)group, bound = *(const T *)last;                                       \
    int behind = 0;                                                                                \
    for (int i = 0; descends && i < GROUP; i++)                                                    \
      behind += x[i] <= bound;                                                                     \
    for (int i = 0; !descends && i < GROUP; i++)                                                   \
      behind += x[i] >= bound;                                                                     \
    return behind < GROUP;                                                                         \
  }

MAY_PRECEDE(f32)
MAY_PRECEDE(f64)
MAY_PRECEDE(s32)
MAY_PRECEDE(s64)
MAY_PRECEDE(u32)
MAY_PRECEDE(u64)

/* Keeps the first few in order. Hardly any later element gets among them, so whole groups are ruled
 * out by comparisons that vectorise. */
static void insert_few(const job j, nxs_type type, bool descends) {
  static bool (*const may_precede[])(const char *, const char *, bool) = {
      [NXS_F32] = may_precede_f32, [NXS_F64] = may_precede_f64, [NXS_S32] = may_precede_s32,
      [NXS_S64] = may_precede_s64, [NXS_U32] = may_precede_u32, [NXS_U64] = may_precede_u64};
  pair few[FEW_OF_MANY];
  int64_t width = nxs_width(type), last = j.kept - 1;
  for (int64_t first = 0; first < j.count; first += GROUP) {
    int64_t end = nxs_min(j.count, first + GROUP);
    if (!nxs_may_continue(j.preemption, end - first)) return;
    if (first > last && end == first + GROUP &&
        !may_precede[type](j.input + first * width, j.input + few[last].position * width, descends))
      continue;
    for (int64_t i = first; i < end; i++) {
      pair next = {key_of(j.ordering, element(&j, i)), i};
      if (i > last && next.key >= few[last].key) continue;
      int64_t at = nxs_min(i, last);
      for (; at > 0 && few[at - 1].key > next.key; at--)
        few[at] = few[at - 1];
      few[at] = next;
    }
  }
  for (int64_t i = 0; i < j.kept; i++)
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): no more are kept than there are
    take(&j, i, few[i].position);
}

/* A 32-bit key and its position share a word if they can. */
static void sort_by_position(const job j) {
  if (!j.wide && j.count <= UINT32_MAX) {
    NXS_PREEMPTIBLE_FOR(j.preemption, i, 0, j.count)
      ((u64 *)j.scratch)[i] = key_of(j.ordering, element(&j, i)) << 32 | (u64)i;
    const u64 *sorted = order_packed(j.preemption, (u64 *)j.scratch, j.count);
    NXS_PREEMPTIBLE_FOR(j.preemption, i, 0, j.kept)
      take(&j, i, (u32)sorted[i]);
  } else {
    NXS_PREEMPTIBLE_FOR(j.preemption, i, 0, j.count)
      ((pair *)j.scratch)[i] = (pair){key_of(j.ordering, element(&j, i)), i};
    const pair *sorted = order_pairs(j.preemption, (pair *)j.scratch, j.count);
    NXS_PREEMPTIBLE_FOR(j.preemption, i, 0, j.kept)
      take(&j, i, sorted[i].position);
  }
}

/* Sorts just the keys. Returns false if they would not give the elements back. */
#define SORT_KEYS(U)                                                                               \
  static bool sort_keys_##U(const job j) {                                                         \
    U lost = 0;                                                                                    \
    NXS_PREEMPTIBLE_FOR(j.preemption, i, 0, j.count) {                                             \
      U bits = ((const U *)j.input)[i], key = (U)key_of(j.ordering, bits);                         \
      lost |= (U)bits_of(j.ordering, key) ^ bits;                                                  \
      ((U *)j.scratch)[i] = key;                                                                   \
    }                                                                                              \
    if (lost) return false;                                                                        \
    const U *sorted = order_##U(j.preemption, (U *)j.scratch, j.count);                            \
    NXS_PREEMPTIBLE_FOR(j.preemption, i, 0, j.kept)                                                \
      ((U *)j.values)[i] = (U)bits_of(j.ordering, sorted[i]);                                      \
    return true;                                                                                   \
  }

SORT_KEYS(u32)
SORT_KEYS(u64)

static nxs_core input_of(const nxs_problem *p) {
  return p->core[p->routine->result_count];
}

static bool accepts(const nxs_problem *p) {
  nxs_core input = input_of(p), values = p->core[0], positions = p->core[1];
  return !nxs_is_narrow(input.type) && nxs_types[input.type].family != NXS_COMPLEX &&
         values.type == input.type && values.columns <= input.columns &&
         (p->routine->result_count == 1 ||
          (positions.type == NXS_S64 && positions.columns == values.columns));
}

static int64_t scratch_bytes(const nxs_problem *p) {
  nxs_core input = input_of(p);
  bool packs = nxs_width(input.type) == 4 && input.columns <= UINT32_MAX;
  return 2 * input.columns * (int64_t)(packs ? sizeof(u64) : sizeof(pair));
}

static double work(const nxs_problem *p) {
  return 150 * (double)input_of(p).columns;
}

static void solve(const nxs_problem *p, char *const *cores, char *scratch) {
  int results = p->routine->result_count;
  job j = {p->preemption,
           ordering_of(p),
           cores[results],
           cores[0],
           scratch,
           results == 2 ? (s64 *)cores[1] : NULL,
           input_of(p).columns,
           p->core[0].columns,
           nxs_width(p->core[0].type) == 8};
  bool suits_network = !j.positions && !j.wide && j.kept == j.count &&
                       j.count >= SHORTEST_NETWORK && j.count <= LONGEST_NETWORK;
  if (suits_network &&
      p->isa->networks->sort(j.values, j.input, j.count, p->core[0].type, p->option[0], scratch)) {
    nxs_may_continue(j.preemption, j.count);
  } else if (j.kept <= FEW || (j.kept <= FEW_OF_MANY && 2 * j.kept * j.kept <= j.count)) {
    insert_few(j, p->core[0].type, p->option[0]);
  } else if (j.positions || !(j.wide ? sort_keys_u64 : sort_keys_u32)(j)) {
    sort_by_position(j);
  }
}

#define ROUTINE(routine_name, results)                                                             \
  {                                                                                                \
    .name = (routine_name), .result_count = (results), .input_count = 1, .option_count = 1,        \
    .core_rank = {1, 1, 1}, .accepts = accepts, .scratch_bytes = scratch_bytes, .work = work,      \
    .solve = solve,                                                                                \
  }

const nxs_routine nxs_sort_routine = ROUTINE("sort", 2);
const nxs_routine nxs_sort_values_routine = ROUTINE("sort_values", 1);
