/* Calls a routine directly. Every core and the scratch is an allocation of its exact size, so that
 * ASan sees an overrun, and starts as garbage. */
#ifndef NXS_TEST_ROUTINES_H
#define NXS_TEST_ROUTINES_H

#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"
#include "kernels/floats.h"
#include "kernels/routine.h"

enum { INEXACT_TYPES = 4, MAX_MATRICES = 64, GARBAGE = 0x5A, GUARD_BYTES = 256 };
static const nxs_type inexact_types[INEXACT_TYPES] = {NXS_F32, NXS_F64, NXS_C64, NXS_C128};

typedef struct {
  nxs_type type;
  int64_t rows, columns;
  char *data;
} matrix;

static _Thread_local char *matrices[MAX_MATRICES];
static _Thread_local int matrix_count;
static int routine_isa;
static struct nxs_team *routine_team;
/* The operands hold so many members, one below another. */
static int64_t routine_members = 1;
/* Whether to run the form for columns, where it takes the problem. It takes any strides. */
static bool routine_on_columns;

static inline char *garbage(size_t bytes) {
  char *data = bytes ? malloc(bytes) : NULL;
  if (!data) abort();
  return memset(data, GARBAGE, bytes);
}

static inline size_t bytes_of(matrix m) {
  return (size_t)(m.rows * m.columns * nxs_width(m.type));
}

/* Lasts until this thread calls free_matrices. */
static inline matrix new_matrix(nxs_type type, int64_t rows, int64_t columns) {
  if (matrix_count == MAX_MATRICES) abort();
  matrix m = {type, rows, columns, NULL};
  m.data = matrices[matrix_count++] = garbage(bytes_of(m));
  return m;
}

static inline void free_matrices(void) {
  while (matrix_count)
    free(matrices[--matrix_count]);
}

static inline c128 at(matrix m, int64_t row, int64_t column) {
  return nxs_get(m.type, m.data, row * m.columns + column);
}

static inline void put(matrix m, int64_t row, int64_t column, c128 value) {
  nxs_set(m.type, m.data, row * m.columns + column, value);
}

/* Parts are uniform between -1 and 1. */
static inline matrix random_matrix(nxs_type type, int64_t rows, int64_t columns) {
  static _Thread_local unsigned short seed[3] = {1, 2, 3};
  matrix m = new_matrix(type, rows, columns);
  for (int64_t i = 0; i < rows * columns; i++) {
    double re = 2 * erand48(seed) - 1;
    nxs_set(type, m.data, i, nxs_complex(re, 2 * erand48(seed) - 1));
  }
  return m;
}

static inline bool all_nan(matrix m) {
  for (int64_t i = 0; i < m.rows * m.columns; i++)
    if (!isnan(creal(nxs_get(m.type, m.data, i)))) return false;
  return true;
}

static inline const nxs_routine *find_routine(const char *name) {
  for (int i = 0; nxs_routine_at(i); i++)
    if (!strcmp(nxs_routine_at(i)->name, name)) return nxs_routine_at(i);
  abort();
}

static inline u64 hash_of_inputs(const nxs_problem *p, const matrix *operands) {
  u64 hash = 0;
  for (int i = 0; i < p->routine->input_count; i++) {
    matrix input = operands[p->routine->result_count + i];
    for (size_t byte = 0; byte < bytes_of(input); byte++)
      hash = hash * 1000003 + (u8)input.data[byte];
  }
  return hash;
}

/* Returns whether the routine took the problem, and left its inputs alone. */
static inline bool run_routine(const char *name, const matrix operands[NXS_MAX_CORES],
                               const int64_t options[NXS_MAX_OPTIONS]) {
  const nxs_routine *routine = find_routine(name);
  nxs_problem p = {.routine = routine,
                   .members = routine_members,
                   .preemption = &(nxs_preemption){0},
                   .isa = nxs_isa_at(routine_isa),
                   .team = routine_team};
  nxs_members members = {.count = routine_members};
  int count = routine->result_count + routine->input_count;
  for (int i = 0; i < count; i++) {
    p.core[i] = (nxs_core){operands[i].type, operands[i].rows / members.count, operands[i].columns};
    members.first[i] = operands[i].data;
    members.step[i] = (int64_t)bytes_of(operands[i]) / members.count;
  }
  if (options) memcpy(p.option, options, sizeof p.option);
  if (!routine->accepts(&p)) return false;
  if (routine_on_columns && routine->on_columns->accepts(&p)) {
    p.routine = routine = routine->on_columns;
    p.stride[0] = p.stride[1] = 1;
  }

  u64 before = hash_of_inputs(&p, operands);
  /* ASan cannot see into OpenBLAS, so scratch also ends in a guard. */
  size_t bytes = (size_t)nxs_routine_scratch(&p);
  char *scratch = garbage(bytes + GUARD_BYTES);
  if (routine->prepare) routine->prepare(&p, scratch);
  nxs_solve_members(&p, &members, scratch);

  bool intact = nxs_routine_work(&p) > 0 && hash_of_inputs(&p, operands) == before;
  for (int i = 0; i < GUARD_BYTES; i++)
    intact &= scratch[bytes + i] == GARBAGE;
  free(scratch);
  return intact;
}

#endif
