#include "base/types.h"

#define INFO(constant, name, family, bits) {#name, NXS_##family, bits},
const nxs_type_info nxs_types[NXS_TYPE_COUNT] = {NXS_TYPES(INFO)};
