/* The pool, and the buffers that draw on it. */
#include <unistd.h>

#include "programs.h"
#include "runtime/background.h"
#include "runtime/memory/pool.h"

#define MIB ((size_t)1 << 20)

static void blocks_are_aligned_and_counted(void) {
  static const size_t sizes[] = {0, 1, 65535, 65536, 65537, 2 * MIB, 5 * MIB + 1};
  for (int i = 0; i < COUNT(sizes); i++) {
    char *block = nxs_pool_take(sizes[i]);
    if (!CHECK(block && (uintptr_t)block % (sizes[i] < 4096 ? 8 : NXS_ALIGNMENT) == 0)) return;
    memset(block, 1, sizes[i]);
    nxs_memory usage = nxs_pool_usage();
    CHECK(usage.live >= sizes[i] && usage.live <= sizes[i] + sizes[i] / 4 + 65536);
    CHECK(usage.peak >= usage.live);
    nxs_pool_give(block, sizes[i]);
    CHECK(nxs_pool_usage().live == 0);
  }
}

static void the_newest_block_of_a_similar_size_is_reused(void) {
  nxs_pool_trim(0);
  char *older = nxs_pool_take(4 * MIB), *newer = nxs_pool_take(4 * MIB);
  newer[0] = 42;
  nxs_pool_give(older, 4 * MIB);
  nxs_pool_give(newer, 4 * MIB);
  CHECK(nxs_pool_usage().pooled == 8 * MIB);

  nxs_pool_trim(5 * MIB);
  CHECK(nxs_pool_usage().pooled == 4 * MIB);
  char *again = nxs_pool_take(4 * MIB - 1000);
  CHECK(again == newer && again[0] == 42 && nxs_pool_usage().pooled == 0);
  nxs_pool_give(again, 4 * MIB - 1000);
}

/* The pages are never touched, so this takes only address space. */
static size_t pooled_after(int count, size_t bytes) {
  static void *blocks[600];
  nxs_pool_trim(0);
  for (int i = 0; i < count; i++)
    CHECK((blocks[i] = nxs_pool_take(bytes)) != NULL);
  for (int i = 0; i < count; i++)
    nxs_pool_give(blocks[i], bytes);
  return nxs_pool_usage().pooled;
}

static void the_pool_is_bounded(void) {
  CHECK(pooled_after(600, MIB / 16) == 512 * MIB / 16);
  CHECK(pooled_after(9, 128 * MIB) == 1024 * MIB);
  CHECK(pooled_after(1, 1025 * MIB) == 0);
  CHECK(pooled_after(10, 1000) == 0);
}

static void idle_blocks_go_back_to_the_system(void) {
  CHECK(pooled_after(3, MIB) == 3 * MIB);
  for (int tries = 0; tries < 600 && nxs_pool_usage().pooled; tries++)
    usleep(100000);
  CHECK(nxs_pool_usage().pooled == 0);

  CHECK(pooled_after(3, MIB) == 3 * MIB);
  nxs_background_stop();
  CHECK(nxs_pool_usage().pooled == 0);
}

static void an_impossible_size_fails_cleanly(void) {
  CHECK(!nxs_pool_take(SIZE_MAX) && !nxs_pool_take(SIZE_MAX / 32) && !nxs_buffer_create(SIZE_MAX));
  CHECK(nxs_pool_usage().live == 0);
}

static void count_return(void *owner) {
  ++*(int *)owner;
}

static void the_last_release_frees_a_buffer(void) {
  nxs_buffer *own = nxs_buffer_create(MIB);
  nxs_buffer_release(nxs_buffer_retain(own));
  CHECK(nxs_pool_usage().live == MIB);
  nxs_buffer_release(own);
  CHECK(nxs_pool_usage().live == 0);

  int returns = 0;
  nxs_buffer *borrowed = nxs_buffer_borrow("data", 4, count_return, &returns);
  nxs_buffer_release(nxs_buffer_retain(borrowed));
  CHECK(returns == 0 && nxs_pool_usage().live == 4);
  nxs_buffer_release(borrowed);
  CHECK(returns == 1 && nxs_pool_usage().live == 0);
}

typedef struct {
  pthread_t thread;
  nxs_buffer *common;
  char mark;
  bool disturbed;
} churner;

static void *churn(void *argument) {
  churner *c = argument;
  for (size_t i = 0; i < 2000; i++) {
    nxs_buffer *own = nxs_buffer_create(i % 3 * 65536 + 1);
    *(volatile char *)own->data = c->mark;
    nxs_buffer_release(nxs_buffer_retain(c->common));
    if (i % 100 == 0) nxs_pool_trim(0);
    c->disturbed |= *(volatile char *)own->data != c->mark;
    nxs_buffer_release(own);
  }
  nxs_buffer_release(c->common);
  return NULL;
}

static void threads_never_share_a_block(void) {
  int returns = 0;
  nxs_buffer *common = nxs_buffer_borrow("data", 4, count_return, &returns);
  churner churners[4];
  for (int i = 0; i < COUNT(churners); i++) {
    churners[i] = (churner){.common = nxs_buffer_retain(common), .mark = (char)i};
    if (pthread_create(&churners[i].thread, NULL, churn, &churners[i])) give_up("no threads", "");
  }
  nxs_buffer_release(common);
  for (int i = 0; i < COUNT(churners); i++) {
    pthread_join(churners[i].thread, NULL);
    CHECK(!churners[i].disturbed);
  }
  CHECK(returns == 1 && nxs_pool_usage().live == 0);
}

int main(void) {
  RUN(blocks_are_aligned_and_counted);
  RUN(the_newest_block_of_a_similar_size_is_reused);
  RUN(the_pool_is_bounded);
  RUN(idle_blocks_go_back_to_the_system);
  RUN(an_impossible_size_fails_cleanly);
  RUN(the_last_release_frees_a_buffer);
  RUN(threads_never_share_a_block);
  return finish();
}
