/* C's names for the element types, so that macros can paste them. */
#ifndef NXS_ELEMENTS_H
#define NXS_ELEMENTS_H

#include <stdint.h>

typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
typedef double f64;
typedef float _Complex c64;
typedef double _Complex c128;

#endif
