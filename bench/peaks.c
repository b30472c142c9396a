/* Measures this machine's peaks on N threads: `peaks N` prints f32 flops, bytes read, and bytes
 * read plus written by a copy, each per second. Build it for this CPU, with -ffp-contract=fast. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif

/* The threads share BUFFER_BYTES, which is far more than a cache holds. One stream of reads does
 * not keep a core's prefetchers busy. */
enum { STEPS = 1 << 24, BUFFER_BYTES = 1 << 30, HUGE_PAGE = 1 << 21, STREAMS = 4, TRIALS = 9 };
enum { MAX_THREADS = BUFFER_BYTES / HUGE_PAGE };

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

typedef struct {
  pthread_t thread;
  vector *data;
  size_t count;
  volatile float sink; /* Keeps the compiler from dropping the work. */
} worker;

static float total(const vector *vectors, int count) {
  float sum = 0;
  for (int i = 0; i < count; i++)
    for (int lane = 0; lane < LANES; lane++)
      sum += vectors[i][lane];
  return sum;
}

/* Independent chains hide the latency of a multiply-add. */
static void *multiply_add(void *argument) {
  worker *w = argument;
  vector chains[CHAINS], factor = w->data[0] + 0.5f, term = w->data[1] + 1.0f;
  for (int c = 0; c < CHAINS; c++)
    chains[c] = w->data[c];
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 24
    for (int c = 0; c < CHAINS; c++)
      chains[c] = chains[c] * factor + term;
  }
  w->sink = total(chains, CHAINS);
  return NULL;
}

static void *read_all(void *argument) {
  worker *w = argument;
  vector sums[STREAMS] = {0};
  size_t length = w->count / STREAMS;
  for (size_t i = 0; i < length; i++) {
#pragma GCC unroll 4
    for (int s = 0; s < STREAMS; s++)
      sums[s] += w->data[s * length + i];
  }
  w->sink = total(sums, STREAMS);
  return NULL;
}

static void *copy_half(void *argument) {
  worker *w = argument;
  memcpy(w->data + w->count / 2, w->data, w->count / 2 * sizeof(vector));
  return NULL;
}

/* Each thread touches its own pages first, so that they are near its core. */
static void *clear(void *argument) {
  worker *w = argument;
  memset(w->data, 0, w->count * sizeof(vector));
  return NULL;
}

static void fail(const char *why) {
  fprintf(stderr, "peaks: %s\n", why);
  exit(1);
}

static double seconds_on_all(worker *workers, long threads, void *(*work)(void *)) {
  uint64_t start = nxs_now_ns();
  for (long t = 0; t < threads; t++)
    if (pthread_create(&workers[t].thread, NULL, work, &workers[t])) fail("cannot start a thread");
  for (long t = 0; t < threads; t++)
    pthread_join(workers[t].thread, NULL);
  return (double)(nxs_now_ns() - start) / 1e9;
}

static double best_rate(worker *workers, long threads, void *(*work)(void *), double each) {
  double best = 0;
  for (int trial = 0; trial < TRIALS; trial++) {
    double rate = each * (double)threads / seconds_on_all(workers, threads, work);
    if (rate > best) best = rate;
  }
  return best;
}

int main(int argc, char **argv) {
  static worker workers[MAX_THREADS];
  long threads = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
  if (threads < 1 || threads > MAX_THREADS) fail("expected a number of threads, from 1 to 512");

  char *buffer = aligned_alloc(HUGE_PAGE, BUFFER_BYTES);
  if (!buffer) fail("out of memory");
#ifdef MADV_HUGEPAGE
  madvise(buffer, BUFFER_BYTES, MADV_HUGEPAGE);
#endif
  size_t bytes = (size_t)(MAX_THREADS / threads) * HUGE_PAGE;
  for (long t = 0; t < threads; t++) {
    workers[t].data = (vector *)(buffer + t * bytes);
    workers[t].count = bytes / sizeof(vector);
  }
  seconds_on_all(workers, threads, clear);

  printf("%.0f ", best_rate(workers, threads, multiply_add, 2.0 * STEPS * CHAINS * LANES));
  printf("%.0f ", best_rate(workers, threads, read_all, (double)bytes));
  printf("%.0f\n", best_rate(workers, threads, copy_half, (double)bytes));
  free(buffer);
  return 0;
}
