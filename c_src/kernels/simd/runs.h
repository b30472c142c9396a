/* The kernel of kernels/move/runs.h. Narrower moves would fill the CPU's queues with fewer of the
 * table's lines under way. */
#include "kernels/move/runs.h"
#include "kernels/simd/vector.h"

NXS_INLINE void add_run(f32 *to, const f32 *from, int64_t count) {
  enum { LANES = NXS_VECTOR_BYTES / sizeof(f32) };
  typedef f32 four __attribute__((vector_size(16), aligned(1), may_alias));
  int64_t at = 0;
  for (; at + LANES <= count; at += LANES)
    store_f32(to + at, load_f32(to + at) + load_f32(from + at));
  for (int i = 1; i < LANES / 4 && at + 4 <= count; i++, at += 4)
    *(four *)(to + at) += *(const four *)(from + at);
  for (int i = 1; i < 4 && at < count; i++, at++)
    to[at] += from[at];
}

/* The last move may overlap the one before. */
NXS_INLINE void copy_run(char *to, const char *from, int64_t bytes, int64_t width) {
  if (width < NXS_VECTOR_BYTES) {
    nxs_copy_short_run(to, from, bytes, width);
    return;
  }
  for (int64_t at = 0; at < bytes - width; at += width)
    store_u32(to + at, load_u32(from + at));
  store_u32(to + bytes - width, load_u32(from + bytes - width));
}

/* Copies in moves of `width` bytes, or adds if that is 0. */
NXS_INLINE void move_runs_by(const nxs_runs j, int64_t width) {
  const int64_t size = nxs_width(j.type);
  /* Moves this short are few instructions, so the CPU itself reaches far enough ahead. */
  const int64_t fetching = j.fetched && (width == 0 || width >= 16) ? j.count : 0;
  for (int64_t r = 0; r < NXS_RUNS_AHEAD && r < fetching; r++)
    nxs_fetch_run(j.table + j.offsets[r] * size, j.fetched);
  for (int64_t r = 0; r < j.count; r++) {
    if (r + NXS_RUNS_AHEAD < fetching)
      nxs_fetch_run(j.table + j.offsets[r + NXS_RUNS_AHEAD] * size, j.fetched);
    char *mine = j.line + r * j.step, *theirs = j.table + j.offsets[r] * size;
    if (width) {
      copy_run(j.gathers ? mine : theirs, j.gathers ? theirs : mine, j.bytes, width);
    } else if (j.type == NXS_F32) {
      add_run((f32 *)theirs, (const f32 *)mine, j.bytes / 4);
    } else {
      j.add(&(nxs_matrix_view){theirs, 0, 1}, &(nxs_matrix_view){mine, 0, 1}, 1, j.bytes / size);
    }
  }
}

static void move_runs(const nxs_runs *runs) {
  if (runs->add) {
    move_runs_by(*runs, 0);
  } else {
    NXS_FOR_RUN_WIDTH(runs->bytes, NXS_VECTOR_BYTES, move_runs_by(*runs, width));
  }
}
