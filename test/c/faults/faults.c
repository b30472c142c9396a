#include "faults.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static fault_state own_state;
fault_state *faults = &own_state;

static bool fails(void) {
  for (long long left = faults->countdown; left;) {
    if (left == 1 && faults->persistent) return true;
    if (atomic_compare_exchange_weak(&faults->countdown, &left, left - 1)) return left == 1;
  }
  return false;
}

static void *counted(void *block) {
  faults->blocks += block != NULL;
  return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names
#define WRAP(Result, name, ...)                                                                    \
  Result __real_##name(__VA_ARGS__);                                                               \
  Result __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t bytes) {
  return fails() ? NULL : counted(__real_malloc(bytes));
}

WRAP(void *, calloc, size_t count, size_t size) {
  return fails() ? NULL : counted(__real_calloc(count, size));
}

WRAP(int, posix_memalign, void **block, size_t alignment, size_t bytes) {
  int error = fails() ? ENOMEM : __real_posix_memalign(block, alignment, bytes);
  faults->blocks += !error;
  return error;
}

/* The stream's text is the caller's to free. */
WRAP(FILE *, open_memstream, char **text, size_t *length) {
  return fails() ? NULL : counted(__real_open_memstream(text, length));
}

WRAP(void, free, void *block) {
  faults->blocks -= block != NULL;
  __real_free(block);
}

WRAP(void *, mmap, void *at, size_t bytes, int access, int flags, int file, off_t offset) {
  void *start = fails() ? MAP_FAILED : __real_mmap(at, bytes, access, flags, file, offset);
  if (start != MAP_FAILED) faults->mapped_bytes += (long long)bytes;
  return start;
}

WRAP(int, munmap, void *start, size_t bytes) {
  faults->mapped_bytes -= (long long)bytes;
  return __real_munmap(start, bytes);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *how, void *(*body)(void *),
     void *argument) {
  int error = fails() ? EAGAIN : __real_pthread_create(thread, how, body, argument);
  faults->threads += !error;
  return error;
}

WRAP(int, pthread_join, pthread_t thread, void **result) {
  faults->threads--;
  return __real_pthread_join(thread, result);
}

__attribute__((constructor)) static void share_state(void) {
  const char *path = getenv("NX_SHARD_FAULTS");
  if (!path) return;
  int file = open(path, O_RDWR);
  faults = __real_mmap(NULL, sizeof *faults, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  if (faults == MAP_FAILED) abort();
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
