/* Starting, answering and cancelling runs. */
#ifndef NXS_NIF_RUNS_H
#define NXS_NIF_RUNS_H

#include "nif/terms.h"

bool nxs_load_runs(ErlNifEnv *env);

NXS_NIF(nxs_nif_pin_devices);
NXS_NIF(nxs_nif_run);
NXS_NIF(nxs_nif_answer);
NXS_NIF(nxs_nif_cancel);
NXS_NIF(nxs_nif_cancel_after);

#endif
