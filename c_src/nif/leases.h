/* Resources that stand for tensors on other nodes. */
#ifndef NXS_NIF_LEASES_H
#define NXS_NIF_LEASES_H

#include "nif/terms.h"

bool nxs_load_leases(ErlNifEnv *env);

NXS_NIF(nxs_nif_lease);
NXS_NIF(nxs_nif_lease_held);
NXS_NIF(nxs_nif_end_lease);

#endif
