/* The ops of fused loops. Each ends in a call to the next that the compiler turns into a jump,
 * so the block stays in registers. Chains are short, so a build that keeps the calls is only
 * slower. */
#include "kernels/elements.h"
#include "kernels/isa.h"
#include "kernels/simd/math_f32.h"
#include "kernels/simd/math_f64.h"
#include "kernels/simd/vector.h"

enum { BLOCK_BYTES = 8 * NXS_VECTOR_BYTES };

#define PARAMETERS                                                                                 \
  const nxs_interpreter_op *op NXS_UNUSED, const nxs_interpreter_operand *operands NXS_UNUSED,     \
      size_t at NXS_UNUSED, size_t lanes NXS_UNUSED, vu32 r0 NXS_UNUSED, vu32 r1 NXS_UNUSED,       \
      vu32 r2 NXS_UNUSED, vu32 r3 NXS_UNUSED, vu32 r4 NXS_UNUSED, vu32 r5 NXS_UNUSED,              \
      vu32 r6 NXS_UNUSED, vu32 r7 NXS_UNUSED

typedef void op_fn(PARAMETERS);

#define NEXT() ((op_fn *)op[1].run)(op + 1, operands, at, lanes, r0, r1, r2, r3, r4, r5, r6, r7)
#define OPERAND(n) (operands[op->operand[n]].data + at * operands[op->operand[n]].step)
#define VECTOR(address, i) ((address) + (i) * sizeof(vu32))
#define EACH(X, ...)                                                                               \
  X(0, __VA_ARGS__)                                                                                \
  X(1, __VA_ARGS__)                                                                                \
  X(2, __VA_ARGS__)                                                                                \
  X(3, __VA_ARGS__) X(4, __VA_ARGS__) X(5, __VA_ARGS__) X(6, __VA_ARGS__) X(7, __VA_ARGS__)

#define LOAD(i, from) r##i = load_u32(VECTOR(from, i));
#define STORE(i, to) store_u32(VECTOR(to, i), r##i);
#define STORE_NON_TEMPORAL(i, to) store_non_temporal(VECTOR(to, i), r##i);

static void load(PARAMETERS) {
  const char *from = OPERAND(0);
  EACH(LOAD, from)
  NEXT();
}

static void store(PARAMETERS) {
  char *to = OPERAND(0);
  if (operands[op->operand[0]].non_temporal) {
    EACH(STORE_NON_TEMPORAL, to)
  } else {
    EACH(STORE, to)
  }
  NEXT();
}

static void array(PARAMETERS) {
  char *result = OPERAND(0);
  leave_vector_code();
  op->array(result, OPERAND(1), OPERAND(2), OPERAND(3), lanes, op->type);
  EACH(LOAD, result)
  NEXT();
}

static void stop(PARAMETERS) {}

static void fetch_ahead(nxs_prefetch *ahead) {
  for (int i = 0; i < ahead->count; i++) {
    if (ahead->next[i] >= ahead->end[i]) continue;
    for (size_t line = 0; line < BLOCK_BYTES; line += NXS_ALIGNMENT)
      nxs_fetch(ahead->next[i] + line);
    ahead->next[i] += BLOCK_BYTES;
  }
}

static void run(const nxs_interpreter_op *chain, const nxs_interpreter_operand *operands,
                size_t count, size_t lanes, nxs_prefetch *ahead) {
  const vu32 zero = {0};
  for (size_t at = 0; at < count; at += lanes) {
    if (ahead) fetch_ahead(ahead);
    ((op_fn *)chain->run)(chain, operands, at, count - at < lanes ? count - at : lanes, zero, zero,
                          zero, zero, zero, zero, zero, zero);
  }
  leave_vector_code();
}

/* In the expressions below, `a` is a vector of the accumulator, and `b` and `c` come from
 * operands. */
#define APPLY1(i, T, expression)                                                                   \
  {                                                                                                \
    v##T a = (v##T)r##i;                                                                           \
    r##i = (vu32)(expression);                                                                     \
  }
#define APPLY2(i, T, expression)                                                                   \
  {                                                                                                \
    v##T b = load_##T(VECTOR(second, i));                                                          \
    APPLY1(i, T, expression)                                                                       \
  }
#define APPLY3(i, T, expression)                                                                   \
  {                                                                                                \
    v##T c = load_##T(VECTOR(third, i));                                                           \
    APPLY2(i, T, expression)                                                                       \
  }

#define SINGLE(name, T, arity, expression)                                                         \
  static void name##_##T##_single(void *out, const void *first, const void *second,                \
                                  const void *third, size_t count NXS_UNUSED,                      \
                                  nxs_type type NXS_UNUSED) {                                      \
    v##T a = splat_##T(*(const T *)first),                                                         \
         b NXS_UNUSED = splat_##T(*(const T *)((arity) > 1 ? second : first)),                     \
         c NXS_UNUSED = splat_##T(*(const T *)((arity) > 2 ? third : first));                      \
    *(T *)out = ((v##T)(expression))[0];                                                           \
  }

#define UNARY(name, T, expression)                                                                 \
  SINGLE(name, T, 1, expression)                                                                   \
  static void name##_##T##_op(PARAMETERS) {                                                        \
    EACH(APPLY1, T, expression)                                                                    \
    NEXT();                                                                                        \
  }
#define BINARY_OP(name, T, expression)                                                             \
  static void name##_##T##_op(PARAMETERS) {                                                        \
    const char *second = OPERAND(0);                                                               \
    EACH(APPLY2, T, expression)                                                                    \
    NEXT();                                                                                        \
  }
#define TERNARY_OP(name, T, expression)                                                            \
  static void name##_##T##_op(PARAMETERS) {                                                        \
    const char *second = OPERAND(0), *third = OPERAND(1);                                          \
    EACH(APPLY3, T, expression)                                                                    \
    NEXT();                                                                                        \
  }
#define BINARY(name, T, expression) SINGLE(name, T, 2, expression) BINARY_OP(name, T, expression)
#define TERNARY(name, T, expression) SINGLE(name, T, 3, expression) TERNARY_OP(name, T, expression)

#define ARITHMETIC(T)                                                                              \
  BINARY(add, T, a + b)                                                                            \
  BINARY(subtract, T, a - b)                                                                       \
  BINARY_OP(subtract_from, T, b - a)                                                               \
  BINARY(multiply, T, (a) * (b))                                                                   \
  BINARY(equal, T, -(a == b))                                                                      \
  BINARY(not_equal, T, -(a != b))                                                                  \
  UNARY(negate, T, -a)

#define ORDER(T)                                                                                   \
  BINARY(less, T, -(a < b))                                                                        \
  BINARY(less_equal, T, -(a <= b))                                                                 \
  BINARY(greater, T, -(a > b))                                                                     \
  BINARY(greater_equal, T, -(a >= b))

/* `big` is the power of two from which on every number is whole. Adding and subtracting it rounds.
 */
#define FLOAT_OPS(T, U, sign_bit, big)                                                             \
  NXS_INLINE v##T magnitude_##T(v##T a) {                                                          \
    return (v##T)((v##U)a & ~(sign_bit));                                                          \
  }                                                                                                \
  NXS_INLINE v##T with_sign_of_##T(v##T sign, v##T value) {                                        \
    return (v##T)((v##U)value | ((v##U)sign & (sign_bit)));                                        \
  }                                                                                                \
  NXS_INLINE v##T floor_##T(v##T a) {                                                              \
    v##T size = magnitude_##T(a);                                                                  \
    v##T nearest = with_sign_of_##T(a, select_##T(size < (big), size + (big) - (big), size));      \
    return select_##T(nearest > a, nearest - 1, nearest);                                          \
  }                                                                                                \
  NXS_INLINE v##T round_##T(v##T a) {                                                              \
    v##T size = magnitude_##T(a), whole = floor_##T(size);                                         \
    return with_sign_of_##T(a, select_##T(size - whole >= 0.5F, whole + 1, whole));                \
  }                                                                                                \
  ARITHMETIC(T)                                                                                    \
  ORDER(T)                                                                                         \
  BINARY(divide, T, a / b)                                                                         \
  BINARY_OP(divide_into, T, b / a)                                                                 \
  BINARY(max, T, select_##T(a != a, a, larger_##T(a, b)))                                          \
  BINARY(min, T, select_##T(a != a, a, smaller_##T(a, b)))                                         \
  UNARY(abs, T, magnitude_##T(a))                                                                  \
  UNARY(sign, T, select_##T((a < 0) | (a > 0), with_sign_of_##T(a, splat_##T(1)), a))              \
  UNARY(floor, T, floor_##T(a))                                                                    \
  UNARY(ceil, T, -floor_##T(-a))                                                                   \
  UNARY(round, T, round_##T(a))                                                                    \
  UNARY(sqrt, T, sqrt_##T(a))                                                                      \
  UNARY(rsqrt, T, 1 / sqrt_##T(a))                                                                 \
  SINGLE(log, T, 1, log_##T(a))

/* Of the low halves of each lane. */
NXS_INLINE vu64 long_product(vu64 a, vu64 b) {
#if NXS_VECTOR_BYTES == 64
  return (vu64)_mm512_mul_epu32((__m512i)a, (__m512i)b);
#elif NXS_VECTOR_BYTES == 32
  return (vu64)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#else
  return (a & UINT32_MAX) * (b & UINT32_MAX);
#endif
}

NXS_INLINE vu32 high_u32(vu32 a, vu32 b) {
  vu64 odd = long_product((vu64)a >> 32, (vu64)b >> 32);
  return (vu32)(long_product((vu64)a, (vu64)b) >> 32 | (odd & ~(uint64_t)UINT32_MAX));
}

NXS_INLINE vu64 high_u64(vu64 a, vu64 b) {
  vu64 first = long_product(a >> 32, b) + (long_product(a, b) >> 32);
  vu64 second = long_product(a, b >> 32) + (first & UINT32_MAX);
  return long_product(a >> 32, b >> 32) + (first >> 32) + (second >> 32);
}

/* Sums neighbouring fields of 1, 2, 4 and more bits. */
#define BIT_COUNTS(U, bits)                                                                        \
  NXS_INLINE v##U ones_##U(v##U a) {                                                               \
    const U all = ~(U)0;                                                                           \
    a -= a >> 1 & all / 3;                                                                         \
    a = (a & all / 5) + (a >> 2 & all / 5);                                                        \
    a = (a + (a >> 4)) & all / 17;                                                                 \
    for (int shift = 8; shift < (bits); shift *= 2)                                                \
      a += a >> shift;                                                                             \
    return a & 127;                                                                                \
  }                                                                                                \
  NXS_INLINE v##U leading_zeros_##U(v##U a) {                                                      \
    for (int shift = 1; shift < (bits); shift *= 2)                                                \
      a |= a >> shift;                                                                             \
    return ones_##U(~a);                                                                           \
  }

BIT_COUNTS(u32, 32)
BIT_COUNTS(u64, 64)

/* Signed types borrow the unsigned ops wherever the bits agree, so nothing overflows. A shift by
 * the width or more, or by a negative amount, shifts every bit out. */
#define INTEGER_OPS(S, U, bits)                                                                    \
  ARITHMETIC(U)                                                                                    \
  ORDER(S)                                                                                         \
  ORDER(U)                                                                                         \
  BINARY(max, S, select_##S(a > b, a, b))                                                          \
  BINARY(max, U, select_##U(a > b, a, b))                                                          \
  BINARY(min, S, select_##S(a < b, a, b))                                                          \
  BINARY(min, U, select_##U(a < b, a, b))                                                          \
  BINARY(left_shift, U, (a << (b & ((bits)-1))) & (v##U)(b < (bits)))                              \
  BINARY(right_shift, U, (a >> (b & ((bits)-1))) & (v##U)(b < (bits)))                             \
  BINARY(right_shift, S, a >> select_##S((v##U)b < (bits), b, splat_##S((bits)-1)))                \
  UNARY(abs, S, select_##U(a < 0, -(v##U)a, (v##U)a))                                              \
  UNARY(sign, S, (a < 0) - (a > 0))                                                                \
  UNARY(sign, U, -(a != 0))                                                                        \
  BINARY(multiply_high, U, high_##U(a, b))                                                         \
  UNARY(ones, U, ones_##U(a))                                                                      \
  UNARY(leading_zeros, U, leading_zeros_##U(a))                                                    \
  BINARY(and, U, (a) & (b))                                                                        \
  BINARY(or, U, a | b)                                                                             \
  BINARY(xor, U, a ^ b)                                                                            \
  TERNARY(select, U, select_##U(a == 0, c, b))

FLOAT_OPS(f32, u32, UINT32_C(1) << 31, 0x1p23F)
FLOAT_OPS(f64, u64, UINT64_C(1) << 63, 0x1p52)
INTEGER_OPS(s32, u32, 32)
INTEGER_OPS(s64, u64, 64)
#define SHARED_WITH_JIT(constant, name) UNARY(name, f32, name##_f32(a))
NXS_VECTOR_FUNCTIONS(SHARED_WITH_JIT)
#define OF_F64(constant, name) UNARY(name, f64, name##_f64(a))
NXS_F64_VECTOR_FUNCTIONS(OF_F64)
UNARY(to_f32, s32, __builtin_convertvector(a, vf32))
UNARY(to_f32, u32, __builtin_convertvector(a, vf32))

/* Passing the block on costs about as much as adding to it, so the commonest steps also come in
 * pairs. Each still rounds twice. */
#define PAIRS(X)                                                                                   \
  X(add_f32_op, add_f32_op, a + b + c)                                                             \
  X(add_f32_op, multiply_f32_op, (a + b) * c)                                                      \
  X(multiply_f32_op, add_f32_op, (a) * (b) + c)                                                    \
  X(multiply_f32_op, multiply_f32_op, (a) * (b) * (c))                                             \
  X(load, add_f32_op, ((void)a, b + c))                                                            \
  X(load, subtract_f32_op, ((void)a, b - c))                                                       \
  X(load, multiply_f32_op, ((void)a, (b) * (c)))                                                   \
  X(load, divide_f32_op, ((void)a, b / c))

#define DEFINE_PAIR(first, second, expression) TERNARY_OP(first##_then_##second, f32, expression)
#define LIST_PAIR(first, second, expression)                                                       \
  {(nxs_interpreter_fn *)(first), (nxs_interpreter_fn *)(second),                                  \
   (nxs_interpreter_fn *)first##_then_##second##_f32_op},
PAIRS(DEFINE_PAIR)
static const nxs_interpreter_pair pairs[] = {PAIRS(LIST_PAIR){NULL, NULL, NULL}};

#define OP(name, T) (nxs_interpreter_fn *)name##_##T##_op
#define FLOATS(name) [NXS_F32] = OP(name, f32), [NXS_F64] = OP(name, f64)
#define SIGNED(name) [NXS_S32] = OP(name, s32), [NXS_S64] = OP(name, s64)
#define UNSIGNED(name) [NXS_U32] = OP(name, u32), [NXS_U64] = OP(name, u64)
#define SIGNLESS(name) [NXS_S32] = OP(name, u32), [NXS_S64] = OP(name, u64), UNSIGNED(name)
#define RING(name) FLOATS(name), SIGNLESS(name)
#define ORDERED(name) FLOATS(name), SIGNED(name), UNSIGNED(name)
#define PAIRWISE(name) [NXS_C64] = OP(name, f32), [NXS_C128] = OP(name, f64)

#define LIST_F32(constant, name) [NXS_##constant][NXS_F32] = OP(name, f32),
#define LIST_F64(constant, name) [NXS_##constant][NXS_F64] = OP(name, f64),

#define COMMUTATIVE                                                                                \
  [NXS_ADD] = {RING(add), PAIRWISE(add)}, [NXS_MULTIPLY] = {RING(multiply)},                       \
  [NXS_EQUAL] = {RING(equal)}, [NXS_NOT_EQUAL] = {RING(not_equal)},                                \
  [NXS_BITWISE_AND] = {SIGNLESS(and)}, [NXS_BITWISE_OR] = {SIGNLESS(or)},                          \
  [NXS_BITWISE_XOR] = {SIGNLESS(xor)}, [NXS_MULTIPLY_HIGH] = {UNSIGNED(multiply_high)}

/* Maxima and minima are not flipped: which zero wins a tie must not depend on what was fused. The
 * conversions are to f32. */
#define FUNCTIONS                                                                                  \
  COMMUTATIVE,                                                                                     \
      [NXS_MAX] = {ORDERED(max)}, [NXS_MIN] = {ORDERED(min)},                                      \
      [NXS_SUBTRACT] = {RING(subtract), PAIRWISE(subtract)}, [NXS_DIVIDE] = {FLOATS(divide)},      \
      [NXS_LESS] = {ORDERED(less)}, [NXS_LESS_EQUAL] = {ORDERED(less_equal)},                      \
      [NXS_GREATER] = {ORDERED(greater)}, [NXS_GREATER_EQUAL] = {ORDERED(greater_equal)},          \
      [NXS_POPULATION_COUNT] = {SIGNLESS(ones)},                                                   \
      [NXS_COUNT_LEADING_ZEROS] = {SIGNLESS(leading_zeros)},                                       \
      [NXS_LEFT_SHIFT] = {SIGNLESS(left_shift)},                                                   \
      [NXS_RIGHT_SHIFT] = {SIGNED(right_shift), UNSIGNED(right_shift)},                            \
      [NXS_SELECT] = {UNSIGNED(select)}, [NXS_NEGATE] = {RING(negate), PAIRWISE(negate)},          \
      [NXS_ABS] = {FLOATS(abs), SIGNED(abs)}, [NXS_SIGN] = {ORDERED(sign)},                        \
      [NXS_FLOOR] = {FLOATS(floor)}, [NXS_CEIL] = {FLOATS(ceil)}, [NXS_ROUND] = {FLOATS(round)},   \
      [NXS_SQRT] = {FLOATS(sqrt)}, [NXS_RSQRT] = {FLOATS(rsqrt)},                                  \
      NXS_VECTOR_FUNCTIONS(LIST_F32) NXS_F64_VECTOR_FUNCTIONS(LIST_F64)[NXS_CONVERT] = {           \
          [NXS_S32] = OP(to_f32, s32), [NXS_U32] = OP(to_f32, u32)}

const nxs_interpreter_kernels NXS_FOR_ISA(nxs_interpreter) = {
    .block_bytes = BLOCK_BYTES,
    .run = run,
    .pairs = pairs,
    .load = (nxs_interpreter_fn *)load,
    .store = (nxs_interpreter_fn *)store,
    .stop = (nxs_interpreter_fn *)stop,
    .array = (nxs_interpreter_fn *)array,
    .apply = {FUNCTIONS},
    .flipped =
        {
            COMMUTATIVE,
            [NXS_SUBTRACT] = {RING(subtract_from), PAIRWISE(subtract_from)},
            [NXS_DIVIDE] = {FLOATS(divide_into)},
            [NXS_LESS] = {ORDERED(greater)},
            [NXS_LESS_EQUAL] = {ORDERED(greater_equal)},
            [NXS_GREATER] = {ORDERED(less)},
            [NXS_GREATER_EQUAL] = {ORDERED(less_equal)},
        },
#undef OP
#define OP(name, T) name##_##T##_single
    .single = {FUNCTIONS, [NXS_LOG] = {FLOATS(log)}},
};
