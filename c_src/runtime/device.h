/* One device: a thread with a queue of fibers. It never waits on a fiber that is held at a barrier
 * while another could run, so runs on overlapping meshes cannot deadlock, and a long one gives way
 * to others in turns, even in mid-step. Only devices.c uses this. Thread-safe. */
#ifndef NXS_DEVICE_H
#define NXS_DEVICE_H

#include "runtime/run.h"

/* What a device's thread reports. */
typedef struct {
  /* The run's last fiber has ended. */
  void (*on_end)(nxs_run *run);
  /* Some run has begun to wait for its host. */
  void (*on_pause)(void);
} nxs_device_listener;

/* These two may take long, and must not overlap. Stopping cancels the runs in the queues. */
bool nxs_device_start(int id, const nxs_device_listener *listener);
void nxs_device_stop_all(void);

/* The run may be gone as soon as its last fiber is queued. Its devices must have been started. */
void nxs_device_enqueue_run(nxs_run *run);

/* Has a device look at its queue again. */
void nxs_device_wake(int id);

typedef struct {
  uint64_t runs, busy_ns;
} nxs_device_usage;

void nxs_device_credit(int id, uint64_t busy_ns);
nxs_device_usage nxs_devices_usage(int id);

#endif
