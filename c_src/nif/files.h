/* Reads parts of a checkpoint's files into buffers, and sums their bytes. */
#ifndef NXS_NIF_FILES_H
#define NXS_NIF_FILES_H

#include "nif/terms.h"

NXS_NIF(nxs_nif_checksum);
NXS_NIF(nxs_nif_read_files);

#endif
