#include "kernels/isa.h"

#define DECLARE(set)                                                                               \
  extern const nxs_stage_kernels nxs_stages_##set;                                                 \
  extern const nxs_convert_kernels nxs_converts_##set;                                             \
  extern const nxs_move_kernels nxs_moves_##set;                                                   \
  extern const nxs_fold_kernels nxs_folds_##set;                                                   \
  extern const nxs_product_kernels nxs_products_##set;                                             \
  static const nxs_isa isa_##set = {#set,                                                          \
                                    &nxs_stages_##set,                                             \
                                    &nxs_converts_##set,                                           \
                                    &nxs_moves_##set,                                              \
                                    &nxs_folds_##set,                                              \
                                    &nxs_products_##set};

DECLARE(baseline)
#ifdef __x86_64__
DECLARE(avx2)
#endif

const nxs_isa *nxs_isa_at(int index) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && index-- == 0)
    return &isa_avx2;
#endif
  return index == 0 ? &isa_baseline : NULL;
}
