#include "runtime/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/limits.h"

#define MAX_POOLED_BYTES ((size_t)1 << 30)

enum {
  /* Smaller blocks are left to malloc. */
  SMALLEST_POOLED = 1 << 16,
  /* A multiple of every platform's page size. */
  PAGE_MULTIPLE = 1 << 16,
  HUGE_PAGE = 1 << 21,
  MAX_POOLED_BLOCKS = 512,
};

typedef struct {
  void *start;
  size_t bytes;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Oldest first. */
static block kept[MAX_POOLED_BLOCKS];
static int kept_count;
static size_t kept_bytes;
static atomic_size_t live_bytes, peak_bytes;

/* Four sizes to each doubling, so that blocks of similar sizes serve each other. */
static size_t size_class(size_t bytes) {
  if (bytes < SMALLEST_POOLED) return bytes;
  size_t grain = PAGE_MULTIPLE;
  while (grain * 8 <= bytes)
    grain *= 2;
  return (bytes + grain - 1) / grain * grain;
}

static void *map(size_t bytes) {
  size_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
  char *start = mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (start == MAP_FAILED) return NULL;
  if (!slack) return start;

  size_t before = -(uintptr_t)start % HUGE_PAGE;
  if (before) munmap(start, before);
  munmap(start + before + bytes, slack - before);
#ifdef MADV_HUGEPAGE
  madvise(start + before, bytes, MADV_HUGEPAGE);
#endif
  return start + before;
}

static block remove_kept(int i) {
  block removed = kept[i];
  memmove(&kept[i], &kept[i + 1], (size_t)(--kept_count - i) * sizeof *kept);
  kept_bytes -= removed.bytes;
  return removed;
}

/* Prefers the newest, which is the likeliest to be in cache. */
static void *reuse(size_t bytes) {
  void *start = NULL;
  pthread_mutex_lock(&lock);
  for (int i = kept_count - 1; i >= 0 && !start; i--)
    if (kept[i].bytes == bytes) start = remove_kept(i).start;
  pthread_mutex_unlock(&lock);
  return start;
}

static void *allocate(size_t bytes) {
  void *start = NULL;
  if (bytes < SMALLEST_POOLED)
    return posix_memalign(&start, NXS_ALIGNMENT, bytes ? bytes : 1) == 0 ? start : NULL;
  start = reuse(bytes);
  if (!start) start = map(bytes);
  if (start) return start;
  nxs_pool_trim(0);
  return map(bytes);
}

void *nxs_pool_take(size_t bytes) {
  if (bytes > SIZE_MAX / 16) return NULL;
  bytes = size_class(bytes);
  void *start = allocate(bytes);
  if (!start) return NULL;

  size_t live = atomic_fetch_add(&live_bytes, bytes) + bytes, peak = atomic_load(&peak_bytes);
  while (peak < live && !atomic_compare_exchange_weak(&peak_bytes, &peak, live)) {
  }
  return start;
}

void nxs_pool_give(void *start, size_t bytes) {
  if (!start) return;
  bytes = size_class(bytes);
  atomic_fetch_sub(&live_bytes, bytes);
  if (bytes < SMALLEST_POOLED) {
    free(start);
    return;
  }

  block unwanted = {start, bytes};
  pthread_mutex_lock(&lock);
  if (bytes <= MAX_POOLED_BYTES) {
    unwanted = kept_count == MAX_POOLED_BLOCKS ? remove_kept(0) : (block){0};
    kept[kept_count++] = (block){start, bytes};
    kept_bytes += bytes;
  }
  pthread_mutex_unlock(&lock);
  if (unwanted.start) munmap(unwanted.start, unwanted.bytes);
  nxs_pool_trim(MAX_POOLED_BYTES);
}

void nxs_pool_trim(size_t bytes) {
  for (;;) {
    pthread_mutex_lock(&lock);
    block oldest = kept_bytes > bytes ? remove_kept(0) : (block){0};
    pthread_mutex_unlock(&lock);
    if (!oldest.start) return;
    munmap(oldest.start, oldest.bytes);
  }
}

nxs_memory nxs_pool_usage(void) {
  pthread_mutex_lock(&lock);
  nxs_memory usage = {atomic_load(&live_bytes), kept_bytes, atomic_load(&peak_bytes)};
  pthread_mutex_unlock(&lock);
  return usage;
}
