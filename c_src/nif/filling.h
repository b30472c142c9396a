/* Makes a buffer from pieces that arrive one by one. */
#ifndef NXS_NIF_FILLING_H
#define NXS_NIF_FILLING_H

#include "nif/terms.h"

NXS_NIF(nxs_nif_blank);
NXS_NIF(nxs_nif_write);

#endif
