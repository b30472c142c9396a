/* An SPMD program as Elixir sends it. docs/program_format.md describes the text and each op. */
#ifndef NXS_PROGRAM_H
#define NXS_PROGRAM_H

#include "base/functions.h"
#include "base/heap.h"
#include "base/mesh.h"
#include "base/status.h"
#include "base/types.h"
#include "kernels/routine.h"

/* Constant, name, whether a function's name follows, and whether it defines a value. */
#define NXS_OPCODES(X)                                                                             \
  X(INPUT, "input", false, true)                                                                   \
  X(CONSTANT, "constant", false, true)                                                             \
  X(IOTA, "iota", false, true)                                                                     \
  X(VIEW, "view", false, true)                                                                     \
  X(RESHAPE, "reshape", false, true)                                                               \
  X(MAP, "map", true, true)                                                                        \
  X(REDUCE, "reduce", true, true)                                                                  \
  X(DOT, "dot", false, true)                                                                       \
  X(CONCATENATE, "concatenate", false, true)                                                       \
  X(PAD, "pad", false, true)                                                                       \
  X(GATHER, "gather", false, true)                                                                 \
  X(SCATTER, "scatter", true, true)                                                                \
  X(LOCAL_SLICE, "local_slice", false, true)                                                       \
  X(ALL_GATHER, "all_gather", false, true)                                                         \
  X(ALL_TO_ALL, "all_to_all", false, true)                                                         \
  X(COLLECTIVE_PERMUTE, "collective_permute", false, true)                                         \
  X(ALL_REDUCE, "all_reduce", true, true)                                                          \
  X(REDUCE_SCATTER, "reduce_scatter", true, true)                                                  \
  X(VARIABLE, "variable", false, true)                                                             \
  X(ROUTINE, "routine", false, false)                                                              \
  X(CALL, "call", false, false)                                                                    \
  X(ASSIGN, "assign", false, false)                                                                \
  X(LOOP, "loop", false, false)                                                                    \
  X(BREAK_UNLESS, "break_unless", false, false)                                                    \
  X(IF, "if", false, false)                                                                        \
  X(ELSE, "else", false, false)                                                                    \
  X(END, "end", false, false)                                                                      \
  X(RETURN, "return", false, false)

#define NXS_OPCODE_CONSTANT(constant, name, has_function, has_result) NXS_OP_##constant,
typedef enum { NXS_OPCODES(NXS_OPCODE_CONSTANT) NXS_OPCODE_COUNT } nxs_opcode;

typedef struct {
  const char *name;
  bool has_function, has_result;
} nxs_opcode_info;

extern const nxs_opcode_info nxs_opcodes[NXS_OPCODE_COUNT];

typedef struct {
  int id;
  nxs_type type;
  int rank;
  int64_t *shape;
  int64_t elements;
  nxs_split *split;
  /* The axes over which the devices' values are yet to be combined, and by what. */
  nxs_split partial;
  nxs_function pending;
  const struct nxs_instruction *definition;
  /* Set by nxs_verify for a variable without an initial value that is read where only some of the
   * ways there have assigned it. */
  bool starts_as_zeros;
} nxs_value;

typedef struct nxs_instruction {
  int line;
  nxs_opcode opcode;
  nxs_function function;
  const nxs_routine *routine;
  NXS_LIST(int64_t) attributes;
  NXS_LIST(const nxs_value *) operands;
  const nxs_value *result;
} nxs_instruction;

typedef struct {
  nxs_mesh mesh;
  NXS_LIST(nxs_value *) values;
  NXS_LIST(const nxs_instruction *) instructions;
} nxs_program;

/* Reads any bytes into `program`, which lives in `heap`. On success every operand is an earlier
 * value, and every value has a sound type, shape and sharding. */
nxs_status nxs_parse(const char *text, size_t length, nxs_heap *heap, nxs_program *program,
                     nxs_error *error);

/* Checks each op's types, shapes and shardings, and that regions nest. The later passes trust a
 * verified program. Its constants are to lie within `data_bytes`. */
nxs_status nxs_verify(nxs_program *program, size_t data_bytes, nxs_heap *heap, nxs_error *error);

/* Describes a routine's op, whose operands and attributes have been counted. */
nxs_problem nxs_problem_of(const nxs_instruction *op);

/* The part of nxs_verify that looks at one op alone. Returns what is wrong, or NULL. */
const char *nxs_check_op(const nxs_mesh *mesh, const nxs_instruction *op, size_t data_bytes);

#endif
