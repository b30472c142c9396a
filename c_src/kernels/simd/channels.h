/* Separates and joins the two to four channels of pixels or points, by shuffling bytes. A piece of
 * 16 bytes takes some from each of as many pieces as there are channels. Pixels that skip, repeat
 * or reverse their channels are regrouped. */
#ifndef NXS_SIMD_CHANNELS_H
#define NXS_SIMD_CHANNELS_H

#include "kernels/isa.h"
#include "kernels/simd/vector.h"

/* A loop stages a chunk and then computes, while memory would otherwise lie idle. */
NXS_INLINE void fetch_next_chunk(const void *address, int64_t bytes) {
  enum { CHUNK_BYTES = 4096 };
  for (int64_t at = 0; at < bytes; at += NXS_ALIGNMENT)
    nxs_fetch((const char *)address + CHUNK_BYTES + at);
}

#if NXS_VECTOR_BYTES > 16

enum { PIECE = 16, WORD = 4, MOST_CHANNELS = 4, LONGEST_REGROUPED = 7, FEWEST_REGROUPED = 32 };

typedef u8 pieces __attribute__((vector_size(2 * PIECE)));

static const pieces PLACES = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
                              0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/* A place of 128 or more gives 0. */
NXS_INLINE pieces shuffled(pieces x, pieces places) {
  return (pieces)_mm256_shuffle_epi8((__m256i)x, (__m256i)places);
}

typedef long long integers __attribute__((vector_size(NXS_VECTOR_BYTES)));

NXS_INLINE vu32 permuted(vu32 x, vu32 places) {
#if NXS_VECTOR_BYTES == 64
  return (vu32)_mm512_permutexvar_epi32((integers)places, (integers)x);
#else
  return (vu32)_mm256_permutevar8x32_epi32((integers)x, (integers)places);
#endif
}

#define UNSEEN_BY_TSAN __attribute__((no_sanitize("thread")))

/* Takes `planes` channels from the first `count` pixels, which must fill two pieces. It reads those
 * pixels whole, and drops the other channels, which another thread may be writing. */
UNSEEN_BY_TSAN NXS_INLINE void separate_by(char *to, int64_t apart, const char *from,
                                           int64_t planes, int64_t count, int width, int channels) {
  pieces places[MOST_CHANNELS][MOST_CHANNELS], within = PLACES & (u8)(width - 1);
  for (int c = 0; c < planes; c++)
    for (int i = 0; i < channels; i++) {
      pieces at = (PLACES - within) * (u8)channels + within + (u8)(c * width - i * PIECE);
      places[c][i] = at | (pieces)(at >= PIECE);
    }
  for (int64_t next = 0, bytes = count * width; next < bytes; next += sizeof(pieces)) {
    int64_t at = nxs_min(next, bytes - (int64_t)sizeof(pieces));
    const __m128i *pixels = (const __m128i *)(from + at * channels);
    fetch_next_chunk(pixels, (int64_t)sizeof(pieces) * channels);
    pieces mixed[MOST_CHANNELS];
    NXS_UNROLL
    for (int i = 0; i < channels; i++)
      mixed[i] = (pieces)_mm256_loadu2_m128i(pixels + channels + i, pixels + i);
    for (int64_t c = 0; c < planes; c++) {
      pieces plane = {0};
      NXS_UNROLL
      for (int i = 0; i < channels; i++)
        plane |= shuffled(mixed[i], places[c][i]);
      memcpy(to + c * apart + at, &plane, sizeof plane);
    }
  }
}

/* The pixels must fill two pieces of a plane. */
NXS_INLINE void join_by(char *to, const char *from, int64_t apart, int64_t count, int width,
                        int channels) {
  pieces places[MOST_CHANNELS][MOST_CHANNELS];
  for (int i = 0; i < channels; i++) {
    pieces byte = PLACES + (u8)(i * PIECE), element = byte >> __builtin_ctz((unsigned)width);
    pieces pixel = element / (u8)channels, at = pixel * (u8)width + (byte & (u8)(width - 1));
    for (int c = 0; c < channels; c++)
      places[i][c] = at | (pieces)(element - pixel * (u8)channels != (u8)c);
  }
  for (int64_t next = 0, bytes = count * width; next < bytes; next += sizeof(pieces)) {
    int64_t at = nxs_min(next, bytes - (int64_t)sizeof(pieces));
    __m128i *pixels = (__m128i *)(to + at * channels);
    fetch_next_chunk(pixels, (int64_t)sizeof(pieces) * channels);
    pieces plane[MOST_CHANNELS];
    NXS_UNROLL
    for (int c = 0; c < channels; c++)
      memcpy(&plane[c], from + c * apart + at, sizeof *plane);
    NXS_UNROLL
    for (int i = 0; i < channels; i++) {
      pieces mixed = {0};
      NXS_UNROLL
      for (int c = 0; c < channels; c++)
        mixed |= shuffled(plane[c], places[i][c]);
      _mm256_storeu2_m128i(pixels + channels + i, pixels + i, (__m256i)mixed);
    }
  }
}

/* Each row of the views is a channel. Returns whether they lie so that it could copy them. */
static bool copy_planes(nxs_matrix_view to, nxs_matrix_view from, int64_t rows, int64_t columns,
                        int width) {
  bool joins = from.column == 1;
  nxs_matrix_view mixed = joins ? to : from, plain = joins ? from : to;
  int64_t channels = mixed.column, apart = plain.row * width;
  if (channels < 2 || channels > MOST_CHANNELS || rows > channels || (joins && rows < channels) ||
      (rows > 1 && mixed.row != 1) || plain.column != 1 ||
      (columns - 1) * width < (int64_t)sizeof(pieces))
    return false;

  /* The compiler's own shuffles do better on pairs of words, and need no setting up. */
  if (channels == 2 && width >= WORD && joins) return false;

  /* The last pixel's other channels may not exist. */
  int64_t whole = columns - (rows < channels);
#define BY(count)                                                                                  \
  if (channels == (count) && joins) join_by(to.data, from.data, apart, whole, width, count);       \
  if (channels == (count) && !joins)                                                               \
  separate_by(to.data, apart, from.data, rows, whole, width, count)
  BY(2);
  BY(3);
  BY(4);
#undef BY
  for (int64_t c = 0; c < rows && whole < columns; c++)
    memcpy(to.data + c * apart + whole * width, from.data + (whole * channels + c) * width,
           (size_t)width);
  return true;
}

/* Takes some short rows from a vector of the source, and puts them end to end. Narrow elements take
 * three shuffles: each piece gets the words of its rows, picks their bytes, and the results move
 * together. */
typedef struct {
  vu32 spread, together;
  union {
    u8 places[NXS_VECTOR_BYTES];
    vu32 picked;
  };
  /* The rows of a vector, and where it starts, in bytes from the first of them. */
  int64_t rows, start;
} regrouping;

/* The steps are in bytes. A vector starts with its first row, or ends with it if the rows go
 * backward. */
static bool plan_regrouping(regrouping *g, int64_t down, int64_t across, int64_t columns,
                            int64_t width) {
  int64_t size = width < WORD ? PIECE : NXS_VECTOR_BYTES, length = columns * width;
  int64_t lowest = nxs_min(0, (columns - 1) * across),
          span = (columns - 1) * nxs_abs(across) + width;
  if (span > size) return false;
  int64_t rows = nxs_min(size / length, (size - span) / nxs_abs(down) + 1);
  while ((rows * length | rows * down) % WORD)
    rows--;
  *g = (regrouping){.rows = rows * (NXS_VECTOR_BYTES / size),
                    .start = lowest + (down < 0 ? span - NXS_VECTOR_BYTES : 0)};
  /* The word that the first piece starts with. */
  int64_t first = (lowest + nxs_min(0, (rows - 1) * down) - g->start) / WORD;
  for (int64_t r = 0, at = 0; r < rows; r++)
    for (int64_t c = 0; c < columns; c++)
      for (int64_t part = 0; part < width; part += width < WORD ? 1 : WORD, at++) {
        int64_t place = r * down + c * across + part - g->start;
        if (width >= WORD) g->spread[at] = (u32)place / WORD;
        if (width < WORD && place - first * WORD >= PIECE) return false;
        if (width < WORD) g->places[at] = (u8)(place - first * WORD);
      }
  if (width >= WORD) return rows > 0;

  for (int64_t piece = 0, at = 0; piece < NXS_VECTOR_BYTES / PIECE; piece++) {
    if (piece) memcpy(g->places + piece * PIECE, g->places, PIECE);
    for (int64_t k = 0; k < PIECE / WORD; k++) {
      g->spread[piece * PIECE / WORD + k] = (u32)(first + piece * rows * down / WORD + k);
      if (k * WORD < rows * length) g->together[at++] = (u32)(piece * PIECE / WORD + k);
    }
  }
  return rows > 0 && rows * nxs_abs(down) <= PIECE;
}

/* Returns how many of the rows it could copy so. It also reads what lies between the elements. */
UNSEEN_BY_TSAN static int64_t regroup(nxs_matrix_view to, nxs_matrix_view from, int64_t rows,
                                      int64_t columns, int64_t width) {
  int64_t down = from.row * width, across = from.column * width, length = columns * width;
  regrouping g;
  if (to.column != 1 || to.row != columns || down == 0 ||
      !plan_regrouping(&g, down, across, columns, width))
    return 0;
  /* From here on, a vector would reach beyond the matrix on either side. */
  int64_t end = rows - nxs_ceil_div(NXS_VECTOR_BYTES, nxs_min(nxs_abs(down), length)), r = 0;
  for (; r < end; r += g.rows) {
    const char *source = from.data + r * down + g.start;
    vu32 x;
    memcpy(&x, source, sizeof x);
    fetch_next_chunk(source, sizeof x);
    x = permuted(x, g.spread);
    if (width < WORD)
      x = permuted((vu32)NXS_X86(shuffle_epi8)((integers)x, (integers)g.picked), g.together);
    store_u32(to.data + r * length, x);
  }
  return r;
}

/* Returns whether the matrix has a few channels along either side, and was copied. */
NXS_INLINE bool copy_channels(const nxs_matrix_view *to, const nxs_matrix_view *from, int64_t rows,
                              int64_t columns, int width) {
  if (rows <= MOST_CHANNELS)
    return to->column != from->column && copy_planes(*to, *from, rows, columns, width);
  if (columns <= MOST_CHANNELS &&
      copy_planes((nxs_matrix_view){to->data, to->column, to->row},
                  (nxs_matrix_view){from->data, from->column, from->row}, columns, rows, width))
    return true;
  int64_t done = columns <= LONGEST_REGROUPED && rows >= FEWEST_REGROUPED
                     ? regroup(*to, *from, rows, columns, width)
                     : 0;
  for (int64_t c = 0; done && c < columns; c++)
    for (int64_t r = done; r < rows; r++)
      memcpy(to->data + (r * columns + c) * width,
             from->data + (r * from->row + c * from->column) * width, (size_t)width);
  return done > 0;
}

#else
#define copy_channels(to, from, rows, columns, width) false
#endif

#endif
