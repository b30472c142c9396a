/* Makes the library's requests to the system fail, and counts what it holds. The linker's --wrap
 * puts these in the way, so the code under test is the code that ships. */
#ifndef NXS_TEST_FAULTS_H
#define NXS_TEST_FAULTS_H

#include <stdatomic.h>

/* If NX_SHARD_FAULTS names a file, this lives there, and a test in a VM can read and write it. */
typedef struct {
  /* The request that takes this to 0 fails, and with `persistent` so do all after it. */
  atomic_llong countdown, persistent;
  atomic_llong blocks, mapped_bytes, threads;
} fault_state;

extern fault_state *faults;

#endif
