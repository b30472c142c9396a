/* Registers as a cache of scalars and short vectors. A result is stored when its register is
 * needed, or before a jump or a label, and not at all if it dies first. Loop state is pinned: at a
 * label, it is in its register. */
#ifndef NXS_SCALAR_REGISTERS_H
#define NXS_SCALAR_REGISTERS_H

#include "jit/x86/encoder.h"
#include "schedule/step_kinds.h"

/* Vector registers count from XMM. RAX, RCX, RDX and the first three of those are never cached in.
 */
enum { XMM = 16, NXS_SCALAR_REGISTERS = 32, BASES = RBX };

typedef struct {
  nxs_place place;
  /* An integer register is 0 above them. */
  int bytes;
  bool valid, unstored, pinned;
  int last_use;
} nxs_cached;

typedef struct {
  nxs_assembly *a;
  const nxs_schedule *schedule;
  nxs_cached cached[NXS_SCALAR_REGISTERS];
  int clock;
  /* The base that RDX holds, or 0. */
  int in_rdx;
  /* The op at hand, and the end of its step's. */
  const nxs_scalar_op *op, *end;
} nxs_scalar_writer;

/* A register, or with `memory` the address in it plus `offset`, plus `scale` times `index`. */
typedef struct {
  int reg;
  bool memory;
  int32_t offset;
  int scale, index;
} nxs_x86_operand;

static inline nxs_x86_operand nxs_x86_register(int reg) {
  return (nxs_x86_operand){reg, false, 0, 0, 0};
}

/* The opcode has one byte, or two with 0x0F first. It works on `bytes` bytes. */
void nxs_x86_scalar(nxs_assembly *a, int opcode, int bytes, int reg, nxs_x86_operand operand);
/* An NXS_VEX instruction on 128 bits. If `wide`, its integer operand has 64. */
void nxs_x86_short_vector(nxs_assembly *a, int instruction, bool wide, int first, int second,
                          nxs_x86_operand third);
void nxs_x86_load(nxs_assembly *a, int bytes, int reg, nxs_x86_operand from);
void nxs_x86_store(nxs_assembly *a, int bytes, int reg, nxs_x86_operand to);

/* The register that holds one of the bases before NXS_IN_BUFFER. */
int nxs_base_register(int base);

/* May overwrite RDX. */
nxs_x86_operand nxs_memory_of(nxs_scalar_writer *w, nxs_place place);

/* Gives a scalar a register for good, if one is left. */
void nxs_pin(nxs_scalar_writer *w, nxs_place place, int bytes, bool vector);

/* Whether an instruction had best read it where it lies. */
bool nxs_only_in_memory(const nxs_scalar_writer *w, nxs_place place, int bytes);

/* Whether a vector register has the scalar, or is kept for it. */
bool nxs_in_vector(const nxs_scalar_writer *w, nxs_place place);

/* Returns a register with the scalar. May overwrite RDX, and keeps the flags. */
int nxs_fetch_scalar(nxs_scalar_writer *w, nxs_place place, int bytes, bool vector);

/* Returns the register that the op's result goes to, which is `preferred` if that is free by then.
 * The next instructions must put it there, and may read the registers that were fetched last. */
int nxs_start_result(nxs_scalar_writer *w, int bytes, bool vector, int preferred);

/* Makes the register `from` the op's result. */
void nxs_set_result_from(nxs_scalar_writer *w, int bytes, int from);

/* Brings a storage's memory up to date, and forgets its elements if it is about to change. */
void nxs_settle_storage(nxs_scalar_writer *w, int storage, bool changes);

/* Forgets the temporaries, and the intermediates that no step from this one on needs. */
void nxs_forget_dead(nxs_scalar_writer *w, int step);

/* Stores and forgets everything. */
void nxs_before_call(nxs_scalar_writer *w);

/* These two come before a jump or a label. A label then forgets what is not pinned. */
void nxs_store_results(nxs_scalar_writer *w);
void nxs_restore_pinned(nxs_scalar_writer *w);
void nxs_forget_unpinned(nxs_scalar_writer *w);

#endif
