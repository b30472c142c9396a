/* The NIFs that only report. */
#ifndef NXS_NIF_REPORTS_H
#define NXS_NIF_REPORTS_H

#include "nif/terms.h"

NXS_NIF(nxs_nif_instruction_sets);
NXS_NIF(nxs_nif_blas);
NXS_NIF(nxs_nif_devices);
NXS_NIF(nxs_nif_memory);
NXS_NIF(nxs_nif_physical_memory);
NXS_NIF(nxs_nif_held_bytes);

#endif
