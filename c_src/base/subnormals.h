/* Whether this thread's arithmetic takes subnormal operands and results for zero. Many CPUs spend a
 * hundred cycles or more on an instruction that meets one otherwise. */
#ifndef NXS_SUBNORMALS_H
#define NXS_SUBNORMALS_H

#include <stdint.h>

/* The bits of the control register that do so: MXCSR's FTZ and DAZ, or FPCR's FZ. */
#if defined(__x86_64__)
enum { NXS_FLUSHING = 0x8040 };
#elif defined(__aarch64__)
enum { NXS_FLUSHING = 1 << 24 };
#else
enum { NXS_FLUSHING = 0 };
#endif

/* Takes NXS_FLUSHING, 0, or what an earlier call returned. Returns the mode that it replaced, which
 * the caller must put back. */
static inline uint32_t nxs_swap_flushing(uint32_t mode) {
#if defined(__x86_64__)
  uint32_t control;
  __asm__ volatile("stmxcsr %0" : "=m"(control));
  uint32_t changed = (control & ~(uint32_t)NXS_FLUSHING) | mode;
  if (changed != control) __asm__ volatile("ldmxcsr %0" : : "m"(changed) : "memory");
#elif defined(__aarch64__)
  uint64_t control;
  __asm__ volatile("mrs %0, fpcr" : "=r"(control));
  uint64_t changed = (control & ~(uint64_t)NXS_FLUSHING) | mode;
  if (changed != control) __asm__ volatile("msr fpcr, %0" : : "r"(changed) : "memory");
#else
  uint32_t control = mode;
#endif
  return control & NXS_FLUSHING;
}

#endif
