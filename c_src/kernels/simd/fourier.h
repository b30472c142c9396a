/* The kernels of kernels/fourier.h for one precision. fourier.c includes this with NAMED, the type
 * T of a part and the integer BITS of its width defined. */

#define V NXS_JOIN(v, T)
#define VBITS NXS_JOIN(v, BITS)
#define PARTS ((int)(sizeof(V) / sizeof(T)))
#define LANES ((int64_t)PARTS / 2)
#define ELEMENT (2 * (int64_t)sizeof(T))
#define VECTOR ((int64_t)sizeof(V))

/* Part `i` of the result is part `(i & mask) ^ flip`. */
NXS_INLINE V NAMED(shuffled)(V a, int mask, int flip) {
  VBITS sources = {0};
  NXS_UNROLL
  for (int i = 0; i < PARTS; i++)
    sources[i] = (BITS)((i & mask) ^ flip);
  V b = a;
  NXS_SHUFFLE(b, a, sources);
  return b;
}

NXS_INLINE V NAMED(conjugate)(V a) {
  V signs = a;
  NXS_UNROLL
  for (int i = 0; i < PARTS; i++)
    signs[i] = i % 2 ? (T)-0.0 : 0;
  return (V)((VBITS)a ^ (VBITS)signs);
}

#define REVERSED(a) NAMED(shuffled)(a, -1, PARTS - 2)
#define TIMES_MINUS_I(a) NAMED(conjugate)(NAMED(shuffled)(a, -1, 1))

NXS_INLINE V NAMED(times_parts)(V a, V re, V im) {
  return NAMED(mul_add)(a, re, NAMED(shuffled)(NAMED(conjugate)(a), -1, 1) * im);
}

NXS_INLINE V NAMED(times)(V a, V b) {
  return NAMED(times_parts)(a, NAMED(shuffled)(b, ~1, 0), NAMED(shuffled)(b, ~1, 1));
}

NXS_INLINE void NAMED(butterfly_of_4)(V *out, int64_t step, V x0, V x1, V x2, V x3) {
  V a = x0 + x2, b = x0 - x2, c = x1 + x3, d = TIMES_MINUS_I(x1 - x3);
  out[0] = a + c;
  out[step] = b + d;
  out[2 * step] = a - c;
  out[3 * step] = b - d;
}

/* Results k and radix - k share their products. */
NXS_INLINE void NAMED(odd_butterfly)(V *out, const V *in, int radix, const T *roots, int64_t turn) {
  out[0] = in[0];
  NXS_UNROLL_BY_4
  for (int k = 1; 2 * k < radix; k++) {
    V even = in[0], odd = {0};
    NXS_UNROLL_BY_4
    for (int j = 1, power = k; 2 * j < radix; j++) {
      const T *root = roots + 2 * turn * power;
      even = NAMED(mul_add)(in[j] + in[radix - j], NAMED(splat)(root[0]), even);
      odd = NAMED(mul_add)(in[radix - j] - in[j], NAMED(splat)(root[1]), odd);
      power += power + k < radix ? k : k - radix;
    }
    out[0] += in[k] + in[radix - k];
    out[k] = even + TIMES_MINUS_I(odd);
    out[radix - k] = even - TIMES_MINUS_I(odd);
  }
}

NXS_INLINE void NAMED(butterfly)(V *out, const V *in, int radix, const T *roots, int64_t turn) {
  if (radix == 2) {
    out[0] = in[0] + in[1];
    out[1] = in[0] - in[1];
  } else if (radix == 4) {
    NAMED(butterfly_of_4)(out, 1, in[0], in[1], in[2], in[3]);
  } else if (radix == 8) {
    V b = in[1] - in[5], c = TIMES_MINUS_I(in[2] - in[6]), d = in[3] - in[7];
    b = (TIMES_MINUS_I(b) + b) * (T)M_SQRT1_2;
    d = (TIMES_MINUS_I(d) - d) * (T)M_SQRT1_2;
    NAMED(butterfly_of_4)(out, 2, in[0] + in[4], in[1] + in[5], in[2] + in[6], in[3] + in[7]);
    NAMED(butterfly_of_4)(out + 1, 2, in[0] - in[4], b, c, d);
  } else {
    NAMED(odd_butterfly)(out, in, radix, roots, turn);
  }
}

/* The first butterfly of a pass has no twiddles, so that it keeps an infinity. */
NXS_INLINE void NAMED(pass_of)(const butterflies b, const T *roots, int radix) {
  for (int64_t i = 0; i < b.count; i++) {
    V in[NXS_MAX_RADIX], out[NXS_MAX_RADIX];
    _Pragma("GCC unroll 8") for (int j = 0; j < radix; j++) in[j] =
        NAMED(load)(b.from + i * b.from_next + j * b.from_step);
    if (i && b.twiddle) {
      _Pragma("GCC unroll 8") for (int j = 1; j < radix; j++) {
        const T *root = roots + 2 * i * b.twiddle * j;
        in[j] = NAMED(times_parts)(in[j], NAMED(splat)(root[0]), NAMED(splat)(root[1]));
      }
    }
    NAMED(butterfly)(out, in, radix, roots, b.turn);
    _Pragma("GCC unroll 8") for (int j = 0; j < radix; j++)
        NAMED(store)(b.to + i * b.to_next + j * b.to_step, out[j]);
  }
}

/* A constant radix unrolls. */
static void NAMED(pass)(const butterflies *b, const char *roots, int64_t radix) {
  switch (radix) {
  case 2: NAMED(pass_of)(*b, (const T *)roots, 2); break;
  case 3: NAMED(pass_of)(*b, (const T *)roots, 3); break;
  case 4: NAMED(pass_of)(*b, (const T *)roots, 4); break;
  case 5: NAMED(pass_of)(*b, (const T *)roots, 5); break;
  case 8: NAMED(pass_of)(*b, (const T *)roots, 8); break;
  default: NAMED(pass_of)(*b, (const T *)roots, (int)radix | 1); break;
  }
}

/* Cooley and Tukey's decimation in time, depth first, so that the short transforms stay in cache.
 * It makes `count` transforms, whose inputs are `stride` vectors apart and start `next` apart. */
static void NAMED(transform)(const nxs_fourier_line *line, int level, char *to, const char *from,
                             int64_t count, int64_t next, int64_t stride) {
  int64_t radix = line->pass[level].radix, span = line->pass[level].span;
  if (span == 1) {
    butterflies b = {to, from,  count, VECTOR, radix * VECTOR, stride * VECTOR, next * VECTOR,
                     0,  stride};
    NAMED(pass)(&b, line->roots, radix);
    return;
  }
  for (int64_t i = 0; i < count; i++, to += radix * span * VECTOR, from += next * VECTOR) {
    NAMED(transform)(line, level + 1, to, from, radix, stride, stride * radix);
    butterflies b = {to,     to,     span,         span * VECTOR, VECTOR, span * VECTOR,
                     VECTOR, stride, stride * span};
    NAMED(pass)(&b, line->roots, radix);
  }
}

/* An element is moved as whole f64s. */
#define WORDS ((int)(ELEMENT / sizeof(f64)))

/* Moves a vector's columns to or from `lanes`. Those from `count` on repeat the last. */
NXS_INLINE void NAMED(move_columns)(char *lanes, nxs_matrix_view m, int64_t rows, int64_t count,
                                    bool outward) {
  f64 *word[LANES * WORDS];
  for (int i = 0; i < LANES * WORDS; i++)
    word[i] = (f64 *)(m.data + nxs_min(i / WORDS, count - 1) * m.column * ELEMENT) + i % WORDS;
  for (int64_t row = 0; row < rows; row++, lanes += VECTOR) {
    vf64 vector = outward ? load_f64(lanes) : (vf64){0};
    NXS_UNROLL
    for (int i = 0; i < LANES * WORDS; i++) {
      if (outward) word[i][row * m.row * WORDS] = vector[i];
      if (!outward) vector[i] = word[i][row * m.row * WORDS];
    }
    if (!outward) store_f64(lanes, vector);
  }
}

/* Each vector of columns has all its rows side by side in `lanes`. */
NXS_INLINE void NAMED(move_block)(char *lanes, nxs_matrix_view m, int64_t rows, int64_t columns,
                                  bool outward) {
  int64_t whole = m.column == 1 ? columns / LANES : 0;
  for (int64_t row = 0; row < rows && whole; row++) {
    NXS_UNROLL
    for (int64_t v = 0; v < NXS_FOURIER_VECTORS; v++) {
      if (v == whole) break;
      char *inside = lanes + (v * rows + row) * VECTOR;
      char *outside = m.data + row * m.row * ELEMENT + v * VECTOR;
      /* The CPU cannot guess the next block, whose rows lie far apart. */
      if (v * VECTOR % NXS_ALIGNMENT == 0) nxs_fetch(outside + NXS_FOURIER_VECTORS * VECTOR);
      NAMED(store)(outward ? outside : inside, NAMED(load)(outward ? inside : outside));
    }
  }
  for (int64_t first = whole * LANES; first < columns; first += LANES) {
    nxs_matrix_view rest = {m.data + first * m.column * ELEMENT, m.row, m.column};
    NAMED(move_columns)(lanes + first * rows * ELEMENT, rest, rows, columns - first, outward);
  }
}

/* A whole vector, or else one element in every lane. */
NXS_INLINE V NAMED(load_some)(const char *from, bool whole) {
  if (whole) return NAMED(load)(from);
  vu64 a = {0};
  NXS_UNROLL
  for (int i = 0; i < LANES * WORDS; i++)
    a[i] = ((const u64 *)from)[i % WORDS];
  return (V)a;
}

NXS_INLINE void NAMED(store_some)(char *to, V a, bool whole) {
  memcpy(to, &a, whole ? VECTOR : ELEMENT);
}

NXS_INLINE V NAMED(load_backward)(const char *from, bool whole) {
  return REVERSED(NAMED(load_some)(from - (whole ? VECTOR - ELEMENT : 0), whole));
}

/* Runs a statement for the byte offset `at` of each vector, and then of each element left. */
#define FOR_ELEMENTS(count, ...)                                                                   \
  int64_t at = 0;                                                                                  \
  for (const bool whole = true; at + VECTOR <= (count)*ELEMENT; at += VECTOR)                      \
    __VA_ARGS__                                                                                    \
  for (const bool whole = false; at < (count)*ELEMENT; at += ELEMENT)                              \
  __VA_ARGS__

static void NAMED(multiply)(char *data, const char *factors, int64_t count) {
  FOR_ELEMENTS(count, {
    V a = NAMED(load_some)(data + at, whole), b = NAMED(load_some)(factors + at, whole);
    NAMED(store_some)(data + at, NAMED(times)(a, b), whole);
  })
}

static void NAMED(copy)(char *to, const char *from, int64_t count, const nxs_fourier_copy *how) {
  const bool reversed = how->reversed, adds = how->adds, divides = how->divisor != 1;
  const V zeros = {0}, divisor = NAMED(splat)((T)how->divisor), eps = NAMED(splat)((T)how->eps);
  const VBITS flips = (VBITS)(how->conjugates ? NAMED(conjugate)(zeros) : zeros);
  FOR_ELEMENTS(count, {
    V a = reversed ? NAMED(load_backward)(from - at, whole) : NAMED(load_some)(from + at, whole);
    a = (V)((VBITS)a ^ flips);
    if (adds) a += NAMED(load_some)(to + at, whole);
    if (divides) a /= divisor;
    VBITS negligible = (VBITS)((V)((VBITS)a & ~(VBITS)-zeros) <= eps);
    NAMED(store_some)(to + at, (V)((VBITS)a & ~negligible), whole);
  })
}

/* Each vector's results go where the one before it was gathered. */
static void NAMED(columns)(const nxs_fourier_columns *job) {
  int64_t rows = job->line->length, bytes = rows * VECTOR;
  NAMED(move_block)(job->scratch + bytes, job->from, rows, job->columns, false);
  for (int64_t v = 0; v * LANES < job->columns; v++) {
    char *to = job->scratch + v * bytes;
    fetch_some(job->ahead, bytes);
    if (job->before) NAMED(copy)(to + bytes, to + bytes, rows * LANES, job->before);
    NAMED(transform)(job->line, 0, to, to + bytes, 1, 0, 1);
    if (job->twiddles) NAMED(multiply)(to, job->twiddles + v * bytes, rows * LANES);
    if (job->after) NAMED(copy)(to, to, rows * LANES, job->after);
  }
  NAMED(move_block)(job->scratch, job->to, rows, job->columns, true);
}

static void NAMED(untangle)(char *low, char *high, const char *turns, int64_t count, double scale) {
  FOR_ELEMENTS(count, {
    V a = NAMED(load_some)(low + at, whole) * (T)scale;
    V b = NAMED(conjugate)(NAMED(load_backward)(high - at, whole)) * (T)scale;
    V turned = NAMED(times)(a - b, NAMED(load_some)(turns + at, whole));
    V mirror = REVERSED(NAMED(conjugate)(a + b - turned));
    NAMED(store_some)(high - at - (whole ? VECTOR - ELEMENT : 0), mirror, whole);
    NAMED(store_some)(low + at, a + b + turned, whole);
  })
}

static void NAMED(from_reals)(char *restrict to, const char *restrict from, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    ((T *)to)[2 * i] = ((const T *)from)[i];
    ((T *)to)[2 * i + 1] = 0;
  }
}

static void NAMED(to_reals)(char *restrict to, const char *restrict from, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    ((T *)to)[i] = ((const T *)from)[2 * i];
}

#undef FOR_ELEMENTS
#undef WORDS
#undef TIMES_MINUS_I
#undef REVERSED
#undef VECTOR
#undef ELEMENT
#undef LANES
#undef PARTS
#undef VBITS
#undef V
#undef BITS
#undef T
