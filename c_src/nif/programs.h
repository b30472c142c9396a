/* Compiled programs as resources. */
#ifndef NXS_NIF_PROGRAMS_H
#define NXS_NIF_PROGRAMS_H

#include "compile/executable.h"
#include "nif/table.h"

typedef struct {
  nxs_executable *executable;
  /* Whether starting a run takes too long for a normal scheduler. */
  bool starts_slowly;
  /* Its share of the live bytes. */
  size_t counted_bytes;
  struct nxs_disposal *disposal;
} nxs_compiled;

/* Returns NULL if `term` is not a program. */
nxs_compiled *nxs_get_program(ErlNifEnv *env, ERL_NIF_TERM term);

#endif
