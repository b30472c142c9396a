/* The selection kernels of kernels/sorting.h. sorting.c includes this for each width, with NAMED
 * and the signed integer T defined. Keys are compared with their top bits flipped, as not every
 * instruction set compares unsigned lanes. */

#define V NXS_JOIN(v, T)
#define COUNT ((int64_t)(sizeof(V) / sizeof(T)))
#define WIDTH ((int64_t)sizeof(T))

NXS_INLINE V NAMED(keys_of)(V bits, nxs_ordering o) {
  if (!o.is_float) return bits ^ (T)(o.flip ^ o.sign);
  V size = bits & (T)(o.sign - 1), negative = bits < 0;
  V key = (size ^ negative) - negative;
  return NAMED(select)(size > (T)o.infinity, NAMED(splat)((T)(o.sign - 1)), key) ^ (T)o.flip;
}

/* The lanes past `count` get the last key. */
NXS_INLINE V NAMED(load_keys)(const char *from, int64_t count, nxs_ordering o) {
  if (count >= COUNT) return NAMED(keys_of)(NAMED(load)(from), o);
  V bits = {0}, inside = {0};
  NXS_UNROLL
  for (int i = 0; i < COUNT; i++) {
    bits[i] = ((const T *)from)[nxs_min(i, count - 1)];
    inside[i] = i;
  }
  return NAMED(select)(inside < (T)count, NAMED(keys_of)(bits, o), NAMED(splat)((T)(o.sign - 1)));
}

static void NAMED(rank)(u16 *order, const char *elements, int64_t count,
                        const nxs_ordering *ordering) {
  T keys[NXS_MOST_RANKED];
  V lane = {0};
  for (int i = 0; i < COUNT; i++)
    lane[i] = i;
  for (int64_t i = 0; i < count; i += COUNT)
    NAMED(store)(keys + i, NAMED(load_keys)(elements + i * WIDTH, count - i, *ordering));

  /* A comparison gives -1. An earlier element goes first unless its key is greater. */
  for (int64_t first = 0; first < count; first += COUNT) {
    int64_t end = nxs_min(count, first + COUNT);
    V own = NAMED(load)(keys + first), rank = NAMED(splat)((T)first);
    NXS_UNROLL_BY_4
    for (int64_t j = 0; j < first; j++)
      rank += keys[j] > own;
    for (int64_t j = first; j < end; j++)
      rank -= (keys[j] < own) | ((keys[j] == own) & (lane > (T)(j - first)));
    NXS_UNROLL_BY_4
    for (int64_t j = end; j < count; j++)
      rank -= keys[j] < own;
    for (int64_t j = first; j < end; j++)
      order[rank[j - first]] = (u16)j;
  }
}

static void NAMED(rank_rows)(u8 *order, const char *elements, int64_t step, int64_t rows,
                             int64_t count, const nxs_ordering *ordering) {
  T columns[NXS_SHORT_ROW][NXS_SHORT_ROWS];
  for (int64_t i = 0; i < count; i++) {
    NAMED(store)(&columns[i][(rows - 1) / COUNT * COUNT], (V){0});
    for (int64_t r = 0; r < rows; r++)
      columns[i][r] = ((const T *)(elements + r * step))[i];
  }
  for (int64_t r = 0; r < rows; r += COUNT) {
    V keys[NXS_SHORT_ROW];
    for (int64_t i = 0; i < count; i++)
      keys[i] = NAMED(keys_of)(NAMED(load)(&columns[i][r]), *ordering);
    for (int64_t i = 0; i < count; i++) {
      V rank = NAMED(splat)((T)i);
      for (int64_t j = 0; j < i; j++)
        rank += keys[j] > keys[i];
      for (int64_t j = i + 1; j < count; j++)
        rank -= keys[j] < keys[i];
      NAMED(store)(&columns[i][r], rank);
    }
  }
  for (int64_t i = 0; i < count; i++)
    for (int64_t r = 0; r < rows; r++)
      order[r * count + columns[i][r]] = (u8)i;
}

static void NAMED(least_keys)(char *keys, const char *elements, int64_t rows, int64_t columns,
                              const nxs_ordering *ordering) {
  const nxs_ordering o = *ordering;
  for (const char *end = elements + rows * columns * WIDTH; elements < end;
       elements += columns * WIDTH)
    for (int64_t at = 0; at < columns * WIDTH; at += sizeof(V)) {
      nxs_fetch_ahead(elements + at);
      V next = NAMED(keys_of)(NAMED(load)(elements + at), o);
      NAMED(store)(keys + at, NAMED(smaller)(NAMED(load)(keys + at) ^ (T)o.sign, next) ^ (T)o.sign);
    }
}

/* Returns the start of the first few vectors that have a key of at most `limit`, or of the rest. */
NXS_INLINE int64_t NAMED(skip)(const char *elements, nxs_range range, T limit, nxs_ordering o) {
  for (; range.start + 4 * COUNT <= range.end; range.start += 4 * COUNT) {
    const char *at = elements + range.start * WIDTH;
    V least = NAMED(keys_of)(NAMED(load)(at), o);
    NXS_UNROLL
    for (int i = 1; i < 4; i++)
      least = NAMED(smaller)(least, NAMED(keys_of)(NAMED(load)(at + i * sizeof(V)), o));
    if (any_lane((vu64)(least <= limit))) break;
  }
  return range.start;
}

static bool NAMED(collect)(nxs_candidates *candidates, const char *elements, nxs_range range,
                           u64 bound, const nxs_ordering *ordering) {
  const nxs_ordering o = *ordering;
  const T limit = (T)(bound ^ o.sign);
  nxs_candidates c = *candidates;
  for (int64_t first = range.start; first < range.end; first += COUNT) {
    if ((first - range.start) % (4 * COUNT) == 0)
      first = NAMED(skip)(elements, (nxs_range){first, range.end}, limit, o);
    if (first == range.end) break;
    V keys = NAMED(load_keys)(elements + first * WIDTH, range.end - first, o);
    V taken = c.count < c.wanted ? keys <= limit : keys < limit;
    if (!any_lane((vu64)taken)) continue;
    if (c.count + COUNT > c.room) return false;
    for (int64_t i = 0; i < nxs_min(COUNT, range.end - first); i++) {
      ((T *)c.values)[c.count] = ((const T *)elements)[first + i];
      c.positions[c.count] = first + i;
      c.count -= taken[i];
    }
  }
  candidates->count = c.count;
  return true;
}

#undef WIDTH
#undef COUNT
#undef V
#undef T
