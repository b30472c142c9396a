/* Resources that stand for tensors on other nodes. */
#ifndef NXS_NIF_LEASES_H
#define NXS_NIF_LEASES_H

#include "nif/table.h"

bool nxs_load_leases(ErlNifEnv *env);

#endif
