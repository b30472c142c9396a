/* The formulas are those of kernels/simd/math_complex.h. Where that leaves an element to the C
 * library, the code raises a doubt. */
#include "jit/complex.h"

#include "kernels/floats.h"
#include "kernels/loop/scalar.h"

enum { RE, IM, NONE = NXS_NO_VALUE };

static int stored_count(nxs_type type) {
  return type == NXS_C64 ? 1 : 2;
}

static nxs_pair unknown(nxs_type type) {
  return (nxs_pair){type, {NONE, NONE}, {NONE, NONE}, {NONE, NONE}};
}

static nxs_pair of_parts(nxs_type type, int re, int im) {
  return (nxs_pair){type, {NONE, NONE}, {re, im}, {NONE, NONE}};
}

static nxs_pair of_widened(nxs_body *b, nxs_type type, int re, int im) {
  if (type == NXS_C128) return of_parts(type, re, im);
  re = nxs_unary(b, NXS_V_TO_F32, re);
  return of_parts(type, re, nxs_unary(b, NXS_V_TO_F32, im));
}

static void shuffle(nxs_body *b, nxs_vector_opcode even, nxs_vector_opcode odd, const int *from,
                    int *to) {
  int first = nxs_binary(b, even, from[0], from[1]);
  to[1] = nxs_binary(b, odd, from[0], from[1]);
  to[0] = first;
}

static const int *parts_of(nxs_body *b, nxs_pair *z) {
  if (z->part[RE] != NONE) return z->part;
  b->wide = true;
  if (z->type == NXS_C64) {
    z->part[RE] = nxs_unary(b, NXS_V_FROM_64, z->stored[0]);
    z->part[IM] = nxs_unary(b, NXS_V_FROM_64, nxs_shifted(b, NXS_V_LSHR_BY, z->stored[0], 32));
  } else {
    shuffle(b, NXS_V_EVEN_BLOCKS, NXS_V_ODD_BLOCKS, z->stored, z->part);
    shuffle(b, NXS_V_EVEN_LANES, NXS_V_ODD_LANES, z->part, z->part);
  }
  return z->part;
}

static const int *stored_form(nxs_body *b, nxs_pair *z) {
  if (z->stored[0] != NONE) return z->stored;
  b->wide = true;
  if (z->type == NXS_C64) {
    int upper = nxs_shifted(b, NXS_V_SHL_BY, nxs_unary(b, NXS_V_UNSIGNED_TO_64, z->part[IM]), 32);
    z->stored[0] = nxs_binary(b, NXS_V_OR, upper, nxs_unary(b, NXS_V_UNSIGNED_TO_64, z->part[RE]));
    return z->stored;
  }
  shuffle(b, NXS_V_EVEN_LANES, NXS_V_ODD_LANES, z->part, z->stored);
  /* Each shuffle of blocks rotates the bits of their indices, and a full turn restores them. */
  for (int bytes = b->vector_bytes; bytes > 16; bytes /= 2)
    shuffle(b, NXS_V_EVEN_BLOCKS, NXS_V_ODD_BLOCKS, z->stored, z->stored);
  return z->stored;
}

/* Leaves the body working on f64s. */
static const int *widened_parts(nxs_body *b, nxs_pair *z) {
  const int *part = parts_of(b, z);
  b->wide = true;
  for (int i = RE; i <= IM && z->widened[i] == NONE; i++)
    z->widened[i] = z->type == NXS_C64 ? nxs_unary(b, NXS_V_TO_F64, part[i]) : part[i];
  return z->widened;
}

nxs_pair nxs_read_pair(nxs_body *b, nxs_vector_op move, nxs_type type) {
  nxs_pair z = unknown(type);
  for (move.half = 0; move.half < stored_count(type); move.half++)
    (type == NXS_C128 && move.uniform ? z.part : z.stored)[move.half] = nxs_body_add(b, move);
  return z;
}

void nxs_write_pair(nxs_body *b, nxs_vector_op move, nxs_pair *z) {
  for (move.half = 0; move.half < stored_count(z->type); move.half++) {
    move.argument[0] = stored_form(b, z)[move.half];
    nxs_body_add(b, move);
  }
}

static nxs_pair of_real(nxs_body *b, nxs_type type, int re) {
  nxs_work_on(b, nxs_real_type(type));
  return of_parts(type, re, nxs_bits(b, 0));
}

static int converted_part(nxs_body *b, nxs_pair *z, int which, nxs_type to) {
  return nxs_convert(b, nxs_plain(parts_of(b, z)[which]), nxs_real_type(z->type), nxs_real_type(to))
      .lanes;
}

nxs_pair nxs_pair_from_real(nxs_body *b, nxs_lanes x, nxs_type from, nxs_type to) {
  return of_real(b, to, nxs_convert(b, x, from, nxs_real_type(to)).lanes);
}

nxs_lanes nxs_real_from_pair(nxs_body *b, nxs_pair *z, nxs_type to) {
  return nxs_convert(b, nxs_plain(parts_of(b, z)[RE]), nxs_real_type(z->type), to);
}

static bool have_parts(const nxs_pair *x, const nxs_pair *y) {
  return x->part[RE] != NONE && y->part[RE] != NONE;
}

nxs_pair nxs_select_pair(nxs_body *b, nxs_lanes predicate, nxs_pair *yes, nxs_pair *no) {
  nxs_pair z = unknown(yes->type);
  if (z.type == NXS_C64 && !have_parts(yes, no)) {
    int chosen = *stored_form(b, yes);
    z.stored[0] = nxs_select(b, predicate, chosen, *stored_form(b, no), NXS_U64);
    return z;
  }
  for (int i = RE; i <= IM; i++) {
    int chosen = parts_of(b, yes)[i];
    z.part[i] = nxs_select(b, predicate, chosen, parts_of(b, no)[i], nxs_real_type(z.type));
  }
  return z;
}

static int negated(nxs_body *b, int x) {
  return nxs_binary(b, NXS_V_XOR, x, nxs_float(b, -0.0));
}

/* These treat both parts alike, and so work on either form. */
static nxs_pair linear(nxs_body *b, nxs_function function, nxs_pair *x, nxs_pair *y) {
  nxs_pair z = unknown(x->type);
  bool by_parts = have_parts(x, y);
  const int *first = by_parts ? x->part : stored_form(b, x);
  const int *second = by_parts ? y->part : stored_form(b, y);
  nxs_work_on(b, nxs_real_type(z.type));
  for (int i = 0; i < (by_parts ? 2 : stored_count(z.type)); i++)
    (by_parts ? z.part : z.stored)[i] =
        function == NXS_NEGATE
            ? negated(b, first[i])
            : nxs_binary(b, function == NXS_ADD ? NXS_V_FADD : NXS_V_FSUB, first[i], second[i]);
  return z;
}

static int magnitude(nxs_body *b, int x) {
  return nxs_binary(b, NXS_V_AND_NOT, nxs_float(b, -0.0), x);
}

/* The mask of a result's NaNs, and of the parts of `count` operands that are too far from 1. */
static void doubt(nxs_body *b, int result, int count, nxs_pair *const *operands) {
  int mask = nxs_binary(b, NXS_V_UNORDERED, result, result);
  for (int i = 0; i < 2 * count; i++) {
    int size = magnitude(b, operands[i / 2]->widened[i % 2]);
    mask = nxs_binary(b, NXS_V_OR, mask, nxs_binary(b, NXS_V_FLT, nxs_float(b, 0x1p250), size));
    if (operands[i / 2]->type == NXS_C64) continue;
    int is_tiny = nxs_binary(b, NXS_V_FLT, size, nxs_float(b, 0x1p-250));
    is_tiny = nxs_binary(b, NXS_V_AND, is_tiny, nxs_with(b, NXS_V_FNE, size, 0));
    mask = nxs_binary(b, NXS_V_OR, mask, is_tiny);
  }
  nxs_doubt(b, mask);
}

/* The products of widened f32s are exact, so fusing one with the sum changes nothing. */
static int sum_of_products(nxs_body *b, nxs_type type, bool subtracts, const int factors[4]) {
  int second = nxs_binary(b, NXS_V_FMUL, factors[2], factors[3]);
  if (type == NXS_C64)
    return nxs_ternary(b, subtracts ? NXS_V_FMS : NXS_V_FMA, factors[0], factors[1], second);
  int first = nxs_binary(b, NXS_V_FMUL, factors[0], factors[1]);
  return nxs_binary(b, subtracts ? NXS_V_FSUB : NXS_V_FADD, first, second);
}

static nxs_pair product(nxs_body *b, nxs_pair *first, nxs_pair *second) {
  const int *x = widened_parts(b, first), *y = widened_parts(b, second);
  int re = sum_of_products(b, first->type, true, (int[]){x[RE], y[RE], x[IM], y[IM]});
  int im = sum_of_products(b, first->type, false, (int[]){x[RE], y[IM], x[IM], y[RE]});
  doubt(b, re, 0, NULL);
  return of_widened(b, first->type, re, im);
}

static int chosen_over(nxs_body *b, int mask, int yes, int no, int divisor) {
  return nxs_binary(b, NXS_V_FDIV, nxs_ternary(b, NXS_V_SELECT, mask, yes, no), divisor);
}

static nxs_pair quotient(nxs_body *b, nxs_pair *first, nxs_pair *second) {
  const int *x = widened_parts(b, first), *y = widened_parts(b, second);
  int run = magnitude(b, y[RE]), steep = nxs_binary(b, NXS_V_FLT, run, magnitude(b, y[IM]));
  int low = nxs_ternary(b, NXS_V_SELECT, steep, y[RE], y[IM]);
  int high = nxs_ternary(b, NXS_V_SELECT, steep, y[IM], y[RE]);
  int ratio = nxs_binary(b, NXS_V_FDIV, low, high);
  int below = nxs_binary(b, NXS_V_FADD, nxs_binary(b, NXS_V_FMUL, low, ratio), high);
  int scaled_re = nxs_binary(b, NXS_V_FMUL, x[RE], ratio);
  int scaled_im = nxs_binary(b, NXS_V_FMUL, x[IM], ratio);
  int if_steep = nxs_binary(b, NXS_V_FADD, scaled_re, x[IM]);
  int re = chosen_over(b, steep, if_steep, nxs_binary(b, NXS_V_FADD, scaled_im, x[RE]), below);
  if_steep = nxs_binary(b, NXS_V_FSUB, scaled_im, x[RE]);
  int im = chosen_over(b, steep, if_steep, nxs_binary(b, NXS_V_FSUB, x[IM], scaled_re), below);
  doubt(b, re, 2, (nxs_pair *[]){first, second});
  return of_widened(b, first->type, re, im);
}

/* An infinite c64 gives infinity by itself. */
static nxs_pair modulus(nxs_body *b, nxs_pair *z) {
  const int *x = widened_parts(b, z);
  int square = nxs_ternary(b, NXS_V_FMA, x[RE], x[RE], nxs_binary(b, NXS_V_FMUL, x[IM], x[IM]));
  doubt(b, square, z->type == NXS_C128, &z);
  int size = nxs_unary(b, NXS_V_SQRT, square);
  return of_real(b, z->type, z->type == NXS_C64 ? nxs_unary(b, NXS_V_TO_F32, size) : size);
}

/* A call passes one vector for each operand, which c128s do not fit. */
static nxs_pair called(nxs_body *b, const nxs_isa *isa, nxs_function function, nxs_pair *x,
                       nxs_pair *y) {
  nxs_pair z = unknown(x->type);
  int first = *stored_form(b, x);
  int second = nxs_functions[function].arity > 1 ? *stored_form(b, y) : NONE;
  nxs_callee callee = {nxs_array_function(isa, function, z.type, false), z.type};
  if (z.type == NXS_C64) z.stored[0] = nxs_called(b, callee, first, second);
  b->unsupported |= z.stored[0] == NONE;
  return z;
}

nxs_pair nxs_apply_to_pairs(nxs_body *b, const nxs_isa *isa, nxs_function function, nxs_pair *x,
                            nxs_pair *y, nxs_type to) {
  switch (function) {
  case NXS_ADD:
  case NXS_SUBTRACT:
  case NXS_NEGATE: return linear(b, function, x, y);
  case NXS_MULTIPLY: return product(b, x, y);
  case NXS_DIVIDE: return quotient(b, x, y);
  case NXS_ABS: return modulus(b, x);
  case NXS_IMAG: return of_real(b, to, converted_part(b, x, IM, to));
  case NXS_CONVERT:
  case NXS_CONJUGATE: {
    int re = converted_part(b, x, RE, to), im = converted_part(b, x, IM, to);
    nxs_work_on(b, nxs_real_type(to));
    return of_parts(to, re, function == NXS_CONJUGATE ? negated(b, im) : im);
  }
  default: return called(b, isa, function, x, y);
  }
}
