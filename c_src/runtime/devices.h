/* The devices: a thread each, started on first use, with a queue of fibers. A device never waits on
 * a fiber that is held at a barrier while another could run, so runs on overlapping meshes cannot
 * deadlock, and a long one gives way to others in turns, even in mid-step. Thread-safe. */
#ifndef NXS_DEVICES_H
#define NXS_DEVICES_H

#include "runtime/run.h"

/* Hands a new run to its devices, after starting their threads. On NXS_OK, `on_finish` is called
 * exactly once, on a device's thread, and the run must live until then. It must not submit a run.
 */
nxs_status nxs_devices_submit(nxs_run *run, void (*on_finish)(void *, nxs_status), void *context);

/* The same, but it never waits: if a thread is not running, it returns NXS_NO_THREAD. */
nxs_status nxs_devices_try_submit(nxs_run *run, void (*on_finish)(void *, nxs_status),
                                  void *context);

/* Does all of a new, brief run on the calling thread, and credits it to its devices. Returns the
 * nanoseconds that it took. */
uint64_t nxs_devices_run_here(nxs_run *run);

/* Makes a run end, in mid-step unless that is in LAPACK. Harmless at any time before it is freed.
 */
void nxs_devices_cancel(nxs_run *run);

/* Resumes a run that has called its host. Retains the results. */
nxs_status nxs_devices_answer(nxs_run *run, nxs_buffer *const *results, int count,
                              nxs_error *error);

typedef struct {
  uint64_t runs, busy_ns;
} nxs_device_usage;

nxs_device_usage nxs_devices_usage(int device);

/* Cancels every run and joins every thread. A later run starts them again. */
void nxs_devices_stop(void);

#endif
