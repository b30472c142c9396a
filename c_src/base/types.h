/* Element types.
 *
 * Arithmetic exists only for the first eight, the compute types. A narrow type is only moved and
 * converted; in a register it takes a 32-bit lane, sign-extended if it is a signed integer. Types
 * of under eight bits take a byte each in memory. */
#ifndef NXS_TYPES_H
#define NXS_TYPES_H

#include <stdbool.h>

typedef enum { NXS_FLOAT, NXS_SIGNED, NXS_UNSIGNED, NXS_COMPLEX } nxs_family;

/* Constant, name, family, bits. */
#define NXS_TYPES(X)                                                                               \
  X(F32, f32, FLOAT, 32)                                                                           \
  X(F64, f64, FLOAT, 64)                                                                           \
  X(S32, s32, SIGNED, 32)                                                                          \
  X(S64, s64, SIGNED, 64)                                                                          \
  X(U32, u32, UNSIGNED, 32)                                                                        \
  X(U64, u64, UNSIGNED, 64)                                                                        \
  X(C64, c64, COMPLEX, 64)                                                                         \
  X(C128, c128, COMPLEX, 128)                                                                      \
  X(S2, s2, SIGNED, 2)                                                                             \
  X(S4, s4, SIGNED, 4)                                                                             \
  X(S8, s8, SIGNED, 8)                                                                             \
  X(S16, s16, SIGNED, 16)                                                                          \
  X(U2, u2, UNSIGNED, 2)                                                                           \
  X(U4, u4, UNSIGNED, 4)                                                                           \
  X(U8, u8, UNSIGNED, 8)                                                                           \
  X(U16, u16, UNSIGNED, 16)                                                                        \
  X(F8, f8, FLOAT, 8)                                                                              \
  X(F8_E4M3FN, f8_e4m3fn, FLOAT, 8)                                                                \
  X(F16, f16, FLOAT, 16)                                                                           \
  X(BF16, bf16, FLOAT, 16)

#define NXS_TYPE_CONSTANT(constant, name, family, bits) NXS_##constant,
typedef enum { NXS_TYPES(NXS_TYPE_CONSTANT) NXS_TYPE_COUNT } nxs_type;

enum { NXS_COMPUTE_TYPES = NXS_C128 + 1 };

typedef struct {
  const char *name;
  nxs_family family;
  int bits;
} nxs_type_info;

extern const nxs_type_info nxs_types[NXS_TYPE_COUNT];

static inline bool nxs_is_narrow(nxs_type type) {
  return (int)type >= NXS_COMPUTE_TYPES;
}

static inline bool nxs_is_integer(nxs_type type) {
  return nxs_types[type].family == NXS_SIGNED || nxs_types[type].family == NXS_UNSIGNED;
}

/* The bytes of one element in memory. */
static inline int nxs_width(nxs_type type) {
  return (nxs_types[type].bits + 7) / 8;
}

/* The compute type whose lanes hold `type` in a register. */
static inline nxs_type nxs_lane_type(nxs_type type) {
  if (!nxs_is_narrow(type)) return type;
  return nxs_types[type].family == NXS_SIGNED ? NXS_S32 : NXS_U32;
}

#endif
