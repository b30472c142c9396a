#include "runtime/pinning.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/limits.h"

static atomic_int cpus[NXS_MAX_DEVICES], pinned_count;

void nxs_set_device_cpus(const int *chosen, int count) {
  for (int device = 0; device < count; device++)
    cpus[device] = chosen[device];
  pinned_count = count;
}

#ifdef __linux__
/* A CPU that is not there leaves the thread as it is. */
void nxs_pin_device(pthread_t thread, int device) {
  if (device >= pinned_count) return;
  size_t cpu = (size_t)cpus[device];
  cpu_set_t set;
  CPU_ZERO(&set);
  if (cpu < CPU_SETSIZE) CPU_SET(cpu, &set);
  pthread_setaffinity_np(thread, sizeof set, &set);
}

/* Neighbouring devices share a node, so a few parts are enough. */
void nxs_touch_from_devices(char *start, size_t bytes) {
  enum { MOST_PARTS = 16, SMALLEST_PART = 1 << 16 };
  int64_t devices = pinned_count;
  int64_t parts = nxs_min(nxs_min(devices, MOST_PARTS), (int64_t)(bytes / SMALLEST_PART));
  cpu_set_t own;
  if (parts < 2 || pthread_getaffinity_np(pthread_self(), sizeof own, &own) != 0) return;

  int64_t page = sysconf(_SC_PAGESIZE), pages = (int64_t)bytes / page;
  /* A block from the pool still has the pages of its last use. */
  madvise(start, (size_t)(pages * page), MADV_DONTNEED);
  for (int64_t part = 0; part < parts; part++) {
    nxs_pin_device(pthread_self(), (int)((2 * part + 1) * devices / (2 * parts)));
    for (int64_t i = part * pages / parts; i < (part + 1) * pages / parts; i++)
      ((volatile char *)start)[i * page] = 0;
  }
  pthread_setaffinity_np(pthread_self(), sizeof own, &own);
}
#else
void nxs_pin_device(pthread_t thread, int device) {
  (void)thread, (void)device;
}

void nxs_touch_from_devices(char *start, size_t bytes) {
  (void)start, (void)bytes;
}
#endif
