/* Each conversion must give the number that kernels/simd/converts.c gives. */
#include "jit/conversions.h"

#include <math.h>

enum { QUIET_NAN = 0x7FC00000 };

static bool is_signed(nxs_type type) {
  return nxs_types[type].family == NXS_SIGNED;
}

static bool is_half(nxs_type type) {
  return type == NXS_F16 || type == NXS_BF16;
}

/* A truth value's mask, for the lanes that are being worked on. */
static int mask_of(nxs_body *b, nxs_lanes truth) {
  if (truth.has_wide_mask == b->wide) return truth.mask;
  return nxs_unary(b, truth.has_wide_mask ? NXS_V_FROM_64 : NXS_V_SIGNED_TO_64, truth.mask);
}

/* The value `one` where it holds, and 0 elsewhere. */
static int where(nxs_body *b, nxs_lanes truth, int one) {
  return nxs_binary(b, truth.inverted ? NXS_V_AND_NOT : NXS_V_AND, mask_of(b, truth), one);
}

nxs_lanes nxs_truth(nxs_body *b, int mask, bool inverted) {
  nxs_lanes truth = {NXS_NO_VALUE, mask, inverted, b->wide, NXS_NO_VALUE, NXS_NO_VALUE};
  nxs_work_on(b, NXS_U8);
  truth.lanes = where(b, truth, nxs_bits(b, 1));
  return truth;
}

int nxs_select(nxs_body *b, nxs_lanes predicate, int yes, int no, nxs_type type) {
  nxs_work_on(b, NXS_U8);
  if (predicate.mask == NXS_NO_VALUE)
    predicate = nxs_truth(b, nxs_with(b, NXS_V_EQ, predicate.lanes, 0), true);
  nxs_work_on(b, type);
  return nxs_ternary(b, NXS_V_SELECT, mask_of(b, predicate), predicate.inverted ? no : yes,
                     predicate.inverted ? yes : no);
}

nxs_lanes nxs_unpack(nxs_body *b, int packed, nxs_type type) {
  static const nxs_vector_opcode extension[2][2] = {{NXS_V_FROM_U8, NXS_V_FROM_S8},
                                                    {NXS_V_FROM_U16, NXS_V_FROM_S16}};
  if (!nxs_is_narrow(type)) return nxs_plain(packed);
  nxs_lanes x = nxs_plain(nxs_unary(b, extension[nxs_width(type) - 1][is_signed(type)], packed));
  x.packed = packed;
  return x;
}

int nxs_pack(nxs_body *b, nxs_lanes x, nxs_type type) {
  if (!nxs_is_narrow(type)) return x.lanes;
  if (x.packed != NXS_NO_VALUE) return x.packed;
  bool is_byte = nxs_width(type) == 1;
  int low = is_signed(type) ? nxs_with(b, NXS_V_AND, x.lanes, is_byte ? 0xFF : 0xFFFF) : x.lanes;
  return nxs_unary(b, is_byte ? NXS_V_TO_U8 : NXS_V_TO_U16, low);
}

int nxs_wrap(nxs_body *b, int x, nxs_type type) {
  int bits = nxs_types[type].bits;
  if (bits >= 32) return nxs_held(b, x);
  if (!is_signed(type)) return nxs_with(b, NXS_V_AND, x, (1U << bits) - 1);
  return nxs_shifted(b, NXS_V_ASHR_BY, nxs_shifted(b, NXS_V_SHL_BY, x, 32 - bits), 32 - bits);
}

static int unless_nan(nxs_body *b, int x, int otherwise) {
  int is_nan = nxs_binary(b, NXS_V_UNORDERED, x, x);
  return nxs_ternary(b, NXS_V_SELECT, is_nan, nxs_bits(b, QUIET_NAN), otherwise);
}

static nxs_lanes to_half(nxs_body *b, int x, nxs_type to) {
  nxs_work_on(b, NXS_F32);
  if (to == NXS_F16) return nxs_unpack(b, nxs_unary(b, NXS_V_TO_F16, unless_nan(b, x, x)), to);
  /* Adds what rounds to nearest even, once the low half is dropped. */
  int odd = nxs_with(b, NXS_V_AND, nxs_shifted(b, NXS_V_LSHR_BY, x, 16), 1);
  int carried = nxs_binary(b, NXS_V_ADD, nxs_with(b, NXS_V_ADD, x, 0x7FFF), odd);
  int rounded = unless_nan(b, x, nxs_with(b, NXS_V_AND, carried, 0xFFFF0000));
  nxs_lanes half = nxs_plain(nxs_shifted(b, NXS_V_LSHR_BY, rounded, 16));
  half.widened = rounded;
  return half;
}

static int from_half(nxs_body *b, nxs_lanes x, nxs_type from) {
  if (from == NXS_F16) return nxs_unary(b, NXS_V_FROM_F16, nxs_pack(b, x, from));
  return x.widened != NXS_NO_VALUE ? x.widened : nxs_shifted(b, NXS_V_SHL_BY, x.lanes, 16);
}

static int between_integers(nxs_body *b, int x, nxs_type from, nxs_type to) {
  nxs_work_on(b, to);
  if (b->wide == (nxs_width(from) == 8)) return nxs_wrap(b, x, to);
  if (b->wide) return nxs_unary(b, is_signed(from) ? NXS_V_SIGNED_TO_64 : NXS_V_UNSIGNED_TO_64, x);
  return nxs_wrap(b, nxs_unary(b, NXS_V_FROM_64, x), to);
}

/* Each half becomes the low bits of a large power of two, so only their sum is rounded. */
static int long_to_f64(nxs_body *b, int x, nxs_type from) {
  const uint64_t two_to_52 = UINT64_C(0x433) << 52, two_to_84 = UINT64_C(0x453) << 52;
  int high = nxs_with(b, NXS_V_XOR, nxs_shifted(b, NXS_V_LSHR_BY, x, 32),
                      two_to_84 | (uint64_t)is_signed(from) << 31);
  int low = nxs_with(b, NXS_V_OR, nxs_with(b, NXS_V_AND, x, UINT32_MAX), two_to_52);
  int excess = nxs_float(b, 0x1p84 + 0x1p52 + (is_signed(from) ? 0x1p63 : 0));
  return nxs_binary(b, NXS_V_FADD, nxs_binary(b, NXS_V_FSUB, high, excess), low);
}

/* Drops the low `count` bits, and sets the next if any was set. Rounding that again to at least two
 * bits fewer gives what rounding once would. */
static int round_to_odd(nxs_body *b, int x, int count) {
  uint64_t dropped = (UINT64_C(1) << count) - 1;
  int sticky = nxs_with(b, NXS_V_ADD, nxs_with(b, NXS_V_AND, x, dropped), dropped);
  return nxs_with(b, NXS_V_AND, nxs_binary(b, NXS_V_OR, x, sticky), ~dropped);
}

/* An integer that a float of its own width holds exactly, on the way to a narrower one. */
static int shortened(nxs_body *b, int x, nxs_type from) {
  nxs_work_on(b, from);
  int digits = b->wide ? 53 : 24;
  int above = is_signed(from) ? nxs_with(b, NXS_V_ADD, x, UINT64_C(1) << (digits - 1)) : x;
  int fits = nxs_with(b, NXS_V_EQ, nxs_shifted(b, NXS_V_LSHR_BY, above, digits), 0);
  return nxs_ternary(b, NXS_V_SELECT, fits, x, round_to_odd(b, x, nxs_types[from].bits - digits));
}

static int integer_to_float(nxs_body *b, int x, nxs_type from, nxs_type to) {
  nxs_work_on(b, to);
  if (from != NXS_U32 && nxs_width(from) < 8) return nxs_unary(b, NXS_V_SIGNED_TO_FLOAT, x);
  if (from == NXS_U32 && to == NXS_F32) {
    /* Both halves convert exactly, so only their sum is rounded. */
    int high = nxs_unary(b, NXS_V_SIGNED_TO_FLOAT, nxs_shifted(b, NXS_V_LSHR_BY, x, 16));
    int low = nxs_unary(b, NXS_V_SIGNED_TO_FLOAT, nxs_with(b, NXS_V_AND, x, 0xFFFF));
    return nxs_ternary(b, NXS_V_FMA, high, nxs_float(b, 65536), low);
  }
  nxs_work_on(b, NXS_F64);
  if (from == NXS_U32) x = nxs_unary(b, NXS_V_UNSIGNED_TO_64, x);
  if (to == NXS_F64) return long_to_f64(b, x, from);
  return nxs_unary(b, NXS_V_TO_F32, long_to_f64(b, shortened(b, x, from), from));
}

/* An f32 beyond s32 is a multiple of 256, so only an infinity needs care. */
static int f32_to_byte(nxs_body *b, int x, nxs_type to) {
  nxs_work_on(b, NXS_F32);
  uint32_t largest = UINT32_MAX >> (32 - nxs_types[to].bits + is_signed(to));
  int whole = nxs_unary(b, NXS_V_FLOAT_TO_SIGNED, x);
  for (int negative = 0; negative <= is_signed(to); negative++) {
    int is_end = nxs_binary(b, NXS_V_EQ, x, nxs_float(b, negative ? -INFINITY : INFINITY));
    whole = nxs_binary(b, NXS_V_OR, whole,
                       nxs_with(b, NXS_V_AND, is_end, largest + (uint32_t)negative));
  }
  return nxs_wrap(b, whole, to);
}

/* Shifts the digits into place, which truncates and wraps, and leaves nothing of a NaN. */
static int float_to_integer(nxs_body *b, int x, nxs_type from, nxs_type to) {
  if (from == NXS_F32 && nxs_width(to) == 1) return f32_to_byte(b, x, to);
  if (from == NXS_F32 && nxs_width(to) == 8)
    return float_to_integer(b, nxs_unary(b, NXS_V_TO_F64, x), NXS_F64, to);
  nxs_work_on(b, from);
  int places = b->wide ? 52 : 23, whole = nxs_bits(b, (uint64_t)places + (b->wide ? 1023 : 127));
  uint64_t leading = UINT64_C(1) << places;
  int size = nxs_binary(b, NXS_V_AND_NOT, nxs_float(b, -0.0), x);
  int exponent = nxs_shifted(b, NXS_V_LSHR_BY, size, places);
  int digits = nxs_with(b, NXS_V_OR, nxs_with(b, NXS_V_AND, x, leading - 1), leading);
  int up = nxs_binary(b, NXS_V_SHL, digits, nxs_binary(b, NXS_V_SUB, exponent, whole));
  int down = nxs_binary(b, NXS_V_LSHR, digits, nxs_binary(b, NXS_V_SUB, whole, exponent));
  int sign = nxs_binary(b, NXS_V_SGT, nxs_bits(b, 0), x);
  int flipped = nxs_binary(b, NXS_V_XOR, nxs_binary(b, NXS_V_OR, up, down), sign);
  int finite = nxs_binary(b, NXS_V_SUB, flipped, sign);

  int largest = nxs_bits(b, UINT64_MAX >> (64 - nxs_types[to].bits + is_signed(to)));
  int end = nxs_binary(b, is_signed(to) ? NXS_V_XOR : NXS_V_AND_NOT, sign, largest);
  int is_infinite = nxs_binary(b, NXS_V_EQ, size, nxs_float(b, INFINITY));
  return between_integers(b, nxs_ternary(b, NXS_V_SELECT, is_infinite, end, finite), from, to);
}

/* An f32 that rounds to 16 bits as `x` itself would. */
static int before_half(nxs_body *b, nxs_lanes x, nxs_type from) {
  enum { BEYOND_13_DIGITS = 40 };
  int lanes = nxs_is_integer(from) && !nxs_is_narrow(from) ? shortened(b, x.lanes, from) : x.lanes;
  if (nxs_width(from) < 8)
    return from == NXS_F32 ? lanes : integer_to_float(b, lanes, from, NXS_F32);
  if (from != NXS_F64) lanes = long_to_f64(b, lanes, from);
  return nxs_unary(b, NXS_V_TO_F32, round_to_odd(b, lanes, BEYOND_13_DIGITS));
}

nxs_lanes nxs_convert(nxs_body *b, nxs_lanes x, nxs_type from, nxs_type to) {
  if (from == to && !nxs_is_integer(from)) return nxs_plain(nxs_held(b, x.lanes));
  if (is_half(from)) {
    x = nxs_plain(from_half(b, x, from));
    return to == NXS_F32 ? x : nxs_convert(b, x, NXS_F32, to);
  }
  if (is_half(to)) return to_half(b, before_half(b, x, from), to);
  if (x.mask != NXS_NO_VALUE) {
    nxs_work_on(b, to);
    if (!nxs_is_integer(to)) return nxs_plain(where(b, x, nxs_float(b, 1)));
    if (b->wide != (nxs_width(from) == 8)) x.lanes = where(b, x, nxs_bits(b, 1));
    return x;
  }
  if (nxs_is_integer(from))
    return nxs_plain(
        (nxs_is_integer(to) ? between_integers : integer_to_float)(b, x.lanes, from, to));
  if (nxs_is_integer(to)) return nxs_plain(float_to_integer(b, x.lanes, from, to));
  return nxs_plain(nxs_unary(b, to == NXS_F64 ? NXS_V_TO_F64 : NXS_V_TO_F32, x.lanes));
}
