#include "runtime/memory/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/limits.h"
#include "runtime/background.h"

#define MAX_POOLED_BYTES ((size_t)1 << 30)
/* A block that has gone unused for this long returns to the system. */
#define IDLE_NS UINT64_C(3000000000)

enum {
  /* Smaller blocks are left to malloc. */
  SMALLEST_POOLED = 1 << 16,
  /* Aligning a smaller one to a cache line would cost more than it saves. */
  SMALLEST_ALIGNED = 1 << 12,
  /* A multiple of every platform's page size. */
  PAGE_MULTIPLE = 1 << 16,
  HUGE_PAGE = 1 << 21,
  MAX_POOLED_BLOCKS = 512,
  /* Unmapping locks out other threads' mappings, so it goes a piece at a time. */
  UNMAPPED_AT_ONCE = 4 * HUGE_PAGE,
};

typedef struct {
  void *start;
  size_t bytes;
  uint64_t expires_ns;
} block;

/* Written over the start of a block that waits to be unmapped. */
typedef struct {
  nxs_job job;
  size_t bytes;
} discarded;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Oldest first. */
static block kept[MAX_POOLED_BLOCKS];
static int kept_count;
static size_t kept_bytes;
static bool expiry_pending;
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

/* The slow part, dropping the pages, comes first and apart, so that waiting threads get in. */
static void unmap(char *start, size_t bytes) {
  for (size_t done = 0; done < bytes; done += UNMAPPED_AT_ONCE) {
    size_t piece = bytes - done < UNMAPPED_AT_ONCE ? bytes - done : UNMAPPED_AT_ONCE;
    madvise(start + done, piece, MADV_DONTNEED);
    munmap(start + done, piece);
  }
}

static void unmap_discarded(nxs_job *job) {
  unmap((char *)job, ((discarded *)job)->bytes);
}

/* Unmapping takes milliseconds, which the caller may not have. */
static void discard(block b) {
  discarded *d = b.start;
  *d = (discarded){{.perform = unmap_discarded}, b.bytes};
  if (!nxs_background_add(&d->job)) unmap(b.start, b.bytes);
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
  if (bytes < SMALLEST_ALIGNED) return malloc(bytes ? bytes : 1);
  if (bytes < SMALLEST_POOLED)
    return posix_memalign(&start, NXS_ALIGNMENT, bytes) == 0 ? start : NULL;
  start = reuse(bytes);
  if (!start) start = map(bytes);
  if (start) return start;
  nxs_pool_trim(0);
  return map(bytes);
}

void nxs_pool_count(size_t bytes) {
  size_t live = atomic_fetch_add(&live_bytes, bytes) + bytes, peak = atomic_load(&peak_bytes);
  while (peak < live && !atomic_compare_exchange_weak(&peak_bytes, &peak, live)) {
  }
}

void nxs_pool_uncount(size_t bytes) {
  atomic_fetch_sub(&live_bytes, bytes);
}

void *nxs_pool_take(size_t bytes) {
  if (bytes > SIZE_MAX / 16) return NULL;
  bytes = size_class(bytes);
  void *start = allocate(bytes);
  if (start) nxs_pool_count(bytes);
  return start;
}

/* Removes the oldest block if more than `bytes` are kept, or if it has expired by `now_ns`. */
static block evict(size_t bytes, uint64_t now_ns) {
  pthread_mutex_lock(&lock);
  bool goes = kept_count && (kept_bytes > bytes || kept[0].expires_ns <= now_ns);
  block oldest = goes ? remove_kept(0) : (block){0};
  pthread_mutex_unlock(&lock);
  return oldest;
}

static void expire(nxs_job *job);

static void plan_expiry(bool just_expired) {
  static nxs_job expiry = {.perform = expire};
  pthread_mutex_lock(&lock);
  bool plans = kept_count && (just_expired || !expiry_pending);
  if (plans || just_expired) expiry_pending = plans;
  if (plans) expiry.due_ns = kept[0].expires_ns;
  pthread_mutex_unlock(&lock);
  if (!plans || nxs_background_add(&expiry)) return;

  /* With no background thread to take blocks away later, none can stay. */
  pthread_mutex_lock(&lock);
  expiry_pending = false;
  pthread_mutex_unlock(&lock);
  nxs_pool_trim(0);
}

static void expire(nxs_job *job) {
  (void)job;
  for (block b; (b = evict(SIZE_MAX, nxs_now_ns())).start;)
    unmap(b.start, b.bytes);
  plan_expiry(true);
}

void nxs_pool_give(void *start, size_t bytes) {
  if (!start) return;
  bytes = size_class(bytes);
  nxs_pool_uncount(bytes);
  if (bytes < SMALLEST_POOLED) {
    free(start);
    return;
  }

  block given = {start, bytes, nxs_now_ns() + IDLE_NS}, unwanted = given;
  pthread_mutex_lock(&lock);
  if (bytes <= MAX_POOLED_BYTES) {
    unwanted = kept_count == MAX_POOLED_BLOCKS ? remove_kept(0) : (block){0};
    kept[kept_count++] = given;
    kept_bytes += bytes;
  }
  pthread_mutex_unlock(&lock);
  if (unwanted.start) discard(unwanted);
  while ((unwanted = evict(MAX_POOLED_BYTES, 0)).start)
    discard(unwanted);
  plan_expiry(false);
}

void nxs_pool_trim(size_t bytes) {
  for (block b; (b = evict(bytes, 0)).start;)
    unmap(b.start, b.bytes);
}

size_t nxs_pool_live(void) {
  return atomic_load(&live_bytes);
}

nxs_memory nxs_pool_usage(void) {
  pthread_mutex_lock(&lock);
  nxs_memory usage = {atomic_load(&live_bytes), kept_bytes, atomic_load(&peak_bytes)};
  pthread_mutex_unlock(&lock);
  return usage;
}
