/* Separates and joins the two to four channels of pixels or points, by shuffling bytes. A piece of
 * 16 bytes takes some from each of as many pieces as there are channels. */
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

enum { PIECE = 16, MOST_CHANNELS = 4 };

typedef u8 pieces __attribute__((vector_size(2 * PIECE)));

static const pieces PLACES = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
                              0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

/* A place of 128 or more gives 0. */
NXS_INLINE pieces shuffled(pieces x, pieces places) {
  return (pieces)_mm256_shuffle_epi8((__m256i)x, (__m256i)places);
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

/* Returns whether the matrix has a few channels along either side, and was copied. */
NXS_INLINE bool copy_channels(const nxs_matrix_view *to, const nxs_matrix_view *from, int64_t rows,
                              int64_t columns, int width) {
  if (rows <= MOST_CHANNELS)
    return to->column != from->column && copy_planes(*to, *from, rows, columns, width);
  return columns <= MOST_CHANNELS &&
         copy_planes((nxs_matrix_view){to->data, to->column, to->row},
                     (nxs_matrix_view){from->data, from->column, from->row}, columns, rows, width);
}

#else
#define copy_channels(to, from, rows, columns, width) false
#endif

#endif
