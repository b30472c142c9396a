#include "base/heap.h"

#include <limits.h>
#include <stdalign.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { GRAIN = 16, BLOCK_BYTES = 8192 };

struct nxs_heap_block {
  struct nxs_heap_block *older;
  size_t used, capacity;
  alignas(GRAIN) char bytes[];
};

void *nxs_heap_alloc(nxs_heap *heap, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2) return NULL;
  bytes = (bytes + GRAIN - 1) / GRAIN * GRAIN;

  struct nxs_heap_block *block = heap->newest;
  if (!block || block->capacity - block->used < bytes) {
    size_t capacity = bytes > BLOCK_BYTES ? bytes : BLOCK_BYTES;
    block = calloc(1, sizeof *block + capacity);
    if (!block) return NULL;
    block->older = heap->newest;
    block->capacity = capacity;
    heap->newest = block;
  }
  block->used += bytes;
  return block->bytes + block->used - bytes;
}

void nxs_heap_free(nxs_heap *heap) {
  while (heap->newest) {
    struct nxs_heap_block *block = heap->newest;
    heap->newest = block->older;
    free(block);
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
