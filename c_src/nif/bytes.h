/* Rearranging the bytes of a binary. */
#ifndef NXS_NIF_BYTES_H
#define NXS_NIF_BYTES_H

#include "nif/terms.h"

NXS_NIF(nxs_nif_rearrange);
NXS_NIF(nxs_nif_starts_on_byte);

#endif
