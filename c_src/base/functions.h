/* The elementwise functions. */
#ifndef NXS_FUNCTIONS_H
#define NXS_FUNCTIONS_H

typedef enum {
  /* Operands and result share one type. */
  NXS_UNIFORM,
  /* Operands share one type, and the result is a u8 0 or 1. */
  NXS_COMPARISON,
  /* Has a typing rule of its own. */
  NXS_SPECIAL,
} nxs_signature;

/* Constant, name, arity, signature, and work per element, where an addition counts 1. */
#define NXS_FUNCTIONS(X)                                                                           \
  X(ADD, add, 2, UNIFORM, 1)                                                                       \
  X(MULTIPLY, multiply, 2, UNIFORM, 1)                                                             \
  X(MAX, max, 2, UNIFORM, 1)                                                                       \
  X(MIN, min, 2, UNIFORM, 1)                                                                       \
  X(BITWISE_AND, bitwise_and, 2, UNIFORM, 1)                                                       \
  X(BITWISE_OR, bitwise_or, 2, UNIFORM, 1)                                                         \
  X(BITWISE_XOR, bitwise_xor, 2, UNIFORM, 1)                                                       \
  X(COPY, copy, 1, UNIFORM, 0)                                                                     \
  X(CONVERT, convert, 1, SPECIAL, 8)                                                               \
  X(BITCAST, bitcast, 1, SPECIAL, 0)                                                               \
  X(SELECT, select, 3, SPECIAL, 2)                                                                 \
  X(SUBTRACT, subtract, 2, UNIFORM, 1)                                                             \
  X(DIVIDE, divide, 2, UNIFORM, 3)                                                                 \
  X(QUOTIENT, quotient, 2, UNIFORM, 30)                                                            \
  X(REMAINDER, remainder, 2, UNIFORM, 30)                                                          \
  X(MULTIPLY_HIGH, multiply_high, 2, UNIFORM, 3)                                                   \
  X(POW, pow, 2, UNIFORM, 50)                                                                      \
  X(ATAN2, atan2, 2, UNIFORM, 50)                                                                  \
  X(LEFT_SHIFT, left_shift, 2, UNIFORM, 2)                                                         \
  X(RIGHT_SHIFT, right_shift, 2, UNIFORM, 2)                                                       \
  X(EQUAL, equal, 2, COMPARISON, 1)                                                                \
  X(NOT_EQUAL, not_equal, 2, COMPARISON, 1)                                                        \
  X(LESS, less, 2, COMPARISON, 1)                                                                  \
  X(LESS_EQUAL, less_equal, 2, COMPARISON, 1)                                                      \
  X(GREATER, greater, 2, COMPARISON, 1)                                                            \
  X(GREATER_EQUAL, greater_equal, 2, COMPARISON, 1)                                                \
  X(NEGATE, negate, 1, UNIFORM, 1)                                                                 \
  X(ABS, abs, 1, UNIFORM, 1)                                                                       \
  X(SIGN, sign, 1, UNIFORM, 2)                                                                     \
  X(FLOOR, floor, 1, UNIFORM, 3)                                                                   \
  X(CEIL, ceil, 1, UNIFORM, 3)                                                                     \
  X(ROUND, round, 1, UNIFORM, 3)                                                                   \
  X(SQRT, sqrt, 1, UNIFORM, 3)                                                                     \
  X(RSQRT, rsqrt, 1, UNIFORM, 5)                                                                   \
  X(EXP, exp, 1, UNIFORM, 6)                                                                       \
  X(LOG, log, 1, UNIFORM, 20)                                                                      \
  X(TANH, tanh, 1, UNIFORM, 8)                                                                     \
  X(ERF, erf, 1, UNIFORM, 10)                                                                      \
  X(SIGMOID, sigmoid, 1, UNIFORM, 8)                                                               \
  X(EXPM1, expm1, 1, UNIFORM, 30)                                                                  \
  X(LOG1P, log1p, 1, UNIFORM, 30)                                                                  \
  X(CBRT, cbrt, 1, UNIFORM, 30)                                                                    \
  X(SIN, sin, 1, UNIFORM, 30)                                                                      \
  X(COS, cos, 1, UNIFORM, 30)                                                                      \
  X(TAN, tan, 1, UNIFORM, 30)                                                                      \
  X(ASIN, asin, 1, UNIFORM, 30)                                                                    \
  X(ACOS, acos, 1, UNIFORM, 30)                                                                    \
  X(ATAN, atan, 1, UNIFORM, 30)                                                                    \
  X(SINH, sinh, 1, UNIFORM, 30)                                                                    \
  X(COSH, cosh, 1, UNIFORM, 30)                                                                    \
  X(ASINH, asinh, 1, UNIFORM, 30)                                                                  \
  X(ACOSH, acosh, 1, UNIFORM, 30)                                                                  \
  X(ATANH, atanh, 1, UNIFORM, 30)                                                                  \
  X(ERFC, erfc, 1, UNIFORM, 30)                                                                    \
  X(ERF_INV, erf_inv, 1, UNIFORM, 30)                                                              \
  X(POPULATION_COUNT, population_count, 1, UNIFORM, 20)                                            \
  X(COUNT_LEADING_ZEROS, count_leading_zeros, 1, UNIFORM, 20)                                      \
  X(CONJUGATE, conjugate, 1, UNIFORM, 10)                                                          \
  X(IMAG, imag, 1, UNIFORM, 10)

#define NXS_FUNCTION_CONSTANT(constant, name, arity, signature, work) NXS_##constant,
typedef enum { NXS_FUNCTIONS(NXS_FUNCTION_CONSTANT) NXS_FUNCTION_COUNT } nxs_function;

/* The first seven functions can also combine the elements of a reduction. */
enum { NXS_COMBINERS = NXS_BITWISE_XOR + 1 };

typedef struct {
  const char *name;
  int arity;
  nxs_signature signature;
  int work;
} nxs_function_info;

extern const nxs_function_info nxs_functions[NXS_FUNCTION_COUNT];

#endif
