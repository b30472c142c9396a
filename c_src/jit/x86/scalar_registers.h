/* Registers as a cache of scalars. A result is stored at once unless it is a temporary, so the code
 * can be left between any two steps. Loop state is pinned: at a label, it is in its register. */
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
} nxs_scalar_writer;

/* A register, or with `memory` the address in it plus `offset`, plus `scale` times RCX. */
typedef struct {
  int reg;
  bool memory;
  int32_t offset;
  int scale;
} nxs_x86_operand;

static inline nxs_x86_operand nxs_x86_register(int reg) {
  return (nxs_x86_operand){reg, false, 0, 0};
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

/* Whether a vector register has the scalar, or is kept for it. */
bool nxs_in_vector(const nxs_scalar_writer *w, nxs_place place);

/* Returns a register with the scalar. May overwrite RDX, and keeps the flags. */
int nxs_fetch_scalar(nxs_scalar_writer *w, nxs_place place, int bytes, bool vector);

/* Returns the register that the scalar's new value goes to. The next instruction must put it there,
 * and may read the registers that were fetched last. nxs_finish_scalar follows that. */
int nxs_start_scalar(nxs_scalar_writer *w, nxs_place place, int bytes, bool vector);
void nxs_finish_scalar(nxs_scalar_writer *w, int reg);

/* Makes the register `from` the scalar's new value. */
void nxs_set_scalar(nxs_scalar_writer *w, nxs_place place, int bytes, int from);

/* Forgets the elements of a storage, or the temporaries. */
void nxs_forget_storage(nxs_scalar_writer *w, int storage);

/* Stores the temporaries, and forgets everything. */
void nxs_before_call(nxs_scalar_writer *w);

/* Comes before a jump or a label. A label then forgets what is not pinned. */
void nxs_restore_pinned(nxs_scalar_writer *w);
void nxs_forget_unpinned(nxs_scalar_writer *w);

#endif
