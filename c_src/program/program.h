/* An SPMD program as Elixir sends it. docs/program_format.md describes the text and each op. */
#ifndef NXS_PROGRAM_H
#define NXS_PROGRAM_H

#include "base/functions.h"
#include "base/heap.h"
#include "base/mesh.h"
#include "base/status.h"
#include "base/types.h"
#include "kernels/routine.h"

/* Each has an nxs_op_kind in ops/. */
#define NXS_OPCODES(X)                                                                             \
  X(INPUT, input)                                                                                  \
  X(CONSTANT, constant)                                                                            \
  X(IOTA, iota)                                                                                    \
  X(VIEW, view)                                                                                    \
  X(RESHAPE, reshape)                                                                              \
  X(MAP, map)                                                                                      \
  X(REDUCE, reduce)                                                                                \
  X(DOT, dot)                                                                                      \
  X(ATTENTION, attention)                                                                          \
  X(CONCATENATE, concatenate)                                                                      \
  X(PAD, pad)                                                                                      \
  X(GATHER, gather)                                                                                \
  X(SCATTER, scatter)                                                                              \
  X(LOCAL_SLICE, local_slice)                                                                      \
  X(ALL_GATHER, all_gather)                                                                        \
  X(ALL_TO_ALL, all_to_all)                                                                        \
  X(COLLECTIVE_PERMUTE, collective_permute)                                                        \
  X(ALL_REDUCE, all_reduce)                                                                        \
  X(REDUCE_SCATTER, reduce_scatter)                                                                \
  X(VARIABLE, variable)                                                                            \
  X(ROUTINE, routine)                                                                              \
  X(CALL, call)                                                                                    \
  X(ASSIGN, assign)                                                                                \
  X(LOOP, loop)                                                                                    \
  X(BREAK_UNLESS, break_unless)                                                                    \
  X(IF, if)                                                                                        \
  X(ELSE, else)                                                                                    \
  X(END, end)                                                                                      \
  X(RETURN, return )

#define NXS_OPCODE_CONSTANT(constant, name) NXS_OP_##constant,
typedef enum { NXS_OPCODES(NXS_OPCODE_CONSTANT) NXS_OPCODE_COUNT } nxs_opcode;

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
  const struct nxs_op *definition;
  /* Set by nxs_verify for a variable without an initial value that is read where only some of the
   * ways there have assigned it. */
  bool starts_as_zeros;
} nxs_value;

typedef struct nxs_op {
  const struct nxs_program *program;
  int line;
  nxs_opcode opcode;
  const struct nxs_op_kind *kind;
  nxs_function function;
  const nxs_routine *routine;
  NXS_LIST(int64_t) attributes;
  NXS_LIST(const nxs_value *) operands;
  const nxs_value *result;
} nxs_op;

typedef struct nxs_program {
  nxs_mesh mesh;
  NXS_LIST(nxs_value *) values;
  NXS_LIST(const nxs_op *) ops;
  /* The length of the data that its constants lie in. Set by nxs_verify. */
  size_t data_bytes;
} nxs_program;

struct nxs_lowering;

/* All that the parser, the verifier and the lowering know of an op. */
typedef struct nxs_op_kind {
  const char *name;
  /* Looks at the op alone. Returns what is wrong, or NULL. The rest see only what this accepts,
   * except `is_linear`. */
  const char *(*check)(const nxs_op *op);
  /* Adds its steps, and sets the view of its result. */
  void (*lower)(struct nxs_lowering *l);
  /* What follows its name in the text. */
  enum { NXS_NO_SUFFIX, NXS_FUNCTION_NAME, NXS_ROUTINE_NAME } suffix;
  bool has_result;
  /* Whether it leaves a partial result where its loops are split, and whether it takes one. */
  bool reduces, combines_parts;

  /* The rest may be NULL. */
  /* Whether doing it to each part and then combining gives the op of the combined value. */
  bool (*is_linear)(const nxs_op *op);
  /* How many operands it writes to. They come first. */
  int64_t (*written_operands)(const nxs_op *op);
  /* Refuses a sound op that is too large for its kernel. */
  nxs_status (*check_limits)(const nxs_op *op, nxs_error *error);
} nxs_op_kind;

/* Reads any bytes into `program`, which lives in `heap`. `kinds` is by opcode. On success every
 * operand is an earlier value, and every value has a sound type, shape and sharding. */
nxs_status nxs_parse(const char *text, size_t length, const nxs_op_kind *const *kinds,
                     nxs_heap *heap, nxs_program *program, nxs_error *error);

/* Checks each op's types, shapes and shardings, and that regions nest. The later passes trust a
 * verified program. Its constants are to lie within `data_bytes`. */
nxs_status nxs_verify(nxs_program *program, size_t data_bytes, nxs_heap *heap, nxs_error *error);

#endif
