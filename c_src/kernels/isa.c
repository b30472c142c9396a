#include "kernels/isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* A shorter loop would not repay the writing of its code. */
enum { WORTH_CODE = 2048 };

#define DECLARE(set, code_vector_bytes)                                                            \
  extern const nxs_interpreter_kernels nxs_interpreter_##set;                                      \
  extern const nxs_convert_kernels nxs_converts_##set;                                             \
  extern const nxs_move_kernels nxs_moves_##set;                                                   \
  extern const nxs_reduction_kernels nxs_reductions_##set;                                         \
  extern const nxs_plain_matmul_kernels nxs_plain_matmul_##set;                                    \
  extern const nxs_gemm_kernels nxs_gemm_##set;                                                    \
  extern const nxs_reader_kernels nxs_readers_##set;                                               \
  extern const nxs_winograd_kernels nxs_winograd_##set;                                            \
  extern const nxs_array_kernels nxs_arrays_##set;                                                 \
  extern const nxs_network_kernels nxs_networks_##set;                                             \
  extern const nxs_fourier_kernels nxs_fourier_##set;                                              \
  static const nxs_isa isa_##set = {#set,                                                          \
                                    &nxs_interpreter_##set,                                        \
                                    &nxs_converts_##set,                                           \
                                    &nxs_moves_##set,                                              \
                                    &nxs_reductions_##set,                                         \
                                    &nxs_plain_matmul_##set,                                       \
                                    &nxs_gemm_##set,                                               \
                                    &nxs_readers_##set,                                            \
                                    &nxs_winograd_##set,                                           \
                                    &nxs_arrays_##set,                                             \
                                    &nxs_networks_##set,                                           \
                                    &nxs_fourier_##set,                                            \
                                    (code_vector_bytes) ? WORTH_CODE : 0,                          \
                                    code_vector_bytes};

DECLARE(baseline, 0)
#if defined(__x86_64__)
DECLARE(avx2, 32)
DECLARE(avx512, 64)

/* Older compilers' __builtin_cpu_supports does not know it. */
static bool has_f16c(void) {
  static _Atomic unsigned features;
  unsigned unused, found;
  if (!features && __get_cpuid(1, &unused, &unused, &found, &unused)) features = found;
  return features & bit_F16C;
}
#elif defined(__aarch64__)
DECLARE(neon, 0)
#endif

const nxs_isa *nxs_isa_at(int index) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") && index-- == 0)
    return &isa_avx512;
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c() && index-- == 0)
    return &isa_avx2;
#elif defined(__aarch64__)
  if (index-- == 0) return &isa_neon;
#endif
  return index == 0 ? &isa_baseline : NULL;
}
