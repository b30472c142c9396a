/* Stable sorts of a vector, whose option says whether to descend. NaN is the largest value, and the
 * two zeros tie. `sort` gives the first k values and their s64 positions, and `sort_values` just
 * the values. */
#include <string.h>

#include "kernels/routine.h"
#include "kernels/sorting.h"

enum { DIGITS = 256 };
/* The lengths at which a network is fastest. */
enum { SHORTEST_NETWORK = 16, LONGEST_NETWORK = 1 << 17 };

typedef struct {
  u64 key;
  s64 position;
} pair;

static nxs_ordering ordering_of(const nxs_problem *p) {
  nxs_type type = p->core[0].type;
  bool wide = nxs_width(type) == 8;
  u64 sign = UINT64_C(1) << (wide ? 63 : 31);
  return (nxs_ordering){
      nxs_types[type].family == NXS_FLOAT, sign, wide ? UINT64_C(0x7FF0000000000000) : 0x7F800000,
      (p->option[0] ? sign | (sign - 1) : 0) ^ (nxs_types[type].family == NXS_SIGNED ? sign : 0)};
}

static inline u64 key_of(nxs_ordering o, u64 bits) {
  if (!o.is_float) return bits ^ o.flip;
  u64 size = bits & (o.sign - 1), negative = 0 - (u64)((bits & o.sign) != 0);
  return (size > o.infinity ? o.sign | (o.sign - 1) : o.sign + ((size ^ negative) - negative)) ^
         o.flip;
}

/* The inverse, except for NaN and -0. */
static inline u64 bits_of(nxs_ordering o, u64 key) {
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
  const nxs_sorting_kernels *kernels;
  nxs_ordering ordering;
  const char *input;
  char *values, *scratch;
  /* May be NULL. */
  s64 *positions;
  int64_t count, kept;
  nxs_type type;
  bool wide, descends;
} job;

static inline u64 element(const job *j, int64_t i) {
  return j->wide ? ((const u64 *)j->input)[i] : ((const u32 *)j->input)[i];
}

static inline void take(const job *j, int64_t i, s64 position) {
  if (j->positions) j->positions[i] = position;
  if (j->wide) ((u64 *)j->values)[i] = element(j, position);
  if (!j->wide) ((u32 *)j->values)[i] = (u32)element(j, position);
}

static const nxs_selection_kernels *selection_for(const job *j) {
  return j->wide ? &j->kernels->of_64 : &j->kernels->of_32;
}

static void sort_by_rank(const job *j) {
  u16 order[NXS_MOST_RANKED];
  selection_for(j)->rank(order, j->input, j->count, &j->ordering);
  for (int64_t i = 0; i < j->kept; i++)
    take(j, i, order[i]);
  nxs_may_continue(j->preemption, j->count);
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

static void sort_all(const job *j) {
  bool suits_network = !j->positions && !j->wide && j->kept == j->count &&
                       j->count >= SHORTEST_NETWORK && j->count <= LONGEST_NETWORK;
  if (suits_network &&
      j->kernels->network(j->values, j->input, j->count, j->type, j->descends, j->scratch)) {
    nxs_may_continue(j->preemption, j->count);
  } else if (j->count <= selection_for(j)->most_ranked) {
    sort_by_rank(j);
  } else if (j->positions || !(j->wide ? sort_keys_u64 : sort_keys_u32)(*j)) {
    sort_by_position(*j);
  }
}

/* With half as many groups again as elements are kept, the groups and the candidates are together
 * fewest. A long row can afford more, which read it in longer runs. */
static int64_t groups_for(int64_t count, int64_t kept) {
  return nxs_max(kept + kept / 2, nxs_min(64, count / 64));
}

/* Each group is a column of the row, folded, so that an ordered row spreads over them all. The
 * first of a group are different elements, so the last of those that would be kept is a bound. */
static u64 find_bound(const job *j, int64_t groups) {
  int64_t width = nxs_width(j->type), rows = j->count / groups;
  int64_t at_once = nxs_max(1, NXS_PREEMPTION_INTERVAL / 2 / groups);
  job firsts = *j;
  firsts.input = j->scratch;
  firsts.values = j->scratch + groups * width;
  firsts.scratch = j->scratch + 2 * groups * width;
  firsts.positions = NULL;
  firsts.count = firsts.kept = groups;
  firsts.type = j->wide ? NXS_U64 : NXS_U32;
  firsts.ordering = (nxs_ordering){.sign = j->ordering.sign};
  firsts.descends = false;

  memset(j->scratch, 0xFF, (size_t)(groups * width));
  for (int64_t row = 0; row < rows && nxs_may_continue(j->preemption, at_once * groups);
       row += at_once)
    selection_for(j)->least_keys(j->scratch, j->input + row * groups * width,
                                 nxs_min(at_once, rows - row), groups, &j->ordering);
  sort_all(&firsts);
  firsts.input = firsts.values;
  return element(&firsts, j->kept - 1);
}

/* Sorts only the elements within a bound, if that leaves out a third. At the lengths where it
 * starts to, both ways take about the same time. */
static bool sort_candidates(const job *j) {
  int64_t groups = nxs_round_up(groups_for(j->count, j->kept), selection_for(j)->lanes);
  if (2 * groups > j->count || j->count < 4 * selection_for(j)->lanes) return false;
  u64 bound = find_bound(j, groups);

  int64_t room = 2 * j->count / 3;
  nxs_candidates c = {j->scratch + room * sizeof(s64), (s64 *)j->scratch, 0, room, j->kept};
  NXS_PREEMPTIBLE_RANGES(j->preemption, range, j->count)
    if (!selection_for(j)->collect(&c, j->input, range, bound, &j->ordering)) return false;
  if (j->preemption->stopped) return true;

  job rest = *j;
  rest.input = c.values;
  rest.count = c.count;
  rest.scratch = c.values + room * sizeof(u64);
  sort_all(&rest);
  NXS_PREEMPTIBLE_FOR(j->preemption, i, 0, j->positions ? j->kept : 0)
    j->positions[i] = c.positions[j->positions[i]];
  return true;
}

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
  int64_t entry = packs ? sizeof(u64) : sizeof(pair);
  return 2 * input.columns * (p->core[0].columns < input.columns ? entry + 4 : entry);
}

static double work(const nxs_problem *p) {
  int64_t count = input_of(p).columns;
  return 5 * (double)count + 150 * (double)nxs_min(count, 3 * p->core[0].columns);
}

static job job_for(const nxs_problem *p, const nxs_members *members, int64_t row, char *scratch) {
  int results = p->routine->result_count;
  return (job){p->preemption,
               p->isa->sorting,
               ordering_of(p),
               nxs_member(members, results, row),
               nxs_member(members, 0, row),
               scratch,
               results == 2 ? (s64 *)nxs_member(members, 1, row) : NULL,
               input_of(p).columns,
               p->core[0].columns,
               p->core[0].type,
               nxs_width(p->core[0].type) == 8,
               p->option[0]};
}

/* The job is that of the first row. */
static void sort_short_rows(const job j, const nxs_members *members, int64_t rows) {
  u8 order[NXS_SHORT_ROWS * NXS_SHORT_ROW];
  const int64_t from = members->step[j.positions ? 2 : 1], to = members->step[0];
  const int64_t apart = members->step[1] / (int64_t)sizeof(s64);
  selection_for(&j)->rank_rows(order, j.input, from, rows, j.count, &j.ordering);
  for (int64_t i = 0; i < j.kept; i++) {
    const u8 *at = order + i;
    for (int64_t r = 0; r < rows && j.wide; r++)
      ((u64 *)(j.values + r * to))[i] = ((const u64 *)(j.input + r * from))[at[r * j.count]];
    for (int64_t r = 0; r < rows && !j.wide; r++)
      ((u32 *)(j.values + r * to))[i] = ((const u32 *)(j.input + r * from))[at[r * j.count]];
    for (int64_t r = 0; r < rows && j.positions; r++)
      j.positions[r * apart + i] = at[r * j.count];
  }
}

static void solve_many(const nxs_problem *p, const nxs_members *members, char *scratch) {
  enum { FEWEST_ROWS = 4 };
  int64_t count = input_of(p).columns;
  for (int64_t row = 0, rows; row < members->count; row += rows) {
    job j = job_for(p, members, row, scratch);
    rows = nxs_min(NXS_SHORT_ROWS, members->count - row);
    if (count <= nxs_min(NXS_SHORT_ROW, selection_for(&j)->most_ranked / 4) &&
        rows >= FEWEST_ROWS) {
      sort_short_rows(j, members, rows);
    } else {
      rows = 1;
      if (!sort_candidates(&j)) sort_all(&j);
    }
    if (!nxs_may_continue(p->preemption, rows * nxs_min(count, NXS_SHORT_ROW))) return;
  }
}

#define ROUTINE(routine_name, results)                                                             \
  {                                                                                                \
    .name = (routine_name), .result_count = (results), .input_count = 1, .option_count = 1,        \
    .core_rank = {1, 1, 1}, .accepts = accepts, .scratch_bytes = scratch_bytes, .work = work,      \
    .solve_many = solve_many,                                                                      \
  }

const nxs_routine nxs_sort_routine = ROUTINE("sort", 2);
const nxs_routine nxs_sort_values_routine = ROUTINE("sort_values", 1);
