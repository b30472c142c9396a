#include "base/caches.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include "base/limits.h"

enum { KIB = 1 << 10, MIB = 1 << 20 };

/* 0 if it is not known. Linux lists the two first-level caches before the others. */
static int64_t ask_system(int level) {
  char name[64];
#ifdef __APPLE__
  int64_t bytes = 0;
  size_t size = sizeof bytes;
  (void)snprintf(name, sizeof name, "hw.l%dcachesize", level);
  return sysctlbyname(name, &bytes, &size, NULL, 0) == 0 ? bytes : 0;
#else
  (void)snprintf(name, sizeof name, "/sys/devices/system/cpu/cpu0/cache/index%d/size", level);
  FILE *file = fopen(name, "re");
  if (!file) return 0;
  char text[16];
  int64_t kib = fgets(text, sizeof text, file) ? strtol(text, NULL, 10) : 0;
  (void)fclose(file);
  return kib * KIB;
#endif
}

static int64_t known(atomic_int *bytes, int level, int least, int usual, int most) {
  if (!*bytes) {
    int64_t found = ask_system(level);
    *bytes = found > 0 ? (int)nxs_max(least, nxs_min(found, most)) : usual;
  }
  return *bytes;
}

int64_t nxs_second_cache_bytes(void) {
  static atomic_int bytes;
  return known(&bytes, 2, 256 * KIB, NXS_USUAL_CACHE_BYTES, MIB);
}

int64_t nxs_last_cache_bytes(void) {
  static atomic_int bytes;
  return known(&bytes, 3, 8 * MIB, 32 * MIB, 256 * MIB);
}
