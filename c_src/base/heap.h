/* Memory that is freed all at once, so that a failing compiler pass has nothing to undo.
 * A zeroed nxs_heap is empty. Not thread-safe. */
#ifndef NXS_HEAP_H
#define NXS_HEAP_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  struct nxs_heap_block *newest;
  size_t bytes;
} nxs_heap;

/* Returns `count * size` zeroed bytes, aligned for any element type, or NULL. */
void *nxs_heap_alloc(nxs_heap *heap, size_t count, size_t size);

/* Frees everything in `heap`, and leaves it empty. */
void nxs_heap_free(nxs_heap *heap);

#define NXS_NEW(heap, type, count) ((type *)nxs_heap_alloc(heap, (size_t)(count), sizeof(type)))

/* A growing array in a heap. A zeroed one is empty. */
#define NXS_LIST(type)                                                                             \
  struct {                                                                                         \
    type *at;                                                                                      \
    int count, capacity;                                                                           \
  }

bool nxs_heap_grow(nxs_heap *heap, void *elements, int *capacity, size_t size);

/* Appends a zeroed element and returns its address, or NULL. Earlier addresses go stale. */
#define NXS_APPEND(heap, list)                                                                     \
  ((list).count < (list).capacity ||                                                               \
           nxs_heap_grow(heap, &(list).at, &(list).capacity, sizeof *(list).at)                    \
       ? &(list).at[(list).count++]                                                                \
       : NULL)

#endif
