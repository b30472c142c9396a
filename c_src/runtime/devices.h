/* Hands runs to the devices, whose threads start on first use, in the order that admission.h gives.
 * Thread-safe. */
#ifndef NXS_DEVICES_H
#define NXS_DEVICES_H

#include "runtime/device.h"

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

/* These two may be out of date at once. A run whose devices are idle is likely to start at once. */
int nxs_devices_least_loaded(int count);
bool nxs_devices_are_idle(const nxs_run *run);

/* Cancels every run and joins every thread. A later run starts them again. */
void nxs_devices_stop(void);

#endif
