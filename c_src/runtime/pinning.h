/* The CPU of each device, if the user wants them pinned. A page of memory lies on the NUMA node of
 * the CPU that first touches it, so what pinned devices write stays near them. Only Linux pins.
 * Thread-safe. */
#ifndef NXS_PINNING_H
#define NXS_PINNING_H

#include <pthread.h>
#include <stddef.h>

/* For threads that start from now on. Devices from `count` on run anywhere. */
void nxs_set_device_cpus(const int *cpus, int count);

void nxs_pin_device(pthread_t thread, int device);

/* For new memory that this thread is about to fill, and that the devices will read in equal parts.
 * Puts each part near its device, and loses what the memory held. */
void nxs_touch_from_devices(char *start, size_t bytes);

#endif
