#include "nif/growth.h"

#include <pthread.h>
#include <stdatomic.h>

#include "runtime/memory/pool.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Under `lock`. */
static ErlNifPid watcher;
/* The least that has been live since the watch began, and the growth that ends the watch. */
static atomic_size_t lowest, margin = SIZE_MAX;

NXS_NIF(nxs_nif_watch) {
  ErlNifUInt64 bytes;
  if (!enif_get_uint64(env, argv[0], &bytes)) return enif_make_badarg(env);
  pthread_mutex_lock(&lock);
  enif_self(env, &watcher);
  atomic_store(&lowest, nxs_pool_live());
  atomic_store(&margin, bytes);
  pthread_mutex_unlock(&lock);
  return nxs_atoms.ok;
}

/* A race on `lowest` only makes the message a little early or late. */
void nxs_check_growth(ErlNifEnv *env) {
  size_t live = nxs_pool_live(), low = atomic_load(&lowest);
  if (live < low) atomic_store_explicit(&lowest, live, memory_order_relaxed);
  if (live <= low || live - low <= atomic_load(&margin)) return;

  pthread_mutex_lock(&lock);
  bool first = atomic_exchange(&margin, SIZE_MAX) != SIZE_MAX;
  ErlNifPid to = watcher;
  pthread_mutex_unlock(&lock);
  if (first)
    enif_send(env, &to, NULL, enif_make_tuple2(env, nxs_atoms.grown, enif_make_uint64(env, low)));
}
