#include "kernels/move/element.h"

#include <string.h>

NXS_ARRAY_FN(nxs_load_indexed) {
  int64_t width = nxs_width(type);
  memcpy(out, (const char *)a + *(const int64_t *)b * width, (size_t)width);
}

NXS_ARRAY_FN(nxs_store_indexed) {
  int64_t width = nxs_width(type);
  if (*(const uint64_t *)c) memcpy((char *)out + *(const int64_t *)b * width, a, (size_t)width);
}
