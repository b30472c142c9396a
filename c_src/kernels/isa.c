#include "kernels/isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

/* A shorter loop would not repay the writing of its code. */
enum { WORTH_CODE = 2048 };

#define DECLARE(set)                                                                               \
  extern const nxs_interpreter_kernels nxs_interpreter_##set;                                      \
  extern const nxs_convert_kernels nxs_converts_##set;                                             \
  extern const nxs_move_kernels nxs_moves_##set;                                                   \
  extern const nxs_reduction_kernels nxs_reductions_##set;                                         \
  extern const nxs_plain_matmul_kernels nxs_plain_matmul_##set;                                    \
  extern const nxs_gemm_kernels nxs_gemm_##set;                                                    \
  extern const nxs_reader_kernels nxs_readers_##set;                                               \
  extern const nxs_block_kernels nxs_blocks_##set;                                                 \
  extern const nxs_dot_kernels nxs_dots_##set[];                                                   \
  extern const nxs_winograd_kernels nxs_winograd_##set;                                            \
  extern const nxs_array_kernels nxs_arrays_##set;                                                 \
  extern const struct nxs_sorting_kernels nxs_sorting_##set;                                       \
  extern const struct nxs_batched_kernels nxs_batched_##set;                                       \
  extern const struct nxs_bidiagonal_kernels nxs_bidiagonal_##set;                                 \
  extern const struct nxs_secular_kernels nxs_secular_##set;                                       \
  extern const struct nxs_bulge_kernels nxs_bulges_##set;                                          \
  extern const struct nxs_fourier_kernels nxs_fourier_##set;                                       \
  extern const nxs_attention_kernels nxs_attention_##set;

#define ISA(set, code_vector_bytes, extensions)                                                    \
  {                                                                                                \
#set, &nxs_interpreter_##set, &nxs_converts_##set, &nxs_moves_##set, &nxs_reductions_##set,    \
        &nxs_plain_matmul_##set, &nxs_gemm_##set, &nxs_readers_##set, &nxs_blocks_##set,           \
        &nxs_dots_##set[extensions], &nxs_winograd_##set, &nxs_arrays_##set, &nxs_sorting_##set,   \
                        &nxs_fourier_##set, &nxs_batched_##set, &nxs_bidiagonal_##set,             \
                        &nxs_secular_##set, &nxs_bulges_##set, &nxs_attention_##set,               \
                        (code_vector_bytes) ? WORTH_CODE : 0, code_vector_bytes                    \
  }

DECLARE(baseline)
static const nxs_isa baseline = ISA(baseline, 0, 0);

#if defined(__x86_64__)
DECLARE(avx2)
DECLARE(avx512)
static const nxs_isa avx2 = ISA(avx2, 32, 0);
static const nxs_isa avx512[] = {ISA(avx512, 64, 0), ISA(avx512, 64, 1), ISA(avx512, 64, 2)};

enum { KNOWN = 1, F16C = 2, VNNI = 4, BF16 = 8 };

/* Those that older compilers' __builtin_cpu_supports does not know. Asking is slow in a VM. */
static bool has(int feature) {
  static _Atomic int features;
  if (!features) {
    unsigned a, b, c, d;
    int found = KNOWN;
    if (__get_cpuid(1, &a, &b, &c, &d) && c >> 29 & 1) found |= F16C;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d) && c >> 11 & 1) found |= VNNI;
    if (found & VNNI && a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 5 & 1)
      found |= BF16;
    features = found;
  }
  return features & feature;
}
#elif defined(__aarch64__)
DECLARE(neon)
static const nxs_isa neon[] = {ISA(neon, 0, 0), ISA(neon, 0, 1)};

static bool has_dot_product(void) {
#if defined(__APPLE__)
  int found = 0;
  size_t size = sizeof found;
  return sysctlbyname("hw.optional.arm.FEAT_DotProd", &found, &size, NULL, 0) == 0 && found;
#elif defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
  return false;
#endif
}
#endif

const nxs_isa *nxs_isa_at(int index) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") && index-- == 0)
    return &avx512[has(VNNI) + has(BF16)];
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has(F16C) && index-- == 0)
    return &avx2;
#elif defined(__aarch64__)
  if (index-- == 0) return &neon[has_dot_product()];
#endif
  return index == 0 ? &baseline : NULL;
}
