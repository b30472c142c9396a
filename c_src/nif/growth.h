/* Tells a process when memory that the VM cannot see has grown. */
#ifndef NXS_NIF_GROWTH_H
#define NXS_NIF_GROWTH_H

#include "nif/table.h"

/* Tells the watching process if the live bytes have grown by its margin. Call before adding some.
 */
void nxs_check_growth(ErlNifEnv *env);

#endif
