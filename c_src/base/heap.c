#include "base/heap.h"

#include <limits.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Blocks grow with the heap. The large ones are mapped, since malloc would keep what is freed. */
enum { GRAIN = 16, SMALLEST_BLOCK = 8192, MAPPED_BLOCK = 128 << 10, BLOCKS_TO_DOUBLE = 4 };

struct nxs_heap_block {
  struct nxs_heap_block *older;
  size_t used, capacity;
  alignas(GRAIN) char bytes[];
};

static struct nxs_heap_block *new_block(size_t capacity) {
  size_t bytes = sizeof(struct nxs_heap_block) + capacity;
  if (capacity < MAPPED_BLOCK) return calloc(1, bytes);
  void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

void *nxs_heap_alloc(nxs_heap *heap, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) return NULL;
  bytes = (bytes + GRAIN - 1) / GRAIN * GRAIN;

  struct nxs_heap_block *block = heap->newest;
  if (!block || block->capacity - block->used < bytes) {
    size_t capacity = SMALLEST_BLOCK + heap->bytes / BLOCKS_TO_DOUBLE;
    if (capacity < bytes) capacity = bytes;
    block = new_block(capacity);
    if (!block) return NULL;
    block->older = heap->newest;
    block->capacity = capacity;
    heap->newest = block;
    heap->bytes += capacity;
  }
  block->used += bytes;
  return block->bytes + block->used - bytes;
}

void nxs_heap_free(nxs_heap *heap) {
  while (heap->newest) {
    struct nxs_heap_block *block = heap->newest;
    heap->newest = block->older;
    heap->bytes -= block->capacity;
    if (block->capacity < MAPPED_BLOCK) {
      free(block);
    } else {
      munmap(block, sizeof *block + block->capacity);
    }
  }
}

bool nxs_heap_grow(nxs_heap *heap, void *elements, int *capacity, size_t size) {
  if (*capacity > INT_MAX / 4) return false;
  int wanted = *capacity ? 2 * *capacity : 4;
  void *grown = nxs_heap_alloc(heap, (size_t)wanted, size);
  if (!grown) return false;

  void *old;
  memcpy(&old, elements, sizeof old);
  if (old) memcpy(grown, old, (size_t)*capacity * size);
  memcpy(elements, &grown, sizeof grown);
  *capacity = wanted;
  return true;
}
