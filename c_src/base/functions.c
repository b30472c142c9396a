#include "base/functions.h"

#define INFO(constant, name, arity, signature, work) {#name, arity, NXS_##signature, work},
const nxs_function_info nxs_functions[NXS_FUNCTION_COUNT] = {NXS_FUNCTIONS(INFO)};
