/* C's names for the element types, so that macros can paste them. An input may lie at any address,
 * as a constant in a file does, so kernels must read elements through these. */
#ifndef NXS_ELEMENTS_H
#define NXS_ELEMENTS_H

#include <stdint.h>

#define NXS_UNALIGNED __attribute__((aligned(1)))

typedef int8_t s8;
typedef int16_t s16 NXS_UNALIGNED;
typedef int32_t s32 NXS_UNALIGNED;
typedef int64_t s64 NXS_UNALIGNED;
typedef uint8_t u8;
typedef uint16_t u16 NXS_UNALIGNED;
typedef uint32_t u32 NXS_UNALIGNED;
typedef uint64_t u64 NXS_UNALIGNED;
typedef float f32 NXS_UNALIGNED;
typedef double f64 NXS_UNALIGNED;
typedef float _Complex c64 NXS_UNALIGNED;
typedef double _Complex c128 NXS_UNALIGNED;

#endif
