/* Starting, answering and cancelling runs. */
#ifndef NXS_NIF_RUNS_H
#define NXS_NIF_RUNS_H

#include "nif/table.h"

bool nxs_load_runs(ErlNifEnv *env);

#endif
